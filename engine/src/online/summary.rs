//! Making a snapshot of what a stage has found.

use dbo_estimator::{Estimator, Interval, Sampling};

use super::estimate::row_ranges;
use super::groups::Groups;
use super::report::{Report, report};
use crate::error::Result;
use crate::handle::Interrupt;
use crate::options::Options;
use crate::plan::{Certainty, Plan};
use crate::snapshot::{Snapshot, State};

pub(super) struct Evidence<'a> {
    pub groups: &'a Groups,
    pub sampling: Sampling<'a>,
    /// Whether rows of the streamed table were sampled, and nothing else.
    pub is_by_row: bool,
    /// The most tuples that one more sampled row could bring.
    pub max_fan_out: f64,
    pub progress: f64,
}

impl Evidence<'_> {
    /// A snapshot that still lacks its seed and time. If it is running and meets the error rule, it
    /// comes back stopped.
    pub fn snapshot(
        &self,
        plan: &Plan,
        options: &Options,
        state: State,
        interrupt: Interrupt,
    ) -> Result<Snapshot> {
        let (groups, ranges) = (self.groups, row_ranges(plan, self.groups, self.max_fan_out));
        let estimator = (state != State::Exact)
            .then(|| Estimator::new(&groups.layout, self.sampling, &ranges, options.confidence));
        let Report { rows, bounds, undecided, undecided_hidden } =
            report(plan, groups, estimator.as_ref(), groups.if_slow(interrupt))?;
        let mut snapshot = Snapshot {
            state,
            progress: self.progress,
            lucky: groups.lucky(),
            is_estimated: plan
                .outputs
                .columns
                .iter()
                .map(|column| column.certainty != Certainty::Exact)
                .collect(),
            notes: if state == State::Exact {
                Vec::new()
            } else {
                self.notes(plan, options, undecided_hidden)
            },
            bounds,
            undecided,
            ..Snapshot::exact(rows, 0, options.confidence, Default::default())
        };
        let is_precise = options
            .error
            .is_some_and(|error| snapshot.relative_error().is_some_and(|worst| worst <= error));
        if state == State::Running
            && is_precise
            && snapshot.undecided.is_empty()
            && undecided_hidden == 0
        {
            snapshot.state = State::Stopped;
        }
        Ok(snapshot)
    }

    fn notes(&self, plan: &Plan, options: &Options, undecided_hidden: usize) -> Vec<String> {
        let (outputs, mut notes) = (&plan.outputs, Vec::new());
        match self.sampling {
            _ if !plan.grouping.has_keys() => {}
            Sampling::Units(sample) if self.is_by_row => {
                // A group of n rows is missed with a probability of at most (1 - share)^n.
                let rows = ((1.0 - options.confidence).ln() / (-sample.share()).ln_1p()).ceil();
                let table = plan.inputs.list[plan.joins.streamed].table.name();
                notes.push(format!(
                    "A group of up to {rows} rows of {table} could still be unseen."
                ));
            }
            _ => notes
                .push("A group that rests on a few rows or keys could still be unseen.".to_owned()),
        }
        if undecided_hidden > 0 {
            notes.push(format!(
                "HAVING is still undecided for {undecided_hidden} groups that are not shown."
            ));
        }
        let rule =
            if options.error.is_some() { ", so the error rule cannot stop the query" } else { "" };
        for (column, field) in outputs.columns.iter().zip(outputs.schema.fields()) {
            if column.certainty == Certainty::Unbounded {
                notes.push(format!("There is no valid method to bound {}{rule}.", field.name()));
            }
        }
        let ranges = || plan.totals.list.iter().map(|total| total.range);
        if ranges().any(|range| range == Some(Interval::EVERYTHING)) {
            notes.push(format!(
                "A sum has no bounds, because one row could add any amount to it{rule}."
            ));
        }
        if ranges().any(|range| range.is_none()) {
            notes.push(
                "The bounds assume that no unseen value is far larger than those seen.".to_owned(),
            );
        }
        if outputs.columns.iter().all(|column| column.certainty == Certainty::Exact) {
            notes.push(format!("These are the rows found so far{rule}."));
        }
        notes
    }
}
