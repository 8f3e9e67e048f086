//! The order in which a seed has the streamed table read, cut into morsels.
//!
//! A morsel is both a task for one thread and the sampling unit, so second moments cost nothing for
//! each row. Morsels grow with the sample: there are always enough of them to tell the variance,
//! and never so many that counting them matters. None of this depends on threads or clocks.
//!
//! Each zone in play is a stratum, and every morsel takes the same share of each, rounded at random
//! to whole rows. Morsels are then alike however much the zones differ, and the variance between
//! morsels is that of a stratified sample.

use std::ops::Range;

use dbo_storage::{Table, Zone};
use rand::prelude::*;

use crate::expr::{Selection, split};
use crate::levelwise::PartitionShare;

const MIN_MORSEL_ROWS: u64 = 64;
pub(crate) const MAX_MORSEL_ROWS: u64 = 1 << 17;
const HEAD_MORSEL_ROWS: u32 = 1 << 12;
const HEAD_MORSEL_GROUPS: u32 = 1 << 8;
/// A morsel has this many times fewer rows than were read before it. With many zones it is larger,
/// to keep its stretches long.
const SAMPLE_PER_MORSEL: u64 = 128;
const SAMPLE_PER_ZONED_MORSEL: u64 = 32;
const MAX_UNZONED_STRATA: usize = 8;
/// If nobody is watching, there need only be enough units for bounds after an interruption.
const SAMPLE_PER_UNWATCHED_MORSEL: u64 = 24;
/// A morsel may grow until it has stretches of this length.
const LONG_STRETCH_ROWS: u64 = 2048;
/// Rows in shorter stretches are faster to gather than to scan.
const MIN_STRETCH_ROWS: u64 = 96;
/// The table is cut into about this many blocks, which are read in random order.
const BLOCKS: u32 = 4096;

pub(crate) struct Morsel {
    pub part: Part,
    pub rows: u64,
    pub unit: Unit,
}

pub(crate) enum Part {
    /// Rows of the streamed table, or the sampling units of a groupwise source.
    Rows(Selection),
    /// A partition of a join that did not fit in memory.
    Partition(PartitionShare),
    /// Zones of the streamed table whose records give all that their rows would.
    Records(Vec<usize>),
}

/// What the estimator takes as one draw.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    /// None: every run reads these rows, so they add nothing to the variance.
    Head,
    Morsel,
    /// Each tuple is kept apart: a row becomes one at most, or they are lucky tuples.
    Row,
}

pub(crate) struct Schedule {
    /// What is still to be read, last first.
    head: Vec<Range<u32>>,
    strata: Vec<Stratum>,
    /// Morsels that are made already, last first.
    partitions: Vec<Morsel>,
    sample_per_morsel: u64,
    sampled_rows: u64,
    /// The rows outside the head.
    pub population: u64,
    pub head_rows: u64,
    pub min_morsel_rows: u64,
    /// It overrides the minimum, and holds for the head too.
    pub max_morsel_rows: u64,
}

struct Stratum {
    /// What is still to be read, last first.
    blocks: Vec<Range<u32>>,
    rows: u64,
    taken: u64,
    /// Below the rows of this stratum and the later ones. It rounds their shares up or down.
    rounding: u64,
}

impl Stratum {
    fn new(rows: Range<u32>, block_rows: u32, random: &mut StdRng) -> Self {
        // A random cut lets a small sample start at any row, and not just at a few.
        let cut = random.random_range(rows.clone());
        let mut blocks: Vec<_> =
            split(rows.start..cut, block_rows).chain(split(cut..rows.end, block_rows)).collect();
        blocks.shuffle(random);
        Self { blocks, rows: rows.len() as u64, taken: 0, rounding: 0 }
    }

    fn take_up_to(&mut self, end: u64, stretches: &mut Vec<Range<u32>>) {
        while self.taken < end
            && let Some(block) = self.blocks.last_mut()
        {
            let taken = (block.len() as u64).min(end - self.taken);
            stretches.push(block.start..block.start + taken as u32);
            self.taken += taken;
            block.start += taken as u32;
            self.blocks.pop_if(|block| block.start == block.end);
        }
    }
}

impl Schedule {
    /// For all the rows of a table.
    pub fn of_table(table: &Table, seed: u64) -> Self {
        Self::of_zones(table.zones().iter(), seed)
    }

    pub fn of_zones<'a>(zones: impl Iterator<Item = &'a Zone>, seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let (heads, bodies): (Vec<_>, Vec<_>) = zones.partition(|zone| zone.is_head);
        let rows_of =
            |zones: &[&Zone]| zones.iter().map(|zone| zone.rows.len() as u64).sum::<u64>();
        let mut head: Vec<_> =
            heads.iter().flat_map(|zone| split(zone.rows.clone(), HEAD_MORSEL_ROWS)).collect();
        head.reverse();
        let block_rows = (rows_of(&bodies) as u32 / BLOCKS).max(MIN_MORSEL_ROWS as u32);
        let mut strata: Vec<_> = bodies
            .iter()
            .map(|zone| Stratum::new(zone.rows.clone(), block_rows, &mut random))
            .collect();
        let mut population = 0;
        for stratum in strata.iter_mut().rev() {
            population += stratum.rows;
            stratum.rounding = random.random_range(0..population);
        }
        let is_zoned = strata.len() > MAX_UNZONED_STRATA;
        Self {
            sample_per_morsel: if is_zoned { SAMPLE_PER_ZONED_MORSEL } else { SAMPLE_PER_MORSEL },
            head_rows: rows_of(&heads),
            head,
            strata,
            population,
            ..Self::of_partitions(Vec::new())
        }
    }

    /// For a few `rows`, which are all read at once.
    pub fn of_rows(rows: &[u32]) -> Self {
        let morsel = |rows: &[u32]| Morsel {
            part: Part::Rows(Selection { stretches: Vec::new(), rows: rows.to_vec() }),
            rows: rows.len() as u64,
            unit: Unit::Head,
        };
        Self::of_partitions(rows.chunks(HEAD_MORSEL_ROWS as usize).rev().map(morsel).collect())
    }

    /// Adds zones that need not be read, and so count as no work.
    pub fn add_records(&mut self, zones: Vec<usize>) {
        if !zones.is_empty() {
            self.partitions.push(Morsel { part: Part::Records(zones), rows: 0, unit: Unit::Head });
        }
    }

    /// Makes morsels larger, for a query whose estimates are seen only if it is interrupted.
    pub fn stop_watching(&mut self) {
        self.sample_per_morsel = SAMPLE_PER_UNWATCHED_MORSEL;
    }

    /// From now on the rows come zone by zone, and are no sample.
    pub fn stop_sampling(&mut self) {
        if self.strata.len() > 1 {
            let mut blocks: Vec<_> =
                self.strata.drain(..).flat_map(|stratum| stratum.blocks).collect();
            blocks.sort_unstable_by_key(|block| std::cmp::Reverse(block.start));
            blocks.dedup_by(|earlier, later| {
                let is_adjacent = earlier.end == later.start;
                later.start = if is_adjacent { earlier.start } else { later.start };
                is_adjacent
            });
            self.strata.push(Stratum {
                blocks,
                rows: self.population,
                taken: self.sampled_rows,
                rounding: 0,
            });
        }
    }

    /// For so many groups that are numbered in random order, after which come those of the head.
    pub fn of_groups(population: u32, head: u32) -> Self {
        let rows = u64::from(population);
        Self {
            head: split(population..population + head, HEAD_MORSEL_GROUPS).collect(),
            strata: (rows > 0)
                .then(|| Stratum {
                    blocks: std::iter::once(0..population).collect(),
                    rows,
                    taken: 0,
                    rounding: 0,
                })
                .into_iter()
                .collect(),
            population: rows,
            head_rows: head.into(),
            ..Self::of_partitions(Vec::new())
        }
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
            strata: Vec::new(),
            partitions,
            sample_per_morsel: SAMPLE_PER_MORSEL,
            sampled_rows: 0,
            population,
            head_rows,
            min_morsel_rows: MIN_MORSEL_ROWS,
            max_morsel_rows: u64::MAX,
        }
    }

    /// The share of the rows outside the head that have been handed out.
    pub fn share_taken(&self) -> f64 {
        self.sampled_rows as f64 / self.population.max(1) as f64
    }

    /// The next morsels, at most `len` of them. There are none once the head and `sampled_rows` rows
    /// outside it have been handed out.
    pub fn next_wave(&mut self, sampled_rows: u64, unit: Unit, len: usize) -> Vec<Morsel> {
        std::iter::from_fn(|| self.next_before(sampled_rows, unit)).take(len).collect()
    }

    /// The next morsel, until the head and `sampled_rows` rows outside it have been handed out.
    fn next_before(&mut self, sampled_rows: u64, unit: Unit) -> Option<Morsel> {
        if let Some(mut rows) = self.head.pop() {
            if rows.len() as u64 > self.max_morsel_rows {
                let middle = rows.start + self.max_morsel_rows as u32;
                self.head.push(middle..rows.end);
                rows.end = middle;
            }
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
        let strata = self.strata.len() as u64;
        let most = MAX_MORSEL_ROWS.max(strata * LONG_STRETCH_ROWS);
        let wanted =
            (self.sampled_rows / self.sample_per_morsel).min(most).max(self.min_morsel_rows);
        let before = self.sampled_rows;
        let stretches = self.take_rows(wanted.min(self.max_morsel_rows));
        let rows = self.sampled_rows - before;
        let selection = match strata > 1 && rows < stretches.len() as u64 * MIN_STRETCH_ROWS {
            true => {
                let mut listed = Vec::with_capacity(rows as usize);
                stretches.into_iter().for_each(|stretch| listed.extend(stretch));
                Selection { stretches: Vec::new(), rows: listed }
            }
            false => stretches.into(),
        };
        Some(Morsel { part: Part::Rows(selection), rows, unit })
    }

    /// The next rows outside the head, fewer only at the end.
    pub fn take_rows(&mut self, rows: u64) -> Vec<Range<u32>> {
        self.sampled_rows = (self.sampled_rows + rows).min(self.population);
        let mut stretches = Vec::with_capacity(self.strata.len());
        let (mut wanted, mut population) = (self.sampled_rows, self.population);
        for stratum in &mut self.strata {
            let end = (wanted * stratum.rows + stratum.rounding) / population;
            stratum.take_up_to(end, &mut stretches);
            (wanted, population) = (wanted - end, population - stratum.rows);
        }
        stretches
    }
}
