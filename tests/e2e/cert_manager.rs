//! `tls.source: cert-manager`. A stand-in plays cert-manager; `tests/kind` has the real one.

use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::issuer::{CERTIFICATE, Signer, StandInIssuer, cluster_issuer};
use crate::support::objects::*;
use crate::support::pki::{Ca, certificates};
use crate::support::process::run;
use crate::support::release::Release;
use crate::support::{assert_has, eventually, settles, until};

fn with_issuer(signer: Signer) -> (Release, StandInIssuer) {
    let release = Release::prepare(Cluster::start());
    release.cluster.install_crds("cert-manager");
    release.cluster.put(&cluster_issuer());
    let issuer = StandInIssuer::start(&release.cluster, signer);
    (release, issuer)
}

/// Lets the stand-in issue again, and waits until both replicas serve that. Returns `ca.crt`.
fn after(release: &Release, reissue: impl FnOnce()) -> String {
    let secret = || release.cluster.get("Secret", CERTIFICATE).unwrap()["data"].take();
    let old = secret();
    reissue();
    let new = until("a new certificate", || {
        Some(secret()).filter(|new| *new != old).ok_or("none")
    });
    let leaf = certificates(&decode(&new["tls.crt"])).remove(0);
    eventually("both replicas to serve it", || {
        release
            .replicas
            .iter()
            .all(|replica| replica.server.presented().unwrap() == leaf)
    });
    decode(&new["ca.crt"])
}

#[test]
fn it_waits_for_the_crds_and_the_issuer_and_then_follows_renewals_and_new_cas() {
    let mut release = Release::prepare(Cluster::start());
    release.helm_upgrade(json!({"tls": {"source": "cert-manager"}}));
    release.add();
    release.replicas[0]
        .server
        .wait_until_unready("is its CRD installed?");
    release.wait_for_condition("Ready", "False", "is its CRD installed?");
    release.wait_for_condition("CertificateValid", "False", "cert-manager");
    release.wait_for_condition("TrustPublished", "False", "waiting for a certificate");
    release.cluster.install_crds("cert-manager");
    let issuer = StandInIssuer::start(&release.cluster, Signer::Ca(Ca::new("first")));
    release.replicas[0].server.wait_until_unready(
        "ClusterIssuer compute-plane-ca-issuer is not Ready (DoesNotExist: Issuing certificate",
    );
    release.cluster.put(&cluster_issuer());
    release.roll();
    ["Ready", "CertificateValid", "TrustPublished"]
        .iter()
        .for_each(|kind| release.wait_for_condition(kind, "True", ""));

    let load = release.load();
    after(&release, || issuer.renew());
    release.wait_for_only(&after(&release, || {
        issuer.switch_to(Signer::Ca(Ca::new("second")))
    }));
    after(&release, || issuer.switch_to(Signer::SelfSigned));
    let last = after(&release, || issuer.renew());
    release.wait_for_only(&last);

    issuer.switch_to(Signer::Anonymous(Ca::new("acme")));
    release.wait_for_condition("TrustPublished", "False", "no ca.crt to publish");
    release.wait_for_only(&last);
    load.assert_no_failure();
}

#[test]
fn the_certificate_is_written_only_when_it_differs() {
    let (mut release, _issuer) = with_issuer(Signer::Ca(Ca::new("issuer")));
    release.upgrade(json!({"tls": {"source": "cert-manager"}}));
    let spec = |release: &Release| {
        release
            .cluster
            .get("Certificate", CERTIFICATE)
            .unwrap_or_default()["spec"]
            .take()
    };
    let wanted = json!({
        "secretName": "nvca-webhook-cert", "commonName": HOST, "duration": "8760h", "renewBefore": "360h", "usages": ["server auth"],
        "dnsNames": [HOST, format!("{HOST}.cluster.local")], "privateKey": {"rotationPolicy": "Always"},
        "issuerRef": {"name": "compute-plane-ca-issuer", "kind": "ClusterIssuer", "group": "cert-manager.io"},
    });
    assert_eq!(spec(&release), wanted);
    let copy = object("Certificate", "nvca-webhook/copy", json!({"spec": wanted}));
    release
        .cluster
        .create_with(&copy, "?dryRun=All&fieldValidation=Strict")
        .0
        .unwrap();
    let owner = || {
        release.cluster.get("Secret", CERTIFICATE).unwrap()["metadata"]["ownerReferences"]
            .to_string()
    };
    eventually("the Secret's owner", || {
        owner().contains("nvca-webhook-cert-manager")
    });

    release
        .cluster
        .patch(
            "Certificate",
            CERTIFICATE,
            json!({"spec": {"dnsNames": ["other.example"], "duration": "2000h"}}),
        )
        .unwrap();
    settles("the edit to be undone", wanted.clone(), || spec(&release));
    release.cluster.delete("Certificate", CERTIFICATE).unwrap();
    settles("it to be made again", wanted, || spec(&release));

    // Go writes durations this way, and other fields are other people's.
    let same = json!({"spec": {"duration": "8760h0m0s", "renewBefore": "360h0m0s", "revisionHistoryLimit": 3}});
    release.cluster.wait_for_lists("certificates", 2);
    let from = release.cluster.audit().len();
    release
        .cluster
        .patch("Certificate", CERTIFICATE, same)
        .unwrap();
    release.restart(0);
    release.restart(0);
    release.leader();
    release.cluster.wait_for_lists("certificates", 3);
    let writes = release.cluster.writes_since(from);
    assert!(
        !writes
            .iter()
            .any(|write| write.contains("certificates") || write.contains("secrets")),
        "{writes:?}"
    );
}

#[test]
fn with_cainjector_the_server_adds_nothing_but_still_waits_and_revokes() {
    let (mut release, issuer) = with_issuer(Signer::Ca(Ca::new("first")));
    release.upgrade(
        json!({"tls": {"source": "cert-manager", "certManager": {"injector": "cainjector"}}}),
    );
    let load = release.load();
    assert!(!release.logs().contains("wrote the caBundle"));
    let request = object(
        "CertificateRevocationRequest",
        "nvca-webhook/leak",
        json!({"spec": {"signerClass": "serving-ca"}}),
    );
    release.cluster.create(&request).unwrap();
    let status = || {
        release
            .cluster
            .get("CertificateRevocationRequest", "nvca-webhook/leak")
            .unwrap()
    };
    eventually("it to be taken up", || {
        status()["status"]["revocationTimestamp"].is_string()
    });
    let second = after(&release, || issuer.switch_to(Signer::Ca(Ca::new("second"))));
    settles("the revocation", "True", || {
        condition(&status(), "PreviousCertificatesRevoked")["status"].take()
    });
    release.wait_for_only(&second);
    load.assert_no_failure();
}

#[test]
fn without_a_ca_and_with_empty_bundles_it_serves_and_says_why_nothing_is_published() {
    let (mut release, _issuer) = with_issuer(Signer::Anonymous(Ca::new("acme")));
    release.helm_upgrade(json!({"tls": {"source": "cert-manager"}}));
    release.add();
    release.wait_for(0);
    release.wait_for_condition("TrustPublished", "False", "no ca.crt");
    assert!(release.bundles().iter().all(String::is_empty));
}

#[test]
fn the_pki_chart_passes_strict_validation() {
    let cluster = Cluster::start();
    cluster.install_crds("cert-manager");
    ["cert-manager", "grove-system"]
        .iter()
        .for_each(|name| cluster.namespace(name));
    let render = |args: &[&str]| {
        cluster.run(
            &[&["helm", "template", "pki", "charts/webhook-pki"], args].concat(),
            "",
        )
    };
    assert_eq!(
        yaml_objects(&render(&[]).ok()).len(),
        3,
        "Grove's is off by default"
    );
    assert_has(
        render(&["--set", "certificates[0].name=x"]).failed(),
        &["namespace"],
    );
    cluster
        .run(
            &["kubectl", "apply", "--validate=strict", "-f", "-"],
            &render(&["-f", "examples/pki-values.yaml"]).ok(),
        )
        .ok();

    let ca = cluster
        .get("Certificate", "cert-manager/compute-plane-ca")
        .unwrap()["spec"]
        .take();
    assert_eq!(
        (&ca["isCA"], &ca["duration"], &ca["renewBefore"]),
        (&json!(true), &json!("87600h"), &json!("8760h"))
    );
    assert_eq!(
        cluster
            .get("ClusterIssuer", "compute-plane-ca-issuer")
            .unwrap()["spec"]["ca"]["secretName"],
        ca["secretName"]
    );
    assert!(
        cluster
            .get("ClusterIssuer", ca["issuerRef"]["name"].as_str().unwrap())
            .unwrap()["spec"]["selfSigned"]
            .is_object()
    );
    let grove = cluster
        .get("Certificate", "grove-system/grove-webhook-cert")
        .unwrap()["spec"]
        .to_string();
    assert_has(
        grove,
        &[
            "grove-webhook-server-cert",
            "grove-operator.grove-system.svc",
            "compute-plane-ca-issuer",
        ],
    );
}

#[test]
fn a_ca_that_ends_before_its_leaf_shows_in_the_metric_and_gets_the_leaf_renewed() {
    let ca = Ca::new("ca");
    let ending = ca.renewed("ca", time::Duration::days(10));
    let (mut release, issuer) = with_issuer(Signer::Ca(ending));
    let values =
        |early| json!({"tls": {"source": "cert-manager", "certManager": {"renewBefore": early}}});
    release.upgrade(values("24h"));
    let days_left = |release: &Release| {
        let server = &release.replicas[0].server;
        let end = server.metric("certificate_expiry_timestamp_seconds");
        ((end - jiff::Timestamp::now().as_second() as f64) / 86400.0).round()
    };
    assert_eq!(days_left(&release), 10.0);
    let status = release.cluster.run(&["nvca-webhook", "status"], "");
    assert_has(status.out, &["the certificate's CA CN=ca ends at"]);
    let stored = until("the status", || {
        let status = release.status()["status"].take();
        if status["caNotAfter"].is_string() {
            Ok(status)
        } else {
            Err(status)
        }
    });
    assert_eq!(stored["certificateNotAfter"], stored["caNotAfter"]);

    let renewed = ca.renewed("ca", time::Duration::days(900));
    let renewed_pem = renewed.pem();
    issuer.sign_next_with(Signer::Ca(renewed));
    let load = release.load();
    assert!(!release.logs().contains("the chain ends before its leaf"));
    // This brings the CA's end within the time for renewal, as nine days would.
    release.upgrade(values("360h"));
    release.wait_for_event("RenewalRequested");
    settles("the chain's end", 900.0, || days_left(&release));
    eventually("the renewed CA in every bundle", || {
        let renewed = certificates(&renewed_pem).remove(0);
        release
            .bundles()
            .iter()
            .all(|bundle| certificates(bundle).contains(&renewed))
    });
    load.assert_no_failure();
}

#[test]
fn the_subject_lifetime_and_key_are_values_and_can_be_taken_back() {
    let (mut release, _issuer) = with_issuer(Signer::Ca(Ca::new("issuer")));
    let subject = json!({"organizations": ["Example"], "countries": ["DE"]});
    let mut settings = json!({
        "commonName": "webhook.example", "subject": subject, "duration": "30d",
        "privateKey": {"algorithm": "ECDSA", "size": 384},
    });
    let values = |settings: &_| json!({"tls": {"source": "cert-manager", "certManager": settings}});
    let spec = |cluster: &Cluster| cluster.get("Certificate", CERTIFICATE).unwrap()["spec"].take();
    release.upgrade(values(&settings));
    let stored = spec(&release.cluster);
    let fields = [
        "commonName",
        "subject",
        "duration",
        "renewBefore",
        "privateKey",
    ];
    let key = json!({"algorithm": "ECDSA", "size": 384, "rotationPolicy": "Always"});
    assert_eq!(
        json!(fields.map(|field| &stored[field])),
        json!(["webhook.example", subject, "720h", "240h", key])
    );

    settings["subject"] = json!({});
    release.upgrade(values(&settings));
    eventually("the subject to go", || {
        spec(&release.cluster)["subject"].is_null()
    });
}

#[test]
fn the_pki_chart_renews_each_leaf_between_the_cas_renewal_and_its_end() {
    let renew_before = |set: &str| {
        let chart = [
            "template",
            "charts/webhook-pki",
            "-f",
            "examples/pki-values.yaml",
        ];
        let objects = yaml_objects(&run("helm", chart.iter().chain(&["--set", set]), "").ok());
        let certificates = objects.iter().filter(|one| one["kind"] == "Certificate");
        json!(Vec::from_iter(
            certificates.map(|one| &one["spec"]["renewBefore"])
        ))
    };
    // The first is what `helm upgrade --reuse-values` brings along from an installed release.
    assert_eq!(
        renew_before("ca.renewBefore=720h"),
        json!(["8760h", "360h"])
    );
    assert_eq!(
        renew_before("ca.renewBefore=20000h"),
        json!(["20000h", "360h"])
    );
    assert_eq!(renew_before("ca.duration=8760h"), json!(["4380h", "6570h"]));
}
