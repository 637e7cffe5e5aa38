//! Our server and others, each started as the NVCA operator starts it.

use std::path::{Path, PathBuf};
use std::process::Command;

use rcgen::{KeyPair, PKCS_RSA_SHA256, RsaKeySize};
use serde_json::{Value, json};

use crate::measure::insecure;
use crate::support::cluster::{Cluster, write};
use crate::support::objects::pod;
use crate::support::pki::Ca;
use crate::support::process::free_port;
use crate::support::server::Server;
use crate::support::{binary, until};
use crate::workloads::{ROUTES, VALIDATE, tenants_review};

/// The Service that the certificate is for.
pub const SERVICE: &str = "nvca";

pub struct Contender {
    pub name: String,
    pub server: Server,
    pub ca: String,
}

impl Contender {
    /// Ours comes first.
    pub fn binaries(others: &[PathBuf]) -> Vec<(String, PathBuf)> {
        let others = others
            .iter()
            .map(|other| (other.display().to_string(), other.clone()));
        [("ours".into(), binary().into())]
            .into_iter()
            .chain(others)
            .collect()
    }

    pub fn start_all(others: &[PathBuf], cluster: &Cluster) -> Vec<Self> {
        let binaries = Self::binaries(others).into_iter();
        binaries
            .map(|(name, binary)| Self::start(name, &binary, cluster))
            .collect()
    }

    pub fn start(name: String, binary: &Path, cluster: &Cluster) -> Self {
        let folder = cluster.path(&format!("contender-{}", free_port()));
        let ca = Ca::new("operator");
        let key = KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_4096).unwrap();
        ca.issue_with(&[&format!("{SERVICE}.default.svc")], &key, |_| {})
            .write(&folder);
        // Only settings that NVIDIA's server has too.
        let config = json!({
            "agent": {"kubeconfigPath": cluster.kubeconfig},
            "cluster": {"attributes": ["KataRuntimeIsolation=true"]},
            "webhook": {"tlsCertFile": folder.join("tls.crt"), "tlsKeyFile": folder.join("tls.key")},
        });
        let config = write(&folder, "config.yaml", config.to_string());

        let mut command = Command::new("taskset");
        command
            .args(["-c", "0"])
            .arg(binary)
            .args(["--config", &config])
            .env("POD_NAMESPACE", "default")
            .env("NO_PROXY", "*");
        let mut contender = Self {
            name,
            server: Server::spawn(&mut command, &folder),
            ca: ca.pem(),
        };
        for route in ROUTES {
            contender.wait_for_right_answer(route, &pod("sr-example/p"));
        }
        contender
    }

    /// A server that refuses the pod, or leaves it alone, would look fast for the wrong reason.
    pub fn wait_for_right_answer(&mut self, route: &str, pod: &Value) {
        until(&format!("{} to admit on {route}", self.name), || {
            let exit = self.server.process.exited();
            assert!(exit.is_none(), "{} has exited", self.name);
            let text = insecure()
                .post(self.server.url(route))
                .header("Content-Type", "application/json")
                .body(tenants_review(pod).to_string())
                .send()
                .and_then(|response| response.text())
                .map_err(|error| error.to_string())?;
            let answer: Value = serde_json::from_str(&text).unwrap_or_default();
            let is_allowed = answer["response"]["allowed"] == true;
            let is_patched = answer["response"]["patch"].is_string();
            if !is_allowed || is_patched != (route != VALIDATE) {
                return Err(text);
            }
            Ok(())
        });
    }
}
