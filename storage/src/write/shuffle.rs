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

use super::head::Place;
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

/// How all columns get from the runs to their final order: the head, and then the hands without it.
pub(super) struct Deal {
    /// The rows of each.
    runs: Vec<u32>,
    seed: u64,
    head: Vec<Place>,
    /// The order of each hand, which costs less to read than to draw again for each column.
    orders: Buffer,
    order_ends: Vec<usize>,
    orders_file: Arc<MappedFile>,
}

pub(super) struct Hand {
    /// Its rows, each stretch with the number of its run.
    pub stretches: Vec<(usize, Range<u32>)>,
    /// 0 for the head.
    pub number: usize,
    seed: u64,
}

impl Hand {
    /// The places among the hand's rows of those that are no head rows, in random order.
    fn shuffled(&self, head: &[Place]) -> Vec<u32> {
        let (mut in_head, mut rows) = (Vec::new(), 0);
        for (run, stretch) in &self.stretches {
            let place = |row| head.partition_point(|&place| place < (*run as u32, row));
            in_head.extend(
                head[place(stretch.start)..place(stretch.end)]
                    .iter()
                    .map(|(_, row)| rows + row - stretch.start),
            );
            rows += stretch.len() as u32;
        }
        let mut order: Vec<u32> = (0..rows).collect();
        in_head.into_iter().rev().for_each(|place| _ = order.swap_remove(place as usize));
        order.shuffle(&mut SmallRng::seed_from_u64(self.seed));
        order
    }
}

impl Deal {
    pub fn new(runs: Vec<u32>, head: Vec<Place>, seed: u64, directory: &Path) -> Result<Self> {
        let (mut writer, mut order_ends) = (FileWriter::temporary(directory)?, vec![0]);
        let extent = writer.buffer(|writer| {
            let mut append = |order: Vec<u32>| {
                order_ends.push(order_ends[order_ends.len() - 1] + size_of_val(&order[..]));
                writer.append(bytemuck::cast_slice(&order))
            };
            append((0..head.len() as u32).collect())?;
            in_order(hands(&runs, seed), |hand| hand.shuffled(&head), append)
        })?;
        let (_, orders_file) = writer.finish()?;
        Ok(Self {
            orders: Buffer::new(&orders_file, extent)?,
            runs,
            seed,
            head,
            order_ends,
            orders_file,
        })
    }

    pub fn head_rows(&self) -> u32 {
        self.head.len() as u32
    }

    /// `runs_file` is kept from filling the resident set as they are read.
    pub fn hands(&self, runs_file: &MappedFile) -> impl Iterator<Item = Hand> {
        let head = Hand {
            stretches: self.head.iter().map(|&(run, row)| (run as usize, row..row + 1)).collect(),
            number: 0,
            seed: 0,
        };
        [head].into_iter().chain(hands(&self.runs, self.seed)).inspect(move |hand| {
            if hand.number % HANDS_BETWEEN_RELEASES == 0 {
                runs_file.release();
                self.orders_file.release();
            }
        })
    }

    pub fn order(&self, hand: &Hand) -> Result<&[u32]> {
        self.orders
            .read(self.order_ends[hand.number]..self.order_ends[hand.number + 1])
            .map(bytemuck::cast_slice)
    }
}

fn hands(runs: &[u32], seed: u64) -> impl Iterator<Item = Hand> + use<> {
    let mut undealt: Vec<Range<u32>> = runs.iter().map(|&rows| 0..rows).collect();
    let rows: usize = undealt.iter().map(ExactSizeIterator::len).sum();
    let hands = rows.div_ceil(HAND_ROWS).max(runs.len() * HANDS_PER_RUN);
    let mut random = SmallRng::seed_from_u64(seed);
    (1..=hands).map(move |number| {
        let stretches = undealt.iter_mut().map(|run| {
            let share = Binomial::new(run.len() as u64, 1.0 / (hands + 1 - number) as f64);
            let start = run.start;
            run.start += share.expect("a probability").sample(&mut random) as u32;
            start..run.start
        });
        Hand { stretches: stretches.enumerate().collect(), number, seed: random.random() }
    })
}
