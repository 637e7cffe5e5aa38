//! Each rule, through the same entry point as the server.

mod allocation;
mod audit;
mod miniservice;
mod pod_resources;
mod pods;
mod properties;
mod proxy;
mod registration;
mod retryable;
mod updates;
mod validators;

use serde_json::{Value as Json, json};

use super::*;
use crate::config::{Config, Env};
use crate::json::Document;
use crate::testing::merged;

pub const P: &str = "nvca.nvcf.nvidia.io";

/// Settings, facts, and the fields of a request.
#[derive(Clone)]
pub struct Case {
    config: Json,
    env: Env,
    facts: Facts,
    request: Json,
}

pub struct Decided {
    pub outcome: Result<Option<Json>>,
    pub warnings: Vec<String>,
    pub rules: Vec<&'static str>,
}

/// A CREATE by the function's account in a Helm function's namespace, whose metadata is empty.
pub fn case() -> Case {
    let user = json!({"username": "system:serviceaccount:sr-1:miniservice-instance-permissions"});
    let request = json!({"operation": "CREATE", "namespace": "sr-1", "userInfo": user});
    Case {
        config: json!({}),
        env: Env::new(),
        facts: Facts::default(),
        request,
    }
    .metadata(json!({}))
}

impl Case {
    pub fn config(self, config: Json) -> Self {
        Self {
            config: merged(self.config, config),
            ..self
        }
    }

    pub fn flags(self, flags: &str) -> Self {
        self.config(json!({"agent": {"featureFlags": flags}}))
    }

    pub fn attributes(self, attributes: &str) -> Self {
        self.config(json!({"cluster": {"attributes": attributes}}))
    }

    pub fn request(self, fields: Json) -> Self {
        Self {
            request: merged(self.request, fields),
            ..self
        }
    }

    pub fn updating(self, old: &Json) -> Self {
        self.request(json!({"operation": "UPDATE", "oldObject": old}))
    }

    pub fn facts(mut self, change: impl FnOnce(&mut Facts)) -> Self {
        change(&mut self.facts);
        self
    }

    fn metadata(self, metadata: Json) -> Self {
        let parsed = Metadata::parse(Some(&[("metadata".into(), metadata.to_string())].into()));
        self.facts(|facts| facts.metadata = Fact::Known(Some(Arc::new(parsed))))
    }

    fn with_storage(mut self) -> Self {
        use base64::prelude::*;
        self.env.insert(
            crate::config::STORAGE_VARIABLE.into(),
            BASE64_STANDARD.encode(r#"{"enabled":true,"storageClassName":"internal"}"#),
        );
        self
    }

    fn review(&self, object: &Json) -> String {
        let group = object["apiVersion"]
            .as_str()
            .and_then(|version| version.split_once('/'))
            .map_or("", |(group, _)| group);
        let mut request = merged(
            self.request.clone(),
            json!({"kind": {"group": group, "kind": object["kind"]}}),
        );
        request["object"] = object.clone();
        json!({"request": request}).to_string()
    }

    /// The outcome holds the patched object if there is a patch.
    pub fn decide(&self, route: &str, object: &Json) -> Decided {
        let settings = Config::new(&self.config, &self.env).unwrap().policy;
        let body = self.review(object);
        let document = Document::parse(&*body).unwrap();
        let request = Request::read(&document.root()).unwrap();
        let verdict = Route::find(route)
            .unwrap()
            .decide(&request, &settings, &self.facts);
        let apply = |patch: String| {
            let mut patched = object.clone();
            json_patch::patch(
                &mut patched,
                &serde_json::from_str::<json_patch::Patch>(&patch).unwrap(),
            )
            .unwrap();
            patched
        };
        Decided {
            warnings: verdict.warnings().collect(),
            outcome: verdict.outcome.map(|patch| patch.map(apply)),
            rules: verdict.rules.iter().map(|rule| rule.as_str()).collect(),
        }
    }

    #[track_caller]
    pub fn patches(&self, route: &str, object: &Json) -> Json {
        self.decide(route, object)
            .outcome
            .unwrap()
            .expect("a patch")
    }

    #[track_caller]
    pub fn accepts(&self, route: &str, object: &Json) {
        assert_eq!(self.decide(route, object).outcome, Ok(None));
    }

    #[track_caller]
    pub fn rejects(&self, route: &str, object: &Json, code: u16, parts: &[&str]) {
        let denial = self.decide(route, object).outcome.unwrap_err();
        assert_eq!(denial.code() as u16, code, "{}", denial.message);
        crate::testing::assert_has(&denial.message, parts);
    }
}

fn pod(fields: Json) -> Json {
    merged(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [{"name": "app"}]}}),
        fields,
    )
}

fn pod_of(containers: Json) -> Json {
    pod(json!({"spec": {"containers": containers}}))
}

fn is_in(key: &str, values: Json) -> Json {
    json!({"key": key, "operator": "In", "values": values})
}

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A pod whose required node affinity has a term for each list of expressions.
fn pod_with_terms(terms: Json) -> Json {
    let terms: Vec<_> = terms
        .as_array()
        .unwrap()
        .iter()
        .map(|expressions| json!({"matchExpressions": expressions}))
        .collect();
    pod(json!({"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}}))
}

fn terms(pod: &Json) -> Json {
    let terms = pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].as_array();
    terms
        .into_iter()
        .flatten()
        .map(|term| term["matchExpressions"].clone())
        .collect()
}

#[test]
fn what_a_route_has_no_rule_for_is_allowed_unchanged() {
    let strict = case()
        .attributes("KataRuntimeIsolation,HostIsolation")
        .with_storage()
        .facts(|facts| facts.metadata = Fact::Known(None));
    for route in ROUTES {
        for fields in [
            json!({"operation": "DELETE"}),
            json!({"operation": "CONNECT"}),
            json!({"subResource": "status"}),
        ] {
            strict
                .clone()
                .request(fields)
                .accepts(route.path, &pod(json!({})));
        }
        strict
            .clone()
            .config(json!({"nvcaRoutes": {"enabled": false}}))
            .accepts(route.path, &pod(json!({})));
        strict.clone().metadata(json!({})).accepts(
            route.path,
            &json!({"apiVersion": "example.com/v1", "kind": "Pod", "spec": 5}),
        );
    }
    strict.accepts("/mutate-helm-storage", &pod(json!({})));
}

#[test]
fn a_field_of_the_wrong_type_is_denied_with_its_path() {
    let case = case().attributes("KataRuntimeIsolation");
    case.rejects(
        "/nvca-mutating-webhook",
        &pod_of(json!("x")),
        400,
        &["spec.containers must be a list"],
    );
    let lots = pod_of(json!([{}, {"resources": {"limits": {"cpu": "lots"}}}]));
    case.rejects(
        "/validate",
        &lots,
        400,
        &["spec.containers[1].resources.limits.cpu must be a quantity"],
    );
    case.rejects(
        "/mutate-pod-enforcement",
        &pod(json!({"metadata": {"annotations": []}})),
        400,
        &["metadata.annotations must be an object"],
    );
}

#[test]
fn input_that_would_multiply_into_a_huge_patch_is_refused() {
    let variables: Vec<_> = (0..500)
        .map(|i| json!({"name": format!("V{i}"), "value": "x"}))
        .collect();
    let containers = |count| pod_of(json!(vec![json!({}); count]));
    let case = case().metadata(json!({"envVars": variables}));
    case.rejects("/mutate-miniservice", &containers(1000), 413, &["7 MiB"]);
    let labels: serde_json::Map<_, _> = (0..1025).map(|i| (i.to_string(), json!(""))).collect();
    for metadata in [
        json!({"labels": labels}),
        json!({"tolerations": vec![json!({}); 65]}),
        json!({"tolerations": [{"key": "k".repeat(9000)}]}),
    ] {
        case.clone().metadata(metadata).rejects(
            "/mutate-miniservice",
            &containers(1),
            500,
            &["more than"],
        );
    }
    case.metadata(json!({})).rejects(
        "/mutate-miniservice",
        &containers(16_385),
        400,
        &["at most 16384 items"],
    );
}
