//! From groups to result rows: HAVING, ORDER BY and LIMIT, and the bounds of each cell.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{
    SortColumn, SortOptions, cast, concat_batches, lexsort_to_indices, take_record_batch,
};
use arrow::datatypes::DataType;
use datafusion::physical_expr::PhysicalExpr;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_estimator::{Cell, Estimator, Formula, Group, Interval};
use dbo_kernels::canonical::canonical;
use dbo_kernels::doubles;
use dbo_kernels::mask::gather;
use dbo_sql::evaluate::evaluate;
use rayon::prelude::*;

use super::cells::Cells;
use super::estimate::group_batch;
use super::groups::{Groups, Partition};
use super::undecided::Doubts;
use super::unseen::Unseen;
use crate::plan::windows::{self, Frames};
use crate::plan::{Certainty, Outputs, Plan, Totals};
use crate::snapshot::Bounds;

/// Without ORDER BY, up to this many groups are put in the order of their keys, so that they keep
/// their places from one snapshot to the next.
const MAX_TIDIED_GROUPS: usize = 10_000;
/// The bounds of windows take time in the square of the groups.
pub(super) const MAX_WINDOWED_GROUPS: usize = 500;

pub(super) struct Estimators<'a> {
    pub shown: Estimator<'a>,
    /// Its bounds hold at all snapshots at once, as a decision that is tried at each must.
    pub deciding: Estimator<'a>,
    /// Each step's own.
    pub others: Vec<Estimator<'a>>,
}

pub(super) struct Report {
    pub rows: RecordBatch,
    pub bounds: Option<Bounds>,
    pub undecided: Vec<usize>,
    /// The groups that HAVING rejects now, but may yet accept.
    pub undecided_hidden: usize,
    /// Whether it is known that no group is still unseen. That is only looked into if it matters.
    pub has_all_groups: bool,
    /// Whether an unseen group could push a row out of the result.
    pub fears_unseen: bool,
    /// For each of the other estimators, column and row, its own cell.
    pub other_cells: Vec<Vec<Vec<Option<Cell>>>>,
}

/// The groups of one partition.
pub(super) struct Part<'a> {
    /// The keys and aggregates of its groups, if the plan has a list to check them against.
    seen: Option<RecordBatch>,
    /// The slots that pass HAVING.
    pub accepted: Vec<u32>,
    /// Those of them that could be within the limit, and their keys and aggregates.
    leaders: Vec<u32>,
    leader_rows: RecordBatch,
    /// `None` for an exact result.
    pub cells: Option<Cells<'a>>,
}

/// A group, by its part and its slot.
pub(super) type Place = (usize, u32);

/// The result is exact if there is no estimator.
pub(super) fn report(
    plan: &Plan,
    groups: &Groups,
    estimators: Option<&Estimators>,
    interrupt: Interrupt,
) -> Result<Report> {
    let (outputs, estimator) = (&plan.outputs, estimators.map(|estimators| &estimators.shown));
    let is_few = groups.len() <= MAX_TIDIED_GROUPS;
    let tidying_keys =
        if is_few { outputs.group_schema.fields().len() - plan.totals.aggregates.len() } else { 0 };
    let partitions: Vec<_> =
        groups.partitions.iter().filter(|partition| partition.directory.len() > 0).collect();
    let partitions =
        partitions.into_par_iter().with_min_len(if is_few { usize::MAX / 2 } else { 1 });
    let parts = partitions.map(|partition| {
        interrupt.check().and_then(|()| Part::new(plan, partition, estimator, tidying_keys))
    });
    let parts = parts.collect::<Result<Vec<_>>>()?;

    let leader_rows =
        concat_batches(&outputs.group_schema, parts.iter().map(|part| &part.leader_rows))?;
    let wants_frames = estimator.is_some() && groups.len() <= MAX_WINDOWED_GROUPS;
    let (rows, chosen, frames) = result_rows(outputs, &leader_rows, tidying_keys, wants_frames)?;
    let Some(Estimators { shown: estimator, deciding, others }) = estimators else {
        return Ok(Report {
            rows,
            bounds: None,
            undecided: Vec::new(),
            undecided_hidden: 0,
            has_all_groups: true,
            fears_unseen: false,
            other_cells: Vec::new(),
        });
    };

    let leaders = parts
        .iter()
        .enumerate()
        .flat_map(|(number, part)| part.leaders.iter().map(move |&slot| (number, slot)));
    let leaders: Vec<Place> = leaders.collect();
    let shown: Vec<Place> = chosen.iter().map(|&leader| leaders[leader as usize]).collect();
    let framed = leaders.iter().zip(&frames).filter_map(|(&(part, slot), frames)| {
        Some(Group { frames, ..parts[part].cells.as_ref()?.group(slot) })
    });
    let framed: Vec<Group> = framed.collect();
    let unseen = Unseen::find(plan, estimator, parts.iter().flat_map(|part| &part.seen))?;
    let bounds = outputs.columns.iter().zip(rows.columns()).map(|(column, values)| {
        let values = (column.certainty != Certainty::Exact).then(|| doubles(values)).flatten();
        let windowed = column.certainty.formula().filter(|formula| Formula::has_frames(formula));
        let cell = |(row, &(part, slot)): (usize, &Place)| -> Option<Interval> {
            let (values, leader) = (values.as_ref()?, chosen[row] as usize);
            let bounds = match windowed {
                Some(formula) if !unseen.spares(outputs, formula, &framed, leader) => return None,
                // Such as the first row's LAG, which will stay NULL.
                Some(_) if values.is_null(row) => {
                    return frames
                        .get(leader)?
                        .iter()
                        .any(Vec::is_empty)
                        .then_some(Interval::EVERYTHING);
                }
                Some(formula) => {
                    estimator.cell(formula, (!framed.is_empty()).then_some(&framed)?, leader).bounds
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
    let shown_groups = take(&leader_rows, &chosen)?;
    let Doubts { undecided, undecided_hidden, fears_unseen } =
        Doubts::find(outputs, deciding, &parts, (&shown, &shown_groups), &unseen)?;
    let cells_of = |other: &Estimator| {
        let cell = |certainty, &(part, slot): &Place| {
            parts[part].cells.as_ref()?.cell(other, certainty, slot)
        };
        let columns = outputs.columns.iter();
        columns
            .map(|column| shown.iter().map(|place| cell(&column.certainty, place)).collect())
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

/// The result, the place of each of its rows among `leader_rows`, and any frames of those.
fn result_rows(
    outputs: &Outputs,
    leader_rows: &RecordBatch,
    tidying_keys: usize,
    wants_frames: bool,
) -> Result<(RecordBatch, Vec<u32>, Frames)> {
    let (rows, frames) = windows::apply(
        &outputs.windows,
        &outputs.row_schema,
        leader_rows,
        wants_frames && !outputs.windows.is_empty(),
    )?;
    let qualified =
        passing(outputs.qualify.as_ref(), &rows, (0..rows.num_rows() as u32).collect())?;
    let first = first_rows(outputs, &take(&rows, &qualified)?, tidying_keys)?;
    let chosen = gather(&qualified, &first[outputs.skip.min(first.len())..]);
    let shown_rows = take(&rows, &chosen)?;
    let columns = outputs.columns.iter().map(|column| evaluate(&column.expr, &shown_rows));
    Ok((
        RecordBatch::try_new(outputs.schema.clone(), columns.collect::<Result<_>>()?)?,
        chosen,
        frames,
    ))
}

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

/// Those exact groups that could be in the result, gathered from groups that come in parts.
#[derive(Default)]
pub(super) struct Leaders(Vec<RecordBatch>);

impl Leaders {
    pub fn of(plan: &Plan, groups: &Groups) -> Result<Self> {
        let parts = groups
            .partitions
            .iter()
            .map(|partition| compact_rows(Part::new(plan, partition, None, 0)?.leader_rows));
        Ok(Self(parts.collect::<Result<_>>()?))
    }

    pub fn append(&mut self, more: Self, plan: &Plan) -> Result<()> {
        self.0.extend(more.0.into_iter().filter(|rows| rows.num_rows() > 0));
        let outputs = &plan.outputs;
        if outputs.leaders().is_some_and(|leaders| self.len() / 2 > leaders) {
            let all = concat_batches(&outputs.group_schema, &std::mem::take(&mut self.0))?;
            self.0.push(compact_rows(take(&all, &first_rows(outputs, &all, 0)?)?)?);
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(RecordBatch::num_rows).sum()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(RecordBatch::get_array_memory_size).sum()
    }

    pub fn into_result(self, plan: &Plan) -> Result<RecordBatch> {
        let all = concat_batches(&plan.outputs.group_schema, &self.0)?;
        drop(self);
        Ok(result_rows(&plan.outputs, &all, 0, false)?.0)
    }
}

impl<'a> Part<'a> {
    fn new(
        plan: &'a Plan,
        partition: &'a Partition,
        estimator: Option<&Estimator>,
        tidying_keys: usize,
    ) -> Result<Self> {
        let groups = group_batch(plan, partition, estimator)?;
        let (outputs, all) = (&plan.outputs, groups.batch.clone());
        let mut accepted: Vec<u32> = (0..all.num_rows() as u32).collect();
        if let Some(estimator) = estimator.filter(|_| plan.grouping.has_keys()) {
            // Only a step that no longer counts may have met a group.
            accepted.retain(|&slot| {
                estimator.total(Group::new(&partition.moments, slot as usize), Totals::TUPLES) > 0.0
            });
        }
        let is_checked = estimator.is_some() && plan.possible_groups.is_some();
        let seen = is_checked.then(|| take(&all, &accepted)).transpose()?;
        let accepted = passing(outputs.having.as_ref(), &all, accepted)?;
        let (mut leaders, mut leader_rows) = (accepted.clone(), take(&all, &accepted)?);
        if outputs.leaders().is_some() {
            let first = first_rows(outputs, &leader_rows, tidying_keys)?;
            (leaders, leader_rows) = (gather(&accepted, &first), take(&leader_rows, &first)?);
        }
        let cells = estimator.map(|_| Cells::new(plan, groups, partition));
        Ok(Self { seen, accepted, leaders, leader_rows, cells: cells.transpose()? })
    }
}

/// A few strings would otherwise keep alive the buffers of all those that they were taken from.
pub(super) fn compact(values: &ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Utf8View => Arc::new(values.as_string_view().gc()),
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        _ => values.clone(),
    }
}

fn compact_rows(rows: RecordBatch) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(rows.schema(), rows.columns().iter().map(compact).collect())?)
}

fn take(batch: &RecordBatch, rows: &[u32]) -> Result<RecordBatch> {
    if rows.iter().copied().eq(0..batch.num_rows() as u32) {
        return Ok(batch.clone());
    }
    Ok(take_record_batch(batch, &UInt32Array::from(rows.to_vec()))?)
}

/// The rows up to the end of the limit, in order. Ties go by the first `tidying_keys` columns.
fn first_rows(outputs: &Outputs, groups: &RecordBatch, tidying_keys: usize) -> Result<Vec<u32>> {
    let end = outputs
        .fetch
        .map_or(usize::MAX, |fetch| outputs.skip.saturating_add(fetch))
        .min(groups.num_rows());
    let mut order = Vec::new();
    for (key, options) in &outputs.order {
        order.push(SortColumn {
            values: canonical(&evaluate(&key.expr, groups)?),
            options: Some(*options),
        });
    }
    let options = Some(SortOptions::default().nulls_last());
    order.extend(
        groups.columns()[..tidying_keys]
            .iter()
            .map(|values| SortColumn { values: values.clone(), options }),
    );
    if order.is_empty() || end == 0 {
        return Ok((0..end as u32).collect());
    }
    Ok(lexsort_to_indices(&order, Some(end))?.values().to_vec())
}
