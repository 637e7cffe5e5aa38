//! Go is the judge of a chain. Each generated chain is shown to a real API server and given to the
//! binary, and the binary must be ready exactly if the API server accepts it.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::aws_lc_rs::{default_provider, sign::any_supported_type};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::json;

use self::Oddity::*;
use self::Place::*;
use crate::support::cluster::{Cluster, write};
use crate::support::objects::*;
use crate::support::pki::{Ca, Pair, certificates};
use crate::support::process::run;
use crate::support::release::{OWN, Release};
use crate::support::server::{Server, probe};
use crate::support::{Background, assert_has, eventually, until};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Root,
    Middle,
    Leaf,
}

#[derive(Clone, Copy, Debug)]
enum Oddity {
    /// A line for openssl. It replaces the extension of that name, or with no value removes it.
    Extension(&'static str),
    /// More names beside the Service's.
    AlsoNamed(&'static str),
    Subject(&'static str),
    /// Options of `openssl genpkey`.
    Key(&'static str),
    /// Options of `openssl x509`.
    Signed(&'static str),
    Version1,
}

/// Which certificates the server presents, and which the bundle holds.
#[derive(Clone, Copy, Debug)]
enum Layout {
    Usual,
    RootSentFirst,
    IntermediateMissing,
    IntermediateTrusted,
    LeafTrusted,
    /// A certificate that nothing needs is sent along, with an `_` in a PrintableString.
    UnreadableExtra,
    /// The bundle's two certificates have no line break between them.
    BundleJoined,
}

type Case = (Layout, Vec<(Place, Oddity)>);

const P256: &str = "-algorithm EC -pkeyopt ec_paramgen_curve:P-256";
const RSA: Oddity = Key("-algorithm RSA -pkeyopt rsa_keygen_bits:2048");
const RSA_1024: Oddity = Key("-algorithm RSA -pkeyopt rsa_keygen_bits:1024");

/// Each is tried in every place.
const ANYWHERE: &[Oddity] = &[
    Extension("basicConstraints="),
    Extension("basicConstraints=CA:FALSE"),
    Extension("basicConstraints=CA:TRUE,pathlen:0"),
    Extension("keyUsage=critical,digitalSignature"),
    Extension("keyUsage=keyCertSign"),
    Extension("extendedKeyUsage=anyExtendedKeyUsage"),
    Extension("extendedKeyUsage=clientAuth"),
    Extension("extendedKeyUsage=critical,clientAuth,serverAuth"),
    Extension("extendedKeyUsage=msSGC,nsSGC"),
    Extension("certificatePolicies=critical,1.3.6.1.4.1.32473.1"),
    Extension("policyConstraints=critical,requireExplicitPolicy:0"),
    Extension("inhibitAnyPolicy=critical,0"),
    Extension("1.3.6.1.4.1.32473.9=critical,ASN1:NULL"),
    Extension("nsCertType=critical,server"),
    Extension("subjectKeyIdentifier=critical,hash"),
    Extension("authorityInfoAccess=critical,OCSP;URI:http://ocsp.example"),
    Extension("crlDistributionPoints=critical,URI:http://crl.example/ca.crl"),
    Extension("issuerAltName=critical,DNS:ca.example"),
    Extension("subjectAltName=critical,dirName:example"),
    Subject("/"),
    Signed("-sha1"),
    Signed("-sha224"),
    Signed("-sha512"),
    Signed("-set_serial -5"),
    Signed("-set_serial 0"),
    Signed("-days -1"),
    Version1,
    RSA,
    Key("-algorithm ED25519"),
    Key("-algorithm EC -pkeyopt ec_paramgen_curve:P-521"),
];

/// Each is tried on the root and on the intermediate.
const ON_A_CA: &[Oddity] = &[
    Extension("nameConstraints=critical,permitted;DNS:SVC"),
    Extension("nameConstraints=permitted;DNS:.nvca-webhook.svc"),
    Extension("nameConstraints=permitted;DNS:webhook.svc"),
    Extension("nameConstraints=permitted;DNS:svc."),
    Extension("nameConstraints=excluded;DNS:nvca-webhook.svc"),
    Extension("nameConstraints=permitted;DNS:svc,permitted;dirName:example"),
    Extension("nameConstraints=critical,permitted;DNS:svc,permitted;dirName:example"),
    Extension("nameConstraints=excluded;dirName:example"),
    RSA_1024,
    Key("-algorithm RSA -pkeyopt rsa_keygen_bits:768"),
    Key("-algorithm RSA-PSS -pkeyopt rsa_keygen_bits:2048"),
    Key("-algorithm EC -pkeyopt ec_paramgen_curve:P-224"),
    Key("-algorithm EC -pkeyopt ec_paramgen_curve:brainpoolP256r1"),
    Key("-algorithm EC -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:explicit"),
    Key("-algorithm ED448"),
    Key("-algorithm RSA -pkeyopt rsa_keygen_bits:8704 -pkeyopt rsa_keygen_primes:5"),
];

const ON_THE_LEAF: &[Oddity] = &[
    Extension("subjectAltName="),
    Extension("subjectAltName=DNS:*.nvca-webhook.svc"),
    Extension("subjectAltName=DNS:*.svc"),
    Extension("subjectAltName=DNS:nvca-*.nvca-webhook.svc"),
    Extension("subjectAltName=DNS:NVCA-Webhook.nvca-webhook.SVC"),
    Extension("subjectAltName=DNS:nvca-webhook.nvca-webhook.svc."),
    AlsoNamed("DNS:under_score.example,DNS:a..b"),
    AlsoNamed("DNS:bücher.example"),
];

/// Oddities that matter only together: the intermediate's, and then the leaf's.
fn pairs() -> Vec<(Vec<Oddity>, Oddity)> {
    let mut pairs = Vec::new();
    for constraint in [
        "nameConstraints=permitted;DNS:svc,permitted;IP:10.0.0.0/255.0.0.0",
        "nameConstraints=excluded;DNS:a.example,excluded;email:example,excluded;URI:.example",
    ] {
        for names in [
            "DNS:*.example",
            "IP:10.1.2.3",
            "IP:::1",
            "email:ops@mail.example",
            "URI:spiffe://mesh.example/webhook",
        ] {
            pairs.push((vec![Extension(constraint)], AlsoNamed(names)));
        }
    }
    let one = Extension("certificatePolicies=1.2.3.1");
    let two = Extension("certificatePolicies=1.2.3.2");
    let any = Extension("certificatePolicies=2.5.29.32.0");
    let required = Extension("policyConstraints=requireExplicitPolicy:0");
    for middle in [
        vec![one, required],
        vec![any, required],
        vec![one, required, Extension("inhibitAnyPolicy=0")],
        vec![one, required, Extension("policyMappings=1.2.3.1:1.2.3.2")],
        vec![one, Extension("policyConstraints=requireExplicitPolicy:1")],
        vec![one, Extension("policyConstraints=requireExplicitPolicy:2")],
    ] {
        pairs.extend([one, two, any].map(|leaf| (middle.clone(), leaf)));
    }
    for signature in [
        "-sha1",
        "-sha384",
        "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:digest",
        "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:20",
    ] {
        pairs.extend([RSA, RSA_1024].map(|key| (vec![key], Signed(signature))));
    }
    pairs
}

fn cases() -> Vec<Case> {
    let mut singles = Vec::new();
    for (places, oddities) in [
        (&[Root, Middle, Leaf][..], ANYWHERE),
        (&[Root, Middle], ON_A_CA),
        (&[Leaf], ON_THE_LEAF),
    ] {
        for place in places {
            singles.extend(oddities.iter().map(|oddity| (*place, *oddity)));
        }
    }
    let mut cases: Vec<Case> = Vec::new();
    cases.extend(singles.iter().map(|one| (Layout::Usual, vec![*one])));
    for (middle, leaf) in pairs() {
        let middle = middle.into_iter().map(|oddity| (Middle, oddity));
        cases.push((Layout::Usual, middle.chain([(Leaf, leaf)]).collect()));
    }
    let mut random = fastrand::Rng::with_seed(1);
    for layout in [
        Layout::Usual,
        Layout::RootSentFirst,
        Layout::IntermediateTrusted,
        Layout::LeafTrusted,
    ] {
        cases.push((layout, Vec::new()));
        for _ in 0..6 {
            cases.push((layout, random.choose_multiple(singles.iter().copied(), 2)));
        }
    }
    let broken = [
        Layout::IntermediateMissing,
        Layout::UnreadableExtra,
        Layout::BundleJoined,
    ];
    cases.extend(broken.map(|layout| (layout, Vec::new())));
    cases
}

/// Makes certificates with openssl, which allows what stricter tools do not.
struct Workshop(PathBuf);

/// The files of one certificate.
struct Made {
    cert: String,
    key: String,
}

impl Workshop {
    /// The root, the intermediate and the leaf.
    fn chain(&self, oddities: &[(Place, Oddity)]) -> [Pair; 3] {
        let root = self.issue(Root, oddities, None);
        let middle = self.issue(Middle, oddities, Some(&root));
        let leaf = self.issue(Leaf, oddities, Some(&middle));
        [root, middle, leaf].map(|made| Pair {
            cert: std::fs::read_to_string(made.cert).unwrap(),
            key: std::fs::read_to_string(made.key).unwrap(),
        })
    }

    fn issue(&self, place: Place, oddities: &[(Place, Oddity)], by: Option<&Made>) -> Made {
        let mut extensions = match place {
            Root | Middle => vec!["basicConstraints=critical,CA:TRUE".to_owned()],
            Leaf => vec![format!("subjectAltName=DNS:{HOST}")],
        };
        let mut subject = format!("/O=Example/CN={place:?}");
        let mut key_options = P256;
        let mut options = vec!["-days", "2"];
        let mut has_extensions = true;
        for (_, oddity) in oddities.iter().filter(|(at, _)| *at == place) {
            match *oddity {
                Extension(line) => set(&mut extensions, line),
                AlsoNamed(more) => set(
                    &mut extensions,
                    &format!("subjectAltName=DNS:{HOST},{more}"),
                ),
                Subject(name) => subject = name.into(),
                Key(text) => key_options = text,
                Signed(text) => options.extend(text.split(' ')),
                Version1 => has_extensions = false,
            }
        }
        let lines = format!("{}\n[example]\nO=Example\n", extensions.join("\n"));
        let file = write(&self.0, "extensions", lines);
        if has_extensions {
            options.extend(["-extfile", &file]);
        }
        let made = Made {
            cert: format!("{}/{place:?}.crt", self.0.display()),
            key: self.key(place, key_options),
        };
        let public_key = format!("{}.pub", made.key);
        match by {
            Some(by) => options.extend([
                "-CA",
                &by.cert,
                "-CAkey",
                &by.key,
                "-force_pubkey",
                &public_key,
            ]),
            None => options.extend(["-key", &made.key]),
        }
        let command = ["x509", "-new", "-subj", &subject, "-out", &made.cert];
        run("openssl", command.iter().chain(&options), "").ok();
        made
    }

    /// Keys take long to make, so each place keeps one of each kind.
    fn key(&self, place: Place, options: &str) -> String {
        let path = format!("{}/{place:?} {options}", self.0.display());
        if !Path::new(&path).exists() {
            let command = ["genpkey", "-out", &path].into_iter();
            run("openssl", command.chain(options.split(' ')), "").ok();
            let public = format!("{path}.pub");
            run(
                "openssl",
                ["pkey", "-in", &path, "-pubout", "-out", &public],
                "",
            )
            .ok();
        }
        path
    }
}

fn set(extensions: &mut Vec<String>, line: &str) {
    let (name, value) = line.split_once('=').unwrap();
    extensions.retain(|old| !old.starts_with(name));
    if !value.is_empty() {
        extensions.push(line.into());
    }
}

/// What the server presents, and the bundle. That always has another CA too, as in a rotation.
fn arrange(layout: Layout, [root, middle, leaf]: [Pair; 3]) -> (Pair, String) {
    let other = Ca::new("other").pem();
    let (sent, bundle) = match layout {
        Layout::Usual => (middle.cert, root.cert + &other),
        Layout::RootSentFirst => (root.cert.clone() + &middle.cert, root.cert + &other),
        Layout::IntermediateMissing => (String::new(), root.cert + &other),
        Layout::IntermediateTrusted => (String::new(), middle.cert + &other),
        Layout::LeafTrusted => (String::new(), leaf.cert.clone() + &other),
        Layout::UnreadableExtra => (middle.cert + &unreadable(), root.cert + &other),
        Layout::BundleJoined => (middle.cert, format!("{other}{}{other}", root.cert.trim())),
    };
    let cert = leaf.cert + &sent;
    (Pair { cert, ..leaf }, bundle)
}

fn unreadable() -> String {
    const PRINTABLE_STRING: u8 = 0x13;
    let mut der = certificates(&Ca::new("a_b").pem()).remove(0);
    let name = der.windows(3).position(|bytes| bytes == b"a_b").unwrap();
    // The tag comes before the length.
    der[name - 2] = PRINTABLE_STRING;
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        encode(der)
    )
}

const REACHED: &str = "the handshake succeeded";

/// Presents a chain without judging it, and answers each request with an error that says `REACHED`.
fn present(pair: &Pair) -> (u16, Background) {
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).unwrap();
    let chain = certificates(&pair.cert).into_iter().map(Into::into);
    let certified = CertifiedKey::new(chain.collect(), any_supported_type(&key).unwrap());
    let config = rustls::ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
    let config = Arc::new(config);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = Background::every(Duration::from_millis(2), move || {
        let Ok((socket, _)) = listener.accept() else {
            return;
        };
        socket
            .set_read_timeout(Some(Duration::from_secs(10)))
            .unwrap();
        let connection = rustls::ServerConnection::new(config.clone()).unwrap();
        let mut stream = rustls::StreamOwned::new(connection, socket);
        if stream.read_exact(&mut [0]).is_ok() {
            let head = "HTTP/1.1 500 No\r\nConnection: close\r\nContent-Type: text/plain";
            _ = write!(
                stream,
                "{head}\r\nContent-Length: {}\r\n\r\n{REACHED}",
                REACHED.len()
            );
            // Closing with some of the request unread would reset the connection.
            _ = stream.read_to_end(&mut Vec::new());
        }
    });
    (port, server)
}

/// Registers a webhook called `name` for the ConfigMap of that name, and has it called.
fn api_servers_verdict(
    cluster: &Cluster,
    name: &str,
    pair: &Pair,
    bundle: &str,
) -> Result<(), String> {
    let (port, _server) = present(pair);
    let webhook = json!({
        "name": "chain.test.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "objectSelector": {"matchLabels": {"case": name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
        "clientConfig": {"service": {"name": NAME, "namespace": NAME, "port": port}, "caBundle": encode(bundle)},
    });
    cluster.put(&object(
        CONFIGURATIONS[1],
        name,
        json!({"webhooks": [webhook]}),
    ));
    let labels = json!({"metadata": {"labels": {"case": name}}});
    let config_map = object("ConfigMap", &format!("{NAME}/{name}"), labels);
    until("a handshake", || match cluster.dry_run(&config_map) {
        Err(message) if message.contains(REACHED) => Ok(Ok(())),
        Err(message) if message.contains("tls: ") => Ok(Err(message)),
        other => Err(other),
    })
}

/// Starts a replica whose webhook configuration is `name`, and waits for it to make up its mind.
fn our_verdict(cluster: &Cluster, name: &str, pair: &Pair) -> Result<(), String> {
    const REFUSALS: [&str; 4] = [
        "API servers refuse the chain",
        "no CA in the caBundles signed",
        "lacks the name",
        "expired at",
    ];
    let folder = cluster.path(name);
    pair.write(&folder);
    let config = json!({
        "agent": {"kubeconfigPath": cluster.kubeconfig},
        "installation": {"name": name},
        "nvcaRoutes": {"enabled": false},
        "tls": {"settleTime": "0s"},
        "webhook": {"tlsCertFile": folder.join("tls.crt"), "tlsKeyFile": folder.join("tls.key")},
    });
    let server = Server::spawn(&mut Server::command(&config, &folder), &folder);
    until("a verdict", || match probe(server.probes, "/readyz") {
        Ok(_) => Ok(Ok(())),
        Err(text) if REFUSALS.iter().any(|part| text.contains(part)) => Ok(Err(text)),
        Err(text) => Err(text),
    })
}

#[test]
fn a_replica_is_ready_with_exactly_the_chains_that_the_api_server_accepts() {
    let cluster = Cluster::start();
    cluster.namespace(NAME);
    let here = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    cluster.put(&object("Service", OWN, here));
    let workshop = Workshop(cluster.path("workshop"));

    let cases = cases();
    let mut accepted = 0;
    let mut disagreements = Vec::new();
    for (number, case @ (layout, oddities)) in cases.iter().enumerate() {
        let name = format!("chain-{number}");
        let (pair, bundle) = arrange(*layout, workshop.chain(oddities));
        let theirs = api_servers_verdict(&cluster, &name, &pair, &bundle);
        let ours = our_verdict(&cluster, &name, &pair);
        cluster.delete(CONFIGURATIONS[1], &name).unwrap();
        accepted += usize::from(theirs.is_ok());
        if theirs.is_ok() != ours.is_ok() {
            disagreements.push(format!(
                "{case:?}\n  API server: {theirs:?}\n  we: {ours:?}"
            ));
        }
    }
    println!(
        "the API server accepted {accepted} of {} chains",
        cases.len()
    );
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    let refused = cases.len() - accepted;
    assert!(
        accepted.min(refused) > cases.len() / 4,
        "one verdict is rare"
    );
}

#[test]
fn a_renewal_that_go_refuses_is_named_and_the_last_good_pair_stays() {
    let mut release = Release::prepare(Cluster::start());
    let workshop = Workshop(release.cluster.path("workshop"));
    // The keys stay the same, so each chain is a renewal under the first root.
    let chain = workshop.chain(&[]);
    let root = chain[0].cert.clone();
    let store = |cluster: &Cluster, chain| {
        let (pair, _) = arrange(Layout::Usual, chain);
        cluster.put(&tls_secret("nvca-webhook/mine", &pair, Some(&root)));
        certificates(&pair.cert).remove(0)
    };
    let good = store(&release.cluster, chain);
    release.upgrade(json!({"tls": {"source": "secret"}, "webhook": {"tlsSecretName": "mine"}}));
    let load = release.load();
    let server = &release.replicas[0].server;

    for (oddity, cause) in [
        (
            (Leaf, Signed("-set_serial -5")),
            "serial number is negative",
        ),
        (
            (Middle, Extension("keyUsage=digitalSignature")),
            "CN=Middle may not sign",
        ),
    ] {
        store(&release.cluster, workshop.chain(&[oddity]));
        release.wait_for_condition("CertificateValid", "False", cause);
        let status = release.cluster.run(&["nvca-webhook", "status"], "");
        assert_has(status.failed(), &[cause]);
        eventually("the log", || server.log().contains(cause));
        load.go_on();
        assert_eq!(server.presented().unwrap(), good);
    }
    assert_eq!(
        server.metric(r#"certificate_reloads_total{result="rejected"}"#),
        2.0
    );

    let mended = store(&release.cluster, workshop.chain(&[]));
    eventually("the next one", || server.presented().unwrap() == mended);
    load.assert_no_failure();
}
