//! Making a snapshot of what the steps have found. The driver adds its level, progress, seed and
//! time.

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_common::options::Options;
use dbo_estimator::{Estimator, Step};

use super::notes::notes;
use super::report::{Estimators, Report, report};
use super::values::tuple_ranges;
use crate::driver::max_checkpoints;
use crate::levelwise::MAX_ROUNDS;
use crate::plan::{Aggregation, Certainty};
use crate::sink::aggregate::AggregateState;
use crate::snapshot::{Snapshot, State, StepEstimate};

/// A ripple join takes at most this many turns, as its samples double up to an eighth of a table.
const MAX_RIPPLE_TURNS: f64 = 20.0;

/// The exact snapshot of an aggregate of so many `tuples`, without its rows.
pub(crate) fn heading(aggregation: &Aggregation, tuples: u64) -> Snapshot {
    let columns = aggregation.outputs.columns.iter();
    Snapshot {
        lucky: tuples / aggregation.grouping.set_count() as u64,
        is_estimated: columns.map(|column| column.certainty != Certainty::Exact).collect(),
        ..Snapshot::online(aggregation.outputs.schema.clone())
    }
}

/// A running snapshot, and whether HAVING and LIMIT are decided for every group. It gives `None` if
/// no step has read anything yet.
pub(crate) fn estimate(
    state: &AggregateState,
    options: &Options,
    interrupt: Interrupt,
) -> Result<Option<(Snapshot, bool)>> {
    let AggregateState { aggregation, groups, stream, .. } = state;
    let joiner = &stream.joiner;
    let steps = groups.steps();
    let ranges = tuple_ranges(aggregation, groups, options.assume_range);
    let weights = Step::weights(steps);
    let counting: Vec<usize> = (0..steps.len()).filter(|&step| weights[step] > 0.0).collect();
    let Some(&latest) = counting.last() else { return Ok(None) };
    // The chance of a miss is split over all the snapshots that there can be.
    let partitioned = joiner.sampled_joins().count() as f64;
    let has_ripple = joiner.joins.steps.iter().any(|step| step.index.is_none());
    let snapshots = max_checkpoints(state.pipeline.inputs.list[aggregation.sampled].table.rows())
        + MAX_ROUNDS as f64 * partitioned
        + if has_ripple { MAX_RIPPLE_TURNS } else { 0.0 };
    let anytime = 1.0 - (1.0 - options.confidence) / snapshots;
    let at = |confidence, weights: &[f64]| {
        Estimator::new(&groups.layout, steps, weights, &ranges, confidence)
    };
    let confidence = if options.anytime { anytime } else { options.confidence };
    // A quantile's bounds shrink at once when its estimate strays from a tie or a gap, so to stop
    // on their width is to stop on its value.
    let quantile_confidence = if options.error.is_some() { anytime } else { confidence };
    let estimator =
        |weights: &[f64]| at(confidence, weights).with_quantile_confidence(quantile_confidence);
    let alone = |&step: &usize| {
        estimator(&(0..steps.len()).map(|other| f64::from(other == step)).collect::<Vec<_>>())
    };
    let is_levelwise = joiner.sampled_joins().next().is_some();
    let others: Vec<_> = counting.iter().filter(|_| is_levelwise).map(alone).collect();
    let report = report(
        aggregation,
        groups,
        &Estimators { shown: estimator(&weights), deciding: at(anytime, &weights), others },
        groups.if_slow(interrupt),
    )?;
    let notes = notes(state, &steps[latest], &report, options);
    let Report { rows, bounds, undecided, undecided_hidden, other_cells, .. } = report;
    let step_estimate = |(&step, cells): (&usize, _)| StepEstimate {
        level: steps[step].level,
        weight: weights[step],
        lucky: groups.found_tuples(step),
        cells,
    };
    let snapshot = Snapshot {
        state: State::Running,
        steps: counting.iter().zip(other_cells).map(step_estimate).collect(),
        notes,
        bounds,
        undecided,
        rows,
        ..heading(aggregation, counting.iter().map(|&step| groups.found_tuples(step)).sum())
    };
    let is_decided = snapshot.undecided.is_empty() && undecided_hidden == 0;
    Ok(Some((snapshot, is_decided)))
}
