//! What an entry of the catalogue gives: the id, a metric's label, and the page in the manual.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::{Id, Stage};
use crate::text::{clip, nearest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The object or the chart is refused, or the installation does not work.
    Error,
    Warning,
    /// Worth knowing, but nothing to fix.
    Note,
}

pub(super) struct Entry {
    pub stage: Stage,
    /// The worst that a finding with this id has.
    pub severity: Severity,
    /// A guard's item that has a subject ends in a word for it: `host/hostPath:PATH`.
    pub name: &'static str,
    pub summary: &'static str,
    /// None or one.
    pub fix: &'static [&'static str],
}

/// Makes [`Stage`] and [`Id`] from sections of entries: `Variant Severity "name" "summary" "fix";`.
macro_rules! catalogue {
    ($($stage:ident $stage_name:literal $title:literal {
        $($id:ident $severity:ident $name:literal $summary:literal $($fix:literal)?;)*
    })*) => {
        /// Who makes a finding. The steps between a file and a running pod come first, in their order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Stage { $($stage,)* }

        /// For showing and silencing. It has no order: what code decides by has a type of its own.
        #[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
        pub enum Id { $($($id,)*)* }

        impl Stage {
            pub fn name(self) -> &'static str {
                match self { $(Self::$stage => $stage_name,)* }
            }

            #[cfg(test)]
            pub(super) fn title(self) -> &'static str {
                match self { $(Self::$stage => $title,)* }
            }
        }

        impl Id {
            pub const ALL: &[Self] = &[$($(Self::$id,)*)*];

            pub(super) fn entry(self) -> &'static Entry {
                match self {
                    $($(Self::$id => &Entry {
                        stage: Stage::$stage,
                        severity: Severity::$severity,
                        name: $name,
                        summary: $summary,
                        fix: &[$($fix)?],
                    },)*)*
                }
            }
        }
    };
}
pub(super) use catalogue;

impl Id {
    pub fn stage(self) -> Stage {
        self.entry().stage
    }

    pub fn severity(self) -> Severity {
        self.entry().severity
    }

    pub fn summary(self) -> &'static str {
        self.entry().summary
    }

    pub fn fix(self) -> Option<&'static str> {
        self.entry().fix.first().copied()
    }

    /// Its name within its stage.
    pub fn name(self) -> &'static str {
        let name = self.entry().name;
        name.split_once(':').map_or(name, |(name, _)| name)
    }

    /// Its name, and the subject if it takes one.
    pub fn about(self, subject: &str) -> String {
        if self.entry().name.contains(':') {
            return format!("{}:{subject}", self.name());
        }
        self.name().into()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}/{}",
            self.stage().name(),
            self.name().trim_start_matches('/')
        )
    }
}

/// For an id that a user wrote.
impl FromStr for Id {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = Vec::from_iter(Self::ALL.iter().map(Self::to_string));
        if let Some(position) = names
            .iter()
            .position(|name| name.eq_ignore_ascii_case(text.trim()))
        {
            return Ok(Self::ALL[position]);
        }
        let guess = nearest(text, names.iter().map(String::as_str)).unwrap_or_default();
        Err(format!(
            "{:?} is no finding's id; did you mean {guess}?",
            clip(text, 60)
        ))
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTRODUCTION: &str = "# Findings

<!-- Generated from src/finding/catalogue.rs by `UPDATE_GENERATED=1 tests/run match`. -->

Every finding of every command has one of these ids, in text, JSON and SARIF alike, and an id stays the same from release to
release. The severity is the worst that it can have. A finding may have a fix of its own in place of the one here.
`P/` stands for `nvca.nvcf.nvidia.io/`.
";

    fn page() -> String {
        let mut page = String::from(INTRODUCTION);
        for section in Id::ALL.chunk_by(|one, other| one.stage() == other.stage()) {
            page += &format!("\n## {}\n\n", section[0].stage().title());
            page += "| Id | Severity | Meaning |\n|---|---|---|\n";
            for id in section {
                let severity = format!("{:?}", id.severity()).to_lowercase();
                let subject = id.entry().name.trim_start_matches(id.name());
                let fix = id
                    .fix()
                    .map_or(String::new(), |fix| format!(". *Fix:* {fix}"));
                page += &format!("| `{id}`{subject} | {severity} | {}{fix} |\n", id.summary());
            }
        }
        page
    }

    #[test]
    fn the_manuals_page_matches_the_catalogue() {
        crate::testing::assert_generated("docs/reference/findings.md", &page());
    }

    #[test]
    fn each_id_is_read_back_as_itself() {
        for id in Id::ALL {
            assert_eq!(id.to_string().parse(), Ok(*id));
        }
        assert!(
            "quotas/max-gpu"
                .parse::<Id>()
                .unwrap_err()
                .contains("quotas/max-gpus?")
        );
    }
}
