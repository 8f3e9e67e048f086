//! Where each row of a segment lies, given its *position* in load order, and the reverse.
//!
//! The head comes first, in load order. The other rows keep their order from zone to zone, and are
//! shuffled within each.

use std::ops::Range;

use crate::manifest::Cuts;
use crate::shuffle::Shuffle;

pub(crate) struct Zoning {
    rows: u32,
    shift: u32,
    shuffle: Shuffle,
    /// The position of each head row.
    head: Sorted,
    /// For each head row, the number of other rows before it.
    bodies_before: Sorted,
}

impl Zoning {
    /// `head_positions` must be ascending and below `rows`, and no more than the rows of a zone.
    pub fn new(rows: u32, shift: u32, key: u64, head_positions: Vec<u32>) -> Self {
        let bodies_before = head_positions.iter().zip(0..).map(|(position, rank)| position - rank);
        Self {
            rows,
            shift,
            shuffle: Shuffle::new(rows - head_positions.len() as u32, shift, key),
            bodies_before: Sorted::new(bodies_before.collect(), rows),
            head: Sorted::new(head_positions, rows),
        }
    }

    /// The zoning of rows that all lie in load order.
    pub fn unshuffled(rows: u32) -> Self {
        Self::new(rows, 0, 0, (0..rows).collect())
    }

    pub fn head_positions(&self) -> &[u32] {
        &self.head.values
    }

    pub fn head_rows(&self) -> u32 {
        self.head.values.len() as u32
    }

    /// Cuts the rows into the head, which may be empty, and then the zones.
    pub fn cuts(&self) -> Cuts {
        Cuts { shift: self.shift, bias: (1 << self.shift) - self.head_rows() }
    }

    /// The rows of each zone after the head.
    pub fn zones(&self) -> impl Iterator<Item = Range<u32>> + use<> {
        zone_rows(self.head_rows()..self.rows, self.shift)
    }

    /// The least and the greatest position in the zone with this `number`. The head has the number 0.
    pub fn position_range(&self, number: usize) -> Option<(u32, u32)> {
        let Some(body) = number.checked_sub(1) else {
            return self.head.values.first().copied().zip(self.head.values.last().copied());
        };
        let positions = self.positions_within(&self.zones().nth(body)?);
        Some((positions.start, positions.end - 1))
    }

    /// The smallest range that holds the positions of a `zone`'s rows.
    pub fn positions_within(&self, zone: &Range<u32>) -> Range<u32> {
        let position = |row: u32| self.position_of_body(row - self.head_rows());
        position(zone.start)..position(zone.end - 1) + 1
    }

    /// The positions of a `zone`'s rows: all within its range, but for those of the head.
    pub fn stretches_of(&self, zone: &Range<u32>) -> Vec<Range<u32>> {
        let Range { mut start, end } = self.positions_within(zone);
        let ranks = self.head.count_below(start) as usize..self.head.count_below(end) as usize;
        let gaps = self.head.values[ranks].iter().chain([&end]);
        let stretches = gaps.map(|&gap| std::mem::replace(&mut start, gap + 1)..gap);
        stretches.filter(|stretch| !stretch.is_empty()).collect()
    }

    /// For each row of a `zone`, how many of the zone's rows came before it in load order.
    pub fn order_of(&self, zone: &Range<u32>) -> Vec<u32> {
        let first = zone.start - self.head_rows();
        let mut ranks: Vec<u32> = (first..first + zone.len() as u32).collect();
        self.shuffle.undo(&mut ranks);
        ranks.iter_mut().for_each(|rank| *rank -= first);
        ranks
    }

    /// The position of the row that has `rank` rows outside the head before it.
    #[inline]
    fn position_of_body(&self, rank: u32) -> u32 {
        rank + self.bodies_before.count_below(rank + 1)
    }

    /// Replaces positions in load order by the numbers of their rows.
    pub fn to_rows(&self, numbers: &mut [u32]) {
        let head_rows = self.head_rows();
        if head_rows == 0 {
            return self.shuffle.apply(numbers);
        }
        let mut in_head = Vec::new();
        for (at, number) in numbers.iter_mut().enumerate() {
            let rank = self.head.count_below(*number);
            if self.head.values.get(rank as usize) == Some(number) {
                in_head.push((at, rank));
            }
            *number -= rank;
        }
        self.shuffle.apply(numbers);
        numbers.iter_mut().for_each(|number| *number = number.wrapping_add(head_rows));
        in_head.into_iter().for_each(|(at, row)| numbers[at] = row);
    }

    /// Replaces the numbers of rows by their positions in load order.
    pub fn to_positions(&self, numbers: &mut [u32]) {
        let head_rows = self.head_rows();
        if head_rows == 0 {
            return self.shuffle.undo(numbers);
        }
        let mut ranks: Vec<u32> = numbers.iter().map(|row| row.saturating_sub(head_rows)).collect();
        self.shuffle.undo(&mut ranks);
        for (number, rank) in numbers.iter_mut().zip(ranks) {
            *number = match self.head.values.get(*number as usize) {
                Some(&position) => position,
                None => self.position_of_body(rank),
            };
        }
    }
}

/// Cuts the rows after a head into zones of `1 << shift`.
pub(crate) fn zone_rows(body: Range<u32>, shift: u32) -> impl Iterator<Item = Range<u32>> {
    let end = body.end;
    body.step_by(1 << shift).map(move |start| start..end.min(start.saturating_add(1 << shift)))
}

/// Ascending numbers, with a directory that makes a search take about one step.
struct Sorted {
    values: Vec<u32>,
    shift: u32,
    /// For each bucket of `1 << shift` numbers, how many values are before it.
    starts: Vec<u32>,
}

impl Sorted {
    /// Most buckets are then empty, so that the processor can foresee the end of a search.
    const BUCKETS_PER_VALUE: u32 = 2;

    /// No value, and no number that is sought, may be above `max`.
    fn new(values: Vec<u32>, max: u32) -> Self {
        let buckets = Self::BUCKETS_PER_VALUE * values.len() as u32;
        let shift = (max / buckets.max(1)).max(1).ilog2();
        let mut starts = vec![0; (max >> shift) as usize + 2];
        values.iter().for_each(|value| starts[(value >> shift) as usize + 1] += 1);
        (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
        Self { values, shift, starts }
    }

    #[inline]
    fn count_below(&self, number: u32) -> u32 {
        let bucket = (number >> self.shift) as usize;
        let (start, end) = (self.starts[bucket], self.starts[bucket + 1]);
        let values = &self.values[start as usize..end as usize];
        start + values.partition_point(|&value| value < number) as u32
    }
}
