//! Bounds on any output, for the groups of one partition.

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use dbo_common::error::Result;
use dbo_estimator::{Cell, Estimator, Group, Interval};
use dbo_sql::evaluate::evaluate;

use super::values::GroupRows;
use crate::plan::{Aggregation, Certainty};
use crate::sink::aggregate::Partition;

/// What the estimator needs to bound the outputs of one partition's groups.
pub(crate) struct Cells<'a> {
    aggregation: &'a Aggregation,
    pub partition: &'a Partition,
    /// The values of [`Outputs::known`](crate::plan::Outputs::known) for each slot, end to end.
    known: Vec<f64>,
    order_statistic_bounds: Vec<Vec<Option<Interval>>>,
}

impl<'a> Cells<'a> {
    pub fn new(
        aggregation: &'a Aggregation,
        GroupRows { batch, order_statistic_bounds }: GroupRows,
        partition: &'a Partition,
    ) -> Result<Self> {
        let width = aggregation.outputs.known.len();
        let mut known = vec![f64::NAN; width * batch.num_rows()];
        for (entry, expr) in aggregation.outputs.known.iter().enumerate() {
            for (slot, value) in
                evaluate(expr, &batch)?.as_primitive::<Float64Type>().iter().enumerate()
            {
                known[slot * width + entry] = value.unwrap_or(f64::NAN);
            }
        }
        Ok(Self { aggregation, partition, known, order_statistic_bounds })
    }

    pub fn group(&self, slot: u32) -> Group<'_> {
        let slot = slot as usize;
        let aggregation = self.aggregation;
        let width = aggregation.outputs.known.len();
        Group {
            is_all_head: aggregation
                .grouping
                .is_all_head(self.partition.directory.key(slot), aggregation.sampled),
            known: &self.known[slot * width..][..width],
            ..Group::new(&self.partition.moments, slot)
        }
    }

    /// The bounds of one output of the group in `slot`. There are none if the group is too thin, or
    /// if the output needs the other groups of a window.
    pub fn bounds(
        &self,
        estimator: &Estimator,
        certainty: &Certainty,
        slot: u32,
    ) -> Option<Interval> {
        match certainty {
            Certainty::OrderStatistic(statistic) => {
                *self.order_statistic_bounds[*statistic].get(slot as usize)?
            }
            // Among many groups, most are too thin to be worth any arithmetic.
            _ if estimator.is_thin(certainty.formula()?, self.group(slot)) => None,
            _ => self.cell(estimator, certainty, slot)?.bounds,
        }
    }

    pub fn cell(&self, estimator: &Estimator, certainty: &Certainty, slot: u32) -> Option<Cell> {
        Some(estimator.cell(
            certainty.formula().filter(|formula| !formula.has_frames())?,
            &[self.group(slot)],
            0,
        ))
    }
}
