//! A set of words as a bitmap over their range.

use multiversion::multiversion;

use super::mask::WordRange;

/// A bitmap of words, for conditions and runtime filters on a narrow range.
pub struct KeySet {
    low: i64,
    /// The last entry is all zeros, and every key outside the range is sent to it.
    bits: Vec<u32>,
    /// The least and the greatest member.
    hull: WordRange,
}

impl KeySet {
    /// An empty set that can take the keys of `range`.
    pub fn new(range: WordRange) -> Self {
        let words = range.size().div_ceil(u32::BITS.into()) as usize + 1;
        Self {
            low: range.low,
            bits: vec![0; words],
            hull: WordRange { low: i64::MAX, high: i64::MIN },
        }
    }

    /// Adds the `keys`, which must lie in the range of the set.
    pub fn insert(&mut self, keys: &[i64]) {
        for offset in keys.iter().map(|key| key.wrapping_sub(self.low) as usize) {
            self.bits[offset / 32] |= 1 << (offset % 32);
        }
        self.hull = keys.iter().copied().map(WordRange::only).fold(self.hull, WordRange::hull);
    }

    /// The members within `range`, ascending.
    pub fn members_in(&self, range: WordRange) -> impl Iterator<Item = i64> {
        let range = range.intersection(self.hull);
        let word_of = |key: i64| key.wrapping_sub(self.low) as usize / 32;
        let words =
            if range.is_empty() { 0..0 } else { word_of(range.low)..word_of(range.high) + 1 };
        let members = words.filter(|&word| self.bits[word] != 0).flat_map(move |word| {
            let bits = (0..32).filter(move |bit| self.bits[word] >> bit & 1 == 1);
            bits.map(move |bit| self.low + (32 * word + bit) as i64)
        });
        members.filter(move |&key| range.covers(WordRange::only(key)))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.bits[..])
    }

    /// Clears `mask` for the `keys` that are not in the set.
    pub fn keep_members(&self, keys: &[i64], mask: &mut [u8]) {
        #[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2", "x86_64+avx2+bmi2"))]
        fn keep(bits: &[u32], low: i64, keys: &[i64], mask: &mut [u8]) {
            let Some(last) = bits.len().checked_sub(1) else { return };
            for (passes, key) in mask.iter_mut().zip(keys) {
                let offset = key.wrapping_sub(low) as usize;
                *passes &= (bits[(offset / 32).min(last)] >> (offset % 32)) as u8 & 1;
            }
        }
        keep(&self.bits, self.low, keys, mask);
    }
}
