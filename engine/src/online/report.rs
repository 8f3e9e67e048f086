//! From groups to result rows: HAVING, ORDER BY and LIMIT, the bounds of each cell, and which
//! rows could still lose or gain their place.

use arrow::array::{Array, AsArray, Float64Array, RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, SortOptions, cast, lexsort_to_indices, take_record_batch};
use arrow::datatypes::DataType;
use datafusion::common::float_semantics::normalize_floats;
use dbo_estimator::{Estimator, Interval, Layout};
use hashbrown::HashSet;

use super::estimate::group_batch;
use super::groups::{Group, Groups};
use crate::error::Result;
use crate::expr::evaluate;
use crate::plan::{Certainty, Outputs, Plan};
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
}

/// The result is exact if there is no estimator.
pub(super) fn report(
    plan: &Plan,
    groups: &Groups,
    estimator: Option<&Estimator>,
) -> Result<Report> {
    let (outputs, list) = (&plan.outputs, groups.list());
    let all = group_batch(plan, groups, &list, estimator)?;
    let accepted = accept(outputs, &all)?;
    let shown = arrange(outputs, &all, &accepted, plan.totals.aggregates.len())?;
    let shown_batch = take_record_batch(&all, &UInt32Array::from(shown.clone()))?;
    let columns = outputs.columns.iter().map(|column| evaluate(&column.expr, &shown_batch));
    let rows = RecordBatch::try_new(outputs.schema.clone(), columns.collect::<Result<_>>()?)?;
    let Some(estimator) = estimator else {
        return Ok(Report { rows, bounds: None, undecided: Vec::new(), undecided_hidden: 0 });
    };

    let known = outputs.known.iter().map(|expr| Ok(evaluate(expr, &all)?.as_primitive().clone()));
    let cells = Cells {
        estimator,
        layout: &groups.layout,
        list: &list,
        known: known.collect::<Result<_>>()?,
    };
    let bounds = outputs.columns.iter().zip(rows.columns()).map(|(column, values)| {
        let values = doubles(values);
        let cell = |(row, &group): (usize, &u32)| {
            let value = values.as_ref().filter(|values| values.is_valid(row))?.value(row);
            // The value shown was rounded to its type, and the bounds were not.
            Some(cells.bounds(&column.certainty, group)?.including(value))
        };
        shown.iter().enumerate().map(cell).collect()
    });
    let is_borderline = |group: u32| {
        outputs
            .margins
            .iter()
            .any(|margin| cells.bounds(margin, group).is_none_or(|bounds| bounds.contains(0.0)))
    };
    let borderline = (0..list.len() as u32).filter(|&group| is_borderline(group)).count();
    let is_contested = contested(outputs, &cells, &accepted, &shown);
    let undecided =
        (0..shown.len()).filter(|&row| is_contested[row] || is_borderline(shown[row])).collect();
    let undecided_hidden = borderline - shown.iter().filter(|&&group| is_borderline(group)).count();
    Ok(Report { bounds: Some(bounds.collect()), rows, undecided, undecided_hidden })
}

struct Cells<'a> {
    estimator: &'a Estimator<'a>,
    layout: &'a Layout,
    list: &'a [Group<'a>],
    known: Vec<Float64Array>,
}

impl Cells<'_> {
    fn bounds(&self, certainty: &Certainty, group: u32) -> Option<Interval> {
        let (formula, group) = (certainty.formula()?, group as usize);
        let known = self
            .known
            .iter()
            .map(|values| if values.is_valid(group) { values.value(group) } else { f64::NAN });
        self.estimator
            .cell(formula, self.list[group].moments(self.layout), &known.collect::<Vec<_>>())
            .bounds
    }
}

/// The groups that pass HAVING.
fn accept(outputs: &Outputs, all: &RecordBatch) -> Result<Vec<u32>> {
    let groups = 0..all.num_rows() as u32;
    let Some(having) = &outputs.having else { return Ok(groups.collect()) };
    let passes = cast(&evaluate(having, all)?, &DataType::Boolean)?;
    Ok(groups
        .zip(passes.as_boolean())
        .filter(|(_, passes)| *passes == Some(true))
        .map(|(group, _)| group)
        .collect())
}

/// Those of the `accepted` groups that are within the limit, in order.
fn arrange(
    outputs: &Outputs,
    all: &RecordBatch,
    accepted: &[u32],
    aggregates: usize,
) -> Result<Vec<u32>> {
    let end = outputs
        .fetch
        .map_or(accepted.len(), |fetch| outputs.skip.saturating_add(fetch).min(accepted.len()));
    let batch = match outputs.having {
        Some(_) => take_record_batch(all, &UInt32Array::from(accepted.to_vec()))?,
        None => all.clone(),
    };
    let mut order = Vec::new();
    for (key, options) in &outputs.order {
        let values = normalize_floats(&evaluate(&key.expr, &batch)?);
        order.push(SortColumn { values, options: Some(*options) });
    }
    if accepted.len() <= MAX_TIDIED_GROUPS {
        let keys = &batch.columns()[..batch.num_columns() - aggregates];
        let options = Some(SortOptions::default().nulls_last());
        order.extend(keys.iter().map(|values| SortColumn { values: values.clone(), options }));
    }
    if order.is_empty() || end == 0 {
        return Ok(accepted[..end].iter().skip(outputs.skip).copied().collect());
    }
    let sorted = lexsort_to_indices(&order, Some(end))?;
    Ok(sorted.values().iter().skip(outputs.skip).map(|&place| accepted[place as usize]).collect())
}

/// For each row shown, whether a group that LIMIT or OFFSET hides could take its place.
fn contested(outputs: &Outputs, cells: &Cells, accepted: &[u32], shown: &[u32]) -> Vec<bool> {
    let is_by_estimate = outputs.order.iter().any(|(key, _)| key.certainty != Certainty::Exact);
    if !is_by_estimate || shown.len() == accepted.len() {
        return vec![false; shown.len()];
    }
    let bounds = |group: u32| {
        cells.bounds(&outputs.order[0].0.certainty, group).unwrap_or(Interval::EVERYTHING)
    };
    let is_shown: HashSet<u32> = shown.iter().copied().collect();
    let (mut lows, mut highs) = (Vec::new(), Vec::new());
    for hidden in
        accepted.iter().filter(|group| !is_shown.contains(*group)).map(|&group| bounds(group))
    {
        if hidden == Interval::EVERYTHING {
            return vec![true; shown.len()];
        }
        lows.push(hidden.low);
        highs.push(hidden.high);
    }
    lows.sort_unstable_by(f64::total_cmp);
    highs.sort_unstable_by(f64::total_cmp);
    // Some interval overlaps a row's if more start below its top than end below its bottom.
    let overlaps = |own: Interval| {
        lows.partition_point(|&low| low <= own.high) > highs.partition_point(|&high| high < own.low)
    };
    shown.iter().map(|&group| overlaps(bounds(group))).collect()
}
