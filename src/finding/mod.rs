//! What `check` and `scan` have to say about an object, before it is given a format.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The object or the chart is refused.
    Error,
    Warning,
    /// Worth knowing, but nothing to fix.
    Note,
}

/// The steps between a file and a running pod, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum Stage {
    Input,
    Hooks,
    Decoding,
    Kinds,
    Rewrites,
    ObjectRules,
    EntryService,
    Images,
    Agent,
    WorkloadConfig,
    Quotas,
    Webhook,
    Guard,
    ApiServer,
}

impl From<Stage> for &'static str {
    fn from(stage: Stage) -> Self {
        match stage {
            Stage::Input => "input",
            Stage::Hooks => "hooks",
            Stage::Decoding => "decoding",
            Stage::Kinds => "kinds",
            Stage::Rewrites => "rewrites",
            Stage::ObjectRules => "object-rules",
            Stage::EntryService => "entry-service",
            Stage::Images => "images",
            Stage::Agent => "agent",
            Stage::WorkloadConfig => "workload-config",
            Stage::Quotas => "quotas",
            Stage::Webhook => "webhook",
            Stage::Guard => "guard",
            Stage::ApiServer => "api-server",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str((*self).into())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub stage: Stage,
    /// A short name that stays the same from run to run. At the webhook it is the route's path.
    pub rule: String,
    /// The field at fault.
    pub path: Option<String>,
    pub message: String,
    pub fix: Option<String>,
    /// The guess about the cluster without which there would be no such finding.
    pub assumption: Option<String>,
}

impl Finding {
    pub fn error(stage: Stage, rule: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            stage,
            rule: rule.into(),
            path: None,
            message: message.into(),
            fix: None,
            assumption: None,
        }
    }

    pub fn warning(stage: Stage, rule: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(stage, rule, message)
        }
    }

    pub fn note(stage: Stage, rule: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Note,
            ..Self::error(stage, rule, message)
        }
    }

    pub fn at(mut self, path: impl Into<String>) -> Self {
        self.path = Some(path.into());
        self
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// The message, after the path if there is one.
    pub fn problem(&self) -> String {
        match &self.path {
            Some(path) => format!("{path}: {}", self.message),
            None => self.message.clone(),
        }
    }
}

/// Where an object was read.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Place {
    pub file: String,
    pub line: Option<usize>,
    /// The chart's template that it was rendered from.
    pub template: Option<String>,
}

impl Place {
    pub fn file(file: impl Into<String>) -> Self {
        Self {
            file: file.into(),
            ..Self::default()
        }
    }

    /// The file and line that an author would edit. A rendered line is not the template's.
    pub fn editable(&self) -> (&str, usize) {
        match &self.template {
            Some(template) => (template, 1),
            None => (&self.file, self.line.unwrap_or(1)),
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
