//! Building a key index in bounded memory: one pass over the column for each range of keys. A
//! column that was loaded in order needs no sort, and no list of rows.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashSet;
use rayon::prelude::*;

use super::packed::{FramedSpill, LaneFormat, Spill};
use crate::error::Result;
use crate::file::{FileWriter, MappedFile};
use crate::manifest::{DirectoryEntry, IndexEntry, KEYS_PER_BITMAP_WORD, PackedEntry};
use crate::physical::is_word_type;
use crate::read::{Index, Rows, Segment, Table, zone_rows};
use crate::waves::in_order_within;

/// A bitmap directory is used while it takes no more room than a word for each key.
const MAX_BITMAP_SPAN_PER_KEY: u64 = KEYS_PER_BITMAP_WORD;
const MAX_PASS_BYTES: usize = 512 << 20;
const PIECE_ROWS: usize = 1 << 16;
const SAMPLED_STRETCHES: u32 = 1 << 12;
/// A sorted column with a narrower range is served as well by its zones.
const MIN_SORTED_KEYS: u64 = 1 << 12;
const KEYS_PER_BUCKET: u64 = 4;
const TYPICAL_FAN_OUT: usize = 32;
/// A hash set takes up to this much for each word while it grows.
const SET_BYTES_PER_WORD: usize = 32;

/// One row of the index. Postings order by key, and then by load order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Posting {
    key: i64,
    rowid_and_row: u64,
}

impl Posting {
    fn row(&self) -> u32 {
        self.rowid_and_row as u32
    }
}

/// Whether a column of integers should be indexed though it is no declared key. That is so if a
/// sample holds no value twice, or if the column is sorted and has many values that lie close
/// together. The index of such a column takes next to no room.
pub(super) fn looks_like_key(segment: &Table, column: usize) -> Result<bool> {
    let span = segment
        .column(column)?
        .word_range()
        .map_or(0, |words| words.end().abs_diff(*words.start()));
    let rows = u64::from(segment.rows());
    let is_cheap = segment.segments()[0].is_sorted_by(column)
        && (MIN_SORTED_KEYS..MAX_BITMAP_SPAN_PER_KEY / 4 * rows).contains(&span);
    let sample = sample(segment, column)?;
    Ok(is_cheap || !sample.is_empty() && sample.windows(2).all(|pair| pair[0].key != pair[1].key))
}

/// The sorted postings of some random rows, and of the head.
fn sample(segment: &Table, column: usize) -> Result<Vec<Posting>> {
    let mut rows = segment.sample(PIECE_ROWS as u32, SAMPLED_STRETCHES);
    let only = &segment.segments()[0];
    rows.extend((!only.body().is_empty()).then(|| only.head()));
    let rows: Vec<u32> = rows.into_iter().flatten().collect();
    let mut sample = postings(segment, column, &Rows::List(&rows), |_| true)?;
    sample.sort_unstable();
    Ok(sample)
}

/// Indexes a column of a table of one segment, and finds those of the `key_columns` that make a
/// unique pair with it. `others` is the index of the table's other segments.
pub(crate) fn build(
    mut writer: FileWriter,
    segment: &Table,
    column: usize,
    key_columns: &[usize],
    others: Option<&Index>,
    memory_bytes: usize,
) -> Result<(IndexEntry, Arc<MappedFile>)> {
    let is_other_word_column = |&&other: &&usize| {
        other != column && is_word_type(segment.schema().field(other).data_type())
    };
    let mut pair_checks: Vec<_> = key_columns
        .iter()
        .filter(is_other_word_column)
        .map(|&column| PairCheck { column, key: 0, values: HashSet::new(), is_unique: true })
        .collect();
    // The pairs of a key with more values than this are not known to be unique.
    let max_pair_values =
        (memory_bytes / 2 / SET_BYTES_PER_WORD / pair_checks.len().max(1)).max(PIECE_ROWS);
    let mut keys = Spill::new(writer.directory());
    let mut starts = FramedSpill::new(writer.directory());
    let mut last_key = None;
    let mut indexed_rows = 0;
    let mut fan_out = 0;
    let mut max_fan_out = 0;
    let last_row = i64::from(segment.rows()) - 1;
    let format = LaneFormat::new((0, last_row), 1);
    let only = &segment.segments()[0];
    let is_sorted = only.is_sorted_by(column);
    let extent = writer.buffer(|writer| {
        let add = |batch: &[Posting]| {
            let mut new_starts = Vec::new();
            let counts_elsewhere = others
                .map(|others| {
                    others.live_counts(&batch.iter().map(|posting| posting.key).collect::<Vec<_>>())
                })
                .transpose()?;
            for (position, posting) in batch.iter().enumerate() {
                if last_key.replace(posting.key) != Some(posting.key) {
                    keys.push(posting.key)?;
                    new_starts.push(indexed_rows);
                    fan_out = counts_elsewhere.as_ref().map_or(0, |counts| counts[position]);
                }
                indexed_rows += 1;
                fan_out += 1;
                max_fan_out = max_fan_out.max(fan_out);
            }
            starts.extend(new_starts.into_iter())?;
            for pair_check in pair_checks.iter_mut().filter(|pair_check| pair_check.is_unique) {
                pair_check.check(segment, batch, max_pair_values)?;
            }
            if is_sorted {
                return Ok(());
            }
            let rows: Vec<i64> = batch.iter().map(|posting| posting.row().into()).collect();
            writer.append(&format.pack(&rows, None))
        };
        match is_sorted {
            true => for_each_loaded_batch(segment, only, column, memory_bytes, add),
            false => for_each_sorted_batch(segment, column, memory_bytes.min(MAX_PASS_BYTES), add),
        }
    })?;
    starts.extend([indexed_rows].into_iter())?;
    let (min_key, max_key) = keys.range();
    let distinct_keys = keys.len() as u32;
    let starts =
        (indexed_rows > distinct_keys.into()).then(|| starts.write(&mut writer)).transpose()?;
    let directory = write_directory(&mut writer, keys)?;
    let (file, mapped) = writer.finish()?;
    let entry = IndexEntry {
        column,
        min_key,
        max_key,
        distinct_keys,
        max_fan_out,
        unique_with: pair_checks
            .iter()
            .filter(|pair_check| pair_check.is_unique)
            .map(|pair_check| pair_check.column)
            .collect(),
        rows: (!is_sorted).then(|| format.entry(last_row, indexed_rows as usize, extent)),
        starts,
        directory,
        file,
    };
    Ok((entry, mapped))
}

/// Checks whether another column makes a unique pair with the key, by watching for a value that one
/// key has twice.
struct PairCheck {
    column: usize,
    key: i64,
    values: HashSet<i64>,
    is_unique: bool,
}

impl PairCheck {
    fn check(&mut self, segment: &Table, batch: &[Posting], max_values: usize) -> Result<()> {
        let rows: Vec<u32> = batch.iter().map(Posting::row).collect();
        let mut words = vec![0; rows.len()];
        segment.column(self.column)?.read_words(&Rows::List(&rows), &mut words)?;
        self.is_unique = batch.iter().zip(words).all(|(posting, word)| {
            if std::mem::replace(&mut self.key, posting.key) != posting.key {
                self.values.clear();
                // Clearing takes time in proportion to the set's capacity, which a heavy key may
                // have left large.
                self.values.shrink_to(TYPICAL_FAN_OUT);
            }
            self.values.len() < max_values && self.values.insert(word)
        });
        Ok(())
    }
}

/// Visits the postings of a column that is sorted in load order.
fn for_each_loaded_batch(
    table: &Table,
    segment: &Segment,
    column: usize,
    memory_bytes: usize,
    mut visit: impl FnMut(&[Posting]) -> Result<()> + Send,
) -> Result<()> {
    let listing = segment.load_order()?;
    let read = |positions: Range<u32>| {
        let mut rows: Vec<u32> = positions.collect();
        listing.to_rows(&mut rows)?;
        let keys = table.column(column)?.read_keys(&Rows::List(&rows))?;
        // Nothing will be sorted, so the `rowid`s are left out.
        let posting = |(&key, row): (&i64, u32)| Posting { key, rowid_and_row: row.into() };
        Ok(keys.values().iter().zip(rows).map(posting).collect::<Vec<_>>())
    };
    let sized = pieces(table).map(|positions| (positions, 2 * PIECE_ROWS * size_of::<Posting>()));
    in_order_within(memory_bytes / 2, sized, read, |batch: Result<_>| visit(&batch?))
}

fn pieces(table: &Table) -> impl Iterator<Item = Range<u32>> + use<> {
    zone_rows(0..table.rows(), PIECE_ROWS.ilog2())
}

fn for_each_sorted_batch(
    segment: &Table,
    column: usize,
    memory_bytes: usize,
    mut visit: impl FnMut(&[Posting]) -> Result<()>,
) -> Result<()> {
    let sample = sample(segment, column)?;
    // Gathering holds each posting twice for a moment.
    let passes = (2 * segment.rows() as usize * size_of::<Posting>()).div_ceil(memory_bytes);
    let splitters = sample.chunks(sample.len().div_ceil(passes).max(1)).skip(1);
    let mut low = None;
    for high in splitters.map(|part| Some(part[0])).chain([None]) {
        let is_wanted =
            |posting: Posting| low <= Some(posting) && high.is_none_or(|high| posting < high);
        let pieces = pieces(segment).collect::<Vec<_>>().into_par_iter();
        let pieces = pieces.map(|rows| postings(segment, column, &Rows::Range(rows), is_wanted));
        let mut pass = pieces.collect::<Result<Vec<_>>>()?.concat();
        segment.release();
        pass.par_sort_unstable();
        pass.chunks(PIECE_ROWS).try_for_each(&mut visit)?;
        low = high;
    }
    Ok(())
}

fn postings(
    segment: &Table,
    column: usize,
    rows: &Rows,
    is_wanted: impl Fn(Posting) -> bool,
) -> Result<Vec<Posting>> {
    let keys = segment.column(column)?.read_keys(rows)?;
    let rowids = segment.column(segment.rowid_position())?.read_keys(rows)?;
    let postings =
        keys.iter().zip(rowids.values()).zip(rows.to_vec()).filter_map(|((key, &rowid), row)| {
            Some(Posting { key: key?, rowid_and_row: (rowid as u64) << u32::BITS | u64::from(row) })
        });
    let mut wanted: Vec<_> = postings.filter(|&posting| is_wanted(posting)).collect();
    wanted.shrink_to_fit();
    Ok(wanted)
}

fn write_directory(
    writer: &mut FileWriter,
    mut keys: Spill,
) -> Result<DirectoryEntry<PackedEntry>> {
    let (min, max) = keys.range();
    let count = keys.len() as u64;
    let span = max.abs_diff(min);
    if span == count.saturating_sub(1) {
        return Ok(DirectoryEntry::Dense);
    }
    let is_bitmap = span / count < MAX_BITMAP_SPAN_PER_KEY;
    let shift = if is_bitmap {
        KEYS_PER_BITMAP_WORD.ilog2()
    } else {
        (span / count).saturating_mul(KEYS_PER_BUCKET).ilog2()
    };
    // Both kinds give each bucket of keys the rank of its first; a bitmap adds the keys' bits.
    let mut buckets = Spill::new(writer.directory());
    let word = |rank: i64, bits: i64| if is_bitmap { rank << u32::BITS | bits } else { rank };
    let mut rank = 0;
    let mut first_rank = 0;
    let mut bits = 0;
    keys.replay(|keys| {
        for offset in keys.iter().map(|key| key.abs_diff(min)) {
            while (buckets.len() as u64) < offset >> shift {
                buckets.push(word(first_rank, bits))?;
                first_rank = rank;
                bits = 0;
            }
            bits |= 1 << (offset % KEYS_PER_BITMAP_WORD);
            rank += 1;
        }
        Ok(())
    })?;
    buckets.push(word(first_rank, bits))?;
    if is_bitmap {
        return Ok(DirectoryEntry::Bitmap(buckets.write(writer)?));
    }
    buckets.push(rank)?;
    Ok(DirectoryEntry::Sorted { keys: keys.write(writer)?, buckets: buckets.write(writer)?, shift })
}
