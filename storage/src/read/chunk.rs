//! One column of one segment.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, LargeBinaryArray};
use arrow::compute::{TakeOptions, take};

use super::heap::Heap;
use super::packed::{Packed, Rows};
use crate::error::Result;
use crate::file::MappedFile;
use crate::manifest::{BodyEntry, ChunkEntry, ValuesEntry};

pub(crate) struct Chunk {
    /// The numbers of the segment's rows in the table.
    pub rows: Range<u32>,
    pub nulls: Option<Packed>,
    values: Values,
    /// `None` if all its rows are head.
    pub body: Option<BodyEntry>,
}

enum Values {
    Words(Packed),
    Dictionary { codes: Packed, entries: LargeBinaryArray },
    Heap(Heap),
}

impl Chunk {
    pub fn open(file: &Arc<MappedFile>, entry: &ChunkEntry, rows: Range<u32>) -> Result<Self> {
        let values = match &entry.values {
            ValuesEntry::Words(words) => Values::Words(Packed::open(file, words)?),
            ValuesEntry::Dictionary { codes, entries } => Values::Dictionary {
                codes: Packed::open(file, codes)?,
                entries: Heap::open(file, entries)?.read_all()?,
            },
            ValuesEntry::Heap(heap) => Values::Heap(Heap::open(file, heap)?),
        };
        let nulls = entry.nulls.as_ref().map(|nulls| Packed::open(file, nulls)).transpose()?;
        let mut chunk = Self { rows, nulls, values, body: None };
        let whole = || BodyEntry {
            range: chunk.packed().map(|packed| (packed.min, packed.max)),
            has_nulls: chunk.nulls.is_some(),
            present: Vec::new(),
        };
        chunk.body = Some(entry.body.clone().unwrap_or_else(whole));
        Ok(chunk)
    }

    /// Whether a row outside the head could have this word or code, or with `None` be NULL.
    pub fn body_could_have(&self, word: Option<i64>) -> bool {
        let Some(body) = &self.body else { return false };
        let (Some(word), Some(packed)) = (word, self.packed()) else {
            return word.is_some() || body.has_nulls;
        };
        let (offset, bits) = (word.abs_diff(packed.min), u64::from(u64::BITS));
        body.range.is_some_and(|(low, high)| (low..=high).contains(&word))
            && body
                .present
                .get((offset / bits) as usize)
                .is_none_or(|present| present >> (offset % bits) & 1 == 1)
    }

    /// The words, or the codes into this chunk's own dictionary.
    pub fn packed(&self) -> Option<&Packed> {
        match &self.values {
            Values::Words(packed) | Values::Dictionary { codes: packed, .. } => Some(packed),
            Values::Heap(_) => None,
        }
    }

    pub fn dictionary(&self) -> Option<&LargeBinaryArray> {
        match &self.values {
            Values::Dictionary { entries, .. } => Some(entries),
            _ => None,
        }
    }

    /// See [`Heap::compressed`]. The chunk must be a heap.
    pub fn compressed(&self, rows: &Rows) -> Result<(&[u8], impl Iterator<Item = usize>)> {
        let Values::Heap(heap) = &self.values else { unreachable!("the chunk is a heap") };
        heap.compressed(rows)
    }

    /// The physical values of `rows`, with anything in the place of a NULL.
    pub fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let words = |packed: &Packed| packed.read_vec(rows, self.rows.start).map(Int64Array::from);
        Ok(match &self.values {
            Values::Words(packed) => Arc::new(words(packed)?),
            Values::Dictionary { codes, entries } => {
                take(entries, &words(codes)?, Some(TakeOptions { check_bounds: true }))?
            }
            Values::Heap(heap) => Arc::new(heap.read(rows, self.rows.start)?),
        })
    }
}
