//! Makes any answer of the API server readable, whatever a tenant has stored.
//!
//! The API server encodes most fields itself, but hands back the keys of `managedFields` byte for
//! byte and to any depth, beside dates that its writer chose. One such entry that our parsers
//! refuse would fail a whole page or watch, and with it every other tenant. So the entries are cut
//! out before anything parses them.

use std::borrow::Cow;

use memchr::memmem;
use serde::de::IgnoredAny;

/// Inside a string its quotes would be escaped, so this is always a key and the start of its list.
const MANAGED_FIELDS: &[u8] = br#""managedFields":["#;

/// Whether a client gets to see who wrote which field, and when.
#[derive(Clone, Copy, PartialEq)]
pub enum ManagedFields {
    Emptied,
    /// Only for objects that no tenant can write.
    Kept,
}

/// `answer` as UTF-8, and without the entries of any `managedFields` unless those are kept.
pub fn mend(answer: &[u8], managed_fields: ManagedFields) -> Vec<u8> {
    let answer = match managed_fields {
        ManagedFields::Emptied => empty_managed_fields(answer),
        ManagedFields::Kept => answer.to_vec(),
    };
    match String::from_utf8_lossy(&answer) {
        Cow::Borrowed(_) => answer,
        Cow::Owned(mended) => mended.into(),
    }
}

fn empty_managed_fields(mut rest: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(rest.len());
    while let Some(key) = memmem::find(rest, MANAGED_FIELDS) {
        let (before, list) = rest.split_at(key + MANAGED_FIELDS.len() - 1);
        // Skipping a value checks neither its depth nor the text of its strings.
        let mut values = serde_json::Deserializer::from_slice(list).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = values.next() else {
            break;
        };
        kept.extend_from_slice(before);
        kept.extend_from_slice(b"[]");
        rest = &list[values.byte_offset()..];
    }
    kept.extend_from_slice(rest);
    kept
}

/// A watch sends an event a line, in chunks that may end anywhere.
#[derive(Default)]
pub struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    /// The lines that `chunk` completes.
    pub fn complete(&mut self, chunk: &[u8]) -> Vec<u8> {
        let Some(last_break) = memchr::memrchr(b'\n', chunk) else {
            self.unfinished.extend_from_slice(chunk);
            return Vec::new();
        };
        let (end, next) = chunk.split_at(last_break + 1);
        let mut lines = std::mem::replace(&mut self.unfinished, next.to_vec());
        lines.extend_from_slice(end);
        lines
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    #[test]
    fn no_entry_of_managed_fields_keeps_an_object_from_being_read() {
        let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(5000), "}".repeat(5000));
        let entries = [
            b"\"fieldsV1\":{\"f:\xff\xfe\":{}}".to_vec(),
            br#""fieldsV1":{"f:\ud800]":{}}"#.to_vec(),
            format!(r#""fieldsV1":{deep}"#).into(),
            br#""time":"9999-12-31T23:59:59Z""#.to_vec(),
        ];
        for entry in entries {
            let after = br#"}]},"data":{"quoted":"\"managedFields\":[1]"}}"#;
            let stored = [br#"{"metadata":{"managedFields":[{"#, &*entry, after].concat();
            assert!(serde_json::from_slice::<ConfigMap>(&stored).is_err());
            let mended = mend(&stored, ManagedFields::Emptied);
            let read: ConfigMap = serde_json::from_slice(&mended).unwrap();
            assert_eq!(read.data.unwrap()["quoted"], r#""managedFields":[1]"#);
        }
    }

    #[test]
    fn a_line_is_held_back_until_it_is_whole() {
        let mut lines = Lines::default();
        assert_eq!(lines.complete(b"on"), b"");
        assert_eq!(lines.complete(b"e\ntwo\nthr"), b"one\ntwo\n");
        assert_eq!(lines.complete(b"ee\n"), b"three\n");
    }
}
