//! What `compare` found.
use std::collections::BTreeMap;
use std::fmt::Display;

use super::Answer;
use crate::comparison::Divergence;
use crate::comparison::advice::Advice;
use crate::comparison::outcome::{Example, Outcome};
use crate::comparison::tally::{Counts, Tally};

const ONLY_REGISTERED_ROUTES: &str = "  Only the routes that this cluster's operator registers were compared. A newer operator may register more.";

impl Answer for Outcome {
    fn lines(&self) -> Vec<String> {
        let verdict = match (self.advice, self.is_trial) {
            (Advice::Swapped, _) => return vec![format!("Cannot tell: {}.", self.reason)],
            (Advice::TooFew, _) => "Cannot tell",
            (Advice::Swap, false) => "Swap the image",
            (Advice::DoNotSwap, false) => "Do not swap the image",
            (Advice::Swap, true) => "nvca-webhook answers as this image does",
            (Advice::DoNotSwap, true) => "nvca-webhook cannot stand in for this image",
        };

        let mut lines = vec![format!(
            "Our answers, compared with those of the server in {} ({}):",
            self.pod, self.image
        )];
        lines.extend(table(&self.routes));
        lines.extend(functions(self));
        lines.extend(self.findings.iter().flat_map(example));
        lines.extend(
            self.unfollowed
                .iter()
                .map(|feature| format!("  Not followed: {feature}")),
        );
        lines.extend(self.is_trial.then(|| ONLY_REGISTERED_ROUTES.into()));

        lines.push(format!("{verdict}: {}.", self.reason));
        lines.extend(self.swap_command.clone());
        lines
    }
}

/// A heading, and a row for each route.
pub fn table(routes: &BTreeMap<String, Tally>) -> Vec<String> {
    let mut lines = vec![row("route", ["equal", "expected", "different", "skipped"])];
    for (route, Tally { counts, .. }) in routes {
        lines.push(row(
            route,
            [
                counts.equal,
                counts.expected,
                counts.different,
                counts.skipped,
            ],
        ));
    }
    lines
}

fn row(route: &str, cells: [impl Display; 4]) -> String {
    format!(
        "    {route:36}{}",
        cells.map(|cell| format!("{cell:>10}")).concat()
    )
}

fn functions(outcome: &Outcome) -> Vec<String> {
    let is_whole = |reviewed: &Counts| reviewed.different + reviewed.skipped == 0;
    let whole = outcome
        .functions
        .values()
        .filter(|reviewed| is_whole(reviewed))
        .count();
    let mut lines = vec![format!(
        "  Functions compared in full, with no unexpected difference: {whole} of {}",
        outcome.functions.len()
    )];

    for (function, reviewed) in &outcome.functions {
        if outcome.shows_values || !is_whole(reviewed) {
            let Counts {
                equal,
                expected,
                different,
                skipped,
            } = reviewed;
            lines.push(format!("    {function}: {equal} equal, {expected} expected, {different} different, {skipped} skipped"));
        }
    }
    lines
}

fn example(example: &Example) -> Vec<String> {
    let mut lines = vec![format!("  {}: {}", example.id, example.message)];
    if let Some(route) = example.route {
        lines.push(format!(
            "    on {route}, for {} in {}",
            example.object, example.namespace
        ));
    }

    if example.values.is_empty() {
        lines.extend(example.paths.iter().map(|path| format!("      {path}")));
    }
    for Divergence { path, ours, theirs } in &example.values {
        lines.extend([
            format!("      {path}"),
            format!("        theirs: {theirs}"),
            format!("        ours:   {ours}"),
        ]);
    }
    lines
}
