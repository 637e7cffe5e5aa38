//! The counts of a report, and the verdicts that follow from them.
use std::fmt;

use serde::Serialize;

use super::event::{ChartVerdict, Grouping};
use crate::finding::Severity;
use crate::simulate::Admission;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Summary {
    pub objects: usize,
    pub changed: usize,
    /// Refused objects, and errors that belong to no one object.
    pub refused: usize,
    pub warnings: usize,
    pub unreadable: usize,
    /// Warnings and notes that an author has asked not to see.
    pub silenced: usize,
}

#[derive(Default)]
pub struct Tally {
    pub summary: Summary,
    /// Whether some input was rightly not checked.
    pub has_passed_over: bool,
    has_fatal_warning: bool,
    /// Of the chart at hand.
    pub chart: ChartTally,
}

#[derive(Default)]
pub struct ChartTally {
    pub findings: usize,
    objects: usize,
    has_error: bool,
    has_fatal_warning: bool,
}

impl Tally {
    pub fn count_object(&mut self, admission: &Admission, grouping: Grouping) {
        let is_allowed = admission.is_allowed();
        self.summary.objects += 1;
        self.summary.changed += usize::from(is_allowed && !admission.changes.is_empty());
        self.summary.refused += usize::from(!is_allowed);
        self.chart.objects += usize::from(grouping == Grouping::WithItsChart);
    }

    pub fn count_finding(
        &mut self,
        severity: Severity,
        warnings_are_errors: bool,
        grouping: Grouping,
    ) {
        let is_fatal_warning = severity == Severity::Warning && warnings_are_errors;
        self.summary.warnings += usize::from(severity == Severity::Warning);
        self.has_fatal_warning |= is_fatal_warning;

        if grouping == Grouping::WithItsChart {
            self.chart.findings += 1;
            self.chart.has_error |= severity == Severity::Error;
            self.chart.has_fatal_warning |= is_fatal_warning;
        }
    }

    pub fn end_chart(&mut self) -> ChartVerdict {
        let chart = std::mem::take(&mut self.chart);
        if chart.has_error {
            ChartVerdict::Refused
        } else if self.summary.unreadable > 0 {
            ChartVerdict::Unknown
        } else if chart.objects == 0 {
            ChartVerdict::Empty
        } else if chart.has_fatal_warning {
            ChartVerdict::FailsOnWarnings
        } else {
            ChartVerdict::Passes
        }
    }

    pub fn is_empty(&self) -> bool {
        let Summary {
            objects,
            refused,
            unreadable,
            ..
        } = self.summary;
        objects + refused + unreadable == 0 && !self.has_passed_over
    }

    pub fn exit_status(&self) -> u8 {
        if self.summary.unreadable > 0 {
            return 2;
        }
        u8::from(self.summary.refused > 0 || self.has_fatal_warning)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            objects,
            changed,
            refused,
            warnings,
            unreadable,
            silenced,
        } = self;
        write!(
            out,
            "Objects: {objects}, changed: {changed}, refused: {refused}, warnings: {warnings}, unreadable: {unreadable}"
        )?;
        if *silenced > 0 {
            write!(out, ", silenced: {silenced}")?;
        }
        Ok(())
    }
}
