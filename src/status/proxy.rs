//! The proxy in force, the pods that do not run on it, and how to restart them.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::Selector;
use serde::Serialize;

use super::Findings;
use crate::api::ProxyStatus;
use crate::config::Config;
use crate::finding::Id;
use crate::k8s::{Cluster, Lean, for_each, readable};
use crate::proxy::{INJECTED, OPT_OUT, SETTINGS, UNFINISHED, is_opt_out};
use crate::text::is_dns_name;

type PodMeta = Lean<Pod>;

const PODS_SHOWN: usize = 10;
/// The text shows this many restart commands. The JSON has them all.
const RESTARTS_SHOWN: usize = 20;

/// The pods that need a restart, each as `namespace/name`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxyPods {
    /// Those that started under older proxy settings.
    outdated_pods: Vec<String>,
    /// Those that should have the proxy and started without it.
    pods_without_proxy: Vec<String>,
    restarts: Vec<Restart>,
}

/// The command that replaces the pods of one owner.
#[derive(Serialize)]
struct Restart {
    namespace: String,
    /// Such as `deployment/web`. A pod that nothing owns stands for itself.
    owner: String,
    pods: Vec<String>,
    command: String,
}

#[derive(Eq, Ord, PartialEq, PartialOrd)]
enum Owner {
    /// One that `kubectl rollout restart` takes, as `kind/name`.
    Restartable(String),
    /// Any other controller, which replaces a pod that is deleted.
    Other(String),
    /// The pod's own name.
    Nobody(String),
}

pub async fn examine(
    config: &Config,
    status: &ProxyStatus,
    cluster: &Cluster,
    findings: &Findings,
) -> ProxyPods {
    findings.ok(
        Id::ProxySettings,
        format!(
            "proxy for HTTP: {}, for HTTPS: {}, picked namespaces: {}",
            status.http_proxy.as_deref().unwrap_or("none"),
            status.https_proxy.as_deref().unwrap_or("none"),
            status.namespaces
        ),
    );
    for warning in &status.warnings {
        findings.warning(Id::ProxySettings, warning);
    }
    let found = readable(examine_pods(config, status, cluster).await).unwrap_or_else(|cause| {
        findings.warning(
            Id::ProxySettings,
            format!("cannot tell which pods have the proxy: {cause}"),
        );
        ProxyPods::default()
    });
    let outdated = summary("under older proxy settings", &found.outdated_pods);
    let without = summary("without the proxy", &found.pods_without_proxy);
    for warning in outdated.into_iter().chain(without) {
        findings.warning(Id::ProxySettings, warning);
    }
    found
}

async fn examine_pods(
    config: &Config,
    status: &ProxyStatus,
    cluster: &Cluster,
) -> kube::Result<ProxyPods> {
    let is_active = status.http_proxy.is_some() || status.https_proxy.is_some();
    let served = match &config.proxy {
        Some(proxy) if is_active => served_namespaces(&proxy.namespaces, cluster).await?,
        _ => BTreeSet::new(),
    };
    let mut found = ProxyPods::default();
    let mut by_owner = BTreeMap::<_, Vec<String>>::new();
    let running = ListParams::default().fields(UNFINISHED);
    for_each(cluster.all::<PodMeta>(), running, |pod| {
        let namespace = pod.namespace().unwrap_or_default();
        let opted_out = config.policy.allow_pod_opt_out && has_opt_out(&pod);
        let list = if pod.labels().contains_key(INJECTED) {
            if pod.annotations().get(SETTINGS) == Some(&status.settings) {
                return;
            }
            &mut found.outdated_pods
        } else if served.contains(&namespace) && !opted_out {
            &mut found.pods_without_proxy
        } else {
            return;
        };
        list.push(format!("{namespace}/{}", pod.name_any()));
        let siblings = by_owner.entry((namespace, Owner::of(&pod))).or_default();
        siblings.push(pod.name_any());
    })
    .await?;

    found.restarts = by_owner
        .into_iter()
        .map(|((namespace, owner), pods)| Restart::new(namespace, owner, pods))
        .collect();
    Ok(found)
}

/// The namespaces whose new pods get the proxy.
async fn served_namespaces(
    selector: &Selector,
    cluster: &Cluster,
) -> kube::Result<BTreeSet<String>> {
    let mut served = BTreeSet::new();
    let api = cluster.all::<Lean<Namespace>>();
    for_each(api, ListParams::default().labels_from(selector), |found| {
        if !has_opt_out(&found) {
            served.insert(found.name_any());
        }
    })
    .await?;
    Ok(served)
}

fn has_opt_out(object: &impl ResourceExt) -> bool {
    is_opt_out(object.annotations().get(OPT_OUT).map(String::as_str))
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

impl ProxyPods {
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.restarts.is_empty() {
            lines.push("  To give pods the present proxy settings:".into());
        }
        let shown = self.restarts.iter().take(RESTARTS_SHOWN);
        lines.extend(shown.map(|restart| format!("    {}", restart.command)));
        if self.restarts.len() > RESTARTS_SHOWN {
            let rest = self.restarts.len() - RESTARTS_SHOWN;
            lines.push(format!("    and {rest} more, which -o json lists"));
        }
        lines
    }
}
