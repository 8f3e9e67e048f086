//! A hash table from keys to the rows of an input that has no index.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dbo_storage::Matches;
use rayon::prelude::*;

use crate::error::Result;
use crate::expr::{Filter, Tuples, split};
use crate::handle::Interrupt;
use crate::kernels::mask;
use crate::plan::JoinKey;

/// An entry, its copy while it is sorted into place, and its share of the buckets.
pub(super) const BUILDING_BYTES_PER_ROW: usize = 2 * size_of::<Entry>() + size_of::<u32>();
const TASK_ROWS: u32 = 1 << 16;
/// A partition is sorted on its own: within the cache, and between two checks for a cancellation.
const ROWS_PER_PARTITION: usize = 1 << 15;

/// The default is not built yet, and must not be probed.
#[derive(Default)]
pub(super) struct JoinTable {
    partitions: Vec<Partition>,
}

struct Partition {
    /// By code, then by row.
    entries: Vec<Entry>,
    /// Where each bucket starts in `entries`, and the end.
    starts: Vec<u32>,
    max_fan_out: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    code: u64,
    row: u32,
}

/// Spreads keys evenly. Each step can be undone, so equal codes mean equal keys.
fn code_of(key: i64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (key as u64).wrapping_mul(ODD);
    (mixed ^ mixed >> 32).wrapping_mul(ODD)
}

/// Uses the low half of the code.
fn partition_of(code: u64, partitions: usize) -> usize {
    (((code & u64::from(u32::MAX)) * partitions as u64) >> 32) as usize
}

/// Uses the high half, and keeps its order.
fn bucket_of(code: u64, buckets: usize) -> usize {
    (((code >> 32) * buckets as u64) >> 32) as usize
}

impl JoinTable {
    /// A table of the `rows` that pass `filter`, unless they are more than `max_rows`.
    pub fn build(
        input: usize,
        rows: &[Range<u32>],
        filter: &Filter,
        key: &JoinKey,
        max_rows: usize,
        interrupt: Interrupt,
    ) -> Result<Option<Self>> {
        let passed = AtomicUsize::new(0);
        let row_count: usize = rows.iter().map(ExactSizeIterator::len).sum();
        let partitions = (row_count / ROWS_PER_PARTITION).clamp(1, 1024);
        let stretches: Vec<_> =
            rows.iter().flat_map(|rows| split(rows.clone(), TASK_ROWS)).collect();
        let tasks = row_count.div_ceil(TASK_ROWS as usize).max(1);
        let scattered = stretches.par_chunks(stretches.len().div_ceil(tasks).max(1)).map(|rows| {
            let mut scattered = vec![Vec::new(); partitions];
            filter.scan(input, rows, |survivors| {
                let tuples = survivors.selected();
                if passed.fetch_add(tuples.len(), Relaxed) <= max_rows {
                    for entry in entries(input, &tuples, key)? {
                        scattered[partition_of(entry.code, partitions)].push(entry);
                    }
                }
                interrupt.check()
            })?;
            scattered.iter_mut().for_each(Vec::shrink_to_fit);
            Ok(scattered)
        });
        let mut pieces = vec![Vec::new(); partitions];
        for scattered in scattered.collect::<Result<Vec<_>>>()? {
            pieces.iter_mut().zip(scattered).for_each(|(pieces, piece)| pieces.push(piece));
        }
        if passed.into_inner() > max_rows {
            return Ok(None);
        }
        let partitions = pieces
            .into_par_iter()
            .map(|pieces| interrupt.check().map(|()| Partition::new(pieces.concat())));
        Ok(Some(Self { partitions: partitions.collect::<Result<_>>()? }))
    }

    /// A table of a few rows, built on this thread.
    pub fn of_rows(input: usize, rows: &Tuples, key: &JoinKey) -> Result<Self> {
        Ok(Self { partitions: vec![Partition::new(entries(input, rows, key)?.collect())] })
    }

    pub fn bytes(&self) -> usize {
        self.partitions
            .iter()
            .map(|partition| {
                size_of_val(&partition.entries[..]) + size_of_val(&partition.starts[..])
            })
            .sum()
    }

    pub fn max_fan_out(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.max_fan_out as u64).max().unwrap_or(0)
    }

    /// Hands `emit` every row with one of `keys`, in the order of the keys.
    pub fn probe(&self, keys: &[i64], mut emit: impl FnMut(Matches) -> Result<()>) -> Result<()> {
        // Finding all the buckets first lets their cache misses overlap.
        let buckets = keys.iter().map(|&key| {
            let code = code_of(key);
            let Partition { entries, starts, .. } =
                &self.partitions[partition_of(code, self.partitions.len())];
            let bucket = bucket_of(code, starts.len() - 1);
            (code, &entries[starts[bucket] as usize..starts[bucket + 1] as usize])
        });
        let mut matches = Matches::default();
        for ((code, bucket), probe) in buckets.collect::<Vec<_>>().into_iter().zip(0..) {
            let first = bucket.partition_point(|entry| entry.code < code);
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
fn entries(
    input: usize,
    tuples: &Tuples,
    key: &JoinKey,
) -> Result<impl Iterator<Item = Entry> + use<>> {
    let ((keys, positions), mut rows) = (key.words(tuples)?.present(), tuples.row_list(input));
    if let Some(positions) = positions {
        rows = mask::gather(&rows, &positions);
    }
    Ok(rows
        .into_iter()
        .enumerate()
        .map(move |(place, row)| Entry { code: code_of(keys[place]), row }))
}

impl Partition {
    fn new(mut entries: Vec<Entry>) -> Self {
        entries.sort_unstable();
        let buckets = entries.len().max(1);
        let mut starts = Vec::with_capacity(buckets + 1);
        for (entry, position) in entries.iter().zip(0..) {
            starts.resize(bucket_of(entry.code, buckets) + 1, position);
        }
        starts.resize(buckets + 1, entries.len() as u32);
        let max_fan_out =
            entries.chunk_by(|a, b| a.code == b.code).map(<[Entry]>::len).max().unwrap_or(0);
        Self { entries, starts, max_fan_out }
    }
}
