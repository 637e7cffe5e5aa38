//! What an admission costs, beside the floor: the same HTTPS stack reading the same body and doing nothing.
#![allow(
    clippy::panic,
    clippy::unwrap_used,
    dead_code,
    reason = "it shares the tests' helpers"
)]

#[path = "../tests/support/mod.rs"]
mod support;

mod measure;

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use measure::{percentile, timed};
use serde_json::{Value, json};
use support::cluster::{Cluster, scratch, write};
use support::objects::{merged, object, pod, review};
use support::process::{run, webhook};
use support::release::Release;
use support::server::Server;
use support::{Background, binary, project};

const MINISERVICE: &str = "/mutate-miniservice";

struct Run {
    cpu_micros: f64,
    per_second: f64,
}

/// A function's pod, with so many containers and so many variables in each.
fn function_pod(namespace: &str, containers: usize, variables: usize) -> Value {
    let env: Vec<_> = (0..variables)
        .map(|i| json!({"name": format!("FUNCTION_SETTING_{i}"), "value": format!("a-value-of-ordinary-length-{i}")}))
        .collect();
    let resources = json!({"limits": {"cpu": "2", "memory": "4Gi", "nvidia.com/gpu": "1"}});
    let containers: Vec<_> = (0..containers)
        .map(|i| json!({"name": format!("c{i}"), "image": "app:1", "env": env, "resources": resources}))
        .collect();
    merged(
        pod(&format!("{namespace}/p")),
        json!({"spec": {"containers": containers}}),
    )
}

fn body(folder: &Path, pod: &Value) -> String {
    let pod = merged(
        pod.clone(),
        json!({"metadata": {"namespace": "sr-example"}}),
    );
    let user =
        json!({"username": "system:serviceaccount:sr-example:miniservice-instance-permissions"});
    write(
        folder,
        "review.json",
        merged(review(&pod), json!({"request": {"userInfo": user}})).to_string(),
    )
}

fn kilobytes(path: &str) -> u64 {
    std::fs::metadata(path).unwrap().len() / 1000
}

fn serve(cores: &str, folder: &Path) -> Server {
    let mut command = Command::new("taskset");
    Server::spawn(
        command
            .args(["-c", cores, &binary(), "serve", "--dev"])
            .current_dir(folder),
        folder,
    )
    .ready()
}

/// HTTP/1.1 from the second core.
fn load(server: &Server, route: &str, body: &str, shape: &[&str]) -> Run {
    let (before, began, url) = (
        server.cpu(),
        Instant::now(),
        format!("https://127.0.0.1:{}{route}", server.port),
    );
    let report = run(
        "taskset",
        [&["-c", "1", "h2load", "--h1", "-d", body, &url], shape].concat(),
        "",
    )
    .ok();
    assert!(
        report.contains(" 0 4xx, 0 5xx") && report.contains(" 0 failed"),
        "{report}"
    );
    let count: f64 = report
        .split("status codes: ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    Run {
        cpu_micros: (server.cpu() - before).as_secs_f64() * 1e6 / count,
        per_second: count / began.elapsed().as_secs_f64(),
    }
}

/// The median of three interleaved rounds on each route.
fn costs<const N: usize>(server: &Server, routes: [&str; N], body: &str) -> [f64; N] {
    let rounds =
        [(); 3].map(|()| routes.map(|route| load(server, route, body, &["-c8", "-D1"]).cpu_micros));
    std::array::from_fn(|route| percentile(rounds.map(|round| round[route]).into(), 50))
}

fn against_the_floor(server: &Server, folder: &Path, pods: &[Value; 3]) {
    let [small, usual, large] = pods;
    let routes = [
        MINISERVICE,
        "/mutate-pod-nodeaffinity",
        "/mutate-pod-enforcement",
        "/nvca-mutating-webhook",
        "/validate",
    ];
    let workloads = routes.map(|route| (route, usual)).into_iter().chain([
        (MINISERVICE, small),
        ("/validate", small),
        (MINISERVICE, large),
    ]);
    println!("| Route | Review | CPU µs | Floor µs | Ratio |\n|---|---|---|---|---|");
    let mut rows = Vec::new();
    for (route, pod) in workloads {
        let body = body(folder, pod);
        let [ours, floor] = costs(server, [route, "/floor"], &body);
        println!(
            "| `{route}` | {} KB | {ours:.0} | {floor:.0} | {:.2} |",
            kilobytes(&body),
            ours / floor
        );
        rows.push((format!("{route}, {} KB", kilobytes(&body)), ours, floor));
    }
    let mean = |pick: fn(&(String, f64, f64)) -> f64| {
        (rows.iter().map(|row| pick(row).ln()).sum::<f64>() / rows.len() as f64).exp()
    };
    println!(
        "| geometric mean | | {:.0} | {:.0} | {:.2} |",
        mean(|row| row.1),
        mean(|row| row.2),
        mean(|row| row.1 / row.2)
    );
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(project("docs/performance.svg"), chart(&rows)).unwrap();
    }
}

fn chart(rows: &[(String, f64, f64)]) -> String {
    let (scale, height) = (
        380.0 / rows.iter().map(|row| row.1).fold(0.0, f64::max),
        50 + 26 * rows.len(),
    );
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" font-family="sans-serif" font-size="13">"#
    );
    svg += "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n<text x=\"10\" y=\"22\">CPU µs an admission. Grey is the floor: TLS and HTTP alone.</text>\n";
    for (index, (name, ours, floor)) in rows.iter().enumerate() {
        let y = 40 + 26 * index;
        let bar = |micros: &f64, colour| {
            format!(
                r#"<rect x="250" y="{y}" width="{:.0}" height="18" fill="{colour}"/>"#,
                micros * scale
            )
        };
        let label = format!(
            r#"<text x="10" y="{0}">{name}</text><text x="{1:.0}" y="{0}">{ours:.0}</text>"#,
            y + 14,
            256.0 + ours * scale
        );
        writeln!(
            svg,
            "{}{}{label}",
            bar(ours, "#2b6cb0"),
            bar(floor, "#a0aec0")
        )
        .unwrap();
    }
    svg + "</svg>\n"
}

fn growth(server: &Server, folder: &Path) {
    let with = |count: usize, item: fn(usize) -> Value| (0..count).map(item).collect::<Vec<_>>();
    let spec = |spec: Value| merged(function_pod("a", 1, 0), json!({"spec": spec}));
    let volume = |i| json!({"name": format!("v{i}"), "persistentVolumeClaim": {"claimName": "c"}});
    let term = |i| json!({"matchExpressions": [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": [format!("t{i}")]}]});
    let terms = |n| json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": with(n, term)}}});
    let shapes: [(&str, &dyn Fn(usize) -> Value); 4] = [
        ("env vars", &|n| function_pod("a", 1, n)),
        ("containers", &|n| function_pod("a", n, 0)),
        ("volumes", &|n| spec(json!({"volumes": with(n, volume)}))),
        ("terms", &|n| spec(json!({"affinity": terms(n)}))),
    ];
    let routes = [
        MINISERVICE,
        "/mutate-pod-nodeaffinity",
        "/mutate-pod-enforcement",
        "/nvca-mutating-webhook",
        "/validate",
    ];
    for (name, shape) in shapes {
        let cost = |n| {
            routes
                .iter()
                .map(|route| {
                    load(server, route, &body(folder, &shape(n)), &["-c2", "-n200"]).cpu_micros
                })
                .sum::<f64>()
        };
        println!(
            "2,000 {name} cost {:.1} times as much as 200",
            cost(2000) / cost(200)
        );
    }
}

fn beside_large_bodies(server: &Server) {
    let (small, huge) = (
        review(&pod("sr-example/p")).to_string(),
        review(&function_pod("sr-example", 1, 85_000)).to_string(),
    );
    let client = || {
        reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_danger_accept_invalid_certs(true)
            .build()
            .unwrap()
    };
    let (url, ours, theirs, size) = (
        server.url(MINISERVICE),
        client(),
        client(),
        huge.len() as f64 / f64::from(1 << 20),
    );
    let latency = || {
        let ask = || {
            ours.post(&url)
                .body(small.clone())
                .send()
                .unwrap()
                .text()
                .unwrap()
        };
        percentile(
            (0..1000)
                .map(|_| timed(ask).1.as_secs_f64() * 1e3)
                .collect(),
            99,
        )
    };
    let (alone, target) = (latency(), url.clone());
    let _large = Background::every(Duration::ZERO, move || {
        assert_eq!(
            theirs
                .post(&target)
                .body(huge.clone())
                .send()
                .unwrap()
                .status(),
            200
        )
    });
    println!(
        "small reviews, p99: {alone:.1} ms alone, {:.1} ms beside a stream of {size:.1} MiB ones",
        latency()
    );
}

fn through_the_api_server(cluster: Cluster) {
    cluster.apply(&std::fs::read_to_string(project("examples/cluster-state.yaml")).unwrap());
    let account = "sr-example/miniservice-instance-permissions";
    cluster.put(&object("ServiceAccount", account, json!({})));
    let values = json!({"cluster": {"attributes": ["KataRuntimeIsolation"]}, "server": {"maxConnectionAge": "5m"}});
    let release = Release::install(cluster, values);
    release.wait_for_routes();
    let create = |pod: &Value| {
        timed(|| release.cluster.dry_run(pod).unwrap())
            .1
            .as_secs_f64()
            * 1e3
    };
    let pods = ["default", "sr-example"].map(|namespace| function_pod(namespace, 3, 45));
    let (without, with): (Vec<_>, Vec<_>) = (0..300)
        .map(|_| (create(&pods[0]), create(&pods[1])))
        .unzip();
    let total = |series| {
        release
            .replicas
            .iter()
            .map(|replica| replica.server.metric(series))
            .sum::<f64>()
    };
    let inside = total("latency_seconds_sum") * 1e3 / 300.0;
    let (without, with) = (percentile(without, 50), percentile(with, 50));
    println!(
        "creating a pod: {without:.1} ms without webhooks, {with:.1} ms with all five, {inside:.1} ms of it in the server"
    );
}

fn checking() {
    let manifests = std::fs::read_to_string(project("examples/function.yaml")).unwrap() + "---\n";
    let time = |objects: usize| {
        let rounds = [(); 3].map(|()| {
            timed(|| webhook(&["check", "-"], manifests.repeat(objects / 2)).ok())
                .1
                .as_secs_f64()
        });
        percentile(rounds.into(), 50)
    };
    println!(
        "check: {:.2} s for 1,000 objects, {:.2} s for 10,000",
        time(1000),
        time(10_000)
    );
}

fn main() {
    let (folder, mut cluster) = (scratch(), Cluster::start());
    let folder = folder.path();
    // As an API server sends them, with its defaults and managedFields.
    let pods = [(1, 0), (3, 45), (14, 45)].map(|(containers, variables)| {
        cluster
            .dry_run(&function_pod("default", containers, variables))
            .unwrap()
    });
    cluster.restart_api_server(|| {
        let server = serve("0", folder);
        against_the_floor(&server, folder, &pods);
        growth(&server, folder);
        let handshakes = load(
            &server,
            "/validate",
            &body(folder, &pods[0]),
            &["-c500", "-n500"],
        );
        println!(
            "a new connection with one review: {:.0} µs, so {:.0} a second on one core",
            handshakes.cpu_micros,
            1e6 / handshakes.cpu_micros
        );
        for (cores, name) in [
            ("0", "one core"),
            ("0,1", "two cores, one shared with the client"),
        ] {
            let server = serve(cores, folder);
            let run = load(
                &server,
                MINISERVICE,
                &body(folder, &pods[1]),
                &["-c8", "-D4"],
            );
            println!(
                "{name}: {:.0} admissions a second at {:.0} µs, {:.0} MiB",
                run.per_second,
                run.cpu_micros,
                server.memory("VmHWM")
            );
            beside_large_bodies(&server);
        }
        checking();
    });
    through_the_api_server(cluster);
}
