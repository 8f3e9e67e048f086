//! Bounds on any output, for the groups of one partition.

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use dbo_common::error::Result;
use dbo_estimator::{Cell, Estimator, Group, Interval};
use dbo_sql::evaluate::evaluate;

use super::values::GroupRows;
use crate::plan::{Aggregation, Certainty};
use crate::sink::aggregate::Partition;

pub(crate) struct Cells<'a> {
    plan: &'a Aggregation,
    pub partition: &'a Partition,
    /// The known values of each slot, end to end.
    known: Vec<f64>,
    picked_bounds: Vec<Vec<Option<Interval>>>,
}

impl<'a> Cells<'a> {
    pub fn new(
        plan: &'a Aggregation,
        GroupRows { batch, picked_bounds }: GroupRows,
        partition: &'a Partition,
    ) -> Result<Self> {
        let width = plan.outputs.known.len();
        let mut known = vec![f64::NAN; width * batch.num_rows()];
        for (entry, expr) in plan.outputs.known.iter().enumerate() {
            for (slot, value) in
                evaluate(expr, &batch)?.as_primitive::<Float64Type>().iter().enumerate()
            {
                known[slot * width + entry] = value.unwrap_or(f64::NAN);
            }
        }
        Ok(Self { plan, partition, known, picked_bounds })
    }

    pub fn group(&self, slot: u32) -> Group<'_> {
        let (slot, width, plan) = (slot as usize, self.plan.outputs.known.len(), self.plan);
        Group {
            is_all_head: plan
                .grouping
                .is_all_head(self.partition.directory.key(slot), plan.sampled),
            known: &self.known[slot * width..][..width],
            ..Group::new(&self.partition.moments, slot)
        }
    }

    /// `None` also if it needs the groups of a window.
    pub fn bounds(
        &self,
        estimator: &Estimator,
        certainty: &Certainty,
        slot: u32,
    ) -> Option<Interval> {
        match certainty {
            Certainty::OrderStatistic(statistic) => {
                *self.picked_bounds[*statistic].get(slot as usize)?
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
