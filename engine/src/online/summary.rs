//! Making a snapshot of what the steps have found. It still lacks its level, progress, seed and time.

use arrow::array::RecordBatch;
use dbo_estimator::{Estimator, Interval, Sampling, Step};

use super::estimate::tuple_ranges;
use super::levelwise::MAX_ROUNDS;
use super::report::{Estimators, MAX_WINDOWED_GROUPS, Report, report};
use super::stream::max_checkpoints;
use super::work::Work;
use crate::error::Result;
use crate::handle::Interrupt;
use crate::options::Options;
use crate::plan::{Certainty, Pick, Plan};
use crate::snapshot::{Snapshot, State, StepEstimate};

/// Its samples double, up to an eighth of a table.
const MAX_RIPPLE_TURNS: f64 = 20.0;

pub(super) fn exact(plan: &Plan, rows: RecordBatch, lucky: u64, options: &Options) -> Snapshot {
    let is_estimated =
        plan.outputs.columns.iter().map(|column| column.certainty != Certainty::Exact).collect();
    Snapshot {
        lucky: lucky / plan.grouping.set_count() as u64,
        is_estimated,
        ..Snapshot::exact(rows, 0, options.confidence, Default::default())
    }
}

/// The answer, once the last stage has read everything.
pub(super) fn complete(
    Work { plan, groups, .. }: &Work,
    options: &Options,
    interrupt: Interrupt,
) -> Result<Snapshot> {
    let rows = report(plan, groups, None, groups.if_slow(interrupt))?.rows;
    Ok(exact(plan, rows, groups.lucky(groups.steps().len() - 1), options))
}

/// It is stopped if it meets the error rule. `None` if no step has read anything yet.
pub(super) fn estimate(
    Work { plan, groups, pipeline, .. }: &Work,
    options: &Options,
    interrupt: Interrupt,
) -> Result<Option<Snapshot>> {
    let (steps, ranges) = (groups.steps(), tuple_ranges(plan, groups));
    let weights = Step::weights(steps);
    let counting: Vec<usize> = (0..steps.len()).filter(|&step| weights[step] > 0.0).collect();
    let Some(&latest) = counting.last() else { return Ok(None) };
    // The chance of a miss is split over all the snapshots that there can be.
    let partitioned = pipeline.sampled_joins().count() as f64;
    let has_ripple = plan.joins.steps.iter().any(|step| step.index.is_none());
    let snapshots = max_checkpoints(plan.streamed_table().rows())
        + MAX_ROUNDS as f64 * partitioned
        + if has_ripple { MAX_RIPPLE_TURNS } else { 0.0 };
    let anytime = 1.0 - (1.0 - options.confidence) / snapshots;
    let at = |confidence, weights: &[f64]| {
        Estimator::new(&groups.layout, steps, weights, &ranges, confidence)
    };
    let estimator =
        |weights: &[f64]| at(if options.anytime { anytime } else { options.confidence }, weights);
    let alone = |&step: &usize| {
        estimator(&(0..steps.len()).map(|other| f64::from(other == step)).collect::<Vec<_>>())
    };
    let is_levelwise = pipeline.sampled_joins().next().is_some();
    let others: Vec<_> = counting.iter().filter(|_| is_levelwise).map(alone).collect();
    let Report { rows, bounds, undecided, undecided_hidden, other_cells } = report(
        plan,
        groups,
        Some(&Estimators { shown: estimator(&weights), deciding: at(anytime, &weights), others }),
        groups.if_slow(interrupt),
    )?;
    let step_estimate = |(&step, cells): (&usize, _)| StepEstimate {
        level: steps[step].level,
        weight: weights[step],
        lucky: groups.lucky(step),
        cells,
    };
    let mut snapshot = Snapshot {
        state: State::Running,
        steps: counting.iter().zip(other_cells).map(step_estimate).collect(),
        notes: notes(plan, &steps[latest], options, undecided_hidden),
        bounds,
        undecided,
        ..exact(plan, rows, counting.iter().map(|&step| groups.lucky(step)).sum(), options)
    };
    if !plan.outputs.windows.is_empty() && groups.len() > MAX_WINDOWED_GROUPS {
        snapshot.notes.push(format!(
            "Window functions have no bounds over more than {MAX_WINDOWED_GROUPS} groups."
        ));
    }
    let is_precise = options
        .error
        .is_some_and(|error| snapshot.relative_error().is_some_and(|worst| worst <= error));
    if is_precise && snapshot.undecided.is_empty() && undecided_hidden == 0 {
        snapshot.state = State::Stopped;
    }
    Ok(Some(snapshot))
}

fn notes(plan: &Plan, step: &Step, options: &Options, undecided_hidden: usize) -> Vec<String> {
    let (outputs, mut notes) = (&plan.outputs, Vec::new());
    match &step.sampling {
        _ if !plan.grouping.has_keys() => {}
        Sampling::Units(sample) if step.level == 1 && !plan.is_groupwise() => {
            // A group of n rows is missed with a probability of at most (1 - share)^n.
            let rows = ((1.0 - options.confidence).ln() / (-sample.share()).ln_1p()).ceil();
            let table = plan.streamed_table().name();
            notes.push(format!("A group of up to {rows} rows of {table} could still be unseen."));
        }
        _ => {
            notes.push("A group that rests on a few rows or keys could still be unseen.".to_owned())
        }
    }
    if undecided_hidden > 0 {
        notes.push(format!(
            "HAVING is still undecided for {undecided_hidden} of the groups that are not shown."
        ));
    }
    let rule =
        if options.error.is_some() { ", so the error rule cannot stop the query" } else { "" };
    for (column, field) in outputs.columns.iter().zip(outputs.schema.fields()) {
        let (name, is_simple) =
            (field.name(), step.head_exposure == 0.0 && step.max_fan_out == 1.0);
        let pick = if let Certainty::Picked(pick) = column.certainty {
            plan.totals.picks.get(pick)
        } else {
            None
        };
        match pick {
            None if column.certainty != Certainty::Unbounded => {}
            Some(Pick::Quantile { .. }) if is_simple && field.data_type().is_numeric() => {}
            Some(Pick::Extreme { .. }) if field.data_type().is_numeric() => {
                let effect = if options.error.is_some() {
                    " The error rule waits until they are close."
                } else {
                    ""
                };
                notes.push(format!("{name} lies between the value seen so far and any limit that its columns set.{effect}"));
            }
            _ => notes.push(format!("There is no valid method to bound {name}{rule}.")),
        }
    }
    let ranges = || plan.totals.list.iter().map(|total| total.range);
    if ranges().any(|range| range.is_some_and(|range| range.body == Interval::EVERYTHING)) {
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
