//! On which line each field of a document stands, and which parts of its lines may be secret.

use std::collections::BTreeMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span, StrInput};

/// An outline takes about 80 bytes for each. Past these, a field's line is that of what holds it.
const MAX_NODES: usize = 1_000_000;
const MAX_DEPTH: usize = 64;
/// The values under these keys may be credentials.
const SECRET_KEYS: [&str; 6] = [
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

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    outline: Outline,
    nodes: usize,
    line: usize,
}

impl Outline {
    pub fn of(text: &str) -> Self {
        let mut reader = Reader {
            parser: Parser::new_from_str(text),
            outline: Self::default(),
            nodes: 0,
            line: 0,
        };
        let mut root = Node::default();
        if let Some((event, span)) = reader.next() {
            reader.fill(&mut root, event, span, false, 0);
        }
        // Another document may follow, as in a stream of JSON objects.
        if reader.next().is_some() {
            reader.outline.unread_from.get_or_insert(reader.line);
        }
        Self {
            root,
            ..reader.outline
        }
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

impl<'a> Reader<'a> {
    /// The next event that begins or ends a value. `None` at the end, or where reading stops.
    fn next(&mut self) -> Option<(Event<'a>, Span)> {
        while self.outline.unread_from.is_none() {
            match self.parser.next_event()? {
                Ok((Event::StreamEnd, _)) => return None,
                Ok((event, span)) if self.nodes < MAX_NODES => {
                    if event.is_node() || matches!(event, Event::SequenceEnd | Event::MappingEnd) {
                        self.line = span.start.line().saturating_sub(1);
                        return Some((event, span));
                    }
                }
                _ => self.outline.unread_from = Some(self.line),
            }
        }
        None
    }

    /// Reads the value that begins with `event`. Returns it if it is a short text.
    fn fill(
        &mut self,
        node: &mut Node,
        event: Event<'a>,
        span: Span,
        is_secret: bool,
        depth: usize,
    ) -> Option<Box<str>> {
        self.nodes += 1;
        if depth == 0 {
            node.line = self.line;
        }
        match event {
            _ if depth > MAX_DEPTH => self.outline.unread_from = Some(self.line),
            Event::Scalar(text, style, anchor, _) => {
                // An alias can put what an anchor names anywhere.
                if (is_secret || anchor != 0) && !text.is_empty() {
                    self.hide(span, style);
                }
                return (text.len() <= 320).then(|| text.into());
            }
            Event::SequenceStart(_, anchor, _) => {
                node.is_list = true;
                while let Some((event, span)) = self.next().filter(|(event, _)| event.is_node()) {
                    let mut item = Node {
                        line: self.line,
                        ..Node::default()
                    };
                    item.key = self
                        .fill(&mut item, event, span, is_secret || anchor != 0, depth + 1)
                        .unwrap_or_default();
                    node.children.push(item);
                }
            }
            Event::MappingStart(_, anchor, _) => {
                return self.fill_map(node, is_secret || anchor != 0, depth);
            }
            _ => {}
        }
        None
    }

    /// Returns the text of its field `name`.
    fn fill_map(&mut self, node: &mut Node, is_secret: bool, depth: usize) -> Option<Box<str>> {
        let mut name = None;
        while let Some((event, span)) = self.next().filter(|(event, _)| event.is_node()) {
            let mut field = Node {
                line: self.line,
                ..Node::default()
            };
            field.key = self
                .fill(&mut Node::default(), event, span, false, depth + 1)
                .unwrap_or_default();
            let (event, span) = self.next()?;
            let is_secret = is_secret || SECRET_KEYS.contains(&&*field.key);
            let text = self.fill(&mut field, event, span, is_secret, depth + 1);
            if &*field.key == "name" {
                name = text;
            }
            node.children.push(field);
        }
        name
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
        let text = "a:\n  b.c: 1\n  b: {c: 2}\n  list:\n  - name: x\n  - name: y\n    é: 1\n";
        let outline = Outline::of(text);
        let lines = [
            "",
            "a.b.c",
            "a[b.c]",
            "a.list[1].é",
            "a.list[y].none",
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
