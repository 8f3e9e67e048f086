//! One column of one segment.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, LargeBinaryArray};
use arrow::compute::{TakeOptions, take};

use super::Zoning;
use super::heap::Heap;
use super::packed::{Packed, Rows};
use crate::error::Result;
use crate::file::{Buffer, MappedFile};
use crate::manifest::{BodyEntry, ChunkEntry, ValuesEntry};
use crate::zone::{ZoneRecord, is_set};

/// The mean length of a dictionary's values is estimated from the codes of so many stretches of
/// so many rows.
const SAMPLED_STRETCHES: usize = 8;
const STRETCH_ROWS: u32 = 128;

pub(crate) struct Chunk {
    /// The numbers of the segment's rows in the table.
    pub rows: Range<u32>,
    pub nulls: Option<Packed>,
    values: Values,
    /// A summary of the rows outside the head. It is `None` if all rows are head.
    pub body: Option<BodyEntry>,
    /// The bytes of its longest byte string, if its dictionary or its segment's measures show that.
    pub max_length: Option<usize>,
    /// The stored records of the head and of each zone.
    records: Option<Buffer>,
}

enum Values {
    Words(Packed),
    /// The word of the first row in load order, from which the others count up.
    Sequence(i64, Arc<Zoning>),
    Dictionary {
        codes: Packed,
        entries: LargeBinaryArray,
    },
    Heap(Heap),
}

impl Chunk {
    /// `zoning` is called only for a chunk whose words follow from load order.
    pub fn open(
        file: &Arc<MappedFile>,
        entry: &ChunkEntry,
        rows: Range<u32>,
        zoning: impl FnOnce() -> Result<Arc<Zoning>>,
    ) -> Result<Self> {
        let values = match &entry.values {
            ValuesEntry::Words(words) => Values::Words(Packed::open(file, words)?),
            ValuesEntry::Sequence { first } => Values::Sequence(*first, zoning()?),
            ValuesEntry::Dictionary { codes, entries } => Values::Dictionary {
                codes: Packed::open(file, codes)?,
                entries: Heap::open(file, entries)?.read_all()?,
            },
            ValuesEntry::Heap(heap) => Values::Heap(Heap::open(file, heap)?),
        };
        let nulls = entry.nulls.as_ref().map(|nulls| Packed::open(file, nulls)).transpose()?;
        let records = entry.records.map(|extent| Buffer::new(file, extent)).transpose()?;
        let mut chunk = Self { rows, nulls, values, body: None, max_length: None, records };
        chunk.max_length = chunk.dictionary().and_then(|entries| entries.offsets().lengths().max());
        let whole = || BodyEntry {
            range: chunk.word_range(),
            has_nulls: chunk.nulls.is_some(),
            present: Vec::new(),
        };
        chunk.body = Some(entry.body.clone().unwrap_or_else(whole));
        Ok(chunk)
    }

    /// Whether a row outside the head could have this word or code, or with `None` be NULL.
    pub fn body_could_have(&self, word: Option<i64>) -> bool {
        let Some(body) = &self.body else { return false };
        let (Some(word), Some((min, _))) = (word, self.word_range()) else {
            return word.is_some() || body.has_nulls;
        };
        body.range.is_some_and(|(low, high)| (low..=high).contains(&word))
            && is_set(&body.present, word.abs_diff(min))
    }

    /// The least and the greatest of its words, or of the codes into its own dictionary.
    pub fn word_range(&self) -> Option<(i64, i64)> {
        match &self.values {
            &Values::Sequence(first, _) => Some((first, first + self.rows.len() as i64 - 1)),
            _ => self.packed().map(|packed| (packed.min, packed.max)),
        }
    }

    /// Fills `words` from `rows`. The chunk must have a [`Self::word_range`].
    pub fn read_words(&self, rows: &Rows, words: &mut [i64]) -> Result<()> {
        let Values::Sequence(first, zoning) = &self.values else {
            return self.packed().expect("the chunk has words").read(rows, self.rows.start, words);
        };
        let mut positions = rows.to_vec();
        positions.iter_mut().for_each(|row| *row -= self.rows.start);
        zoning.to_positions(&mut positions);
        for (word, position) in words.iter_mut().zip(positions) {
            *word = first + i64::from(position);
        }
        Ok(())
    }

    /// The record of the zone with this `number` in the segment, where the head has the number 0.
    /// Without stored records, every zone has the range of the whole chunk.
    pub fn record(&self, number: usize) -> Result<ZoneRecord> {
        if let Values::Sequence(first, zoning) = &self.values {
            let word = |position: u32| first + i64::from(position);
            let range = zoning.position_range(number).map(|(low, high)| (word(low), word(high)));
            return Ok(ZoneRecord { range, ..ZoneRecord::default() });
        }
        let (Some(records), Some(range)) = (&self.records, self.word_range()) else {
            let may_have_nulls = self.nulls.is_some();
            return Ok(ZoneRecord {
                range: self.word_range(),
                may_have_nulls,
                ..ZoneRecord::default()
            });
        };
        let bytes = ZoneRecord::stored_len(range) * size_of::<i64>();
        let stored = records.read(number * bytes..(number + 1) * bytes)?;
        Ok(ZoneRecord::load(bytemuck::cast_slice(stored), range.0))
    }

    /// The stored words, or the codes into this chunk's own dictionary.
    pub fn packed(&self) -> Option<&Packed> {
        match &self.values {
            Values::Words(packed) | Values::Dictionary { codes: packed, .. } => Some(packed),
            Values::Sequence(..) | Values::Heap(_) => None,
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
            Values::Words(_) | Values::Sequence(..) => Ok(0),
            Values::Heap(heap) => heap.estimated_bytes(),
            Values::Dictionary { entries, .. } => {
                // A sample may miss rare long values, but each entry of the dictionary occurs at
                // least once.
                let ends =
                    self.rows.clone().rev().step_by(self.rows.len().div_ceil(SAMPLED_STRETCHES));
                let stretches =
                    ends.map(|last| last.saturating_sub(STRETCH_ROWS).max(self.rows.start)..=last);
                let sample: Vec<u32> = stretches.flatten().collect();
                let sample = Rows::List(&sample);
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
            Values::Words(_) | Values::Sequence(..) => lengths.fill(0),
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

    /// See [`Heap::read_compressed`]. The chunk must be a heap.
    pub fn read_compressed(
        &self,
        rows: &Rows,
        bytes: &mut Vec<u8>,
        ends: &mut Vec<usize>,
    ) -> Result<()> {
        let Values::Heap(heap) = &self.values else { unreachable!("the chunk is a heap") };
        heap.read_compressed(rows, self.rows.start, bytes, ends)
    }

    /// The physical values of `rows`. The value of a NULL row is arbitrary.
    pub fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let words = || {
            let mut words = vec![0; rows.len()];
            self.read_words(rows, &mut words).map(|()| Int64Array::from(words))
        };
        Ok(match &self.values {
            Values::Words(_) | Values::Sequence(..) => Arc::new(words()?),
            Values::Dictionary { entries, .. } => {
                take(entries, &words()?, Some(TakeOptions { check_bounds: true }))?
            }
            Values::Heap(heap) => Arc::new(heap.read(rows, self.rows.start)?),
        })
    }
}
