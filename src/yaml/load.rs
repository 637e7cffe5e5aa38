//! Builds one document from the parser's events, within limits on its size, depth and aliases.
//!
//! A tree of values takes up to a hundred times the memory of its text. So what may be large and is
//! needed only later, a list's items and what anchors name, waits as compact JSON.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, Span, StrInput, Tag};

use super::outline::{Outline, Recorder};
use super::{Repeats, SyntaxError, flatten, is_list, scalar};

/// Largest document, before and after its aliases are expanded.
const MAX_BYTES: usize = 32 << 20;
const MAX_DEPTH: usize = 64;
const MAX_VALUES: usize = 4_000_000;
/// Most values that are held as a tree at once: those of a document, or of one item of a list.
const MAX_IN_TREE: usize = 300_000;
/// Most values that aliases may expand to in one document.
const MAX_ALIASED: usize = 200_000;

/// The parser's number for a node without an anchor.
const NO_ANCHOR: usize = 0;

type Result<T> = std::result::Result<T, SyntaxError>;

pub struct Document {
    line: usize,
    /// Its `items` is empty while `items` below has them.
    root: Value,
    items: Vec<Item>,
    values: usize,
}

struct Item {
    line: usize,
    json: String,
}

impl Document {
    pub fn into_value(mut self) -> Result<Value> {
        if self.values > MAX_IN_TREE {
            let message = format!("the document has over {MAX_IN_TREE} values; split it");
            return Err(SyntaxError {
                line: self.line,
                message,
            });
        }
        if !self.items.is_empty() {
            self.root["items"] = self.items.iter().map(|item| unpack(&item.json)).collect();
        }
        Ok(self.root)
    }

    /// Hands over the document, or each item if it is a `kind: List`, with its line.
    pub fn for_each_object(self, mut visit: impl FnMut(usize, Value)) -> Result<()> {
        let mut visit_all = |line, value| {
            for object in flatten(value) {
                visit(line, object);
            }
        };
        if self.items.is_empty() || !is_list(&self.root) {
            visit_all(self.line, self.into_value()?);
            return Ok(());
        }
        for item in self.items {
            visit_all(item.line, unpack(&item.json));
        }
        Ok(())
    }
}

/// Reads back what a value was written as, which cannot fail within [`MAX_DEPTH`].
fn unpack(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}

pub fn load(text: &str, first_line: usize, repeats: Repeats) -> Result<Document> {
    Loader::new(text, first_line, repeats).document()
}

/// Reads the text for its lines alone. A text with a fault has an outline up to that fault.
pub fn outline(text: &str) -> Outline {
    let mut loader = Loader::new(text, 1, Repeats::LastWins);
    loader.recorder = Some(Recorder::default());
    let is_whole = loader.document().is_ok();
    loader.recorder.unwrap_or_default().finish(is_whole)
}

struct Anchor {
    json: String,
    values: usize,
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    repeats: Repeats,
    first_line: usize,
    /// Of the latest event.
    line: usize,
    anchors: HashMap<usize, Anchor>,
    items: Vec<Item>,
    values: usize,
    values_set_aside: usize,
    aliased_values: usize,
    bytes: usize,
    anchored_bytes: usize,
    /// Only a document with a finding needs an outline.
    recorder: Option<Recorder>,
    span: Span,
}

impl<'a> Loader<'a> {
    fn new(text: &'a str, first_line: usize, repeats: Repeats) -> Self {
        let mut options = granit_parser::Options::default();
        options.set_emit_comments(false);
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            repeats,
            first_line,
            line: first_line,
            anchors: HashMap::new(),
            items: Vec::new(),
            values: 0,
            values_set_aside: 0,
            aliased_values: 0,
            bytes: text.len(),
            anchored_bytes: 0,
            recorder: None,
            span: Span::default(),
        }
    }

    fn record(&mut self, note: impl FnOnce(&mut Recorder)) {
        if let Some(recorder) = &mut self.recorder {
            note(recorder);
        }
    }

    fn document(&mut self) -> Result<Document> {
        self.check_limits()?;
        let mut line = self.first_line;
        let mut root = Value::Null;
        loop {
            match self.next()? {
                Event::StreamEnd => break,
                event if event.is_node() && self.values > 0 => {
                    return Err(self.error("a second document must begin on a line of its own"));
                }
                event if event.is_node() => {
                    line = self.line;
                    root = self.item(event, 0)?;
                }
                _ => {}
            }
        }
        Ok(Document {
            line,
            root,
            items: std::mem::take(&mut self.items),
            values: self.values,
        })
    }

    fn next(&mut self) -> Result<Event<'a>> {
        let Some(next) = self.parser.next_event() else {
            return Err(self.error("the document ends too early"));
        };
        let marker = match &next {
            Ok((_, span)) => span.start,
            Err(error) => *error.marker(),
        };
        self.line = self.first_line + marker.line().saturating_sub(1);

        let (event, span) = next.map_err(|error| self.error(error.info()))?;
        self.span = span;
        self.record(|recorder| recorder.reach(span));
        Ok(event)
    }

    /// A value that has no key: an item of a list, or the document.
    fn item(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        self.record(|recorder| recorder.enter(None));
        let value = self.value(event, depth)?;
        self.record(|recorder| recorder.leave(value.as_str().or(value["name"].as_str())));
        Ok(value)
    }

    /// Like [`Self::node`], for what is no key, and so may be secret.
    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        let span = self.span;
        self.record(|recorder| {
            if event.anchor_id().is_some() {
                recorder.mark_anchored();
            }
            if let Event::Scalar(text, style, ..) = &event
                && !text.is_empty()
            {
                recorder.add_text(span, *style);
            }
        });
        self.node(event, depth)
    }

    /// The value that begins with `event`, inside `depth` lists and maps.
    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        let values_before = self.values;
        self.values += 1;
        self.check_limits()?;
        let (value, anchor) = match event {
            Event::Alias(anchor) => return self.alias(anchor, depth),
            Event::Scalar(text, style, anchor, tag) => {
                (self.scalar(&text, style, tag.as_deref())?, anchor)
            }
            Event::SequenceStart(_, anchor, _) => (self.sequence(depth + 1)?, anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping(depth + 1)?, anchor),
            _ => return Err(self.error("a value is missing")),
        };
        if anchor != NO_ANCHOR {
            let json = value.to_string();
            let values = self.values - values_before;
            self.anchored_bytes += json.len();
            self.anchors.insert(anchor, Anchor { json, values });
        }
        Ok(value)
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value> {
        let Some(anchor) = self.anchors.get(&anchor) else {
            return Err(self.error("an alias stands inside its own anchor"));
        };
        self.values += anchor.values;
        self.aliased_values += anchor.values;
        self.bytes += anchor.json.len();
        self.check_limits()?;
        let value = unpack(&anchor.json);
        self.check_depth(depth + height(&value))?;
        Ok(value)
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value> {
        let is_text = match tag {
            None => style != ScalarStyle::Plain,
            Some(tag) if tag.parts() == ("tag:yaml.org,2002:", "binary") => {
                let bytes = STANDARD.decode(text.split_whitespace().collect::<String>());
                let bytes = bytes.map_err(|_| self.error("a !!binary value is not base64"))?;
                return Ok(String::from_utf8_lossy(&bytes).into());
            }
            Some(tag) => !matches!(tag.core_suffix(), Some("bool" | "float" | "int" | "null")),
        };
        if is_text {
            return Ok(text.into());
        }
        if scalar::is_not_finite(text) {
            return Err(self.error("Kubernetes has no such number; put it in quotes"));
        }
        Ok(scalar::resolve(text))
    }

    fn sequence(&mut self, depth: usize) -> Result<Value> {
        self.check_depth(depth)?;
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.item(event, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value> {
        self.check_depth(depth)?;
        let mut fields = Map::new();
        let mut merged = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => break,
                Event::Scalar(key, ScalarStyle::Plain, ..) if key == "<<" => {
                    self.record(|recorder| recorder.enter(Some(&key)));
                    self.merge(&mut merged, depth)?;
                    self.record(|recorder| recorder.leave(None));
                    continue;
                }
                event => self.key(event, depth)?,
            };
            if self.repeats == Repeats::Refuse && fields.contains_key(&key) {
                return Err(self.error("duplicate key; keep one of the two"));
            }
            self.record(|recorder| recorder.enter(Some(&key)));
            let value = self.field(&key, depth)?;
            self.record(|recorder| recorder.leave(None));
            fields.insert(key, value);
        }
        for (key, value) in merged {
            fields.entry(key).or_insert(value);
        }
        Ok(fields.into())
    }

    fn key(&mut self, event: Event<'a>, depth: usize) -> Result<String> {
        match self.node(event, depth)? {
            Value::String(key) => Ok(key),
            Value::Array(_) | Value::Object(_) => Err(self.error("a key must be a single value")),
            other => Ok(other.to_string()),
        }
    }

    /// The value after a key. The document's own `items` are set aside.
    fn field(&mut self, key: &str, depth: usize) -> Result<Value> {
        let event = self.next()?;
        if depth > 1 || key != "items" {
            return self.value(event, depth);
        }
        self.items.clear();
        if !matches!(event, Event::SequenceStart(_, NO_ANCHOR, _)) {
            return self.value(event, depth);
        }
        loop {
            let event = self.next()?;
            if matches!(event, Event::SequenceEnd) {
                return Ok(Value::Array(Vec::new()));
            }
            let line = self.line;
            let values_before = self.values;
            let json = self.item(event, depth + 1)?.to_string();
            self.values_set_aside += self.values - values_before;
            self.items.push(Item { line, json });
        }
    }

    /// Reads the map, or the list of maps, after `<<`. The first to have a key gives its value.
    fn merge(&mut self, merged: &mut Map<String, Value>, depth: usize) -> Result<()> {
        let event = self.next()?;
        let sources = match self.value(event, depth)? {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        for source in sources {
            let Value::Object(fields) = source else {
                return Err(self.error("<< takes a map or a list of maps"));
            };
            for (key, value) in fields {
                merged.entry(key).or_insert(value);
            }
        }
        Ok(())
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        if depth <= MAX_DEPTH {
            return Ok(());
        }
        Err(self.error(format!(
            "the document is nested more than {MAX_DEPTH} levels deep"
        )))
    }

    fn check_limits(&self) -> Result<()> {
        let excess = if self.aliased_values > MAX_ALIASED {
            format!("has aliases that expand to over {MAX_ALIASED} values")
        } else if self.values - self.values_set_aside > MAX_IN_TREE {
            format!("has an object of over {MAX_IN_TREE} values")
        } else if self.values > MAX_VALUES {
            format!("has over {MAX_VALUES} values")
        } else if self.bytes.max(self.anchored_bytes) > MAX_BYTES {
            format!("is larger than {} MiB", MAX_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(self.error(format!("the document {excess}; split it")))
    }

    fn error(&self, message: impl Into<String>) -> SyntaxError {
        SyntaxError {
            line: self.line,
            message: message.into(),
        }
    }
}

/// How many lists and maps lie inside each other.
fn height(value: &Value) -> usize {
    let below = match value {
        Value::Array(items) => items.iter().map(height).max(),
        Value::Object(fields) => fields.values().map(height).max(),
        _ => return 0,
    };
    1 + below.unwrap_or(0)
}
