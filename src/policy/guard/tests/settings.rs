//! Which exceptions apply, and which settings are refused at start-up.

use super::*;

fn read(guard: Json) -> Result<Config, String> {
    Config::new(&json!({"guard": guard}), &Env::new()).map_err(|error| error.to_string())
}

#[test]
fn an_exception_needs_all_its_labels_on_the_namespace_and_the_exact_item() {
    let pod = with_spec(json!({"volumes": [{"hostPath": {"path": "/mnt/models"}}]}));
    let labels = json!({"metadata": {"labels": {"task-id": "t"}}});
    let deployment = merged(workload("Deployment", &pod), labels);
    for (labels, item, is_allowed) in [
        (identity(), "host/hostPath:/mnt/models", true),
        (identity(), "host/hostPath:/mnt", false),
        (identity(), "host/hostPath", false),
        (
            json!({"nca-id": "nca-a-nca", "FUNCTION_ID": "g"}),
            "host",
            false,
        ),
        (json!({"task-id": "t"}), "host", false),
    ] {
        let case =
            guarded().guard(json!({"exceptions": [{"namespaceLabels": labels, "allow": [item]}]}));
        assert_eq!(
            case.refused_items(&deployment).is_empty(),
            is_allowed,
            "{labels} {item}"
        );
    }
}

#[test]
fn the_highest_priority_and_the_trusted_users_are_settings() {
    let urgent = with_spec(json!({"priority": 1001}));
    let case = guarded().guard(json!({"maxPriority": 1e3, "trustedUsers": ["backup"]}));
    assert_eq!(
        case.clone().sent_by(AGENT).refused_items(&urgent),
        ["placement/priority"]
    );
    case.sent_by("backup").accepts(VALIDATE, &urgent);
    let elsewhere = guarded().guard(json!({"maxPriority": 0, "agentNamespace": "agent"}));
    elsewhere
        .sent_by("system:serviceaccount:agent:nvca")
        .accepts(VALIDATE, &urgent);
}

#[test]
fn a_setting_that_cannot_be_meant_is_an_error_that_names_the_fix() {
    let exception = |fields| json!({"exceptions": [merged(json!({"namespaceLabels": {}, "allow": []}), fields)]});
    for (guard, advice) in [
        (json!({"mode": "on"}), "off, warn or enforce"),
        (json!({"mod": "warn"}), "did you mean guard.mode?"),
        (json!({"rules": {"gpus": "warn"}}), "did you mean gpu?"),
        (
            json!({"rules": {"gpu": "deny"}}),
            "gpu must be off, warn or enforce",
        ),
        (json!({"maxPriority": "high"}), "a whole number"),
        (json!({"exceptions": {}}), "must be a list"),
        (
            exception(json!({"allow": ["hosts/hostIPC"]})),
            "did you mean host?",
        ),
        (exception(json!({"allow": null})), "needs the list allow"),
        (
            exception(json!({"namespaceLabels": null})),
            "write {} for every namespace",
        ),
        (
            exception(json!({"namespaceLabels": {"ncaid": "a"}})),
            "did you mean nca-id?",
        ),
        (
            exception(json!({"namespaces": []})),
            "did you mean namespaceLabels?",
        ),
    ] {
        assert_has(&read(guard).unwrap_err(), &[advice]);
    }
    let without_rbac = |mode| {
        let file =
            json!({"guard": {"mode": mode}, "agent": {"featureFlags": "-HelmRBACEnforcement"}});
        Config::new(&file, &Env::new())
    };
    assert_has(
        &without_rbac("warn").unwrap_err().problem,
        &["-HelmRBACEnforcement"],
    );
    assert!(without_rbac("off").is_ok());
}

#[test]
fn an_unquoted_off_is_off_and_a_slip_that_fails_safe_is_a_warning() {
    assert!(!read(json!({"mode": false})).unwrap().policy.guard.is_on());
    let exception =
        json!({"namespaceLabels": {}, "allow": ["host/hostIpc", "host/hostPath:/a", "gpu"]});
    let config =
        read(json!({"mode": "warn", "trustedUsers": [], "exceptions": [exception]})).unwrap();
    assert_eq!(config.warnings.len(), 2);
    assert_has(
        &config.warnings.concat(),
        &["did you mean host/hostIPC?", "lacks the agent"],
    );
}
