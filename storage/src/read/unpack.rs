//! Widening narrow lanes to words, with memory prefetched well before it is needed.
//!
//! The processor's own prefetching stops at each page, which is about all that a scan reads of one
//! column at a time.

use multiversion::multiversion;

use crate::manifest::{Cuts, Frame};
use crate::prefetch::prefetch;

/// A buffer of up to this size stays in the cache, and gains nothing from prefetching.
const CACHED_BYTES: usize = 1 << 20;
/// A scattered gather prefetches this many rows ahead.
const PREFETCH_DISTANCE: usize = 64;
const CACHE_LINE_BYTES: usize = 64;

/// Calls a function that is generic over the width of a lane. A width of 0 gives `$zero`.
macro_rules! by_width {
    ($width:expr, $zero:expr, $function:ident($($argument:expr),*)) => {
        match $width {
            0 => $zero,
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            3 => $function::<3>($($argument),*),
            4 => $function::<4>($($argument),*),
            5 => $function::<5>($($argument),*),
            6 => $function::<6>($($argument),*),
            7 => $function::<7>($($argument),*),
            _ => $function::<8>($($argument),*),
        }
    };
}
pub(crate) use by_width;

#[inline(always)]
fn lane_value<const WIDTH: usize>(lane: &[u8; WIDTH]) -> u64 {
    let mut bytes = [0; size_of::<u64>()];
    bytes[..WIDTH].copy_from_slice(lane);
    u64::from_le_bytes(bytes)
}

#[inline(always)]
fn word_of(lane: u64, base: i64, step: u64) -> i64 {
    base.wrapping_add_unsigned(lane.wrapping_mul(step))
}

/// Fills `words` from the consecutive lanes of one frame.
pub(super) fn widen(bytes: &[u8], frame: Frame, step: u64, words: &mut [i64]) {
    by_width!(frame.width(), words.fill(frame.base), widen_lanes(bytes, frame.base, step, words));
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn widen_lanes<const WIDTH: usize>(bytes: &[u8], base: i64, step: u64, words: &mut [i64]) {
    #[inline(always)]
    fn fill<const WIDTH: usize>(bytes: &[u8], words: &mut [i64], word_of: impl Fn(u64) -> i64) {
        let mut done = 0;
        if WIDTH == 3 {
            // No instruction loads three bytes, so four lanes are cut from three loads of four.
            let (quads, _) = bytes.as_chunks::<4>().0.as_chunks::<3>();
            for (words, quad) in words.as_chunks_mut::<4>().0.iter_mut().zip(quads) {
                let [a, b, c] = quad.map(u32::from_le_bytes);
                let lanes = [a, a >> 24 | b << 8, b >> 16 | c << 16, c >> 8];
                *words = lanes.map(|lane| word_of((lane & 0xff_ffff).into()));
            }
            done = 4 * quads.len();
        }
        for (word, lane) in words[done..].iter_mut().zip(&bytes.as_chunks::<WIDTH>().0[done..]) {
            *word = word_of(lane_value(lane));
        }
    }
    match step {
        1 => fill::<WIDTH>(bytes, words, |lane| word_of(lane, base, 1)),
        _ => fill::<WIDTH>(bytes, words, |lane| word_of(lane, base, step)),
    }
}

/// Fills `words` from `rows`, in whose numbering the lanes of the one frame start at `first_row`.
pub(super) fn gather(
    bytes: &[u8],
    frame: Frame,
    step: u64,
    rows: &[u32],
    first_row: u32,
    words: &mut [i64],
) {
    fn of_width<const WIDTH: usize>(
        bytes: &[u8],
        (base, step): (i64, u64),
        (rows, first_row): (&[u32], u32),
        words: &mut [i64],
    ) {
        let (lanes, _) = bytes.as_chunks::<WIDTH>();
        let address = |row: u32| lanes.as_ptr().wrapping_add((row - first_row) as usize).cast();
        let read = |row: u32| word_of(lane_value(&lanes[(row - first_row) as usize]), base, step);
        gather_with(bytes.len(), WIDTH, rows, words, address, read);
    }
    let base = frame.base;
    by_width!(
        frame.width(),
        words.fill(base),
        of_width(bytes, (base, step), (rows, first_row), words)
    );
}

/// As [`gather`], for lanes in several frames. The bytes end with their padding.
pub(super) fn gather_framed(
    bytes: &[u8],
    (cuts, frames): (Cuts, &[Frame]),
    step: u64,
    rows: &[u32],
    first_row: u32,
    words: &mut [i64],
) {
    /// The bits of a lane of each width.
    const MASKS: [u64; 9] = {
        let mut masks = [u64::MAX; 9];
        let mut width = 0;
        while width < size_of::<u64>() {
            masks[width] = (1 << (8 * width)) - 1;
            width += 1;
        }
        masks
    };
    let locate = |row: u32| {
        let position = (row - first_row) as usize;
        let frame = frames[cuts.run_of(position)];
        (frame, frame.offset_of(position))
    };
    let address = |row: u32| bytes.as_ptr().wrapping_add(locate(row).1);
    let read = |row: u32| {
        let (frame, offset) = locate(row);
        let loaded = bytes[offset..].first_chunk().expect("padding follows the last lane");
        word_of(u64::from_le_bytes(*loaded) & MASKS[frame.width()], frame.base, step)
    };
    let width = frames.last().map_or(0, |frame| frame.width());
    gather_with(bytes.len(), width, rows, words, address, read);
}

/// Fills `words` with what `read` gives for `rows`, whose lanes have about this `width`.
#[inline(always)]
fn gather_with(
    buffer_bytes: usize,
    width: usize,
    rows: &[u32],
    words: &mut [i64],
    address: impl Fn(u32) -> *const u8,
    read: impl Fn(u32) -> i64,
) {
    let span =
        rows.last().zip(rows.first()).map_or(0, |(last, first)| last.wrapping_sub(*first) as usize);
    if span >= rows.len() && span * width <= rows.len() * CACHE_LINE_BYTES / 2 {
        // Dense, ascending rows are probably the survivors of a scan, which will touch every cache
        // line of the next stretch too.
        for (word, &row) in words.iter_mut().zip(rows) {
            prefetch::<_, true>(address(row).wrapping_add(span * width));
            *word = read(row);
        }
        return;
    }
    let prefetched = if buffer_bytes > CACHED_BYTES { rows } else { &[] };
    let (first, later) = prefetched.split_at(PREFETCH_DISTANCE.min(prefetched.len()));
    first.iter().for_each(|&row| prefetch::<_, false>(address(row)));
    let (early_words, last_words) = words.split_at_mut(later.len());
    for ((word, &row), &ahead) in early_words.iter_mut().zip(rows).zip(later) {
        prefetch::<_, false>(address(ahead));
        *word = read(row);
    }
    last_words.iter_mut().zip(&rows[later.len()..]).for_each(|(word, &row)| *word = read(row));
}

#[inline]
pub(super) fn prefetch_all(bytes: &[u8]) {
    bytes.iter().step_by(CACHE_LINE_BYTES).for_each(|byte| prefetch::<u8, true>(byte));
}
