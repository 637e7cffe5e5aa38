//! What must hold for any input to the parsers that we wrote. The fuzzer and the property tests both call these.

use serde_json::Value as Json;

use crate::admission::Request;
use crate::config::{self, Config, Env};
use crate::facts::ClusterState;
use crate::json::{Document, SyntaxError, Value};
use crate::object::Quantity;
use crate::policy::ROUTES;
use crate::proxy::{NoProxy, ProxyUrl, Traffic};

/// We accept what `serde_json` accepts, and read the same values.
pub fn json(bytes: &[u8]) {
    fn agrees(ours: &Value, theirs: &Json) -> bool {
        match theirs {
            Json::Null => ours.is_absent(),
            Json::Bool(value) => !ours.is_absent() && ours.is_true() == Ok(*value),
            Json::Number(_) => {
                ours.number().and_then(|text| text.parse().ok()).as_ref() == Some(theirs)
            }
            Json::String(text) => ours
                .string()
                .is_ok_and(|ours| ours.as_deref() == Some(text)),
            Json::Array(items) => {
                let ours: Vec<_> = ours.items().into_iter().flatten().collect();
                ours.len() == items.len()
                    && ours
                        .iter()
                        .zip(items)
                        .all(|(ours, theirs)| agrees(ours, theirs))
            }
            Json::Object(fields) => {
                ours.members().is_ok_and(|members| {
                    members.len() == fields.values().filter(|value| !value.is_null()).count()
                }) && fields
                    .iter()
                    .all(|(key, theirs)| ours.get(key).is_ok_and(|ours| agrees(&ours, theirs)))
            }
        }
    }
    match (
        Document::from_bytes(bytes),
        serde_json::from_slice::<Json>(bytes),
    ) {
        (Ok(ours), Ok(theirs)) => assert!(agrees(&ours.root(), &theirs)),
        // We never convert a number that no rule reads.
        (Ok(_), Err(error)) => {
            assert!(error.to_string().contains("number out of range"), "{error}")
        }
        (Err(error), Ok(_)) => assert_eq!(error, SyntaxError::TooDeep),
        (Err(_), Err(_)) => {}
    }
}

/// Two quantities, either side of a comma, order as floating point says wherever that can tell.
pub fn quantity(text: &str) {
    let roughly = |text: &str| {
        let suffixes = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
            .into_iter()
            .zip((-3..).map(|power| 1e3_f64.powi(power)));
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]
            .into_iter()
            .zip((1..).map(|power| 1024_f64.powi(power)));
        suffixes.chain(binary).find_map(|(suffix, scale)| {
            Some(text.trim().strip_suffix(suffix)?.parse::<f64>().ok()? * scale)
        })
    };
    let (a, b) = text.split_once(',').unwrap_or((text, "1"));
    let (Ok(exact_a), Ok(exact_b)) = (a.parse::<Quantity>(), b.parse::<Quantity>()) else {
        return;
    };
    let a = roughly(a);
    let b = roughly(b);
    assert!(a.is_some() && b.is_some(), "we accept what is no number");
    if let Some((a, b)) = a
        .zip(b)
        .filter(|(a, b)| a.abs().max(b.abs()) < 1e28 && (a - b).abs() > 1e-8 + a.abs() * 1e-9)
    {
        assert_eq!(Some(exact_a.cmp(&exact_b)), a.partial_cmp(&b));
    }
}

/// A repaired list needs no more repair, and a URL never shows what stands before its last `@`.
pub fn no_proxy(text: &str) {
    let repaired = NoProxy::default().with(text).to_string();
    assert_eq!(NoProxy::default().with(&repaired).to_string(), repaired);
    assert!(
        repaired.is_empty()
            || repaired.split(',').all(|entry| !entry.is_empty()
                && entry.trim() == entry
                && !entry.starts_with("*."))
    );
    if let Ok(url) = ProxyUrl::parse(&format!("http://user:{text}@proxy.example"), Traffic::Http) {
        assert_eq!(
            format!("{url} {url:?}"),
            "http://***@proxy.example http://***@proxy.example"
        );
    }
}

/// Any file gives settings or a message.
pub fn config(bytes: &[u8]) {
    let file = crate::yaml::decode(bytes.to_vec())
        .ok()
        .and_then(|text| config::parse(&text).ok());
    if let Some(Err(error)) = file.map(|file| Config::new(&file, &Env::new())) {
        assert!(!error.key.is_empty() && !error.problem.is_empty());
    }
}

/// Every route answers any review with JSON, and its patch applies.
pub fn review(bytes: &[u8]) {
    static SETUP: std::sync::LazyLock<Option<(Config, ClusterState)>> = std::sync::LazyLock::new(
        || {
            let file = serde_json::json!({
                "agent": {"featureFlags": "BYOObservability,HelmAllowCPUNodes,-HelmResourceConstraints"},
                "cluster": {"attributes": "KataRuntimeIsolation,NVLinkOptimized,AccountIsolation"},
            });
            let config = Config::new(&file, &Env::new()).ok()?;
            let state = ClusterState::parse(
                include_str!("../examples/cluster-state.yaml"),
                &config.policy.nvca,
            )
            .ok()?;
            Some((config, state))
        },
    );
    assert!(SETUP.is_some());
    let (Some((config, state)), Ok(document), Ok(parsed)) = (
        &*SETUP,
        Document::from_bytes(bytes),
        serde_json::from_slice::<Json>(bytes),
    ) else {
        return;
    };
    let Ok(request) = Request::read(&document.root()) else {
        return;
    };
    let proxy = crate::proxy::Injection::Ready {
        no_proxy: NoProxy::default().with(".svc").into(),
        fingerprint: "f".into(),
        has_ca: true,
        foreign: Vec::new(),
    };
    let facts = crate::policy::Facts {
        proxy: crate::admission::Fact::Known(proxy),
        ..state.facts("sr-example")
    };
    for route in ROUTES {
        let verdict = route.decide(&request, &config.policy, &facts);
        assert!(serde_json::from_str::<Json>(&verdict.encode(&request)).is_ok());
        if let Ok(Some(patch)) = verdict.outcome {
            let patch = serde_json::from_str::<json_patch::Patch>(&patch);
            assert!(patch.is_ok_and(|patch| {
                json_patch::patch(&mut parsed["request"]["object"].clone(), &patch).is_ok()
            }));
        }
    }
}
