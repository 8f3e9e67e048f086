//! The order of the rows within each zone: a keyed permutation, which is computed and not stored.
//!
//! A row's number can thus be found from its position in load order, and its position from its
//! number, with no read. That is why an unbroken `rowid`, and the rows of an index on a sorted
//! column, take no room. The permutation is part of the stored format.
//!
//! It is a Feistel network on the two halves of an offset's bits, whose round function is a keyed
//! hash of two multiplications. A zone whose size is no power of two repeats the network until the
//! result is within it (*cycle walking*; Black and Rogaway, CT-RSA 2002).

use multiversion::multiversion;

/// With four rounds, a test can tell the stretches of a zone from random samples.
const ROUNDS: usize = 6;
/// These odd numbers mix the bits of a half, of a zone's number, and of the seed.
const HALF_MULTIPLIERS: [u32; 2] = [0x9e37_79b1, 0x85eb_ca6b];
const ZONE_MULTIPLIER: u32 = 0xc2b2_ae35;
const KEY_MULTIPLIER: u64 = 0xd129_0d3b_97f4_a7c5;

/// A permutation of the numbers below `len` that keeps each within its zone of `1 << shift`.
#[derive(Clone, Copy)]
pub(crate) struct Shuffle {
    len: u32,
    shift: u32,
    keys: [u32; ROUNDS],
}

impl Shuffle {
    pub fn new(len: u32, shift: u32, key: u64) -> Self {
        let mut state = key;
        let keys = [(); ROUNDS].map(|()| {
            state = (state ^ state >> u32::BITS).wrapping_add(1).wrapping_mul(KEY_MULTIPLIER);
            (state >> u32::BITS) as u32
        });
        Self { len, shift, keys }
    }

    /// Replaces each number by the one that it is moved to.
    pub fn apply(&self, numbers: &mut [u32]) {
        permute::<false>(self, numbers);
    }

    /// Undoes [`Self::apply`].
    pub fn undo(&self, numbers: &mut [u32]) {
        permute::<true>(self, numbers);
    }

    /// Permutes an `offset` of so many `bits` in this `zone`.
    #[inline(always)]
    fn rounds<const UNDO: bool>(&self, offset: u32, zone: u32, bits: u32) -> u32 {
        let half_bits = [bits.div_ceil(2), bits / 2];
        let mut halves = [offset >> half_bits[1], offset & ((1 << half_bits[1]) - 1)];
        for round in 0..ROUNDS {
            let round = if UNDO { ROUNDS - 1 - round } else { round };
            let key = self.keys[round].wrapping_add(zone.wrapping_mul(ZONE_MULTIPLIER));
            let mixed = halves[1 - round % 2].wrapping_add(key).wrapping_mul(HALF_MULTIPLIERS[0]);
            let hash = (mixed ^ mixed >> 15).wrapping_mul(HALF_MULTIPLIERS[1]);
            // Two shifts take the top bits, as one by 32 would overflow.
            halves[round % 2] ^= hash >> 1 >> (u32::BITS - 1 - half_bits[round % 2]);
        }
        halves[0] << half_bits[1] | halves[1]
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn permute<const UNDO: bool>(shuffle: &Shuffle, numbers: &mut [u32]) {
    let &Shuffle { len, shift, .. } = shuffle;
    let last_zone = (u64::from(len) >> shift) as u32;
    let last_start = (u64::from(last_zone) << shift) as u32;
    if last_zone > 0 {
        let mask = (1 << shift) - 1;
        for number in &mut *numbers {
            let moved =
                *number & !mask | shuffle.rounds::<UNDO>(*number & mask, *number >> shift, shift);
            *number = if *number < last_start { moved } else { *number };
        }
    }
    let last_len = len - last_start;
    if last_len < 2 || numbers.iter().fold(0, |most, &number| number.max(most)) < last_start {
        return;
    }
    // The numbers of the last zone walk together, so that each step is one vector loop.
    let bits = u32::BITS - (last_len - 1).leading_zeros();
    let mut walking: Vec<u32> = (0..numbers.len() as u32).collect();
    walking.retain(|&position| (last_start..len).contains(&numbers[position as usize]));
    let mut offsets: Vec<u32> =
        walking.iter().map(|&position| numbers[position as usize] - last_start).collect();
    while !walking.is_empty() {
        for offset in &mut offsets {
            *offset = shuffle.rounds::<UNDO>(*offset, last_zone, bits);
        }
        let mut left = 0;
        for next in 0..walking.len() {
            let (position, offset) = (walking[next], offsets[next]);
            numbers[position as usize] = last_start.wrapping_add(offset);
            (walking[left], offsets[left]) = (position, offset);
            left += usize::from(offset >= last_len);
        }
        walking.truncate(left);
        offsets.truncate(left);
    }
}

#[cfg(test)]
mod tests {
    use super::Shuffle;

    #[test]
    fn each_zone_is_permuted_and_can_be_restored() {
        for (len, shift) in [(1, 4), (2, 4), (16, 4), (17, 4), (1000, 6), (70_001, 15), (999, 20)] {
            let shuffle = Shuffle::new(len, shift, len.into());
            let mut numbers: Vec<u32> = (0..len).collect();
            shuffle.apply(&mut numbers);
            let zone = |number: u32| u64::from(number) >> shift;
            assert!(numbers.iter().zip(0..).all(|(&moved, from)| zone(moved) == zone(from)));
            let mut sorted = numbers.clone();
            sorted.sort_unstable();
            assert!(sorted.into_iter().eq(0..len));
            shuffle.undo(&mut numbers);
            assert!(numbers.into_iter().eq(0..len));
        }
    }

    /// Stored tables rest on these values.
    #[test]
    fn the_permutation_is_that_of_the_format() {
        let mut numbers = [0, 1, 2, 40_000, 70_000];
        Shuffle::new(70_001, 15, 7).apply(&mut numbers);
        assert_eq!(numbers, [31_943, 14_461, 25_286, 35_440, 68_583]);
    }
}
