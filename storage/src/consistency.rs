//! Checking that the parts of a table's entry fit one another, so that readers can rely on their
//! sizes.

use arrow::datatypes::Schema;

use crate::file::is_data_file_name;
use crate::manifest::{
    ChunkEntry, DirectoryEntry, FRAME_PADDING, Frame, HeapEntry, IndexEntry, KEYS_PER_BITMAP_WORD,
    Layout, PackedEntry, Packing, SegmentEntry, TableEntry, ValuesEntry,
};
use crate::write::MIN_ZONE_SHIFT;
use crate::{MAX_TABLE_ROWS, is_indexable, is_word_type};

impl PackedEntry {
    fn len(&self) -> Option<u64> {
        let Packing { len, step, layout } = self.packing();
        let fits = match layout {
            Layout::Flat { width } => {
                width <= size_of::<u64>() && len.checked_mul(width) == Some(self.extent.bytes)
            }
            Layout::Framed { cuts, frames } => {
                cuts.shift < u32::BITS
                    && cuts.bias <= 1 << cuts.shift
                    && (1..=u32::MAX as usize).contains(&len)
                    && frames.bytes == (cuts.run_of(len - 1) + 1) * size_of::<Frame>()
                    && self.extent.bytes >= FRAME_PADDING
            }
        };
        (fits && self.min <= self.max && step > 0).then_some(len as u64)
    }

    /// Whether all its words are valid positions in a list of `end` items.
    fn is_below(&self, end: u64) -> bool {
        self.min >= 0 && (self.max as u64) < end.max(1)
    }
}

impl HeapEntry {
    fn len(&self) -> Option<u64> {
        self.offsets.len()?.checked_sub(1)
    }
}

impl ChunkEntry {
    fn fits(&self, rows: u64, has_words: bool, keeps_load_order: bool) -> bool {
        let len = match &self.values {
            ValuesEntry::Words(words) => words.len().filter(|_| has_words),
            ValuesEntry::Sequence { first } => {
                (has_words && keeps_load_order && (0..=MAX_TABLE_ROWS.into()).contains(first))
                    .then_some(rows)
            }
            _ if has_words => None,
            ValuesEntry::Dictionary { codes, entries } => {
                codes.len().filter(|_| entries.len().is_some_and(|len| codes.is_below(len)))
            }
            ValuesEntry::Heap(heap) => heap.len(),
        };
        len == Some(rows)
            && (!self.is_sorted || has_words && keeps_load_order)
            && self.nulls.is_none_or(|nulls| nulls.len() == Some(rows))
    }
}

impl IndexEntry {
    fn fits(&self, rows: u64, keeps_load_order: bool) -> bool {
        let keys = u64::from(self.distinct_keys);
        let span = self.max_key.abs_diff(self.min_key);
        let has_directory = match &self.directory {
            DirectoryEntry::Dense => span == keys.saturating_sub(1),
            DirectoryEntry::Bitmap(words) => words.len() == Some(span / KEYS_PER_BITMAP_WORD + 1),
            DirectoryEntry::Sorted { keys: sorted, buckets, shift } => {
                sorted.len() == Some(keys)
                    && sorted.packing.is_none()
                    && buckets.len().is_some_and(|len| {
                        span.checked_shr(*shift)
                            .is_some_and(|last| len.checked_sub(2) == Some(last))
                    })
            }
        };
        let listed = match &self.rows {
            Some(listed) => listed.len().filter(|&len| len <= rows && listed.is_below(rows)),
            None => keeps_load_order.then_some(rows),
        };
        let has_rows = match &self.starts {
            Some(starts) => starts.len() == Some(keys + 1) && listed.is_some(),
            None => listed == Some(keys),
        };
        has_directory && has_rows
    }
}

impl SegmentEntry {
    fn fits(&self, schema: &Schema) -> bool {
        let rows = u64::from(self.rows);
        let data_type = |column: usize| schema.fields().get(column).map(|field| field.data_type());
        let keeps_load_order = self.zoning.is_some() || self.head_rows == self.rows;
        let has_zones = self.zoning.is_none_or(|zoning| {
            (MIN_ZONE_SHIFT..u32::BITS).contains(&zoning.shift)
                && self.head_rows <= 1 << zoning.shift
                && zoning.head_positions.len() == Some(self.head_rows.into())
        });
        let deleted =
            self.deletions.iter().try_fold(0u64, |sum, list| sum.checked_add(list.rows.len()?));
        self.files().all(|file| is_data_file_name(&file.name))
            && (self.head_rows..=MAX_TABLE_ROWS).contains(&self.rows)
            && self.rows > 0
            && has_zones
            && deleted.is_some_and(|deleted| deleted <= rows)
            && self.chunks.len() == schema.fields().len() + 1
            && self.chunks.iter().zip(0..).all(|(chunk, column)| {
                chunk.fits(rows, data_type(column).is_none_or(is_word_type), keeps_load_order)
            })
            && self.indexes.iter().all(|index| {
                index.column < self.chunks.len()
                    && data_type(index.column).is_none_or(is_indexable)
                    && index.fits(rows, keeps_load_order)
            })
    }
}

impl TableEntry {
    pub fn is_consistent(&self, schema: &Schema) -> bool {
        let named = [
            self.key_columns(),
            self.constraints.not_null.clone(),
            self.constraints.unique.concat(),
        ]
        .concat();
        self.segments.iter().all(|segment| segment.fits(schema))
            && self.segments.iter().map(|segment| u64::from(segment.rows)).sum::<u64>()
                <= MAX_TABLE_ROWS.into()
            && named.iter().all(|&column| column < self.columns.len())
    }
}
