//! The kinds of rule that the tables are made of.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Faults, Field, Name};
use crate::finding::Id;
use crate::text::clip;

/// The rules for one type. Each row has a path for [`Field::select`], which is empty for the whole.
pub type Table = &'static [(&'static str, Rule)];
type Names = &'static [&'static str];

/// A field that is not set passes, unless the rule says otherwise.
pub enum Rule {
    Required,
    Forbidden,
    OneOf(Names),
    /// Both ends are allowed.
    Between(i64, i64),
    Form(Name),
    /// Of these keys of a section.
    ExactlyOne(Names),
    AtMostOne(Names),
    /// No two of the fields at this path are equal.
    Unique(&'static str),
    /// A field's own table.
    Each(Table),
    All(&'static [Rule]),
    /// Holds only if a field, by its path in the table's type, passes a test.
    If(&'static str, Test, &'static Rule),
    /// For what no other rule can say.
    Code(fn(&mut Faults, &Field)),
}

pub enum Test {
    /// The empty text stands for a field that is not set.
    Is(Names),
    IsNot(Names),
}

pub const SET: Test = Test::IsNot(&[""]);
pub const UNSET: Test = Test::Is(&[""]);
pub const NOT_NEGATIVE: Rule = Rule::Between(0, i64::MAX);
pub const POSITIVE: Rule = Rule::Between(1, i64::MAX);
pub const PORT: Rule = Rule::All(&[Rule::Required, Rule::Between(1, 65535)]);
pub const PROTOCOL: Rule = Rule::OneOf(&["TCP", "UDP", "SCTP"]);
pub const LABEL: Rule = Rule::Form(Name::LABEL);
pub const SUBDOMAIN: Rule = Rule::Form(Name::SUBDOMAIN);
pub const KEY: Rule = Rule::Form(Name::Key);
/// For a field in which Go can tell the empty text from none.
pub const NOT_EMPTY: Rule = Rule::Code(|faults, field| {
    if field.value == "" {
        faults.add(
            Id::BadName,
            field,
            "is empty",
            "give it a value, or leave the field out",
        );
    }
});
/// Like [`Rule::Required`], but the empty text will do.
pub const PRESENT: Rule = Rule::Code(|faults, field| {
    if field.value.is_null() {
        Rule::Required.check(faults, field, field);
    }
});
pub const PORT_OR_ITS_NAME: Rule = Rule::Code(|faults, port| match port.value.as_str() {
    Some(name) => faults.name(port, name, Name::Port),
    None => PORT.check(faults, port, port),
});

impl Rule {
    /// `owner` is what the rule's table is for.
    pub fn check(&self, faults: &mut Faults, owner: &Field, field: &Field) {
        match self {
            Self::Required if !field.is_set() => {
                let fix = "set it, and look for a value that is not set or a wrong indentation";
                faults.add(Id::Required, field, "is required", fix);
            }
            Self::All(rules) => rules
                .iter()
                .for_each(|rule| rule.check(faults, owner, field)),
            Self::If(path, test, rule) => {
                let value = path.split('.').fold(owner.value, |value, key| &value[key]);
                let word = word(value);
                if test.passes(&word) {
                    let condition = match word.as_str() {
                        "" => format!(" without {path}"),
                        ANY => format!(" beside {path}"),
                        word => format!(" where {path} is {word}"),
                    };
                    let outer = std::mem::replace(&mut faults.condition, condition);
                    rule.check(faults, owner, field);
                    faults.condition = outer;
                }
            }
            Self::Code(check) => check(faults, field),
            _ if field.is_set() => self.check_set(faults, field),
            _ => {}
        }
    }

    fn check_set(&self, faults: &mut Faults, field: &Field) {
        match *self {
            Self::Forbidden => faults.add(Id::Forbidden, field, "is not allowed", "remove it"),
            Self::OneOf(choices) if !choices.contains(&field.text()) => {
                let message = format!("{:?} is not supported", clip(field.text(), 60));
                faults.add(
                    Id::Unsupported,
                    field,
                    &message,
                    &format!("use {}", choices.join(" or ")),
                );
            }
            Self::Between(least, most) if !(least..=most).contains(&field.number()) => {
                let fix = match most {
                    i64::MAX => format!("use {least} or more"),
                    0o777 => {
                        "use an octal mode from 0 to 0777, with its leading 0; in JSON, 0644 is 420"
                            .into()
                    }
                    _ => format!("use a number from {least} to {most}"),
                };
                faults.add(
                    Id::Range,
                    field,
                    &format!("{} is out of range", field.number()),
                    &fix,
                );
            }
            Self::Form(form) => faults.name(field, field.text(), form),
            Self::ExactlyOne(keys) | Self::AtMostOne(keys) => {
                let fix = format!("give it one of {}", keys.join(", "));
                match Vec::from_iter(keys.iter().copied().filter(|key| field.get(key).is_set()))[..]
                {
                    [] if matches!(self, Self::ExactlyOne(_)) => {
                        faults.add(Id::Required, field, "is incomplete", &fix)
                    }
                    [first, second, ..] => faults.add(
                        Id::Forbidden,
                        &field.get(second),
                        &format!("is not allowed beside {first}"),
                        &fix,
                    ),
                    _ => {}
                }
            }
            Self::Unique(path) => {
                let mut seen = BTreeSet::new();
                for key in field.select(path).iter().filter(|key| key.is_set()) {
                    faults.unique(key, key.value.to_string(), &mut seen);
                }
            }
            Self::Each(table) => {
                for (path, rule) in table {
                    field
                        .select(path)
                        .iter()
                        .for_each(|inner| rule.check(faults, field, inner));
                }
            }
            _ => {}
        }
    }
}

/// The word for a section or a list that is set.
const ANY: &str = "…";

fn word(value: &Value) -> String {
    match value {
        _ if !Field::root(value).is_set() => String::new(),
        Value::String(text) => clip(text, 60),
        Value::Bool(flag) => flag.to_string(),
        _ => ANY.into(),
    }
}

impl Test {
    fn passes(&self, word: &str) -> bool {
        match self {
            Self::Is(words) => words.contains(&word),
            Self::IsNot(words) => !words.contains(&word),
        }
    }
}
