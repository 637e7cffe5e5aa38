//! `tls.source: files`: a chain and a key on disk, and perhaps a `ca.crt` beside them.

use std::io::{self, ErrorKind};
use std::path::Path;

use jiff::Timestamp;
use tokio::sync::watch;

use super::loader::{CA_FILE, Loader, Material, Reading};
use super::{CertificateSource, SourceState};
use crate::files;
use crate::k8s::Signal;
use crate::pki::Identity;
use crate::pki::revocation::Revoking;

pub struct Files {
    latest: watch::Receiver<Option<Reading>>,
    loader: Loader,
}

impl Files {
    pub fn start(cert: &Path, key: &Path, signal: &Signal) -> Self {
        let (sender, latest) = watch::channel(None);
        let cert = cert.to_owned();
        let key = key.to_owned();
        let signal = signal.clone();
        let paths = vec![cert.clone(), key.clone(), cert.with_file_name(CA_FILE)];
        files::follow(paths, move || {
            sender.send_replace(Some(read(&cert, &key)));
            signal.raise();
        });
        Self {
            latest,
            loader: Loader::default(),
        }
    }
}

impl CertificateSource for Files {
    fn look(&mut self, _: &Revoking, _: Option<&Identity>, now: Timestamp) -> SourceState {
        if let Some(reading) = &*self.latest.borrow() {
            self.loader.load(reading, now);
        }
        self.loader.state()
    }
}

fn read(cert: &Path, key: &Path) -> Reading {
    let explain =
        |path: &Path, error: io::Error| format!("cannot read {}: {error}", path.display());
    let required = |path: &Path| files::read(path).map_err(|error| explain(path, error));
    let ca_path = cert.with_file_name(CA_FILE);
    let ca = match files::read(&ca_path) {
        Ok(bytes) => bytes.to_vec(),
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        Err(error) => return Err(explain(&ca_path, error)),
    };
    Ok(Material {
        origin: format!("{} and {}", cert.display(), key.display()),
        chain: required(cert)?.to_vec(),
        key: required(key)?,
        ca,
    })
}
