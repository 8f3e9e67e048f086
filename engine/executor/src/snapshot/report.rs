//! From groups to result rows: HAVING, ORDER BY and LIMIT, and the bounds of each cell.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{SortOptions, cast, concat_batches, take_record_batch};
use arrow::datatypes::DataType;
use datafusion::physical_expr::PhysicalExpr;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_estimator::{Cell, Estimator, Formula, Group, Interval};
use dbo_kernels::batch::batch_of;
use dbo_kernels::doubles;
use dbo_kernels::mask::gather;
use dbo_kernels::sort::SortKeys;
use dbo_sql::evaluate::evaluate;
use rayon::prelude::*;

use super::cells::Cells;
use super::undecided::Doubts;
use super::unseen::Unseen;
use super::values::group_batch;
use crate::plan::windows::{self, Frames};
use crate::plan::{Aggregation, Certainty, Outputs, Totals};
use crate::sink::aggregate::{Groups, Partition};
use crate::snapshot::Bounds;

/// Windows have bounds over at most this many groups, as the time grows with the square of that
/// number.
pub(crate) const MAX_WINDOWED_GROUPS: usize = 500;

pub(crate) struct Estimators<'a> {
    /// This estimator gives the values and bounds that the user sees.
    pub shown: Estimator<'a>,
    /// This estimator decides HAVING and LIMIT. Its bounds hold at all snapshots at once, as the
    /// decision is tried at each.
    pub deciding: Estimator<'a>,
    /// An estimator for each step alone, if the join is levelwise.
    pub others: Vec<Estimator<'a>>,
}

/// The estimated rows of a result, with their bounds and what is still open about them.
pub(crate) struct Report {
    pub rows: RecordBatch,
    pub bounds: Option<Bounds>,
    pub undecided: Vec<usize>,
    /// The number of groups that are not shown, and whose HAVING is undecided.
    pub undecided_hidden: usize,
    /// Whether it is known that no group is still unseen. That is only looked into if it matters.
    pub has_all_groups: bool,
    /// Whether an unseen group could push a row out of the result.
    pub fears_unseen: bool,
    /// For each of the other estimators, column and row, its own cell.
    pub other_cells: Vec<Vec<Vec<Option<Cell>>>>,
}

/// The groups of one partition, after HAVING and the partition's own top-N.
pub(crate) struct PartitionReport<'a> {
    /// The keys and aggregates of its groups, if the plan has a list to check them against.
    seen: Option<RecordBatch>,
    /// The slots that pass HAVING.
    pub accepted: Vec<u32>,
    /// The top-N candidates: the accepted slots that could be within the limit.
    candidates: Vec<u32>,
    /// The keys and aggregates of the candidates.
    candidate_rows: RecordBatch,
    /// What bounds the groups' outputs, or `None` for an exact result.
    pub cells: Option<Cells<'a>>,
}

/// A group, by the position of its partition's report and by its slot.
pub(crate) type GroupId = (usize, u32);

/// Estimates the rows of the result, and bounds each of their cells.
pub(crate) fn report(
    aggregation: &Aggregation,
    groups: &Groups,
    estimators: &Estimators,
    interrupt: Interrupt,
) -> Result<Report> {
    let Estimators { shown: estimator, deciding, others } = estimators;
    let outputs = &aggregation.outputs;
    let is_tidy = groups.are_few();
    let parts = parts(aggregation, groups, Some(estimator), is_tidy, interrupt)?;
    let candidate_rows =
        concat_batches(&outputs.group_schema, parts.iter().map(|part| &part.candidate_rows))?;
    let (all_rows, qualified, frames) =
        qualified_rows(outputs, &candidate_rows, groups.len() <= MAX_WINDOWED_GROUPS)?;
    let first = first_rows(aggregation, &take_rows(&all_rows, &qualified)?, is_tidy)?;
    let chosen = gather(&qualified, &first[outputs.skip.min(first.len())..]);
    let rows = output_columns(outputs, &take_rows(&all_rows, &chosen)?)?;

    let candidates = parts
        .iter()
        .enumerate()
        .flat_map(|(number, part)| part.candidates.iter().map(move |&slot| (number, slot)));
    let candidates: Vec<GroupId> = candidates.collect();
    let shown: Vec<GroupId> =
        chosen.iter().map(|&candidate| candidates[candidate as usize]).collect();
    let framed = candidates.iter().zip(&frames).filter_map(|(&(part, slot), frames)| {
        Some(Group { frames, ..parts[part].cells.as_ref()?.group(slot) })
    });
    let framed: Vec<Group> = framed.collect();
    let unseen = Unseen::find(aggregation, estimator, parts.iter().flat_map(|part| &part.seen))?;
    let bounds = outputs.columns.iter().zip(rows.columns()).map(|(column, values)| {
        let values = (column.certainty != Certainty::Exact).then(|| doubles(values)).flatten();
        let windowed = column.certainty.formula().filter(|formula| Formula::has_frames(formula));
        let cell = |(row, &(part, slot)): (usize, &GroupId)| -> Option<Interval> {
            let values = values.as_ref()?;
            let candidate = chosen[row] as usize;
            let bounds = match windowed {
                Some(formula) if !unseen.spares(outputs, formula, &framed, candidate) => {
                    return None;
                }
                // A NULL from an empty frame, such as the first row's LAG, will stay NULL.
                Some(_) if values.is_null(row) => {
                    return frames
                        .get(candidate)?
                        .iter()
                        .any(Vec::is_empty)
                        .then_some(Interval::EVERYTHING);
                }
                Some(formula) => {
                    estimator
                        .cell(formula, (!framed.is_empty()).then_some(&framed)?, candidate)
                        .bounds
                }
                None => parts[part].cells.as_ref().filter(|_| values.is_valid(row))?.bounds(
                    estimator,
                    &column.certainty,
                    slot,
                ),
            };
            // The value shown was rounded to its type, and the bounds were not.
            Some(bounds?.including(values.value(row)))
        };
        shown.iter().enumerate().map(cell).collect()
    });
    let shown_groups = take_rows(&candidate_rows, &chosen)?;
    let Doubts { undecided, undecided_hidden, fears_unseen } =
        Doubts::find(outputs, deciding, &parts, (&shown, &shown_groups), &unseen)?;
    let cells_of = |other: &Estimator| {
        let cell = |certainty, &(part, slot): &GroupId| {
            parts[part].cells.as_ref()?.cell(other, certainty, slot)
        };
        let columns = outputs.columns.iter();
        columns
            .map(|column| shown.iter().map(|group| cell(&column.certainty, group)).collect())
            .collect()
    };
    let other_cells = others.iter().map(cells_of).collect();
    Ok(Report {
        bounds: Some(bounds.collect()),
        rows,
        undecided,
        undecided_hidden,
        has_all_groups: unseen.is_empty(),
        fears_unseen,
        other_cells,
    })
}

/// Computes the windows over `groups`. It gives the groups with the windows' columns, the positions
/// of those that pass QUALIFY, and with `wants_frames` the frames of the windows.
pub(crate) fn qualified_rows(
    outputs: &Outputs,
    groups: &RecordBatch,
    wants_frames: bool,
) -> Result<(RecordBatch, Vec<u32>, Frames)> {
    let wants_frames = wants_frames && !outputs.windows.is_empty();
    let (rows, frames) =
        windows::apply(&outputs.windows, &outputs.row_schema, groups, wants_frames)?;
    let qualified =
        passing(outputs.qualify.as_ref(), &rows, (0..rows.num_rows() as u32).collect())?;
    Ok((rows, qualified, frames))
}

/// The columns of the result, for `rows` whose first columns are those of the groups and their
/// windows.
pub(crate) fn output_columns(outputs: &Outputs, rows: &RecordBatch) -> Result<RecordBatch> {
    let columns = outputs.columns.iter().map(|column| evaluate(&column.expr, rows));
    Ok(batch_of(&outputs.schema, columns.collect::<Result<_>>()?, rows.num_rows())?)
}

/// Keeps those of the `rows` of `batch` for which the `condition`, if there is one, is true.
fn passing(
    condition: Option<&Arc<dyn PhysicalExpr>>,
    batch: &RecordBatch,
    mut rows: Vec<u32>,
) -> Result<Vec<u32>> {
    if let Some(condition) = condition {
        let passes = cast(&evaluate(condition, batch)?, &DataType::Boolean)?;
        rows.retain(|&row| {
            passes.is_valid(row as usize) && passes.as_boolean().value(row as usize)
        });
    }
    Ok(rows)
}

/// The exact groups that pass HAVING and could be within the limit, a batch for each partition.
pub(crate) fn exact_candidates(
    aggregation: &Aggregation,
    groups: &Groups,
    is_tidy: bool,
    interrupt: Interrupt,
) -> Result<Vec<RecordBatch>> {
    let parts = parts(aggregation, groups, None, is_tidy, interrupt)?;
    Ok(parts.into_iter().map(|part| part.candidate_rows).collect())
}

fn parts<'a>(
    aggregation: &'a Aggregation,
    groups: &'a Groups,
    estimator: Option<&Estimator>,
    is_tidy: bool,
    interrupt: Interrupt,
) -> Result<Vec<PartitionReport<'a>>> {
    let partitions: Vec<_> =
        groups.partitions.iter().filter(|partition| partition.directory.len() > 0).collect();
    let partitions =
        partitions.into_par_iter().with_min_len(if groups.are_few() { usize::MAX / 2 } else { 1 });
    partitions
        .map(|partition| {
            interrupt
                .check()
                .and_then(|()| PartitionReport::new(aggregation, partition, estimator, is_tidy))
        })
        .collect()
}

impl<'a> PartitionReport<'a> {
    fn new(
        aggregation: &'a Aggregation,
        partition: &'a Partition,
        estimator: Option<&Estimator>,
        is_tidy: bool,
    ) -> Result<Self> {
        let groups = group_batch(aggregation, partition, estimator)?;
        let outputs = &aggregation.outputs;
        let all = groups.batch.clone();
        let mut accepted: Vec<u32> = (0..all.num_rows() as u32).collect();
        if let Some(estimator) = estimator.filter(|_| aggregation.grouping.has_keys()) {
            // Drop a group that was met only by steps that no longer count.
            accepted.retain(|&slot| {
                estimator.total(Group::new(&partition.moments, slot as usize), Totals::TUPLES) > 0.0
            });
        }
        let is_checked = estimator.is_some() && aggregation.possible_groups.is_some();
        let seen = is_checked.then(|| take_rows(&all, &accepted)).transpose()?;
        let accepted = passing(outputs.having.as_ref(), &all, accepted)?;
        let (mut candidates, mut candidate_rows) = (accepted.clone(), take_rows(&all, &accepted)?);
        if outputs.top_n().is_some() {
            let first = first_rows(aggregation, &candidate_rows, is_tidy)?;
            (candidates, candidate_rows) =
                (gather(&accepted, &first), take_rows(&candidate_rows, &first)?);
        }
        let cells = estimator.map(|_| Cells::new(aggregation, groups, partition));
        Ok(Self { seen, accepted, candidates, candidate_rows, cells: cells.transpose()? })
    }
}

pub(crate) fn take_rows(batch: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    if rows.iter().copied().eq(0..batch.num_rows() as u32) {
        return Ok(batch.clone());
    }
    Ok(take_record_batch(batch, &UInt32Array::from(rows.to_vec()))?)
}

/// The keys by which `groups` are put in order. With `is_tidy`, ties go by the keys of the groups,
/// so that a few groups keep their positions from one snapshot to the next.
pub(crate) fn sort_keys(
    aggregation: &Aggregation,
    groups: &RecordBatch,
    is_tidy: bool,
) -> Result<Vec<(ArrayRef, SortOptions)>> {
    let order = aggregation
        .outputs
        .order
        .iter()
        .map(|(key, options)| Ok((evaluate(&key.expr, groups)?, *options)));
    let key_count =
        aggregation.outputs.group_schema.fields().len() - aggregation.totals.aggregates.len();
    let ties = groups.columns()[..if is_tidy { key_count } else { 0 }].iter();
    order
        .chain(ties.map(|values| Ok((values.clone(), SortOptions::default().nulls_last()))))
        .collect()
}

/// The positions of the groups up to the end of the limit, in order.
fn first_rows(aggregation: &Aggregation, groups: &RecordBatch, is_tidy: bool) -> Result<Vec<u32>> {
    let Outputs { skip, fetch, .. } = aggregation.outputs;
    let end = fetch.map_or(usize::MAX, |fetch| skip.saturating_add(fetch)).min(groups.num_rows());
    let keys = sort_keys(aggregation, groups, is_tidy)?;
    if keys.is_empty() || end == 0 {
        return Ok((0..end as u32).collect());
    }
    SortKeys::first_positions(&keys, groups.num_rows(), end)
}
