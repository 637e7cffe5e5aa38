//! The names of the rules that acted, which the answer carries into the audit log.

use super::*;

#[test]
fn only_the_rules_that_changed_the_pod_are_named() {
    let metadata = json!({"labels": {"a": "b"}, "envVars": [{"name": "A", "value": "1"}], "serviceAccountName": "ours"});
    let case = case().metadata(metadata).attributes("NVLinkOptimized");
    let rules = |pod: &Json| case.decide("/mutate-miniservice", pod).rules;

    assert_eq!(
        rules(&pod(json!({}))),
        ["metadata", "nvlink", "env", "identity"]
    );
    let mut patched = case.patches("/mutate-miniservice", &pod(json!({})));
    assert_eq!(rules(&patched), [""; 0]);
    patched["spec"]["containers"][0]["env"][0]["value"] = json!("2");
    assert_eq!(rules(&patched), ["env"]);
}

#[test]
fn a_denial_names_the_rule_that_denied_and_no_other() {
    let case = case()
        .attributes("KataRuntimeIsolation,AccountIsolation")
        .facts(|facts| facts.shared_cluster = Fact::Known(true));
    let rules = |route| case.decide(route, &pod(json!({}))).rules;
    assert_eq!(rules("/mutate-pod-nodeaffinity"), ["account-isolation"]);
    assert_eq!(rules("/validate"), ["limits"]);
}

#[test]
fn the_answer_has_audit_annotations_only_if_a_rule_acted() {
    let answer = |pod: &Json| -> Json {
        let body = case().review(pod);
        let document = Document::parse(&*body).unwrap();
        let request = Request::read(&document.root()).unwrap();
        let settings = Config::new(&json!({}), &Env::new()).unwrap().policy;
        let route = Route::find("/nvca-mutating-webhook").unwrap();
        let verdict = route.decide(&request, &settings, &Facts::default());
        serde_json::from_str(&verdict.encode(&request)).unwrap()
    };
    assert_eq!(
        answer(&pod(json!({})))["response"]["auditAnnotations"],
        json!({"rules": "gpu-toleration,automount-token"})
    );
    let patched = case().patches("/nvca-mutating-webhook", &pod(json!({})));
    assert_eq!(
        answer(&patched)["response"],
        json!({"uid": "", "allowed": true})
    );
}
