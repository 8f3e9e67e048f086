//! The keys and aggregates of all groups as one batch: exact, or scaled up from the sample.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Decimal256Array, Float64Array, Int64Array, RecordBatch,
};
use arrow::datatypes::{DataType, i256};
use dbo_estimator::{Estimator, Interval};

use super::groups::{Group, Groups};
use crate::error::Result;
use crate::kernels::sums::Sums;
use crate::plan::{Aggregate, Plan};

/// For each total, the most that one streamed row can add to it.
pub(super) fn row_ranges(plan: &Plan, groups: &Groups, max_fan_out: f64) -> Vec<Interval> {
    let ranges = plan.totals.list.iter().zip(&groups.seen).map(|(total, seen)| {
        // Rows not yet seen may be of either sign.
        let largest = seen.including(0.0).reach_from(0.0) / total.divisor;
        let range = total.range.unwrap_or(Interval { low: -largest, high: largest });
        Interval { low: range.low * max_fan_out, high: range.high * max_fan_out }
    });
    ranges.collect()
}

/// Estimates have the types of the exact values, so the same expressions run on both.
pub(super) fn group_batch(
    plan: &Plan,
    groups: &Groups,
    list: &[Group],
    estimator: Option<&Estimator>,
) -> Result<RecordBatch> {
    let schema = &plan.outputs.group_schema;
    let mut columns = plan.grouping.decode(list.iter().map(|group| group.key()))?;
    let divisor = |total: usize| plan.totals.list[total].divisor;
    let value = |group: &Group, total: usize| match (estimator, group.sum(total)) {
        (Some(estimator), _) => estimator.total(group.moments(&groups.layout), total),
        (None, (sums, slot)) => sums.approximate(slot) / divisor(total),
    };
    let digits = |group: &Group, total: usize| match (estimator, group.sum(total)) {
        (None, (Sums::Wide(sums), slot)) => sums[slot],
        _ => (value(group, total) * divisor(total)).round() as i128,
    };
    for aggregate in &plan.totals.aggregates {
        let data_type = schema.field(columns.len()).data_type();
        let with_values = |count: usize| {
            list.iter().map(move |group| Some(group).filter(|group| value(group, count) > 0.0))
        };
        let column: ArrayRef = match (*aggregate, data_type) {
            (Aggregate::Count { count }, _) => Arc::new(Int64Array::from_iter_values(
                list.iter().map(|group| digits(group, count) as i64),
            )),
            (Aggregate::Average { sum, count }, _) => {
                let mean = |group: &Group| match (estimator, group.sum(sum)) {
                    // One division rounds less than two.
                    (None, (sums, slot)) => {
                        sums.approximate(slot) / (value(group, count) * divisor(sum))
                    }
                    _ => value(group, sum) / value(group, count),
                };
                Arc::new(Float64Array::from_iter(with_values(count).map(|group| group.map(mean))))
            }
            (Aggregate::Sum { sum, count }, _) => {
                let sums = with_values(count).map(|group| Some(digits(group?, sum)));
                match data_type {
                    DataType::Decimal128(..) => {
                        Arc::new(Decimal128Array::from_iter(sums).with_data_type(data_type.clone()))
                    }
                    DataType::Decimal256(..) => {
                        let wide = sums.map(|sum| sum.map(i256::from_i128));
                        Arc::new(Decimal256Array::from_iter(wide).with_data_type(data_type.clone()))
                    }
                    DataType::Int64 => {
                        Arc::new(Int64Array::from_iter(sums.map(|sum| Some(sum? as i64))))
                    }
                    _ => Arc::new(Float64Array::from_iter(
                        with_values(count).map(|group| Some(value(group?, sum))),
                    )),
                }
            }
        };
        columns.push(column);
    }
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
