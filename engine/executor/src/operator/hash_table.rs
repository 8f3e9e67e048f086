//! A hash table from keys to the rows of an input that has no index.

use std::sync::atomic::AtomicUsize;

use arrow::buffer::ScalarBuffer;
use bytemuck::{Pod, Zeroable};

use crate::plan::{JoinStep, Joins};
mod mapped;

use std::sync::atomic::Ordering::Relaxed;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::mask;
use dbo_storage::Matches;
use rayon::prelude::*;

use crate::expr::{Selection, Tuples};

/// The memory of one row: its entry, and its share of the buckets and the marks.
pub(crate) const BYTES_PER_ROW: usize = size_of::<Entry>() + size_of::<u32>() + MARKS_PER_ENTRY / 8;
const MARKS_PER_ENTRY: usize = 16;
/// The memory of one row during the build, when the sort holds a second copy of its entry.
pub(crate) const BUILDING_BYTES_PER_ROW: usize = BYTES_PER_ROW + size_of::<Entry>();
/// A partition is sorted on its own: within the cache, and between two checks for a cancellation.
const ROWS_PER_PARTITION: usize = 1 << 15;

/// The build side of a hash join. The default value has no partitions, and must not be probed.
#[derive(Default)]
pub(crate) struct HashTable {
    partitions: Vec<Partition>,
}

/// A part of the table. Its buffers are on the heap or in a mapped file.
struct Partition {
    /// The [`Entry`]s in the order of their codes, each stored as an `i128`.
    entries: ScalarBuffer<i128>,
    /// Where each bucket starts in `entries`, and the end.
    starts: ScalarBuffer<u32>,
    /// A bit for each of many finer buckets, which rules out most absent keys without a branch.
    marks: ScalarBuffer<u8>,
    max_fan_out: usize,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Entry {
    code: u64,
    row: u32,
    padding: u32,
}

/// Spreads keys evenly. Each step can be undone, so equal codes mean equal keys.
fn code_of(key: i64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (key as u64).wrapping_mul(ODD);
    (mixed ^ mixed >> 32).wrapping_mul(ODD)
}

/// Chooses a partition by the low half of the code.
fn partition_of(code: u64, partitions: usize) -> usize {
    (((code & u64::from(u32::MAX)) * partitions as u64) >> 32) as usize
}

/// Chooses a bucket by the high half of the code, so that buckets are in the order of their codes.
fn bucket_of(code: u64, buckets: usize) -> usize {
    (((code >> 32) * buckets as u64) >> 32) as usize
}

impl HashTable {
    /// Builds a table of those `rows` of a join's input that pass its filter. Returns `None` if
    /// more than `max_rows` pass.
    pub fn build(
        joins: &Joins,
        join: usize,
        rows: &Selection,
        max_rows: usize,
        interrupt: Interrupt,
    ) -> Result<Option<Self>> {
        let step = &joins.steps[join];
        let input = step.input;
        let filter = &joins.filters[input];
        let passed = AtomicUsize::new(0);
        let partitions = ((rows.len() as f64 * filter.selectivity()) as usize / ROWS_PER_PARTITION)
            .clamp(1, 1024);
        let gather = |found: &mut Vec<Entry>, tuples: Tuples| {
            if passed.fetch_add(tuples.len(), Relaxed) <= max_rows {
                found.extend(entries(step, &tuples)?);
            }
            Ok(())
        };
        let found = filter.scan_in_parallel(input, rows, interrupt, Vec::new, gather)?;
        if passed.into_inner() > max_rows {
            return Ok(None);
        }
        let scattered = found.into_par_iter().map(|entries| {
            let mut scattered = vec![Vec::new(); partitions];
            entries
                .into_iter()
                .for_each(|entry| scattered[partition_of(entry.code, partitions)].push(entry));
            scattered.iter_mut().for_each(Vec::shrink_to_fit);
            scattered
        });
        let mut pieces = vec![Vec::new(); partitions];
        for scattered in scattered.collect::<Vec<_>>() {
            pieces.iter_mut().zip(scattered).for_each(|(pieces, piece)| pieces.push(piece));
        }
        let partitions = pieces
            .into_par_iter()
            .map(|pieces| interrupt.check().map(|()| Partition::new(pieces.concat())));
        Ok(Some(Self { partitions: partitions.collect::<Result<_>>()? }))
    }

    /// A table of a few rows, built on this thread.
    pub fn of_rows(step: &JoinStep, rows: &Tuples) -> Result<Self> {
        Ok(Self { partitions: vec![Partition::new(entries(step, rows)?.collect())] })
    }

    pub fn bytes(&self) -> usize {
        self.partitions
            .iter()
            .map(|partition| {
                size_of_val(&partition.entries[..])
                    + size_of_val(&partition.starts[..])
                    + partition.marks.len()
            })
            .sum()
    }

    /// The most rows that share one key, ignoring the keys in `except`.
    pub fn max_fan_out(&self, except: &[i64]) -> u64 {
        let mut codes: Vec<u64> = except.iter().copied().map(code_of).collect();
        codes.sort_unstable();
        let of_partition = |partition: &Partition| match except {
            [] => partition.max_fan_out,
            _ => max_fan_out(partition.entries(), &codes),
        };
        self.partitions.iter().map(of_partition).max().unwrap_or(0) as u64
    }

    /// Hands `emit` every row with one of `keys`, in the order of the keys.
    pub fn probe(&self, keys: &[i64], mut emit: impl FnMut(Matches) -> Result<()>) -> Result<()> {
        let partition = |code| &self.partitions[partition_of(code, self.partitions.len())];
        let codes: Vec<_> = keys.iter().copied().map(code_of).collect();
        let marked = codes.iter().map(|&code| {
            let marks = &partition(code).marks;
            let mark = bucket_of(code, 8 * marks.len());
            marks[mark / 8] >> (mark % 8) & 1
        });
        let mut probes = Vec::new();
        mask::select(&marked.collect::<Vec<_>>(), 0, &mut probes);
        // Reading the start of all buckets first lets their cache misses overlap.
        let buckets = probes.iter().map(|&probe| {
            let code = codes[probe as usize];
            let entries = partition(code).entries();
            let starts = &partition(code).starts;
            let bucket = bucket_of(code, starts.len() - 1);
            let bucket = &entries[starts[bucket] as usize..starts[bucket + 1] as usize];
            (code, bucket, bucket.first().is_some_and(|first| first.code >= code))
        });
        let mut matches = Matches::default();
        for ((code, bucket, is_at_start), &probe) in
            buckets.collect::<Vec<_>>().into_iter().zip(&probes)
        {
            let first =
                if is_at_start { 0 } else { bucket.partition_point(|entry| entry.code < code) };
            for entry in bucket[first..].iter().take_while(|entry| entry.code == code) {
                matches.probes.push(probe);
                matches.rows.push(entry.row);
                if matches.rows.len() == Matches::MAX_LEN {
                    emit(std::mem::take(&mut matches))?;
                }
            }
        }
        emit(matches)
    }
}

/// An entry for each row whose key is not NULL.
fn entries(step: &JoinStep, tuples: &Tuples) -> Result<impl Iterator<Item = Entry> + use<>> {
    let (keys, rows) = step.entries(tuples)?;
    Ok(rows.into_iter().enumerate().map(move |(position, row)| Entry {
        code: code_of(keys[position]),
        row,
        padding: 0,
    }))
}

impl Partition {
    /// Sorts the entries by code: first by a counting sort on their buckets, and then within the
    /// few buckets that are still out of order.
    fn new(scattered: Vec<Entry>) -> Self {
        let buckets = scattered.len().max(1);
        let mut starts = vec![0; buckets + 1];
        scattered.iter().for_each(|entry| starts[bucket_of(entry.code, buckets)] += 1);
        let mut end = 0;
        for start in &mut starts {
            end += *start;
            *start = end;
        }
        let mut entries = scattered.clone();
        for entry in scattered.into_iter().rev() {
            let start = &mut starts[bucket_of(entry.code, buckets)];
            *start -= 1;
            entries[*start as usize] = entry;
        }
        let misplaced: Vec<u8> =
            entries.windows(2).map(|pair| (pair[0].code > pair[1].code).into()).collect();
        let mut positions = Vec::new();
        let mut sorted_end = 0;
        mask::select(&misplaced, 0, &mut positions);
        for position in positions {
            if position >= sorted_end {
                let bucket = bucket_of(entries[position as usize].code, buckets);
                sorted_end = starts[bucket + 1];
                entries[starts[bucket] as usize..sorted_end as usize]
                    .sort_unstable_by_key(|entry| entry.code);
            }
        }
        let mut marks = vec![0; buckets * MARKS_PER_ENTRY / 8];
        set_marks(&entries, &mut marks);
        Self {
            max_fan_out: max_fan_out(&entries, &[]),
            entries: bytemuck::cast_vec::<_, i128>(entries).into(),
            starts: starts.into(),
            marks: marks.into(),
        }
    }

    #[inline]
    fn entries(&self) -> &[Entry] {
        bytemuck::cast_slice(&self.entries)
    }
}

fn set_marks(entries: &[Entry], marks: &mut [u8]) {
    let bits = 8 * marks.len();
    for mark in entries.iter().map(|entry| bucket_of(entry.code, bits)) {
        marks[mark / 8] |= 1 << (mark % 8);
    }
}

/// The longest run of entries with one code, ignoring the codes in `except`. Both slices must be
/// sorted.
fn max_fan_out(entries: &[Entry], except: &[u64]) -> usize {
    let runs = entries.chunk_by(|a, b| a.code == b.code);
    runs.filter(|run| except.binary_search(&run[0].code).is_err())
        .map(<[Entry]>::len)
        .max()
        .unwrap_or(0)
}
