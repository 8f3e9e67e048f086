//! Making a snapshot of what the steps have found. It still lacks its level, progress, seed and time.

use arrow::array::RecordBatch;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_common::options::Options;
use dbo_estimator::{Estimator, Step};

use super::estimate::tuple_ranges;
use super::levelwise::MAX_ROUNDS;
use super::notes::notes;
use super::report::{Estimators, Report, report};
use super::stream::max_checkpoints;
use super::work::Work;
use crate::plan::{Certainty, Plan};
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
    let (steps, ranges) = (groups.steps(), tuple_ranges(plan, groups, options.assume_range));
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
    let confidence = if options.anytime { anytime } else { options.confidence };
    // A quantile's bounds shrink at once when its estimate strays from a tie or a gap, so to stop on
    // their width is to stop on its value.
    let quantile_confidence = if options.error.is_some() { anytime } else { confidence };
    let estimator =
        |weights: &[f64]| at(confidence, weights).with_quantile_confidence(quantile_confidence);
    let alone = |&step: &usize| {
        estimator(&(0..steps.len()).map(|other| f64::from(other == step)).collect::<Vec<_>>())
    };
    let is_levelwise = pipeline.sampled_joins().next().is_some();
    let others: Vec<_> = counting.iter().filter(|_| is_levelwise).map(alone).collect();
    let report = report(
        plan,
        groups,
        Some(&Estimators { shown: estimator(&weights), deciding: at(anytime, &weights), others }),
        groups.if_slow(interrupt),
    )?;
    let notes = notes(plan, groups, &steps[latest], &report, options);
    let Report { rows, bounds, undecided, undecided_hidden, other_cells, .. } = report;
    let step_estimate = |(&step, cells): (&usize, _)| StepEstimate {
        level: steps[step].level,
        weight: weights[step],
        lucky: groups.lucky(step),
        cells,
    };
    let mut snapshot = Snapshot {
        state: State::Running,
        steps: counting.iter().zip(other_cells).map(step_estimate).collect(),
        notes,
        bounds,
        undecided,
        ..exact(plan, rows, counting.iter().map(|&step| groups.lucky(step)).sum(), options)
    };
    let is_precise = options
        .error
        .is_some_and(|error| snapshot.relative_error().is_some_and(|worst| worst <= error));
    if is_precise && snapshot.undecided.is_empty() && undecided_hidden == 0 {
        snapshot.state = State::Stopped;
    }
    Ok(Some(snapshot))
}
