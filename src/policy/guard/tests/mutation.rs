//! What `token` and `gpu` change.

use super::*;

fn variable(name: &str, value: &str) -> Json {
    json!({"name": name, "value": value})
}

fn env_after(case: &Case, pod: &Json) -> Json {
    let patched = case.decide(MUTATE, pod).outcome.unwrap();
    patched.as_ref().unwrap_or(pod)["spec"]["containers"][0]["env"].clone()
}

#[test]
fn the_token_goes_with_its_mounts_and_the_result_passes_unchanged() {
    let admitted = guarded().patches(MUTATE, &with_token());
    assert_eq!(
        admitted["spec"]["volumes"],
        json!([{"name": "own", "emptyDir": {}}])
    );
    for list in ["initContainers", "containers"] {
        let container = &admitted["spec"][list][0];
        assert_eq!(container["volumeMounts"], json!([{"name": "own"}]));
        assert_eq!(container["env"], json!([variable(DEVICES, "void")]));
    }
    guarded().accepts(MUTATE, &admitted);
    guarded().accepts(VALIDATE, &admitted);
}

#[test]
fn a_pod_that_may_use_the_api_keeps_its_token() {
    for field in [None, Some(true)] {
        let pod = merged(
            with_token(),
            json!({"spec": {"automountServiceAccountToken": field}}),
        );
        guarded().allowing(&["gpu"]).accepts(MUTATE, &pod);
    }
}

#[test]
fn all_is_removed_and_only_a_container_without_a_gpu_gets_void() {
    let other = variable("A", "1");
    let env = json!([variable(DEVICES, "all"), other]);
    for (resource, amount, has_gpu) in [
        ("nvidia.com/gpu", 1, true),
        ("nvidia.com/pgpu", 1, true),
        ("nvidia.com/gpu.shared", 1, true),
        ("nvidia.com/mig-1g.5gb", 1, true),
        ("nvidia.com/gpu", 0, false),
        ("nvidia.com/mlnxnics", 1, false),
    ] {
        let pod = with_container(json!({"env": env, "resources": {"limits": {resource: amount}}}));
        let void = (!has_gpu).then(|| variable(DEVICES, "void"));
        let expected = Json::from_iter([other.clone()].into_iter().chain(void));
        assert_eq!(env_after(&guarded(), &pod), expected, "{resource}");
    }
    let none = with_env(json!([variable(DEVICES, "none")]));
    assert_eq!(
        env_after(&guarded(), &none),
        json!([variable(DEVICES, "void")])
    );
    guarded()
        .allowing(&["gpu/env:NVIDIA_VISIBLE_DEVICES"])
        .accepts(MUTATE, &none);
}

#[test]
fn nothing_changes_that_is_excepted_trusted_or_only_warned_of() {
    for lenient in [
        guarded().allowing(&["token/automount", &format!("gpu/env:{DEVICES}")]),
        guarded().sent_by(AGENT),
        guarded().guard(json!({"mode": "warn"})),
    ] {
        lenient.accepts(MUTATE, &with_token());
    }
    let admitted = guarded()
        .guard(json!({"rules": {"gpu": "warn"}}))
        .patches(MUTATE, &with_token());
    assert!(admitted["spec"]["containers"][0]["env"].is_null());
}

#[test]
fn an_exception_for_the_api_token_covers_no_other_audience() {
    let mut pod = with_token();
    pod["spec"]["volumes"][1]["projected"]["sources"][0]["serviceAccountToken"]["audience"] =
        "vault".into();
    let found = guarded().allowing(&["token/automount"]).refused_items(&pod);
    assert_eq!(found, ["token/audience:vault"]);
}

#[test]
fn an_update_that_brings_back_what_was_removed_ends_as_the_stored_pod() {
    let stored = guarded().patches(MUTATE, &with_token());
    assert_eq!(
        guarded().updating(&stored).patches(MUTATE, &with_token()),
        stored
    );

    // Server-side apply moves the chart's own entries behind those that webhooks added.
    let chart = variable("A", "1");
    let added = variable("NVCF_ENV", "prod");
    let stored = with_env(json!([chart, added, variable(DEVICES, "void")]));
    let applied = with_env(json!([added, variable(DEVICES, "all"), chart]));
    assert_eq!(
        guarded().updating(&stored).patches(MUTATE, &applied),
        stored
    );
}

#[test]
fn a_pod_from_before_the_guard_is_not_changed_by_an_update() {
    for old in [with_token(), with_env(json!([variable(DEVICES, "all")]))] {
        guarded().updating(&old).accepts(MUTATE, &old);
        guarded().updating(&old).accepts(VALIDATE, &old);
    }
}

#[test]
fn while_the_settings_change_only_what_mutation_would_have_removed_is_forgiven() {
    let changing = guarded().facts(|known| known.guard.settings_are_changing = true);
    changing.accepts(VALIDATE, &with_token());
    changing.accepts(VALIDATE, &with_env(json!([variable(DEVICES, "all")])));
    let picked = with_env(json!([variable(DEVICES, "0")]));
    changing.rejects(VALIDATE, &picked, 403, &["gpu/env"]);
}
