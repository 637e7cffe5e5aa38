//! What text becomes. `tests/e2e/check_charts.rs` holds the scalars against Helm's own reader.

use serde_json::json;

use super::*;

fn one(text: &str) -> Value {
    objects(text, Repeats::LastWins).unwrap().remove(0)
}

fn refusal(text: &str) -> String {
    objects(text, Repeats::LastWins).unwrap_err().to_string()
}

#[test]
fn a_byte_order_mark_picks_the_encoding() {
    let text = "\u{feff}a: é\r\n";
    let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [text.into(), little.clone(), big] {
        assert_eq!(decode(bytes).unwrap(), "a: é\r\n");
    }
    let unmarked = decode(little[2..].to_vec());
    assert!(matches!(unmarked, Err(FileError::Encoding(1))));
    let latin = decode(b"a: b\nc: \xe9".to_vec());
    assert!(matches!(latin, Err(FileError::Encoding(2))));
}

#[test]
fn every_kind_of_line_end_reads_alike() {
    for end in ["\n", "\r\n", "\r"] {
        let text = decode("a: |\n  b\n  c\n---\nd: e\n".replace('\n', end).into()).unwrap();
        let found = objects(&text, Repeats::Refuse).unwrap();
        assert_eq!(found, [json!({"a": "b\nc\n"}), json!({"d": "e"})]);
    }
}

#[test]
fn a_maps_own_keys_beat_merged_ones_and_the_first_merge_beats_the_second() {
    let value = one("a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {<<: [*a, *b], p: 3}");
    assert_eq!(value["c"], json!({"p": 3, "q": 1, "r": 2}));
}

#[test]
fn quotes_and_tags_decide_a_type() {
    let value = one("[!!str 1, '2', !!int '3', !!binary aGk=, !other 4]");
    assert_eq!(value, json!(["1", "2", 3, "hi", "4"]));
}

#[test]
fn json_reads_as_json() {
    let text = "{\n\t\"a\":\"\\ud83d\\ude00\\/\u{7f}\u{85}\",\n\t\"b\":\t[1.5e3,-0.5,null,{}]\n}";
    assert_eq!(one(text), serde_json::from_str::<Value>(text).unwrap());
}

#[test]
fn items_come_with_their_lines_and_only_a_list_is_taken_apart() {
    let lines = |text: &str| {
        let mut found = Vec::new();
        for document in chunks(text)[0].documents(Repeats::LastWins) {
            let document = document.unwrap();
            document
                .for_each_object(|line, object| found.push((line, object)))
                .unwrap();
        }
        json!(found)
    };
    let list = "items:\n- &a {k: 1}\n\n- *a\nkind: List\n";
    assert_eq!(lines(list), json!([[2, {"k": 1}], [4, {"k": 1}]]));
    let other = "items: [1]\nkind: Cart\n";
    assert_eq!(lines(other), json!([[1, {"items": [1], "kind": "Cart"}]]));
    let stream = "{\"k\": 1}\n\n{\"k\": 2}\n";
    assert_eq!(lines(stream), json!([[1, {"k": 1}], [3, {"k": 2}]]));
}

#[test]
fn json_and_aliases_are_held_to_the_same_depth() {
    let nested = |levels, inner: &str| "[".repeat(levels) + inner + &"]".repeat(levels);
    assert!(one(&format!("{{\"a\": {}}}", nested(63, ""))).is_object());
    for text in [
        format!("{{\"a\": {}}}", nested(64, "")),
        format!("a: &a {}\nb: {}", nested(40, ""), nested(40, "*a")),
    ] {
        assert!(refusal(&text).contains("nested more than 64"));
    }
}

#[test]
fn aliases_cannot_make_a_document_large() {
    let text = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(40));
    assert!(refusal(&text).contains("larger than 32 MiB"));
    assert!(refusal("a: &a [*a]").contains("its own anchor"));
}

#[test]
fn a_second_document_in_one_chunk_is_not_passed_over() {
    assert!(refusal("items: [1]\r---\r[2]").contains("a second document"));
}
