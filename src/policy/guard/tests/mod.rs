//! The guard, through its two routes.

mod items;
mod mutation;
mod settings;
mod updates;

use serde_json::{Value as Json, json};

use crate::config::{Config, Env};
use crate::policy::registration::Labels;
use crate::policy::tests::{Case, P, case};
use crate::policy::{Metadata, WORKLOAD_TYPE};
use crate::testing::{assert_has, merged};

const MUTATE: &str = "/mutate-guard";
const VALIDATE: &str = "/validate-guard";
const AGENT: &str = "system:serviceaccount:nvca-system:nvca";
const CONTROLLER: &str = "system:serviceaccount:kube-system:replicaset-controller";
const DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";

fn identity() -> Json {
    json!({"nca-id": "nca-a-nca", "FUNCTION_ID": "f"})
}

fn facts(namespace: Json, metadata: Json, agent: Json) -> super::Facts {
    let labels = merged(json!({WORKLOAD_TYPE: "miniservice"}), namespace);
    let labels: Labels = serde_json::from_value(labels).unwrap();
    let metadata = Metadata::parse(Some(&[("metadata".into(), metadata.to_string())].into()));
    let nvca = Config::new(&agent, &Env::new()).unwrap().policy.nvca;
    super::Facts::new(&labels, metadata.as_ref().ok(), &nvca)
}

/// Every rule enforced, for a tenant's CREATE in a namespace whose limits are enforced.
fn guarded() -> Case {
    let agent = json!({"agent": {"featureFlags": "EnforceHelmFunctionResourceLimits"}});
    case()
        .config(json!({"guard": {"mode": "enforce"}}))
        .facts(|known| known.guard = facts(identity(), json!({}), agent))
}

impl Case {
    fn guard(self, settings: Json) -> Self {
        self.config(json!({"guard": settings}))
    }

    fn allowing(self, items: &[&str]) -> Self {
        self.guard(json!({"exceptions": [{"namespaceLabels": {}, "allow": items}]}))
    }

    fn sent_by(self, user: &str) -> Self {
        self.request(json!({"userInfo": {"username": user}}))
    }

    /// The items that a denial names, or none if the object is admitted.
    #[track_caller]
    fn refused_items(&self, object: &Json) -> Vec<String> {
        let Err(denial) = self.decide(VALIDATE, object).outcome else {
            return Vec::new();
        };
        assert_eq!(denial.code() as u16, 403, "{}", denial.message);
        let findings = denial.message.split("; ");
        let items = findings.filter_map(|finding| Some(finding.split_once(" at ")?.0.into()));
        items.collect()
    }
}

fn container(fields: Json) -> Json {
    let limits = json!({"cpu": "1", "memory": "1Gi"});
    merged(
        json!({"name": "app", "resources": {"limits": limits}}),
        fields,
    )
}

/// A pod that passes, with `fields` merged in.
fn pod(fields: Json) -> Json {
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "p", "labels": identity()},
        "spec": {"containers": [container(json!({}))]},
    });
    merged(pod, fields)
}

fn with_spec(fields: Json) -> Json {
    pod(json!({"spec": fields}))
}

fn with_container(fields: Json) -> Json {
    with_spec(json!({"containers": [container(fields)]}))
}

fn with_env(env: Json) -> Json {
    with_container(json!({"env": env}))
}

fn core(kind: &str, name: &str, fields: Json) -> Json {
    let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
    merged(object, fields)
}

/// A workload whose template is `pod`.
fn workload(kind: &str, pod: &Json) -> Json {
    let template = json!({"template": {"metadata": pod["metadata"], "spec": pod["spec"]}});
    let (version, spec) = match kind {
        "CronJob" => ("batch/v1", json!({"jobTemplate": {"spec": template}})),
        "Job" => ("batch/v1", template),
        _ => ("apps/v1", template),
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "w"}, "spec": spec})
}

/// As the API server leaves a pod, once NVCA has said that it gets no token.
fn with_token() -> Json {
    let volume = "kube-api-access-x1y2z";
    let mounts = json!([{"name": "own"}, {"name": volume}]);
    let sources = json!([{"serviceAccountToken": {"path": "token"}}]);
    with_spec(json!({
        "automountServiceAccountToken": false,
        "initContainers": [container(json!({"name": "init", "volumeMounts": mounts}))],
        "containers": [container(json!({"volumeMounts": mounts}))],
        "volumes": [{"name": "own", "emptyDir": {}}, {"name": volume, "projected": {"sources": sources}}],
    }))
}
