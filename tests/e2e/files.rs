//! Certificates from files, and what the TLS listener offers. No cluster is needed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rcgen::KeyPair;
use serde_json::json;

use crate::support::cluster::{client, scratch, write};
use crate::support::objects::{pod, review};
use crate::support::pki::{Ca, Pair, certificates, traditional};
use crate::support::process::run;
use crate::support::server::Server;
use crate::support::{assert_has, eventually, until};

#[track_caller]
fn wait_for(server: &Server, pair: &Pair) {
    eventually("the new certificate", || {
        server
            .presented()
            .is_ok_and(|leaf| leaf == certificates(&pair.cert)[0])
    });
}

/// As the kubelet updates a mounted Secret.
fn swap(folder: &Path, generation: usize, pair: &Pair) {
    pair.write(&folder.join(format!("..{generation}")));
    symlink(format!("..{generation}"), folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    ["tls.crt", "tls.key"]
        .iter()
        .for_each(|name| _ = symlink(format!("..data/{name}"), folder.join(name)));
    _ = fs::remove_dir_all(folder.join(format!("..{}", generation - 1)));
}

#[test]
fn link_swaps_load_every_kind_of_key_and_open_connections_carry_on() {
    let folder = scratch();
    let ca = Ca::new("ca");
    let server = Server::with_files(json!({}), folder.path());
    server.wait_until_unready("cannot read");
    swap(&folder.path().join("certs"), 1, &ca.issue(&["localhost"]));
    server.wait_until_ready();
    let kept_alive = client(Some(&ca.pem())).tls_info(true).build().unwrap();
    let leaf = || {
        kept_alive
            .get(server.url("/healthz"))
            .send()
            .unwrap()
            .extensions()
            .get::<reqwest::tls::TlsInfo>()
            .unwrap()
            .peer_certificate()
            .map(Vec::from)
    };
    let first = leaf();

    let kinds = [
        &rcgen::PKCS_ECDSA_P256_SHA256,
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_RSA_SHA256,
        &rcgen::PKCS_ED25519,
    ];
    let mut pairs = kinds
        .map(|kind| {
            ca.issue_with(
                &["localhost"],
                &KeyPair::generate_for(kind).unwrap(),
                |_| {},
            )
        })
        .to_vec();
    pairs.extend([0, 2].map(|i| Pair {
        key: traditional(&pairs[i].key),
        ..pairs[i].clone()
    }));
    for (generation, pair) in pairs.iter().enumerate() {
        swap(&folder.path().join("certs"), generation + 2, pair);
        wait_for(&server, pair);
    }
    assert_eq!(leaf(), first);
}

#[test]
fn a_bad_pair_leaves_the_last_good_one_serving() {
    let folder = scratch();
    let ca = Ca::new("ca");
    let certs = folder.path().join("certs");
    let mut good = ca.issue(&["localhost"]);
    good.write(&certs);
    let server = Server::with_files(json!({}), folder.path()).ready();
    let refuses = |name: &str, content: &str, cause: &str, good: &Pair| {
        let seen = server.log().matches(cause).count();
        write(&certs, "next", content);
        fs::rename(certs.join("next"), certs.join(name)).unwrap();
        eventually(cause, || server.log().matches(cause).count() == seen + 1);
        assert_eq!(server.presented().unwrap(), certificates(&good.cert)[0]);
        server.wait_until_ready();
    };
    for order in [["tls.crt", "tls.key"], ["tls.key", "tls.crt"]] {
        let next = ca.issue(&["localhost"]);
        let content = |name| {
            if name == "tls.crt" {
                &next.cert
            } else {
                &next.key
            }
        };
        refuses(order[0], content(order[0]), "does not match", &good);
        write(&certs, order[1], content(order[1]));
        wait_for(&server, &next);
        good = next;
    }
    refuses("tls.crt", &good.cert[..200], "damaged or cut short", &good);
    let expired = ca.issue_with(
        &["localhost"],
        &KeyPair::from_pem(&good.key).unwrap(),
        |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1),
    );
    refuses("tls.crt", &expired.cert, "expired at 2020-01-01", &good);
    refuses(
        "tls.key",
        &run(
            "openssl",
            ["pkey", "-aes128", "-passout", "pass:test"],
            &good.key,
        )
        .ok(),
        "without a passphrase",
        &good,
    );
    assert!(server.metric(r#"certificate_reloads_total{result="rejected"}"#) >= 5.0);
    let errors = server.metric("read_certificate_errors_total");
    assert!(errors >= 5.0);
    assert_eq!(server.metric("read_certificate_total") - errors, 3.0);
    assert!(!server.log().contains(good.key.lines().nth(1).unwrap()));

    let early = ca.issue_with(&["localhost"], &KeyPair::generate().unwrap(), |params| {
        params.not_before = time::OffsetDateTime::now_utc() + time::Duration::seconds(4);
    });
    let as_saved = |pem: &str| format!("\u{feff}# by hand\n{pem}").replace('\n', "\r\n");
    Pair {
        cert: as_saved(&(early.cert.clone() + &ca.pem())),
        key: as_saved(&early.key),
    }
    .write(&certs);
    eventually("the reason", || server.log().contains("valid only from"));
    wait_for(&server, &early);
    client(Some(&ca.pem()))
        .build()
        .unwrap()
        .get(server.url("/healthz"))
        .send()
        .expect("it is in date once it is served");
}

#[test]
fn admissions_can_need_a_client_certificate_whose_ca_reloads() {
    let folder = scratch();
    let ca = Ca::new("ca");
    let clients = Ca::new("clients");
    ca.issue(&["localhost"]).write(&folder.path().join("certs"));
    let tls = json!({"clientCaFile": write(folder.path(), "clients/ca.crt", clients.pem()), "clientNames": ["kube-apiserver"]});
    let server = Server::with_files(json!({"tls": tls}), folder.path()).ready();
    let call = |pair: Option<Pair>, route: &str| {
        let identity = pair
            .map(|pair| reqwest::Identity::from_pem((pair.cert + &pair.key).as_bytes()).unwrap());
        let client = identity
            .into_iter()
            .fold(client(Some(&ca.pem())), |builder, identity| {
                builder.identity(identity)
            })
            .build()
            .unwrap();
        let request = if route == "/metrics" {
            client.get(server.url(route))
        } else {
            client.post(server.url(route))
        };
        request
            .body(review(&pod("sr-example/p")).to_string())
            .send()
            .map(|response| response.status().as_u16())
            .ok()
    };
    assert_eq!(
        call(
            Some(clients.issue(&["kube-apiserver"])),
            "/mutate-miniservice"
        ),
        Some(200)
    );
    assert_eq!(
        call(
            Some(clients.issue(&["someone-else"])),
            "/mutate-miniservice"
        ),
        Some(403)
    );
    assert_eq!(
        (call(None, "/mutate-miniservice"), call(None, "/metrics")),
        (Some(403), Some(200))
    );
    let next = Ca::new("next");
    assert_eq!(
        call(Some(next.issue(&["kube-apiserver"])), "/validate"),
        None
    );
    write(folder.path(), "clients/ca.crt", next.pem());
    eventually("the new CA", || {
        call(Some(next.issue(&["kube-apiserver"])), "/validate") == Some(200)
    });
}

#[test]
fn tls_12_can_be_turned_off_and_key_exchange_is_post_quantum() {
    let folder = scratch();
    let ca = Ca::new("ca");
    ca.issue(&["localhost"]).write(&folder.path().join("certs"));
    for (least, speaks_12) in [(1.2, true), (1.3, false)] {
        let server =
            Server::with_files(json!({"tls": {"minVersion": least}}), folder.path()).ready();
        let old_client = client(Some(&ca.pem()))
            .tls_version_max(reqwest::tls::Version::TLS_1_2)
            .build()
            .unwrap();
        assert_eq!(
            old_client.get(server.url("/healthz")).send().is_ok(),
            speaks_12
        );

        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificates(&ca.pem()).remove(0).into()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut connection =
            rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        connection
            .complete_io(&mut until("a connection", || {
                std::net::TcpStream::connect(("127.0.0.1", server.port))
            }))
            .unwrap();
        assert_has(
            format!(
                "{:?}",
                connection.negotiated_key_exchange_group().unwrap().name()
            ),
            &["MLKEM"],
        );
    }
}
