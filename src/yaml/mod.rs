//! Reads YAML and JSON files as people save them and as Kubernetes understands them, one document
//! at a time.

mod load;
mod outline;
mod scalar;

use std::io::Read;
use std::path::Path;

use serde::de::IgnoredAny;
use serde_json::Value;

pub use load::Document;
pub use outline::Outline;

/// Largest file that is read.
pub const MAX_FILE: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot be read: {0}")]
    Io(#[from] std::io::Error),
    #[error("is larger than {} MiB; split it", MAX_FILE >> 20)]
    TooLarge,
    #[error("is not UTF-8, or UTF-16 with a byte order mark (line {0}); save it as UTF-8")]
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
#[derive(Clone, Copy, PartialEq)]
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

/// UTF-8, or whatever a byte order mark says, as text whose lines end in LF or CRLF.
pub fn decode(bytes: Vec<u8>) -> Result<String, FileError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    // YAML has no NUL, and UTF-16 without its mark is full of them.
    if malformed || text.contains('\0') {
        let good = text.split(['\0', char::REPLACEMENT_CHARACTER]).next();
        return Err(FileError::Encoding(1 + line_breaks(good.unwrap_or(""))));
    }
    let mut plain = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        // Files that were joined with `cat` have a mark at the start of each part.
        let line = line.trim_start_matches('\u{feff}');
        // CRLF stays, because it counts towards the size of a chart's document.
        let content = line.strip_suffix("\r\n").unwrap_or(line);
        plain.extend(content.chars().map(|c| if c == '\r' { '\n' } else { c }));
        plain.push_str(&line[content.len()..]);
    }
    Ok(plain)
}

fn line_breaks(text: &str) -> usize {
    text.bytes().filter(|byte| *byte == b'\n').count()
}

/// Splits at `---` lines as kubectl does, so that a broken document does not hide the next. Skips
/// empty ones.
pub fn chunks(text: &str) -> Vec<Chunk<'_>> {
    let mut chunks = Vec::new();
    let mut close = |open: Option<(usize, usize)>, end: usize| {
        chunks.extend(open.map(|(start, first_line)| Chunk {
            text: &text[start..end],
            first_line,
        }));
    };
    let mut open = None;
    let mut offset = 0;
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

impl<'a> Chunk<'a> {
    /// The line that the content starts on.
    pub fn line(&self) -> usize {
        self.first_line
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    /// The documents in this chunk: one, or several JSON objects in a row. Each is read only when
    /// it is asked for.
    pub fn documents(
        &self,
        repeats: Repeats,
    ) -> impl Iterator<Item = Result<Document, SyntaxError>> + use<'a> {
        let text = self.text;
        let mut line = self.first_line;
        let mut start = 0;
        let ends = json_ends(text);
        let is_json = ends.is_some();
        let ends = ends.unwrap_or(vec![text.len()]);
        ends.into_iter().map(move |end| {
            let part = &text[start..end];
            let document = if is_json && part.contains(is_json_only) {
                load::load(&json_as_yaml(part), line, repeats)
            } else {
                load::load(part, line, repeats)
            };
            line += line_breaks(part);
            start = end;
            document
        })
    }

    /// The values in this chunk, all at once.
    pub fn parse(&self, repeats: Repeats) -> Result<Vec<Value>, SyntaxError> {
        self.documents(repeats)
            .map(|document| document?.into_value())
            .collect()
    }
}

/// Where each value ends, if the text is JSON objects and nothing else.
fn json_ends(text: &str) -> Option<Vec<usize>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut ends = Vec::new();
    while let Some(value) = values.next() {
        value.ok()?;
        ends.push(values.byte_offset());
    }
    Some(ends)
}

/// The characters that JSON allows in a string and YAML does not.
fn is_json_only(character: char) -> bool {
    matches!(character, '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}')
}

fn json_as_yaml(json: &str) -> String {
    let mut yaml = String::with_capacity(json.len());
    for character in json.chars() {
        if is_json_only(character) {
            yaml += &format!("\\u{:04x}", u32::from(character));
        } else {
            yaml.push(character);
        }
    }
    yaml
}

fn is_list(value: &Value) -> bool {
    let kind = value["kind"].as_str().unwrap_or_default();
    kind.ends_with("List") && value.get("items").is_some()
}

/// The objects in a value: itself, or the items of a `kind: List`.
pub fn flatten(mut value: Value) -> Vec<Value> {
    if value.is_null() {
        return Vec::new();
    }
    if !is_list(&value) {
        return vec![value];
    }
    match value["items"].take() {
        Value::Array(items) => items.into_iter().flat_map(flatten).collect(),
        other => flatten(other),
    }
}

/// Every object in a text, or the first error.
pub fn objects(text: &str, repeats: Repeats) -> Result<Vec<Value>, SyntaxError> {
    let mut objects = Vec::new();
    for chunk in chunks(text) {
        objects.extend(chunk.parse(repeats)?.into_iter().flat_map(flatten));
    }
    Ok(objects)
}

#[cfg(test)]
mod tests;
