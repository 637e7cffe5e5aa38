//! The pods that operators make for custom resources, as each project's API reference defines them.

use serde_json::{Value, json};

use super::fields::{entries, group_and_kind, items, text};
use super::workloads::{
    MAX_TEMPLATES, Made, add_claim_volumes, count, first_templates, generated_pod, name,
};

/// What finds the pods of this object, if its kind is known.
pub fn find(object: &Value) -> Option<fn(&Value) -> Vec<Made>> {
    Some(match group_and_kind(object) {
        ("leaderworkerset.x-k8s.io", "LeaderWorkerSet") => leaders_and_workers,
        ("ray.io", "RayCluster") => ray_pods,
        ("grove.io", "PodCliqueSet") => cliques,
        ("nvidia.com", "DynamoGraphDeployment") => dynamo_pods,
        _ => return None,
    })
}

/// Each replica is a group of `size` pods. Without a template of its own, its leader is a worker.
fn leaders_and_workers(set: &Value) -> Vec<Made> {
    let groups = count(&set["spec"]["replicas"]);
    let group = &set["spec"]["leaderWorkerTemplate"];
    let pods = |template: &str, role, copies| {
        let mut pod = generated_pod(set, &group[template], role);
        add_claim_volumes(&mut pod, &name(set), &group["volumeClaimTemplates"]);
        Made::new(
            pod,
            copies,
            format!("spec.leaderWorkerTemplate.{template}.spec"),
        )
    };
    let mut workers = count(&group["size"]);
    let mut made = Vec::new();
    if !group["leaderTemplate"].is_null() {
        made.push(pods("leaderTemplate", "leader-", groups));
        workers = workers.saturating_sub(1);
    }
    made.push(pods(
        "workerTemplate",
        "worker-",
        groups.saturating_mul(workers),
    ));
    made
}

fn ray_pods(cluster: &Value) -> Vec<Made> {
    let spec = &cluster["spec"];
    let head = generated_pod(cluster, &spec["headGroupSpec"]["template"], "head-");
    let mut made = vec![Made::new(head, 1, "spec.headGroupSpec.template.spec")];
    for (index, group) in first_templates(&spec["workerGroupSpecs"]).enumerate() {
        let least = group["minReplicas"].as_u64().unwrap_or(0);
        let most = group["maxReplicas"].as_u64().unwrap_or(u64::MAX);
        let replicas = group["replicas"].as_u64().unwrap_or(0).max(least).min(most);
        let worker = generated_pod(
            cluster,
            &group["template"],
            &(role(text(&group["groupName"])) + "worker-"),
        );
        let copies = replicas.saturating_mul(count(&group["numOfHosts"]));
        made.push(Made::new(
            worker,
            copies,
            format!("spec.workerGroupSpecs[{index}].template.spec"),
        ));
    }
    made
}

fn role(name: &str) -> String {
    name.to_lowercase() + "-"
}

/// Each replica of the set has every clique, and one in a scaling group once for each replica of the group.
fn cliques(set: &Value) -> Vec<Made> {
    let template = &set["spec"]["template"];
    let sets = set["spec"]["replicas"].as_u64().unwrap_or(0);
    let made = first_templates(&template["cliques"])
        .enumerate()
        .map(|(index, clique)| {
            let mut groups = first_templates(&template["podCliqueScalingGroups"]);
            let group = groups.find(|group| {
                first_templates(&group["cliqueNames"]).any(|name| *name == clique["name"])
            });
            let copies = sets.saturating_mul(group.map_or(1, |group| count(&group["replicas"])));
            let metadata =
                json!({"labels": clique["labels"], "annotations": clique["annotations"]});
            let pod = generated_pod(
                set,
                &json!({"metadata": metadata, "spec": clique["spec"]["podSpec"]}),
                &role(text(&clique["name"])),
            );
            Made::new(
                pod,
                // Grove takes 0 to mean that none was given.
                copies.saturating_mul(count(&clique["spec"]["replicas"]).max(1)),
                format!("spec.template.cliques[{index}].spec.podSpec"),
            )
        });
    made.collect()
}

/// v1alpha1 has `services`, and v1beta1 `components`.
fn dynamo_pods(graph: &Value) -> Vec<Made> {
    let spec = &graph["spec"];
    let services = entries(&spec["services"]).take(MAX_TEMPLATES);
    let services = services.map(|(name, service)| {
        (
            name.as_str(),
            service,
            dynamo_template(service),
            format!("spec.services.{name}.extraPodSpec"),
        )
    });
    let components = first_templates(&spec["components"])
        .enumerate()
        .map(|(index, component)| {
            (
                text(&component["name"]),
                component,
                component["podTemplate"].clone(),
                format!("spec.components[{index}].podTemplate.spec"),
            )
        });
    let made = services
        .chain(components)
        .map(|(name, part, template, path)| {
            let nodes = if part["multinode"].is_null() {
                1
            } else {
                part["multinode"]["nodeCount"].as_u64().unwrap_or(2)
            };
            Made::new(
                generated_pod(graph, &template, &role(name)),
                count(&part["replicas"]).saturating_mul(nodes),
                path,
            )
        });
    made.collect()
}

/// The container `main` gets whatever `mainContainer` sets, and on top of that the service's resources.
fn dynamo_template(service: &Value) -> Value {
    let amounts = |side: &Value| {
        let gpu = side["gpuType"].as_str().unwrap_or("nvidia.com/gpu");
        let named = [
            ("cpu", &side["cpu"]),
            ("memory", &side["memory"]),
            (gpu, &side["gpu"]),
        ];
        let all = named
            .into_iter()
            .chain(entries(&side["custom"]).map(|(name, amount)| (name.as_str(), amount)));
        Value::from_iter(
            all.filter(|(_, amount)| !amount.is_null())
                .map(|(name, amount)| (name, amount.clone())),
        )
    };
    let resources = &service["resources"];
    let claims = resources.get("claims").cloned();
    let mut resources = json!({"limits": amounts(&resources["limits"]), "requests": amounts(&resources["requests"])});
    if let Some(claims) = claims {
        resources["claims"] = claims;
    }
    let mut main = json!({"name": "main"});
    if let Some(secret) = service["envFromSecret"].as_str() {
        main["envFrom"] = json!([{"secretRef": {"name": secret}}]);
    }
    let mut spec = service["extraPodSpec"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    json_patch::merge(
        &mut main,
        &spec
            .remove("mainContainer")
            .filter(Value::is_object)
            .unwrap_or(json!({})),
    );
    json_patch::merge(&mut main, &json!({"resources": resources}));

    let containers = [&[main][..], spec.get("containers").map_or(&[][..], items)].concat();
    spec.insert("containers".into(), containers.into());
    json!({"metadata": service["extraPodMetadata"], "spec": spec})
}
