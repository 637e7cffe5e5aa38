//! `serve --dev`: a certificate, a config and a cluster made up on the spot.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;

use crate::config::{self, Config, Source};
use crate::pki::issue::Authority;
use crate::pki::{Cert, Identity, anchors, to_pem};

pub const CLUSTER: &str = include_str!("../../examples/cluster-state.yaml");
const CONFIG: &str = include_str!("../../examples/config.yaml");
const REVIEW: &str = include_str!("../../examples/review.json");
const FOLDER: &str = "certs-dev";

/// The given config or the example one, serving the certificate in `certs-dev`.
pub fn config(path: Option<&Path>) -> anyhow::Result<Config> {
    let file = path.map_or_else(|| config::parse(CONFIG), config::read_file)?;
    let mut config = Config::new(&file, &config::environment())?;
    let folder = Path::new(FOLDER);
    prepare(folder)
        .with_context(|| format!("cannot write to ./{FOLDER}; run this in a folder of your own"))?;
    config.tls.source = Some(Source::Files {
        cert: folder.join("tls.crt"),
        key: folder.join("tls.key"),
    });
    config.server.shutdown_delay = Duration::ZERO;
    Ok(config)
}

/// Keeps a certificate from an earlier run if it is good for another day.
fn prepare(folder: &Path) -> anyhow::Result<()> {
    let now = Timestamp::now();
    let read = |name| fs::read(folder.join(name)).unwrap_or_default();
    let chain = Identity::from_pem(&read("tls.crt"), &read("tls.key"));
    let cas = Cert::parse_bundle(&read("ca.crt"));
    fs::create_dir_all(folder)?;
    if !chain.is_ok_and(|identity| {
        !anchors(&identity.chain(), &cas, now + Duration::from_hours(24)).is_empty()
    }) {
        let lifetime = Duration::from_hours(90 * 24);
        let authority = Authority::new(now, lifetime)?;
        let (cert, key) = authority.issue_pem(
            &["localhost", "127.0.0.1", "::1"].map(String::from),
            now,
            lifetime,
        )?;
        fs::write(folder.join("ca.crt"), to_pem([&authority.cert]))?;
        fs::write(folder.join("tls.crt"), cert)?;
        let mut private = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(folder.join("tls.key"))?;
        private.write_all(key.as_bytes())?;
    }
    if !review_path().starts_with("examples") {
        fs::write(review_path(), REVIEW)?;
    }
    Ok(())
}

/// Outside a checkout the review is written beside the certificate.
fn review_path() -> &'static str {
    let in_checkout = fs::read_to_string("examples/review.json").is_ok_and(|text| text == REVIEW);
    if in_checkout {
        "examples/review.json"
    } else {
        "certs-dev/review.json"
    }
}

pub fn welcome(address: SocketAddr) -> String {
    let port = address.port();
    let review = review_path();
    format!(
        "Send it a pod. The answer's patch is JSON Patch in base64:\n\n  \
         curl -sS --noproxy localhost --cacert {FOLDER}/ca.crt --data-binary @{review} https://localhost:{port}/mutate-miniservice\n\n"
    )
}
