//! One server process, and a client for it.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::cluster::{client, write};
use super::objects::merged;
use super::process::{Process, free_port};
use super::{binary, project, until};

pub struct Server {
    pub process: Process,
    pub port: u16,
    pub probes: u16,
}

impl Server {
    /// Runs `command` with its two ports moved to free ones on loopback.
    pub fn spawn(command: &mut Command, folder: &Path) -> Self {
        let port = free_port();
        let probes = free_port();
        command
            // As in the image.
            .env("MIMALLOC_PURGE_DELAY", "10")
            .env("NVCA_WEBHOOK_SVC_ADDRESS", format!("127.0.0.1:{port}"))
            .env("NVCA_SERVER_PROBE_ADDRESS", format!("127.0.0.1:{probes}"));
        Self {
            process: Process::spawn(command, &folder.join(format!("webhook-{port}.log"))),
            port,
            probes,
        }
    }

    pub fn command(config: &Value, folder: &Path) -> Command {
        let mut command = Command::new(binary());
        command.env_clear().arg("--config").arg(write(
            folder,
            &format!("config-{}.yaml", free_port()),
            config.to_string(),
        ));
        command
    }

    /// With the example cluster in place of a real one. It may not be ready yet.
    pub fn alone(config: Value, folder: &Path) -> Self {
        let config = merged(json!({"server": {"shutdownDelay": "0s"}}), config);
        Self::spawn(
            Self::command(&config, folder)
                .arg("--cluster-state")
                .arg(project("examples/cluster-state.yaml")),
            folder,
        )
    }

    /// Serving `tls.crt` and `tls.key` from `folder/certs`.
    pub fn with_files(config: Value, folder: &Path) -> Self {
        let files = json!({"webhook": {"tlsCertFile": folder.join("certs/tls.crt"), "tlsKeyFile": folder.join("certs/tls.key")}});
        Self::alone(merged(files, config), folder)
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        self.wait_until_ready();
        self
    }

    #[track_caller]
    pub fn wait_until_ready(&self) {
        until("readiness", || probe(self.probes, "/readyz"));
    }

    /// Waits for a /readyz that fails and mentions `reason`.
    #[track_caller]
    pub fn wait_until_unready(&self, reason: &str) {
        until(reason, || match probe(self.probes, "/readyz") {
            Err(text) if text.contains(reason) => Ok(()),
            other => Err(other),
        });
    }

    /// The sum of the series that start with `nvca_webhook_` and then `series`.
    pub fn metric(&self, series: &str) -> f64 {
        let text = until("metrics", || probe(self.probes, "/metrics"));
        let prefix = format!("nvca_webhook_{series}");
        text.lines()
            .filter(|line| line.starts_with(&prefix))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// A field of /proc/PID/status, such as VmHWM, in MiB.
    pub fn memory(&self, field: &str) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field))
            .unwrap();
        let kibibytes: f64 = value.split_whitespace().nth(1).unwrap().parse().unwrap();
        kibibytes / 1024.0
    }

    pub fn url(&self, route: &str) -> String {
        format!("https://localhost:{}{route}", self.port)
    }

    /// The leaf that a new connection gets, as DER.
    pub fn presented(&self) -> Result<Vec<u8>, reqwest::Error> {
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_danger_accept_invalid_certs(true)
            .tls_info(true)
            .build()?;
        let response = client.get(self.url("/healthz")).send()?;
        Ok(response
            .extensions()
            .get::<reqwest::tls::TlsInfo>()
            .unwrap()
            .peer_certificate()
            .unwrap()
            .to_vec())
    }

    /// Posts a review without checking the certificate, and returns its `response`.
    pub fn ask(&self, route: &str, review: &Value) -> Value {
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .tls_danger_accept_invalid_certs(true)
            .build()
            .unwrap();
        let text = client
            .post(self.url(route))
            .body(review.to_string())
            .send()
            .unwrap()
            .text()
            .unwrap();
        serde_json::from_str::<Value>(&text).unwrap_or_else(|_| panic!("no review: {text}"))["response"].take()
    }

    pub fn log(&self) -> String {
        self.process.log()
    }
}

pub fn probe(port: u16, path: &str) -> Result<String, String> {
    static CLIENT: std::sync::LazyLock<reqwest::blocking::Client> =
        std::sync::LazyLock::new(|| {
            client(None)
                .pool_max_idle_per_host(0)
                .timeout(Duration::from_secs(5))
                .build()
                .unwrap()
        });
    let response = CLIENT
        .get(format!("http://127.0.0.1:{port}{path}"))
        .send()
        .map_err(|error| error.to_string())?;
    let is_ok = response.status().is_success();
    let text = response.text().unwrap_or_default();
    if is_ok { Ok(text) } else { Err(text) }
}
