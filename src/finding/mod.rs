//! The one type for all that a rule or a command has to say, and the catalogue of its ids.
//!
//! A finding stays a value from the rule that makes it to the last renderer: code decides by its
//! [`Id`], and never by its words.

mod catalogue;
mod difference;
mod guard;
mod id;
mod subject;

pub use catalogue::{Id, Stage};
pub use difference::Difference;
pub use guard::{Item, Rule as GuardRule};
pub use id::Severity;
use serde::ser::{Serialize, SerializeStruct, Serializer};
pub use subject::{Origin, Place, Source, Subject, Template, Unreadable};

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub id: Id,
    pub severity: Severity,
    /// What follows the colon in an item of the guard, as in `host/hostPath:/mnt`. A tenant wrote it.
    pub about: String,
    /// The field at fault.
    pub path: Option<String>,
    /// The field to show, where the message names it in words of its own.
    pub near: Option<String>,
    pub message: String,
    pub fix: Option<String>,
    /// The guess about the cluster without which there would be no such finding.
    pub assumption: Option<String>,
}

impl Id {
    /// With the catalogue's severity and fix.
    pub fn finding(self, message: impl Into<String>) -> Finding {
        Finding {
            id: self,
            severity: self.severity(),
            about: String::new(),
            path: None,
            near: None,
            message: message.into(),
            fix: self.fix().map(String::from),
            assumption: None,
        }
    }

    pub fn warning(self, message: impl Into<String>) -> Finding {
        self.finding(message).with_severity(Severity::Warning)
    }

    pub fn note(self, message: impl Into<String>) -> Finding {
        self.finding(message).with_severity(Severity::Note)
    }
}

impl Finding {
    pub fn at(mut self, path: impl Into<String>) -> Self {
        self.path = Some(path.into());
        self
    }

    pub fn near(mut self, path: impl Into<String>) -> Self {
        self.near = Some(path.into());
        self
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn stage(&self) -> Stage {
        self.id.stage()
    }

    /// Its name within its stage: a route's path, or a guard's item as an exception spells it.
    pub fn rule(&self) -> String {
        self.id.about(&self.about)
    }

    /// The message, after the path if there is one.
    pub fn problem(&self) -> String {
        match &self.path {
            Some(path) => format!("{path}: {}", self.message),
            None => self.message.clone(),
        }
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Finding", 8)?;
        fields.serialize_field("id", &self.id)?;
        fields.serialize_field("severity", &self.severity)?;
        fields.serialize_field("stage", self.stage().name())?;
        fields.serialize_field("rule", &self.rule())?;
        fields.serialize_field("path", &self.path)?;
        fields.serialize_field("message", &self.message)?;
        fields.serialize_field("fix", &self.fix)?;
        fields.serialize_field("assumption", &self.assumption)?;
        fields.end()
    }
}
