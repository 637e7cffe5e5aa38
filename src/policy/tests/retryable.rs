//! Trouble of ours is never the object's fault.

use super::*;

const LAG: &str = "nodes is forbidden: not yet";

/// Every route that has a fact reads it for a pod without a GPU.
fn troubled(trouble: &Trouble) -> Case {
    let exception = json!({"namespaceLabels": {"nca-id": "a"}, "allow": ["token"]});
    case()
        .config(json!({"guard": {"mode": "enforce", "exceptions": [exception]}}))
        .config(json!({"cluster": {"attributes": "KataRuntimeIsolation"}}))
        .facts(|facts| *facts = Facts::unknown(trouble))
}

/// The routes that cannot decide without some fact.
fn routes_with_facts() -> Vec<&'static str> {
    let case = troubled(&Trouble::Passing(LAG.into()));
    let settings = Config::new(&case.config, &case.env).unwrap().policy;
    let document = Document::parse(case.review(&pod(json!({})))).unwrap();
    let request = Request::read(&document.root()).unwrap();
    let needy = ROUTES
        .iter()
        .filter(|route| route.need(&request, &settings) != Need::Nothing);
    needy.map(|route| route.path).collect()
}

#[test]
fn every_route_answers_a_passing_trouble_so_that_its_sender_tries_again() {
    assert!(routes_with_facts().len() >= 6);
    for route in routes_with_facts() {
        let decided = troubled(&Trouble::Passing(LAG.into())).decide(route, &pod(json!({})));
        let denial = decided.outcome.unwrap_err();
        assert_eq!(denial.code() as u16, 503, "{route}");
        assert!(
            denial.message.starts_with("temporarily unavailable: "),
            "{route}"
        );
        assert!(
            denial.message.ends_with("nodes is forbidden, not yet"),
            "{route}"
        );
    }
}

#[test]
fn every_route_answers_a_lasting_trouble_with_500() {
    for route in routes_with_facts() {
        troubled(&Trouble::Lasting(LAG.into())).rejects(route, &pod(json!({})), 500, &[LAG]);
    }
}

#[test]
fn what_needs_no_fact_is_decided_without_it() {
    let case = troubled(&Trouble::Passing(LAG.into()));
    let privileged = pod(json!({"spec": {"hostPID": true}}));
    case.rejects("/validate-guard", &privileged, 403, &["host/hostPID"]);
    let finalized = pod(json!({"metadata": {"finalizers": ["a"]}}));
    for route in ROUTES {
        case.clone()
            .request(json!({"userInfo": {"username": "system:kube-controller-manager"}}))
            .updating(&finalized)
            .accepts(route.path, &pod(json!({})));
    }
}
