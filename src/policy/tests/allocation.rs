//! Whatever a tenant sends, deciding on it takes a bounded amount of memory.

use allocation_counter::measure;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::testing::seeded;

const MIB: u64 = 1 << 20;

/// The items that cost most for their size once parsed. `#` stands for a number that differs.
fn tiny_items() -> impl Strategy<Value = String> {
    let nested = format!("{}0{}", r#"{"":"#.repeat(50), "}".repeat(50));
    let items = [
        "0",
        "{}",
        "\"#\"",
        r##"{"name":"#"}"##,
        r##"{"name":"#","valueFrom":{"":0}}"##,
        &nested,
    ];
    select(Vec::from(items.map(String::from)))
}

/// A list of `item`, or an object with it under each key, of about `size` bytes.
fn pile(item: &str, size: usize, as_object: bool) -> String {
    let mut text = String::from(if as_object { "{" } else { "[" });
    for number in 0.. {
        if as_object {
            text += &format!(r#""{number:x}":"#);
        }
        text += &item.replace('#', &format!("{number:x}"));
        if text.len() >= size {
            break;
        }
        text.push(',');
    }
    text + if as_object { "}" } else { "]" }
}

/// `object` as text, with `pile` at the place that `path` leads to. A `0` there is a list's item.
fn planted(mut object: Json, path: &str, pile: &str) -> String {
    let mut place = &mut object;
    for step in path.split('.') {
        if step == "0" && place.is_null() {
            *place = json!([{}]);
        }
        place = if step == "0" {
            &mut place[0]
        } else {
            &mut place[step]
        };
    }
    *place = json!("@pile");
    object.to_string().replace(r#""@pile""#, pile)
}

/// The most memory that any route takes for this review, on top of its body.
fn peak(case: &Case, body: &str) -> u64 {
    let settings = Config::new(&case.config, &case.env).unwrap().policy;
    let used = measure(|| {
        let Ok(document) = Document::parse(body) else {
            return;
        };
        let request = Request::read(&document.root()).unwrap();
        for route in ROUTES {
            let verdict = route.decide(&request, &settings, &case.facts);
            let answer = verdict.encode(&request);
            assert!(
                answer.len() - verdict.encoded_patch_size() < 128 << 10,
                "{}",
                route.path
            );
        }
    });
    used.bytes_max
}

fn review_of(case: &Case, object: &Json, path: &str, pile: &str) -> String {
    let review = serde_json::from_str(&case.review(object)).unwrap();
    planted(review, &format!("request.object.{path}"), pile)
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn metadata_takes_little_to_parse_and_no_more_than_its_weight_to_keep(
        item in tiny_items(),
        path in select(vec!["envVars", "envVars.0.valueFrom.x", "tolerations.0.x", "imagePullSecretNames", "labels", "new"]),
        size in select(vec![2_000, 40_000, 150_000, 1_000_000]),
        as_object: bool,
    ) {
        let text = planted(json!({}), path, &pile(&item, size, as_object));
        let mut parsed = None;
        let used = measure(|| parsed = Metadata::parse_text(&text).ok());
        prop_assert!(used.bytes_max < 16 * MIB, "{used:?}");
        prop_assert!(used.bytes_current as usize <= parsed.map_or(0, |metadata| metadata.weight), "{used:?}");
    }

    #[test]
    fn a_backend_takes_little_to_judge(
        item in tiny_items(),
        path in select(vec!["spec.x", "spec.overrides", "spec.featureGate.values", "spec.agentConfig.agentResources.limits"]),
        size in select(vec![20_000, 500_000]),
        as_object: bool,
    ) {
        let backend = json!({"apiVersion": "nvcf.nvidia.io/v1", "kind": "NVCFBackend"});
        let used = peak(&case(), &review_of(&case(), &backend, path, &pile(&item, size, as_object)));
        prop_assert!(used < 12 * MIB, "{used}");
    }

    /// The values of an object that rules edit are limited, so this bounds the largest one too.
    #[test]
    fn a_pod_takes_a_few_bytes_for_each_of_its_values(
        item in tiny_items(),
        path in select(vec![
            "metadata.labels", "spec.containers", "spec.containers.0.env", "spec.containers.0.ports",
            "spec.containers.0.resources.limits", "spec.tolerations", "spec.imagePullSecrets", "spec.volumes",
        ]),
        as_object: bool,
    ) {
        let metadata = json!({"labels": {"a": "b"}, "envVars": [{"name": "A"}], "imagePullSecretNames": ["s"]});
        let case = super::proxy::active(case().attributes("KataRuntimeIsolation").metadata(metadata), &[]);
        let pod = pod_of(json!([{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]));
        let body = review_of(&case, &pod, path, &pile(&item, 200_000, as_object));
        let values = Document::parse(&*body).unwrap().root().count_values() as u64;
        let used = peak(&case, &body);
        prop_assert!(used < 64 * values + 8 * MIB, "{used} for {values} values");
    }
}

#[test]
fn a_backend_past_the_limit_gets_a_short_denial_and_the_operator_a_warning() {
    let backend = json!({"apiVersion": "nvcf.nvidia.io/v1", "kind": "NVCFBackend", "spec": {"x": vec![0; 9000]}});
    case().rejects(
        "/validate-nvcfbackend",
        &backend,
        400,
        &["spec must be at most 1 MiB", "8192"],
    );
    let operator =
        json!({"userInfo": {"username": "system:serviceaccount:nvca-operator:nvca-operator"}});
    let decided = case()
        .request(operator)
        .decide("/validate-nvcfbackend", &backend);
    assert_eq!(decided.outcome, Ok(None));
    crate::testing::assert_has(&decided.warnings[0], &["8192"]);
}

#[test]
fn a_pod_with_too_many_values_is_denied_before_it_is_edited() {
    let crowded = pod_of(json!([{"args": vec![0; 1 << 19]}]));
    case().rejects(
        "/mutate-miniservice",
        &crowded,
        400,
        &["more than 524288 keys and values"],
    );
}
