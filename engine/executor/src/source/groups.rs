//! Where the groups of a groupwise query lie. Each *unit* stands for the rows of whole groups: of one
//! row, of one key of an index, or of a partition. For one long vector it stands for a range of its order.
//!
//! An estimate would hang on a group that is far larger than the rest, or that holds one of the table's
//! head rows. For a random order, those are set apart as the head.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::compute::SortOptions;
use dbo_common::error::Result;
use dbo_storage::{Column, Index, Rows, Table};
use foldhash::quality::FixedState;
use hashbrown::HashSet;

use super::ranges::{KeyRanges, Splitters};
use super::schedule::{Morsel, Part, Schedule, Unit};
use crate::expr::{Selection, Tuples, Values, split};
use crate::grouping::Grouping;
use crate::levelwise::scramble;
use crate::memory::{Budget, morsel_rows};
use crate::spill::{MAX_PARTITIONS, Spill, bucket_of};

/// The tuples of a slice, unless a group has more. What they read then stays in the cache.
pub(crate) const SLICE_TUPLES: f64 = 16_384.0;
/// A group with so many times the mean rows is head, if it is among so many of the largest.
const CROWD_FACTOR: u64 = 4;
const MAX_CROWDS: usize = 4096;
const SAMPLE_ROWS: u32 = 1 << 16;
/// Without an index, a crowd is a key that the sample holds so often.
const MIN_CROWD_COUNT: usize = 8;
const MIN_PARTITIONS: usize = 256;
const HEAD_PARTITIONS: usize = 64;
const TASK_ROWS: u32 = 1 << 20;
/// The rows of a slice are handed over in parts of about this many at most.
const MAX_PART_ROWS: usize = 1 << 18;
/// A sample of long keys has at most as many rows as so many slices.
const MAX_SAMPLE_SLICES: f64 = 4.0;

/// Hands the rows of one slice to a visitor, in one part or, if they are many, in several.
pub(crate) type Slice<'a> = &'a dyn Fn(&mut dyn FnMut(Selection) -> Result<()>) -> Result<()>;

type Scan<'a> = &'a (dyn Fn(&Selection, &mut dyn FnMut(Tuples) -> Result<()>) -> Result<()> + Sync);

pub(crate) enum Units {
    Rows(Arc<Table>),
    Keys(IndexedKeys),
    Ranges(KeyRanges),
    Partitions { spill: Box<Spill>, sizes: Vec<u64> },
}

pub(crate) struct IndexedKeys {
    index: Arc<Index>,
    column: Arc<Column>,
    /// Scrambles the ranks of the keys, unless they are taken in order.
    order: Option<FixedState>,
    /// The keys of the head, sorted. Their units come after those of all the ranks.
    head: Vec<i64>,
    max_rows: u64,
}

/// One pass over a table.
pub(crate) struct Pass<'a> {
    pub table: &'a Table,
    pub input: usize,
    /// Filters some rows, and hands on those that pass, which are about this `share`.
    pub scan: Scan<'a>,
    pub share: f64,
    pub slice_tuples: f64,
    pub budget: &'a Budget,
}

impl Pass<'_> {
    fn partitions(&self) -> usize {
        ((f64::from(self.table.rows()) * self.share / self.slice_tuples) as usize)
            .clamp(1, MAX_PARTITIONS)
    }

    fn passing(&self, stretches: Vec<Range<u32>>) -> Result<Tuples> {
        let mut rows = Vec::new();
        (self.scan)(&stretches.into(), &mut |tuples| {
            rows.extend(tuples.row_list(self.input));
            Ok(())
        })?;
        Ok(Tuples::list(self.input, rows))
    }

    /// The rows that pass, among some random ones.
    fn sample(&self) -> Result<Tuples> {
        let rows = f64::from(SAMPLE_ROWS).min(MAX_SAMPLE_SLICES * self.slice_tuples);
        self.passing(self.table.sample(rows as u32, rows as u32))
    }

    fn run(
        &self,
        partitions: usize,
        order: Option<&KeyRanges>,
        partitions_of: impl Fn(&Tuples) -> Result<Vec<usize>> + Sync,
    ) -> Result<Units> {
        let spill = Spill::new(partitions, self.budget, self.budget.partition_bytes());
        let tasks: Vec<_> = order
            .map_or(split(0..self.table.rows(), TASK_ROWS), |order| {
                split(0..order.len(), TASK_ROWS / SLICE_TUPLES as u32)
            })
            .collect();
        spill.write_in_parallel(&tasks, 0, |task, writer| {
            let rows = order.map_or(Ok(task.clone().into()), |order| order.rows(task.clone()))?;
            (self.scan)(&rows, &mut |tuples| writer.push(&tuples, &partitions_of(&tuples)?))
        })?;
        Ok(Units::Partitions { sizes: spill.sizes(), spill: spill.into() })
    }
}

fn head_rows(table: &Table) -> impl Iterator<Item = Range<u32>> {
    table.segments().iter().map(|segment| segment.head())
}

impl Units {
    /// A unit for each key of an index. With a `seed` the units are in random order.
    pub fn of_index(
        table: &Table,
        index: Arc<Index>,
        column: Arc<Column>,
        seed: Option<u64>,
    ) -> Result<Self> {
        let mut head = Vec::new();
        let mut max_rows = index.max_fan_out();
        if seed.is_some() {
            let mut usual =
                CROWD_FACTOR * u64::from(table.rows()).div_ceil(index.distinct_keys().max(1));
            let mut crowds = index.crowded_ranks(usual.min(u32::MAX.into()) as u32)?;
            crowds.sort_unstable_by_key(|&(rank, rows)| (std::cmp::Reverse(rows), rank));
            usual = crowds.get(MAX_CROWDS).map_or(usual, |&(_, rows)| rows.into());
            let mut ranks: Vec<_> = crowds.iter().take(MAX_CROWDS).map(|&(rank, _)| rank).collect();
            ranks.sort_unstable();
            head = index.keys_at(&ranks, &column)?.into_iter().map(|(key, _)| key).collect();
            for rows in head_rows(table) {
                let known = head.len();
                head.resize(known + rows.len(), 0);
                column.read_words(&Rows::Range(rows), &mut head[known..])?;
            }
            head.sort_unstable();
            head.dedup();
            max_rows = max_rows.min(usual * table.segments().len() as u64);
        }
        Ok(Self::Keys(IndexedKeys {
            index,
            column,
            order: seed.map(FixedState::with_seed),
            head,
            max_rows,
        }))
    }

    /// A unit for each partition by a hash of `key`. With a `seed` the units are fit to be sampled, and
    /// with an `order` each has its rows in that order.
    pub fn of_partitions(
        pass: &Pass,
        key: &Grouping,
        order: Option<&KeyRanges>,
        seed: Option<u64>,
    ) -> Result<Self> {
        if !key.has_keys() {
            return pass.run(1, order, |tuples| Ok(vec![0; tuples.len()]));
        }
        let mut head: HashSet<i64> = HashSet::new();
        if seed.is_some() {
            let mut sample = key.words(&pass.sample()?, 0)?;
            sample.sort_unstable();
            let runs = || sample.chunk_by(i64::eq);
            let crowd = MIN_CROWD_COUNT
                .max(CROWD_FACTOR as usize * sample.len().div_ceil(runs().count().max(1)));
            head.extend(runs().filter(|run| run.len() > crowd).map(|run| run[0]));
            head.extend(key.words(&pass.passing(head_rows(pass.table).collect())?, 0)?);
        }
        let partitions = pass.partitions().max(if seed.is_some() { MIN_PARTITIONS } else { 1 });
        let hasher = FixedState::with_seed(seed.unwrap_or(0));
        let partition_of = |word| match !head.is_empty() && head.contains(&word) {
            true => bucket_of(hasher.hash_one(word), HEAD_PARTITIONS),
            false => HEAD_PARTITIONS + bucket_of(hasher.hash_one(word), partitions),
        };
        pass.run(HEAD_PARTITIONS + partitions, order, |tuples| {
            Ok(key.words(tuples, 0)?.into_iter().map(partition_of).collect())
        })
    }

    /// Partitions that are ranges of `keys`, in their order.
    pub fn of_ranges(pass: &Pass, keys: &[(Values, SortOptions)]) -> Result<Self> {
        let splitters = Splitters::new(keys, &pass.sample()?, pass.partitions())?;
        pass.run(splitters.len(), None, |tuples| splitters.ranges(tuples))
    }

    /// The number of units to sample. Keys in the head are not counted, as they are always read.
    pub fn len(&self) -> u32 {
        match self {
            Self::Rows(table) => table.rows(),
            Self::Keys(keys) => keys.index.distinct_keys() as u32,
            Self::Ranges(ranges) => ranges.len(),
            Self::Partitions { sizes, .. } => sizes.len() as u32,
        }
    }

    /// The rows in all the units.
    pub fn rows(&self, table: &Table) -> u64 {
        if let Self::Partitions { sizes, .. } = self {
            sizes.iter().sum()
        } else {
            table.rows().into()
        }
    }

    /// The order in which to sample the units, and about the most rows that a group outside its head has.
    pub fn schedule(&self, seed: u64) -> (Schedule, u64) {
        let sizes = match self {
            Self::Rows(table) => return (Schedule::of_table(table, seed), 1),
            Self::Keys(keys) => {
                return (Schedule::of_groups(self.len(), keys.head.len() as u32), keys.max_rows);
            }
            Self::Ranges(_) => return (self.whole_schedule(), 1),
            Self::Partitions { sizes, .. } => sizes,
        };
        let mut usual = sizes[HEAD_PARTITIONS..].to_vec();
        usual.sort_unstable();
        let (median, mean) =
            (usual[usual.len() / 2], usual.iter().sum::<u64>().div_ceil(usual.len() as u64));
        // The hash has put them in random order. Each is one draw, whatever its size, so all count alike.
        let morsel = |unit: u32| Morsel {
            part: Part::Rows((unit..unit + 1).into()),
            rows: mean.max(1),
            unit: if (unit as usize) < HEAD_PARTITIONS { Unit::Head } else { Unit::Morsel },
        };
        let units = (0..self.len())
            .filter(|&unit| unit as usize >= HEAD_PARTITIONS || sizes[unit as usize] > 0);
        // A group makes its partition larger by its rows.
        (
            Schedule::of_partitions(units.map(morsel).collect()),
            (usual[usual.len() - 1] - median).max(2),
        )
    }

    /// All the units in their order, each as part of the head.
    pub fn whole_schedule(&self) -> Schedule {
        Schedule::of_partitions(
            (0..self.len())
                .rev()
                .map(|unit| Morsel {
                    part: Part::Rows((unit..unit + 1).into()),
                    rows: 1,
                    unit: Unit::Head,
                })
                .collect(),
        )
    }

    /// Hands `visit` the rows of these `units`, in slices of about so many rows.
    pub fn for_each_slice(
        &self,
        units: &Selection,
        input: usize,
        slice_rows: u32,
        mut visit: impl FnMut(Slice) -> Result<()>,
    ) -> Result<()> {
        let mut numbers = units.stretches.iter().cloned();
        match self {
            Self::Rows(_) => units
                .split(slice_rows)
                .into_iter()
                .try_for_each(|rows| visit(&|part| part(rows.clone()))),
            Self::Keys(keys) => {
                numbers.try_for_each(|units| keys.for_each_slice(units, slice_rows, &mut visit))
            }
            Self::Ranges(ranges) => {
                numbers.try_for_each(|units| visit(&|part| part(ranges.rows(units.clone())?)))
            }
            Self::Partitions { spill, .. } => numbers.flatten().try_for_each(|partition| {
                visit(&|part| {
                    spill.read(partition as usize, MAX_PART_ROWS, |tuples| {
                        part(Selection { stretches: Vec::new(), rows: tuples.row_list(input) })
                    })
                })
            }),
        }
    }
}

impl IndexedKeys {
    fn for_each_slice(
        &self,
        units: Range<u32>,
        slice_rows: u32,
        mut visit: impl FnMut(Slice) -> Result<()>,
    ) -> Result<()> {
        let count = self.index.distinct_keys() as u32;
        for units in split(units, SLICE_TUPLES as u32) {
            let keys = match (units.start.checked_sub(count), &self.order) {
                (Some(first), _) => self.head[first as usize..][..units.len()].to_vec(),
                (None, order) => {
                    let rank = |unit: u32| {
                        order
                            .as_ref()
                            .map_or(unit, |order| scramble(unit.into(), count.into(), order) as u32)
                    };
                    let mut ranks: Vec<u32> = units.map(rank).collect();
                    ranks.sort_unstable();
                    let keys = self.index.keys_at(&ranks, &self.column)?.into_iter();
                    keys.filter(|(key, is_first)| {
                        *is_first && self.head.binary_search(key).is_err()
                    })
                    .map(|(key, _)| key)
                    .collect()
                }
            };
            let counts = self.index.counts(&keys)?;
            let mut start = 0;
            let mut len = 0;
            for (end, count) in (1..).zip(counts) {
                len += count;
                if len >= slice_rows || end == keys.len() {
                    visit(&|part| self.fetch(&keys[start..end], len as usize, part))?;
                    (start, len) = (end, 0);
                }
            }
        }
        Ok(())
    }

    /// Hands `visit` the `len` rows of some keys, in parts.
    fn fetch(
        &self,
        keys: &[i64],
        len: usize,
        visit: &mut dyn FnMut(Selection) -> Result<()>,
    ) -> Result<()> {
        let mut rows = Vec::with_capacity(len.min(MAX_PART_ROWS));
        self.index.probe(keys, |matches| {
            rows.extend(matches.rows);
            if rows.len() < MAX_PART_ROWS {
                return Ok(());
            }
            visit(Selection { stretches: Vec::new(), rows: std::mem::take(&mut rows) })
        })?;
        visit(Selection { stretches: Vec::new(), rows })
    }
}

/// The tuples of a slice, when the values of each take so many bytes.
pub(crate) fn slice_tuples(row_bytes: usize) -> f64 {
    SLICE_TUPLES.min(morsel_rows(row_bytes) as f64)
}

/// A scan takes as long for so many rows as the rest of a slice's work does for one tuple.
const MAX_ROWS_PER_TUPLE: f64 = 16.0;

/// How many rows make about a slice's worth of tuples.
pub(crate) fn slice_rows(tuples_per_row: f64) -> u32 {
    (SLICE_TUPLES / tuples_per_row.max(MAX_ROWS_PER_TUPLE.recip())).ceil() as u32
}
