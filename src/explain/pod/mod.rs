//! What admission did to one pod. Its template goes through the rules again, with the settings in
//! force, and each difference between the template and the pod is looked up among their changes.

mod changes;
mod sent;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use serde::Serialize;
use serde_json::{Value, json};

use self::changes::{Change, Step, changes};
use crate::admission::Fact;
use crate::facts::{ClusterState, Inventory};
use crate::finding::Place;
use crate::installation::{InForce, Survey};
use crate::k8s::{Cluster, Live};
use crate::policy::METADATA_CONFIG_MAP;
use crate::policy::settings::{Policy, attributes_on, flags_on};
use crate::proxy::{INJECTED, Injection, NoProxy, Part, SETTINGS};
use crate::report::Answer;
use crate::simulate::fields::{items, text};
use crate::simulate::{Admission, CONTROLLER, DryRun, fill_pod};
use crate::text::is_dns_name;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodChanges {
    namespace: String,
    name: String,
    /// What the pod is held against.
    baseline: String,
    changes: Vec<Change>,
}

pub fn explain(live: &Live, namespace: &str, name: &str) -> anyhow::Result<PodChanges> {
    ensure!(is_dns_name(name), "{name:?} is no pod's name");
    let pod = live.read(async |cluster| {
        Ok(json!(
            cluster
                .with_managed_fields()
                .within::<Pod>(namespace)
                .get(name)
                .await?
        ))
    });
    let pod = pod.with_context(|| format!("cannot read the pod in the namespace {namespace}"))?;
    let (baseline, sent) = live.read(async |cluster| sent::as_sent(cluster, &pod).await)?;
    let (settings, state, proxy, class) = live.read(async |cluster| {
        let settings = InForce::read(cluster, &Survey::read(cluster, None).await, None)
            .await?
            .settings;
        let state = ClusterState::read_cluster(cluster, &settings.policy().nvca).await?;
        Ok((
            settings,
            state,
            injection(cluster, &pod).await?,
            runtime_class(cluster, &pod).await?,
        ))
    })?;
    let mut inventory = Inventory::read(live, Some(namespace))?;
    inventory.read_for_guard(live, Some(namespace))?;
    let mut facts = inventory.facts(live, namespace, &state, &settings.policy().nvca)?;
    facts.proxy = Fact::Known(proxy);
    let outside = Default::default();
    let home = inventory
        .namespace(namespace)
        .map_or(&outside, |(_, home)| home);
    let dry_run = DryRun {
        settings: settings.policy(),
        facts: &facts,
        namespace,
        namespace_labels: &home.labels,
        tokenless_accounts: &home.tokenless_accounts,
        routes: settings.routes(),
        missing_class: None,
    };

    let mut defaulted = sent.clone();
    fill_pod(&mut defaulted, &home.tokenless_accounts);
    let mut steps = vec![Step::of_kubernetes(
        "its defaults and admission plugins",
        defaulted,
    )];
    let mut admission = Admission::new(Place::default(), sent.clone());
    dry_run.create_past_denials(&mut admission, CONTROLLER);
    for (route, rule, after) in dry_run.steps(&admission, CONTROLLER)? {
        steps.push(Step {
            route: Some(route),
            rule,
            setting: setting_behind(rule, settings.policy()),
            after,
        });
    }
    steps.extend(class.map(|class| {
        Step::of_kubernetes(
            "the pod's RuntimeClass",
            with_class(admission.object, &class),
        )
    }));
    Ok(PodChanges {
        namespace: namespace.into(),
        name: name.into(),
        baseline,
        changes: changes(&sent, &steps, &pod),
    })
}

/// The proxy as the pod got it.
async fn injection(cluster: &Cluster, pod: &Value) -> kube::Result<Injection> {
    let metadata = &pod["metadata"];
    if metadata["labels"][INJECTED].is_null() {
        return Ok(Injection::None);
    }
    let variables = cluster
        .within::<ConfigMap>(text(&metadata["namespace"]))
        .get_opt(Part::Variables.name())
        .await?;
    let no_proxy = variables
        .and_then(|found| found.data?.remove("NO_PROXY"))
        .unwrap_or_default();
    Ok(Injection::Ready {
        no_proxy: NoProxy::default().with(&no_proxy).into(),
        fingerprint: text(&metadata["annotations"][SETTINGS]).into(),
        has_ca: false,
        foreign: Vec::new(),
    })
}

async fn runtime_class(cluster: &Cluster, pod: &Value) -> kube::Result<Option<Value>> {
    let Some(name) = pod["spec"]["runtimeClassName"].as_str() else {
        return Ok(None);
    };
    Ok(cluster
        .all::<RuntimeClass>()
        .get_opt(name)
        .await?
        .map(|class| json!(class)))
}

fn with_class(mut pod: Value, class: &Value) -> Value {
    let scheduling = &class["scheduling"];
    let tolerations = [
        items(&pod["spec"]["tolerations"]),
        items(&scheduling["tolerations"]),
    ]
    .concat();
    let selector = scheduling["nodeSelector"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    let added = json!({"overhead": class["overhead"]["podFixed"], "nodeSelector": selector, "tolerations": tolerations});
    json_patch::merge(&mut pod, &json!({"spec": added}));
    pod
}

/// What makes a rule act.
fn setting_behind(rule: &str, settings: &Policy) -> String {
    let nvca = &settings.nvca;
    let any_of = |on: Vec<&str>, words: &[&str], otherwise: &str| {
        let named = Vec::from_iter(
            on.into_iter()
                .filter(|name| words.iter().any(|word| name.contains(word))),
        );
        if named.is_empty() {
            otherwise.to_owned()
        } else {
            named.join(", ")
        }
    };
    match rule {
        "metadata" | "env" | "identity" | "scheduling" | "storage" => {
            format!("the ConfigMap {METADATA_CONFIG_MAP}")
        }
        "nvlink" => "NVLinkOptimized".into(),
        "shared-cluster" => "nodes are labelled for functions".into(),
        "uniform-instance-labels" => "UniformInstanceLabels".into(),
        "host-isolation" => "HostIsolation".into(),
        "account-isolation" => "AccountIsolation".into(),
        "gpu-enforcement" => any_of(
            attributes_on(&nvca.attributes),
            &["Kata", "GPU"],
            "the pod's annotation enforcements",
        ),
        "guaranteed-resources" if nvca.attributes.kata => "KataRuntimeIsolation".into(),
        "guaranteed-resources" => any_of(
            flags_on(&nvca.flags),
            &["ResourceLimits"],
            "enforced limits",
        ),
        "automount-token" => "AllowWorkloadKubernetesAPIAccess is off".into(),
        "proxy" => "proxy.enabled".into(),
        "token" | "gpu" => format!("guard.mode or guard.rules.{rule} is enforce"),
        _ => "always on".into(),
    }
}

impl Answer for PodChanges {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "The pod {} in {}, against {}:",
            self.name, self.namespace, self.baseline
        )];
        for group in self.changes.chunk_by(|one, other| one.by == other.by) {
            let authors = Vec::from_iter(group[0].by.iter().map(ToString::to_string));
            lines.push(match authors.is_empty() {
                true => "  No rule of ours accounts for these. Another webhook may, or a change of the settings or the template since:".into(),
                false => format!("  By {}:", authors.join(", then ")),
            });
            lines.extend(group.iter().map(|change| format!("    {change}")));
        }
        lines
    }
}
