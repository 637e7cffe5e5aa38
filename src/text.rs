//! Small helpers for messages.

/// The known name that `name` most likely is a typo of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = clip(name, 80).to_lowercase();
    known
        .into_iter()
        .min_by_key(|known| strsim::damerau_levenshtein(&name, &known.to_lowercase()))
}

/// At most `limit` characters, with an ellipsis if some are left out.
pub fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Text from outside, made safe for one line of a terminal.
pub fn printable(text: &str) -> String {
    let is_trick =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|c| {
            if is_trick(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes).as_ref())
}

/// A lower-case RFC 1123 label, as namespaces are named.
pub fn is_dns_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&text.len())
        && text.bytes().all(allowed)
        && !text.starts_with('-')
        && !text.ends_with('-')
}

/// Reads the value of an option.
pub fn namespace(name: &str) -> Result<String, &'static str> {
    if is_dns_label(name) {
        Ok(name.into())
    } else {
        Err("a namespace's name is at most 63 lower-case letters, digits and -")
    }
}

/// A lower-case RFC 1123 subdomain, as most objects are named.
pub fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// Why `kind` cannot be what its author meant, given the `known` kinds. Passing over it would hide the object.
pub fn kind_fault<'a>(kind: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    match known
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(kind))
    {
        Some(known) => (known != kind).then(|| format!("the kind {kind} is spelled {known}")),
        None if kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) => None,
        None => Some(format!(
            "the kind {:?} may have only ASCII letters and digits",
            clip(kind, 60)
        )),
    }
}
