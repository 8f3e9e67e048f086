//! Checking that the parts of a table's entry fit one another, so that readers can rely on their
//! sizes.

use arrow::datatypes::Schema;

use crate::file::is_data_file_name;
use crate::manifest::{
    ChunkEntry, DirectoryEntry, HeapEntry, IndexEntry, KEYS_PER_BITMAP_WORD, PackedEntry,
    SegmentEntry, TableEntry, ValuesEntry, packed_width,
};
use crate::{MAX_TABLE_ROWS, is_word_type};

impl PackedEntry {
    fn len(&self) -> Option<u64> {
        let width = packed_width(self.min, self.max);
        (self.min <= self.max && self.extent.bytes.is_multiple_of(width))
            .then_some((self.extent.bytes / width) as u64)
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
    fn fits(&self, rows: u64, has_words: bool) -> bool {
        let len = match &self.values {
            ValuesEntry::Words(words) => words.len().filter(|_| has_words),
            _ if has_words => None,
            ValuesEntry::Dictionary { codes, entries } => {
                codes.len().filter(|_| entries.len().is_some_and(|len| codes.is_below(len)))
            }
            ValuesEntry::Heap(heap) => heap.len(),
        };
        len == Some(rows) && self.nulls.is_none_or(|nulls| nulls.len() == Some(rows))
    }
}

impl IndexEntry {
    fn fits(&self, rows: u64) -> bool {
        let keys = u64::from(self.distinct_keys);
        let span = self.max_key.abs_diff(self.min_key);
        let has_directory = match &self.directory {
            DirectoryEntry::Dense => span == keys.saturating_sub(1),
            DirectoryEntry::Bitmap(words) => words.len() == Some(span / KEYS_PER_BITMAP_WORD + 1),
            DirectoryEntry::Sorted { keys: sorted, buckets, shift } => {
                sorted.len() == Some(keys)
                    && buckets.len().is_some_and(|len| {
                        span.checked_shr(*shift)
                            .is_some_and(|last| len.checked_sub(2) == Some(last))
                    })
            }
        };
        let has_rows = match &self.starts {
            Some(starts) => starts.len() == Some(keys + 1) && self.rows.len().is_some(),
            None => self.rows.len() == Some(keys),
        };
        has_directory && has_rows && self.rows.is_below(rows) && is_data_file_name(&self.file.name)
    }
}

impl TableEntry {
    pub fn is_consistent(&self, schema: &Schema) -> bool {
        let has_words = |column: usize| {
            schema.fields().get(column).is_none_or(|field| is_word_type(field.data_type()))
        };
        let fits = |SegmentEntry { file, rows, head_rows, chunks, indexes, .. }: &SegmentEntry| {
            is_data_file_name(&file.name)
                && head_rows <= rows
                && chunks.len() == self.columns.len() + 1
                && chunks
                    .iter()
                    .zip(0..)
                    .all(|(chunk, column)| chunk.fits((*rows).into(), has_words(column)))
                && indexes.iter().all(|index| {
                    index.column < chunks.len()
                        && has_words(index.column)
                        && index.fits((*rows).into())
                })
        };
        let named = [
            self.key_columns(),
            self.constraints.not_null.clone(),
            self.constraints.unique.concat(),
        ]
        .concat();
        self.segments.iter().all(fits)
            && self.segments.iter().map(|segment| u64::from(segment.rows)).sum::<u64>()
                <= MAX_TABLE_ROWS.into()
            && named.iter().all(|&column| column < self.columns.len())
    }
}
