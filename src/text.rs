//! Small helpers for messages.

/// The known name that `name` most likely is a typo of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = clip(name, 80).to_lowercase();
    known
        .into_iter()
        .min_by_key(|known| strsim::damerau_levenshtein(&name, &known.to_lowercase()))
}

/// Words for the end of a message, such as `; did you mean env?`. Empty unless a known name is near.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = clip(name, 80).to_lowercase();
    let is_near = |guess: &&str| {
        strsim::damerau_levenshtein(&typed, &guess.to_lowercase())
            <= (typed.len().max(guess.len()) / 3).max(1)
    };
    nearest(name, known)
        .filter(is_near)
        .map_or(String::new(), |guess| format!("; did you mean {guess}?"))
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

/// `text` with each address in it cut down to its scheme, host and path: a password may stand before the
/// host, and a signature in the query. Call it before [`clip`], since half an address no longer parses.
pub fn without_credentials(text: &str) -> String {
    let is_delimiter = |c: char| c.is_whitespace() || c == '"';
    let mut cleaned = String::with_capacity(text.len());
    for word in text.split_inclusive(is_delimiter) {
        let Some((before, rest)) = word.split_once("://") else {
            cleaned += word;
            continue;
        };
        // Punctuation after an address belongs to the sentence.
        let address = rest.trim_end_matches(|c| is_delimiter(c) || ":,;.)'\\".contains(c));
        let shown = public_part(address).unwrap_or("…".into());
        cleaned += &format!("{before}://{shown}{}", &rest[address.len()..]);
    }
    cleaned
}

/// Of an address without its scheme. `None` if a password could be anywhere in it.
fn public_part(address: &str) -> Option<String> {
    if !address.contains(['@', '?', '#']) {
        return Some(address.into());
    }
    // Under a scheme that it does not know, the crate keeps the host's case and a default port.
    let url = url::Url::parse(&format!("any://{address}")).ok()?;
    let path = url.path();

    // `me:12/34@host` parses as a host, a port and a path. And a path may quote a second address.
    let has_stray_at = path.replace("@sha256:", "").contains('@');
    if has_stray_at && (url.port().is_some() || path.contains("://")) {
        return None;
    }
    Some(url[url::Position::BeforeHost..url::Position::AfterPath].into())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_name_is_suggested() {
        let guess = |name| did_you_mean(name, ["env", "resources"]);
        assert_eq!(
            [guess("Resorces"), guess("gpu")],
            ["; did you mean resources?", ""]
        );
    }

    #[test]
    fn an_address_loses_its_credentials_and_nothing_else() {
        for (given, shown) in [
            (
                "get \"https://me:pw@h.example/a?t=pw\": 401",
                "get \"https://h.example/a\": 401",
            ),
            (
                "https://h.example/a?Id=ci@p.example&Sig=pw: 403",
                "https://h.example/a: 403",
            ),
            (
                "https://me:p@ss@h.example:443/a#pw",
                "https://h.example:443/a",
            ),
            (
                "oci://h.example:5000/app@sha256:01ab: gone",
                "oci://h.example:5000/app@sha256:01ab: gone",
            ),
            ("(HTTP://H.example) a@b?", "(HTTP://H.example) a@b?"),
            ("https://me:p/w@h.example/a", "https://…"),
            ("https://me:12/34@h.example/a", "https://…"),
            ("https://me:p?w@h.example/a", "https://…"),
            ("git://a/b,https://me:pw@h.example", "git://…"),
        ] {
            assert_eq!(without_credentials(given), shown);
        }
    }
}
