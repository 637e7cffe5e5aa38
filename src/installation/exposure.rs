//! Whether a tenant's pod can reach the webhook's port, as far as NetworkPolicies tell. Pure.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

/// The operator's name for the port, and the main chart's.
const PORT_NAMES: [&str; 2] = ["webhook-https", "webhook"];

/// Whether the policies of its namespace let everyone call this pod's webhook. `false` proves nothing: the
/// network plugin may ignore them, and an `ipBlock` may cover the pods.
pub fn is_open_to_all(pod: &Pod, policies: &[NetworkPolicy]) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut ports = containers.flat_map(|container| container.ports.iter().flatten());
    let Some(port) =
        ports.find(|port| PORT_NAMES.contains(&port.name.as_deref().unwrap_or_default()))
    else {
        return false;
    };

    let specs = policies.iter().filter_map(|policy| policy.spec.as_ref());
    let mut applying = specs
        .filter(|spec| {
            spec.policy_types
                .iter()
                .flatten()
                .any(|kind| kind == "Ingress")
        })
        .filter(|spec| selects(&spec.pod_selector.clone().unwrap_or_default(), pod))
        .peekable();
    if applying.peek().is_none() {
        return true;
    }

    // Policies only add up, so one rule that admits everyone is enough.
    let mut rules = applying.flat_map(|spec| spec.ingress.iter().flatten());
    rules.any(|NetworkPolicyIngressRule { from, ports }| {
        is_all_or(from, is_everyone) && is_all_or(ports, |range| covers(range, port.container_port))
    })
}

fn selects(selector: &LabelSelector, pod: &Pod) -> bool {
    Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(pod.labels()))
}

/// A list that is empty or absent stands for all.
fn is_all_or<T>(list: &Option<Vec<T>>, matches: impl Fn(&T) -> bool) -> bool {
    let list = list.as_deref().unwrap_or_default();
    list.is_empty() || list.iter().any(matches)
}

fn is_everyone(peer: &NetworkPolicyPeer) -> bool {
    let is_empty = |selector: &LabelSelector| *selector == LabelSelector::default();
    match &peer.ip_block {
        Some(block) => block.cidr.ends_with("/0") && block.except.is_none(),
        None => {
            peer.namespace_selector.as_ref().is_some_and(is_empty)
                && peer.pod_selector.as_ref().is_none_or(is_empty)
        }
    }
}

fn covers(range: &NetworkPolicyPort, port: i32) -> bool {
    let is_tcp = range
        .protocol
        .as_deref()
        .is_none_or(|protocol| protocol == "TCP");
    is_tcp
        && match &range.port {
            None => true,
            Some(IntOrString::String(name)) => PORT_NAMES.contains(&name.as_str()),
            Some(IntOrString::Int(first)) => {
                (*first..=range.end_port.unwrap_or(*first)).contains(&port)
            }
        }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_open(selector: Value, rules: Value) -> bool {
        let ports = json!([{"name": "webhook-https", "containerPort": 8443}]);
        let pod = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "c", "ports": ports}]}});
        let policy = json!({"metadata": {}, "spec": {"podSelector": selector, "policyTypes": ["Ingress"], "ingress": rules}});
        is_open_to_all(
            &serde_json::from_value(pod).unwrap(),
            &[serde_json::from_value(policy).unwrap()],
        )
    }

    #[test]
    fn the_port_is_open_unless_a_policy_selects_the_pod_and_no_rule_admits_everyone_to_it() {
        let api_servers = json!({"from": [{"ipBlock": {"cidr": "10.0.0.1/32"}}]});
        let range = |first: u16, last: u16| json!({"ports": [{"port": first, "endPort": last}, {"protocol": "UDP"}]});
        assert!(!is_open(json!({}), json!([])));
        assert!(!is_open(json!({}), json!([api_servers, range(1, 8442)])));
        assert!(is_open(json!({}), json!([api_servers, range(1, 8443)])));
        assert!(is_open(
            json!({}),
            json!([{"from": [{"namespaceSelector": {}}]}])
        ));
        assert!(is_open(json!({"matchLabels": {"app": "b"}}), json!([])));
    }
}
