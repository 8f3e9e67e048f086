//! One column of one segment.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, LargeBinaryArray};
use arrow::compute::{TakeOptions, take};

use super::heap::Heap;
use super::packed::{Packed, Rows};
use crate::error::Result;
use crate::file::MappedFile;
use crate::manifest::{BodyEntry, ChunkEntry, ValuesEntry};

/// The mean length of a dictionary's values is estimated from the codes of this many rows.
const SAMPLED_CODES: u32 = 1024;

pub(crate) struct Chunk {
    /// The numbers of the segment's rows in the table.
    pub rows: Range<u32>,
    pub nulls: Option<Packed>,
    values: Values,
    /// A summary of the rows outside the head. It is `None` if all rows are head.
    pub body: Option<BodyEntry>,
    /// The bytes of its longest byte string, if its dictionary or its segment's measures show that.
    pub max_length: Option<usize>,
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
        let mut chunk = Self { rows, nulls, values, body: None, max_length: None };
        chunk.max_length = chunk.dictionary().and_then(|entries| entries.offsets().lengths().max());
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
        let offset = word.abs_diff(packed.min);
        let bits = u64::from(u64::BITS);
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

    /// Estimates the total bytes of its byte strings once they are read.
    pub fn estimated_bytes(&self) -> Result<usize> {
        match &self.values {
            Values::Words(_) => Ok(0),
            Values::Heap(heap) => heap.estimated_bytes(),
            Values::Dictionary { entries, .. } => {
                // The last rows are a random sample. It may miss rare long values, but each entry
                // of the dictionary occurs at least once.
                let start = self.rows.end.saturating_sub(SAMPLED_CODES).max(self.rows.start);
                let sample = Rows::Range(start..self.rows.end);
                let mut lengths = vec![0; sample.len()];
                self.read_max_lengths(&sample, &mut lengths)?;
                let mean = lengths.iter().sum::<i64>() as f64 / lengths.len().max(1) as f64;
                Ok(((mean * self.rows.len() as f64) as usize).max(entries.value_data().len()))
            }
        }
    }

    /// Fills `lengths` with the most bytes that the byte string of each of `rows` can have.
    pub fn read_max_lengths(&self, rows: &Rows, lengths: &mut [i64]) -> Result<()> {
        match &self.values {
            Values::Words(_) => lengths.fill(0),
            Values::Dictionary { codes, entries } => {
                codes.read(rows, self.rows.start, lengths)?;
                // A code outside the dictionary is damage, which reading the value reports.
                let last_code = entries.len().saturating_sub(1);
                let ends = entries.value_offsets();
                for length in lengths {
                    let code = (*length as usize).min(last_code);
                    *length = ends.get(code + 1).map_or(0, |end| end - ends[code]);
                }
            }
            Values::Heap(heap) => {
                let longest = self.max_length.and_then(|bytes| i64::try_from(bytes).ok());
                let bounds = heap.max_lengths(rows, self.rows.start)?;
                for (length, bound) in lengths.iter_mut().zip(bounds) {
                    *length = bound.min(longest.unwrap_or(i64::MAX));
                }
            }
        }
        Ok(())
    }

    /// See [`Heap::compressed`]. The chunk must be a heap.
    pub fn compressed(&self, rows: &Rows) -> Result<(&[u8], impl Iterator<Item = usize>)> {
        let Values::Heap(heap) = &self.values else { unreachable!("the chunk is a heap") };
        heap.compressed(rows)
    }

    /// The physical values of `rows`. The value of a NULL row is arbitrary.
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
