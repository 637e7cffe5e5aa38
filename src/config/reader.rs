//! Looks up one key at a time, in the environment and then in the file, and finds the keys that nobody asked for.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::Value;

use crate::text::{clip, is_dns_name, nearest};

pub type Env = BTreeMap<String, String>;

/// A setting that cannot be used: its key, and what to do about it.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct Error {
    pub key: String,
    pub problem: String,
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Reader<'a> {
    file: &'a Value,
    env: &'a Env,
    asked: RefCell<BTreeSet<&'static str>>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a Value, env: &'a Env) -> Self {
        Self {
            file,
            env,
            asked: RefCell::default(),
            warnings: RefCell::default(),
        }
    }

    /// A variable of the environment, if it is not empty.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.env
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn value(&self, key: &'static str) -> Result<Option<Value>> {
        self.asked.borrow_mut().insert(key);
        if let Some(text) = self.variable(&variable_name(key)) {
            return Ok(Some(text.into()));
        }
        let mut value = self.file;
        let mut end = 0;
        for step in key.split('.') {
            let section = match value {
                Value::Object(section) => section,
                Value::Null => return Ok(None),
                _ => {
                    return Err(Error {
                        key: key[..end.max(1) - 1].into(),
                        problem: "must be a section of keys".into(),
                    });
                }
            };
            end += step.len() + 1;
            let mut spellings = section
                .iter()
                .filter(|(name, _)| name.eq_ignore_ascii_case(step));
            value = match (spellings.next(), spellings.next()) {
                (Some((a, _)), Some((b, _))) => {
                    let problem = format!("is given twice, as {a} and as {b}; keep one");
                    return Err(Error {
                        key: key[..end - 1].into(),
                        problem,
                    });
                }
                (None | Some((_, Value::Null)), _) => return Ok(None),
                (Some((_, value)), None) => value,
            };
        }
        Ok(Some(value.clone()).filter(|value| value != ""))
    }

    pub fn string(&self, key: &'static str) -> Result<Option<String>> {
        self.value(key)?
            .map(|value| scalar(&value).ok_or_else(|| self.error(key, "must be a single value")))
            .transpose()
    }

    /// A value that `parse` accepts. The error says that it must be `expected`.
    pub fn parsed<T>(
        &self,
        key: &'static str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let refuse =
            |text: &str| self.error(key, format!("must be {expected}, not {:?}", clip(text, 60)));
        self.string(key)?
            .map(|text| parse(text.trim()).ok_or_else(|| refuse(&text)))
            .transpose()
    }

    pub fn choice<T: Copy>(&self, key: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        self.parsed(key, &format!("one of {}", names.join(", ")), |text| {
            choices
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(text))
                .map(|(_, choice)| *choice)
        })
    }

    pub fn switch(&self, key: &'static str) -> Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// The name of a Kubernetes object.
    pub fn name(&self, key: &'static str) -> Result<Option<String>> {
        let expected = "a Kubernetes name (lower-case letters, digits, - and .)";
        self.parsed(key, expected, |text| {
            is_dns_name(text).then(|| text.to_owned())
        })
    }

    pub fn number(&self, key: &'static str, range: RangeInclusive<usize>) -> Result<Option<usize>> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.parsed(key, &expected, |text| {
            text.parse().ok().filter(|number| range.contains(number))
        })
    }

    pub fn duration(&self, key: &'static str, least: Duration) -> Result<Option<Duration>> {
        let expected = format!("a duration such as 30s, 12h or 7d, from {least:?} to 100 years");
        let allowed = least..=Duration::from_hours(100 * 365 * 24);
        self.parsed(key, &expected, |text| {
            parse_duration(text).filter(|duration| allowed.contains(duration))
        })
    }

    /// A list, or one comma-separated string.
    pub fn list(&self, key: &'static str) -> Result<Option<Vec<String>>> {
        let items = match self.value(key)? {
            None => return Ok(None),
            Some(Value::Array(items)) => items,
            Some(other) => vec![other],
        };
        let texts: Option<Vec<_>> = items
            .iter()
            .filter(|item| !item.is_null())
            .map(scalar)
            .collect();
        let texts = texts.ok_or_else(|| {
            self.error(
                key,
                "must be a list of values, or one comma-separated string",
            )
        })?;
        let entries = texts
            .iter()
            .flat_map(|text| text.split(','))
            .map(str::trim)
            .filter(|entry| !entry.is_empty());
        Ok(Some(entries.map(String::from).collect()))
    }

    /// A map whose keys keep their case. In the environment it is JSON, or `key=value,key=value`.
    pub fn map(&self, key: &'static str) -> Result<BTreeMap<String, String>> {
        let entries = match self.structure(key)? {
            None => Some(BTreeMap::new()),
            Some(Value::Object(map)) => map
                .iter()
                .map(|(name, value)| Some((name.clone(), scalar(value)?)))
                .collect(),
            Some(Value::String(text)) => text
                .split(',')
                .map(|pair| {
                    pair.split_once('=')
                        .map(|(k, v)| (k.trim().into(), v.into()))
                })
                .collect(),
            Some(_) => None,
        };
        entries.ok_or_else(|| self.error(key, "must be a map from names to single values"))
    }

    /// A value that the environment gives as JSON.
    pub fn structure(&self, key: &'static str) -> Result<Option<Value>> {
        let from_json = |value: &Value| serde_json::from_str(value.as_str()?).ok();
        Ok(self
            .value(key)?
            .map(|value| from_json(&value).unwrap_or(value)))
    }

    pub fn error(&self, key: &str, problem: impl Into<String>) -> Error {
        let variable = variable_name(key);
        let key = if self.variable(&variable).is_some() {
            format!("{key} (set by {variable})")
        } else {
            key.into()
        };
        Error {
            key,
            problem: problem.into(),
        }
    }

    pub fn warn(&self, warning: String) {
        self.warnings.borrow_mut().push(warning);
    }

    /// Refuses any key in our own `sections` that was not asked for, and returns the warnings.
    pub fn finish(self, sections: &[&str]) -> Result<Vec<String>> {
        for (name, value) in self.file.as_object().into_iter().flatten() {
            if let Some(section) = sections
                .iter()
                .find(|section| section.eq_ignore_ascii_case(name))
            {
                self.refuse_unknown(section, value)?;
            }
        }
        Ok(self.warnings.into_inner())
    }

    fn refuse_unknown(&self, path: &str, section: &Value) -> Result<()> {
        let asked = self.asked.borrow();
        let below =
            |key: &&'static str| key.strip_prefix(path)?.strip_prefix('.')?.split('.').next();
        let known: BTreeSet<_> = asked.iter().filter_map(below).collect();
        for (name, value) in section
            .as_object()
            .into_iter()
            .flatten()
            .filter(|_| !known.is_empty())
        {
            let Some(step) = known.iter().find(|step| step.eq_ignore_ascii_case(name)) else {
                let guess = nearest(name, known.iter().copied()).unwrap_or_default();
                let problem = format!("is not a setting; did you mean {path}.{guess}?");
                return Err(Error {
                    key: format!("{path}.{}", clip(name, 60).escape_debug()),
                    problem,
                });
            };
            self.refuse_unknown(&format!("{path}.{step}"), value)?;
        }
        Ok(())
    }
}

/// Go's notation (`1h30m`), and days.
pub fn parse_duration(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let span: jiff::Span = text.parse().ok()?;
    span.to_duration(jiff::SpanRelativeTo::days_are_24_hours())
        .ok()?
        .try_into()
        .ok()
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Null => Some(String::new()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        Value::Array(_) | Value::Object(_) => None,
    }
}

/// `webhook.svcAddress` becomes `NVCA_WEBHOOK_SVC_ADDRESS`.
pub fn variable_name(key: &str) -> String {
    let mut name = String::from("NVCA_");
    let mut previous = '.';
    for character in key.chars() {
        if character.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            name.push('_');
        }
        name.push(if character == '.' {
            '_'
        } else {
            character.to_ascii_uppercase()
        });
        previous = character;
    }
    name
}
