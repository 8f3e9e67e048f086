//! Zones, and what each records of a column.

use std::ops::Range;

/// Rows of a table that came one after another, or the head of a segment.
#[derive(Clone, Debug)]
pub struct Zone {
    pub rows: Range<u32>,
    /// A head must be read whole before any estimate. The rows of any other zone are in random
    /// order.
    pub is_head: bool,
}

/// What is known of the words or codes of one column in one zone. Deleted rows count too.
#[derive(Clone, Debug, Default)]
pub struct ZoneRecord {
    /// A range that holds every word. It is `None` if all rows are NULL.
    pub range: Option<(i64, i64)>,
    pub may_have_nulls: bool,
    /// With these, both ends of the range occur. Data of format 1, and small segments, have none.
    pub totals: Option<ZoneTotals>,
    /// If the column has few values: a least word, and a bit for each from there on that occurs.
    pub(crate) present: Option<(i64, Vec<u64>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ZoneTotals {
    pub nulls: u32,
    /// The sum of the words. For a column of doubles, it holds the bits of the sum of the values.
    pub sum: i128,
}

/// Only a column whose words span less than this records which of them occur.
pub(crate) const MAX_FEW_VALUES: u64 = 1024;
/// A stored record is its least and greatest word, its NULLs, and the low and high half of its sum.
/// Any bits of the words that occur follow.
const FIXED_WORDS: usize = 5;
const WORD_BITS: u64 = u64::BITS as u64;

impl ZoneRecord {
    /// Whether some row could have a word from `low` to `high`.
    pub fn could_have(&self, low: i64, high: i64) -> bool {
        let Some((least, greatest)) = self.range else { return false };
        let mut words = low.max(least)..=high.min(greatest);
        match &self.present {
            Some((first, bits)) => words.any(|word| is_set(bits, word.abs_diff(*first))),
            None => !words.is_empty(),
        }
    }

    /// The words that a stored record takes, in a chunk whose words have this `range`.
    pub(crate) fn stored_len(range: (i64, i64)) -> usize {
        FIXED_WORDS + presence_words(range)
    }

    pub(crate) fn store(&self, words: &mut Vec<i64>) {
        let (low, high) = self.range.unwrap_or((i64::MAX, i64::MIN));
        let ZoneTotals { nulls, sum } = self.totals.expect("a new record has totals");
        words.extend([low, high, nulls.into(), sum as i64, (sum >> u64::BITS) as i64]);
        words.extend(self.present.iter().flat_map(|(_, bits)| bits).map(|&bits| bits as i64));
    }

    /// Reads a stored record of a chunk whose least word is `min`.
    pub(crate) fn load(words: &[i64], min: i64) -> Self {
        let (&[low, high, nulls, low_sum, high_sum], bits) =
            words.split_first_chunk::<FIXED_WORDS>().expect("a record has its fixed words");
        let sum = i128::from(high_sum) << u64::BITS | i128::from(low_sum as u64);
        Self {
            range: (low <= high).then_some((low, high)),
            may_have_nulls: nulls > 0,
            totals: Some(ZoneTotals { nulls: nulls as u32, sum }),
            present: (!bits.is_empty()).then(|| (min, bytemuck::cast_slice(bits).to_vec())),
        }
    }

    /// The record of the same codes in a larger dictionary, given the new code of each old one.
    pub(crate) fn recoded(self, codes: &[i64]) -> Option<Self> {
        let Some((low, high)) = self.range else { return Some(self) };
        let range = (*codes.get(low as usize)?, *codes.get(high as usize)?);
        let present = (self.present.is_some() && presence_words(range) > 0).then(|| {
            let mut bits = vec![0; presence_words(range)];
            for code in (low..=high).filter(|&code| self.could_have(code, code)) {
                set(&mut bits, codes[code as usize].abs_diff(range.0));
            }
            (range.0, bits)
        });
        Some(Self { range: Some(range), present, ..self })
    }
}

/// The 64-bit words that hold a bit for each word of `range`, or 0 if those are too many.
pub(crate) fn presence_words((min, max): (i64, i64)) -> usize {
    let span = max.abs_diff(min);
    if span < MAX_FEW_VALUES { (span / WORD_BITS) as usize + 1 } else { 0 }
}

/// A bit past the end counts as set, as nothing is known of it.
pub(crate) fn is_set(bits: &[u64], bit: u64) -> bool {
    bits.get((bit / WORD_BITS) as usize).is_none_or(|word| word >> (bit % WORD_BITS) & 1 == 1)
}

pub(crate) fn set(bits: &mut [u64], bit: u64) {
    bits[(bit / WORD_BITS) as usize] |= 1 << (bit % WORD_BITS);
}
