//! Byte masks, with 1 for each tuple that passes and 0 for the rest, and selections made of them.

use dbo_storage::{Lanes, PackedSlice};
use multiversion::multiversion;

/// The words from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WordRange {
    pub low: i64,
    pub high: i64,
}

impl WordRange {
    pub const ALL: Self = Self { low: i64::MIN, high: i64::MAX };

    pub fn only(word: i64) -> Self {
        Self { low: word, high: word }
    }

    /// The range between two wide numbers, if both are words.
    pub fn checked(low: i128, high: i128) -> Option<Self> {
        Some(Self { low: low.try_into().ok()?, high: high.try_into().ok()? })
    }

    pub fn is_empty(self) -> bool {
        self.low > self.high
    }

    pub fn size(self) -> u128 {
        (i128::from(self.high) - i128::from(self.low) + 1).max(0) as u128
    }

    pub fn magnitude(self) -> u64 {
        self.low.unsigned_abs().max(self.high.unsigned_abs())
    }

    pub fn covers(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { low: self.low.max(other.low), high: self.high.min(other.high) }
    }

    /// The smallest range that covers both.
    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// The numbers of steps from `base` that lead into the range, as far as they are within `limits`.
    fn rebased(self, base: i128, step: u64, (least, most): (i128, i128)) -> Option<(i128, i128)> {
        let floor =
            |distance: i128| if step == 1 { distance } else { distance.div_euclid(step.into()) };
        let low = (-floor(base - i128::from(self.low))).max(least);
        let high = floor(i128::from(self.high) - base).min(most);
        (low <= high).then_some((low, high))
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn keep_between<T: Copy + PartialOrd>(values: &[T], low: T, high: T, mask: &mut [u8]) {
    for (passes, &value) in mask.iter_mut().zip(values) {
        *passes &= u8::from((low <= value) & (value <= high));
    }
}

/// Clears `mask` for the words outside `range`.
pub fn keep_words_in(words: &[i64], range: WordRange, mask: &mut [u8]) {
    keep_between(words, range.low, range.high, mask);
}

/// Clears `mask` for the words that are not among the `sorted` ones.
pub fn keep_words_among(words: &[i64], sorted: &[i64], mask: &mut [u8]) {
    for (passes, word) in mask.iter_mut().zip(words) {
        *passes &= u8::from(sorted.binary_search(word).is_ok());
    }
}

/// Clears `mask` for the words outside `range`. It compares the narrow lanes as they lie in the
/// file, up to 32 in one instruction.
pub fn keep_packed_in(packed: PackedSlice, range: WordRange, mask: &mut [u8]) {
    macro_rules! keep {
        ($lanes:expr, $lane:ty) => {
            match range.rebased(packed.base.into(), packed.step, (0, <$lane>::MAX.into())) {
                Some((low, high)) => keep_between($lanes, low as $lane, high as $lane, mask),
                None => mask.fill(0),
            }
        };
    }
    match packed.lanes {
        Lanes::U8(lanes) => keep!(lanes, u8),
        Lanes::U16(lanes) => keep!(lanes, u16),
        Lanes::U32(lanes) => keep!(lanes, u32),
        Lanes::U64(lanes) => keep!(lanes, u64),
    }
}

/// Clears `mask` where `a - b` is outside `range`, for two columns of two-byte lanes, such as
/// dates. For other widths, or unequal steps, it does nothing and returns false.
pub fn keep_differences_in(
    a: PackedSlice,
    b: PackedSlice,
    range: WordRange,
    mask: &mut [u8],
) -> bool {
    #[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
    fn keep(a: &[u16], b: &[u16], low: i32, high: i32, mask: &mut [u8]) {
        for (passes, (&a, &b)) in mask.iter_mut().zip(a.iter().zip(b)) {
            let difference = i32::from(a) - i32::from(b);
            *passes &= u8::from((low <= difference) & (difference <= high));
        }
    }
    let (Lanes::U16(a_lanes), Lanes::U16(b_lanes), true) = (a.lanes, b.lanes, a.step == b.step)
    else {
        return false;
    };
    let widest = i128::from(u16::MAX);
    match range.rebased(i128::from(a.base) - i128::from(b.base), a.step, (-widest, widest)) {
        Some((low, high)) => keep(a_lanes, b_lanes, low as i32, high as i32, mask),
        None => mask.fill(0),
    }
    true
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn and(mask: &mut [u8], other: &[u8]) {
    mask.iter_mut().zip(other).for_each(|(passes, other)| *passes &= other);
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn or(mask: &mut [u8], other: &[u8]) {
    mask.iter_mut().zip(other).for_each(|(passes, other)| *passes |= other);
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub fn count(mask: &[u8]) -> usize {
    // Sums of bytes are the widest, and 128 of them cannot overflow one.
    mask.chunks(128).map(|chunk| usize::from(chunk.iter().sum::<u8>())).sum()
}

/// For each byte, the positions of its set bits.
const SET_BITS: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut entry = 0;
    while entry < 256 * 8 {
        let (byte, bit) = (entry / 8, entry % 8);
        if byte & 1 << bit != 0 {
            table[byte][(byte & ((1usize << bit) - 1)).count_ones() as usize] = bit as u32;
        }
        entry += 1;
    }
    table
};

/// Appends the position of each 1, counting from `first`.
pub fn select(mut mask: &[u8], mut first: u32, selection: &mut Vec<u32>) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512vbmi2") && is_x86_feature_detected!("avx512bw") {
        let (lines, rest) = mask.as_chunks();
        // SAFETY: the processor has just been found to have the instructions.
        unsafe { select_by_compression(lines, first, selection) };
        (first, mask) = (first + (mask.len() - rest.len()) as u32, rest);
    }
    if !mask.is_empty() {
        select_by_table(mask, first, selection);
    }
}

/// Selects with one instruction that packs the positions of 64 tuples. No compiler finds it by
/// itself.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,avx512vbmi2,popcnt")]
fn select_by_compression(lines: &[[u8; 64]], first: u32, selection: &mut Vec<u32>) {
    use std::arch::x86_64::*;
    let load = |line: &[u8; 64]| {
        // SAFETY: a line is as long as the register, and the load needs no alignment.
        unsafe { _mm512_loadu_si512(line.as_ptr().cast()) }
    };
    let offsets = load(&std::array::from_fn(|offset| offset as u8));
    selection.reserve(64 * lines.len());
    let room = selection.spare_capacity_mut();
    let mut filled = 0;
    for (line, start) in lines.iter().zip((first..).step_by(64)) {
        let bits = _mm512_test_epi8_mask(load(line), load(line));
        let mut packed = _mm512_maskz_compress_epi8(bits, offsets);
        let end = filled + bits.count_ones() as usize;
        loop {
            let positions = _mm512_add_epi32(
                _mm512_cvtepu8_epi32(_mm512_castsi512_si128(packed)),
                _mm512_set1_epi32(start as i32),
            );
            // SAFETY: the slice is as long as the register, and the store needs no alignment.
            unsafe {
                _mm512_storeu_si512(room[filled..filled + 16].as_mut_ptr().cast(), positions)
            };
            filled += 16;
            if filled >= end {
                break;
            }
            packed = _mm512_alignr_epi32::<4>(packed, packed);
        }
        filled = end;
    }
    // SAFETY: `filled` positions have been written after the old end.
    unsafe { selection.set_len(selection.len() + filled) };
}

/// Selects by writing eight positions at a time and keeping those that count, so that no branch
/// depends on the data.
#[multiversion(targets("x86_64+avx2+popcnt"))]
fn select_by_table(mask: &[u8], first: u32, selection: &mut Vec<u32>) {
    /// Multiplying by this gathers the low bits of eight bytes in the top byte.
    const GATHER_BITS: u64 = 0x0102_0408_1020_4080;
    let before = selection.len();
    selection.resize(before + count(mask) + 8, 0);
    let room = &mut selection[before..];
    let mut filled = 0;
    let mut start = [first; 8];
    let (eights, rest) = mask.as_chunks::<8>();
    for eight in eights {
        let bits = u64::from_le_bytes(*eight).wrapping_mul(GATHER_BITS) >> 56;
        let positions: [u32; 8] =
            std::array::from_fn(|lane| start[lane].wrapping_add(SET_BITS[bits as usize][lane]));
        room[filled..filled + 8].copy_from_slice(&positions);
        filled += bits.count_ones() as usize;
        start = start.map(|start| start.wrapping_add(8));
    }
    for (&passes, offset) in rest.iter().zip(0..) {
        room[filled] = start[0] + offset;
        filled += usize::from(passes);
    }
    selection.truncate(before + filled);
}

/// Appends the `rows` that pass.
pub fn select_from(mask: &[u8], rows: &[u32], selection: &mut Vec<u32>) {
    let before = selection.len();
    select(mask, 0, selection);
    selection[before..].iter_mut().for_each(|position| *position = rows[*position as usize]);
}

pub fn gather<T: Copy>(values: &[T], positions: &[u32]) -> Vec<T> {
    positions.iter().map(|&position| values[position as usize]).collect()
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    #[test]
    fn both_ways_select_the_positions_of_the_ones() {
        let mut random = StdRng::seed_from_u64(1);
        for (len, share) in
            [(0, 0.5), (63, 0.5), (64, 1.0), (700, 0.0), (700, 0.02), (700, 0.3), (1024, 0.9)]
        {
            let mask: Vec<u8> = (0..len).map(|_| random.random_bool(share).into()).collect();
            let ones = (0..len)
                .filter(|&position| mask[position as usize] == 1)
                .map(|position| position + 5);
            let expected: Vec<u32> = [9].into_iter().chain(ones).collect();
            for select in [super::select, super::select_by_table] {
                let mut selection = vec![9];
                select(&mask, 5, &mut selection);
                assert_eq!(selection, expected);
            }
        }
    }
}
