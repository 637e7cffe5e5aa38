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

#[test]
fn an_old_finding_excuses_only_its_own_value() {
    let annotated =
        |key: &str, value: &str| pod(json!({"metadata": {"annotations": {key: value}}}));
    let tolerating =
        |value: &str| with_spec(json!({"tolerations": [{"key": "nca-id", "value": value}]}));
    let token_of = |account: &str| {
        let metadata = json!({"annotations": {"kubernetes.io/service-account.name": account}});
        core(
            "Secret",
            "s",
            json!({"type": "kubernetes.io/service-account-token", "metadata": metadata}),
        )
    };
    let kata = "io.katacontainers.config.hypervisor.default_memory";
    for (old, new) in [
        (
            annotated("cdi.k8s.io/a", "gpu=0"),
            annotated("cdi.k8s.io/a", "gpu=all"),
        ),
        (
            annotated("cdi.k8s.io/a", "gpu=0"),
            annotated("cdi.k8s.io/b", "gpu=0"),
        ),
        (
            annotated("nvsnap.io/restore", "own"),
            annotated("nvsnap.io/restore", "other"),
        ),
        (annotated(kata, "1"), annotated(kata, "999")),
        (tolerating("old"), tolerating("victim")),
        (token_of("own"), token_of("other")),
        (
            with_env(json!([{"name": DEVICES, "value": "0"}])),
            with_env(json!([{"name": DEVICES, "value": "1"}])),
        ),
    ] {
        let update = guarded().updating(&old);
        update.accepts(
            VALIDATE,
            &merged(old.clone(), json!({"metadata": {"labels": {"a": "b"}}})),
        );
        assert_eq!(update.refused_items(&new).len(), 1, "{new}");
    }
}

#[test]
fn a_controller_may_adopt_any_pod_but_nvcas() {
    let owned_by = |uids: &[&str]| {
        let owners = Vec::from_iter(
            uids.iter()
                .map(|uid| json!({"kind": "ReplicaSet", "uid": uid})),
        );
        json!({"metadata": {"ownerReferences": owners}})
    };
    for (name, refused) in [("utils", &["reserved/adopt"][..]), ("own", &[])] {
        let old = merged(pod(json!({"metadata": {"name": name}})), owned_by(&["a"]));
        let update = guarded().updating(&old).sent_by(CONTROLLER);
        assert_eq!(
            update.refused_items(&merged(old.clone(), owned_by(&["a", "b"]))),
            refused
        );
        update.accepts(VALIDATE, &merged(old, owned_by(&[])));
    }
}
