//! The sink that aggregates. Each morsel is added up on its own into a `Partial`, and the partials
//! are merged into the [`Groups`] in their scheduled order.

mod directory;
mod exact_rows;
mod groups;
mod order_statistics;
mod overflow;
mod partial;
mod records;

use std::sync::Arc;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_storage::Zone;
use rand::prelude::*;

pub(crate) use self::exact_rows::ExactRows;
pub(crate) use self::groups::{Design, Groups, Partition};
pub(crate) use self::overflow::Overflow;
pub(crate) use self::partial::{Aggregator, Partial};
pub use self::records::recorded_zones;
use super::{Feed, WaveSink};
use crate::context::QueryContext;
use crate::levelwise::Skew;
use crate::memory::{Budget, MIN_OPERATOR_BYTES, Reservation};
use crate::plan::{Aggregation, Pipeline};
use crate::source::{Morsel, Part, Stream};

/// What the phases of an aggregate query share.
pub(crate) struct AggregateState {
    pub pipeline: Arc<Pipeline>,
    pub aggregation: Arc<Aggregation>,
    pub stream: Stream,
    pub groups: Groups,
    pub skew: Skew,
    pub budget: Budget,
    /// Gives every order and hash a seed of its own, so that the steps are independent.
    pub random: StdRng,
    /// The memory of the groups.
    reservation: Reservation,
}

impl AggregateState {
    pub fn new(
        pipeline: &Arc<Pipeline>,
        aggregation: &Arc<Aggregation>,
        seed: u64,
        context: &QueryContext,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let mut random = StdRng::seed_from_u64(seed);
        let stream = Stream::new(pipeline, Some(&mut random), context, interrupt)?;
        let mut groups = Groups::with_grand_total(aggregation)?;
        if let Some(gapply) = stream.gapply() {
            groups.ranges = (aggregation.ranges_for_groups)(&gapply.group_tuples());
        }
        Ok(Self {
            pipeline: pipeline.clone(),
            aggregation: aggregation.clone(),
            skew: Skew::default(),
            budget: context.budget.clone(),
            reservation: context.budget.reservation(),
            stream,
            groups,
            random,
        })
    }

    /// The memory that the joins and other queries leave for the groups.
    pub fn max_group_bytes(&self) -> usize {
        let is_partitioned = self.stream.joiner.sampled_joins().next().is_some();
        let for_partitions = if is_partitioned { self.budget.partition_bytes() } else { 0 };
        let room = self.budget.room_within(self.budget.memory_bytes - for_partitions);
        (self.reservation.bytes() + room).max(MIN_OPERATOR_BYTES)
    }

    /// Reserves the memory that the groups now take. Returns false if they have outgrown it.
    pub fn reserve_groups(&mut self) -> bool {
        let bytes = self.groups.bytes();
        bytes <= self.max_group_bytes() && self.reservation.try_resize(bytes)
    }

    /// Drops all groups. Freeing millions of them must not hold up the answer, so another thread
    /// does that.
    pub fn free_groups(&mut self) {
        let groups = std::mem::replace(&mut self.groups, Groups::new(&self.aggregation));
        self.reservation.resize(0);
        if !groups.are_few() {
            rayon::spawn(|| drop(groups));
        }
    }
}

/// Adds the morsels of a wave to the groups.
pub(crate) struct AggregateSink<'a> {
    pub aggregation: &'a Aggregation,
    pub groups: &'a mut Groups,
    /// The zones of the sampled table.
    pub zones: &'a [Zone],
    /// The most tuples that one unit of the source can become.
    pub max_fan_out: f64,
    /// The tuples that a row is expected to become.
    pub tuples_per_row: f64,
    /// Whether the units are whole groups of a groupwise query.
    pub is_groupwise: bool,
}

impl WaveSink for AggregateSink<'_> {
    type Partial = Partial;

    fn consume(&self, _: usize, morsel: &Morsel, feed: Feed) -> Result<Partial> {
        if let Part::Records(numbers) = &morsel.part {
            let mut aggregator =
                Aggregator::new(self.aggregation, 0, morsel.unit, f64::INFINITY, 0);
            numbers
                .iter()
                .try_for_each(|&number| aggregator.add_zone(number, &self.zones[number]))?;
            return Ok(aggregator.finish());
        }
        let rows = morsel.rows as f64;
        let expected_groups = self.groups.len().min((rows * self.tuples_per_row) as usize);
        let mut aggregator = Aggregator::new(
            self.aggregation,
            morsel.rows,
            morsel.unit,
            rows * self.max_fan_out,
            expected_groups,
        );
        feed(&mut |survivors| aggregator.add(survivors))?;
        Ok(aggregator.finish())
    }

    fn merge(
        &mut self,
        morsels: &[Morsel],
        partials: Vec<Partial>,
        interrupt: Interrupt,
    ) -> Result<()> {
        let interrupt = self.groups.if_slow(interrupt);
        self.groups.merge(self.aggregation, morsels, &partials, self.is_groupwise, interrupt)
    }
}
