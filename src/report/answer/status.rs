//! What `status` found out.
use super::{Answer, compare};
use crate::comparison::advice::Advice;
use crate::diagnosis::proxy::ProxyPods;
use crate::diagnosis::standby::StandbySummary;
use crate::diagnosis::{Diagnosis, Status, level};
use crate::finding::{Id, Severity};

/// The text shows this many restart commands. The JSON has them all.
const RESTARTS_SHOWN: usize = 20;

impl Answer for Status {
    fn lines(&self) -> Vec<String> {
        Vec::from_iter(self.installations.iter().map(lines)).join(&String::new())
    }
}

fn lines(diagnosis: &Diagnosis) -> Vec<String> {
    let Diagnosis {
        name,
        namespace,
        installed_by,
        ..
    } = diagnosis;
    let source = diagnosis.status.as_ref().map_or(String::new(), |status| {
        format!(", tls.source {}", status.source)
    });
    let mut lines = vec![format!(
        "{name} in {namespace} (from {installed_by}{source}): {}",
        health(diagnosis)
    )];

    for finding in &diagnosis.findings {
        let id = if finding.severity == Severity::Note {
            String::new()
        } else {
            format!(" ({})", finding.id)
        };
        lines.push(format!("  {:8} {}{id}", level(finding), finding.message));
        lines.extend(
            finding
                .fix
                .as_ref()
                .map(|command| format!("           run: {command}")),
        );
    }
    for (server, chain) in diagnosis
        .chains
        .iter()
        .filter(|(_, chain)| !chain.is_empty())
    {
        lines.push(format!("  The chain of {server}:"));
        lines.extend(chain.iter().map(|certificate| format!("    {certificate}")));
    }
    lines.extend(restarts(&diagnosis.proxy));
    lines.extend(diagnosis.standby.iter().flat_map(standby));
    lines
}

/// It says "healthy" only if an admission worked and nothing needs a look.
fn health(diagnosis: &Diagnosis) -> String {
    let mut names = Vec::new();
    for finding in diagnosis
        .findings
        .iter()
        .filter(|one| one.severity == Severity::Warning && one.id != Id::NotTried)
    {
        if !names.contains(&finding.id.name()) {
            names.push(finding.id.name());
        }
    }

    let verdict = match diagnosis.trial {
        _ if !diagnosis.healthy => return "NOT HEALTHY".into(),
        Some(_) if names.is_empty() => return "healthy".into(),
        Some(_) => "admissions work",
        None => "no problem found, but an admission was not tried",
    };
    match names.is_empty() {
        true => verdict.into(),
        false => format!("{verdict}; warnings: {}", names.join(", ")),
    }
}

fn restarts(ProxyPods { restarts, .. }: &ProxyPods) -> Vec<String> {
    let mut lines = Vec::new();
    if !restarts.is_empty() {
        lines.push("  To give pods the present proxy settings:".into());
    }
    lines.extend(
        restarts
            .iter()
            .take(RESTARTS_SHOWN)
            .map(|restart| format!("    {}", restart.command)),
    );
    if restarts.len() > RESTARTS_SHOWN {
        lines.push(format!(
            "    and {} more, which -o json lists",
            restarts.len() - RESTARTS_SHOWN
        ));
    }
    lines
}

fn standby(summary: &StandbySummary) -> Vec<String> {
    let mut lines = vec![
        "  The standby's answers since the settings last changed, compared with the agent's:"
            .into(),
    ];
    lines.extend(compare::table(&summary.routes));
    for (route, tally) in &summary.routes {
        lines.extend(
            tally
                .expected_kinds
                .iter()
                .map(|kind| format!("    expected on {route}: {kind}")),
        );
        if let Some(latest) = &tally.latest_difference {
            lines.push(format!(
                "    latest difference on {route}, at {:.0}:",
                latest.at
            ));
            lines.extend(latest.paths.iter().map(|path| format!("      {path}")));
        }
    }
    lines.extend(
        summary
            .fallbacks
            .iter()
            .map(|(reason, count)| format!("  Answered by the standby itself ({reason}): {count}")),
    );
    lines.extend(
        summary
            .unfollowed
            .iter()
            .map(|feature| format!("  Not followed: {feature}")),
    );

    let advice = match summary.advice {
        Advice::Swap => "swap the image, with nvca-webhook swap",
        Advice::DoNotSwap => "do not swap the image",
        Advice::TooFew => "too few admissions seen to say; nvca-webhook compare needs none",
        Advice::Swapped => return lines,
    };
    lines.push(format!("  Advice: {advice} ({})", summary.reason));
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::finding::Finding;
    use crate::testing::assert_has;

    #[test]
    fn only_an_admission_that_worked_and_no_warning_make_it_healthy() {
        let health = |was_tried: bool, finding: Finding| {
            let trial = was_tried.then(Default::default);
            health(&Diagnosis {
                trial,
                healthy: !finding.is_error(),
                findings: vec![finding],
                ..Diagnosis::default()
            })
        };
        assert_eq!(health(true, Id::Shield.note("")), "healthy");
        assert_eq!(
            health(true, Id::Shield.warning("")),
            "admissions work; warnings: shield"
        );
        assert_eq!(health(true, Id::Endpoints.finding("")), "NOT HEALTHY");
        assert!(health(false, Id::NotTried.warning("")).ends_with("was not tried"));
    }

    #[test]
    fn the_standbys_table_shows_the_paths_of_the_latest_difference() {
        let latest = json!({"at": "2026-01-01T00:00:00.5Z", "paths": ["/spec/hostPID"]});
        let mut summary = StandbySummary::default();
        summary.routes = serde_json::from_value(json!({"/validate": {"equal": 98, "expected": 2, "different": 3, "latestDifference": latest}})).unwrap();
        let words = Vec::from_iter(standby(&summary).join(" ").split_whitespace()).join(" ");
        assert_has(&words, &["/validate 98 2 3 0", "00:00:00Z: /spec/hostPID"]);
    }
}
