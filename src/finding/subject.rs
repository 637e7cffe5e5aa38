//! What a finding is about, and where that was read.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::Id;

/// Where an object was read.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Place {
    pub file: String,
    pub line: Option<usize>,
    /// The chart's template that it was rendered from.
    pub template: Option<String>,
    #[serde(skip)]
    pub source: Option<Arc<Source>>,
    /// For what a workload makes: where its `spec` stands in that workload.
    #[serde(skip)]
    pub spec_path: Option<String>,
    /// The warnings that its author has silenced.
    #[serde(skip)]
    pub ignored: Vec<Id>,
}

/// The text of the document that an object stands in.
#[derive(Debug)]
pub struct Source {
    pub text: Box<str>,
    pub first_line: usize,
}

impl Source {
    pub fn new(text: &str, first_line: usize) -> Arc<Self> {
        Arc::new(Self {
            text: text.into(),
            first_line,
        })
    }
}

impl Place {
    pub fn file(file: impl Into<String>) -> Self {
        Self {
            file: file.into(),
            ..Self::default()
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.template, self.line) {
            (Some(template), _) => out.write_str(template),
            (None, Some(line)) => write!(out, "{}:{line}", self.file),
            (None, None) => out.write_str(&self.file),
        }
    }
}

/// What a finding is about: an object or, with an empty kind, all that stands in one place.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    #[serde(flatten)]
    pub place: Place,
    pub kind: String,
    pub name: String,
    /// The workload that would make this object, if the input does not have it itself.
    pub made_by: Option<String>,
}

impl Subject {
    pub fn named(place: Place, kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            place,
            kind: kind.into(),
            name: name.into(),
            made_by: None,
        }
    }

    pub fn whole(place: Place) -> Self {
        Self::named(place, "", "")
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.place)?;
        for (separator, part) in [
            (": ", self.kind.as_str()),
            (" ", self.name.as_str()),
            (" of ", self.made_by.as_deref().unwrap_or_default()),
        ] {
            if !part.is_empty() {
                write!(out, "{separator}{part}")?;
            }
        }
        Ok(())
    }
}

/// Input that gave no object.
#[derive(Serialize)]
pub struct Unreadable {
    #[serde(flatten)]
    pub place: Place,
    pub message: String,
}
