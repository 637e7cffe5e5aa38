//! Comparisons with answers written here, and with recorded answers of NVIDIA's server.

use std::process::Command;
use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::admission::Fact;
use crate::config::{Config, Env};
use crate::facts::ClusterState;
use crate::policy::Metadata;
use crate::testing::merged;

const MINISERVICE: &str = "/mutate-miniservice";
const DEFAULTS: &str = "/nvca-mutating-webhook";

/// A request, and what we know when it comes.
struct Case {
    route: &'static str,
    config: Value,
    metadata: Value,
    request: Value,
}

fn pod(route: &'static str, changes: Value) -> Case {
    let container = json!({"name": "app", "resources": {"limits": {"cpu": "1"}}});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"},
        "spec": {"containers": [container]},
    });
    Case {
        route,
        config: json!({}),
        metadata: json!({}),
        request: json!({
            "uid": "u", "operation": "CREATE", "namespace": "sr-1", "kind": {"kind": "Pod"},
            "object": merged(pod, changes),
        }),
    }
}

fn response(fields: Value) -> Response {
    serde_json::from_value(merged(json!({"uid": "u"}), fields)).unwrap()
}

fn different(paths: &[&str]) -> Comparison {
    Comparison::Different(paths.iter().map(|path| (*path).into()).collect())
}

impl Case {
    fn with_rules<T>(&self, work: impl FnOnce(Rules) -> T) -> T {
        let data = [("metadata".into(), self.metadata.to_string())].into();
        let facts = Facts {
            metadata: Fact::Known(Some(Arc::new(Metadata::parse(Some(&data))))),
            ..Facts::default()
        };
        work(Rules {
            route: Route::find(self.route).unwrap(),
            settings: &Config::new(&self.config, &Env::new()).unwrap().policy,
            facts: &|_| Some(facts.clone()),
            limits: Limits::OF_STANDBY,
        })
    }

    fn compare(&self, response: &Response) -> Result<Comparison> {
        let review = json!({"request": self.request}).to_string();
        self.with_rules(|rules| compare(rules, review.as_bytes(), response))
    }

    /// The agent's server gives what ours does, and then makes `change`.
    fn with(&self, change: impl FnOnce(&mut Value)) -> Comparison {
        let review = json!({"request": self.request});
        let Ok(Outcome::Allowed(mut object)) = self.with_rules(|rules| rules.decide(&review))
        else {
            panic!("our rule does not allow it");
        };
        change(&mut object);
        let patch = json!(json_patch::diff(&self.request["object"], &object)).to_string();
        let answer = response(json!({"allowed": true, "patch": STANDARD.encode(patch)}));
        self.compare(&answer).unwrap()
    }

    fn denied(&self, code: u16) -> Comparison {
        let answer = response(json!({"allowed": false, "status": {"code": code}}));
        self.compare(&answer).unwrap()
    }

    /// `change` is expected, and one more change beside it is not.
    #[track_caller]
    fn expects(&self, difference: Difference, change: impl Fn(&mut Value)) {
        assert_eq!(self.with(&change), Comparison::Expected(vec![difference]));
        let with_another = self.with(|pod| {
            change(pod);
            pod["spec"]["hostPID"] = json!(true);
        });
        assert_eq!(with_another, different(&["/spec/hostPID"]));
    }
}

#[test]
fn what_the_api_server_reads_alike_is_equal() {
    let case = pod(
        DEFAULTS,
        json!({"spec": {"volumes": [{"name": "a"}, {"name": "b"}]}}),
    );
    let respelled = case.with(|pod| {
        pod["metadata"]["creationTimestamp"] = Value::Null;
        pod["status"] = json!({});
        pod["spec"]["volumes"] = json!([{"name": "b"}, {"name": "a"}]);
        pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] = json!("1000m");
    });
    assert_eq!(respelled, Comparison::Equal);
    let empty_dir = case.with(|pod| pod["spec"]["volumes"][0]["emptyDir"] = json!({}));
    assert_eq!(empty_dir, different(&["/spec/volumes/0/emptyDir"]));
}

#[test]
fn a_verdict_a_code_or_a_patch_that_does_not_fit_is_different() {
    assert_eq!(
        pod(DEFAULTS, json!({})).denied(403),
        different(&["response.allowed"])
    );
    let unpinned = pod("/validate-instance-type-nodeaffinity", json!({}));
    assert_eq!(unpinned.denied(403), Comparison::Equal);
    assert_eq!(unpinned.denied(500), different(&["response.status.code"]));
    let patch = STANDARD.encode(r#"[{"op": "remove", "path": "/nothing/here"}]"#);
    let answer = response(json!({"allowed": true, "patch": patch}));
    let misfit = pod(DEFAULTS, json!({})).compare(&answer);
    assert_eq!(misfit, Ok(different(&["response.patch"])));
}

#[test]
fn a_path_names_neither_a_key_nor_a_value_of_a_secret() {
    let mut case = pod(DEFAULTS, json!({}));
    case.request["kind"]["kind"] = json!("Secret");
    case.request["object"] = json!({"kind": "Secret", "data": {"password": "aHVudGVyMg=="}});
    let changed = case.with(|secret| secret["data"]["password"] = json!("eA=="));
    assert_eq!(changed, different(&["/data"]));
    assert_eq!(case.denied(403), different(&["response.allowed"]));
}

#[test]
fn only_a_field_that_kubernetes_once_lacked_may_be_lost() {
    let case = pod(
        DEFAULTS,
        json!({"spec": {"fromTheFuture": 1, "hostname": "h"}}),
    );
    case.expects(Difference::NewerFields, |pod| {
        pod["spec"]["fromTheFuture"] = Value::Null
    });
    let lost = case.with(|pod| pod["spec"]["hostname"] = Value::Null);
    assert_eq!(lost, different(&["/spec/hostname"]));
}

#[test]
fn a_harmless_update_may_get_the_patch_that_a_new_pod_would() {
    let mut case = pod(DEFAULTS, json!({}));
    case.request["operation"] = json!("UPDATE");
    case.request["oldObject"] = case.request["object"].clone();
    case.expects(Difference::HarmlessUpdate, |pod| {
        let toleration =
            json!({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"});
        pod["spec"]["tolerations"] = json!([toleration]);
        pod["spec"]["automountServiceAccountToken"] = json!(false);
    });
    assert_eq!(case.denied(403), different(&["response.allowed"]));
}

#[test]
fn a_request_with_no_rule_may_get_an_error() {
    let mut case = pod(DEFAULTS, json!({}));
    case.request["operation"] = json!("DELETE");
    assert_eq!(
        case.denied(400),
        Comparison::Expected(vec![Difference::NoRule])
    );
    case.request["operation"] = json!("CREATE");
    case.request["kind"] = json!({"group": "ray.io", "kind": "RayCluster"});
    assert_eq!(
        case.denied(400),
        Comparison::Expected(vec![Difference::NoRule])
    );
}

#[test]
fn of_several_gpu_names_any_one_may_be_renamed() {
    let limits = json!({"nvidia.com/gpu": "1", "nvidia.com/gpu.shared": "2"});
    let containers = json!([{"name": "app", "resources": {"limits": limits}}]);
    let mut case = pod(
        "/mutate-pod-enforcement",
        json!({"spec": {"containers": containers}}),
    );
    case.config = json!({"cluster": {"attributes": "PassthroughGPUEnabled"}});
    let renamed = |amount| {
        move |pod: &mut Value| {
            pod["spec"]["containers"][0]["resources"]["limits"] =
                json!({"nvidia.com/pgpu": amount, "nvidia.com/gpu.shared": "2"});
        }
    };
    case.expects(Difference::SeveralGpuNames, renamed("1"));
    assert!(matches!(case.with(renamed("8")), Comparison::Different(_)));
}

#[test]
fn the_pods_own_requests_may_stay_too_low() {
    let resources = json!({"requests": {"cpu": "500m"}, "limits": {"cpu": "2"}});
    let changes =
        json!({"metadata": {"labels": {"FUNCTION_ID": "f"}}, "spec": {"resources": resources}});
    let mut case = pod(DEFAULTS, changes);
    case.config = json!({"agent": {"featureFlags": "EnforceHelmFunctionResourceLimits"}});
    case.expects(Difference::PodResources, |pod| {
        pod["spec"]["resources"] = resources.clone()
    });
}

#[test]
fn a_timed_toleration_may_be_repeated() {
    let timed = json!({"key": "k", "operator": "Exists", "tolerationSeconds": 5});
    let mut case = pod(MINISERVICE, json!({"spec": {"tolerations": [timed]}}));
    case.metadata = json!({"tolerations": [timed]});
    case.expects(Difference::SecondPass, |pod| {
        pod["spec"]["tolerations"] = json!([timed, timed])
    });
}

#[test]
fn the_shared_model_cache_may_be_writable() {
    let annotations = json!({"nvca.nvcf.nvidia.io/storage-modelcache-pvc-name": "cache"});
    pod(
        MINISERVICE,
        json!({"metadata": {"annotations": annotations}}),
    )
    .expects(Difference::ReadOnlyModelCache, |pod| {
        for index in 0..2 {
            pod["spec"]["containers"][0]["volumeMounts"][index]["readOnly"] = Value::Null;
        }
    });
}

#[test]
fn nvlink_terms_may_be_repeated_on_a_second_pass() {
    let mut case = pod(MINISERVICE, json!({}));
    case.config = json!({"cluster": {"attributes": "NVLinkOptimized"}});
    let mut first_pass = Value::Null;
    case.with(|pod| first_pass = pod.clone());
    case.request["object"] = first_pass;
    case.expects(Difference::SecondPass, |pod| {
        let affinity = &mut pod["spec"]["affinity"]["podAffinity"];
        let terms = &mut affinity["preferredDuringSchedulingIgnoredDuringExecution"];
        *terms = json!([terms[0], terms[0]]);
    });
}

#[test]
fn a_review_is_compared_in_bounded_memory_or_skipped() {
    let filled = |count| {
        let mut case = pod(MINISERVICE, json!({}));
        case.config = json!({"cluster": {"attributes": "NVLinkOptimized"}});
        case.request["object"]["spec"]["volumes"] = vec![json!({"name": "v"}); count].into();
        case.request["object"]["spec"]["containers"][0]["args"] = vec!["a"; 3 * count].into();
        case
    };
    let unchanged = response(json!({"allowed": true}));
    assert_eq!(
        filled(Limits::OF_STANDBY.objects).compare(&unchanged),
        Err(Skipped)
    );
    let largest = filled(Limits::OF_STANDBY.objects - 20);
    let used = allocation_counter::measure(|| {
        assert!(matches!(
            largest.compare(&unchanged),
            Ok(Comparison::Different(_))
        ));
    });
    assert!(used.bytes_max < 24 << 20, "{} bytes", used.bytes_max);
}

fn shared_file(name: &str) -> Value {
    let path = format!("{}/../shared/acceptance/{name}", env!("CARGO_MANIFEST_DIR"));
    let output = Command::new("gzip").args(["-dc", &path]).output().unwrap();
    serde_json::from_slice(&output.stdout).expect(&path)
}

/// `answer` with one more operation at the end of its patch.
fn planted(answer: &Value, operation: Value) -> Response {
    let patch = STANDARD.decode(answer["patch"].as_str().unwrap_or_default());
    let mut operations: Vec<Value> = serde_json::from_slice(&patch.unwrap()).unwrap_or_default();
    operations.push(operation);
    let patch = STANDARD.encode(json!(operations).to_string());
    response(merged(answer.clone(), json!({"patch": patch})))
}

/// Changes to `object`: a field that is added, and each of a few values spread over it replaced.
fn plants(object: &Value, seed: usize) -> Vec<Value> {
    fn texts(value: &Value, path: String, found: &mut Vec<String>) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, value)| {
                texts(value, format!("{path}/{}", key.replace('/', "~1")), found)
            }),
            Value::Array(items) => (items.iter().enumerate())
                .for_each(|(index, item)| texts(item, format!("{path}/{index}"), found)),
            Value::String(_) if !path.ends_with("/serviceAccount") => found.push(path),
            _ => {}
        }
    }
    let mut paths = Vec::new();
    texts(&object["spec"], "/spec".into(), &mut paths);
    let replaced = paths.iter().skip(seed % 100).step_by(100);
    replaced
        .map(|path| json!({"op": "replace", "path": path, "value": "planted"}))
        .chain([json!({"op": "add", "path": "/metadata/finalizers", "value": ["planted"]})])
        .collect()
}

#[test]
#[ignore = "needs ../shared"]
fn shared_data_nvidias_answers_are_equal_or_expected_and_different_with_one_more_change() {
    let answers = shared_file("answers.json.gz");
    let answers = answers.as_object().unwrap();
    let names: std::collections::BTreeSet<_> = answers
        .keys()
        .filter_map(|id| id.split('/').next())
        .collect();
    let mut counts = std::collections::BTreeMap::<&str, usize>::new();
    let mut faults = Vec::new();
    for name in names {
        let scenario = shared_file(&format!("cases/{name}.json.gz"));
        let env = serde_json::from_value(scenario["env"].clone()).unwrap();
        let settings = Config::new(&scenario["config"], &env).unwrap().policy;
        let cluster = json!({"apiVersion": "v1", "kind": "List", "items": scenario["cluster"]});
        let cluster = ClusterState::parse(&cluster.to_string(), &settings.nvca).unwrap();
        for (seed, case) in scenario["cases"].as_array().unwrap().iter().enumerate() {
            let id = case["id"].as_str().unwrap();
            let Some(answer) = answers.get(id).map(|review| &review["response"]) else {
                continue;
            };
            let request = &scenario["requests"][case["request"].as_u64().unwrap() as usize];
            let rules = Rules {
                route: Route::find(case["route"].as_str().unwrap()).unwrap(),
                settings: &settings,
                facts: &|_| Some(cluster.facts(request["namespace"].as_str().unwrap_or_default())),
                limits: Limits::OF_STANDBY,
            };
            let review = json!({"request": request}).to_string();
            let mut judge = |response: &Response, kind, is_right: fn(&Comparison) -> bool| {
                *counts.entry(kind).or_default() += 1;
                let got = compare(rules, review.as_bytes(), response);
                if !got.as_ref().is_ok_and(is_right) {
                    faults.push(format!("{id} should be {kind}: {got:?}"));
                }
            };

            let object = &request["object"];
            let theirs = response(answer.clone());
            let outcome = theirs.outcome(object, Limits::OF_STANDBY).unwrap();
            let recorded = match case["want"]["code"].as_u64() {
                Some(code) => Outcome::Denied(code as u16),
                None => patched(
                    object,
                    case["want"]["patch"].to_string().as_bytes(),
                    Limits::OF_STANDBY,
                )
                .unwrap(),
            };
            if recorded.normal() == outcome.clone().normal() {
                judge(&theirs, "equal", |got| *got == Comparison::Equal);
            } else {
                judge(&theirs, "expected", |got| {
                    matches!(got, Comparison::Expected(_))
                });
            }
            let result = match &outcome {
                Outcome::Allowed(object) => object,
                _ => object,
            };
            for plant in plants(result, seed) {
                let is_different = |got: &Comparison| matches!(got, Comparison::Different(_));
                judge(&planted(answer, plant), "different", is_different);
            }
        }
    }
    println!("{counts:?}");
    assert_eq!(faults, [""; 0]);
    assert_eq!(counts["equal"] + counts["expected"], answers.len());
}

#[test]
fn a_shown_difference_has_only_what_differs_and_no_variables_value() {
    let env = json!([{"name": "TOKEN", "value": "hunter2"}]);
    let case = pod(
        "/mutate-pod-enforcement",
        json!({"spec": {"containers": [{"name": "app", "env": env}]}}),
    );
    let review = json!({"request": case.request}).to_string();
    let shown = |operation: &str, path: &str, value: Value| {
        let patch = json!([{"op": operation, "path": format!("/spec/{path}"), "value": value}]);
        let theirs =
            response(json!({"allowed": true, "patch": STANDARD.encode(patch.to_string())}));
        let found = case.with_rules(|rules| differences(rules, review.as_bytes(), &theirs));
        let Divergence { ours, theirs, .. } = found.unwrap().remove(0);
        json!([ours, theirs])
    };

    let hidden = |name: &str| json!({"name": name, "value": "(hidden)"});
    let added = json!({"name": "NEW", "value": "hunter2"});
    assert_eq!(
        shown("add", "containers/0/env/-", added),
        json!([[], [hidden("NEW")]])
    );
    assert_eq!(
        shown("replace", "containers/0/env/0/value", "x".into()),
        json!([hidden("TOKEN"), hidden("TOKEN")])
    );
    let init = json!([{"name": "init", "args": ["hunter2"], "env": env}]);
    assert_eq!(
        shown("add", "initContainers", init),
        json!([null, [{"name": "init", "args": ["(hidden)"], "env": [hidden("TOKEN")]}]])
    );
}
