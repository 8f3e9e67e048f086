//! Marking rows as deleted, at a cost in proportion to their number.

use std::path::Path;

use super::MERGE_FACTOR;
use super::packed::FramedSpill;
use crate::error::Result;
use crate::file::FileWriter;
use crate::manifest::{DeletionEntry, SegmentEntry};
use crate::read::{Rows, Segment, Table, zone_rows};
use crate::zone::{is_set, set};

/// A search for one `rowid` costs about as much as reading this many in a scan.
const SCANNED_ROWS_PER_SEARCH: usize = 4096;
const SCAN_SHIFT: u32 = 14;

/// A set of `rowid`s or of row numbers. Pages of it that stay empty take no memory.
pub(super) struct RowSet {
    bits: Vec<u64>,
    len: usize,
    /// The members, while they are few enough to be sought one by one.
    listed: Option<Vec<u32>>,
}

impl RowSet {
    /// An empty set for numbers below `end`.
    pub fn new(end: u32) -> Self {
        Self { bits: vec![0; end.div_ceil(u64::BITS) as usize], len: 0, listed: Some(Vec::new()) }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, number: u32) -> bool {
        (number as usize) < self.bits.len() * u64::BITS as usize
            && is_set(&self.bits, number.into())
    }

    pub fn insert(&mut self, number: u32) {
        if !self.contains(number) {
            set(&mut self.bits, number.into());
            self.len += 1;
            let max_listed = self.bits.len() * u64::BITS as usize / SCANNED_ROWS_PER_SEARCH;
            self.listed.take_if(|listed| listed.len() >= max_listed);
            self.listed.iter_mut().for_each(|listed| listed.push(number));
        }
    }

    /// The members within `range`, ascending.
    pub fn within(&self, range: std::ops::Range<u32>) -> Box<dyn Iterator<Item = u32> + Send + '_> {
        let Some(listed) = &self.listed else {
            return Box::new(range.filter(|&number| self.contains(number)));
        };
        let mut own: Vec<u32> =
            listed.iter().copied().filter(|number| range.contains(number)).collect();
        own.sort_unstable();
        Box::new(own.into_iter())
    }
}

/// The live rows of `table` that have these `rowids`.
pub(super) fn rows_with(table: &Table, rowids: &RowSet) -> Result<RowSet> {
    let mut rows = RowSet::new(table.rows());
    let position = table.rowid_position();
    for segment in table.segments().iter().filter(|_| !rowids.is_empty()) {
        let alone = table.with_segments(vec![segment.clone()]);
        let mut insert = |row: u32| rows.insert(segment.rows().start + row);
        if let Some((rowids, order)) = rowids.listed.as_ref().zip(alone.load_order(position)?) {
            for rowid in rowids.iter().copied().map(i64::from) {
                order.rows_between(Some(rowid), Some(rowid + 1))?.into_iter().for_each(&mut insert);
            }
            continue;
        }
        let deletions = alone.deletions()?;
        for stretch in zone_rows(0..alone.rows(), SCAN_SHIFT) {
            let words = alone.column(position)?.read_keys(&Rows::Range(stretch.clone()))?;
            let found = stretch.zip(words.values()).filter(|&(row, &rowid)| {
                rowids.contains(rowid as u32)
                    && deletions.is_none_or(|deleted| !deleted.contains(row))
            });
            found.for_each(|(row, _)| insert(row));
        }
    }
    Ok(rows)
}

/// The entry of `segment` with those of its rows deleted that are among `rows`. They go in a new
/// list, which takes in the earlier lists that are not much longer.
pub(super) fn with_deleted(
    segment: &Segment,
    rows: &RowSet,
    directory: &Path,
) -> Result<SegmentEntry> {
    let mut entry = segment.entry.clone();
    let first = segment.rows().start;
    let mut deleted = RowSet::new(entry.rows);
    rows.within(segment.rows()).for_each(|row| deleted.insert(row - first));
    if deleted.is_empty() {
        return Ok(entry);
    }
    let is_short = |list: &DeletionEntry, new: &RowSet| {
        list.rows.packing().len as u64 <= MERGE_FACTOR * new.len as u64
    };
    while entry.deletions.pop_if(|list| is_short(list, &deleted)).is_some() {
        segment
            .deletion_list(entry.deletions.len())?
            .into_iter()
            .for_each(|row| deleted.insert(row));
    }
    let mut list = FramedSpill::new(directory);
    deleted.within(0..entry.rows).try_for_each(|row| list.extend([row.into()].into_iter()))?;
    let mut writer = FileWriter::named(directory)?;
    let rows = list.write(&mut writer)?;
    entry.deletions.push(DeletionEntry { file: writer.finish()?.0, rows });
    Ok(entry)
}
