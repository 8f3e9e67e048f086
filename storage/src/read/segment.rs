//! One segment of a table: rows that were written together.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::key_order::{Listing, Order};
use super::{Chunk, Packed, Zoning, get_or_try_init, zone_rows};
use crate::error::Result;
use crate::file::MappedFile;
use crate::manifest::{IndexEntry, SegmentEntry};
use crate::measure::{FieldPath, Measure};
use crate::physical::float_from_word;

#[derive(Clone)]
pub struct Segment {
    pub(super) rows: Range<u32>,
    pub(crate) entry: SegmentEntry,
    /// The files in the order of [`SegmentEntry::files`].
    pub(super) files: Vec<Arc<MappedFile>>,
    zoning: OnceLock<Arc<Zoning>>,
}

impl Segment {
    /// Makes a segment whose rows are numbered from 0. Its `files` are in the order of
    /// [`SegmentEntry::files`].
    pub(crate) fn new(entry: SegmentEntry, files: Vec<Arc<MappedFile>>) -> Self {
        Self { rows: 0..entry.rows, entry, files, zoning: OnceLock::new() }
    }

    /// The numbers of its rows in the table.
    pub fn rows(&self) -> Range<u32> {
        self.rows.clone()
    }

    /// The rows that are no random sample, and must be read whole before any estimate.
    pub fn head(&self) -> Range<u32> {
        self.rows.start..self.rows.start + self.entry.head_rows
    }

    /// The rows after the head.
    pub fn body(&self) -> Range<u32> {
        self.head().end..self.rows.end
    }

    /// The rows of the head and then of each zone. Any of them may be empty.
    pub(super) fn zones(&self) -> Vec<Range<u32>> {
        match self.entry.zoning {
            Some(zoning) => {
                [self.head()].into_iter().chain(zone_rows(self.body(), zoning.shift)).collect()
            }
            None => vec![self.head(), self.body()],
        }
    }

    /// Whether load order can be had without reading `rowid`. Format 1 shuffled all rows as one.
    pub(crate) fn keeps_load_order(&self) -> bool {
        self.entry.zoning.is_some() || self.body().is_empty()
    }

    fn data_file(&self) -> &Arc<MappedFile> {
        self.files.last().expect("a segment has a file of columns")
    }

    /// The segment must [keep load order](Self::keeps_load_order).
    pub(crate) fn zoning(&self) -> Result<Arc<Zoning>> {
        let rows = self.entry.rows;
        let open = || match &self.entry.zoning {
            Some(entry) => {
                let head =
                    Packed::open(self.data_file(), &entry.head_positions)?.read_ascending(rows)?;
                Ok(Zoning::new(rows, entry.shift, entry.key, head).into())
            }
            None => Ok(Zoning::unshuffled(rows).into()),
        };
        get_or_try_init(&self.zoning, open).cloned()
    }

    pub(super) fn chunk(&self, column: usize) -> Result<Chunk> {
        let entry = &self.entry.chunks[column];
        let mut chunk = Chunk::open(self.data_file(), entry, self.rows(), || self.zoning())?;
        chunk.body.take_if(|_| self.body().is_empty());
        Ok(chunk)
    }

    /// The index on a column, and its file.
    pub(super) fn index(&self, column: usize) -> Option<(&IndexEntry, &Arc<MappedFile>)> {
        self.entry.indexes.iter().zip(&self.files).find(|(index, _)| index.column == column)
    }

    /// Adds an index to a segment of which none has been opened.
    pub(crate) fn add_index(&mut self, entry: IndexEntry, file: Arc<MappedFile>) {
        self.files.insert(self.entry.indexes.len(), file);
        self.entry.indexes.push(entry);
    }

    /// Whether load order lists the rows by this column, and then by `rowid`.
    pub(crate) fn is_sorted_by(&self, column: usize) -> bool {
        let chunks = &self.entry.chunks;
        chunks[column].is_sorted && chunks.last().is_some_and(|rowids| rowids.is_sorted)
    }

    /// Lists the rows in load order.
    pub(crate) fn load_order(&self) -> Result<Listing> {
        let order = Order::Loaded(self.zoning()?);
        Ok(Listing { rows: self.rows(), order, file: self.data_file().clone() })
    }

    /// The deleted rows of each of [`SegmentEntry::deletions`], numbered within the segment.
    pub(crate) fn deletion_list(&self, list: usize) -> Result<Vec<u32>> {
        let file = &self.files[self.entry.indexes.len() + list];
        Packed::open(file, &self.entry.deletions[list].rows)?.read_ascending(self.entry.rows)
    }

    /// The range of a measure in this segment; see [`Table::range_of`](super::Table::range_of).
    pub(super) fn range_of(&self, measure: &Measure, skips_head: bool) -> Option<(f64, f64)> {
        const UNKNOWN: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);
        if skips_head && self.body().is_empty() {
            return None;
        }
        match (self.entry.measures.iter().find(|entry| entry.measure == *measure), measure) {
            (Some(entry), _) => {
                let (low, high) = if skips_head { entry.body? } else { entry.range? };
                let (low, high) = (float_from_word(low), float_from_word(high));
                // The comparison fails for NaN.
                Some(if low <= high { (low, high) } else { UNKNOWN })
            }
            (None, Measure::Value(path)) => {
                self.entry.chunks.get(path.column).and_then(|chunk| chunk.limits).or(Some(UNKNOWN))
            }
            (None, _) => Some(UNKNOWN),
        }
    }

    /// The greatest [`Measure::Length`] in a column, if the segment has recorded it.
    pub(super) fn max_length(&self, column: usize) -> Option<usize> {
        let length = Measure::Length(FieldPath { column, fields: Vec::new() });
        let (_, longest) = self.range_of(&length, false).unwrap_or_default();
        longest.is_finite().then_some(longest as usize)
    }
}
