//! The proxy in force, the pods that do not run on it, and how to restart them.
use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Serialize;

use super::Findings;
use crate::api::ProxyStatus;
use crate::finding::Id;
use crate::k8s::{Lean, Read};
use crate::text::is_dns_name;

type PodMeta = Lean<Pod>;

const PODS_SHOWN: usize = 10;

/// A pod that does not run on the present settings.
pub struct Stale {
    namespace: String,
    name: String,
    owner: Owner,
    /// Under older settings, and else none at all.
    has_proxy: bool,
}

/// The pods that need a restart, each as `namespace/name`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxyPods {
    /// Those that started under older proxy settings.
    pub outdated_pods: Vec<String>,
    /// Those that should have the proxy and started without it.
    pub pods_without_proxy: Vec<String>,
    pub restarts: Vec<Restart>,
}

/// The command that replaces the pods of one owner.
#[derive(Serialize)]
pub struct Restart {
    namespace: String,
    /// Such as `deployment/web`. A pod that nothing owns stands for itself.
    owner: String,
    pods: Vec<String>,
    pub command: String,
}

#[derive(Clone, Eq, Ord, PartialEq, PartialOrd)]
enum Owner {
    /// One that `kubectl rollout restart` takes, as `kind/name`.
    Restartable(String),
    /// Any other controller, which replaces a pod that is deleted.
    Other(String),
    /// The pod's own name.
    Nobody(String),
}

impl Stale {
    pub fn new(pod: &PodMeta, has_proxy: bool) -> Self {
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            owner: Owner::of(pod),
            has_proxy,
        }
    }
}

pub fn judge(status: &ProxyStatus, stale: &Read<Vec<Stale>>, findings: &mut Findings) -> ProxyPods {
    let [http, https] =
        [&status.http_proxy, &status.https_proxy].map(|proxy| proxy.as_deref().unwrap_or("none"));
    findings.ok(
        Id::ProxySettings,
        format!(
            "proxy for HTTP: {http}, for HTTPS: {https}, picked namespaces: {}",
            status.namespaces
        ),
    );
    for warning in &status.warnings {
        findings.warning(Id::ProxySettings, warning);
    }
    if let Err(cause) = stale {
        findings.warning(
            Id::ProxySettings,
            format!("cannot tell which pods have the proxy: {cause}"),
        );
    }

    let mut found = ProxyPods::default();
    let mut by_owner = BTreeMap::<_, Vec<String>>::new();
    for Stale {
        namespace,
        name,
        owner,
        has_proxy,
    } in stale.iter().flatten()
    {
        let list = if *has_proxy {
            &mut found.outdated_pods
        } else {
            &mut found.pods_without_proxy
        };
        list.push(format!("{namespace}/{name}"));
        by_owner
            .entry((namespace.clone(), owner.clone()))
            .or_default()
            .push(name.clone());
    }
    let restarts = by_owner
        .into_iter()
        .map(|((namespace, owner), pods)| Restart::new(namespace, owner, pods));
    found.restarts = restarts.collect();

    let outdated = summary("under older proxy settings", &found.outdated_pods);
    let without = summary("without the proxy", &found.pods_without_proxy);
    for warning in outdated.into_iter().chain(without) {
        findings.warning(Id::ProxySettings, warning);
    }
    found
}

fn summary(how: &str, pods: &[String]) -> Option<String> {
    let count = pods.len();
    let some = pods[..count.min(PODS_SHOWN)].join(", ");
    (count > 0).then(|| format!("pods that started {how}: {count} ({some})"))
}

impl Owner {
    fn of(pod: &PodMeta) -> Self {
        // A tenant can write any text here, and an administrator will paste it into a shell.
        let controller = pod.owner_references().iter().find(|owner| {
            owner.controller == Some(true)
                && is_dns_name(&owner.name)
                && is_dns_name(&owner.kind.to_ascii_lowercase())
        });
        let Some(controller) = controller else {
            return Self::Nobody(pod.name_any());
        };
        let kind = controller.kind.to_ascii_lowercase();
        let name = &controller.name;
        // A Deployment names each ReplicaSet after itself and the hash of the template.
        let hash = pod.labels().get("pod-template-hash");
        let deployment = hash.and_then(|hash| name.strip_suffix(&format!("-{hash}")));
        match (&*controller.api_version, &*kind, deployment) {
            ("apps/v1", "replicaset", Some(deployment)) => {
                Self::Restartable(format!("deployment/{deployment}"))
            }
            ("apps/v1", "statefulset" | "daemonset", _) => {
                Self::Restartable(format!("{kind}/{name}"))
            }
            _ => Self::Other(format!("{kind}/{name}")),
        }
    }
}

impl Restart {
    fn new(namespace: String, owner: Owner, pods: Vec<String>) -> Self {
        let delete = format!("delete pod {}", pods.join(" "));
        let (action, owner) = match owner {
            Owner::Restartable(owner) => (format!("rollout restart {owner}"), owner),
            Owner::Other(owner) => (format!("{delete}  # of {owner}"), owner),
            Owner::Nobody(pod) => (
                format!("{delete}  # no controller makes it again"),
                format!("pod/{pod}"),
            ),
        };
        Self {
            command: format!("kubectl -n {namespace} {action}"),
            namespace,
            owner,
            pods,
        }
    }
}
