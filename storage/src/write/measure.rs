//! Finding the range and the tails of a [`Measure`] while a segment is built. Its values are never
//! written, so only a sample and the farthest rows at each end are kept.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::Schema;
use rand::prelude::*;

use super::head::{Claim, Extremes, Fence, MAX_TAIL_ROWS};
use crate::error::Result;
use crate::manifest::MeasureEntry;
use crate::measure::Measure;
use crate::physical::{array_to_words, float_from_word};

/// The memory that a builder takes for each row that it may claim at one end.
const BYTES_PER_TAIL_ROW: usize = 128;
const MIN_TAIL_ROWS: usize = 64;

pub(super) struct MeasureBuilder {
    measure: Measure,
    /// The farthest rows at the low end and at the high end, by the words of their values as
    /// doubles.
    ends: [Extremes; 2],
    /// The words of about one in `stride` of the rows so far. The sample is thinned when it reaches
    /// `max_sample_len`.
    sample: Vec<i64>,
    max_sample_len: usize,
    stride: usize,
    /// The number of rows to pass over before the next one is sampled.
    gap: usize,
    random: SmallRng,
}

impl MeasureBuilder {
    /// Makes a builder for each measure of `schema`. They share about `memory_bytes`.
    pub fn all(schema: &Schema, memory_bytes: usize) -> Vec<Self> {
        let measures = Measure::all(schema);
        let tail_rows = (memory_bytes / BYTES_PER_TAIL_ROW / measures.len().max(1))
            .clamp(MIN_TAIL_ROWS, MAX_TAIL_ROWS);
        let builder = |measure| Self {
            measure,
            ends: Extremes::both(tail_rows),
            sample: Vec::new(),
            max_sample_len: 2 * tail_rows,
            stride: 1,
            gap: 0,
            random: SmallRng::seed_from_u64(0),
        };
        measures.into_iter().map(builder).collect()
    }

    /// Takes a batch, given the position of its first row in load order.
    pub fn push(&mut self, column: impl Fn(usize) -> Result<ArrayRef>, first: u32) -> Result<()> {
        let words = array_to_words(&self.measure.values(column)?)?;
        let [low, high] = &mut self.ends;
        let add = |row: usize| {
            let word = words.values()[row];
            low.add(word, first + row as u32);
            high.add(word, first + row as u32);
        };
        match words.nulls() {
            Some(nulls) => nulls.valid_indices().for_each(add),
            None => (0..words.len()).for_each(add),
        }
        while self.gap < words.len() {
            self.sample.extend(words.is_valid(self.gap).then(|| words.value(self.gap)));
            if self.sample.len() == self.max_sample_len {
                self.sample.retain(|_| self.random.random());
                self.stride *= 2;
            }
            // Even steps could fall in with a pattern in the rows.
            self.gap += self.random.random_range(1..2 * self.stride);
        }
        self.gap -= words.len();
        Ok(())
    }

    /// The rows that the measure wants in the head.
    pub fn claims(&self) -> [Claim; 2] {
        let mut fence = Fence::of(self.sample.clone(), float_from_word);
        if matches!(self.measure, Measure::Length(_)) {
            // Codes and names are often of nearly one length, and an odd one is no tail.
            fence.deviation = fence.deviation.max(fence.median);
        }
        self.ends.each_ref().map(|end| end.claim(|word| !fence.holds(float_from_word(word))))
    }

    pub fn finish(self, head: &[u32]) -> MeasureEntry {
        let [low, high] = &self.ends;
        let range = |head| low.end(head).zip(high.end(head));
        MeasureEntry { range: range(&[]), body: range(head), measure: self.measure }
    }
}
