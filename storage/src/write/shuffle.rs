//! A uniform shuffle in bounded memory.
//!
//! It is the Rao-Sandelius shuffle: deal every row to a random *piece*, then shuffle each piece.
//! Dealing rows one by one would write to every piece at once. So each *run* of rows that fits in
//! memory is shuffled and written out first. Cutting a shuffled run at multinomial positions
//! deals its rows just as fairly, and each piece is then one consecutive stretch of every run.

use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use rand::prelude::*;
use rand_distr::Binomial;

use super::chunk::Encoding;
use crate::error::Result;
use crate::file::FileWriter;
use crate::manifest::ChunkEntry;
use crate::read::{Rows, Segment, Table};

/// The most rows that a piece should have on average, so that it is shuffled within the cache.
pub(super) const PIECE_ROWS: usize = 1 << 16;
/// Pieces are read, encoded and written several at a time.
const PIECES_PER_RUN: usize = 16;
const PIECES_BETWEEN_RELEASES: usize = 128;

/// The numbers below `rows`, in uniformly random order.
pub(super) fn permutation(rows: usize, seed: u64) -> UInt32Array {
    let mut order: Vec<u32> = (0..rows as u32).collect();
    order.shuffle(&mut SmallRng::seed_from_u64(seed));
    order.into()
}

/// Writes physical `values` in the given `order`.
pub(super) fn write_run_column(
    writer: &mut FileWriter,
    (encoding, values): &(Encoding, ArrayRef),
    order: &UInt32Array,
) -> Result<ChunkEntry> {
    let starts = (0..order.len()).step_by(PIECE_ROWS);
    encoding.write(writer, starts, |&start| {
        Ok(take(values, &order.slice(start, PIECE_ROWS.min(order.len() - start)), None)?)
    })
}

/// Writes one column of all the `runs`. The same seed gives every column the same order.
pub(super) fn write_merged_column(
    writer: &mut FileWriter,
    runs: &Table,
    position: usize,
    seed: u64,
) -> Result<ChunkEntry> {
    let column = runs.column(position)?;
    let pieces = deal(runs, seed).enumerate().map(|(number, piece)| {
        if number % PIECES_BETWEEN_RELEASES == 0 {
            runs.release();
        }
        piece
    });
    Encoding::of(column).write(writer, pieces, |piece| {
        let rows: Vec<u32> = piece.stretches.iter().cloned().flatten().collect();
        let values = column.read_physical(&Rows::List(&rows))?;
        Ok(take(&values, &permutation(rows.len(), piece.seed), None)?)
    })
}

struct Piece {
    stretches: Vec<Range<u32>>,
    seed: u64,
}

fn deal(runs: &Table, seed: u64) -> impl Iterator<Item = Piece> {
    let mut undealt: Vec<Range<u32>> = runs.segments().iter().map(Segment::rows).collect();
    let pieces = (runs.rows() as usize).div_ceil(PIECE_ROWS).max(undealt.len() * PIECES_PER_RUN);
    let mut random = SmallRng::seed_from_u64(seed);
    (1..=pieces).rev().map(move |pieces_left| {
        let stretches = undealt.iter_mut().map(|run| {
            let share = Binomial::new(run.len() as u64, 1.0 / pieces_left as f64);
            let start = run.start;
            run.start += share.expect("a probability").sample(&mut random) as u32;
            start..run.start
        });
        Piece { stretches: stretches.collect(), seed: random.random() }
    })
}
