//! The keys and aggregates of groups as a batch: exact, or scaled up from the sample.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Decimal256Array, Float64Array, Int64Array, RecordBatch,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, i256};
use dbo_common::error::Result;
use dbo_estimator::{Estimator, Group, Interval, TupleRange};
use dbo_kernels::double_double::DoubleDouble;
use dbo_kernels::sums::Sums;

use crate::plan::{Aggregate, Aggregation, statistics};
use crate::sink::aggregate::{Groups, Partition};

/// For each total, what one tuple can add to it. With `assumes_range`, the largest value seen
/// stands in where nothing else limits that.
pub(crate) fn tuple_ranges(
    aggregation: &Aggregation,
    groups: &Groups,
    assumes_range: bool,
) -> Vec<TupleRange> {
    let ranges = aggregation.totals.list.iter().zip(&groups.ranges).zip(&groups.seen).map(
        |((total, range), seen)| {
            // Rows not yet seen may be of either sign, and are not known to add nothing.
            let largest =
                (seen.including(0.0).reach_from(0.0) / total.divisor).max(f64::MIN_POSITIVE);
            let [any, body] = [range.any, range.body].map(|range| {
                if assumes_range && !range.is_limited() {
                    Interval { low: -largest, high: largest }
                } else {
                    range
                }
            });
            TupleRange { any, body }
        },
    );
    ranges.collect()
}

/// The keys and aggregates of a partition's groups, with a row for each slot.
pub(crate) struct GroupRows {
    pub batch: RecordBatch,
    /// For each order statistic, the bounds of each slot. A list may be empty if no slot has
    /// bounds.
    pub order_statistic_bounds: Vec<Vec<Option<Interval>>>,
}

/// Makes the rows of a partition's groups: estimates with an `estimator`, and otherwise exact
/// values. Both have the same types, so the same expressions run on them.
pub(crate) fn group_batch(
    aggregation: &Aggregation,
    partition: &Partition,
    estimator: Option<&Estimator>,
) -> Result<GroupRows> {
    let schema = &aggregation.outputs.group_schema;
    let mut columns = partition.directory.decode(&aggregation.grouping)?;
    if let Some(last) = columns.len().checked_sub(1) {
        // DataFusion numbers grouping sets in the narrowest type.
        columns[last] = cast(&columns[last], schema.field(last).data_type())?;
    }
    let mut order_statistic_bounds = Vec::new();
    let slots = 0..partition.directory.len();
    let divisor = |total: usize| aggregation.totals.list[total].divisor;
    let value = |slot: usize, total: usize| match (estimator, &partition.sums[total]) {
        (Some(estimator), _) => estimator.total(Group::new(&partition.moments, slot), total),
        (None, sums) => sums.approximate(slot) / divisor(total),
    };
    let digits = |slot: usize, total: usize| match (estimator, &partition.sums[total]) {
        (None, Sums::Wide(sums)) => sums[slot],
        _ => (value(slot, total) * divisor(total)).round() as i128,
    };
    for aggregate in &aggregation.totals.aggregates {
        let data_type = schema.field(columns.len()).data_type();
        let with_values = |count: usize| {
            slots.clone().map(move |slot| Some(slot).filter(|&slot| value(slot, count) > 0.0))
        };
        let column: ArrayRef = match (aggregate, data_type) {
            (&Aggregate::Count { count }, _) => Arc::new(Int64Array::from_iter_values(
                slots.clone().map(|slot| digits(slot, count) as i64),
            )),
            (Aggregate::Statistic(formula), _) => {
                let total = |slot: usize, total: usize| match (estimator, &partition.sums[total]) {
                    (None, Sums::Precise(sums)) => sums[slot] / DoubleDouble::from(divisor(total)),
                    _ => value(slot, total).into(),
                };
                let values = slots.clone().map(|slot| {
                    Some(statistics::evaluate(formula, &|number| total(slot, number))?.high)
                });
                cast(&values.collect::<Float64Array>(), data_type)?
            }
            (&Aggregate::OrderStatistic(statistic), _) => {
                let has_whole_head = estimator.is_some_and(Estimator::has_whole_head);
                let is_final = |slot| {
                    has_whole_head
                        && aggregation
                            .grouping
                            .is_all_head(partition.directory.key(slot), aggregation.sampled)
                };
                let (values, bounds) = partition.order_statistics[statistic].values(
                    &aggregation.totals.order_statistics[statistic],
                    data_type,
                    estimator,
                    is_final,
                )?;
                order_statistic_bounds.push(bounds);
                values
            }
            (&Aggregate::Average { sum, count }, _) => {
                let mean = |slot: usize| match (estimator, &partition.sums[sum]) {
                    // One division rounds less than two.
                    (None, sums) => sums.approximate(slot) / (value(slot, count) * divisor(sum)),
                    _ => value(slot, sum) / value(slot, count),
                };
                Arc::new(Float64Array::from_iter(with_values(count).map(|slot| slot.map(mean))))
            }
            (&Aggregate::Sum { sum, count }, _) => {
                let sums = with_values(count).map(|slot| Some(digits(slot?, sum)));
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
                        with_values(count).map(|slot| Some(value(slot?, sum))),
                    )),
                }
            }
        };
        columns.push(column);
    }
    Ok(GroupRows { batch: RecordBatch::try_new(schema.clone(), columns)?, order_statistic_bounds })
}
