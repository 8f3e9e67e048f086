//! Sources hand out morsels and say what a sampling unit is. A [`Stream`] is a source with the operators
//! above it, and is the one way in which tuples reach a sink.

mod groups;
mod ranges;
mod schedule;

use std::sync::Arc;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_storage::MAX_HEAD_ROWS;
use rand::prelude::*;
use rayon::prelude::*;

pub(crate) use self::groups::{Pass, SLICE_TUPLES, Slice, Units, slice_rows, slice_tuples};
pub(crate) use self::ranges::{KeyRanges, Splitters};
pub(crate) use self::schedule::{MAX_MORSEL_ROWS, Morsel, Part, Schedule, Unit};
use crate::context::QueryContext;
use crate::expr::Filter;
use crate::levelwise::Level;
use crate::memory::morsel_rows;
use crate::operator::gapply::GApplyState;
use crate::operator::{Consumer, Joiner, Targets};
use crate::plan::{Pipeline, Source};
use crate::profile::{Meter, Operator};
use crate::sink::WaveSink;

/// The state of a source.
enum Reader {
    /// A unit is a morsel of the streamed table's rows, or one row if the groups are many.
    Table,
    /// A unit is a group, a partition of groups, or a range of one long vector.
    Groups(Box<GApplyState>),
    /// A unit is a partition of a join that did not fit in memory.
    Partitions(Box<Level>),
}

pub(crate) struct Stream {
    reader: Reader,
    pub joiner: Joiner,
    pub sink_meter: Meter,
    /// The most tuples that are few enough to be read at once, unsampled.
    few_tuples: usize,
}

impl Stream {
    /// With a source of `random` numbers, the units are made fit to be sampled. No hash table of the
    /// pipeline's own joins is built yet.
    pub fn new(
        pipeline: &Arc<Pipeline>,
        random: Option<&mut StdRng>,
        context: &QueryContext,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let meters = context.profile.meters(pipeline);
        let reader = match &pipeline.source {
            Source::Table => Reader::Table,
            Source::Groups(gapply) => {
                let seed = random.map(|random| random.random());
                Reader::Groups(
                    GApplyState::new(gapply, seed, &context.budget, &meters, interrupt)?.into(),
                )
            }
        };
        let joiner = Joiner::new(&pipeline.joins, &context.budget, &meters);
        let few_tuples = morsel_rows(pipeline.row_bytes).min(MAX_HEAD_ROWS as usize);
        Ok(Self { reader, joiner, sink_meter: meters.of(Operator::Sink), few_tuples })
    }

    /// From now on the tuples come from the partitions of `level`, and have passed the joins before it.
    pub fn read_partitions_of(&mut self, level: Level) {
        self.reader = Reader::Partitions(level.into());
    }

    pub fn gapply(&self) -> Option<&GApplyState> {
        if let Reader::Groups(gapply) = &self.reader { Some(gapply) } else { None }
    }

    pub fn level(&self) -> Option<&Level> {
        if let Reader::Partitions(level) = &self.reader { Some(level) } else { None }
    }

    /// The most tuples that a unit is expected to be at any point on its way.
    pub fn tuples_per_unit(&self) -> f64 {
        match self.gapply() {
            Some(gapply) => gapply.tuples_per_unit(),
            None => {
                let share = self.table_filter().map_or(1.0, Filter::share_of_zones_in_play);
                self.tuples_per_row() / share
            }
        }
    }

    /// The same for a row of the whole streamed table, whether or not its zone is in play.
    fn tuples_per_row(&self) -> f64 {
        self.joiner.joins.tuples_per_row().into_iter().fold(0.0, f64::max)
    }

    /// The rows of the streamed table's access path, if they are expected to make few tuples.
    pub fn few_rows(&self) -> Option<&[u32]> {
        let path = self.table_filter()?.access_path()?;
        let tuples = self.tuples_per_row() * f64::from(self.joiner.joins.streamed_table().rows());
        (tuples.round() <= self.few_tuples as f64).then_some(&path.rows)
    }

    /// The filter of the streamed table, if the units are that table's rows.
    pub fn table_filter(&self) -> Option<&Filter> {
        let joins = &self.joiner.joins;
        matches!(self.reader, Reader::Table).then(|| &joins.filters[joins.streamed])
    }

    /// Begins a pass over all the units, in the random order of a `seed`. Of a table it has the
    /// zones in play, but for the ascending ones in `except`.
    pub fn schedule(&mut self, seed: u64, except: &[usize]) -> Schedule {
        if let Some(rows) = self.few_rows().filter(|_| except.is_empty()) {
            return Schedule::of_rows(rows);
        }
        match &mut self.reader {
            Reader::Table => {
                let zones = self.joiner.joins.filters[self.joiner.joins.streamed]
                    .zones_in_play()
                    .filter(|(zone, ..)| except.binary_search(zone).is_err());
                Schedule::of_zones(zones.map(|(_, zone, _)| zone), seed)
            }
            Reader::Groups(gapply) => gapply.begin_pass(seed),
            Reader::Partitions(level) => Schedule::of_partitions(level.morsels()),
        }
    }

    /// Builds the runtime filters that are worth it after one share of the units, with another to come.
    pub fn build_due_runtime_filters(
        &mut self,
        done: f64,
        left: f64,
        interrupt: Interrupt,
    ) -> Result<()> {
        match &mut self.reader {
            Reader::Table => {
                let rows = f64::from(self.joiner.joins.streamed_table().rows());
                self.joiner.build_due_runtime_filters(
                    (done * rows) as u64,
                    (left * rows) as u64,
                    interrupt,
                )
            }
            Reader::Groups(gapply) => gapply.build_due_runtime_filters(done, left, interrupt),
            Reader::Partitions(_) => Ok(()),
        }
    }

    /// Runs the morsels in parallel, and merges them into the sink in their order. An interrupted wave is
    /// dropped whole, so that a sample is always a prefix of its schedule.
    pub fn run_wave(
        &mut self,
        morsels: &[Morsel],
        sink: &mut impl WaveSink,
        interrupt: Interrupt,
    ) -> Result<()> {
        if let Reader::Groups(gapply) = &mut self.reader {
            let units = morsels.iter().filter_map(|morsel| match &morsel.part {
                Part::Rows(units) => Some(units),
                Part::Partition(_) | Part::Records(_) => None,
            });
            gapply.prepare(units, interrupt)?;
        }
        let meter = &self.sink_meter;
        let run = |(number, morsel): (usize, &Morsel)| {
            let feed = |consumer: Consumer| {
                self.push(
                    &morsel.part,
                    &mut |survivors| meter.time(|| consumer(survivors)),
                    interrupt,
                )
            };
            meter.time(|| sink.consume(number, morsel, &feed))
        };
        let partials =
            morsels.par_iter().enumerate().with_max_len(1).map(run).collect::<Result<_>>()?;
        meter.time(|| sink.merge(morsels, partials, interrupt))
    }

    fn push(&self, part: &Part, consumer: Consumer, interrupt: Interrupt) -> Result<()> {
        match (&self.reader, part) {
            (Reader::Groups(gapply), Part::Rows(units)) => gapply.run(units, interrupt, |tuples| {
                self.joiner.push_tuples(&tuples, Targets::of(consumer), interrupt)
            }),
            _ => self.joiner.push(part, self.level(), Targets::of(consumer), interrupt),
        }
    }
}
