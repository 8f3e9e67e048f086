//! Finishing an aggregate whose groups do not fit in memory. The source is read again, with the
//! tuples going to disk by a hash of their group, and each partition is then added up on its own.
//!
//! When groups are this many, each has too few rows for any bounds, so the last estimate stands
//! meanwhile.

use std::hash::BuildHasher;

use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;
use dbo_kernels::VECTOR_LEN;
use foldhash::quality::FixedState;
use rand::prelude::*;
use rayon::prelude::*;

use super::{AggregateState, Aggregator, Groups};
use crate::expr::Tuples;
use crate::levelwise::PARTITIONS_AT_ONCE;
use crate::memory::morsel_rows;
use crate::plan::{Aggregation, Pipeline};
use crate::sink::{Feed, WaveSink};
use crate::source::{Morsel, Schedule, Unit};
use crate::spill::{MAX_PARTITIONS, Spill, bucket_of};

/// The tuples that one morsel partitions, enough to fill its chunks.
const MORSEL_TUPLES: f64 = 1_048_576.0;
const BATCH_TUPLES: usize = 4 * VECTOR_LEN;
/// The factor by which the share that has been read grows with each pass over a large partition
/// with quantiles.
const PASS_GROWTH: f64 = 16.0;

/// The progress of an aggregate that has spilled. Its grouping sets are done one after the other.
pub(crate) struct Overflow {
    /// The share of the source that was read when the groups overflowed.
    share_before: f64,
    partitions: usize,
    set: usize,
    sets: usize,
    /// The tuples of the set under way, once it has begun.
    spilled: Option<Spilled>,
}

struct Spilled {
    spill: Spill,
    /// The morsels that are still to be partitioned.
    schedule: Schedule,
    written_morsels: usize,
    /// The number of partitions that have been added up.
    done: usize,
}

impl Overflow {
    /// Drops the groups, which had outgrown their memory after this share of the source.
    pub fn new(state: &mut AggregateState, share_before: f64) -> Self {
        let bytes = state.groups.bytes() as f64 / share_before.max(f64::MIN_POSITIVE);
        state.free_groups();
        // The partitions of a wave share half the memory, and the result has the other half.
        let waves = (2.0 * bytes / state.max_group_bytes() as f64) as usize;
        Self {
            share_before,
            partitions: waves
                .saturating_mul(PARTITIONS_AT_ONCE)
                .clamp(PARTITIONS_AT_ONCE, MAX_PARTITIONS),
            set: 0,
            sets: state.aggregation.grouping.set_count(),
            spilled: None,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.set == self.sets
    }

    /// The share of the work that is done, including what was read before the overflow.
    pub fn share_done(&self) -> f64 {
        let of_set = self.spilled.as_ref().map_or(0.0, |spilled| {
            (spilled.schedule.share_taken() + spilled.done as f64 / self.partitions as f64) / 2.0
        });
        self.share_before
            + (1.0 - self.share_before) * (self.set as f64 + of_set) / self.sets as f64
    }

    /// Partitions a wave of morsels, or else adds up a wave of partitions and gives their groups.
    pub fn advance(
        &mut self,
        state: &mut AggregateState,
        interrupt: Interrupt,
    ) -> Result<Vec<Groups>> {
        let spilled = self.spilled.get_or_insert_with(|| {
            let mut schedule = state.stream.schedule(0, &[]);
            schedule.min_morsel_rows =
                (MORSEL_TUPLES / state.stream.tuples_per_unit().max(1.0)).ceil() as u64;
            let spill = Spill::new(self.partitions, &state.budget, 0);
            Spilled { spill, schedule, written_morsels: 0, done: 0 }
        });
        let morsels =
            spilled.schedule.next_wave(u64::MAX, Unit::Morsel, rayon::current_num_threads());
        if !morsels.is_empty() {
            let AggregateState { stream, pipeline, aggregation, .. } = state;
            let mut sink = PartitionSink { spilled, pipeline, aggregation, set: self.set };
            return stream.run_wave(&morsels, &mut sink, interrupt).map(|()| Vec::new());
        }

        let wave = spilled.done..self.partitions.min(spilled.done + PARTITIONS_AT_ONCE);
        spilled.done = wave.end;
        let add_up = |partition| add_up(state, &spilled.spill, partition, self.set, interrupt);
        let groups = wave.into_par_iter().map(add_up).collect();
        if spilled.done == self.partitions {
            self.spilled = None;
            self.set += 1;
        }
        groups
    }
}

/// Writes each tuple to the partition of its group in one set.
struct PartitionSink<'a> {
    spilled: &'a mut Spilled,
    pipeline: &'a Pipeline,
    aggregation: &'a Aggregation,
    set: usize,
}

impl WaveSink for PartitionSink<'_> {
    type Partial = ();

    fn consume(&self, number: usize, _: &Morsel, feed: Feed) -> Result<()> {
        let Spilled { spill, written_morsels, .. } = &*self.spilled;
        let mut writer = spill.writer(written_morsels + number);
        feed(&mut |survivors| {
            let tuples = survivors.selected().retaining(&self.pipeline.sink_columns);
            let words = self.aggregation.grouping.words(&tuples, self.set)?.into_iter();
            let partition_of =
                |word| bucket_of(FixedState::default().hash_one(word), spill.partitions());
            writer.push(&tuples, &words.map(partition_of).collect::<Vec<_>>())
        })?;
        writer.flush()
    }

    fn merge(&mut self, morsels: &[Morsel], _: Vec<()>, _: Interrupt) -> Result<()> {
        self.spilled.written_morsels += morsels.len();
        Ok(())
    }
}

/// The exact groups of one partition.
///
/// A quantile would keep every value of a large group. So such a partition is read in passes, each
/// of which takes a further random share of its tuples. What has been read is then a simple random
/// sample, from which a quantile can tell the values that it need not keep.
fn add_up(
    state: &AggregateState,
    spill: &Spill,
    partition: usize,
    set: usize,
    interrupt: Interrupt,
) -> Result<Groups> {
    let aggregation = &*state.aggregation;
    let max_bytes = state.max_group_bytes();
    let value_bytes =
        spill.size(partition) as usize * aggregation.totals.quantiles() * size_of::<i64>();
    let affordable_bytes = max_bytes / (8 * PARTITIONS_AT_ONCE);
    let mut shares = 0.0..affordable_bytes as f64 / value_bytes.max(1) as f64;
    let mut groups = Groups::new(aggregation);
    let batch_tuples = BATCH_TUPLES.min(morsel_rows(state.pipeline.row_bytes));
    while shares.start < 1.0 {
        let mut random = StdRng::seed_from_u64(partition as u64);
        let is_single_pass = shares.start == 0.0 && shares.end >= 1.0;
        spill.read(partition, batch_tuples, |mut tuples: Tuples| {
            interrupt.check()?;
            if !is_single_pass {
                let is_taken = |_| u8::from(shares.contains(&random.random::<f64>()));
                let mask: Vec<u8> = (0..tuples.len()).map(is_taken).collect();
                tuples = tuples.keep(&mask);
            }
            let mut aggregator = Aggregator::new(aggregation, 0, Unit::Row, 1.0, 0);
            aggregator.add_to_sets(tuples.into(), set..set + 1)?;
            groups.merge_exactly(aggregation, &aggregator.finish())?;
            match groups.bytes() <= max_bytes {
                true => Ok(()),
                false => {
                    Err(Error::OutOfMemory("its groups are too many, even in partitions".into()))
                }
            }
        })?;
        shares = shares.end..shares.end * PASS_GROWTH;
        if shares.start < 1.0 {
            groups.prune_quantiles(aggregation);
        }
    }
    Ok(groups)
}
