//! Reads YAML and JSON files as people save them, one document at a time.

use std::io::Read;
use std::path::Path;

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// Largest file that is read.
pub const MAX_FILE: usize = 64 << 20;
/// Largest document, before and after its aliases are expanded.
const MAX_DOCUMENT: usize = 32 << 20;
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 4_000_000;
/// Most parser events that aliases may expand to in one document.
const MAX_ALIASED: usize = 200_000;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("is larger than {} MiB; split it", MAX_FILE >> 20)]
    TooLarge,
    #[error("is not UTF-8 or UTF-16 text (line {0}); save it as UTF-8")]
    Encoding(usize),
}

/// A document that does not parse. It never quotes the file, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}

/// What a key that is given twice means.
#[derive(Clone, Copy)]
pub enum Repeats {
    Refuse,
    /// As for Helm, whose templates often repeat a label.
    LastWins,
}

/// The text between two `---` lines.
pub struct Chunk<'a> {
    text: &'a str,
    first_line: usize,
}

pub fn read_file(path: &Path) -> Result<String, FileError> {
    read(std::fs::File::open(path)?)
}

/// As [`read_file`], with the path in the message.
pub fn read_named(path: &Path) -> anyhow::Result<String> {
    read_file(path).map_err(|error| anyhow::anyhow!("{} {error}", path.display()))
}

pub fn read(source: impl Read) -> Result<String, FileError> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE {
        return Err(FileError::TooLarge);
    }
    decode(bytes)
}

/// UTF-8 or UTF-16, with or without a byte order mark, as text with Unix line ends.
pub fn decode(bytes: Vec<u8>) -> Result<String, FileError> {
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..0x80, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            FileError::Encoding(1 + valid.iter().filter(|byte| **byte == b'\n').count())
        })?,
    };
    // Files that were joined with `cat` have a mark at the start of each part.
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace("\n\u{feff}", "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, FileError> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    let whole = char::decode_utf16(pairs.iter().copied().map(unit))
        .try_for_each(|c| c.map(|c| text.push(c)));
    if whole.is_ok() && odd_byte.is_empty() {
        Ok(text)
    } else {
        Err(FileError::Encoding(text.split('\n').count()))
    }
}

/// Splits at `---` lines as kubectl does, so that a broken document does not hide the next. Skips empty ones.
pub fn chunks(text: &str) -> Vec<Chunk<'_>> {
    let (mut chunks, mut open, mut offset) = (Vec::new(), None, 0);
    let mut close = |open: Option<(usize, usize)>, end: usize| {
        chunks.extend(open.map(|(start, first_line)| Chunk {
            text: &text[start..end],
            first_line,
        }));
    };
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let marker = line.strip_prefix("---").or(line.strip_prefix("..."));
        let marker = marker.filter(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        if marker.is_some() {
            close(open.take(), offset);
        }
        let content = marker.unwrap_or(line);
        if open.is_none()
            && !content.trim().is_empty()
            && !content.trim_start().starts_with(['#', '%'])
        {
            open = Some((offset + line.len() - content.len(), index + 1));
        }
        offset += line.len();
    }
    close(open, offset);
    chunks
}

impl Chunk<'_> {
    /// The line that the content starts on.
    pub fn line(&self) -> usize {
        self.first_line
    }

    pub fn text(&self) -> &str {
        self.text
    }

    /// The values in this chunk: one, or several JSON objects in a row.
    pub fn parse(&self, repeats: Repeats) -> Result<Vec<Value>, SyntaxError> {
        if self.text.len() > MAX_DOCUMENT {
            let message = format!(
                "the document is larger than {} MiB; split it",
                MAX_DOCUMENT >> 20
            );
            return Err(SyntaxError {
                line: self.first_line,
                message,
            });
        }
        if self.text.trim_start().starts_with('{')
            && matches!(repeats, Repeats::LastWins)
            && let Ok(values) = serde_json::Deserializer::from_str(self.text)
                .into_iter()
                .collect()
        {
            return Ok(values);
        }
        serde_saphyr::from_str_with_options(self.text, options(repeats)).map(|value| vec![value]).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line().max(1) as usize);
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            // The library counts lines from the start of the chunk.
            let message = match message.split(" at line ").next().unwrap_or_default() {
                budget if budget.contains("Depth {") => {
                    format!("the document is nested more than {MAX_DEPTH} levels deep")
                }
                budget if budget.contains("too complex") => format!(
                    "the document has over {MAX_NODES} values, or its aliases expand to over {MAX_ALIASED}; split it"
                ),
                other => other.to_owned(),
            };
            SyntaxError { line: self.first_line + line - 1, message }
        })
    }

    /// The line of each item, if this is a `kind: List`.
    pub fn item_lines(&self) -> Vec<usize> {
        #[derive(serde::Deserialize)]
        struct List {
            items: Vec<serde_saphyr::Spanned<serde::de::IgnoredAny>>,
        }
        let list =
            serde_saphyr::from_str_with_options::<List>(self.text, options(Repeats::LastWins));
        let items = list.map(|list| list.items).unwrap_or_default();
        items
            .iter()
            .map(|item| self.first_line + item.referenced.line().max(1) as usize - 1)
            .collect()
    }
}

fn options(repeats: Repeats) -> serde_saphyr::Options {
    let mut options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        emit_comments: false,
        duplicate_keys: match repeats {
            Repeats::Refuse => DuplicateKeyPolicy::Error,
            Repeats::LastWins => DuplicateKeyPolicy::LastWins,
        },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_total_scalar_bytes: MAX_DOCUMENT,
            enforce_alias_anchor_ratio: false,
        },
    };
    options.alias_limits.max_total_replayed_events = MAX_ALIASED;
    options
}

/// The objects in a value: itself, or the items of a `kind: List`.
pub fn flatten(value: Value) -> Vec<Value> {
    let is_list = value["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"));
    match value {
        Value::Null => Vec::new(),
        Value::Object(mut list) if is_list && list.contains_key("items") => {
            match list.remove("items") {
                Some(Value::Array(items)) => items.into_iter().flat_map(flatten).collect(),
                other => other.into_iter().flat_map(flatten).collect(),
            }
        }
        other => vec![other],
    }
}

/// Every object in a text, or the first error.
pub fn objects(text: &str, repeats: Repeats) -> Result<Vec<Value>, SyntaxError> {
    let values = chunks(text)
        .iter()
        .map(|chunk| chunk.parse(repeats))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(values.into_iter().flatten().flat_map(flatten).collect())
}
