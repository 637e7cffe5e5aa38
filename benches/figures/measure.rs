//! Clocks and gauges for the benchmarks.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use reqwest::blocking::Client;

use crate::support::binary;
use crate::support::cluster::{Cluster, scratch};
use crate::support::process::Process;

impl Process {
    /// Runs `work`, and also returns the CPU time that the process spent meanwhile.
    ///
    /// The kernel counts nanoseconds only for each thread. One that ends meanwhile is left out,
    /// but the runtime ends a thread only after ten idle seconds.
    pub fn cpu_during<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let before = self.nanoseconds_by_thread();
        let outcome = work();
        let mut spent = 0;
        for (thread, total) in self.nanoseconds_by_thread() {
            spent += total - before.get(&thread).unwrap_or(&0);
        }
        (outcome, Duration::from_nanos(spent))
    }

    fn nanoseconds_by_thread(&self) -> HashMap<PathBuf, u64> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let read = |thread: std::fs::DirEntry| {
            let statistics = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
            let (on_cpu, _) = statistics.split_once(' ')?;
            Some((thread.path(), on_cpu.parse().ok()?))
        };
        threads.flatten().filter_map(read).collect()
    }
}

pub fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    (work(), began.elapsed())
}

/// How long `work` takes, in milliseconds.
pub fn millis<T>(work: impl FnOnce() -> T) -> f64 {
    timed(work).1.as_secs_f64() * 1e3
}

pub fn geometric_mean(samples: &[f64]) -> f64 {
    let logarithms: f64 = samples.iter().map(|sample| sample.ln()).sum();
    (logarithms / samples.len() as f64).exp()
}

/// A client that takes any certificate.
pub fn insecure() -> Client {
    Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .timeout(Duration::from_secs(90))
        .build()
        .unwrap()
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() * percent / 100]
}

/// Calls `work` once for each number in `range`, from so many threads.
pub fn in_parallel(threads: usize, range: Range<usize>, work: impl Fn(usize) + Sync) {
    let remaining = Mutex::new(range);
    let next = || remaining.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}

/// One run of a command.
pub struct Run {
    pub output: String,
    took: Duration,
    peak_mebibytes: f64,
}

pub fn run_command(cluster: &Cluster, arguments: &[&str]) -> Run {
    let mut command = Command::new(binary());
    command
        .args(arguments)
        .env("KUBECONFIG", &cluster.kubeconfig)
        .env("NO_PROXY", "*");
    let folder = scratch();
    let mut process = Process::spawn(&mut command, &folder.path().join("output"));

    let (peak_mebibytes, took) = timed(|| {
        let mut peak = 0.0;
        while process.exited().is_none() {
            peak = peak_mebibytes(process.id()).unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(5));
        }
        peak
    });
    Run {
        output: process.log(),
        took,
        peak_mebibytes,
    }
}

/// `None` once the process has ended.
fn peak_mebibytes(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.split("VmHWM:").nth(1)?.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? / 1024.0)
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:.1?}, peak {:.0} MiB", self.took, self.peak_mebibytes)
    }
}
