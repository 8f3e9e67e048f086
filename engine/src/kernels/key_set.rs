//! A set of words as a bitmap over their range, which many threads can fill at once.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use multiversion::multiversion;

use super::mask::WordRange;

pub struct KeySet {
    low: i64,
    /// Ends in a word of zeros, to which every key outside the range is sent.
    bits: Vec<u32>,
}

pub struct KeySetBuilder {
    low: i64,
    bits: Vec<AtomicU32>,
}

impl KeySetBuilder {
    pub fn new(range: WordRange) -> Self {
        let words = range.len().div_ceil(u32::BITS.into()) as usize + 1;
        Self { low: range.low, bits: (0..words).map(|_| AtomicU32::new(0)).collect() }
    }

    /// Adds keys, which lie in the range.
    pub fn insert(&self, keys: &[i64]) {
        let offsets = || keys.iter().map(|key| key.wrapping_sub(self.low) as usize);
        // An atomic update waits for its cache miss alone. Plain loads fetch the lines together.
        std::hint::black_box(
            offsets().fold(0, |any, offset| any | self.bits[offset / 32].load(Relaxed)),
        );
        for offset in offsets() {
            self.bits[offset / 32].fetch_or(1 << (offset % 32), Relaxed);
        }
    }

    pub fn finish(self) -> KeySet {
        KeySet { low: self.low, bits: self.bits.into_iter().map(AtomicU32::into_inner).collect() }
    }
}

impl KeySet {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.bits[..])
    }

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
