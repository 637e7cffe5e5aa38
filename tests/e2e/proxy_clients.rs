//! Real clients, given an admitted pod's environment, against a real proxy on loopback.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::proxy::{credentials, data, is_injected, trusted_ca};
use crate::support::cluster::{Cluster, write};
use crate::support::objects::{function_namespace, list, merged, pod, without_token};
use crate::support::pki::Ca;
use crate::support::process::{Process, finish, free_port};
use crate::support::release::Release;
use crate::support::server::Server;
use crate::support::{assert_has, until};

/// What the kubelet would give the first container: `envFrom` in order, then `env`, with the
/// mount moved to `root`.
fn environment(cluster: &Cluster, pod: &Value) -> BTreeMap<String, String> {
    let container = &pod["spec"]["containers"][0];
    let root = cluster.path("pod");
    let read = |kind, reference: &Value| {
        reference["name"]
            .as_str()
            .map(|name| data(cluster, kind, &format!("functions/{name}")))
            .unwrap_or_default()
    };
    let sources = list(&container["envFrom"]).iter().flat_map(|source| {
        [
            read("ConfigMap", &source["configMapRef"]),
            read("Secret", &source["secretRef"]),
        ]
    });
    let mut env: BTreeMap<_, _> = sources.flatten().collect();
    env.extend(list(&container["env"]).iter().map(|entry| {
        (
            entry["name"].as_str().unwrap().into(),
            entry["value"].as_str().unwrap().into(),
        )
    }));
    for mount in list(&container["volumeMounts"]) {
        let mut volumes = list(&pod["spec"]["volumes"]).iter();
        let volume = volumes.find(|one| one["name"] == mount["name"]).unwrap();
        let path = mount["mountPath"].as_str().unwrap();
        read("ConfigMap", &volume["configMap"])
            .iter()
            .for_each(|(name, content)| {
                _ = write(&root, name, content.replace(path, root.to_str().unwrap()))
            });
        env.values_mut()
            .for_each(|value| *value = value.replace(path, root.to_str().unwrap()));
    }
    env
}

#[test]
fn real_clients_use_the_proxy_skip_it_and_trust_the_private_ca() {
    let mut release = Release::prepare(Cluster::start());
    let ca = Ca::new("corporate");
    let folder = release.cluster.path("clients");
    let port = free_port();
    // Two HTTPS servers: one to be proxied, and one that the pod lists as direct.
    ca.issue_with(
        &["127.0.0.2", "127.0.0.3"],
        &rcgen::KeyPair::generate().unwrap(),
        |_| {},
    )
    .write(&folder.join("certs"));
    let origins = ["127.0.0.2", "127.0.0.3"].map(|host| {
        let address = format!("{host}:{}", free_port());
        let files = json!({"svcAddress": address, "tlsCertFile": folder.join("certs/tls.crt"), "tlsKeyFile": folder.join("certs/tls.key")});
        let mut command = Server::command(&json!({"webhook": files, "nvcaRoutes": {"enabled": false}}), &folder);
        let process = Process::spawn(&mut command, &folder.join(format!("{host}.log")));
        until("the origin", || process.log().contains(r#""message":"ready""#).then_some(()).ok_or("not ready"));
        (format!("https://{address}/healthz"), process)
    });
    let config = write(
        &folder,
        "tinyproxy.conf",
        format!("Port {port}\nListen 127.0.0.1\nBasicAuth user hunter2\nLogLevel Connect\n"),
    );
    let proxy = Process::spawn(
        Command::new("tinyproxy").args(["-d", "-c", &config]),
        &folder.join("tinyproxy.log"),
    );
    until("the proxy", || TcpStream::connect(("127.0.0.1", port)));

    credentials(&release.cluster, "login", "hunter2");
    trusted_ca(&release.cluster, "corporate", &ca.pem());
    let url = format!("http://127.0.0.1:{port}");
    release.upgrade(json!({"proxy": {"source": "static", "httpProxy": url, "httpsProxy": url, "credentialsSecret": "login", "trustedCA": "corporate"}}));
    let container = json!({"name": "app", "image": "app:1", "env": [{"name": "no_proxy", "value": "127.0.0.3"}]});
    let manifest = merged(
        pod("functions/p"),
        json!({"spec": {"containers": [container]}}),
    );
    until("the rule", || {
        release
            .cluster
            .dry_run(&manifest)
            .ok()
            .filter(is_injected)
            .ok_or("not injected")
    });
    let env = environment(
        &release.cluster,
        &without_token(release.cluster.create(&manifest).unwrap()),
    );

    let python = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode(), end='')";
    let fetch = |client: &[&str], url: &str, env: &BTreeMap<String, String>| {
        finish(
            Command::new(client[0])
                .args(&client[1..])
                .arg(url)
                .env_clear()
                .env("PATH", std::env::var("PATH").unwrap())
                .envs(env),
            "",
        )
    };
    let wrong_password: BTreeMap<_, _> = env
        .iter()
        .map(|(key, value)| (key.clone(), value.replace("hunter2", "wrong")))
        .collect();
    let without_ca: BTreeMap<_, _> = env
        .clone()
        .into_iter()
        .filter(|(_, value)| !value.ends_with(".crt") && !value.ends_with("wgetrc"))
        .collect();
    for client in [
        &["curl", "-sS"][..],
        &["python3", "-c", python],
        &["wget", "-qO-", "--tries=1"],
    ] {
        origins
            .iter()
            .for_each(|(url, _)| assert_eq!(fetch(client, url, &env).ok(), "ok\n"));
        fetch(client, &origins[0].0, &wrong_password).failed();
        fetch(client, &origins[1].0, &wrong_password).ok();
        fetch(client, &origins[0].0, &without_ca).failed();
    }
    // The origin is no git server, and says so only after the handshake.
    assert_has(
        fetch(&["git", "ls-remote"], &origins[0].0, &env).failed(),
        &["not found"],
    );
    assert_has(
        fetch(&["git", "ls-remote"], &origins[0].0, &without_ca).failed(),
        &["certificate"],
    );
    assert!(
        proxy.log().contains("CONNECT 127.0.0.2") && !proxy.log().contains("127.0.0.3"),
        "{}",
        proxy.log()
    );
}

#[test]
fn a_functions_own_services_and_the_clouds_credentials_are_reached_directly() {
    let cluster = Cluster::start();
    cluster.put(&function_namespace("sr-1", "pod_spec"));
    let release = Release::install(
        cluster,
        json!({"proxy": {"source": "static", "httpProxy": "http://proxy.invalid:3128"}}),
    );
    release.wait_for_condition("ProxyApplied", "True", "");

    // Python decides without calling anyone.
    let is_direct = |namespace: &str, host: &str| {
        let variables = data(
            &release.cluster,
            "ConfigMap",
            &format!("{namespace}/nvca-proxy"),
        );
        let script = "import sys, urllib.request; print(bool(urllib.request.proxy_bypass_environment(sys.argv[1])), end='')";
        finish(
            Command::new("python3")
                .args(["-c", script, host])
                .envs(variables),
            "",
        )
        .ok()
            == "True"
    };
    for host in ["redis.sr-1", "::1", "169.254.170.23"] {
        assert!(is_direct("sr-1", host), "{host}");
    }
    assert!(!is_direct("sr-1", "redis.sr-2"));
    assert!(
        !is_direct("functions", "models.functions"),
        "that name could be a top-level domain"
    );
}
