//! What NVIDIA's server may answer where it is known to differ from ours.
//!
//! Each function here stands for one of the differences in `docs/policies.md`, or for a rule that
//! changed between the agent's versions. It alters what our rule is given, or what came out of it.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::normal::normal;
use super::{Outcome, Result, Rules};
use crate::check::fields::items;
use crate::text::sha256;

const MINISERVICE: &str = "/mutate-miniservice";
const ENFORCEMENT: &str = "/mutate-pod-enforcement";
/// These decode the object into a Go type, and so lose the fields that it lacks.
const LOSSY_ROUTES: [&str; 3] = [
    MINISERVICE,
    "/nvca-mutating-webhook",
    "/mutate-helm-persistent-storage",
];

const GPUS: [&str; 3] = ["nvidia.com/gpu", "nvidia.com/pgpu", "nvidia.com/gpu.shared"];
const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];
const MODEL: &str = "model-data";
const MODEL_PATHS: [&str; 2] = ["/config/models", "/config/resources"];
const CLIQUE: &str = "nvidia.com/gpu.clique";
const PARTITION: &str = "dra.nvcf.nvidia.io/nvlink-domain-partition";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Where a version puts the clique expression in the pod's node affinity.
#[derive(Clone, Copy)]
enum Clique {
    OwnTerm,
    EveryTerm,
}

/// Gives `visit` the answer of each known version, in normal form. Where NVIDIA's server decides
/// by chance, or by what it was built with, `theirs` says which way it went.
pub fn each_answer(
    rules: Rules,
    review: Value,
    theirs: &Outcome,
    mut visit: impl FnMut(&Outcome),
) -> Result<()> {
    let request = &review["request"];
    let route = rules.route.path;
    if is_unforeseen(route, request) {
        if let Outcome::Denied(_) = theirs {
            visit(theirs);
        }
        return Ok(());
    }
    let original = &request["object"].clone();
    let namespace = request["namespace"].as_str().unwrap_or_default().to_owned();
    let creates_pod = request["operation"] == "CREATE" && request["kind"]["kind"] == "Pod";
    let review = without_exemptions(review);
    let (mut object, theirs) = match (rules.decide(&review)?, theirs) {
        (Outcome::Allowed(object), Outcome::Allowed(theirs)) => (object, theirs),
        (outcome, _) => {
            visit(&outcome);
            return Ok(());
        }
    };
    let mut visit_object = |object: &Value| {
        let mut object = normal(object);
        keep_several_gpu_names(route, &mut object, &normal(original), theirs);
        repeat_timed_tolerations(route, &mut object, original, theirs);
        drop_newer_fields(route, &mut object, theirs);
        visit(&Outcome::Allowed(normal(&object)));
    };
    keep_pod_resources(&mut object, original);
    visit_object(&object);
    if route != MINISERVICE || !creates_pod {
        return Ok(());
    }
    let index = annotation(&object, "dra.nvcf.nvidia.io/required-nvlink-domain-index");
    let index = index.unwrap_or_default().to_owned();
    visit_object(&with_old_model_cache(object, original));
    if !rules.settings.nvca.attributes.nvlink || original["metadata"]["name"] == "utils" {
        return Ok(());
    }
    for clique in [Clique::OwnTerm, Clique::EveryTerm] {
        if let Some(mut object) = with_nvlink(rules, review.clone(), &namespace, &index, clique)? {
            keep_pod_resources(&mut object, original);
            visit_object(&object);
            visit_object(&with_old_model_cache(object, original));
        }
    }
    Ok(())
}

/// A request that some of NVIDIA's routes answer with an error.
fn is_unforeseen(route: &str, request: &Value) -> bool {
    let group = request["kind"]["group"].as_str().unwrap_or_default();
    let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
    let writes = request["operation"] == "CREATE" || request["operation"] == "UPDATE";
    !writes || (is_custom && route != MINISERVICE)
}

/// The review with nothing left for which only our rules would spare or refuse it.
fn without_exemptions(mut review: Value) -> Value {
    if let Some(request) = fields(&mut review, "/request") {
        // With no old object, no update is harmless.
        request.remove("oldObject");
        request.remove("subResource");
        if request.get("namespace") == Some(&json!("nvca-modelcache-init")) {
            request.insert("namespace".into(), "not-exempt".into());
        }
        if request.get("kind").is_some_and(|gvk| gvk["kind"] == "Pod")
            && let Some(object) = request.get_mut("object")
            && let Some(spec) = fields(object, "/spec")
        {
            spec.remove("resources");
        }
    }
    review
}

/// NVIDIA's server neither reads nor changes a pod's own `spec.resources`.
fn keep_pod_resources(object: &mut Value, original: &Value) {
    if let Some(resources) = original.pointer("/spec/resources")
        && let Some(spec) = fields(object, "/spec")
    {
        spec.entry("resources").or_insert(resources.clone());
    }
}

/// The pod after NVIDIA's NVLink step, which knows no opt-out and repeats what is there.
fn with_nvlink(
    rules: Rules,
    mut review: Value,
    namespace: &str,
    index: &str,
    clique: Clique,
) -> Result<Option<Value>> {
    let partition = format!("x{:.18}x", sha256(format!("{namespace}{index}").as_bytes()));
    let Some(spec) = review.pointer_mut("/request/object/spec") else {
        return Ok(None);
    };
    claim_compute_domain(spec);
    let term = json!({"topologyKey": CLIQUE, "labelSelector": {"matchExpressions": [
        {"key": PARTITION, "operator": "Exists"},
        {"key": PARTITION, "operator": "In", "values": [partition]},
    ]}});
    if index.is_empty() {
        let weighted = json!({"weight": 100, "podAffinityTerm": term});
        list(spec, &["affinity", "podAffinity", PREFERRED]).push(weighted);
    } else {
        list(spec, &["affinity", "podAffinity", REQUIRED]).push(term);
    }
    let path = ["affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"];
    require_clique(list(spec, &path), clique);

    let mut settings = rules.settings.clone();
    settings.nvca.attributes.nvlink = false;
    let settings = &settings;
    let Outcome::Allowed(mut pod) = (Rules { settings, ..rules }).decide(&review)? else {
        return Ok(None);
    };
    *made(&mut pod, &["metadata", "labels", PARTITION]) = partition.into();
    Ok(Some(pod))
}

fn claim_compute_domain(spec: &mut Value) {
    let zero = normal(&json!({"limits": {"zero": 0}}));
    let is_gpu = |name: &str| GPUS.contains(&name) || name.starts_with("nvidia.com/mig-");
    let mut claimed = false;
    for list_name in CONTAINER_LISTS {
        for container in items_mut(spec, &format!("/{list_name}")) {
            let resources = normal(&container["resources"]);
            let lists = ["limits", "requests"].map(|list| resources[list].as_object());
            let mut amounts = lists.into_iter().flatten().flatten();
            if amounts.any(|(name, amount)| is_gpu(name) && *amount != zero["limits"]["zero"]) {
                list(container, &["resources", "claims"]).push(json!({"name": "nvcf-cd-index-0"}));
                claimed = true;
            }
        }
    }
    if claimed {
        let source =
            json!({"name": "nvcf-cd-index-0", "resourceClaimTemplateName": "nvcf-cd-channel-0"});
        list(spec, &["resourceClaims"]).push(source);
    }
}

fn require_clique(terms: &mut Vec<Value>, clique: Clique) {
    let exists = json!({"key": CLIQUE, "operator": "Exists"});
    if terms.is_empty() || matches!(clique, Clique::OwnTerm) {
        terms.push(json!({"matchExpressions": [exists]}));
        return;
    }
    for term in terms {
        let expressions = list(term, &["matchExpressions"]);
        if !expressions.contains(&exists) {
            expressions.push(exists.clone());
        }
    }
}

/// Older servers mount the shared model cache writable. For the ephemeral cache they leave a mount
/// that is already there, and add a second.
fn with_old_model_cache(mut pod: Value, original: &Value) -> Value {
    let is_model = |mount: &Value| {
        mount["name"] == MODEL && MODEL_PATHS.iter().any(|path| mount["mountPath"] == *path)
    };
    let writable = MODEL_PATHS.map(|path| json!({"name": MODEL, "mountPath": path}));
    let is_shared = annotation(&pod, "nvca.nvcf.nvidia.io/storage-modelcache-pvc-name").is_some();
    let is_ephemeral = items(&pod["spec"]["initContainers"])
        .iter()
        .any(|container| container["name"] == "model-cache-init");
    if is_shared {
        for list_name in CONTAINER_LISTS {
            for container in items_mut(&mut pod, &format!("/spec/{list_name}")) {
                for mount in items_mut(container, "/volumeMounts").filter(|mount| is_model(mount)) {
                    *made(mount, &["readOnly"]) = false.into();
                }
            }
        }
    } else if is_ephemeral {
        let before = items(&original["spec"]["containers"]);
        for (container, before) in items_mut(&mut pod, "/spec/containers").zip(before) {
            let mounts = list(container, &["volumeMounts"]);
            mounts.retain(|mount| !is_model(mount));
            let kept = items(&before["volumeMounts"])
                .iter()
                .filter(|m| is_model(m));
            mounts.extend(kept.map(normal));
            for mount in &writable {
                if !mounts.contains(mount) {
                    mounts.push(mount.clone());
                }
            }
        }
    }
    pod
}

/// Of several GPU names in one list, NVIDIA's server renames the one that it meets first, unless
/// that is the enforced name itself.
fn keep_several_gpu_names(route: &str, pod: &mut Value, original: &Value, theirs: &Value) {
    if route != ENFORCEMENT {
        return;
    }
    for (list_name, mark) in CONTAINER_LISTS.into_iter().zip(["container", "init"]) {
        for index in 0..items(&original["spec"][list_name]).len() {
            for amounts in ["limits", "requests"] {
                let path = format!("/spec/{list_name}/{index}/resources/{amounts}");
                let [Some(before), Some(actual)] =
                    [original, theirs].map(|pod| pod.pointer(&path)?.as_object())
                else {
                    continue;
                };
                let Some(ours) = fields(pod, &path) else {
                    continue;
                };
                if !is_renamed_by_chance(before, ours, actual) {
                    continue;
                }
                ours.clone_from(actual);
                let mark = format!("nvca.nvcf.nvidia.io/{mark}-mutation-enforced");
                if actual == before && annotation(theirs, &mark) == annotation(original, &mark) {
                    let unmarked = annotation(original, &mark).map(Value::from);
                    if let Some(annotations) = fields(pod, "/metadata/annotations") {
                        annotations.remove(&mark);
                        annotations.extend(unmarked.map(|value| (mark, value)));
                    }
                }
            }
        }
    }
}

type Amounts = Map<String, Value>;

fn is_renamed_by_chance(before: &Amounts, ours: &Amounts, actual: &Amounts) -> bool {
    let gpus = |amounts: &Amounts| {
        Vec::from_iter(GPUS.into_iter().filter(|name| amounts.contains_key(*name)))
    };
    let names = gpus(before);
    let [enforced] = gpus(ours)[..] else {
        return false;
    };
    let renamed = |name: &&str| {
        let mut amounts = before.clone();
        let amount = amounts.remove(*name).unwrap_or_default();
        amounts.insert(enforced.into(), amount);
        amounts
    };
    names.len() > 1 && names.iter().map(renamed).any(|amounts| amounts == *actual)
}

/// A toleration with `tolerationSeconds` is added again to a pod that already has it.
fn repeat_timed_tolerations(route: &str, pod: &mut Value, original: &Value, theirs: &Value) {
    let before = normal(&original["spec"]["tolerations"]);
    let actual = items(&theirs["spec"]["tolerations"]);
    let is_repeat = |(position, toleration): &(usize, &Value)| {
        *position >= items(&before).len()
            && toleration.get("tolerationSeconds").is_some()
            && items(&before).contains(toleration)
    };
    let others = actual.iter().enumerate().filter(|entry| !is_repeat(entry));
    let others = others.map(|(_, toleration)| toleration);
    if route == MINISERVICE && others.eq(items(&pod["spec"]["tolerations"])) {
        *made(pod, &["spec", "tolerations"]) = actual.into();
    }
}

/// A field counts as newer than NVIDIA's server if the oldest Kubernetes that we support lacks it.
fn drop_newer_fields(route: &str, object: &mut Value, theirs: &Value) {
    fn through<T: DeserializeOwned + Serialize>(object: &Value) -> Option<Value> {
        serde_json::to_value(T::deserialize(object).ok()?).ok()
    }
    let known = match object["kind"].as_str() {
        _ if !LOSSY_ROUTES.contains(&route) => None,
        Some("Pod") => through::<Pod>(object),
        Some("StatefulSet") => through::<StatefulSet>(object),
        Some("PersistentVolumeClaim") => through::<PersistentVolumeClaim>(object),
        _ => None,
    };
    if let Some(known) = known {
        drop_absent(object, &known, theirs);
    }
}

/// Removes the fields that are neither in `known` nor in `theirs`.
fn drop_absent(value: &mut Value, known: &Value, theirs: &Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| known.get(key).or(theirs.get(key)).is_some());
            for (key, field) in fields {
                if let Some(known) = known.get(key) {
                    drop_absent(field, known, &theirs[key]);
                }
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                drop_absent(item, &known[index], &theirs[index]);
            }
        }
        _ => {}
    }
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

fn items_mut<'a>(
    value: &'a mut Value,
    pointer: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    let list = value.pointer_mut(pointer).and_then(Value::as_array_mut);
    list.into_iter().flatten()
}

fn fields<'a>(value: &'a mut Value, pointer: &str) -> Option<&'a mut Map<String, Value>> {
    value.pointer_mut(pointer)?.as_object_mut()
}

/// The value at `path`. Whatever is no object on the way there becomes one.
fn made<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = json!({});
        }
        &mut value[key]
    })
}

fn list<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Vec<Value> {
    match made(value, path) {
        Value::Array(items) => items,
        other => {
            *other = json!([]);
            list(other, &[])
        }
    }
}
