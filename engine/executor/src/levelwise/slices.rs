//! Cutting a table into random slices that do not overlap, one for each round.

use std::hash::BuildHasher;
use std::ops::Range;

use dbo_storage::Table;
use foldhash::quality::FixedState;

use crate::expr::Selection;
use crate::source::Schedule;

/// Hands out random slices of a table, all of about the same size.
pub(crate) struct Slices {
    order: Order,
    /// The rows that are in no slice, because every round reads them.
    pub head: Head,
    /// The number of rows that are cut into slices.
    population: u64,
    /// The number of rows that were handed out.
    taken: u64,
    /// The share of the population in each slice.
    pub share: f64,
    /// The number of slices that were handed out.
    slices: u32,
}

enum Order {
    Stored(Schedule),
    /// A fresh permutation, for a second use of a table. In stored order a row would always meet
    /// its own neighbours.
    Scrambled(FixedState),
}

/// The rows of a table that every round reads: its stored head, and the rows to which heavy keys
/// lead.
#[derive(Default)]
pub(crate) struct Head {
    stored: Vec<Range<u32>>,
    /// These rows are sorted, and none is in the stored head.
    of_heavy_keys: Vec<u32>,
}

impl Head {
    pub fn contains(&self, row: u32) -> bool {
        self.stored.iter().any(|rows| rows.contains(&row))
            || self.of_heavy_keys.binary_search(&row).is_ok()
    }

    pub fn rows(&self) -> Selection {
        Selection { stretches: self.stored.clone(), rows: self.of_heavy_keys.clone() }
    }

    /// The parts of `stretch` between the rows of heavy keys.
    fn cut_from(&self, stretch: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let position = |row| self.of_heavy_keys.partition_point(|&head| head < row);
        let within = &self.of_heavy_keys[position(stretch.start)..position(stretch.end)];
        let starts = [stretch.start].into_iter().chain(within.iter().map(|row| row + 1));
        starts
            .zip(within.iter().copied().chain([stretch.end]))
            .map(|(start, end)| start..end)
            .filter(|part| !part.is_empty())
    }
}

impl Slices {
    /// Makes slices that each have `share` of the rows. The `heavy_rows` are added to the table's
    /// own head.
    pub fn new(
        table: &Table,
        seed: u64,
        share: f64,
        is_second_use: bool,
        mut heavy_rows: Vec<u32>,
    ) -> Self {
        let stored =
            table.segments().iter().map(|segment| segment.head()).filter(|rows| !rows.is_empty());
        let mut head = Head { stored: stored.collect(), of_heavy_keys: Vec::new() };
        heavy_rows.retain(|&row| !head.contains(row));
        heavy_rows.sort_unstable();
        heavy_rows.dedup();
        head.of_heavy_keys = heavy_rows;
        let schedule = Schedule::of_table(table, seed);
        let (population, order) = match is_second_use {
            false => (schedule.population, Order::Stored(schedule)),
            true => (table.rows().into(), Order::Scrambled(FixedState::with_seed(seed))),
        };
        Self { order, head, population, taken: 0, share, slices: 0 }
    }

    /// The size of a slice, counting the head rows that fall in it and are left out.
    pub fn slice_rows(&self) -> u64 {
        (self.population as f64 * self.share).round() as u64
    }

    pub fn next(&mut self) -> Selection {
        self.slices += 1;
        let end = ((self.population as f64 * self.share * f64::from(self.slices)).round() as u64)
            .min(self.population);
        let positions = std::mem::replace(&mut self.taken, end)..end;
        match &mut self.order {
            Order::Stored(schedule) => {
                let stretches = schedule.take_rows(positions.end - positions.start).into_iter();
                stretches.flat_map(|stretch| self.head.cut_from(stretch)).collect::<Vec<_>>().into()
            }
            Order::Scrambled(hasher) => {
                let rows =
                    positions.map(|position| scramble(position, self.population, hasher) as u32);
                let mut rows: Vec<u32> = rows.filter(|&row| !self.head.contains(row)).collect();
                rows.sort_unstable();
                Selection { stretches: Vec::new(), rows }
            }
        }
    }
}

/// A random permutation of the numbers below `count` that takes no memory: a Feistel network, run
/// again until its result is in range (Black and Rogaway, CT-RSA 2002).
pub(crate) fn scramble(mut number: u64, count: u64, hasher: &FixedState) -> u64 {
    let half_bits = (count.ilog2() + 1).div_ceil(2);
    let mask = (1 << half_bits) - 1;
    loop {
        let (left, right) = (0..4)
            .fold((number >> half_bits, number & mask), |(left, right), pass: u64| {
                (right, left ^ hasher.hash_one(right << 2 | pass) & mask)
            });
        number = left << half_bits | right;
        if number < count {
            return number;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scrambling_is_a_permutation() {
        for count in [1, 2, 7, 64, 1000] {
            let mut numbers: Vec<_> = (0..count)
                .map(|number| scramble(number, count, &FixedState::with_seed(count)))
                .collect();
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..count));
        }
    }
}
