//! Running a correlated subquery for a vector of outer rows at once: they are joined to its inputs, and
//! the tuples of each are one group.

use arrow::array::ArrayRef;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;

use super::flow::Sink;
use super::pipeline::Pipeline;
use crate::expr::{Survivors, Tuples};
use crate::groupwise::Aggregates;
use crate::plan::Joins;

pub(crate) struct Probe {
    /// They stream the outer rows.
    joins: Joins,
    pipeline: Pipeline,
    aggregates: Aggregates,
}

impl Probe {
    /// Hash tables are taken from `free_bytes`.
    pub fn new(
        mut joins: Joins,
        aggregates: Aggregates,
        free_bytes: &mut usize,
        interrupt: Interrupt,
    ) -> Result<Self> {
        Ok(Self {
            pipeline: Pipeline::whole(&mut joins, free_bytes, interrupt)?,
            joins,
            aggregates,
        })
    }

    /// The most that one outer row can meet.
    pub fn max_tuples(&self) -> f64 {
        self.pipeline.max_tuples(&self.joins)
    }

    /// The aggregates for each of `len` outer rows.
    pub fn run(
        &self,
        parameters: Vec<ArrayRef>,
        len: usize,
        interrupt: Interrupt,
    ) -> Result<Vec<ArrayRef>> {
        let (outer, mut accumulators) = (self.joins.streamed, self.aggregates.start()?);
        let mut add = |survivors: Survivors| {
            let tuples = survivors.selected();
            accumulators.add(&tuples, &tuples.row_list(outer), len, false)
        };
        let tuples = Tuples::range(outer, 0..len as u32).with_columns(outer, parameters);
        self.pipeline.push_tuples(&self.joins, &tuples, Sink::of(&mut add), interrupt)?;
        accumulators.finish(len)
    }
}
