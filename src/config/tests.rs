use crate::address::Address;
use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::testing::{assert_has, seeded};

fn read(text: &str, env: &[(&str, &str)]) -> Result<Config, String> {
    let env = env
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect();
    Config::new(&parse(text).map_err(|error| error.to_string())?, &env)
        .map_err(|error| error.to_string())
}

fn accepts(text: &str) -> Config {
    read(text, &[]).unwrap()
}

#[test]
fn an_empty_file_gives_the_operators_defaults() {
    let Config {
        server,
        tls,
        policy: Policy { nvca, .. },
        proxy,
        ..
    } = accepts("# nothing\n---\n");
    assert_eq!(
        (server.address.to_string(), server.probe_address, tls.source),
        ("127.0.0.1:8443".into(), None, None)
    );
    assert!(
        nvca.enabled
            && nvca.flags.uniform_instance_labels
            && !nvca.flags.gx_cache
            && proxy.is_none()
    );
    assert_eq!(
        (
            nvca.dcgm_port,
            &*nvca.kata_gpu_class,
            &*nvca.kata_non_gpu_class
        ),
        (9400, "kata-qemu-nvidia-gpu", "kata-qemu")
    );
    assert_eq!(
        serde_json::json!(nvca.utils_resources),
        serde_json::json!({"cpu": "4", "memory": "4Gi"})
    );
}

#[test]
fn keys_match_in_any_case_but_map_keys_keep_theirs() {
    let config = accepts(
        "WEBHOOK: {SvcAddress: ':9000', dcgmannotations: {Some/Key: 1}}\nagent: {notOurs: 1}\nauthz: {a: b}\nTLS: {SETTLETIME: 1d}",
    );
    assert_eq!(
        config.server.address,
        Address {
            host: String::new(),
            port: 9000
        }
    );
    assert_eq!(
        (
            &*config.policy.nvca.dcgm_annotations["Some/Key"],
            config.tls.settle_time
        ),
        ("1", Duration::from_hours(24))
    );
}

#[test]
fn the_environment_beats_the_file() {
    let env = [
        ("NVCA_WEBHOOK_SVC_ADDRESS", "[::1]:1"),
        ("NVCA_AGENT_FEATURE_FLAGS", "GXCache"),
        ("NVCF_UTILS_MEM_LIMIT", "6Gi"),
        ("NVCA_KATA_RUNTIME_CLASS", "old"),
        ("NVCA_KATA_RUNTIME_CLASS_GPU", "new"),
        ("NVCA_WEBHOOK_DCGM_ANNOTATIONS", "prometheus.io/port=9401"),
    ];
    let config = read("webhook: {svcAddress: ':2'}\nagent: {featureFlags: [BYOObservability], utilsResources: {memory: 1Gi, cpu: 0.5}}", &env).unwrap();
    let nvca = config.policy.nvca;
    assert!(
        config.server.address.to_string() == "[::1]:1"
            && nvca.flags.gx_cache
            && !nvca.flags.byo_observability
    );
    assert_eq!(
        (
            &*nvca.utils_resources["memory"],
            &*nvca.utils_resources["cpu"],
            &*nvca.kata_gpu_class,
            nvca.dcgm_port
        ),
        ("6Gi", "0.5", "old", 9401)
    );
    assert_has(
        &read("", &[("NVCA_AGENT_LOG_LEVEL", "loud")]).unwrap_err(),
        &["agent.logLevel (set by NVCA_AGENT_LOG_LEVEL)"],
    );
}

#[test]
fn the_last_word_on_a_flag_or_attribute_wins() {
    let config = accepts(
        "agent: {featureFlags: 'GXCache, -GXCache,+BYOObservability,Unknown,-AllowWorkloadKubernetesAPIAccess,DynamoOperatorSupport,gxcache'}\n\
         cluster: {attributes: [NVLinkOptimized=yes, HostIsolation, HostIsolation=F, AccountIsolation=, KataRuntimeIsolation=0]}",
    );
    let Nvca {
        flags, attributes, ..
    } = config.policy.nvca;
    assert!(!flags.gx_cache && flags.byo_observability && flags.allow_api_access);
    assert!(
        attributes.nvlink
            && !attributes.host_isolation
            && attributes.account_isolation
            && !attributes.kata
    );
    assert_eq!(
        config.warnings,
        [
            r#"agent.featureFlags: "Unknown" is unknown; did you mean GXCache?"#,
            "gxcache has no effect; it is spelled GXCache"
        ]
    );
}

#[test]
fn a_secret_beats_the_files_and_takes_their_base_names() {
    let source = accepts(
        "webhook: {tlsCertFile: /a/server.crt, tlsKeyFile: /a/server.key, tlsSecretName: certs}",
    )
    .tls
    .source;
    assert_eq!(
        source,
        Some(Source::Secret(SecretKeys {
            name: "certs".into(),
            namespace: None,
            cert: "server.crt".into(),
            key: "server.key".into()
        }))
    );
}

#[test]
fn unusable_storage_settings_are_logged_and_off() {
    use base64::prelude::*;
    let storage = |json: &str| {
        let config = read("", &[(STORAGE_VARIABLE, &BASE64_STANDARD.encode(json))]).unwrap();
        (config.policy.nvca.storage_class, config.warnings.len())
    };
    assert_eq!(
        storage(r#"{"enabled": true, "storageClassName": "x"}"#),
        (Some("x".into()), 0)
    );
    assert_eq!(
        storage(r#"{"enabled": false, "storageClassName": "x"}"#),
        (None, 0)
    );
    assert_eq!(
        [storage(r#"{"enabled": true}"#), storage("{")],
        [(None, 1), (None, 1)]
    );
}

#[test]
fn an_error_names_the_key_and_the_fix() {
    for (text, expected) in [
        (
            "agent: {featureFlags: [HelmAllowCPUNodes]}",
            "agent.featureFlags: HelmAllowCPUNodes cannot be on with HelmResourceConstraints; add -",
        ),
        (
            "cluster: {attributes: 'HostIsolation,AccountIsolation'}",
            "cluster.attributes: HostIsolation and AccountIsolation cannot both be on",
        ),
        (
            "agent: {utilsResources: {cpu: lots}}",
            "agent.utilsResources.cpu: \"lots\" is not a quantity",
        ),
        (
            "webhook: {svcAddress: 8443}",
            "webhook.svcAddress: must be an address such as :8443",
        ),
        (
            "webhook: {dcgmAnnotations: {prometheus.io/port: http}}",
            "must be a port from 1 to 65535",
        ),
        (
            "webhook: {tlsCertFile: a}",
            "webhook.tlsKeyFile: must be set",
        ),
        ("webhook: true", "webhook: must be a section of keys"),
        (
            "tls: {managed: {caLifetim: 1h}}",
            "tls.managed.caLifetim: is not a setting; did you mean tls.managed.caLifetime?",
        ),
        (
            "tls: {source: vault}",
            "tls.source: must be one of files, secret, managed, cert-manager",
        ),
        (
            "tls: {source: managed}",
            "installation.name: must name the server's Service",
        ),
        (
            "tls: {source: managed, managed: {caLifetime: 3m}}\ninstallation: {name: a}",
            "more than six times tls.settleTime (30s)",
        ),
        (
            "tls: {settleTime: 30}",
            "tls.settleTime: must be a duration such as 30s",
        ),
        ("tls: {clientCaFile: a}", "tls.clientCaFile: needs TLS"),
        ("tls: {}\nTLS: {}", "tls: is given twice"),
        ("tls: {}\ntls: {}", "line 2: duplicate"),
        ("a: 1\n---\nb: 2", "one YAML document"),
        (
            "proxy: {namespaceSelector: {matchLabel: {a: b}}}",
            "proxy.namespaceSelector: must be a label selector",
        ),
        (
            "proxy: {clusterNetworks: [10.0.0.1]}",
            "proxy.clusterNetworks: must list CIDRs",
        ),
        (
            "proxy: {httpProxy: 'http://me:hunter2/@proxy'}",
            "proxy.httpProxy: has one of / ? # \\ in its user or password",
        ),
        ("proxy:\n  httpProxy: \"http://me:hunter2@proxy\n", "line "),
    ] {
        let error = read(text, &[]).unwrap_err();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{text}: {error}"
        );
    }
}

#[test]
fn the_manual_lists_every_key() {
    let manual = std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/docs/reference/configuration.md"
    ))
    .unwrap();
    let sources = [
        include_str!("mod.rs"),
        include_str!("nvca.rs"),
        include_str!("proxy.rs"),
        include_str!("server.rs"),
        include_str!("tls.rs"),
    ];
    let is_key = |text: &&str| {
        let is_ours = |(section, _): (&str, _)| {
            OUR_SECTIONS.contains(&section) || ["agent", "cluster", "webhook"].contains(&section)
        };
        text.split_once('.').is_some_and(is_ours)
            && text.chars().all(|c| c.is_ascii_alphabetic() || c == '.')
    };
    let not_keys = ["tls.crt", "tls.key", "cluster.local"];
    let keys: Vec<_> = sources
        .iter()
        .flat_map(|source| source.split('"'))
        .filter(is_key)
        .filter(|key| !not_keys.contains(key))
        .collect();
    assert!(keys.len() > 40);
    keys.iter()
        .for_each(|key| assert!(manual.contains(&format!("`{key}`")), "{key}"));
}

#[test]
fn the_api_servers_address_is_listed_beside_its_range_and_no_ipv6_range_is_added() {
    let read = |proxy: serde_json::Value| {
        let env = Env::from([("KUBERNETES_SERVICE_HOST".into(), "10.96.0.1".into())]);
        Config::new(
            &serde_json::json!({"proxy": proxy, "installation": {"clusterDomain": "corp.local"}}),
            &env,
        )
        .unwrap()
    };
    let config = read(
        serde_json::json!({"source": "static", "httpProxy": "http://p", "clusterNetworks": "10.96.0.0/12"}),
    );
    assert_eq!(
        config.proxy.unwrap().always_direct.to_string(),
        ".corp.local,.svc,10.96.0.0/12,10.96.0.1,127.0.0.1,169.254.169.254,169.254.170.2,169.254.170.23,\
         ::1,byoo-otel-collector,fd00:ec2::23,fd00:ec2::254,localhost,metadata.google.internal"
    );
    assert!(config.warnings.is_empty());
    assert_has(
        &read(serde_json::json!({"source": "static", "httpProxy": "http://p"})).warnings[0],
        &["traffic between pods"],
    );
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn odd_files_and_quantities_are_handled(
        file in "((tls|agent|proxy|webhook|source|featureFlags|noProxy|settleTime): |[\\[\\]{},&*a1\"-]|\n {0,2}){0,12}",
        quantities in "-?[0-9]{0,22}\\.?[0-9]{0,12}(m|k|Gi|Ei|e-?[0-9])?,[0-9]{1,4}(n|Mi|E)?",
    ) {
        crate::fuzz::config(file.as_bytes());
        crate::fuzz::quantity(&quantities);
    }
}

#[test]
fn an_unknown_flag_or_attribute_gets_a_warning_with_the_nearest_name() {
    let text = "agent: {featureFlags: [HelmModelCaching, -GXCach]}\n\
                cluster: {attributes: [KataRuntimeIsolaton]}";
    let warnings = read(text, &[]).unwrap().warnings;
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert_has(
        &warnings[0],
        &["agent.featureFlags", "did you mean GXCache?"],
    );
    assert_has(
        &warnings[1],
        &["cluster.attributes", "did you mean KataRuntimeIsolation?"],
    );
}

#[test]
fn the_signs_of_a_newer_agent_are_noted() {
    use crate::policy::settings::Unfollowed::NodeCordonSignal;

    let signs = |text| read(text, &[]).unwrap().policy.nvca.unfollowed;
    assert_eq!(
        signs("agent: {featureFlags: [NodeCordonSignal]}"),
        [NodeCordonSignal]
    );
    assert_eq!(signs("agent: {featureFlags: [-NodeCordonSignal]}"), []);
}

#[test]
fn the_files_storage_class_counts_only_without_the_variable() {
    let storage = |env| {
        let file = "agent: {internalPersistentStorage: {storageClassName: fast}}";
        let nvca = read(file, env).unwrap().policy.nvca;
        (nvca.storage_class, nvca.storage_needs_metadata)
    };
    assert_eq!(storage(&[]), (Some("fast".into()), true));
    assert_eq!(storage(&[(STORAGE_VARIABLE, "e30=")]), (None, false));
}
