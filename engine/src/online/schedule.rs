//! The order in which a seed has the streamed table read, cut into morsels.
//!
//! A morsel is both a task for one thread and the sampling unit, so second moments cost nothing for
//! each row. Morsels grow with the sample: there are always enough of them to tell the variance,
//! and never so many that counting them matters. None of this depends on threads or clocks.

use std::ops::Range;

use dbo_storage::Table;
use rand::prelude::*;

use super::levelwise::PartitionShare;
use crate::expr::{Selection, split};

const MIN_MORSEL_ROWS: u64 = 64;
const MAX_MORSEL_ROWS: u64 = 1 << 17;
/// A morsel has this many times fewer rows than were read before it.
const SAMPLE_PER_MORSEL: u64 = 128;
/// The table is cut into about this many blocks, which are read in random order.
const BLOCKS: u32 = 1024;

pub(super) struct Morsel {
    pub part: Part,
    pub rows: u64,
    pub unit: Unit,
}

pub(super) enum Part {
    /// Rows of the streamed table.
    Rows(Selection),
    /// A partition of a join that did not fit in memory.
    Partition(PartitionShare),
}

/// What the estimator takes as one draw.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    /// None: every run reads these rows, so they add nothing to the variance.
    Head,
    Morsel,
    /// Each tuple is kept apart: a row becomes one at most, or they are lucky tuples.
    Row,
}

pub(super) struct Schedule {
    /// What is still to be read, last first.
    head: Vec<Range<u32>>,
    blocks: Vec<Range<u32>>,
    partitions: Vec<Morsel>,
    sampled_rows: u64,
    /// The rows outside the head.
    pub population: u64,
    pub head_rows: u64,
}

impl Schedule {
    pub fn new(table: &Table, seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let (mut head, mut blocks) = (Vec::new(), Vec::new());
        for segment in table.segments() {
            let rows = segment.rows();
            if segment.is_head() {
                head.extend(split(rows, MIN_MORSEL_ROWS as u32));
                continue;
            }
            // A random cut lets a small sample start at any row, and not just at a few.
            let block_rows = (rows.len() as u32 / BLOCKS).max(MIN_MORSEL_ROWS as u32);
            let cut = random.random_range(rows.clone());
            blocks
                .extend(split(rows.start..cut, block_rows).chain(split(cut..rows.end, block_rows)));
        }
        head.reverse();
        blocks.shuffle(&mut random);
        let population = blocks.iter().map(|block| block.len() as u64).sum();
        let head_rows = u64::from(table.rows()) - population;
        Self { head, blocks, partitions: Vec::new(), sampled_rows: 0, population, head_rows }
    }

    /// Partitions in the place of a table's rows, those of the head first.
    pub fn of_partitions(mut partitions: Vec<Morsel>) -> Self {
        partitions.sort_by_key(|morsel| morsel.unit == Unit::Head);
        let rows = |unit| {
            partitions.iter().filter(|morsel| morsel.unit == unit).map(|morsel| morsel.rows).sum()
        };
        let (population, head_rows) = (rows(Unit::Morsel), rows(Unit::Head));
        Self {
            head: Vec::new(),
            blocks: Vec::new(),
            partitions,
            sampled_rows: 0,
            population,
            head_rows,
        }
    }

    /// The next morsel, until the head and `sampled_rows` rows outside it have been handed out.
    pub fn next_before(&mut self, sampled_rows: u64, unit: Unit) -> Option<Morsel> {
        if let Some(rows) = self.head.pop() {
            return Some(Morsel {
                rows: rows.len() as u64,
                part: Part::Rows(rows.into()),
                unit: Unit::Head,
            });
        }
        if let Some(partition) = self
            .partitions
            .pop_if(|next| next.unit == Unit::Head || self.sampled_rows < sampled_rows)
        {
            self.sampled_rows += if partition.unit == Unit::Head { 0 } else { partition.rows };
            return Some(partition);
        }
        if self.sampled_rows >= sampled_rows.min(self.population) {
            return None;
        }
        let wanted =
            (self.sampled_rows / SAMPLE_PER_MORSEL).clamp(MIN_MORSEL_ROWS, MAX_MORSEL_ROWS);
        let before = self.sampled_rows;
        let stretches = self.take_rows(wanted);
        Some(Morsel { part: Part::Rows(stretches.into()), rows: self.sampled_rows - before, unit })
    }

    /// The next rows outside the head, fewer only at the end.
    pub fn take_rows(&mut self, rows: u64) -> Vec<Range<u32>> {
        let (mut stretches, end) = (Vec::new(), self.sampled_rows + rows);
        while self.sampled_rows < end
            && let Some(block) = self.blocks.last_mut()
        {
            let taken = (block.len() as u64).min(end - self.sampled_rows);
            stretches.push(block.start..block.start + taken as u32);
            self.sampled_rows += taken;
            block.start += taken as u32;
            self.blocks.pop_if(|block| block.start == block.end);
        }
        stretches
    }
}
