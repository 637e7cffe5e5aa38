//! On which line each field of a document stands, and which parts of its lines may be secret.

use std::collections::BTreeMap;

use serde_saphyr::granit_parser::{ScalarStyle, Span};

/// An outline takes about 80 bytes for each. Past these, a field's line is that of what holds it.
const MAX_NODES: usize = 1_000_000;
/// The values under these keys may be credentials. So may those under a key that is nearly one of a Secret's.
const SECRET_KEYS: [&str; 7] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "data",
    "stringData",
    "binaryData",
    "value",
    "args",
    "command",
];

/// Lines count from 0.
#[derive(Default)]
pub struct Outline {
    root: Node,
    /// For each line that has such a value: the number of characters before it.
    pub secret_from: BTreeMap<usize, usize>,
    /// Nothing is known of this line and those after it.
    pub unread_from: Option<usize>,
}

#[derive(Default)]
struct Node {
    /// Its key in a map. An item of a list has that of its field `name`, if any.
    key: Box<str>,
    line: usize,
    is_list: bool,
    children: Vec<Node>,
}

/// Makes an outline of what the loader reads.
#[derive(Default)]
pub(super) struct Recorder {
    outline: Outline,
    /// The value at hand, and all that hold it.
    open: Vec<Open>,
    nodes: usize,
    /// Of the latest event that was understood.
    line: usize,
}

struct Open {
    node: Node,
    is_secret: bool,
}

impl Outline {
    pub fn of(text: &str) -> Self {
        super::load::outline(text)
    }

    /// The line of the field at `path`, such as `spec.containers[0].image`, or else of the nearest that holds it.
    /// `start` is the object's own line, which tells an item of a list from the others.
    pub fn line_of(&self, start: usize, mut path: &str) -> usize {
        let items = self
            .root
            .children
            .iter()
            .find(|child| &*child.key == "items" && start > self.root.line);
        let item = items.and_then(|items| {
            items
                .children
                .get(items.children.partition_point(|item| item.line < start))
        });
        let mut node = item.unwrap_or(&self.root);
        while let Some((child, rest)) = node.step(path) {
            (node, path) = (child, rest.strip_prefix('.').unwrap_or(rest));
        }
        node.line.max(start)
    }
}

/// A finding about a misspelt key points right at its values.
fn is_secret_key(key: &str) -> bool {
    let lower = key.to_lowercase();
    let is_near = |known, edits| strsim::damerau_levenshtein(&lower, known) <= edits;
    SECRET_KEYS.contains(&key)
        || (key.len() < 16 && (is_near("data", 1) || is_near("stringdata", 3)))
}

/// No path names a longer key.
fn short(key: Option<&str>) -> Box<str> {
    key.filter(|key| key.len() <= 320)
        .unwrap_or_default()
        .into()
}

impl Node {
    /// The child that `path` begins with, and the rest of it. A key may have dots itself.
    fn step<'p>(&self, path: &'p str) -> Option<(&Self, &'p str)> {
        if let Some((inside, rest)) = path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let by_position = inside
                .parse()
                .ok()
                .filter(|_| self.is_list)
                .and_then(|index: usize| self.children.get(index));
            return Some((
                by_position.or(self
                    .children
                    .iter()
                    .find(|child| &*child.key == inside.trim_matches('"')))?,
                rest,
            ));
        }
        let fields = self
            .children
            .iter()
            .filter(|_| !self.is_list && !path.is_empty());
        let matching = fields.filter_map(|child| Some((child, path.strip_prefix(&*child.key)?)));
        matching
            .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
            .min_by_key(|(_, rest)| rest.len())
    }
}

impl Recorder {
    pub fn reach(&mut self, span: Span) {
        self.line = span.start.line().saturating_sub(1);
    }

    /// Begins a field at its key, or without a key an item or the document itself.
    pub fn enter(&mut self, key: Option<&str>) {
        let is_inside_secret = self.open.last().is_some_and(|owner| owner.is_secret);
        if let Some(owner) = self.open.last_mut() {
            owner.node.is_list = key.is_none();
        }
        self.open.push(Open {
            node: Node {
                key: short(key),
                line: self.line,
                ..Node::default()
            },
            is_secret: is_inside_secret || key.is_some_and(is_secret_key),
        });
    }

    /// Ends what was entered last. An item goes by `name`.
    pub fn leave(&mut self, name: Option<&str>) {
        let Some(Open { mut node, .. }) = self.open.pop() else {
            return;
        };
        if name.is_some() {
            node.key = short(name);
        }
        self.nodes += 1;
        match self.open.last_mut() {
            Some(owner) if self.nodes < MAX_NODES => owner.node.children.push(node),
            Some(_) => {}
            None => self.outline.root = node,
        }
    }

    /// An alias can put what an anchor names anywhere, so it is treated as secret.
    pub fn mark_anchored(&mut self) {
        if let Some(open) = self.open.last_mut() {
            open.is_secret = true;
        }
    }

    pub fn add_text(&mut self, span: Span, style: ScalarStyle) {
        if self.open.last().is_some_and(|open| open.is_secret) {
            self.hide(span, style);
        }
    }

    /// `is_whole` unless reading stopped early, as at a second document in a stream of JSON objects.
    pub fn finish(mut self, is_whole: bool) -> Outline {
        while !self.open.is_empty() {
            self.leave(None);
        }
        self.outline.unread_from = (!is_whole).then_some(self.line);
        self.outline
    }

    fn hide(&mut self, span: Span, style: ScalarStyle) {
        // A block of text ends at the start of the next field.
        let is_block = matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
        let ends_before_its_line = is_block && span.end.col() < span.start.col();
        let last = span.end.line().saturating_sub(ends_before_its_line.into());
        for line in span.start.line()..=last {
            let from = if line == span.start.line() {
                span.start.col()
            } else {
                0
            };
            self.outline
                .secret_from
                .entry(line.saturating_sub(1))
                .or_insert(from);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_leads_to_its_line_or_to_that_of_what_holds_it() {
        let text = "a:\n  b.c: 1\n  b: {c: 2}\n  list:\n  - name: x\n  - name: z\n    é: 1\n";
        let outline = Outline::of(text);
        let lines = [
            "",
            "a.b.c",
            "a[b.c]",
            "a.list[1].é",
            "a.list[z].none",
            "a.list[9]",
            "none",
        ]
        .map(|path| outline.line_of(0, path));
        assert_eq!(lines, [0, 1, 1, 6, 5, 3, 0]);
        assert_eq!(
            Outline::of("items:\n- a: 1\n- b: 1\n  a: 2\n").line_of(2, "a"),
            3
        );
    }
}
