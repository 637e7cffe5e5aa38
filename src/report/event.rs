//! All that a renderer is told. Each format takes what it has a place for.
use super::spot::Spot;
use super::summary::Summary;
use crate::finding::{Finding, Id, Subject, Unreadable};
use crate::simulate::Admission;

pub enum Event<'a> {
    /// A guess that verdicts rest on. One that has a brief form may go with the others at the end.
    Assumption {
        full: &'a str,
        brief: Option<&'a str>,
    },
    Remark(&'a str),
    /// With the reason.
    PassedOver(&'a str),
    Object {
        admission: &'a Admission,
        findings: Vec<Located>,
        grouping: Grouping,
    },
    Finding(Box<Located>, Grouping),
    Unreadable(&'a Unreadable),
    ChartEnd(&'a Subject, ChartVerdict),
    /// Values of the chart, as YAML.
    Values {
        text: &'a str,
        are_news: bool,
    },
    /// A top-level field of the JSON format.
    Attachment {
        key: &'static str,
        json: String,
    },
}

pub struct Located {
    pub subject: Subject,
    pub finding: Finding,
    pub spot: Spot,
}

/// When a person is told of a finding.
#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    AtOnce,
    /// At the chart's end, beside those that are mended in the same way.
    WithItsChart,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ChartVerdict {
    Refused,
    /// It deploys, and its warnings count as errors.
    FailsOnWarnings,
    Passes,
    Empty,
    /// Some input could not be read.
    Unknown,
}

/// What is known only at the end.
pub struct Ending<'a> {
    pub summary: Summary,
    pub passes: bool,
    pub assumptions: &'a [String],
    pub not_checked: &'a str,
}

impl Located {
    /// Its subject, at the finding's own line and not the object's first.
    pub fn heading(&self) -> Subject {
        let mut subject = self.subject.clone();
        if subject.place.line.is_some() && self.spot.file.is_some() {
            subject.place.line = Some(self.spot.line);
        }
        subject
    }
}

impl Event<'_> {
    /// For a format that has findings and nothing else. Unreadable input is one of them there.
    pub fn into_findings(self) -> Vec<Located> {
        match self {
            Self::Object { findings, .. } => findings,
            Self::Finding(located, _) => vec![*located],
            Self::Unreadable(Unreadable { place, message }) => vec![Located {
                subject: Subject::whole(place.clone()),
                finding: Id::Unreadable.finding(message),
                spot: Spot::of(place),
            }],
            _ => Vec::new(),
        }
    }
}
