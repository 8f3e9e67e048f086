//! A uniform shuffle in bounded memory.
//!
//! It is the Rao-Sandelius shuffle: put every row in a random *bucket*, then shuffle each bucket.
//! Assigning rows one by one would write to every bucket at once. So each *run* of rows that fits in
//! memory is shuffled and written out first. Cutting a shuffled run at multinomial positions
//! assigns its rows just as fairly, and each bucket is then one consecutive stretch of every run.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use rand::prelude::*;
use rand_distr::Binomial;

use crate::error::Result;
use crate::file::{Buffer, FileWriter, MappedFile};
use crate::waves::in_order;

/// The most rows that a bucket should have on average, so that it is shuffled within the cache.
const BUCKET_ROWS: usize = 1 << 15;
/// A bucket is a fraction of a run, because several are read, encoded and written at a time.
pub(super) const BUCKETS_PER_RUN: usize = 8;
const BUCKETS_BETWEEN_RELEASES: usize = 512;

/// A row of a segment that is being built: the number of its run, and its position in that run.
pub(super) type RunRow = (u32, u32);

/// The numbers below `rows`, in uniformly random order.
pub(super) fn permutation(rows: usize, seed: u64) -> Vec<u32> {
    let mut order: Vec<u32> = (0..rows as u32).collect();
    order.shuffle(&mut SmallRng::seed_from_u64(seed));
    order
}

/// The way from the runs to the final order, which all columns follow: first the head, and then the
/// buckets without the rows of the head.
pub(super) struct MergePlan {
    /// The number of rows in each run that is cut into buckets.
    run_lengths: Vec<u32>,
    seed: u64,
    head: Vec<RunRow>,
    /// The order of the head and then of each bucket. It costs less to read than to draw again for
    /// each column.
    orders: Buffer,
    order_ends: Vec<usize>,
    orders_file: Arc<MappedFile>,
}

/// Rows that are merged together in memory: a bucket of the shuffle, or a part of the head.
pub(super) struct Bucket {
    /// Its rows, as stretches of runs, each with the number of its run.
    pub stretches: Vec<(usize, Range<u32>)>,
    /// Buckets count from 1, and every part of the head has the number 0.
    number: usize,
    seed: u64,
}

impl Bucket {
    pub fn is_head(&self) -> bool {
        self.number == 0
    }

    pub fn rows(&self) -> usize {
        self.stretches.iter().map(|(_, rows)| rows.len()).sum()
    }

    /// The positions of the bucket's rows in random order, but for the rows in the sorted `head`.
    fn shuffled(&self, head: &[RunRow]) -> Vec<u32> {
        let mut in_head = Vec::new();
        let mut rows = 0;
        for (run, stretch) in &self.stretches {
            let rank = |row| head.partition_point(|&other| other < (*run as u32, row));
            let head_rows = &head[rank(stretch.start)..rank(stretch.end)];
            in_head.extend(head_rows.iter().map(|(_, row)| rows + row - stretch.start));
            rows += stretch.len() as u32;
        }
        let mut order: Vec<u32> = (0..rows).collect();
        for position in in_head.into_iter().rev() {
            order.swap_remove(position as usize);
        }
        order.shuffle(&mut SmallRng::seed_from_u64(self.seed));
        order
    }
}

impl MergePlan {
    /// Shuffles the runs of these lengths, and puts the sorted `head` first.
    pub fn shuffled(
        run_lengths: Vec<u32>,
        head: Vec<RunRow>,
        seed: u64,
        directory: &Path,
    ) -> Result<Self> {
        let mut writer = FileWriter::temporary(directory)?;
        let mut order_ends = vec![0];
        let extent = writer.buffer(|writer| {
            let mut append = |order: Vec<u32>| {
                order_ends.push(order_ends[order_ends.len() - 1] + size_of_val(&order[..]));
                writer.append(bytemuck::cast_slice(&order))
            };
            append((0..head.len() as u32).collect())?;
            in_order(buckets(&run_lengths, seed), |bucket| bucket.shuffled(&head), append)
        })?;
        let (_, orders_file) = writer.finish()?;
        let orders = Buffer::new(&orders_file, extent)?;
        Ok(Self { run_lengths, seed, head, orders, order_ends, orders_file })
    }

    /// Makes all `rows` head, in the order in which they are given.
    pub fn all_head(rows: Vec<RunRow>, directory: &Path) -> Result<Self> {
        Self::shuffled(Vec::new(), rows, 0, directory)
    }

    pub fn has_head_and_body(&self) -> bool {
        !self.head.is_empty() && !self.run_lengths.is_empty()
    }

    /// The head in parts of `head_part_rows`, and then the buckets. As they go by, the pages of
    /// `runs_file` are kept from filling the resident set.
    pub fn buckets(
        &self,
        runs_file: &MappedFile,
        head_part_rows: usize,
    ) -> impl Iterator<Item = Bucket> {
        let head = self.head.chunks(head_part_rows).map(|rows| Bucket {
            stretches: rows.iter().map(|&(run, row)| (run as usize, row..row + 1)).collect(),
            number: 0,
            seed: 0,
        });
        let all = head.chain(buckets(&self.run_lengths, self.seed));
        all.enumerate().map(move |(done, bucket)| {
            if done % BUCKETS_BETWEEN_RELEASES == 0 {
                runs_file.release();
                self.orders_file.release();
            }
            bucket
        })
    }

    /// The positions among a bucket's rows of those to write, in the order in which to write them.
    pub fn order(&self, bucket: &Bucket) -> Result<&[u32]> {
        let bytes = self.order_ends[bucket.number]..self.order_ends[bucket.number + 1];
        let order: &[u32] = bytemuck::cast_slice(self.orders.read(bytes)?);
        // The head's order is the identity, so its start serves each of its parts.
        Ok(if bucket.is_head() { &order[..bucket.rows()] } else { order })
    }
}

fn buckets(run_lengths: &[u32], seed: u64) -> impl Iterator<Item = Bucket> + use<> {
    let mut remaining: Vec<Range<u32>> = run_lengths.iter().map(|&rows| 0..rows).collect();
    let rows: usize = remaining.iter().map(ExactSizeIterator::len).sum();
    let count = rows.div_ceil(BUCKET_ROWS).max(run_lengths.len() * BUCKETS_PER_RUN);
    let mut random = SmallRng::seed_from_u64(seed);
    (1..=count).map(move |number| {
        let stretches = remaining.iter_mut().map(|run| {
            let share = Binomial::new(run.len() as u64, 1.0 / (count + 1 - number) as f64);
            let start = run.start;
            run.start += share.expect("a probability").sample(&mut random) as u32;
            start..run.start
        });
        let stretches = stretches.enumerate().filter(|(_, rows)| !rows.is_empty()).collect();
        Bucket { stretches, number, seed: random.random() }
    })
}
