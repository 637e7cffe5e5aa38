//! Writes values, and the RFC 6902 patch that leads from an input to its edited form.

use std::collections::HashMap;
use std::fmt::{self, Write};

use super::document::Span;
use super::value::{Array, Node, Object, Value};

/// The patch would pass its size limit.
#[derive(Debug, PartialEq)]
pub struct TooLarge;

/// The operations that turn `input`, an untouched object, into `edited`. `None` if the two are equal.
pub fn patch(input: &Value, edited: &Value, limit: usize) -> Result<Option<String>, TooLarge> {
    let mut writer = PatchWriter {
        out: String::with_capacity(1024),
        limit,
        path: String::new(),
    };
    writer.change(input, edited)?;
    Ok((!writer.out.is_empty()).then(|| writer.out + "]"))
}

/// Appends `text` as a JSON string.
pub fn quote(out: &mut String, text: &str) {
    out.push('"');
    // Without an early exit the compiler tests many bytes at once.
    if text.bytes().fold(true, |plain, byte| {
        plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\')
    }) {
        out.push_str(text);
    } else {
        for character in text.chars() {
            match character {
                '"' | '\\' => out.extend(['\\', character]),
                ..' ' => _ = write!(out, "\\u{:04x}", u32::from(character)),
                _ => out.push(character),
            }
        }
    }
    out.push('"');
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut writer = PatchWriter {
            out: String::new(),
            limit: usize::MAX,
            path: String::new(),
        };
        writer.value(self).map_err(|_| fmt::Error)?;
        f.write_str(&writer.out)
    }
}

struct PatchWriter {
    out: String,
    limit: usize,
    /// The JSON pointer of the value at hand.
    path: String,
}

type Written = Result<(), TooLarge>;

impl PatchWriter {
    fn change(&mut self, old: &Value, new: &Value) -> Written {
        let edits_old = |base: Option<Span>| {
            base.zip(old.origin())
                .is_some_and(|(base, old)| base.is(old))
        };
        match &new.0 {
            Node::Object(object) if edits_old(object.base) => self.object_changes(object),
            Node::Array(array) if edits_old(array.base) => self.array_changes(array),
            _ if old == new => Ok(()),
            Node::Absent => self.operation("remove", None),
            _ => self.operation(if old.is_absent() { "add" } else { "replace" }, Some(new)),
        }
    }

    fn object_changes(&mut self, Object { base, edits }: &Object) -> Written {
        // A search for each of many edits would be quadratic.
        let by_key: Option<HashMap<_, _>> = base
            .filter(|_| edits.len() > 16)
            .map(|base| base.members().map(|(k, v)| (k.string(), v)).collect());
        let parent = self.path.len();
        for (key, new) in edits {
            let old = match &by_key {
                Some(by_key) => by_key.get(key).copied(),
                None => base.and_then(|base| base.member(key)),
            };
            self.path.push('/');
            if key.contains(['~', '/']) {
                self.path
                    .push_str(&key.replace('~', "~0").replace('/', "~1"));
            } else {
                self.path.push_str(key);
            }
            self.change(&old.map(Value::from).unwrap_or_default(), new)?;
            self.path.truncate(parent);
        }
        Ok(())
    }

    /// Items that kept their order stay and are patched inside; all others are removed or added whole.
    fn array_changes(&mut self, Array { base, items }: &Array) -> Written {
        let old: Vec<Span> = base.iter().flat_map(|base| base.children()).collect();
        let mut rest = old.as_slice();
        let parent = self.path.len();
        for position in 0..=items.len() {
            let item = items.get(position);
            let kept = item
                .and_then(Value::origin)
                .and_then(|origin| match rest.first() {
                    Some(next) if next.is(origin) => Some(0),
                    _ => rest
                        .binary_search_by_key(&origin.at, |span| span.at)
                        .ok()
                        .filter(|i| rest[*i].is(origin)),
                });
            // A null has no origin to be known by.
            let kept = kept.or_else(|| {
                (item?.is_absent() && Value::from(*rest.first()?).is_absent()).then_some(0)
            });
            if kept == Some(0) && item.is_some_and(|item| matches!(item.0, Node::Input(_))) {
                rest = &rest[1..];
                continue;
            }
            self.path
                .extend(["/", itoa::Buffer::new().format(position)]);
            match (item, kept) {
                (Some(item), Some(skipped)) => {
                    (0..skipped).try_for_each(|_| self.operation("remove", None))?;
                    self.change(&rest[skipped].into(), item)?;
                    rest = &rest[skipped + 1..];
                }
                (Some(item), None) => self.operation("add", Some(item))?,
                (None, _) => rest
                    .iter()
                    .try_for_each(|_| self.operation("remove", None))?,
            }
            self.path.truncate(parent);
        }
        Ok(())
    }

    fn operation(&mut self, name: &str, value: Option<&Value>) -> Written {
        self.out.push(if self.out.is_empty() { '[' } else { ',' });
        self.out.extend([r#"{"op":""#, name, r#"","path":"#]);
        quote(&mut self.out, &self.path);
        if let Some(value) = value {
            self.out.push_str(r#","value":"#);
            self.value(value)?;
        }
        self.out.push('}');
        self.within_limit()
    }

    fn value(&mut self, value: &Value) -> Written {
        match &value.0 {
            Node::Absent => self.out.push_str("null"),
            Node::Input(span) => self.out.push_str(span.text()),
            Node::Bool(value) => self.out.push_str(if *value { "true" } else { "false" }),
            Node::Int(number) => _ = write!(self.out, "{number}"),
            Node::Str(text) => quote(&mut self.out, text),
            Node::Array(array) => {
                self.out.push('[');
                for item in &array.items {
                    self.comma_unless('[');
                    self.value(item)?;
                }
                self.out.push(']');
            }
            Node::Object(object) => {
                self.out.push('{');
                for (key, value) in object.base.into_iter().flat_map(Span::members) {
                    let key = key.string();
                    if object
                        .edits
                        .binary_search_by(|edit| edit.0.cmp(&key))
                        .is_err()
                    {
                        self.member(&key, &value.into())?;
                    }
                }
                for (key, value) in object.edits.iter().filter(|(_, value)| !value.is_absent()) {
                    self.member(key, value)?;
                }
                self.out.push('}');
            }
        }
        self.within_limit()
    }

    fn member(&mut self, key: &str, value: &Value) -> Written {
        self.comma_unless('{');
        quote(&mut self.out, key);
        self.out.push(':');
        self.value(value)
    }

    fn comma_unless(&mut self, opening: char) {
        if !self.out.ends_with(opening) {
            self.out.push(',');
        }
    }

    fn within_limit(&self) -> Written {
        if self.out.len() > self.limit {
            Err(TooLarge)
        } else {
            Ok(())
        }
    }
}
