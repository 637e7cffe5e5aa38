//! Values from the command line, as NVIDIA would hand them to Helm.

use serde_json::Value;

/// Turns the text of a `--set` into `--set-json`'s. NVIDIA gives Helm its values as JSON, so that
/// every number is a float, where `--set` would make an integer.
pub fn as_json(set: &str) -> anyhow::Result<Vec<String>> {
    let mut pairs = Vec::new();
    let mut rest = set;
    while !rest.is_empty() {
        let Some((key, after)) =
            split_unescaped(rest, '=').filter(|(key, _)| split_unescaped(key, ',').is_none())
        else {
            anyhow::bail!(
                "--set takes KEY=VALUE, with commas between several; write \\, for a comma in a value"
            );
        };
        let value;
        (value, rest) = match after
            .strip_prefix('{')
            .and_then(|inside| split_unescaped(inside, '}'))
        {
            Some((inside, after)) => (list(inside), after.strip_prefix(',').unwrap_or(after)),
            None => {
                let (value, after) = split_unescaped(after, ',').unwrap_or((after, ""));
                (typed(value), after)
            }
        };
        pairs.push(format!("{key}={value}"));
    }
    Ok(pairs)
}

fn split_unescaped(text: &str, separator: char) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|c| {
        let is_it = c == separator && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_it
    })
}

fn list(mut rest: &str) -> Value {
    let mut items = Vec::new();
    while let Some((item, after)) = split_unescaped(rest, ',') {
        items.push(typed(item));
        rest = after;
    }
    items.push(typed(rest));
    items.into()
}

/// To Helm, a fraction and a number with a leading zero are text.
fn typed(escaped: &str) -> Value {
    let parts = Vec::from_iter(escaped.split(r"\\").map(|part| part.replace('\\', "")));
    let text = parts.join(r"\");
    match (text.to_lowercase().as_str(), text.parse::<i64>()) {
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        ("null", _) => Value::Null,
        (_, Ok(number)) if text == "0" || !text.starts_with('0') => number.into(),
        _ => text.into(),
    }
}
