//! Key indexes: from keys to the rows that hold them.
//!
//! A lookup is a chain of dependent cache misses, so each link runs over a whole batch of keys
//! before the next. That lets the processor overlap the misses of different keys.

use std::sync::Arc;

use arrow::datatypes::DataType;
use multiversion::multiversion;
use twox_hash::XxHash64;

use super::key_order::{Listing, Order};
use super::packed::{Packed, Rows};
use super::{Column, Deletions, Segment};
use crate::error::{Error, Result};
use crate::manifest::{DirectoryEntry, IndexEntry, KEYS_PER_BITMAP_WORD};
use crate::physical::is_word_type;
use crate::with_lanes;

/// Whether a column of this type can have an index.
pub fn is_indexable(data_type: &DataType) -> bool {
    is_word_type(data_type) || *data_type == DataType::Utf8View
}

/// The key under which an index lists a text. It is part of the stored format.
pub fn text_key(text: &str) -> i64 {
    XxHash64::oneshot(0, text.as_bytes()) as i64
}

/// The index of one column, across all the segments of a table.
pub struct Index {
    parts: Vec<SegmentIndex>,
    deletions: Option<Arc<Deletions>>,
}

/// The matches of a lookup, in two parallel lists: the position of a key among those sought, and a
/// row that holds the key.
#[derive(Default)]
pub struct Matches {
    pub probes: Vec<u32>,
    pub rows: Vec<u32>,
}

impl Matches {
    /// Keys with many rows are cut into batches of this many matches.
    pub const MAX_LEN: usize = 4096;
}

/// The index of one segment. It lists the segment's rows by key, and a key's *rank* is its position
/// among the distinct keys.
struct SegmentIndex {
    entry: IndexEntry,
    listing: Listing,
    starts: Option<Packed>,
    directory: DirectoryEntry<Packed>,
}

impl Index {
    /// Each of the `segments` must have an index on the `column`.
    pub(crate) fn open(
        segments: &[Segment],
        column: usize,
        deletions: Option<Arc<Deletions>>,
    ) -> Result<Self> {
        let parts = segments.iter().map(|segment| {
            let (entry, file) = segment.index(column).expect("the segment has the index");
            let open = |words| Packed::open(file, words);
            let directory = match &entry.directory {
                DirectoryEntry::Dense => DirectoryEntry::Dense,
                DirectoryEntry::Bitmap(words) => DirectoryEntry::Bitmap(open(words)?),
                DirectoryEntry::Sorted { keys, buckets, shift } => DirectoryEntry::Sorted {
                    keys: open(keys)?,
                    buckets: open(buckets)?,
                    shift: *shift,
                },
            };
            let order = match &entry.rows {
                Some(rows) => Order::Stored(open(rows)?.into()),
                None => Order::Loaded(segment.zoning()?),
            };
            let listing = Listing { rows: segment.rows(), order, file: file.clone() };
            let starts = entry.starts.as_ref().map(open).transpose()?;
            Ok(SegmentIndex { entry: entry.clone(), listing, starts, directory })
        });
        Ok(Self { parts: parts.collect::<Result<_>>()?, deletions })
    }

    pub(crate) fn listings(&self) -> Vec<Listing> {
        self.parts.iter().map(|part| part.listing.clone()).collect()
    }

    /// No key has more rows than this.
    pub fn max_fan_out(&self) -> u64 {
        self.parts.iter().map(|part| u64::from(part.entry.max_fan_out)).max().unwrap_or(0)
    }

    /// Whether it is known that no two rows agree both in the key and in this other column.
    pub fn is_unique_with(&self, column: usize) -> bool {
        let mut ranges: Vec<_> =
            self.parts.iter().map(|part| (part.entry.min_key, part.entry.max_key)).collect();
        ranges.sort_unstable();
        ranges.windows(2).all(|pair| pair[0].1 < pair[1].0)
            && self.parts.iter().all(|part| part.entry.unique_with.contains(&column))
    }

    /// The number of rows with each of `keys` that are not deleted, or more for a key with many.
    pub(crate) fn live_counts(&self, keys: &[i64]) -> Result<Vec<u32>> {
        /// It matters most whether a key is unique, and each row that is counted costs a read.
        const MAX_COUNTED_ROWS: u32 = 64;
        let mut counts = self.counts(keys)?;
        if self.deletions.is_some() {
            let is_counted = |&position: &usize| (1..=MAX_COUNTED_ROWS).contains(&counts[position]);
            let counted: Vec<usize> = (0..keys.len()).filter(is_counted).collect();
            counted.iter().for_each(|&position| counts[position] = 0);
            let keys: Vec<i64> = counted.iter().map(|&position| keys[position]).collect();
            self.probe(&keys, |matches| {
                matches.probes.iter().for_each(|&probe| counts[counted[probe as usize]] += 1);
                Ok::<_, Error>(())
            })?;
        }
        Ok(counts)
    }

    /// The number of rows with each of `keys`, deleted ones included.
    pub fn counts(&self, keys: &[i64]) -> Result<Vec<u32>> {
        let mut counts = vec![0; keys.len()];
        for part in &self.parts {
            let ranks = part.ranks(keys)?;
            let spans = part
                .starts
                .as_ref()
                .map(|starts| starts.read_spans(&Rows::List(&ranks.rows), 0))
                .transpose()?;
            for (position, &probe) in ranks.probes.iter().enumerate() {
                counts[probe as usize] += spans
                    .as_ref()
                    .map_or(1, |(starts, ends)| (ends[position] - starts[position]) as u32);
            }
        }
        Ok(counts)
    }

    /// The number of distinct keys, counting a key once for each segment that holds it.
    pub fn distinct_keys(&self) -> u64 {
        self.parts.iter().map(|part| u64::from(part.entry.distinct_keys)).sum()
    }

    /// The keys of the indexed `column` that have these `ranks`, which are ascending and below
    /// [`Self::distinct_keys`]. A key has a rank in each segment that holds it, so each key comes
    /// with whether this rank is its first.
    pub fn keys_at(&self, ranks: &[u32], column: &Column) -> Result<Vec<(i64, bool)>> {
        let mut all = Vec::new();
        let mut first_rank = 0;
        for (number, part) in self.parts.iter().enumerate() {
            let end = first_rank + part.entry.distinct_keys;
            let own = &ranks[ranks.partition_point(|&rank| rank < first_rank)
                ..ranks.partition_point(|&rank| rank < end)];
            let mut positions: Vec<u32> = own.iter().map(|rank| rank - first_rank).collect();
            let mut keys: Vec<i64> = positions
                .iter()
                .map(|&rank| part.entry.min_key.wrapping_add(rank.into()))
                .collect();
            if !matches!(part.directory, DirectoryEntry::Dense) {
                if let Some(starts) = &part.starts {
                    positions = starts
                        .read_vec(&Rows::List(&positions), 0)?
                        .into_iter()
                        .map(|start| start as u32)
                        .collect();
                }
                keys = part.listing.keys_at(positions, column)?;
            }
            let known = all.len();
            all.extend(keys.iter().map(|&key| (key, true)));
            for earlier in &self.parts[..number] {
                for probe in earlier.ranks(&keys)?.probes {
                    all[known + probe as usize].1 = false;
                }
            }
            first_rank = end;
        }
        Ok(all)
    }

    /// The rank and the number of rows of each key that has more than `rows` rows in one segment.
    pub fn crowded_ranks(&self, rows: u32) -> Result<Vec<(u32, u32)>> {
        let mut crowded = Vec::new();
        let mut first_rank = 0;
        for part in &self.parts {
            let keys = part.entry.distinct_keys;
            if let Some(starts) = part.starts.as_ref().filter(|_| part.entry.max_fan_out > rows) {
                for first in (0..keys).step_by(Matches::MAX_LEN) {
                    let (starts, ends) = starts.read_spans(
                        &Rows::Range(
                            first..keys.min(first.saturating_add(Matches::MAX_LEN as u32)),
                        ),
                        0,
                    )?;
                    let sizes = starts.iter().zip(ends).map(|(start, end)| (end - start) as u32);
                    crowded
                        .extend((first_rank + first..).zip(sizes).filter(|&(_, size)| size > rows));
                }
            }
            first_rank += keys;
        }
        Ok(crowded)
    }

    /// Hands `emit` every row whose key is among `keys`. Within a segment, matches come in the
    /// order of `keys` and then in load order. NULLs and deleted rows are left out.
    pub fn probe<E: From<Error>>(
        &self,
        keys: &[i64],
        mut emit: impl FnMut(Matches) -> Result<(), E>,
    ) -> Result<(), E> {
        for part in &self.parts {
            let ranks = part.ranks(keys)?;
            let Some(starts) = &part.starts else {
                emit(self.fetch(part, ranks)?)?;
                continue;
            };
            let (starts, ends) = starts.read_spans(&Rows::List(&ranks.rows), 0)?;
            let mut positions = Matches::default();
            for ((probe, start), end) in ranks.probes.into_iter().zip(starts).zip(ends) {
                for position in start..end {
                    positions.probes.push(probe);
                    positions.rows.push(position as u32);
                    if positions.rows.len() == Matches::MAX_LEN {
                        emit(self.fetch(part, std::mem::take(&mut positions))?)?;
                    }
                }
            }
            emit(self.fetch(part, positions)?)?;
        }
        Ok(())
    }

    /// Turns matches with positions in the listing of a `part` into matches with rows.
    fn fetch(&self, part: &SegmentIndex, mut matches: Matches) -> Result<Matches> {
        part.listing.to_rows(&mut matches.rows)?;
        if let Some(deletions) = &self.deletions {
            let mut rows = matches.rows.iter();
            matches.probes.retain(|_| rows.next().is_some_and(|&row| !deletions.contains(row)));
            matches.rows.retain(|&row| !deletions.contains(row));
        }
        Ok(matches)
    }
}

impl SegmentIndex {
    /// Looks up `keys` in the directory. The matches hold ranks instead of rows.
    fn ranks(&self, keys: &[i64]) -> Result<Matches> {
        let span = self.entry.max_key.abs_diff(self.entry.min_key);
        let offset = |key: i64| key.wrapping_sub(self.entry.min_key) as u64;
        let slots = |shift: u32| -> Vec<u32> {
            keys.iter().map(|&key| (offset(key).min(span) >> shift) as u32).collect()
        };
        if matches!(self.directory, DirectoryEntry::Dense)
            && self.entry.distinct_keys > 0
            && let Some(rows) = offsets_within(keys, self.entry.min_key, span)
        {
            return Ok(Matches { probes: (0..keys.len() as u32).collect(), rows });
        }
        let mut found = Matches { probes: vec![0; keys.len()], rows: vec![0; keys.len()] };
        let mut count = 0;
        let mut record = |probe: usize, rank: u32, is_present: bool| {
            found.probes[count] = probe as u32;
            found.rows[count] = rank;
            count += usize::from(is_present & (offset(keys[probe]) <= span));
        };
        match &self.directory {
            DirectoryEntry::Dense => {
                for (probe, &key) in keys.iter().enumerate() {
                    record(probe, offset(key) as u32, self.entry.distinct_keys > 0);
                }
            }
            DirectoryEntry::Bitmap(words) => {
                let words = words.read_vec(&Rows::List(&slots(KEYS_PER_BITMAP_WORD.ilog2())), 0)?;
                for (probe, (&key, word)) in keys.iter().zip(words).enumerate() {
                    let bit = 1u32 << (offset(key) % KEYS_PER_BITMAP_WORD);
                    let rank = (word >> u32::BITS) as u32 + (word as u32 & (bit - 1)).count_ones();
                    record(probe, rank, word as u32 & bit != 0);
                }
            }
            DirectoryEntry::Sorted { keys: sorted, buckets, shift } => {
                let (starts, ends) = buckets.read_spans(&Rows::List(&slots(*shift)), 0)?;
                for (probe, (start, end)) in starts.into_iter().zip(ends).enumerate() {
                    let position = sorted.slice(start as usize..end as usize)?.and_then(|bucket| {
                        let sought = keys[probe].wrapping_sub(bucket.base) as u64;
                        with_lanes!(bucket.lanes, |lanes| search(lanes, sought))
                    });
                    record(probe, start as u32 + position.unwrap_or(0) as u32, position.is_some());
                }
            }
        }
        found.probes.truncate(count);
        found.rows.truncate(count);
        self.listing.check_below(&found.rows, self.entry.distinct_keys)?;
        Ok(found)
    }
}

/// The offset of each key from `least`, or `None` if one is below it or more than `span` above it.
#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn offsets_within(keys: &[i64], least: i64, span: u64) -> Option<Vec<u32>> {
    let mut offsets = vec![0; keys.len()];
    let mut farthest = 0;
    for (offset, key) in offsets.iter_mut().zip(keys) {
        farthest = (key.wrapping_sub(least) as u64).max(farthest);
        *offset = key.wrapping_sub(least) as u32;
    }
    (farthest <= span).then_some(offsets)
}

fn search<T: Copy + Into<u64>>(lanes: &[T], sought: u64) -> Option<usize> {
    lanes.binary_search_by_key(&sought, |&lane| lane.into()).ok()
}
