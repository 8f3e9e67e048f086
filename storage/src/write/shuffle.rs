//! A uniform shuffle in bounded memory.
//!
//! It is the Rao-Sandelius shuffle: deal every row to a random *hand*, then shuffle each hand.
//! Dealing rows one by one would write to every hand at once. So each *run* of rows that fits in
//! memory is shuffled and written out first. Cutting a shuffled run at multinomial positions
//! deals its rows just as fairly, and each hand is then one consecutive stretch of every run.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rand::prelude::*;
use rand_distr::Binomial;

use crate::error::Result;
use crate::file::{Buffer, FileWriter, MappedFile};
use crate::waves::in_order;

/// The most rows that a hand should have on average, so that it is shuffled within the cache.
const HAND_ROWS: usize = 1 << 15;
/// Hands are read, encoded and written several at a time.
const HANDS_PER_RUN: usize = 8;
const HANDS_BETWEEN_RELEASES: usize = 512;

/// The numbers below `rows`, in uniformly random order.
pub(super) fn permutation(rows: usize, seed: u64) -> Vec<u32> {
    let mut order: Vec<u32> = (0..rows as u32).collect();
    order.shuffle(&mut SmallRng::seed_from_u64(seed));
    order
}

/// How all columns get from the runs to their final order.
pub(super) struct Deal {
    /// The rows of each.
    runs: Vec<u32>,
    seed: u64,
    /// The permutation of each hand, which costs less to read than to draw again for each column.
    orders: Buffer,
    orders_file: Arc<MappedFile>,
}

pub(super) struct Hand {
    /// Its rows in each run.
    pub stretches: Vec<Range<u32>>,
    /// Its rows in the segment.
    rows: Range<usize>,
    seed: u64,
}

impl Deal {
    pub fn new(runs: Vec<u32>, seed: u64, directory: &Path) -> Result<Self> {
        let mut writer = FileWriter::temporary(directory)?;
        let shuffle = |hand: Hand| permutation(hand.rows.len(), hand.seed);
        let extent = writer.buffer(|writer| {
            in_order(hands(&runs, seed), shuffle, |order| {
                writer.append(bytemuck::cast_slice(&order))
            })
        })?;
        let (_, orders_file) = writer.finish()?;
        Ok(Self { orders: Buffer::new(&orders_file, extent)?, runs, seed, orders_file })
    }

    /// `runs_file` is kept from filling the resident set as they are read.
    pub fn hands(&self, runs_file: &MappedFile) -> impl Iterator<Item = Hand> {
        hands(&self.runs, self.seed).zip(1..).map(move |(hand, number)| {
            if number % HANDS_BETWEEN_RELEASES == 0 {
                runs_file.release();
                self.orders_file.release();
            }
            hand
        })
    }

    pub fn order(&self, hand: &Hand) -> Result<&[u32]> {
        self.orders
            .read(hand.rows.start * size_of::<u32>()..hand.rows.end * size_of::<u32>())
            .map(bytemuck::cast_slice)
    }
}

fn hands(runs: &[u32], seed: u64) -> impl Iterator<Item = Hand> + use<> {
    let mut undealt: Vec<Range<u32>> = runs.iter().map(|&rows| 0..rows).collect();
    let rows: usize = undealt.iter().map(ExactSizeIterator::len).sum();
    let hands = rows.div_ceil(HAND_ROWS).max(runs.len() * HANDS_PER_RUN);
    let (mut random, mut dealt) = (SmallRng::seed_from_u64(seed), 0);
    (1..=hands).rev().map(move |hands_left| {
        let first = dealt;
        let stretches = undealt.iter_mut().map(|run| {
            let share = Binomial::new(run.len() as u64, 1.0 / hands_left as f64);
            let rows = share.expect("a probability").sample(&mut random) as u32;
            (run.start, dealt) = (run.start + rows, dealt + rows as usize);
            run.start - rows..run.start
        });
        Hand { stretches: stretches.collect(), rows: first..dealt, seed: random.random() }
    })
}
