//! The command line reaches the API server in each way that kubectl does.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, scratch, write};
use crate::support::objects::{encode, merged, pod};
use crate::support::process::{Process, finish, free_port};
use crate::support::{binary, until};

const USER: &str = "me";
const PASSWORD: &str = "p@ss:word";

/// Starts a SOCKS5 proxy that leads to `target` on loopback, whatever it is asked for.
fn socks_proxy(target: u16, needs_password: bool) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            std::thread::spawn(move || serve_socks(client, target, needs_password));
        }
    });
    port
}

/// RFC 1928, with the password of RFC 1929.
fn serve_socks(client: TcpStream, target: u16, needs_password: bool) -> io::Result<()> {
    let take = |count: u8| {
        let mut bytes = vec![0; count.into()];
        (&client).read_exact(&mut bytes).map(|()| bytes)
    };
    let take_counted = || take(take(1)?[0]);
    let send = |bytes: &[u8]| (&client).write_all(bytes);

    let _version = take(1)?;
    let method = if needs_password { 2 } else { 0 };
    if !take_counted()?.contains(&method) {
        return send(&[5, 0xff]);
    }
    send(&[5, method])?;
    if needs_password {
        let _version = take(1)?;
        if take_counted()? != USER.as_bytes() || take_counted()? != PASSWORD.as_bytes() {
            return send(&[1, 1]);
        }
        send(&[1, 0])?;
    }
    // The request names an IPv4 address and a port.
    take(10)?;
    send(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    let server = TcpStream::connect(("127.0.0.1", target))?;
    std::thread::scope(|scope| {
        for (mut from, mut to) in [(&client, &server), (&server, &client)] {
            scope.spawn(move || {
                _ = io::copy(&mut from, &mut to);
                _ = to.shutdown(Shutdown::Write);
            });
        }
    });
    Ok(())
}

/// An administrator's certificate of X.509 version 1, which is its own authority. OpenSSL's `x509`
/// no longer makes one, unless `req` is told to.
fn issue_version_1(folder: &std::path::Path) {
    let script = "openssl req -new -newkey rsa:2048 -nodes -subj /O=system:masters/CN=admin -keyout v1.key -out csr && \
        { openssl req -x509v1 -in csr -key v1.key -days 1 -out v1.crt || openssl x509 -req -in csr -signkey v1.key -days 1 -out v1.crt; } && \
        openssl x509 -text -in v1.crt";
    let text = finish(
        Command::new("sh").args(["-c", script]).current_dir(folder),
        "",
    )
    .ok();
    assert!(text.contains("Version: 1"), "{text}");
}

/// The first certificate is of nobody, and has ended by the time of the first call.
#[test]
fn a_plugins_certificate_is_renewed() {
    let scratch = scratch();
    let folder = scratch.path();
    issue_version_1(folder);
    let cluster = Cluster::start_with(&[&format!(
        "--client-ca-file={}",
        folder.join("v1.crt").display()
    )]);
    let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();

    let version = "client.authentication.k8s.io/v1";
    let stranger = crate::support::pki::Ca::new("stranger").issue_rsa(&["nobody"]);
    for (name, chain, key, end) in [
        ("first", stranger.cert, stranger.key, "2020-01-01T00:00:00Z"),
        (
            "later",
            read("v1.crt"),
            read("v1.key"),
            "2999-01-01T00:00:00Z",
        ),
    ] {
        let status = json!({"clientCertificateData": chain, "clientKeyData": key, "expirationTimestamp": end});
        write(
            folder,
            name,
            json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string(),
        );
    }
    let script = r#"cd "$0"; printf x >>runs; cat first; cp later first"#;
    let plugin = json!({"apiVersion": version, "command": "sh", "args": ["-c", script, folder], "interactiveMode": "Never"});
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(&cluster.kubeconfig).unwrap()).unwrap();
    config["users"][0]["user"] = json!({"exec": plugin});
    let path = write(folder, "config", config.to_string());

    let line = [
        "nvca-webhook",
        "check",
        "--live",
        "--kubeconfig",
        &path,
        "-",
    ];
    cluster.run(&line, &pod("default/p").to_string()).ok();
    assert_eq!(read("runs"), "xx");
}

#[test]
fn whatever_kubectl_connects_with_works() {
    let scratch = scratch();
    let folder = scratch.path().to_owned();
    issue_version_1(&folder);
    let cluster = Cluster::start_with(&[&format!(
        "--client-ca-file={}",
        folder.join("v1.crt").display()
    )]);
    let admin: Value =
        serde_json::from_slice(&std::fs::read(&cluster.kubeconfig).unwrap()).unwrap();
    let token = admin["users"][0]["user"]["token"].as_str().unwrap();
    let kubeconfig = |name: &str, for_cluster: Value, for_user: Value| {
        let mut config = admin.clone();
        json_patch::merge(&mut config["clusters"][0]["cluster"], &for_cluster);
        json_patch::merge(&mut config["users"][0]["user"], &for_user);
        write(&folder, name, config.to_string())
    };
    let as_user = |name, user| kubeconfig(name, json!({}), user);

    // Nothing answers on this port, so only a proxy that is really used can lead anywhere.
    let unanswered = free_port();
    let through = |name, proxy: String| {
        let server = format!("https://127.0.0.1:{unanswered}");
        kubeconfig(
            name,
            json!({"server": server, "proxy-url": proxy}),
            json!({}),
        )
    };
    let open = format!("socks5://127.0.0.1:{}", socks_proxy(cluster.port, false));
    let locked = socks_proxy(cluster.port, true);
    let locked = |password| format!("socks5://{USER}:{password}@127.0.0.1:{locked}");

    let http_port = free_port();
    let settings = format!("Port {http_port}\nListen 127.0.0.1\nBasicAuth me secret\n");
    let settings = write(&folder, "tinyproxy.conf", settings);
    let _http_proxy = Process::spawn(
        Command::new("tinyproxy").args(["-d", "-c", &settings]),
        &folder.join("tinyproxy.log"),
    );
    until("the proxy", || TcpStream::connect(("127.0.0.1", http_port)));
    let http = json!({"proxy-url": format!("http://me:secret@127.0.0.1:{http_port}")});

    let version = "client.authentication.k8s.io/v1";
    let credential =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    let plugin = json!({"apiVersion": version, "command": "/bin/echo", "args": [credential.to_string()], "interactiveMode": "Never"});
    write(&folder, "token", format!("{token}\n"));
    let plain = as_user("plain", json!({}));
    let dead_proxy = format!("http://127.0.0.1:{unanswered}");

    let exits = |paths: &str, variables: &[(&str, &str)]| {
        let lines: [&[&str]; 2] = [
            &["kubectl", "get", "namespace", "default"],
            &[&binary(), "check", "--live", "-"],
        ];
        lines.map(|line| {
            let mut command = Command::new(line[0]);
            command
                .args(&line[1..])
                .env_clear()
                .env("PATH", std::env::var("PATH").unwrap())
                .env("HOME", &folder)
                .env("KUBECONFIG", paths)
                .envs(variables.iter().copied());
            finish(&mut command, pod("default/p").to_string())
        })
    };
    let with = |name, fields| kubeconfig(name, fields, json!({}));
    let authority = admin["clusters"][0]["cluster"]["certificate-authority-data"]
        .as_str()
        .unwrap();
    let wrapped = format!("{}\n{}\n", &authority[..76], &authority[76..]);
    let own_certificate = encode(std::fs::read(cluster.path("tls.crt")).unwrap());
    let mut incomplete = admin.clone();
    incomplete["contexts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "b", "context": {"namespace": "b"}}));
    let runs = folder.join("runs");
    let script = format!("printf x >>{}; echo '{credential}'", runs.display());
    let counted = json!({"apiVersion": version, "command": "sh", "args": ["-c", script], "env": null, "interactiveMode": "Never"});
    let version_1 = json!({"token": null, "client-certificate": folder.join("v1.crt"), "client-key": folder.join("v1.key")});
    let cases: [(String, &[(&str, &str)]); 15] = [
        (
            with(
                "empty",
                json!({"tls-server-name": "", "certificate-authority": ""}),
            ),
            &[],
        ),
        (
            with("wrapped", json!({"certificate-authority-data": wrapped})),
            &[],
        ),
        (
            with(
                "pinned",
                json!({"certificate-authority-data": own_certificate}),
            ),
            &[],
        ),
        (
            write(&folder, "incomplete", format!("\u{feff}{incomplete}")),
            &[],
        ),
        (
            as_user("counted", json!({"token": "", "exec": counted})),
            &[],
        ),
        (as_user("v1", version_1), &[]),
        (
            plain.clone(),
            &[("HTTPS_PROXY", &dead_proxy), ("NO_PROXY", ", 10.*,")],
        ),
        (through("socks", open.clone()), &[]),
        (through("socks-password", locked("p%40ss%3Aword")), &[]),
        (through("no-exception", open), &[("NO_PROXY", "*")]),
        (kubeconfig("http", http, json!({})), &[]),
        (plain.clone(), &[("HTTPS_PROXY", &dead_proxy)]),
        (format!("{}:{plain}", folder.join("absent").display()), &[]),
        (as_user("exec", json!({"token": null, "exec": plugin})), &[]),
        (
            as_user("file", json!({"token": null, "tokenFile": "token"})),
            &[],
        ),
    ];
    for (paths, variables) in cases {
        for output in exits(&paths, variables) {
            assert_eq!(output.code, 0, "{paths} {variables:?}: {}", output.err);
        }
    }

    assert_eq!(
        std::fs::read(runs).unwrap(),
        b"xx",
        "once for kubectl, and once for us"
    );

    let in_pod = [
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", "1"),
    ];
    let text = admin.to_string();
    let elsewhere =
        json!({"certificate-authority-data": null, "certificate-authority": "gone.crt"});
    for (path, cause) in [
        (
            write(&folder, "cut", &text[..text.len() - 9]),
            "cut is not a kubeconfig",
        ),
        (
            write(
                &folder,
                "slip",
                merged(admin.clone(), json!({"current-context": "tset"})).to_string(),
            ),
            "tset",
        ),
        (with("gone", elsewhere), "gone.crt"),
    ] {
        let [kubectl, ours] = exits(&path, &in_pod);
        kubectl.failed();
        assert!(
            ours.code == 2 && ours.err.contains(cause) && !ours.err.contains(token),
            "{ours:?}"
        );
    }

    for (name, proxy) in [
        ("wrong-password", locked("hunter2")),
        (
            "wrong-scheme",
            locked("hunter2").replace("socks5", "socks4"),
        ),
    ] {
        let [kubectl, ours] = exits(&through(name, proxy), &[]);
        kubectl.failed();
        let message = ours.failed();
        assert!(!message.contains("hunter2"), "{message}");
    }
}
