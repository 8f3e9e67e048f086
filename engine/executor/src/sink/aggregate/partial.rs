//! Adding up the tuples of one morsel, exactly, for each group.

use std::ops::Range;
use std::rc::Rc;

use arrow::array::AsArray;
use arrow::datatypes::Decimal128Type;
use dbo_common::error::Result;
use dbo_estimator::Interval;
use dbo_kernels::group_table::{GroupTable, KeyList};
use dbo_kernels::sums::Sums;
use dbo_kernels::vector::Vector;
use dbo_kernels::{arithmetic, mask};
use dbo_storage::{Zone, float_from_word};

use super::directory::{PARTITIONS, partition_of};
use super::order_statistics::OrderAccumulator;
use super::records::ZoneShare;
use crate::expr::{Frame, Survivors, Tuples};
use crate::grouping::{Keys, hash_of};
use crate::plan::{Addend, Factor, Totals};
use crate::sink::aggregate::Aggregation;
use crate::source::Unit;

/// A group's number serves as its slot if the morsel has this many rows for each possible group.
const ROWS_PER_DIRECT_SLOT: u64 = 4;
const MIN_DIRECT_SLOTS: u64 = 64;

/// The totals of one morsel.
pub(crate) struct Partial {
    /// The slots in use, by the partition of their groups.
    pub entries: [Vec<Entry>; PARTITIONS],
    /// The key of each slot, if keys are bytes.
    pub bytes: KeyList,
    /// For each total, its sum in each slot.
    pub sums: Vec<Sums>,
    /// For each total with no range known beforehand, the range of its addends.
    pub seen: Vec<Interval>,
    pub order_statistics: Vec<OrderAccumulator>,
}

/// A group that a morsel has met, and its slot in the [`Partial`].
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// The group's number, or the hash of its bytes.
    pub key: i64,
    pub slot: u32,
}

/// How a tuple finds its slot.
enum Slots {
    /// There is no GROUP BY, and so just one slot.
    Single,
    /// A group's number is its slot. One more, at this number, takes the rejected tuples.
    Direct(i64),
    Table(GroupTable),
}

/// Adds up the tuples of one morsel into a [`Partial`].
pub(crate) struct Aggregator<'a> {
    aggregation: &'a Aggregation,
    slots: Slots,
    partial: Partial,
    /// Whether rejected tuples may stay in their vectors.
    takes_masks: bool,
}

/// Empty sums for the totals of `aggregation`, wide enough for `max_tuples` tuples.
pub(crate) fn empty_sums(aggregation: &Aggregation, max_tuples: f64) -> Vec<Sums> {
    let for_total = |addend: &Addend| match addend {
        Addend::One | Addend::Present(_) => Sums::Narrow(Vec::new()),
        Addend::Words(scalar) if scalar.data_type.is_floating() => Sums::Float(Vec::new()),
        Addend::Words(scalar) if scalar.range.magnitude() as f64 * max_tuples < 2f64.powi(62) => {
            Sums::Narrow(Vec::new())
        }
        Addend::Words(_) | Addend::Decimals(_) => Sums::Wide(Vec::new()),
        Addend::Product(..) => Sums::Precise(Vec::new()),
    };
    aggregation.totals.list.iter().map(|total| for_total(&total.addend)).collect()
}

impl<'a> Aggregator<'a> {
    /// Starts on a morsel of `rows` rows, which adds at most `max_tuples` to any one slot. `groups`
    /// is the number of groups that it is expected to meet.
    pub fn new(
        aggregation: &'a Aggregation,
        rows: u64,
        unit: Unit,
        max_tuples: f64,
        groups: usize,
    ) -> Self {
        let max_direct_slots = (rows / ROWS_PER_DIRECT_SLOT).max(MIN_DIRECT_SLOTS);
        let (slots, takes_masks) = match &aggregation.grouping.keys {
            _ if unit == Unit::Row => (Slots::Table(GroupTable::without_lookup()), false),
            _ if !aggregation.grouping.has_keys() => (Slots::Single, true),
            Keys::Numbered(numbering) if numbering.domain as u64 <= max_direct_slots => {
                (Slots::Direct(numbering.domain), numbering.is_infallible())
            }
            Keys::Numbered(numbering) => {
                (Slots::Table(GroupTable::of_numbers(numbering.domain as u64, groups)), false)
            }
            Keys::Bytes(_) => (Slots::Table(GroupTable::of_bytes()), false),
        };
        let sums = empty_sums(aggregation, max_tuples);
        let partial = Partial {
            entries: Default::default(),
            bytes: KeyList::default(),
            seen: vec![Interval::EMPTY; sums.len()],
            order_statistics: aggregation
                .totals
                .order_statistics
                .iter()
                .map(|statistic| OrderAccumulator::new(statistic, true))
                .collect(),
            sums,
        };
        let takes_masks = takes_masks && aggregation.totals.are_infallible();
        Self { aggregation, slots, partial, takes_masks }
    }

    pub fn add(&mut self, survivors: Survivors) -> Result<()> {
        self.add_to_sets(survivors, 0..self.aggregation.grouping.set_count())
    }

    /// Adds the tuples to just these grouping sets.
    pub fn add_to_sets(&mut self, survivors: Survivors, mut sets: Range<usize>) -> Result<()> {
        let (tuples, mask) = match self.takes_masks {
            true => (survivors.tuples, survivors.mask),
            false => (survivors.selected(), None),
        };
        let mut frame = Frame::new(&tuples);
        sets.try_for_each(|set| self.add_to_set(&mut frame, mask.as_deref(), set))
    }

    fn add_to_set(&mut self, frame: &mut Frame, mask: Option<&[u8]>, set: usize) -> Result<()> {
        let slots = self.assign_slots(frame, mask, set)?;
        let tuples = frame.tuples;
        // With slots no mask is needed, as rejected tuples have gone to a slot of their own.
        let mask = mask.filter(|_| slots.is_none());
        let slots = slots.as_deref();
        let slot_count = self.slot_count();
        for ((total, sums), seen) in self
            .aggregation
            .totals
            .list
            .iter()
            .zip(&mut self.partial.sums)
            .zip(&mut self.partial.seen)
        {
            sums.resize(slot_count);
            let mut words = match &total.addend {
                Addend::Words(scalar) => frame.words_or(scalar, 0)?,
                Addend::One => {
                    sums.count(slots, mask, tuples.len());
                    continue;
                }
                Addend::Present(scalar) => {
                    let mut counted = frame.words(scalar)?.validity();
                    mask.iter().for_each(|mask| mask::and(&mut counted, mask));
                    sums.count(slots, Some(&counted), tuples.len());
                    continue;
                }
                Addend::Product(factors, powers) => {
                    let [a, b] = product_terms(factors, *powers, frame)?;
                    if !total.range.any.is_limited() {
                        *seen = a.iter().zip(&b).fold(*seen, |seen, (a, b)| seen.including(a * b));
                    }
                    sums.add_products(slots, &a, &b);
                    continue;
                }
                Addend::Decimals(fallback) => {
                    let decimals = fallback.evaluate(tuples)?;
                    let digits = decimals
                        .as_primitive::<Decimal128Type>()
                        .iter()
                        .map(Option::unwrap_or_default);
                    sums.add_decimals(
                        slots,
                        digits.inspect(|&digits| *seen = seen.including(digits as f64)),
                    )?;
                    continue;
                }
            };
            if let Some(mask) = mask {
                arithmetic::replace_unless(mask, &mut Rc::make_mut(&mut words).values, 0);
            }
            if !total.range.any.is_limited() {
                let value = |word| {
                    if matches!(sums, Sums::Float(_)) { float_from_word(word) } else { word as f64 }
                };
                let ends = words.values.iter().min().into_iter().chain(words.values.iter().max());
                *seen = ends.fold(*seen, |seen, &word| seen.including(value(word)));
            }
            sums.add_words(slots, &words.values);
        }
        for (statistic, accumulators) in
            self.aggregation.totals.order_statistics.iter().zip(&mut self.partial.order_statistics)
        {
            accumulators.resize(slot_count);
            accumulators.add(statistic, frame, slots)?;
        }
        Ok(())
    }

    /// Adds all the rows of one of the [`recorded_zones`](super::recorded_zones).
    pub fn add_zone(&mut self, number: usize, zone: &Zone) -> Result<()> {
        let aggregation = self.aggregation;
        let share =
            ZoneShare::of(aggregation, number, zone.rows.len())?.expect("the zone is recorded");
        // All rows have the keys of the first.
        let first = Tuples::range(aggregation.sampled, zone.rows.start..zone.rows.start + 1);
        for set in 0..aggregation.grouping.set_count() {
            let slots = self.assign_slots(&mut Frame::new(&first), None, set)?;
            let slot = slots.map_or(0, |slots| slots[0] as usize);
            let slot_count = self.slot_count();
            for (sums, &sum) in self.partial.sums.iter_mut().zip(&share.sums) {
                sums.resize(slot_count);
                sums.add_sum(slot, sum);
            }
            let statistics = aggregation.totals.order_statistics.iter().zip(&share.extremes);
            for (accumulator, (statistic, &word)) in
                self.partial.order_statistics.iter_mut().zip(statistics)
            {
                accumulator.resize(slot_count);
                accumulator.add_extreme(statistic, slot, word);
            }
        }
        Ok(())
    }

    fn slot_count(&self) -> usize {
        match &self.slots {
            Slots::Single => 1,
            Slots::Direct(rejected) => *rejected as usize + 1,
            Slots::Table(table) => table.keys().len(),
        }
    }

    /// The slot of each tuple in one grouping set, or `None` if there is a single slot.
    fn assign_slots(
        &mut self,
        frame: &mut Frame,
        mask: Option<&[u8]>,
        set: usize,
    ) -> Result<Option<Vector>> {
        let grouping = &self.aggregation.grouping;
        Ok(Some(match (&mut self.slots, &grouping.keys) {
            (Slots::Single, _) => return Ok(None),
            (slots, Keys::Numbered(numbering)) => {
                let mut numbers = grouping.numbers(numbering, set, frame)?;
                match (slots, mask) {
                    (Slots::Direct(rejected), Some(mask)) => {
                        arithmetic::replace_unless(mask, &mut numbers, *rejected)
                    }
                    (Slots::Table(table), _) => table.assign_numbers(&mut numbers),
                    _ => {}
                }
                numbers
            }
            (Slots::Table(table), Keys::Bytes(encoding)) => {
                let rows = grouping.bytes(encoding, set, encoding.values(frame.tuples)?)?;
                Vector::from_words(
                    rows.iter()
                        .map(|row| table.assign_bytes(hash_of(row.data()), row.data()).into()),
                )
            }
            (Slots::Direct(_), Keys::Bytes(_)) => unreachable!("only numbers are their own slots"),
        }))
    }

    pub fn finish(mut self) -> Partial {
        let Partial { entries, sums, order_statistics, .. } = &mut self.partial;
        let Sums::Narrow(counts) = &sums[Totals::TUPLES] else { unreachable!("counts are narrow") };
        let keys = if let Slots::Table(table) = &self.slots { table.keys() } else { &[] };
        entries.iter_mut().for_each(|entries| entries.reserve(keys.len() / (PARTITIONS - 2)));
        let mut note =
            |(slot, key): (u32, i64)| entries[partition_of(key)].push(Entry { key, slot });
        let own_slots = match self.slots {
            Slots::Single => 1,
            Slots::Direct(domain) => domain,
            _ => 0,
        };
        (0..own_slots)
            .zip(counts)
            .filter(|(_, count)| **count > 0)
            .for_each(|(key, _)| note((key as u32, key)));
        (0..).zip(keys.iter().copied()).for_each(note);
        order_statistics
            .iter_mut()
            .for_each(|accumulators| accumulators.deal(counts.len(), entries));
        if let Slots::Table(table) = self.slots {
            self.partial.bytes = table.into_key_bytes();
        }
        self.partial
    }
}

/// For each tuple, two numbers whose product is that of the factors to these powers, or 0 for a
/// NULL.
fn product_terms(
    factors: &[Factor; 2],
    powers: [u8; 2],
    frame: &mut Frame,
) -> Result<[Vec<f64>; 2]> {
    assert!(powers[0] + powers[1] <= 2, "a product has at most two factors");
    let words = [frame.words(&factors[0].scalar)?, frame.words(&factors[1].scalar)?];
    let mut used = (0..2).flat_map(|side| std::iter::repeat_n(side, powers[side].into()));
    let mut terms = [used.next(), used.next()].map(|side| {
        let Some(side) = side else { return vec![1.0; frame.tuples.len()] };
        let Factor { scalar, shift } = &factors[side];
        let words = words[side].values.iter();
        match scalar.data_type.is_floating() {
            true => words.map(|&word| float_from_word(word) - float_from_word(*shift)).collect(),
            false => words.map(|&word| word.wrapping_sub(*shift) as f64).collect::<Vec<_>>(),
        }
    });
    for valid in words.iter().filter_map(|words| words.valid.as_ref()) {
        for terms in &mut terms {
            terms
                .iter_mut()
                .zip(valid)
                .for_each(|(term, &is_valid)| *term = if is_valid == 1 { *term } else { 0.0 });
        }
    }
    Ok(terms)
}
