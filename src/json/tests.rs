use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;
use crate::testing::seeded;

/// Few and awkward, so that they repeat, need escaping in a pointer, and are spelled in two ways.
const KEYS: [(&str, &str); 7] = [
    ("a", r#""a""#),
    ("a", r#""\u0061""#),
    ("b/c", r#""b\/c""#),
    ("~", r#""~""#),
    ("", r#""""#),
    ("😀", r#""\ud83d\ude00""#),
    ("\"\n", r#""\"\n""#),
];

fn text() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        prop::sample::select(vec![
            "null", "true", "false", "0", "-1.5e3", "12", "{}", "[ ]"
        ])
        .prop_map(String::from),
        "\\PC{0,12}".prop_map(|text| json!(text).to_string()),
    ];
    leaf.prop_recursive(4, 40, 5, |inner| {
        let member = (0..KEYS.len(), inner.clone())
            .prop_map(|(key, value)| format!("{} :\t{value}", KEYS[key].1));
        prop_oneof![
            prop::collection::vec(inner, 0..5).prop_map(|items| format!("[{}]", items.join(",\n"))),
            prop::collection::vec(member, 0..5)
                .prop_map(|members| format!("{{{}}}", members.join(", "))),
        ]
    })
}

/// Makes the same edit to both. `steps` picks a place, and then what to do there.
fn edit<'a>(ours: &mut Value<'a>, theirs: &mut Json, steps: &[usize], new: &(Value<'a>, Json)) {
    let [step, rest @ ..] = steps else { return };
    let key = KEYS[step % KEYS.len()].0;
    let what = step / KEYS.len() % 5;
    match theirs {
        Json::Object(fields) => {
            match fields
                .get_mut(key)
                .filter(|child| (child.is_object() || child.is_array()) && !rest.is_empty())
            {
                Some(child) => ours
                    .edit(&[key], |ours| {
                        edit(ours, child, rest, new);
                        Ok::<_, Mismatch>(())
                    })
                    .unwrap(),
                None if what == 0 => _ = (ours.remove(key).unwrap(), fields.remove(key)),
                None => {
                    _ = (
                        ours.set(key, new.0.clone()).unwrap(),
                        fields.insert(key.into(), new.1.clone()),
                    )
                }
            }
        }
        Json::Array(items) if items.is_empty() || what == 0 => {
            _ = (ours.push(new.0.clone()).unwrap(), items.push(new.1.clone()))
        }
        Json::Array(items) => {
            let list = ours.list().unwrap();
            let at = step % items.len();
            match what {
                _ if !rest.is_empty() && (items[at].is_object() || items[at].is_array()) => {
                    edit(&mut list[at], &mut items[at], rest, new)
                }
                1 => _ = (list.remove(at), items.remove(at)),
                2 => {
                    _ = (
                        list.insert(at, new.0.clone()),
                        items.insert(at, new.1.clone()),
                    )
                }
                3 => _ = (list.swap(0, at), items.swap(0, at)),
                _ => {
                    _ = (
                        ours.put(Some(at), new.0.clone()).unwrap(),
                        items[at] = new.1.clone(),
                    )
                }
            }
        }
        _ => {}
    }
}

/// To us, as to Kubernetes, a null field is an absent one.
fn without_nulls(value: Json) -> Json {
    match value {
        Json::Object(fields) => fields
            .into_iter()
            .filter(|(_, v)| !v.is_null())
            .map(|(k, v)| (k, without_nulls(v)))
            .collect(),
        Json::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_patch_applied_equals_the_same_edits_on_a_serde_value(
        parts in [text(), text(), text()],
        edits in prop::collection::vec((prop::collection::vec(0..1000_usize, 1..5), text()), 0..8),
    ) {
        let source = format!(r#"{{"a":{},"b/c":{},"~":{}}}"#, parts[0], parts[1], parts[2]);
        let document = Document::parse(&*source).unwrap();
        let original = source.parse::<Json>().unwrap();
        let values = edits.iter().map(|(_, value)| Document::parse(&**value).unwrap());
        let values = Vec::from_iter(values);
        let mut ours = document.root();
        let mut theirs = original.clone();
        for ((steps, text), value) in edits.iter().zip(&values) {
            edit(&mut ours, &mut theirs, steps, &(value.root(), text.parse().unwrap()));
        }
        let operations = patch(&document.root(), &ours, usize::MAX).unwrap();
        let operations = operations.as_deref().unwrap_or("[]");
        let operations: json_patch::Patch = serde_json::from_str(operations).unwrap();
        let mut patched = original.clone();
        json_patch::patch(&mut patched, &operations).unwrap();
        prop_assert_eq!(without_nulls(patched), without_nulls(theirs.clone()));
        prop_assert_eq!(without_nulls(ours.to_string().parse().unwrap()), without_nulls(theirs));
    }

    #[test]
    fn the_index_agrees_with_serde_json_on_whole_and_damaged_text(
        text in text(),
        at: prop::sample::Index,
        byte: u8,
    ) {
        let mut bytes = text.clone().into_bytes();
        let at = at.index(text.len());
        crate::fuzz::json(&bytes);
        crate::fuzz::json(&bytes[..at]);
        bytes[at] = byte;
        crate::fuzz::json(&bytes);
    }
}

/// Strings are scanned in chunks, and what is left of them byte by byte.
#[test]
fn every_character_is_read_alike_at_every_place_in_a_string() {
    for character in '\0'..='\u{ff}' {
        for before in 0..40 {
            let text = format!(
                r#""{}{character}{}""#,
                "n".repeat(before),
                "n".repeat(40 - before)
            );
            let document = Document::parse(&*text).ok();
            let ours = document
                .as_ref()
                .map(|document| document.root().string().unwrap().unwrap());
            let theirs = serde_json::from_str::<String>(&text).ok();
            assert_eq!(ours.as_deref(), theirs.as_deref(), "{text:?}");
        }
    }
}

#[test]
fn bad_escapes_and_numbers_are_refused() {
    for text in [
        r#""\ud800""#,
        r#""\udc00\ud800""#,
        r#""\u+123""#,
        r#""\x""#,
        "\"\t\"",
        "01",
        "1.",
        "-",
        "1e",
        "[1,]",
        r#"{"a":1,}"#,
        "nul",
        "\0",
    ] {
        assert!(Document::parse(text).is_err(), "{text}");
    }
}

#[test]
fn writing_an_equal_value_or_nothing_gives_no_patch() {
    let document = Document::parse(r#"{"a": {"x": "\u0031", "y": [1, true]}, "n": null}"#).unwrap();
    let mut value = document.root();
    value
        .set(
            "a",
            object([("y", array([1.into(), true.into()])), ("x", "1".into())]),
        )
        .unwrap();
    value
        .edit(&["n", "deeper"], |absent| absent.remove("gone"))
        .unwrap();
    assert_eq!(patch(&document.root(), &value, usize::MAX), Ok(None));
}

#[test]
fn a_patch_touches_only_what_changed_and_has_a_limit() {
    let document =
        Document::parse(r#"{"list": [{"n": 1}, {"n": 2}, {"n": 3, "unknown": 1.50}]}"#).unwrap();
    let mut value = document.root();
    value
        .edit(&["list"], |list| {
            list.list()?[2].set("a/~b", true)?;
            list.retain(|item| Ok(item.get("n")?.integer()? != Some(1)))
        })
        .unwrap();
    let expected =
        r#"[{"op":"remove","path":"/list/0"},{"op":"add","path":"/list/1/a~1~0b","value":true}]"#;
    assert_eq!(
        patch(&document.root(), &value, usize::MAX)
            .unwrap()
            .unwrap(),
        expected
    );
    assert_eq!(patch(&document.root(), &value, 40), Err(TooLarge));
}

#[test]
fn a_wrong_type_is_named_by_its_path() {
    let document = Document::parse(r#"{"a": [0, {"b": {"c": 5}}]}"#).unwrap();
    let item = document
        .root()
        .get("a")
        .unwrap()
        .items()
        .unwrap()
        .nth(1)
        .unwrap();
    assert_eq!(
        item.get("b").unwrap().text("c").unwrap_err().to_string(),
        "a[1].b.c must be a string"
    );
}
