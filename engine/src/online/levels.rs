//! Joins whose hash tables do not fit in memory, run a level at a time as in a Grace hash join.
//!
//! Both sides of such a join are written out, partitioned by a fresh hash of its key. Joining the
//! partitions makes the next level's tuples. The last level's partitions go to the aggregate in the
//! order of their hashes, which is random, so each is a sampling unit.

use std::hash::BuildHasher;
use std::path::PathBuf;

use foldhash::quality::FixedState;
use rayon::prelude::*;

use super::flow::{Sink, Unmatched};
use super::join_table::{BUILDING_BYTES_PER_ROW, JoinTable};
use super::pipeline::Pipeline;
use super::schedule::{MAX_MORSEL_ROWS, Morsel, Part, Unit};
use super::spill::{Spill, Writer};
use crate::error::Result;
use crate::expr::{Tuples, split};
use crate::handle::Interrupt;
use crate::kernels::VECTOR_LEN;
use crate::plan::{JoinKey, Plan};

/// Enough partitions that bounds appear when a quarter of the last level is done.
const MIN_PARTITIONS: usize = 128;
const MAX_PARTITIONS: usize = 4096;
/// So many partitions are joined side by side, and share a quarter of the memory.
pub(super) const PARTITIONS_AT_ONCE: usize = 8;
/// A partition of more than this many times the median size holds a heavy key, and is head.
const HEAVY_FACTOR: u64 = 2;
/// The rows that one task partitions, enough to fill its chunks.
const TASK_ROWS: u32 = 8 * MAX_MORSEL_ROWS as u32;

/// What a query may use for its hash tables.
#[derive(Clone)]
pub(crate) struct Budget {
    pub memory_bytes: usize,
    pub spill_directory: PathBuf,
}

/// The two sides of one join, on disk.
pub(super) struct Level {
    step: usize,
    hasher: FixedState,
    build: Spill,
    probe: Spill,
    /// A partition with more rows to build is joined a block of so many at a time.
    block_rows: usize,
}

/// Sends the tuples that reach a partitioned join to their partitions.
pub(super) struct Partitioner<'a> {
    level: &'a Level,
    key: &'a JoinKey,
    writer: Writer<'a>,
}

impl Partitioner<'_> {
    pub fn add(&mut self, tuples: &Tuples) -> Result<()> {
        self.add_with_keys(tuples, &self.key.words(tuples)?.values)
    }

    fn add_with_keys(&mut self, tuples: &Tuples, keys: &[i64]) -> Result<()> {
        let count = self.level.partitions() as u128;
        let partition =
            |key| ((u128::from(self.level.hasher.hash_one(key)) * count) >> u64::BITS) as usize;
        self.writer.push(tuples, keys.iter().map(partition))
    }
}

impl Level {
    /// Partitions both sides of the join `step`. Its tuples come from the level before, or else
    /// from the streamed table.
    pub fn new(
        step: usize,
        before: Option<&Self>,
        plan: &mut Plan,
        pipeline: &Pipeline,
        budget: &Budget,
        seed: u64,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let input = plan.joins.steps[step].input;
        let filter = std::mem::take(&mut plan.joins.filters[input]);
        let (plan, joins) = (&*plan, &plan.joins);
        let (key, build_rows) = (&joins.steps[step].build, plan.inputs.list[input].table.rows());
        // Neither size may depend on the threads, or a seed would not repeat a run.
        let block_rows =
            (budget.memory_bytes / 4 / PARTITIONS_AT_ONCE / BUILDING_BYTES_PER_ROW).max(VECTOR_LEN);
        let partitions =
            (2 * build_rows as usize / block_rows).clamp(MIN_PARTITIONS, MAX_PARTITIONS);
        let joined =
            [joins.streamed].into_iter().chain(joins.steps[..step].iter().map(|step| step.input));
        let level = Self {
            step,
            hasher: FixedState::with_seed(FixedState::default().hash_one((seed, step))),
            build: Spill::new(vec![input], partitions, &budget.spill_directory)?,
            probe: Spill::new(joined.collect(), partitions, &budget.spill_directory)?,
            block_rows,
        };

        let tasks: Vec<_> = split(0..build_rows, TASK_ROWS).collect();
        tasks.par_chunks(1).enumerate().try_for_each(|(task, rows)| {
            let mut partitioner =
                Partitioner { level: &level, key, writer: level.build.writer(task) };
            filter.scan(input, rows, |survivors| {
                interrupt.check()?;
                // Rows with a NULL key match nothing, and would crowd one partition.
                let rows = survivors.selected();
                let (keys, positions) = key.words(&rows)?.present();
                partitioner
                    .add_with_keys(&positions.map(|kept| rows.take(&kept)).unwrap_or(rows), &keys)
            })?;
            partitioner.writer.flush()
        })?;

        let streamed = split(0..plan.inputs.list[joins.streamed].table.rows(), TASK_ROWS);
        let parts: Vec<_> = match before {
            Some(before) => (0..before.probe.partitions()).map(Part::Partition).collect(),
            None => streamed.map(|rows| Part::Rows(vec![rows])).collect(),
        };
        let parts_per_thread = parts.len().div_ceil(PARTITIONS_AT_ONCE).max(1);
        parts.par_iter().with_min_len(parts_per_thread).enumerate().try_for_each(
            |(task, part)| {
                let mut partitioner = Partitioner {
                    level: &level,
                    key: &joins.steps[step].probe,
                    writer: level.probe.writer(task),
                };
                pipeline.push(
                    plan,
                    part,
                    before,
                    Sink::Partitions(step, &mut partitioner),
                    interrupt,
                )?;
                partitioner.writer.flush()
            },
        )?;
        Ok(level)
    }

    pub fn partitions(&self) -> usize {
        self.probe.partitions()
    }

    pub fn step(&self) -> usize {
        self.step
    }

    /// Hands `join` each block of the partition's rows with each vector of its tuples.
    pub fn join(
        &self,
        partition: usize,
        plan: &Plan,
        interrupt: Interrupt,
        mut join: impl FnMut(&JoinTable, Tuples, Unmatched) -> Result<()>,
    ) -> Result<()> {
        let step = &plan.joins.steps[self.step];
        let mut rows_left = self.build.size(partition);
        let is_empty = rows_left == 0;
        let mut is_unmatched = vec![1; self.probe.size(partition) as usize];
        let mut join_block = |rows: Tuples| {
            rows_left -= rows.len() as u64;
            let (table, mut done) = (JoinTable::of_rows(step.input, &rows, &step.build)?, 0);
            self.probe.read(partition, VECTOR_LEN, |tuples| {
                interrupt.check()?;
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

    /// The partitions as morsels, each as large as its tuples are many.
    pub fn units(&self) -> Units {
        let sides = [&self.probe, &self.build].map(|side| {
            (0..side.partitions()).map(|partition| side.size(partition)).collect::<Vec<_>>()
        });
        let medians = sides.each_ref().map(|sizes| {
            let mut sorted = sizes.clone();
            *sorted.select_nth_unstable(sizes.len() / 2).1
        });
        let mut units = Units {
            morsels: Vec::new(),
            excess: 1,
            max_build_rows: sides[1].iter().copied().max().unwrap_or(0),
        };
        for partition in (0..sides[0].len()).filter(|&partition| sides[0][partition] > 0) {
            let sizes = [0, 1].map(|side| (sides[side][partition], medians[side]));
            let is_heavy = sizes.iter().any(|&(size, median)| size > HEAVY_FACTOR * median);
            if !is_heavy {
                units.excess = sizes
                    .iter()
                    .map(|&(size, median)| size.saturating_sub(median))
                    .fold(units.excess, u64::max);
            }
            units.morsels.push(Morsel {
                part: Part::Partition(partition),
                rows: sizes[0].0,
                unit: if is_heavy { Unit::Head } else { Unit::Morsel },
            });
        }
        units
    }
}

pub(super) struct Units {
    pub morsels: Vec<Morsel>,
    /// The most by which a side of a sampled partition passes the median, and so about the most
    /// tuples that one of its keys can hold.
    pub excess: u64,
    pub max_build_rows: u64,
}
