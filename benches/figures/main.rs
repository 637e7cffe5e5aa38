//! Measures the figures of docs/reference/performance.md. `benches/run` builds the server and starts this.
#![allow(
    clippy::panic,
    clippy::unwrap_used,
    dead_code,
    reason = "it shares the tests' helpers"
)]

#[path = "../../tests/support/mod.rs"]
mod support;

mod burst;
mod compare;
mod contender;
mod crowd;
mod instances;
mod measure;
mod operator;
mod routes;
mod scale;
mod scan;
mod workloads;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(name = "benches/run", bin_name = "benches/run")]
struct Args {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// Another server's binary, which `compare`, `burst` and `crowd` run beside ours; may be repeated
    #[arg(long, value_name = "BINARY")]
    against: Vec<PathBuf>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// CPU an admission, tail latency and peak memory, as under the NVCA operator
    Compare,
    /// 200 pods at once after a quiet time, at the operator's CPU limit; needs root
    Burst,
    /// One StatefulSet of 400 pods and one of 2,000, by the real controller, at that limit; needs root
    Crowd,
    /// Each route beside TLS and HTTP alone, growth with a pod's size, and `check`
    Routes,
    /// Time and memory of `scan` with 5,000 namespaces
    Scan,
    /// Time and memory of `status` and `explain --all` with 1,000 and 5,000 instances
    Instances,
    /// All five of the parts below
    Scale,
    /// Start-up time and memory with many Nodes and namespaces
    Nodes,
    /// Memory under huge and slow requests
    Flood,
    /// Changing the proxy in 1,000 namespaces
    Proxy,
    /// How long a revocation takes
    Revoke,
    /// Ten minutes of restarts and new CAs under load
    Soak,
}

fn measure(part: Part, others: &[PathBuf]) {
    println!("\n# {part:?}\n");
    match part {
        Part::Compare => compare::run(others),
        Part::Burst => burst::run(others),
        Part::Crowd => crowd::run(others),
        Part::Routes => routes::run(),
        Part::Scan => scan::run(),
        Part::Instances => instances::run(),
        Part::Scale => {
            use Part::{Flood, Nodes, Proxy, Revoke, Soak};
            for part in [Nodes, Flood, Proxy, Revoke, Soak] {
                measure(part, others);
            }
        }
        Part::Nodes => scale::nodes(),
        Part::Flood => scale::flood(),
        Part::Proxy => scale::proxy(),
        Part::Revoke => scale::revoke(),
        Part::Soak => scale::soak(),
    }
}

fn main() {
    let mut args = Args::parse();
    if args.parts.is_empty() {
        args.parts = vec![
            Part::Compare,
            Part::Burst,
            Part::Crowd,
            Part::Routes,
            Part::Scan,
            Part::Instances,
            Part::Scale,
        ];
    }
    for part in args.parts {
        measure(part, &args.against);
    }
}
