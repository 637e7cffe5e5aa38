//! An indexed text, and positions in it.

use std::borrow::Cow;

use super::Value;
use super::index::{Slot, SyntaxError, index};

/// A JSON text with its index.
#[derive(Debug)]
pub struct Document<'a> {
    text: Cow<'a, str>,
    slots: Vec<Slot>,
}

impl<'a> Document<'a> {
    pub fn parse(text: impl Into<Cow<'a, str>>) -> Result<Self, SyntaxError> {
        let text = text.into();
        let mut slots = index(&text)?;
        if matches!(text, Cow::Owned(_)) {
            // Owned documents are kept, one or more for each namespace.
            slots.shrink_to_fit();
        }
        Ok(Self { text, slots })
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, SyntaxError> {
        match std::str::from_utf8(bytes) {
            Ok(text) => Self::parse(text),
            Err(error) => Err(SyntaxError::Unexpected {
                expected: "UTF-8",
                at: error.valid_up_to(),
            }),
        }
    }

    /// The length of the text, in bytes.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    pub fn root(&self) -> Value<'_> {
        Span {
            document: self,
            at: 0,
        }
        .into()
    }
}

impl PartialEq for Document<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

/// One value of a document.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    document: &'a Document<'a>,
    pub(super) at: u32,
}

impl<'a> Span<'a> {
    /// The value as it was written. Never empty.
    pub(super) fn text(self) -> &'a str {
        let slot = self.slot();
        &self.document.text[slot.start as usize..slot.end as usize]
    }

    pub(super) fn first_byte(self) -> u8 {
        self.document.text.as_bytes()[self.slot().start as usize]
    }

    pub(super) fn count_values(self) -> usize {
        (self.slot().next() - self.at) as usize
    }

    pub(super) fn is(self, other: Self) -> bool {
        self.at == other.at && std::ptr::eq(self.document, other.document)
    }

    /// The content of a string.
    pub(super) fn string(self) -> Cow<'a, str> {
        let text = self.text();
        if self.slot().is_escaped() {
            // The index has checked every escape.
            Cow::Owned(serde_json::from_str(text).unwrap_or_default())
        } else {
            Cow::Borrowed(&text[1..text.len() - 1])
        }
    }

    /// The items of an array, or the keys and values of an object in turn.
    pub(super) fn children(self) -> Children<'a> {
        Children {
            next: Self {
                at: self.at + 1,
                ..self
            },
            end: self.slot().next(),
        }
    }

    pub(super) fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children();
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    /// Of repeated keys the last counts, as in Go. Every read comes through here, so it walks the slots directly.
    pub(super) fn member(self, name: &str) -> Option<Self> {
        let text = self.document.text.as_bytes();
        let slots = &self.document.slots[..self.slot().next() as usize];
        let mut at = self.at;
        let mut found = None;
        while let Some([key, value, ..]) = slots.get(at as usize + 1..) {
            let content = key.start as usize + 1..key.end as usize - 1;
            let matches = match key.is_escaped() {
                true => Self { at: at + 1, ..self }.string() == name,
                false => content.len() == name.len() && text[content].iter().eq(name.as_bytes()),
            };
            if matches {
                found = Some(Self { at: at + 2, ..self });
            }
            at = value.next() - 1;
        }
        found
    }

    /// The way from the root to here, as `spec.containers[0].env`. Worked out only for errors.
    pub(super) fn path(self) -> String {
        let holds_me = |span: &Self| (span.at..span.slot().next()).contains(&self.at);
        let mut here = Self { at: 0, ..self };
        let mut path = String::new();
        while here.at != self.at {
            let step = if here.first_byte() == b'{' {
                here.members()
                    .find(|(_, v)| holds_me(v))
                    .map(|(key, v)| (format!(".{}", key.string()), v))
            } else {
                here.children()
                    .enumerate()
                    .find(|(_, v)| holds_me(v))
                    .map(|(i, v)| (format!("[{i}]"), v))
            };
            let Some((name, child)) = step else { break };
            path.push_str(&name);
            here = child;
        }
        path.strip_prefix('.').unwrap_or(&path).to_owned()
    }

    fn slot(self) -> Slot {
        self.document.slots[self.at as usize]
    }
}

pub(super) struct Children<'a> {
    next: Span<'a>,
    end: u32,
}

impl<'a> Iterator for Children<'a> {
    type Item = Span<'a>;

    fn next(&mut self) -> Option<Span<'a>> {
        let child = (self.next.at < self.end).then_some(self.next)?;
        self.next.at = child.slot().next();
        Some(child)
    }
}
