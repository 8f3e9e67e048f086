//! From groups to result rows: HAVING, ORDER BY and LIMIT, and the bounds of each cell.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{
    SortColumn, SortOptions, cast, concat_batches, lexsort_to_indices, take_record_batch,
};
use arrow::datatypes::DataType;
use datafusion::common::float_semantics::normalize_floats;
use dbo_estimator::{Cell, Estimator, Interval};
use rayon::prelude::*;

use super::estimate::group_batch;
use super::groups::{Groups, Partition};
use super::undecided::{Cells, Doubts};
use crate::error::Result;
use crate::expr::evaluate;
use crate::handle::Interrupt;
use crate::kernels::mask::gather;
use crate::plan::{Outputs, Plan, Totals};
use crate::snapshot::{Bounds, doubles};

/// Without ORDER BY, up to this many groups are put in the order of their keys, so that they keep
/// their places from one snapshot to the next.
const MAX_TIDIED_GROUPS: usize = 10_000;

pub(super) struct Report {
    pub rows: RecordBatch,
    pub bounds: Option<Bounds>,
    pub undecided: Vec<usize>,
    /// The groups that HAVING rejects now, but may yet accept.
    pub undecided_hidden: usize,
    /// For each of the other estimators, column and row, its own cell.
    pub other_cells: Vec<Vec<Vec<Option<Cell>>>>,
}

/// The groups of one partition.
pub(super) struct Part<'a> {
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
    estimator: Option<&Estimator>,
    others: &[Estimator],
    interrupt: Interrupt,
) -> Result<Report> {
    let outputs = &plan.outputs;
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
    let (rows, chosen) = result_rows(outputs, &leader_rows, tidying_keys)?;
    if estimator.is_none() {
        return Ok(Report {
            rows,
            bounds: None,
            undecided: Vec::new(),
            undecided_hidden: 0,
            other_cells: Vec::new(),
        });
    }

    let leaders = parts
        .iter()
        .enumerate()
        .flat_map(|(number, part)| part.leaders.iter().map(move |&slot| (number, slot)));
    let leaders: Vec<Place> = leaders.collect();
    let shown: Vec<Place> = chosen.iter().map(|&leader| leaders[leader as usize]).collect();
    let bounds = outputs.columns.iter().zip(rows.columns()).map(|(column, values)| {
        let values = column.certainty.formula().and_then(|_| doubles(values));
        let cell = |(row, &(part, slot)): (usize, &Place)| -> Option<Interval> {
            let value = values.as_ref().filter(|values| values.is_valid(row))?.value(row);
            // The value shown was rounded to its type, and the bounds were not.
            Some(parts[part].cells.as_ref()?.bounds(&column.certainty, slot)?.including(value))
        };
        shown.iter().enumerate().map(cell).collect()
    });
    let Doubts { undecided, undecided_hidden } = Doubts::find(outputs, &parts, &shown);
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
    Ok(Report { bounds: Some(bounds.collect()), rows, undecided, undecided_hidden, other_cells })
}

/// The result, and the place of each of its rows among `leader_rows`.
fn result_rows(
    outputs: &Outputs,
    leader_rows: &RecordBatch,
    tidying_keys: usize,
) -> Result<(RecordBatch, Vec<u32>)> {
    let mut chosen = first_rows(outputs, leader_rows, tidying_keys)?;
    chosen.drain(..outputs.skip.min(chosen.len()));
    let shown_rows = take(leader_rows, &chosen)?;
    let columns = outputs.columns.iter().map(|column| evaluate(&column.expr, &shown_rows));
    Ok((RecordBatch::try_new(outputs.schema.clone(), columns.collect::<Result<_>>()?)?, chosen))
}

/// Those exact groups that could be in the result, gathered from groups that come in parts.
#[derive(Default)]
pub(super) struct Leaders(Vec<RecordBatch>);

impl Leaders {
    pub fn of(plan: &Plan, groups: &Groups) -> Result<Self> {
        let parts = groups
            .partitions
            .iter()
            .map(|partition| compact(Part::new(plan, partition, None, 0)?.leader_rows));
        Ok(Self(parts.collect::<Result<_>>()?))
    }

    pub fn append(&mut self, more: Self, plan: &Plan) -> Result<()> {
        self.0.extend(more.0.into_iter().filter(|rows| rows.num_rows() > 0));
        let outputs = &plan.outputs;
        if outputs.fetch.is_some_and(|fetch| self.len() / 2 > outputs.skip.saturating_add(fetch)) {
            let all = concat_batches(&outputs.group_schema, &std::mem::take(&mut self.0))?;
            self.0.push(compact(take(&all, &first_rows(outputs, &all, 0)?)?)?);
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
        Ok(result_rows(&plan.outputs, &all, 0)?.0)
    }
}

impl<'a> Part<'a> {
    fn new(
        plan: &Plan,
        partition: &'a Partition,
        estimator: Option<&'a Estimator>,
        tidying_keys: usize,
    ) -> Result<Self> {
        let (outputs, all) = (&plan.outputs, group_batch(plan, partition, estimator)?);
        let mut accepted: Vec<u32> = (0..all.num_rows() as u32).collect();
        if let Some(estimator) = estimator.filter(|_| plan.grouping.has_keys()) {
            // Only a step that no longer counts may have met a group.
            accepted.retain(|&slot| {
                estimator.total(partition.group(slot as usize), Totals::TUPLES) > 0.0
            });
        }
        if let Some(having) = &outputs.having {
            let passes = cast(&evaluate(having, &all)?, &DataType::Boolean)?;
            accepted.retain(|&slot| {
                passes.is_valid(slot as usize) && passes.as_boolean().value(slot as usize)
            });
        }
        let (mut leaders, mut leader_rows) = (accepted.clone(), take(&all, &accepted)?);
        if outputs.fetch.is_some() {
            let first = first_rows(outputs, &leader_rows, tidying_keys)?;
            (leaders, leader_rows) = (gather(&accepted, &first), take(&leader_rows, &first)?);
        }
        let cells = estimator.map(|estimator| Cells::new(outputs, &all, partition, estimator));
        Ok(Self { accepted, leaders, leader_rows, cells: cells.transpose()? })
    }
}

/// A few strings would otherwise keep alive the buffers of all those that they were taken from.
fn compact(rows: RecordBatch) -> Result<RecordBatch> {
    let columns = rows.columns().iter().map(|values| match values.data_type() {
        DataType::Utf8View => Arc::new(values.as_string_view().gc()) as ArrayRef,
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        _ => values.clone(),
    });
    Ok(RecordBatch::try_new(rows.schema(), columns.collect())?)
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
            values: normalize_floats(&evaluate(&key.expr, groups)?),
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
