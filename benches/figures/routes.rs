//! What an admission costs, beside the floor: the same HTTPS stack reading the same body and doing nothing.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::measure::{geometric_mean, insecure, millis, percentile};
use crate::support::cluster::{Cluster, scratch};
use crate::support::objects::{merged, pod, review};
use crate::support::process::webhook;
use crate::support::release::Release;
use crate::support::server::Server;
use crate::support::{Background, binary, project};
use crate::workloads::{
    MINISERVICE, Pods, ROUTES, body, example_cluster, function_pod, kilobytes, load,
};

/// The CPU microseconds of one workload, and of the floor for the same body.
struct Row {
    name: String,
    ours: f64,
    floor: f64,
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

/// The median of three interleaved rounds on each route.
fn costs<const N: usize>(server: &Server, routes: [&str; N], body: &str) -> [f64; N] {
    let rounds =
        [(); 3].map(|()| routes.map(|route| load(server, route, body, &["-c8", "-D1"]).cpu_micros));
    std::array::from_fn(|route| percentile(rounds.map(|round| round[route]).into(), 50))
}

fn against_the_floor(server: &Server, folder: &Path, pods: &Pods) {
    println!("| Route and review | CPU µs | Floor µs | Ratio |\n|---|---|---|---|");
    let print = |Row { name, ours, floor }: &Row| {
        println!("| {name} | {ours:.0} | {floor:.0} | {:.2} |", ours / floor);
    };
    let mut rows = Vec::new();
    for (route, pod) in pods.workloads() {
        let body = body(folder, pod);
        let name = format!("{route}, {} KB", kilobytes(&body));
        let [ours, floor] = costs(server, [route, "/floor"], &body);
        let row = Row { name, ours, floor };
        print(&row);
        rows.push(row);
    }
    let mean = |pick: fn(&Row) -> f64| geometric_mean(&rows.iter().map(pick).collect::<Vec<_>>());
    print(&Row {
        name: "geometric mean".into(),
        ours: mean(|row| row.ours),
        floor: mean(|row| row.floor),
    });
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(project("docs/reference/performance.svg"), chart(&rows)).unwrap();
    }
}

fn chart(rows: &[Row]) -> String {
    let scale = 380.0 / rows.iter().map(|row| row.ours).fold(0.0, f64::max);
    let height = 50 + 26 * rows.len();
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" font-family="sans-serif" font-size="13">"#
    );
    svg += "\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n<text x=\"10\" y=\"22\">CPU µs an admission. Grey is the floor: TLS and HTTP alone.</text>\n";
    for (index, Row { name, ours, floor }) in rows.iter().enumerate() {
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
    for (name, shape) in shapes {
        let cost = |n| {
            ROUTES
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
    let small = review(&pod("sr-example/p")).to_string();
    let huge = review(&function_pod("sr-example", 1, 85_000)).to_string();
    let size = huge.len() as f64 / f64::from(1 << 20);
    let sender = |body: String| {
        let client = insecure();
        let url = server.url(MINISERVICE);
        move || {
            let response = client.post(&url).body(body.clone()).send().unwrap();
            assert_eq!(response.status(), 200);
            response.text().unwrap();
        }
    };
    let send_small = sender(small);
    let p99 = || percentile((0..1000).map(|_| millis(&send_small)).collect(), 99);
    let alone = p99();
    let _stream = Background::every(Duration::ZERO, sender(huge));
    let beside = p99();
    println!(
        "small reviews, p99: {alone:.1} ms alone, {beside:.1} ms beside a stream of {size:.1} MiB ones"
    );
}

fn through_the_api_server(cluster: Cluster) {
    let values = json!({"cluster": {"attributes": ["KataRuntimeIsolation"]}, "server": {"maxConnectionAge": "5m"}});
    let release = Release::install(cluster, values);
    release.wait_for_routes();
    let create = |pod: &Value| millis(|| release.cluster.dry_run(pod).unwrap());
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
    let without = percentile(without, 50);
    let with = percentile(with, 50);
    println!(
        "creating a pod: {without:.1} ms without webhooks, {with:.1} ms with all five, {inside:.1} ms of it in the server"
    );
}

fn checking() {
    let manifests = std::fs::read_to_string(project("examples/function.yaml")).unwrap() + "---\n";
    let time = |objects: usize| {
        let check = || webhook(&["check", "-"], manifests.repeat(objects / 2)).ok();
        percentile([(); 3].map(|()| millis(check) / 1e3).into(), 50)
    };
    println!(
        "check: {:.2} s for 1,000 objects, {:.2} s for 10,000",
        time(1000),
        time(10_000)
    );
}

pub fn run() {
    let folder = scratch();
    let folder = folder.path();
    let mut cluster = example_cluster();
    let pods = Pods::from(&cluster);
    // The API server is down meanwhile, so that it takes none of the two cores.
    cluster.restart_api_server(|| {
        let server = serve("0", folder);
        against_the_floor(&server, folder, &pods);
        growth(&server, folder);
        let handshakes = load(
            &server,
            "/validate",
            &body(folder, &pods.small),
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
                &body(folder, &pods.usual),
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
