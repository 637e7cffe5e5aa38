//! Whether our rules were checked against the agent's version.

use super::Findings;
use crate::finding::{Finding, Id};
use crate::installation::{Coverage, FIRST_CHECKED, LAST_CHECKED, Version};
use crate::k8s::Read;

pub fn judge(version: &Read<Version>, findings: &mut Findings) -> Option<Version> {
    findings.found.push(match version {
        Ok(version) => coverage(*version),
        Err(cause) => {
            Id::AgentVersion.warning(format!("cannot tell the version of the agent: {cause}"))
        }
    });
    version.clone().ok()
}

fn coverage(version: Version) -> Finding {
    let inside = |how| {
        Id::AgentVersion.note(format!(
            "the agent is {version}: nvca-webhook was checked against {how}"
        ))
    };
    let outside = |advice| {
        Id::AgentVersion.warning(format!(
            "the agent is {version}: nvca-webhook was checked only against {FIRST_CHECKED} to {LAST_CHECKED}; {advice}"
        ))
    };
    match version.coverage() {
        Coverage::Unsupported => outside("this agent is not supported, so upgrade it"),
        Coverage::NeverValidated => outside(
            "this agent's own server checks no limits, so ours may refuse charts that run today",
        ),
        Coverage::Compared => inside("its server"),
        Coverage::Followed => inside("its source, but not its running server"),
        Coverage::Newer => outside("its rules may have changed, so look for a newer release"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::Severity;

    #[test]
    fn only_versions_outside_the_checked_range_get_a_warning() {
        for (tag, coverage, level) in [
            ("2.52.0", Coverage::Unsupported, Severity::Warning),
            ("3.0.9", Coverage::NeverValidated, Severity::Warning),
            ("3.1.0", Coverage::Compared, Severity::Note),
            ("3.2.7", Coverage::Compared, Severity::Note),
            ("3.2.15", Coverage::Followed, Severity::Note),
            ("3.18.10", Coverage::Followed, Severity::Note),
            ("3.18.11", Coverage::Newer, Severity::Warning),
            ("4.0.0", Coverage::Newer, Severity::Warning),
        ] {
            let version: Version = tag.parse().unwrap();
            assert_eq!(version.coverage(), coverage, "{tag}");
            assert_eq!(super::coverage(version).severity, level, "{tag}");
        }
    }
}
