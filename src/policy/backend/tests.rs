use serde_json::{Value as Json, json};

use crate::policy::tests::{Case, case};
use crate::testing::merged;

const ROUTE: &str = "/validate-nvcfbackend";

fn backend(changes: &Json) -> Json {
    let good = json!({"version": "3", "clusterConfig": {"cloudProvider": "aws"}, "icmsConfig": {"icmsServiceURL": "https://icms.example"}});
    json!({"apiVersion": "nvcf.nvidia.io/v1", "kind": "NVCFBackend", "spec": merged(good, changes.clone())})
}

/// Denials, then warnings.
fn judge(case: &Case, changes: &Json) -> (String, String) {
    let decided = case.decide(ROUTE, &backend(changes));
    (
        decided
            .outcome
            .err()
            .map(|denial| denial.message)
            .unwrap_or_default(),
        decided.warnings.join("; "),
    )
}

/// `{"a": {"b": value}}` from `a.b`; `cc` is `clusterConfig`.
fn at(path: &str, value: Json) -> Json {
    path.rsplit('.').fold(
        value,
        |value, key| json!({if key == "cc" { "clusterConfig" } else { key }: value}),
    )
}

/// Each rule: the rest of the spec, a field, a value that passes and one that does not.
fn check(case: &Case, rules: &[(Json, &str, Json, Json)], denies: bool) {
    for (context, path, good, bad) in rules {
        let with = |value: &Json| merged(context.clone(), at(path, value.clone()));
        assert_eq!(
            judge(case, &with(good)),
            Default::default(),
            "{path}: {good}"
        );
        let (denial, warning) = judge(case, &with(bad));
        let (found, other) = if denies {
            (denial, warning)
        } else {
            (warning, denial)
        };
        let field = format!("spec.{}", path.replace("cc.", "clusterConfig."));
        assert!(
            found.starts_with(&field) && other.is_empty() && !found.contains("hunter2"),
            "{path}: {bad} gave {found:?} and {other:?}"
        );
    }
}

#[test]
fn what_the_operator_fails_on_is_denied() {
    let none = || json!({});
    let client = json!({"oauthConfig": {"clientID": "c"}});
    let self_hosted = json!({"clusterSource": "self-hosted", "clusterConfig": {"clusterID": "a", "clusterGroupID": "b"}});
    check(
        &case(),
        &[
            (none(), "version", json!("1"), json!(3.1)),
            (none(), "version", json!("1"), json!("")),
            (none(), "agentConfig", json!({}), json!([])),
            (
                none(),
                "cc.attributes",
                json!(["HostIsolation=false"]),
                json!("HostIsolation"),
            ),
            (none(), "vaultConfig.enabled", json!(true), json!("true")),
            (none(), "webhookConfig.listenPort", json!(0), json!("8443")),
            (
                none(),
                "cc.miniService.cacheDirSize",
                json!("50Gi"),
                json!("50GB"),
            ),
            (
                none(),
                "featureGate.internalPersistentStorage.resourceQuota.hard",
                json!({"a": 5}),
                json!({"a": "lots"}),
            ),
            (
                none(),
                "agentConfig.agentResources",
                json!({"limits": {"cpu": "1"}}),
                json!({"limits": {"cpu": "one"}}),
            ),
            (
                none(),
                "agentConfig.webhookResources",
                json!({}),
                json!({"requests": []}),
            ),
            (
                none(),
                "agentConfig.otelCollectorResources",
                json!({}),
                json!("small"),
            ),
            (
                none(),
                "agentConfig.byooResources",
                json!({}),
                json!({"limits": {"memory": true}}),
            ),
            (
                none(),
                "agentConfig.workerDegradationPeriod",
                json!(1_800_000_000_000_i64),
                json!("30m"),
            ),
            (
                client.clone(),
                "oauthConfig.clientSecretKey",
                json!("hunter2"),
                json!(""),
            ),
            (
                merged(client, at("vaultConfig.enabled", json!(true))),
                "oauthConfig.clientSecretKey",
                json!(""),
                json!("hunter2"),
            ),
            (
                json!({"ssaConfig": {"clientID": "c"}}),
                "ssaConfig.clientSecretKey",
                json!("hunter2"),
                json!(""),
            ),
            (
                none(),
                "cc.gpuDiscovery.static.allocatedGPUCapacity",
                json!(1),
                json!(0),
            ),
            (
                none(),
                "cc.gpuDiscovery.static.allocatedGPUCapacity",
                json!(8),
                json!(-1),
            ),
            (self_hosted.clone(), "cc.clusterID", json!("a"), json!("")),
            (self_hosted, "cc.clusterGroupID", json!("a"), json!("")),
            (none(), "cc.logLevel", json!("WARNING"), json!("loud")),
            (none(), "cc.serviceAddr", json!(":8000"), json!("8000")),
            (
                none(),
                "cc.adminAddr",
                json!("[::1]:8001"),
                json!("http://a:1"),
            ),
            (none(), "cc.systemNamespace", json!("nvca"), json!("NVCA")),
            (none(), "cc.requestsNamespace", json!(""), json!("a.b")),
            (
                none(),
                "featureGate.sharedStorage",
                json!({"server": {}}),
                json!({}),
            ),
            (
                none(),
                "featureGate.internalPersistentStorage",
                json!({"enabled": true, "storageClassName": "a"}),
                json!({"enabled": true}),
            ),
            (
                none(),
                "featureGate.otelConfig",
                json!({"accessToken": "hunter2", "endpoint": "a:1"}),
                json!({"accessToken": "hunter2"}),
            ),
            (
                json!({"clusterSource": "ngc-managed", "agentConfig": {"cacheMountOptionsEnabled": true}}),
                "agentConfig.cacheMountOptions",
                json!("ro"),
                json!(""),
            ),
            (
                none(),
                "webhookConfig.listenPort",
                json!(65535),
                json!(65536),
            ),
            (none(), "webhookConfig.servicePort", json!(443), json!(-1)),
            (none(), "webhookConfig.servicePort", json!(0), json!(8000)),
            (
                at("cc.serviceAddr", json!(":8443")),
                "webhookConfig.servicePort",
                json!(8000),
                json!(0),
            ),
            (
                none(),
                "nvcaImageConfig.pullPolicy",
                json!("Never"),
                json!("never"),
            ),
            (
                none(),
                "webhookConfig.imageConfig.pullPolicy",
                json!(""),
                json!("Sometimes"),
            ),
        ],
        true,
    );
}

#[test]
fn what_this_agent_fails_on_is_a_warning_or_with_strict_a_denial() {
    let none = || json!({});
    let flags = |names: Json| at("featureGate.values", names);
    let rules = [
        (
            none(),
            "featureGate.values",
            json!([
                "-HelmResourceConstraints",
                "HelmAllowCPUNodes",
                "HelmResourceConstraints"
            ]),
            json!(["+HelmAllowCPUNodes"]),
        ),
        (
            none(),
            "featureGate.values",
            json!(["CordonMaintenance"]),
            json!(["CordonMaintenance", "CordonAndDrainMaintenance"]),
        ),
        (
            none(),
            "cc.attributes",
            json!(["HostIsolation", "AccountIsolation=false"]),
            json!(["HostIsolation", "AccountIsolation"]),
        ),
        (
            at("cc.cloudProvider", json!("ON-PREM")),
            "cc.attributes",
            json!(["HostIsolation", "KataRuntimeIsolation"]),
            json!(["HostIsolation"]),
        ),
        (
            flags(json!(["CachingSupport"])),
            "cc.attributes",
            json!([]),
            json!(["HostIsolation"]),
        ),
        (
            flags(json!([
                "CachingSupport",
                "NVMeshEncryption",
                "-HelmPostRender"
            ])),
            "cc.attributes",
            json!([]),
            json!(["HostIsolation"]),
        ),
        (
            none(),
            "icmsConfig.icmsServiceURL",
            json!("http://a"),
            json!(""),
        ),
        (none(), "cc.backendType", json!("K8s"), json!("slurm")),
        (
            none(),
            "cc.cloudProvider",
            json!("dgx-cloud"),
            json!("basement"),
        ),
        (
            none(),
            "cc.k8sClusterNetworkCIDRs",
            json!(["10.0.0.0/8"]),
            json!(["0.0.0.0/0"]),
        ),
        (
            none(),
            "cc.k8sClusterNetworkCIDRs",
            json!([]),
            json!(["fd00::/64"]),
        ),
        (
            at("cc.gpuDiscovery.static.allocatedGPUCapacity", json!(1)),
            "cc.gpuDiscovery.static.gpuConfig",
            json!("[{}]"),
            json!("{}"),
        ),
    ];
    check(&case(), &rules, false);
    check(
        &case().config(json!({"validation": {"strict": true}})),
        &rules,
        true,
    );
    for excused in [
        json!({"clusterConfig": {"cloudProvider": "on-prem", "attributes": ["HostIsolation"]}, "featureGate": {"values": ["CachingSupport", "NVMeshEncryption"]}}),
        json!({"clusterConfig": {"cloudProvider": "basement", "gpuDiscovery": {"static": {"allocatedGPUCapacity": 1}}}}),
        json!({"clusterSource": "self-hosted", "clusterConfig": {"clusterID": "a", "clusterGroupID": "b", "k8sClusterNetworkCIDRs": ["::/0"]}}),
        json!({"agentConfig": {"cacheMountOptionsEnabled": true}, "oauthConfig": {"clientSecretKey": "unused"}, "vaultConfig": {"enabled": true}}),
    ] {
        assert_eq!(judge(&case(), &excused), Default::default(), "{excused}");
    }
}

#[test]
fn slips_get_a_warning_with_the_nearest_name() {
    let none = || json!({});
    let strict = case().config(json!({"validation": {"strict": true}}));
    check(
        &strict,
        &[
            (
                none(),
                "overrides",
                json!({"AGENTCONFIG": {}}),
                json!({"agentConfg": {}}),
            ),
            (
                none(),
                "featureGate.values",
                json!(["-NVCA2.0"]),
                json!(["GXCash"]),
            ),
            (
                none(),
                "cc.attributes",
                json!(["OVCSecurityEnforcements=true"]),
                json!(["Kata=true"]),
            ),
            (
                none(),
                "cc.attributes",
                json!(["PassthroughGPUEnabled"]),
                json!(["KataRuntimeIsolation", "PassthroughGPUEnabled"]),
            ),
            (
                none(),
                "clusterSource",
                json!("helm-managed"),
                json!("helm"),
            ),
            (
                none(),
                "vaultConfig.address",
                json!("https://vault:8200"),
                json!("me:hunter2@vault"),
            ),
            (
                none(),
                "nvcaImageConfig.tag",
                json!("3@sha256:a"),
                json!("sha256:a"),
            ),
            (
                none(),
                "webhookConfig.certManager",
                json!(null),
                json!({"enabled": true}),
            ),
        ],
        false,
    );
    let (_, warnings) = judge(
        &case(),
        &json!({"featureGates": {}, "featureGate": {"values": ["gxcache"]}}),
    );
    assert_eq!(
        warnings,
        r#"spec: "featureGates" is unknown; did you mean featureGate?; spec.featureGate.values: "gxcache" is unknown; did you mean GXCache?"#
    );
}

#[test]
fn overrides_win_unless_they_are_empty() {
    let judged = |spec: Json| judge(&case(), &spec);
    assert_eq!(
        judged(
            json!({"clusterConfig": {"logLevel": "loud"}, "Overrides": {"CLUSTERCONFIG": {"loglevel": "info"}, "version": ""}})
        ),
        Default::default()
    );
    assert!(
        judged(json!({"overrides": {"clusterConfig": {"logLevel": "loud"}}}))
            .0
            .starts_with("spec.overrides.clusterConfig.logLevel")
    );
    let storage = |enabled| {
        at(
            "featureGate.internalPersistentStorage.enabled",
            json!(enabled),
        )
    };
    assert!(
        judged(merged(storage(true), json!({"overrides": storage(false)})))
            .0
            .contains("storageClassName")
    );
    assert!(
        judged(json!({"version": 3, "overrides": {"version": "3"}}))
            .0
            .starts_with("spec.version: must be a string")
    );

    let spec = json!({"featureGate": {"values": ["CordonMaintenance", "GXCache"]}, "overrides": {"featureGate": {"values": ["CordonAndDrainMaintenance", "-A", "A"]}}});
    assert_eq!(
        super::agent_config(&backend(&spec)).0["agent"]["featureFlags"],
        json!(["A", "CordonMaintenance", "-A"])
    );
}

#[test]
fn the_operator_is_never_denied_and_others_are_told_that_their_edit_may_be_lost() {
    let old = backend(&json!({}));
    let bad = json!({"version": ""});
    let operator = case()
        .request(
            json!({"userInfo": {"username": "system:serviceaccount:nvca-operator:nvca-operator"}}),
        )
        .updating(&old);
    assert_eq!(
        judge(&operator, &bad),
        (
            String::new(),
            "spec.version: set it to the agent's version".into()
        )
    );
    assert!(
        judge(&case().updating(&old), &json!({"version": "4"}))
            .1
            .contains("this edit may be lost")
    );
    assert_eq!(
        judge(
            &case().updating(&old),
            &json!({"overrides": {"version": "4"}})
        ),
        Default::default()
    );
    assert_eq!(
        judge(&case().updating(&backend(&bad)), &bad),
        Default::default()
    );
}
