//! `/mutate-pod-proxy` and `/validate-proxy`.

use super::*;
use crate::proxy::{NoProxy, Part};

const ROUTE: &str = "/mutate-pod-proxy";

pub fn active(case: Case, foreign: &[Part]) -> Case {
    let no_proxy = NoProxy::default().with(".svc,localhost").into();
    case.facts(|facts| {
        facts.proxy = crate::admission::Fact::Known(Injection::Ready {
            no_proxy,
            fingerprint: "f1".into(),
            has_ca: true,
            foreign: foreign.into(),
        })
    })
}

#[test]
fn each_container_gets_our_sources_first_and_the_ca() {
    let own = json!({"configMapRef": {"name": "own"}});
    let patched = active(case(), &[]).patches(
        ROUTE,
        &pod(json!({"spec": {"initContainers": [{"envFrom": [own]}]}})),
    );
    let reference = json!({"name": "nvca-proxy", "optional": true});
    assert_eq!(
        patched["spec"]["initContainers"][0]["envFrom"],
        json!([{"configMapRef": reference}, {"secretRef": reference}, own])
    );
    assert_eq!(
        patched["spec"]["containers"][0]["volumeMounts"],
        json!([{"name": "nvca-proxy-ca", "mountPath": "/etc/nvca-proxy", "readOnly": true}])
    );
    assert_eq!(
        patched["spec"]["volumes"],
        json!([{"name": "nvca-proxy-ca", "configMap": {"name": "nvca-proxy-ca", "optional": true}}])
    );
    assert_eq!(
        patched["metadata"]["annotations"],
        json!({"nvca-webhook.io/proxy-settings": "f1"})
    );

    // Another webhook adds a container, and the API server its defaults.
    let mut again = patched;
    again["spec"]["volumes"][0]["configMap"]["defaultMode"] = 420.into();
    active(case(), &[]).accepts(ROUTE, &again);
    again["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "app"}));
    let containers = active(case(), &[]).patches(ROUTE, &again)["spec"]["containers"].take();
    assert_eq!(containers[0], containers[1]);
}

#[test]
fn a_containers_own_variables_get_their_other_case_and_the_clusters_no_proxy() {
    let env = |own: Json| {
        active(case(), &[]).patches(ROUTE, &pod_of(json!([{"env": own}])))["spec"]["containers"][0]
            ["env"]
            .take()
    };
    let var = |name: &str, value: &str| json!({"name": name, "value": value});
    let source = json!({"secretKeyRef": {"name": "s", "key": "k"}});
    let union = "$(POD_IP),.sr-1,.svc,localhost,nginx";
    assert_eq!(
        env(
            json!([var("HTTP_PROXY", "http://own"), var("no_proxy", "Nginx, $(POD_IP)"), {"name": "https_proxy", "valueFrom": source}])
        ),
        json!([var("HTTP_PROXY", "http://own"), var("http_proxy", "http://own"), var("no_proxy", union), var("NO_PROXY", union),
            {"name": "https_proxy", "valueFrom": source}, {"name": "HTTPS_PROXY", "valueFrom": source}])
    );
    let both = json!([var("HTTP_PROXY", "a"), var("http_proxy", "b"), var("NO_PROXY", "*"), {"name": "no_proxy", "valueFrom": source}]);
    assert_eq!(env(both.clone()), both);
}

#[test]
fn nothing_is_injected_without_a_proxy_after_an_opt_out_or_on_update() {
    case().accepts(ROUTE, &pod(json!({})));
    active(case(), &[]).accepts(
        ROUTE,
        &pod(json!({"metadata": {"annotations": {"nvca-webhook.io/inject-proxy": "false"}}})),
    );
    active(case(), &[])
        .updating(&json!({}))
        .accepts(ROUTE, &pod(json!({})));
}

#[test]
fn a_containers_own_ca_variable_gets_a_warning() {
    let warnings = |file: &str| {
        let env = json!([{"name": "SSL_CERT_FILE", "value": file}]);
        let pod = pod_of(json!([{"env": env}, {"env": env}]));
        active(case(), &[]).decide(ROUTE, &pod).warnings
    };
    let own = warnings("/etc/ssl/own.pem");
    assert!(own.len() == 1 && own[0].contains("sets SSL_CERT_FILE itself"));
    assert!(warnings("/etc/nvca-proxy/ca-bundle.crt").is_empty());
}

#[test]
fn an_update_gets_back_what_was_injected_but_not_what_its_author_changed() {
    let written = |no_proxy: &str, source: &str| {
        let env = json!([{"name": "NO_PROXY", "value": no_proxy}, {"name": "A", "value": "1"}]);
        pod_of(json!([{"env": env, "envFrom": [{"secretRef": {"name": source}}]}]))
    };
    let stored = active(case(), &[]).patches(ROUTE, &written("Own", "own"));
    let update = || case().updating(&stored);
    let restored = update().patches(ROUTE, &written("Own", "own"));
    for field in ["env", "envFrom"] {
        let of = |pod: &Json| pod["spec"]["containers"][0][field].clone();
        assert_eq!(of(&restored), of(&stored));
    }
    update().accepts(ROUTE, &stored);
    update().accepts(ROUTE, &written("own,more", "other"));
}

#[test]
fn what_is_not_ours_is_left_alone_with_a_warning() {
    let decided = active(case(), &[Part::Credentials, Part::Trust]).decide(ROUTE, &pod(json!({})));
    let spec = decided.outcome.unwrap().unwrap()["spec"].take();
    assert_eq!(
        spec,
        json!({"containers": [{"name": "app", "envFrom": [{"configMapRef": {"name": "nvca-proxy", "optional": true}}]}]})
    );
    assert_eq!(decided.warnings.len(), 2);
    let mounts = json!([{"name": "own", "mountPath": "/etc/nvca-proxy/"}]);
    let decided = active(case(), &[]).decide(ROUTE, &pod_of(json!([{"volumeMounts": mounts}])));
    assert!(
        decided.outcome.unwrap().unwrap()["spec"]["containers"][0]["volumeMounts"] == mounts
            && decided.warnings.len() == 1
    );
}

#[test]
fn openshifts_proxy_is_refused_for_what_would_degrade_its_operator() {
    let proxy = |spec: Json| json!({"apiVersion": "config.openshift.io/v1", "kind": "Proxy", "spec": merged(json!({"httpProxy": "http://p:3128"}), spec)});
    for good in [
        json!({"httpProxy": null, "readinessEndpoints": ["unchecked"]}),
        json!({"httpsProxy": "https://u:p%2F@p", "noProxy": "*", "readinessEndpoints": ["https://example.com/a@b"]}),
        json!({"noProxy": ".example.com, example.org. ,10.0.0.0/8,::1"}),
    ] {
        case().accepts("/validate-proxy", &proxy(good));
    }
    for (bad, cause) in [
        (
            json!({"httpProxy": null, "noProxy": "a"}),
            "spec.httpProxy or spec.httpsProxy must be set",
        ),
        (
            json!({"httpProxy": "https://p"}),
            "spec.httpProxy must start with http://",
        ),
        (
            json!({"httpsProxy": "socks5://p"}),
            "spec.httpsProxy must start with http:// or https://",
        ),
        (json!({"httpProxy": "http://p:0"}), "port from 1 to 65535"),
        (
            json!({"httpProxy": "http://p:65536"}),
            "port from 1 to 65535",
        ),
        (
            json!({"noProxy": "a,,b"}),
            "entry 2 of spec.noProxy is empty",
        ),
        (json!({"noProxy": "a.example;b.example"}), "has a ;"),
        (json!({"noProxy": "a,*"}), "has a *"),
        (json!({"noProxy": "*.example.com"}), "write .example.com"),
        (json!({"noProxy": "Example.com"}), "lower case"),
        (json!({"noProxy": "host:80"}), "no scheme or port"),
        (
            json!({"readinessEndpoints": ["ftp://a"]}),
            "spec.readinessEndpoints[0]",
        ),
    ] {
        case().rejects("/validate-proxy", &proxy(bad.clone()), 403, &[cause]);
        case()
            .updating(&proxy(bad.clone()))
            .accepts("/validate-proxy", &proxy(bad));
    }
    assert!(
        case()
            .decide("/validate-proxy", &proxy(json!({"noProxy": "fd00::/64"})))
            .warnings[0]
            .contains("httpx")
    );
}
