//! Renders a chart's folder or archive with the `helm` on PATH, as NVIDIA's validator would.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};

use crate::simulate::chart::ChartOptions;
use crate::yaml::{self, Repeats};

/// Every function is rendered under this name.
const RELEASE: &str = "mini-service";
/// NVIDIA's validator gives up after as long.
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_COMPLAINT_BYTES: u64 = 4 << 10;

/// The values that the agent gives a task, unless its own are set.
const TASK_VALUES: [(&str, &str); 5] = [
    ("nvctNcaId", "example-account"),
    ("nvctTaskId", "example-task"),
    ("nvctTaskName", "example-task"),
    ("nvctResultsDir", "/var/task/results"),
    ("nvctProgressFilePath", "/var/task/results/progress"),
];

pub fn render(chart: &Path, namespace: &str, options: &ChartOptions) -> anyhow::Result<String> {
    let mut helm = Command::new("helm");
    // Helm would take a relative path for an option, a URL or a repository's chart.
    helm.args(["template", RELEASE])
        .arg(std::path::absolute(chart)?);
    helm.args(["--namespace", namespace, "--include-crds", "--no-hooks"]);
    for file in &options.values {
        let file = std::path::absolute(file)?;
        // Helm reads this option as a line of CSV.
        let quoted = file.display().to_string().replace('"', "\"\"");
        helm.arg(format!("--values=\"{quoted}\""));
    }
    if options.task {
        for (key, value) in TASK_VALUES {
            if !is_set_in(&options.values, key) {
                helm.arg(format!("--set={key}={value}"));
            }
        }
    }
    helm.args(options.set.iter().map(|pair| format!("--set={pair}")));
    run(helm)
}

/// Whether the last file of values that has `key` leaves it non-empty.
fn is_set_in(files: &[PathBuf], key: &str) -> bool {
    // A pipe can be read only once, and Helm reports a file that is broken.
    let value_in = |file: &PathBuf| {
        let text = yaml::read_file(file).ok()?;
        let documents = yaml::objects(&text, Repeats::LastWins).ok()?;
        documents.first()?.get(key).cloned()
    };
    let last = files
        .iter()
        .rev()
        .filter(|file| file.is_file())
        .find_map(value_in);
    last.is_some_and(|value| !value.is_null() && value != "")
}

fn run(mut helm: Command) -> anyhow::Result<String> {
    helm.stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = helm.spawn().map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("is a Helm chart, and there is no helm on PATH; install it"),
        _ => anyhow!("is a Helm chart, and helm cannot be run: {error}"),
    })?;
    let stdout = child.stdout.take().context("helm has no output")?;
    let mut stderr = child.stderr.take().context("helm has no output")?;
    let complaint = thread::spawn(move || {
        let mut start = Vec::new();
        _ = stderr
            .by_ref()
            .take(MAX_COMPLAINT_BYTES)
            .read_to_end(&mut start);
        _ = std::io::copy(&mut stderr, &mut std::io::sink());
        String::from_utf8_lossy(&start).into_owned()
    });
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(yaml::read(stdout)));
    let rendered = match receiver.recv_timeout(TIMEOUT) {
        Ok(rendered) => rendered.map_err(|error| anyhow!("what it renders {error}")),
        Err(_) => Err(anyhow!("does not render within {TIMEOUT:?}")),
    };
    if rendered.is_err() {
        _ = child.kill();
    }
    let succeeded = child.wait()?.success();
    let rendered = rendered?;
    if !succeeded {
        let complaint = complaint.join().unwrap_or_default();
        let words: Vec<_> = complaint.split_whitespace().collect();
        bail!("does not render; helm says: {}", words.join(" "));
    }
    Ok(rendered)
}
