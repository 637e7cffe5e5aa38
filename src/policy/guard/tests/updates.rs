//! Updates, writes to a pod's status, and deletions.

use super::*;

#[test]
fn an_update_is_refused_only_for_an_item_and_container_that_the_old_object_lacks() {
    let privileged =
        |name| container(json!({"name": name, "securityContext": {"privileged": true}}));
    let deployment = |spec| workload("Deployment", &with_spec(spec));
    let old = deployment(json!({"containers": [privileged("a")]}));
    let case = guarded().updating(&old);
    case.accepts(
        VALIDATE,
        &merged(old.clone(), json!({"spec": {"replicas": 3}})),
    );
    let moved = deployment(json!({"containers": [container(json!({})), privileged("a")]}));
    case.accepts(VALIDATE, &moved);
    let worse =
        deployment(json!({"hostPID": true, "containers": [privileged("a"), privileged("b")]}));
    assert_eq!(
        case.refused_items(&worse),
        ["host/hostPID", "host/privileged"]
    );
}

#[test]
fn a_write_to_a_pods_status_counts_as_an_update() {
    let bound = with_spec(json!({"nodeName": "n"}));
    let case = guarded()
        .updating(&bound)
        .request(json!({"subResource": "status"}));
    case.accepts(
        VALIDATE,
        &merged(bound.clone(), json!({"status": {"phase": "Running"}})),
    );
    let relabelled = merged(bound, json!({"metadata": {"labels": {"nca-id": "other"}}}));
    assert_eq!(case.refused_items(&relabelled), ["identity/label:nca-id"]);
}

#[test]
fn a_tenant_may_only_remove_finalizers_from_nvcas_objects() {
    let marked =
        |value| json!({"metadata": {"annotations": {format!("{P}/nvca-infra-object"): value}}});
    let finalizers = |names: &[&str]| json!({"metadata": {"finalizers": names}});
    for (object, is_reserved) in [
        (pod(json!({"metadata": {"name": "utils"}})), true),
        (pod(marked("true")), true),
        (
            core("ConfigMap", "nvcf-miniservice-metadata", json!({})),
            true,
        ),
        (core("ConfigMap", "fluentbit", marked("true")), true),
        (core("ConfigMap", "own", marked("")), false),
        (core("Secret", "regcred", marked("true")), false),
        (pod(json!({})), false),
    ] {
        let old = merged(object, finalizers(&["a", "b"]));
        let expected = Vec::from_iter(is_reserved.then_some("reserved/write"));
        let update = guarded().updating(&old);
        let released = merged(old.clone(), finalizers(&["b"]));
        let labelled = merged(
            released.clone(),
            json!({"metadata": {"labels": {"a": "b"}}}),
        );
        let swapped = merged(old.clone(), finalizers(&["c"]));
        update.accepts(VALIDATE, &released);
        for changed in [&old, &labelled, &swapped] {
            assert_eq!(update.refused_items(changed), expected, "{changed}");
        }
        update
            .clone()
            .sent_by(CONTROLLER)
            .accepts(VALIDATE, &labelled);
        update
            .clone()
            .allowing(&["reserved/write"])
            .accepts(VALIDATE, &labelled);

        let delete = update.request(json!({"operation": "DELETE"}));
        let kind_alone = json!({"apiVersion": "v1", "kind": old["kind"]});
        assert_eq!(delete.refused_items(&kind_alone), expected);
        delete.sent_by(CONTROLLER).accepts(VALIDATE, &kind_alone);
    }
}
