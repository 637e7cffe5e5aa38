//! What a finding is about, and where that was read.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::Id;

/// Where an object was read.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Place {
    #[serde(rename = "file")]
    pub origin: Origin,
    pub line: Option<usize>,
    /// The chart's template that it was rendered from.
    pub template: Option<Template>,
    #[serde(skip)]
    pub source: Option<Arc<Source>>,
    /// For what a workload makes: where its `spec` stands in that workload.
    #[serde(skip)]
    pub spec_path: Option<String>,
    /// The warnings that its author has silenced.
    #[serde(skip)]
    pub ignored: Vec<Id>,
}

/// What an object was read from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Origin {
    File(String),
    ChartFolder(String),
    ChartArchive(String),
    /// Standard input, a pipe, or a path that leads nowhere: a name, with nothing behind it to edit.
    Stream(String),
    Namespace(String),
    #[default]
    Cluster,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Template {
    /// A file in the chart's folder, by its path.
    File(String),
    /// Only Helm's name for it is known. A text can claim any name, so this is never opened.
    Named(String),
}

impl Origin {
    pub fn name(&self) -> &str {
        match self {
            Self::File(name)
            | Self::ChartFolder(name)
            | Self::ChartArchive(name)
            | Self::Stream(name)
            | Self::Namespace(name) => name,
            Self::Cluster => "cluster",
        }
    }
}

impl Serialize for Origin {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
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
    pub fn of(origin: Origin) -> Self {
        Self {
            origin,
            ..Self::default()
        }
    }

    pub fn namespace(name: &str) -> Self {
        Self::of(Origin::Namespace(name.into()))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.template, self.line) {
            (Some(Template::File(name) | Template::Named(name)), _) => out.write_str(name),
            (None, Some(line)) => write!(out, "{}:{line}", self.origin.name()),
            (None, None) => out.write_str(self.origin.name()),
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
