//! Widening narrow lanes to words, with memory prefetched well before it is needed.
//!
//! The processor's own prefetching stops at each page, which is about all that a scan reads of one
//! column at a time.

use multiversion::multiversion;

use crate::prefetch::prefetch;

/// A buffer of up to this size stays in the cache, and gains nothing from prefetching.
const CACHED_BYTES: usize = 1 << 20;
/// A scattered gather prefetches this many rows ahead.
const PREFETCH_DISTANCE: usize = 64;
const CACHE_LINE_BYTES: usize = 64;

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn widen<T: Copy + Into<u64>>(lanes: &[T], base: i64, words: &mut [i64]) {
    for (word, &lane) in words.iter_mut().zip(lanes) {
        *word = base.wrapping_add_unsigned(lane.into());
    }
}

/// Fills `words` from `rows`, in whose numbering the lanes start at `first_row`.
pub(super) fn gather<T: Copy + Into<u64>>(
    lanes: &[T],
    base: i64,
    rows: &[u32],
    first_row: u32,
    words: &mut [i64],
) {
    let address = |row: &u32| lanes.as_ptr().wrapping_add((row - first_row) as usize);
    let read = |row: &u32| base.wrapping_add_unsigned(lanes[(row - first_row) as usize].into());
    let span =
        rows.last().zip(rows.first()).map_or(0, |(last, first)| last.wrapping_sub(*first) as usize);
    if span >= rows.len() && span * size_of::<T>() <= rows.len() * CACHE_LINE_BYTES / 2 {
        // Dense, ascending rows are probably the survivors of a scan, which will touch every cache
        // line of the next stretch too.
        for (word, row) in words.iter_mut().zip(rows) {
            prefetch::<_, true>(address(row).wrapping_add(span));
            *word = read(row);
        }
        return;
    }
    let prefetched = if size_of_val(lanes) > CACHED_BYTES { rows } else { &[] };
    let (first, later) = prefetched.split_at(PREFETCH_DISTANCE.min(prefetched.len()));
    first.iter().for_each(|row| prefetch::<_, false>(address(row)));
    let (early_words, last_words) = words.split_at_mut(later.len());
    for ((word, row), ahead) in early_words.iter_mut().zip(rows).zip(later) {
        prefetch::<_, false>(address(ahead));
        *word = read(row);
    }
    last_words.iter_mut().zip(&rows[later.len()..]).for_each(|(word, row)| *word = read(row));
}

/// Prefetches the stretch that follows `bytes` and has the same length.
#[inline]
pub(super) fn prefetch_after(bytes: &[u8]) {
    for offset in (0..bytes.len()).step_by(CACHE_LINE_BYTES) {
        prefetch::<_, true>(bytes.as_ptr_range().end.wrapping_add(offset));
    }
}
