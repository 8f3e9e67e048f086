//! Some values of one column, on their way to a file.

use fsst::Compressor;

use super::head::MAX_FEW_VALUES;
use super::packed::pack_in_order;
use crate::manifest::BodyEntry;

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
pub(super) struct Piece {
    pub lanes: Vec<u8>,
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

    /// Summarises the words at `positions`, which all lie in the range from `min` to `max`.
    pub fn describe(&self, positions: &[u32], (min, max): (i64, i64)) -> BodyEntry {
        let span = max.abs_diff(min);
        let mut is_present = vec![false; if span < MAX_FEW_VALUES { span as usize + 1 } else { 0 }];
        let mut low = i64::MAX;
        let mut high = i64::MIN;
        let mut has_nulls = false;
        for position in positions.iter().map(|&position| position as usize) {
            if self.nulls.get(position) == Some(&1) {
                has_nulls = true;
                continue;
            }
            let word = self.words[position];
            (low, high) = (low.min(word), high.max(word));
            if let Some(is_present) = is_present.get_mut(word.abs_diff(min) as usize) {
                *is_present = true;
            }
        }
        let bits =
            |flags: &[bool]| flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u64::from(flag));
        BodyEntry {
            range: (low <= high).then_some((low, high)),
            has_nulls,
            present: is_present.chunks(u64::BITS as usize).map(bits).collect(),
        }
    }

    /// Gathers the values at `order`. They are words if there is a `word_range`, and otherwise
    /// strings.
    pub fn arranged(
        &self,
        order: &[u32],
        word_range: Option<(i64, i64)>,
        has_nulls: bool,
    ) -> Piece {
        let positions = || order.iter().map(|&position| position as usize);
        Piece {
            lanes: word_range
                .map(|(min, max)| pack_in_order(&self.words, order, min, max))
                .unwrap_or_default(),
            strings: if word_range.is_none() {
                self.strings.take(positions())
            } else {
                Strings::default()
            },
            nulls: if has_nulls {
                positions().map(|position| self.nulls.get(position).copied().unwrap_or(0)).collect()
            } else {
                Vec::new()
            },
        }
    }
}
