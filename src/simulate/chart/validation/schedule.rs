//! A CronJob's schedule and time zone, as Kubernetes' cron library reads them.

use super::{Faults, Field};
use crate::finding::Id;

/// Each field's name, its range, and the words that may stand for its numbers.
const FIELDS: [(&str, u32, u32, &str); 5] = [
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day", 1, 31, ""),
    (
        "month",
        1,
        12,
        "jan feb mar apr may jun jul aug sep oct nov dec",
    ),
    ("weekday", 0, 6, "sun mon tue wed thu fri sat"),
];
const NAMED: [&str; 7] = [
    "@yearly",
    "@annually",
    "@monthly",
    "@weekly",
    "@daily",
    "@midnight",
    "@hourly",
];

pub fn check(faults: &mut Faults, schedule: &Field) {
    let mut refuse = |message: &str, fix: &str| faults.add(Id::Schedule, schedule, message, fix);
    let text = schedule.text();
    let parts = Vec::from_iter(text.split_whitespace());
    if text.contains("TZ") {
        refuse("may not name a time zone", "put that in timeZone");
    } else if text.starts_with('@') {
        if !NAMED.contains(&text) && !text.strip_prefix("@every ").is_some_and(is_duration) {
            refuse(
                "is no schedule's name",
                &format!("use {}, or such as @every 1h30m", NAMED.join(", ")),
            );
        }
    } else if parts.len() != FIELDS.len() {
        refuse(
            "does not have five fields",
            "write minute, hour, day, month and weekday, like \"0 3 * * *\"",
        );
    } else {
        for (part, (name, least, most, words)) in parts.into_iter().zip(FIELDS) {
            let mut ranges = part.split(',').filter(|range| !range.is_empty());
            if !ranges.all(|range| is_range(range, least, most, words)) {
                refuse(
                    &format!("its {name} is not valid"),
                    &format!("use numbers from {least} to {most}, as in *, 1,3, 1-3 or */2"),
                );
            }
        }
    }
}

fn is_range(text: &str, least: u32, most: u32, words: &str) -> bool {
    let (range, step) = text.split_once('/').unwrap_or((text, "1"));
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let number = |text: &str| {
        let named = words
            .split_whitespace()
            .zip(least..)
            .find(|(word, _)| word.eq_ignore_ascii_case(text));
        named
            .map(|(_, number)| number)
            .or(text.parse().ok())
            .filter(|number| (least..=most).contains(number))
    };
    let has_bounds = matches!(first, "*" | "?")
        || number(first)
            .zip(number(last))
            .is_some_and(|(first, last)| first <= last);
    has_bounds && step.parse::<u32>().is_ok_and(|step| step > 0)
}

fn is_duration(text: &str) -> bool {
    let is_in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut units = text.split(is_in_number).filter(|unit| !unit.is_empty());
    text.starts_with(is_in_number)
        && !text.ends_with(is_in_number)
        && units.all(|unit| ["ns", "us", "µs", "ms", "s", "m", "h"].contains(&unit))
}

pub fn time_zone(faults: &mut Faults, zone: &Field) {
    // Our copy of the database ignores letter case, and the API server's does not.
    let is_known = |name| {
        jiff::tz::db()
            .get(name)
            .is_ok_and(|zone| zone.iana_name() == Some(name))
    };
    if zone.value.as_str().is_some_and(|name| !is_known(name)) {
        faults.add(
            Id::Schedule,
            zone,
            "is no time zone",
            "use a name such as America/Los_Angeles or Etc/UTC",
        );
    }
}
