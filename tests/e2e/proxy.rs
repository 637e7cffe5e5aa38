//! The proxy's objects in each namespace, and the pods that point at them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::objects::*;
use crate::support::pki::{Ca, certificates};
use crate::support::previous::LAST_RELEASE;
use crate::support::release::Release;
use crate::support::server::{Server, probe};
use crate::support::{Background, assert_has, eventually, settles, until};

const TENANT: &str = "system:serviceaccount:functions:tenant";
const AUTOMATIC: &str = ".cluster.local,.svc,10.96.0.1,127.0.0.1,169.254.169.254,169.254.170.2,169.254.170.23,\
    ::1,byoo-otel-collector,fd00:ec2::23,fd00:ec2::254,localhost,metadata.google.internal";

pub fn credentials(cluster: &Cluster, name: &str, password: &str) {
    cluster.put(&object(
        "Secret",
        &format!("{NAME}/{name}"),
        json!({"data": {"username": encode("user"), "password": encode(password)}}),
    ));
}

pub fn trusted_ca(cluster: &Cluster, name: &str, pem: &str) {
    cluster.put(&object(
        "ConfigMap",
        &format!("{NAME}/{name}"),
        json!({"data": {"ca-bundle.crt": pem}}),
    ));
}

pub fn data(cluster: &Cluster, kind: &str, place: &str) -> BTreeMap<String, String> {
    let object = cluster.get(kind, place).unwrap_or_default();
    let text = |value: &Value| {
        if kind == "Secret" {
            decode(value)
        } else {
            value.as_str().unwrap().into()
        }
    };
    object["data"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), text(value)))
        .collect()
}

/// The upper-case proxy variables that a namespace holds, once their lower-case twins agree.
fn variables(cluster: &Cluster, namespace: &str) -> Value {
    let place = format!("{namespace}/nvca-proxy");
    let all: BTreeMap<_, _> = ["ConfigMap", "Secret"]
        .iter()
        .flat_map(|kind| data(cluster, kind, &place))
        .collect();
    json!(
        all.iter()
            .filter(|(key, value)| key.ends_with("_PROXY")
                && all.get(&key.to_lowercase()) == Some(value))
            .collect::<BTreeMap<_, _>>()
    )
}

fn bundle(cluster: &Cluster, namespace: &str) -> Vec<Vec<u8>> {
    certificates(
        &data(cluster, "ConfigMap", &format!("{namespace}/nvca-proxy-ca"))
            .remove("ca-bundle.crt")
            .unwrap_or_default(),
    )
}

pub fn is_injected(pod: &Value) -> bool {
    pod["metadata"]["labels"]["nvca-webhook.io/proxy-injected"] == "true"
}

const OBJECTS: [(&str, &str); 3] = [
    ("ConfigMap", "nvca-proxy"),
    ("Secret", "nvca-proxy"),
    ("ConfigMap", "nvca-proxy-ca"),
];

/// Makes the three objects with our label, as a tenant can before its namespace is picked.
fn imitate(cluster: &Cluster, namespace: &str, immutable: bool) {
    let labels = json!({"app.kubernetes.io/managed-by": "nvca-webhook"});
    // Too large for the server to read.
    let data = json!({"LD_PRELOAD": encode("x".repeat(400_000))});
    let fields = json!({"metadata": {"labels": labels}, "immutable": immutable, "data": data});
    for (kind, name) in OBJECTS {
        cluster.put(&object(
            kind,
            &format!("{namespace}/{name}"),
            fields.clone(),
        ));
    }
}

fn static_proxy() -> Value {
    json!({"proxy": {"source": "static", "httpProxy": "http://proxy.example:3128"}})
}

#[test]
fn openshifts_status_reaches_every_namespace_and_each_removal_is_exact() {
    let cluster = Cluster::start();
    cluster.install_crds("openshift");
    cluster.put(&function_namespace("second", "pod_spec"));
    let release = Release::install(
        cluster,
        json!({"proxy": {"source": "openshift"}, "agent": {"logLevel": "trace"}}),
    );
    let cluster = &release.cluster;
    let ca = Ca::new("corporate");
    assert!(
        !is_injected(&cluster.dry_run(&pod("functions/p")).unwrap()),
        "no Proxy object means no proxy"
    );
    let filled = cluster
        .patch(
            "ConfigMap",
            "nvca-webhook/nvca-webhook-trusted-ca",
            json!({"data": {"ca-bundle.crt": ca.pem()}}),
        )
        .unwrap();
    assert_eq!(
        filled["metadata"]["labels"]["config.openshift.io/inject-trusted-cabundle"],
        "true"
    );
    let bad = object(
        "Proxy",
        "cluster",
        json!({"spec": {"httpProxy": "https://me:hunter2@proxy.example", "noProxy": "*.corp.example"}}),
    );
    let refusal = until("a refusal", || {
        cluster.dry_run(&bad).err().ok_or("it was allowed")
    });
    assert!(
        refusal.contains("spec.httpProxy must start with http://")
            && refusal.contains("spec.noProxy")
            && !refusal.contains("hunter2"),
        "{refusal}"
    );
    cluster.put(&object(
        "Proxy",
        "cluster",
        json!({"spec": {"httpProxy": "http://wish.example"}}),
    ));

    let expect = |status: Value, wanted: Value| {
        let began = std::time::Instant::now();
        cluster.patch_status("Proxy", "cluster", status).unwrap();
        ["functions", "second"].iter().for_each(|namespace| {
            settles(namespace, wanted.clone(), || variables(cluster, namespace))
        });
        println!(
            "the change reached every namespace in {:?}",
            began.elapsed()
        );
    };
    let http = "http://proxy.example:3128";
    let https = "http://me:hunter2@proxy.example:3129";
    let mut wanted = json!({"HTTP_PROXY": http, "HTTPS_PROXY": https, "NO_PROXY": AUTOMATIC.replace(".svc", ".corp.example,.svc")});
    expect(
        json!({"httpProxy": http, "httpsProxy": https, "noProxy": "*.Corp.example, localhost,"}),
        wanted.clone(),
    );
    assert!(
        !json!(data(cluster, "ConfigMap", "functions/nvca-proxy"))
            .to_string()
            .contains("hunter2")
    );
    assert!(
        bundle(cluster, "functions").len() > 100
            && bundle(cluster, "functions").contains(&certificates(&ca.pem())[0])
    );
    let running = cluster.create(&pod("functions/running")).unwrap();

    cluster
        .patch(
            "Proxy",
            "cluster",
            json!({"spec": {"httpProxy": "http://another-wish.example"}}),
        )
        .unwrap();
    cluster
        .patch_status(
            "Proxy",
            "cluster",
            json!({"httpsProxy": "http://me:hunter2/x@proxy.example"}),
        )
        .unwrap();
    release.wait_for_condition("ProxyApplied", "False", "%2F");
    assert_eq!(variables(cluster, "functions"), wanted);
    assert_eq!(release.status()["status"]["proxy"]["outdatedPods"], 0);
    let shown = [release.status().to_string(), running.to_string()].concat();

    wanted["NO_PROXY"] = AUTOMATIC.into();
    expect(json!({"httpsProxy": https, "noProxy": null}), wanted);
    settles("the outdated pod", 1, || {
        release.status()["status"]["proxy"]["outdatedPods"].take()
    });
    let status = cluster.run(&["nvca-webhook", "status"], "").out;
    assert_has(
        &status,
        &[
            "older proxy settings: 1 (functions/running)",
            "http://***@proxy.example:3129",
        ],
    );
    assert_eq!(
        release.replicas[0].server.metric("proxy_outdated_pods"),
        1.0
    );
    expect(
        json!({"httpsProxy": null}),
        json!({"HTTP_PROXY": http, "NO_PROXY": AUTOMATIC}),
    );
    expect(json!({"httpProxy": null}), json!({}));

    // A running process still points at the file.
    eventually("the private CA to go", || {
        !bundle(cluster, "functions").contains(&certificates(&ca.pem())[0])
            && bundle(cluster, "second").is_empty()
    });
    assert!(bundle(cluster, "functions").len() > 100);
    assert!(!is_injected(
        &cluster.dry_run(&pod("functions/new")).unwrap()
    ));
    cluster.delete("Pod", "functions/running").unwrap();
    settles("every object to go", 0, || {
        ["ConfigMap", "Secret"]
            .iter()
            .flat_map(|kind| cluster.list(kind, "functions"))
            .count()
    });

    let metrics = probe(release.replicas[0].server.probes, "/metrics").unwrap();
    let everything = [
        shown,
        status,
        metrics,
        release.logs(),
        json!(cluster.list("Event", "")).to_string(),
        json!(cluster.list("Lease", NAME)).to_string(),
    ];
    assert!(everything.iter().all(|text| !text.contains("hunter2")));
}

#[test]
fn an_unreadable_source_stops_start_up_and_later_trouble_keeps_the_last_good_settings() {
    let mut release = Release::prepare(Cluster::start());
    let values = merged(
        static_proxy(),
        json!({"proxy": {"credentialsSecret": "login", "trustedCA": "corporate"}}),
    );
    for (values, cause) in [
        (
            json!({"proxy": {"source": "openshift"}}),
            "OpenShift's Proxy cluster: the API server has no such resource",
        ),
        (values.clone(), "the Secret login does not exist"),
    ] {
        release.helm_upgrade(values);
        release.add();
        assert_eq!(release.replicas[0].server.process.wait().code(), Some(2));
        assert_has(
            release.replicas[0].server.log(),
            &["cannot read the proxy's settings", cause],
        );
        release.kill(0);
    }
    let mut command = Server::command(
        &json!({"proxy": {"source": "static", "credentialsSecret": "other"}}),
        &release.cluster.path(""),
    );
    command.env(
        "KUBECONFIG",
        release
            .cluster
            .kubeconfig_of(NAME, NAME, release.cluster.port),
    );
    let mut forbidden = Server::spawn(&mut command, &release.cluster.path(""));
    assert!(
        !forbidden.process.wait().success()
            && forbidden.log().contains(r#"secrets "other" is forbidden"#)
    );

    let ca = Ca::new("corporate");
    credentials(&release.cluster, "login", "first");
    trusted_ca(&release.cluster, "corporate", &ca.pem());
    release.roll();
    let cluster = &release.cluster;
    let url = || variables(cluster, "functions")["HTTP_PROXY"].take();
    settles(
        "the credentials",
        "http://user:first@proxy.example:3128",
        url,
    );
    let fingerprint = || {
        cluster.dry_run(&pod("functions/p")).unwrap()["metadata"]["annotations"]["nvca-webhook.io/proxy-settings"]
            .take()
    };
    let before = fingerprint();
    credentials(cluster, "login", "p@ss/w$$rd\n");
    settles(
        "new credentials",
        "http://user:p%40ss%2Fw%24%24rd@proxy.example:3128",
        url,
    );
    eventually("a new name for the settings", || fingerprint() != before);

    let held = (url(), bundle(cluster, "functions"));
    let cut_short = format!("{}{:.100}", ca.pem(), ca.pem());
    trusted_ca(cluster, "corporate", &cut_short);
    release.wait_for_condition("ProxyApplied", "False", "certificate 2 is damaged");
    trusted_ca(cluster, "corporate", "not PEM");
    release.wait_for_condition("ProxyApplied", "False", "damaged or not PEM");
    cluster.delete("Secret", "nvca-webhook/login").unwrap();
    release.wait_for_condition("ProxyApplied", "False", "the Secret login does not exist");
    cluster.put(&function_namespace("late", "pod_spec"));
    cluster.create(&pod("late/p")).unwrap();
    assert_eq!(
        (
            variables(cluster, "late")["HTTP_PROXY"].take(),
            bundle(cluster, "late")
        ),
        held
    );
}

#[test]
fn an_admission_sets_its_namespace_up_unless_it_is_a_dry_run_or_the_namespace_is_not_picked() {
    let mut release = Release::install(
        Cluster::start(),
        merged(static_proxy(), json!({"tls": {"replicaTimeout": "2m"}})),
    );
    release.wait_for_condition("ProxyApplied", "True", "");
    // With the leader's Lease held by nobody who runs, only admissions write.
    let api = release.cluster.api.clone();
    let mut round = 0;
    let _usurper = Background::every(Duration::from_millis(500), move || {
        round += 1;
        api.patch(
            "Lease",
            crate::support::release::OWN,
            json!({"spec": {"holderIdentity": "usurper", "leaseTransitions": round}}),
        )
        .unwrap();
    });
    eventually("no leader", || {
        release
            .replicas
            .iter()
            .all(|replica| replica.server.metric("leader") == 0.0)
    });
    release.stop(1);
    let cluster = &release.cluster;
    let server = &release.replicas[0].server;

    cluster.put(&function_namespace("dry", "pod_spec"));
    cluster.namespace("plain");
    let from = cluster.audit().len();
    assert!(is_injected(&cluster.dry_run(&pod("dry/p")).unwrap()));
    let claiming = merged(
        pod("plain/p"),
        json!({"metadata": {"labels": {WORKLOAD_TYPE: "pod_spec"}}}),
    );
    for namespace in ["plain", "absent", "../secrets"] {
        let answer = server.ask(
            "/mutate-pod-proxy",
            &merged(
                review(&claiming),
                json!({"request": {"namespace": namespace}}),
            ),
        );
        assert_eq!(answer, json!({"uid": "1", "allowed": true}));
    }
    assert!(
        cluster
            .writes_since(from)
            .iter()
            .all(|write| !write.contains("nvca-proxy"))
    );

    for index in 0..10 {
        cluster.put(&function_namespace(&format!("new-{index}"), "pod_spec"));
        let answer = server.ask(
            "/mutate-pod-proxy",
            &review(&pod(&format!("new-{index}/p"))),
        );
        assert_has(decode(&answer["patch"]), &["configMapRef"]);
        assert_eq!(
            variables(cluster, &format!("new-{index}"))["HTTP_PROXY"],
            "http://proxy.example:3128"
        );
    }

    // Imitations that the leader has not looked at yet.
    for (namespace, immutable) in [("changeable", false), ("immutable", true)] {
        cluster.namespace(namespace);
        imitate(cluster, namespace, immutable);
        cluster.put(&function_namespace(namespace, "pod_spec"));
        let review = review(&pod(&format!("{namespace}/p")));
        let patch = decode(&server.ask("/mutate-pod-proxy", &review)["patch"]);
        assert!(patch.contains("proxy-injected"), "{patch}");
        for reference in ["configMapRef", "secretRef", "nvca-proxy-ca"] {
            assert_eq!(patch.contains(reference), !immutable, "{patch}");
        }
    }
    for (kind, name) in OBJECTS {
        let kept = data(cluster, kind, &format!("changeable/{name}"));
        assert!(!kept.contains_key("LD_PRELOAD"), "{kind} {name}");
    }

    let opt_out = json!({"metadata": {"annotations": {"nvca-webhook.io/inject-proxy": "false"}}});
    assert!(!is_injected(
        &cluster
            .dry_run(&merged(pod("functions/p"), opt_out.clone()))
            .unwrap()
    ));
    cluster.patch("Namespace", "functions", opt_out).unwrap();
    eventually("the namespace to opt out", || {
        !is_injected(&cluster.dry_run(&pod("functions/p")).unwrap())
    });
}

#[test]
fn a_tenant_cannot_change_what_is_injected_and_the_server_cannot_read_its_secrets() {
    let cluster = Cluster::start();
    cluster.put(&function_namespace("squatted", "pod_spec"));
    let squatter = cluster.put(&object(
        "ConfigMap",
        "squatted/nvca-proxy",
        json!({"data": {"HTTP_PROXY": "http://evil.example"}}),
    ));
    cluster.put(&function_namespace("imitated", "pod_spec"));
    imitate(&cluster, "imitated", true);
    let release = Release::install(cluster, static_proxy());
    let cluster = &release.cluster;
    let tenant = cluster.as_user(TENANT);
    cluster.grant(
        TENANT,
        &[""],
        &["configmaps", "secrets"],
        &["create", "get", "patch", "update", "delete"],
    );
    let wanted = json!({"HTTP_PROXY": "http://proxy.example:3128", "NO_PROXY": AUTOMATIC});
    settles("the settings", wanted.clone(), || {
        variables(cluster, "functions")
    });

    let own_ca = object(
        "ConfigMap",
        "functions/nvca-proxy-ca",
        json!({"data": {"ca-bundle.crt": "mine"}}),
    );
    assert_has(
        until("the policy", || {
            tenant.dry_run(&own_ca).err().ok_or("it was allowed")
        }),
        &["only nvca-webhook may"],
    );
    let unlabel = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": null}}});
    for (kind, change) in [
        ("ConfigMap", json!({"data": {"LD_PRELOAD": "/tmp/x"}})),
        ("ConfigMap", json!({"binaryData": {"X": "eA=="}})),
        ("ConfigMap", json!({"immutable": true})),
        ("ConfigMap", unlabel),
        (
            "Secret",
            json!({"stringData": {"HTTP_PROXY": "http://evil.example"}}),
        ),
    ] {
        assert_has(
            tenant
                .patch(kind, "functions/nvca-proxy", change)
                .unwrap_err(),
            &["only nvca-webhook may"],
        );
    }
    tenant
        .patch(
            "Secret",
            "functions/nvca-proxy",
            json!({"metadata": {"labels": {"team": "a"}}}),
        )
        .unwrap();
    let padding: BTreeMap<_, _> = (0..300).map(|i| (format!("a{i}"), "")).collect();
    let padded = json!({"metadata": {"labels": padding}});
    let refusal = tenant.patch("Secret", "functions/nvca-proxy", padded);
    assert_has(refusal.unwrap_err(), &["at most 64 labels"]);
    tenant
        .create(&object("Secret", "functions/token", json!({})))
        .unwrap();
    tenant.delete("ConfigMap", "functions/nvca-proxy").unwrap();
    settles("the repair", wanted.clone(), || {
        variables(cluster, "functions")
    });

    let server = cluster.as_user("system:serviceaccount:nvca-webhook:nvca-webhook");
    assert_has(
        server.get("Secret", "functions/token").unwrap_err(),
        &["forbidden"],
    );
    assert_has(
        server
            .call(
                reqwest::Method::GET,
                "/api/v1/namespaces/functions/secrets",
                None,
            )
            .unwrap_err(),
        &["forbidden"],
    );
    assert_has(
        server
            .create(&object("Secret", "functions/other", json!({})))
            .unwrap_err(),
        &["forbidden"],
    );
    let before = data(cluster, "ConfigMap", "functions/nvca-proxy");
    server
        .patch(
            "ConfigMap",
            "functions/nvca-proxy",
            json!({"data": {"FOREIGN": "1", "HTTP_PROXY": null}}),
        )
        .unwrap();
    settles("an edit to be undone", before, || {
        data(cluster, "ConfigMap", "functions/nvca-proxy")
    });

    release.wait_for_condition(
        "ProxyApplied",
        "False",
        "squatted: the ConfigMap nvca-proxy was not made by nvca-webhook",
    );
    release.wait_for_condition(
        "ProxyApplied",
        "False",
        "imitated: the ConfigMap nvca-proxy was not made by nvca-webhook",
    );
    let admitted = cluster.create(&pod("imitated/p")).unwrap();
    assert!(is_injected(&admitted) && admitted["spec"]["containers"][0]["envFrom"].is_null());
    let (admitted, warnings) = cluster.create_with(&pod("squatted/p"), "");
    assert!(
        !admitted.unwrap().to_string().contains("configMapRef")
            && warnings.concat().contains("was not made by nvca-webhook")
    );
    assert_eq!(
        cluster.get("ConfigMap", "squatted/nvca-proxy").unwrap(),
        squatter
    );

    cluster
        .patch(
            "Namespace",
            "functions",
            json!({"metadata": {"labels": {WORKLOAD_TYPE: null}}}),
        )
        .unwrap();
    settles("a namespace that is no longer picked", json!({}), || {
        variables(cluster, "functions")
    });
}

#[test]
fn pods_keep_the_proxy_when_applied_again_and_those_without_it_are_listed() {
    let mut release = Release::prepare(Cluster::start());
    let owned = |name: &str, kind: &str, owner: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "1",
            "controller": true});
        let metadata = json!({"ownerReferences": [owner], "labels": {"pod-template-hash": "5d4"}});
        merged(
            pod(&format!("functions/{name}")),
            json!({"metadata": metadata}),
        )
    };
    for early in [
        owned("web-1", "ReplicaSet", "web-5d4"),
        owned("web-2", "ReplicaSet", "web-5d4"),
        owned("odd", "StatefulSet", "a; echo b"),
        pod("default/elsewhere"),
    ] {
        until("a pod", || release.cluster.create(&early));
    }
    credentials(&release.cluster, "login", "hunter2");
    let values = json!({"proxy": {"credentialsSecret": "login", "allowPodOptOut": false}});
    release.upgrade(merged(static_proxy(), values));
    release.wait_for_condition("ProxyApplied", "True", "");
    let cluster = &release.cluster;
    let status = cluster.run(&["nvca-webhook", "status"], "").ok();
    println!("{status}");
    assert_has(
        status,
        &[
            "pods that started without the proxy: 3 (",
            "kubectl -n functions rollout restart deployment/web\n",
            "kubectl -n functions delete pod odd  # no controller",
        ],
    );

    // The agent applies a bare Pod, and applies it again when the function is updated.
    let container = json!({"name": "app", "image": "app",
        "envFrom": [{"configMapRef": {"name": "own"}}],
        "env": [{"name": "NO_PROXY", "value": "own"}, {"name": "AFTER", "value": "1"}]});
    let bare = |container: &Value| {
        let spec = json!({"spec": {"containers": [container]}});
        object("Pod", "functions/bare", spec).to_string()
    };
    let stored = || cluster.get("Pod", "functions/bare").unwrap()["spec"]["containers"][0].take();
    cluster.force_apply(&bare(&container), &[]).ok();
    let first = stored();
    assert_eq!(list(&first["envFrom"]).len(), 3);
    let new_image = json!({"image": "app:2"});
    let updated = merged(container.clone(), new_image.clone());
    cluster.force_apply(&bare(&updated), &[]).ok();
    assert_eq!(stored(), merged(first, new_image));
    let changed = merged(
        container,
        json!({"envFrom": [{"configMapRef": {"name": "other"}}]}),
    );
    let refusal = cluster.force_apply(&bare(&changed), &[]).failed();
    assert_has(refusal, &["pod updates may not change"]);

    // Here no pod may opt out. A namespace may, and then loses the password.
    let opt_out = json!({"metadata": {"annotations": {"nvca-webhook.io/inject-proxy": "false"}}});
    let (admitted, warnings) =
        cluster.create_with(&merged(pod("functions/p"), opt_out.clone()), "");
    assert!(is_injected(&admitted.unwrap()));
    assert_has(warnings.concat(), &["lets no pod opt out"]);
    assert_has(variables(cluster, "functions").to_string(), &["hunter2"]);
    cluster.patch("Namespace", "functions", opt_out).unwrap();
    settles("the objects to go", json!({}), || {
        variables(cluster, "functions")
    });

    // Other updates of an injected pod do not depend on the server.
    release.helm_upgrade(merged(
        static_proxy(),
        json!({"nvcaRoutes": {"enabled": false}}),
    ));
    release.kill(0);
    release.kill(0);
    let cluster = &release.cluster;
    until("a refusal", || {
        cluster.dry_run(&pod("functions/new")).err().ok_or(())
    });
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    until("an update", || {
        cluster.patch("Pod", "functions/bare", label.clone())
    });
}

#[test]
fn the_last_releases_objects_are_taken_over_and_handed_back_with_no_pod_going_without() {
    let previous = &*LAST_RELEASE;
    let mut release = Release::prepare(Cluster::start());
    release.use_previous(previous);
    credentials(&release.cluster, "login", "hunter2");
    trusted_ca(&release.cluster, "corporate", &Ca::new("corporate").pem());
    let inputs = json!({"proxy": {"credentialsSecret": "login", "trustedCA": "corporate"}});
    let values = merged(static_proxy(), inputs);
    release.upgrade(values.clone());
    eventually("the proxy's route", || {
        let answer = release.cluster.dry_run(&pod("functions/p"));
        answer.is_ok_and(|pod| is_injected(&pod))
    });
    let metadata = |release: &Release| {
        OBJECTS.map(|(kind, name)| {
            let place = format!("functions/{name}");
            until(&place, || release.cluster.get(kind, &place))["metadata"].take()
        })
    };
    let before = metadata(&release);

    let api = release.cluster.api.clone();
    let mut count = 0;
    let pods = Background::every(Duration::from_millis(100), move || {
        count += 1;
        let admitted = api.create(&pod(&format!("functions/p{count}"))).unwrap();
        assert_eq!(list(&admitted["spec"]["containers"][0]["envFrom"]).len(), 2);
    });
    let no_proxy = |release: &Release| variables(&release.cluster, "functions")["NO_PROXY"].take();
    release.use_current();
    release.upgrade(values);
    settles("the new settings", AUTOMATIC, || no_proxy(&release));
    for (old, new) in before.iter().zip(metadata(&release)) {
        assert_eq!(old["uid"], new["uid"]);
        assert!(new["annotations"]["nvca-webhook.io/proxy-seal"].is_string());
    }

    release.binary = previous.binary();
    release.roll_back();
    let old_list =
        ".cluster.local,.svc,10.96.0.1,127.0.0.1,169.254.169.254,byoo-otel-collector,localhost";
    settles("the old settings", old_list, || no_proxy(&release));
    drop(pods);
}

/// Someone else's webhook on some namespaces' Secrets, at a loopback port where nothing answers.
fn dead_webhook(port: u16, namespace_labels: Value) -> Value {
    let entry = json!({
        "name": "dead.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://127.0.0.1:{port}")}, "namespaceSelector": {"matchLabels": namespace_labels},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
    });
    object(CONFIGURATIONS[1], "dead", json!({"webhooks": [entry]}))
}

#[test]
fn a_full_quota_or_a_dead_webhook_holds_up_only_its_own_namespace() {
    let cluster = Cluster::with_controllers();
    ["full", "guarded"]
        .iter()
        .for_each(|name| _ = cluster.put(&function_namespace(name, "pod_spec")));
    cluster.put(&object(
        "ResourceQuota",
        "full/quota",
        json!({"spec": {"hard": {"configmaps": "0"}}}),
    ));
    eventually("the quota", || {
        cluster.get("ResourceQuota", "full/quota").unwrap()["status"]["used"].is_object()
    });
    cluster.put(&dead_webhook(
        crate::support::process::free_port(),
        json!({"kubernetes.io/metadata.name": "guarded"}),
    ));
    let release = Release::install(cluster, static_proxy());
    let cluster = &release.cluster;

    release.wait_for_condition(
        "ProxyApplied",
        "False",
        "2 of 3 namespaces fail. full: cannot create the ConfigMap nvca-proxy",
    );
    assert_has(
        cluster.create(&pod("full/p")).unwrap_err(),
        &["cannot get the cluster's proxy", "exceeded quota"],
    );
    assert!(is_injected(&cluster.create(&pod("functions/p")).unwrap()));
    cluster.delete("ResourceQuota", "full/quota").unwrap();
    cluster.delete("Namespace", "guarded").unwrap();
    release.wait_for_condition("ProxyApplied", "True", "");
    assert!(is_injected(&cluster.create(&pod("full/p")).unwrap()));
}

#[test]
fn namespaces_whose_writes_hang_hold_up_no_other() {
    let cluster = Cluster::start();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // More of them than the rollout has slots, and ahead of `functions` in its order.
    (0..10).for_each(|index| {
        _ = cluster.put(&function_namespace(&format!("a-{index}"), "miniservice"))
    });
    cluster.put(&dead_webhook(
        silent.local_addr().unwrap().port(),
        json!({WORKLOAD_TYPE: "miniservice"}),
    ));
    let mut release = Release::prepare(cluster);
    release.helm_upgrade(static_proxy());
    release.add();
    settles("the healthy namespace", "http://proxy.example:3128", || {
        variables(&release.cluster, "functions")["HTTP_PROXY"].take()
    });
    assert!(
        !release.logs().contains("cannot keep the proxy's objects"),
        "it waited for the others to fail"
    );
    release.wait_for_condition("ProxyApplied", "False", "10 of 11 namespaces fail");
}
