//! The two sides of a join on disk, partitioned by a fresh hash of its key as in a Grace hash join.
//!
//! The hash is random, so the partitions in their order are a growing sample of the keys. Heavy
//! keys have partitions of their own, which are no part of that sample.

use std::hash::BuildHasher;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_estimator::HEAD_UNIT;
use dbo_kernels::VECTOR_LEN;
use foldhash::quality::FixedState;
use hashbrown::HashMap;
use rand::prelude::*;
use rayon::prelude::*;

use super::skew::Side;
use crate::expr::{Selection, Tuples};
use crate::operator::{BUILDING_BYTES_PER_ROW, HashTable, Unmatched};
use crate::plan::{JoinKey, Joins};
use crate::sink::aggregate::AggregateState;
use crate::source::{Morsel, Part, Unit};
use crate::spill::{MAX_PARTITIONS, Partitioner, Spill, bucket_of};

/// Every number of rounds divides this, and it divides the number of hashed partitions.
pub(crate) const MAX_ROUNDS: u32 = 64;
/// With this many partitions, the last level has bounds of its own when a quarter of it is done.
const MIN_PARTITIONS: usize = 128;
/// So many partitions are joined side by side.
pub(crate) const PARTITIONS_AT_ONCE: usize = 8;
/// Each kind of heavy key has this many partitions, so that they too are joined side by side.
const HEAVY_PARTITIONS: usize = 4;
/// A partition of more than this many times the median size holds a heavy key that was not
/// foreseen.
const HEAVY_FACTOR: u64 = 2;
/// A partition of onward keys is head if neither side has more tuples than this.
const MAX_HEAD_TUPLES: u64 = 1 << 12;
/// A partition also holds a heavy key if its largest key makes more than this many times the tuples
/// of the median partition's largest.
const HEAVY_TUPLES_FACTOR: u64 = 4;
/// The bytes that a tuple with a group of its own takes while its partition is joined.
const GROUP_BYTES_PER_TUPLE: f64 = 96.0;
/// The rows that one task partitions, enough to fill its chunks.
const TASK_ROWS: u32 = 1 << 20;

/// The partitions of both sides of one join whose hash table does not fit in memory.
pub(crate) struct Level {
    join: usize,
    hasher: FixedState,
    /// The number of partitions to which keys are hashed. The partitions of heavy keys follow them.
    hashed: usize,
    /// The partition of each heavy key.
    heavy_keys: HashMap<i64, usize, FixedState>,
    build: Spill,
    probe: Spill,
    /// A partition with more rows to build is joined a block of so many at a time.
    block_rows: usize,
    /// The kind of each partition. The list is empty until both sides are written.
    kinds: Vec<Kind>,
    /// The joined tuples of a typical key, and of the largest, in the partitions of ordinary keys.
    /// The largest is infinite until the keys are counted.
    key_sizes: (f64, f64),
}

/// What a partition holds, which decides how it is sampled.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// The partition holds ordinary keys, which are sampling units.
    Keys,
    /// The partition holds a heavy key that many rows of this input have. Those rows are the
    /// sampling units.
    Crowded(usize),
    /// The partition holds a few tuples that later joins multiply. Every round joins them.
    Head,
}

/// A partition, or one round's part of a crowded one.
pub(crate) struct PartitionShare {
    pub partition: usize,
    /// The round and the number of rounds. A hash of the crowded input's row assigns each tuple to
    /// a round.
    part: Option<(u32, u32)>,
}

impl From<usize> for PartitionShare {
    fn from(partition: usize) -> Self {
        Self { partition, part: None }
    }
}

/// The sampling unit of a tuple, which decides the round in which it is found.
#[derive(Clone, Copy)]
pub(crate) enum UnitOf<'a> {
    /// The tuple's row of this input.
    Row(usize),
    /// The tuple's join key. Where that is NULL, its row of this streamed input stands in.
    Key(&'a JoinKey, usize),
}

impl UnitOf<'_> {
    /// A number for the unit of each tuple.
    pub fn numbers(&self, tuples: &Tuples) -> Result<Vec<u32>> {
        Ok(match *self {
            Self::Row(input) => tuples.row_list(input),
            // The few keys that share a number widen the bounds a little.
            Self::Key(key, streamed) => probe_keys(key, streamed, tuples)?
                .into_iter()
                .map(|key| FixedState::default().hash_one(key) as u32 % HEAD_UNIT)
                .collect(),
        })
    }
}

/// The key of each tuple. A NULL matches nothing, so the tuple's streamed row stands in for it,
/// lest all NULLs crowd one partition.
fn probe_keys(key: &JoinKey, streamed: usize, tuples: &Tuples) -> Result<Vec<i64>> {
    let words = key.words(tuples)?;
    let Some(valid) = &words.valid else { return Ok(words.values.to_vec()) };
    let choices = words.values.iter().zip(tuples.row_list(streamed)).zip(valid.iter());
    Ok(choices
        .map(|((&key, row), &is_valid)| if is_valid == 0 { !i64::from(row) } else { key })
        .collect())
}

impl Level {
    /// Empty partitions for `join`, which about so many `tuples` will reach at most.
    pub(crate) fn new(join: usize, tuples: f64, state: &mut AggregateState) -> Result<Self> {
        let joins = &state.stream.joiner.joins;
        // Neither size may depend on the threads, or a seed would not repeat a run.
        let partition_bytes = (state.budget.partition_bytes() / PARTITIONS_AT_ONCE)
            .max(VECTOR_LEN * BUILDING_BYTES_PER_ROW);
        let for_groups = if state.aggregation.grouping.could_be_many() {
            tuples * GROUP_BYTES_PER_TUPLE
        } else {
            0.0
        };
        let bytes = for_groups.max(2.0 * joins.expected_rows(join) * BUILDING_BYTES_PER_ROW as f64);
        let hashed = (bytes as usize / partition_bytes)
            .clamp(MIN_PARTITIONS, MAX_PARTITIONS)
            .next_multiple_of(MAX_ROUNDS as usize);

        // A key of several kinds goes with the last.
        let kinds =
            state.skew.of(join).into_iter().flat_map(|skew| {
                [&skew.onward_keys, &skew.build.heavy_keys, &skew.probe.heavy_keys]
            });
        let heavy_keys =
            kinds.zip((hashed..).step_by(HEAVY_PARTITIONS)).flat_map(|(keys, first)| {
                keys.iter()
                    .enumerate()
                    .map(move |(position, &key)| (key, first + position % HEAVY_PARTITIONS))
            });
        let partitions = hashed + 3 * HEAVY_PARTITIONS;
        Ok(Self {
            join,
            hasher: FixedState::with_seed(state.random.random()),
            hashed,
            heavy_keys: heavy_keys.collect(),
            build: Spill::new(partitions, &state.budget, 0),
            probe: Spill::new(partitions, &state.budget, 0),
            block_rows: partition_bytes / BUILDING_BYTES_PER_ROW,
            kinds: Vec::new(),
            key_sizes: (1.0, f64::INFINITY),
        })
    }

    fn partitions_of(&self, keys: &[i64]) -> Vec<usize> {
        let hashed = |key: &i64| bucket_of(self.hasher.hash_one(key), self.hashed);
        match self.heavy_keys.is_empty() {
            true => keys.iter().map(hashed).collect(),
            false => keys
                .iter()
                .map(|key| self.heavy_keys.get(key).copied().unwrap_or_else(|| hashed(key)))
                .collect(),
        }
    }

    /// A partitioner that writes the tuples which reach the join to its probe side.
    pub(crate) fn probe_partitioner<'a>(
        &'a self,
        joins: &'a Joins,
        task: usize,
    ) -> Partitioner<'a> {
        let key = &joins.steps[self.join].probe;
        let streamed = joins.streamed;
        Partitioner::new(self.join, self.probe.writer(task), move |tuples| {
            Ok(self.partitions_of(&probe_keys(key, streamed, tuples)?))
        })
    }

    /// Partitions one of `parts` equal parts of the join's build side.
    pub(crate) fn partition_input(
        &self,
        part: u32,
        parts: u32,
        first_task: usize,
        joins: &Joins,
        interrupt: Interrupt,
    ) -> Result<()> {
        let step = &joins.steps[self.join];
        let end_of = |part| {
            (u64::from(joins.steps[self.join].table.rows()) * u64::from(part) / u64::from(parts))
                as u32
        };
        let rows = Selection::from(end_of(part)..end_of(part + 1));
        let task_rows =
            (rows.len() as u32).div_ceil(PARTITIONS_AT_ONCE as u32 / 2).clamp(1, TASK_ROWS);
        self.build.write_in_parallel(&rows.split(task_rows), first_task, |rows, writer| {
            joins.filters[step.input].scan(step.input, rows, |survivors| {
                interrupt.check()?;
                let (keys, rows) = step.build.present_rows(step.input, &survivors.selected())?;
                writer.push(&Tuples::list(step.input, rows), &self.partitions_of(&keys))
            })
        })
    }

    /// Gives each partition its kind by its size, now that both sides are written.
    pub(crate) fn completed(mut self, state: &AggregateState) -> Self {
        let sizes = [&self.probe, &self.build].map(Spill::sizes);
        let medians = sizes
            .each_ref()
            .map(|sizes| *sizes[..self.hashed].to_vec().select_nth_unstable(self.hashed / 2).1);
        let kind = |partition: usize| {
            let [probe, build] = [0, 1].map(|side| sizes[side][partition]);
            match partition.checked_sub(self.hashed) {
                None if probe <= HEAVY_FACTOR * medians[0].max(1)
                    && build <= HEAVY_FACTOR * medians[1].max(1) =>
                {
                    Kind::Keys
                }
                Some(..HEAVY_PARTITIONS) if probe.max(build) <= MAX_HEAD_TUPLES => Kind::Head,
                _ => self.crowded(partition, &state.stream.joiner.joins),
            }
        };
        self.kinds = (0..sizes[0].len()).map(kind).collect();

        if let Some(skew) = state.skew.of(self.join) {
            let typical = |(side, sizes): (&Side, &Vec<u64>)| {
                (side.typical_share * sizes.iter().sum::<u64>() as f64).max(1.0)
            };
            self.key_sizes.0 =
                [&skew.probe, &skew.build].into_iter().zip(&sizes).map(typical).product();
        }
        self
    }

    /// The kind of a partition with a heavy key.
    fn crowded(&self, partition: usize, joins: &Joins) -> Kind {
        let step = &joins.steps[self.join];
        // An outer join must offer each tuple all the rows.
        let is_by_build =
            self.build.size(partition) > self.probe.size(partition) && !step.is_optional;
        Kind::Crowded(if is_by_build { step.input } else { joins.streamed })
    }

    /// Finds the largest key of each partition, without which the level can give no bounds. Neither
    /// a sample nor a partition's size reveals a key of a hundred rows, yet it may make ten
    /// thousand tuples.
    pub fn count_keys(&mut self, joins: &Joins, interrupt: Interrupt) -> Result<()> {
        let ordinary: Vec<_> =
            (0..self.hashed).filter(|&partition| self.kinds[partition] == Kind::Keys).collect();
        let largest = ordinary
            .par_iter()
            .with_min_len(ordinary.len().div_ceil(PARTITIONS_AT_ONCE).max(1))
            .map(|&partition| self.largest_key(partition, joins, interrupt));
        let largest = largest.collect::<Result<Vec<_>>>()?;
        let mut sorted = largest.clone();
        sorted.sort_unstable();
        let limit =
            HEAVY_TUPLES_FACTOR * sorted.get(sorted.len() / 2).map_or(1, |&median| median.max(1));
        self.key_sizes.1 = 1.0;
        for (partition, tuples) in ordinary.into_iter().zip(largest) {
            if tuples > limit {
                self.kinds[partition] = self.crowded(partition, joins);
            } else {
                self.key_sizes.1 = self.key_sizes.1.max(tuples as f64);
            }
        }
        Ok(())
    }

    /// The most joined tuples that one key of a partition can make.
    fn largest_key(&self, partition: usize, joins: &Joins, interrupt: Interrupt) -> Result<u64> {
        let step = &joins.steps[self.join];
        // For each key, its rows, and the tuples that they have made so far.
        let mut counts: HashMap<i64, (u32, u64), FixedState> = HashMap::default();
        counts.reserve(self.block_rows.min(self.build.size(partition) as usize));
        self.build.read(partition, VECTOR_LEN, |rows| {
            step.build
                .words(&rows)?
                .values
                .iter()
                .for_each(|&key| counts.entry(key).or_default().0 += 1);
            interrupt.check()
        })?;
        self.probe.read(partition, VECTOR_LEN, |tuples| {
            for key in probe_keys(&step.probe, joins.streamed, &tuples)? {
                let count = if step.is_optional {
                    Some(counts.entry(key).or_default())
                } else {
                    counts.get_mut(&key)
                };
                if let Some((rows, tuples)) = count {
                    *tuples += u64::from(*rows).max(1);
                }
            }
            interrupt.check()
        })?;
        Ok(counts.values().map(|&(_, tuples)| tuples).max().unwrap_or(0))
    }

    pub fn join(&self) -> usize {
        self.join
    }

    pub fn key_sizes(&self) -> (f64, f64) {
        self.key_sizes
    }

    pub fn probe_tuples(&self) -> u64 {
        self.probe.sizes().iter().sum()
    }

    /// No tuple matches more rows than this.
    pub fn max_fan_out(&self) -> f64 {
        self.build.sizes().into_iter().fold(1, u64::max) as f64
    }

    /// The partitions that have tuples, as units of the last level. Heavy ones are head.
    pub fn morsels(&self) -> Vec<Morsel> {
        let sizes = self.probe.sizes().into_iter().enumerate().filter(|&(_, tuples)| tuples > 0);
        let morsel = |(partition, rows): (usize, u64)| Morsel {
            part: Part::Partition(partition.into()),
            rows,
            unit: if self.kinds[partition] == Kind::Keys { Unit::Morsel } else { Unit::Head },
        };
        sizes.map(morsel).collect()
    }

    /// The partitions that one of so many `rounds` joins. A heavy key would be too large a unit, so
    /// each round has a part of its rows.
    pub(crate) fn slice(&self, round: u32, rounds: u32) -> impl Iterator<Item = PartitionShare> {
        let sizes = self.probe.sizes().into_iter().enumerate().filter(|&(_, tuples)| tuples > 0);
        sizes.filter_map(move |(partition, _)| match self.kinds[partition] {
            Kind::Keys => (partition as u32 % rounds == round).then(|| partition.into()),
            Kind::Crowded(_) => Some(PartitionShare { partition, part: Some((round, rounds)) }),
            Kind::Head => Some(partition.into()),
        })
    }

    /// The sampling unit of a partition's tuples, or `None` if every round has them.
    pub(crate) fn unit_of<'a>(&self, partition: usize, joins: &'a Joins) -> Option<UnitOf<'a>> {
        match self.kinds[partition] {
            Kind::Keys => Some(UnitOf::Key(&joins.steps[self.join].probe, joins.streamed)),
            Kind::Crowded(input) => Some(UnitOf::Row(input)),
            Kind::Head => None,
        }
    }

    /// Builds a hash table of each block of the partition's rows, and hands it to `join` with each
    /// vector of the partition's tuples.
    pub fn merge(
        &self,
        share: &PartitionShare,
        joins: &Joins,
        interrupt: Interrupt,
        mut join: impl FnMut(&HashTable, Tuples, Unmatched) -> Result<()>,
    ) -> Result<()> {
        let step = &joins.steps[self.join];
        let partition = share.partition;
        let narrowed = |tuples: Tuples, input: usize| match share.part {
            Some((round, rounds)) if self.kinds[partition] == Kind::Crowded(input) => {
                let is_in_round = |row| {
                    bucket_of(self.hasher.hash_one((row, input)), rounds as usize) == round as usize
                };
                let mask: Vec<u8> =
                    tuples.row_list(input).into_iter().map(|row| is_in_round(row).into()).collect();
                tuples.keep(&mask)
            }
            _ => tuples,
        };
        let mut rows_left = self.build.size(partition);
        let is_empty = rows_left == 0;
        let mut is_unmatched = vec![1; self.probe.size(partition) as usize];
        let mut join_block = |rows: Tuples| {
            rows_left -= rows.len() as u64;
            let table = HashTable::of_rows(step, &narrowed(rows, step.input))?;
            let mut done = 0;
            self.probe.read(partition, VECTOR_LEN, |tuples| {
                interrupt.check()?;
                let tuples = narrowed(tuples, joins.streamed);
                let mask = &mut is_unmatched[done..][..tuples.len()];
                done += tuples.len();
                join(&table, tuples, Unmatched { mask, is_final: rows_left == 0 })
            })
        };
        if is_empty {
            // An outer join keeps its tuples even so.
            return join_block(Tuples::list(step.input, Vec::new()));
        }
        self.build.read(partition, self.block_rows, join_block)
    }
}
