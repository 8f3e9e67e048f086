//! Some values of one column, on their way to a file.

use fsst::Compressor;
use multiversion::multiversion;

use super::packed::{LaneFormat, word_range};
use crate::physical::float_from_word;
use crate::zone::{ZoneRecord, ZoneTotals, presence_words, set};

/// Byte strings, end to end.
#[derive(Clone)]
pub(super) struct Strings {
    pub bytes: Vec<u8>,
    /// The offsets of the strings: 0, and then the end of each.
    pub bounds: Vec<usize>,
}

impl Default for Strings {
    fn default() -> Self {
        Self { bytes: Vec::new(), bounds: vec![0] }
    }
}

impl Strings {
    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.bounds[..])
    }

    #[inline]
    pub fn get(&self, position: usize) -> &[u8] {
        &self.bytes[self.bounds[position]..self.bounds[position + 1]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|position| self.get(position))
    }

    #[inline]
    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.bounds.push(self.bytes.len());
    }

    pub fn push_compressed(&mut self, strings: &[&[u8]], compressor: &Compressor) {
        let mut bytes = Vec::new();
        let mut ends = Vec::new();
        compressor.compress_bulk_into::<{ Compressor::DEFAULT_BULK_LANES }>(
            strings, &mut bytes, &mut ends,
        );
        self.bounds.extend(ends.into_iter().map(|end| self.bytes.len() + end as usize));
        self.bytes.extend(bytes);
    }

    pub fn take(&self, positions: impl Iterator<Item = usize>) -> Self {
        // Finding all the spans first lets their cache misses overlap.
        let spans: Vec<_> = positions.map(|position| self.get(position)).collect();
        let mut taken = Self {
            bytes: Vec::with_capacity(spans.iter().map(|span| span.len()).sum()),
            ..Self::default()
        };
        spans.into_iter().for_each(|span| taken.push(span));
        taken
    }
}

/// Values of one column. Either the words or the strings are in use.
#[derive(Default)]
pub(super) struct Values {
    /// Words, or codes of a dictionary.
    pub words: Vec<i64>,
    /// Byte strings, which are already compressed.
    pub strings: Strings,
    /// A flag for each value, which is 1 for NULL. It may end early, and no value after its end is
    /// NULL.
    pub nulls: Vec<u8>,
}

/// Values in the order and the encoding in which they are written.
#[derive(Default)]
pub(super) struct Piece {
    pub len: usize,
    /// The lanes of words, and their format.
    pub lanes: Option<(LaneFormat, Vec<u8>)>,
    /// The record of the words, if they are those of a zone.
    pub record: Option<ZoneRecord>,
    pub strings: Strings,
    pub nulls: Vec<u8>,
}

impl Values {
    pub fn len(&self) -> usize {
        self.words.len() + self.strings.len()
    }

    pub fn bytes(&self) -> usize {
        self.len() * size_of::<i64>() + self.strings.bytes.len() + self.nulls.len()
    }

    /// Keeps the memory for the next run, unless far more is held than this run needed. Otherwise
    /// columns that are long in turn would each keep the room of a whole run.
    pub fn clear(&mut self) {
        self.words.clear();
        self.strings.bytes.shrink_to(4 * self.strings.bytes.len());
        self.strings.bytes.clear();
        self.strings.bounds.truncate(1);
        self.nulls.clear();
    }

    /// Records the words as those of a zone. They all lie in the `range` of their chunk.
    pub fn record(&self, range: (i64, i64), are_doubles: bool) -> ZoneRecord {
        let is_present = |position: usize| self.nulls.get(position) != Some(&1);
        let without_nulls: Option<Vec<i64>> = self.nulls.contains(&1).then(|| {
            let positions = (0..self.words.len()).filter(|&position| is_present(position));
            positions.map(|position| self.words[position]).collect()
        });
        let words = without_nulls.as_ref().unwrap_or(&self.words);
        let nulls = (self.words.len() - words.len()) as u32;
        let sum = if are_doubles { sum_of_doubles(words).to_bits().into() } else { sum_of(words) };
        ZoneRecord {
            range: word_range(words),
            may_have_nulls: nulls > 0,
            totals: Some(ZoneTotals { nulls, sum }),
            present: (presence_words(range) > 0).then(|| (range.0, presence(words, range))),
        }
    }

    /// Gives the words in `order`, or as they are, as lanes of this `format`.
    pub fn lanes(&mut self, order: Option<&[u32]>, format: LaneFormat) -> Piece {
        for (word, &is_null) in self.words.iter_mut().zip(&self.nulls) {
            *word = if is_null == 1 { format.base } else { *word };
        }
        Piece {
            len: self.len(),
            lanes: Some((format, format.pack(&self.words, order))),
            ..Piece::default()
        }
    }

    /// The flags of the NULLs in `order`, or as they are.
    pub fn null_flags(&self, order: Option<&[u32]>) -> Vec<u8> {
        let mut flags = self.nulls.clone();
        flags.resize(self.len(), 0);
        match order.filter(|_| self.nulls.contains(&1)) {
            Some(order) => order.iter().map(|&position| flags[position as usize]).collect(),
            None => flags,
        }
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn sum_of(words: &[i64]) -> i128 {
    // Neither half can overflow in fewer than 2^31 words.
    let add =
        |(high, low): (i64, u64), &word: &i64| (high + (word >> 32), low + u64::from(word as u32));
    let (high, low) = words.iter().fold((0, 0), add);
    (i128::from(high) << 32) + i128::from(low)
}

fn sum_of_doubles(words: &[i64]) -> f64 {
    // Short blocks lose fewer digits, and the processor adds several of them at once.
    let blocks =
        words.chunks(32).map(|block| block.iter().map(|&word| float_from_word(word)).sum::<f64>());
    blocks.fold(0.0, |sum, block| sum + block)
}

/// A bit for each word of `range` that occurs among `words`.
fn presence(words: &[i64], range: (i64, i64)) -> Vec<u64> {
    let mut occurs = vec![false; range.1.abs_diff(range.0) as usize + 1];
    words.iter().for_each(|word| occurs[word.wrapping_sub(range.0) as usize] = true);
    let mut bits = vec![0; presence_words(range)];
    (0..).zip(occurs).filter(|&(_, occurs)| occurs).for_each(|(bit, _)| set(&mut bits, bit));
    bits
}
