//! Renders a chart's folder or archive with the `helm` on PATH, as NVIDIA's validator would.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;

use super::values;
use crate::finding::{Finding, Id};
use crate::simulate::Assumption;
use crate::simulate::chart::{Chance, ChartOptions, Rendering};
use crate::text::clip;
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

/// What Helm assumes as a library, and so what NVIDIA's validator renders for.
const VALIDATORS_KUBERNETES: &str = "1.20.0";
const VALIDATORS_HELM: &str = "v3.";

pub struct Rendered {
    pub text: String,
    /// Where NVIDIA's validator would get something else.
    pub warning: Option<Finding>,
    pub chance: Chance,
    /// With the values in force, if those are known.
    pub in_force: Option<String>,
}

pub fn render(chart: &Path, namespace: &str, options: &ChartOptions) -> anyhow::Result<Rendered> {
    let copies = tempfile::tempdir()?;
    let options = &ChartOptions {
        values: rereadable(&options.values, copies.path())?,
        ..options.clone()
    };
    let helm = |options: &ChartOptions, version: Option<&str>, zone: &str| {
        let mut helm = command(chart, namespace, options)?;
        helm.args(version.map(|version| format!("--kube-version={version}")))
            .env("TZ", zone);
        run(helm)
    };

    // A chart that renders only for NVIDIA's version is right, and is checked as that.
    let mut version = options.kube_version.as_deref();
    let text = match helm(options, version, "UTC") {
        Err(error) if version.is_none() => {
            version = Some(VALIDATORS_KUBERNETES);
            helm(options, version, "UTC").map_err(|_| error)?
        }
        rendered => rendered?,
    };
    let rendered_at = Timestamp::now();
    let for_nvidia = version
        .is_none()
        .then(|| helm(options, Some(VALIDATORS_KUBERNETES), "UTC"));

    let first = Rendering::read(&text);
    let again = helm(options, version, another_time(&text, rendered_at))?;
    let chance = if again == text {
        Chance::default()
    } else {
        first.chance(&Rendering::read(&again))
    };
    let difference = for_nvidia.and_then(|old| match old {
        Ok(old) if old == text => None,
        Ok(old) => first.difference(&Rendering::read(&old), &chance),
        Err(error) => Some(error.to_string()),
    });
    let warning = difference.map(|difference| Id::KubeVersion.finding(format!("for Kubernetes {VALIDATORS_KUBERNETES}, which NVIDIA's validator assumes, it {difference}")));

    let in_force = (!options.from_values.is_empty()).then(|| {
        helm(&options.in_force(), version, "UTC").context("with the values of --from-values")
    });
    Ok(Rendered {
        text,
        warning,
        chance,
        in_force: in_force.transpose()?,
    })
}

/// Helm is run more than once, and a pipe can be read only once. So each pipe is copied into `folder`.
fn rereadable(files: &[PathBuf], folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let copied = files.iter().enumerate().map(|(index, file)| {
        // Helm reports one that is missing.
        if file.is_file() || file.is_dir() || !file.exists() {
            return Ok(file.clone());
        }
        let copy = folder.join(format!("{index}.yaml"));
        std::fs::write(&copy, yaml::read_named(file)?)?;
        Ok(copy)
    });
    copied.collect()
}

/// Sees to it that a template's `now` gives something else than at `then`. Returns a time zone that has another date.
fn another_time(rendered: &str, then: Timestamp) -> &'static str {
    let seconds = then.as_second();
    let marks = [
        then.strftime("%Y").to_string(),
        (seconds / 10_000).to_string(),
    ];
    if marks.iter().any(|mark| rendered.contains(mark)) {
        while Timestamp::now().as_second() == seconds {
            thread::sleep(Duration::from_millis(20));
        }
    }
    // These names count the other way round: they are 12 hours behind, and 14 ahead.
    if seconds % 86_400 < 11 * 3600 {
        "Etc/GMT+12"
    } else {
        "Etc/GMT-14"
    }
}

/// Which Helm renders, since its two major versions differ in their functions and over null values.
pub fn version() -> Option<Assumption> {
    let mut helm = Command::new("helm");
    helm.args(["version", "--template={{.Version}}"]);
    let version = clip(run(helm).ok()?.trim(), 40);
    let name = match version.starts_with(VALIDATORS_HELM) {
        true => format!("Helm {version}"),
        false => format!("Helm {version} renders as NVIDIA's Helm 3 does"),
    };
    Some(Assumption::new(&name, format!("{name} (the helm on PATH)")))
}

fn command(chart: &Path, namespace: &str, options: &ChartOptions) -> anyhow::Result<Command> {
    let mut helm = Command::new("helm");
    // Helm would take a relative path for an option, a URL or a repository's chart.
    helm.args(["template", RELEASE])
        .arg(std::path::absolute(chart)?);
    helm.args(["--namespace", namespace, "--include-crds"]);
    for file in &options.values {
        let file = std::path::absolute(file)?;
        // Helm reads this option as a line of CSV.
        let quoted = file.display().to_string().replace('"', "\"\"");
        helm.arg(format!("--values=\"{quoted}\""));
    }
    let for_tasks = TASK_VALUES
        .iter()
        .filter(|(key, _)| options.task && !is_set_in(&options.values, key));
    let mut as_json = Vec::from_iter(for_tasks.map(|(key, value)| format!("{key}={value:?}")));
    as_json.extend(options.set_json.iter().cloned());
    for set in &options.set {
        as_json.extend(values::as_json(set)?);
    }
    helm.args(as_json.iter().map(|pair| format!("--set-json={pair}")));
    helm.args(
        options
            .set_string
            .iter()
            .map(|pair| format!("--set-string={pair}")),
    );
    Ok(helm)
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
