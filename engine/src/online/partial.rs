//! Adding up the tuples of one morsel, exactly, for each group.

use std::rc::Rc;

use arrow::array::AsArray;
use arrow::datatypes::Decimal128Type;
use dbo_estimator::Interval;
use dbo_storage::float_from_word;
use foldhash::fast::FixedState;
use hashbrown::HashMap;

use super::grouping::{self, GroupKey, Grouping};
use super::groups::{PARTITIONS, partition_of};
use crate::error::Result;
use crate::expr::{Frame, Survivors};
use crate::kernels::sums::Sums;
use crate::kernels::vector::Vector;
use crate::kernels::{arithmetic, mask};
use crate::plan::{Addend, Plan, Totals};

/// Groups are their own slots while there are this many rows for each that could exist.
const ROWS_PER_DIRECT_SLOT: u64 = 4;
const MIN_DIRECT_SLOTS: u64 = 64;

/// The totals of one morsel.
pub(super) struct Partial {
    /// The groups that it touched, by partition.
    pub entries: [Vec<Entry>; PARTITIONS],
    /// For each total, its sum in each slot.
    pub sums: Vec<Sums>,
    /// For each total with no range known beforehand, the range of its addends.
    pub seen: Vec<Interval>,
}

pub(super) struct Entry {
    pub key: GroupKey,
    pub hash: u64,
    pub slot: usize,
}

enum Slots {
    Single,
    /// A group's number is its slot. One more, at this number, takes the rejected tuples.
    Direct(i64),
    Numbers(HashMap<i64, i64, FixedState>),
    Bytes(HashMap<Vec<u8>, i64, FixedState>),
}

pub(super) struct Aggregator<'a> {
    plan: &'a Plan,
    slots: Slots,
    sums: Vec<Sums>,
    seen: Vec<Interval>,
    /// Whether rejected tuples may stay in their vectors.
    takes_masks: bool,
}

/// Empty sums for the totals of `plan`, wide enough for so many tuples.
pub(super) fn empty_sums(plan: &Plan, max_tuples: f64) -> Vec<Sums> {
    let for_total = |addend: &Addend| match addend {
        Addend::One | Addend::Present(_) => Sums::Narrow(Vec::new()),
        Addend::Words(scalar) if scalar.data_type.is_floating() => Sums::Float(Vec::new()),
        Addend::Words(scalar) if scalar.range.magnitude() as f64 * max_tuples < 2f64.powi(62) => {
            Sums::Narrow(Vec::new())
        }
        Addend::Words(_) | Addend::Decimals(_) => Sums::Wide(Vec::new()),
    };
    plan.totals.list.iter().map(|total| for_total(&total.addend)).collect()
}

impl<'a> Aggregator<'a> {
    pub fn new(plan: &'a Plan, morsel_rows: u64, max_tuples: f64) -> Self {
        let (slots, takes_masks) = match &plan.grouping {
            Grouping::Numbered { digits, .. } if digits.is_empty() => (Slots::Single, true),
            Grouping::Numbered { digits, domain }
                if *domain as u64 <= (morsel_rows / ROWS_PER_DIRECT_SLOT).max(MIN_DIRECT_SLOTS) =>
            {
                (Slots::Direct(*domain), digits.iter().all(|digit| digit.is_infallible()))
            }
            Grouping::Numbered { .. } => (Slots::Numbers(HashMap::default()), false),
            Grouping::Bytes(_) => (Slots::Bytes(HashMap::default()), false),
        };
        let sums = empty_sums(plan, max_tuples);
        let takes_masks = takes_masks && plan.totals.are_infallible();
        Self { plan, slots, seen: vec![Interval::EMPTY; sums.len()], sums, takes_masks }
    }

    pub fn add(&mut self, survivors: Survivors) -> Result<()> {
        let (tuples, mask) = match self.takes_masks {
            true => (survivors.tuples, survivors.mask),
            false => (survivors.selected(), None),
        };
        let mut frame = Frame::new(&tuples);
        let slots = self.assign_slots(&mut frame, mask.as_deref())?;
        // With slots, rejected tuples have gone to one of their own.
        let (slots, mask) = (slots.as_deref(), mask.as_deref().filter(|_| slots.is_none()));
        let slot_count = self.slots.len();
        for ((total, sums), seen) in
            self.plan.totals.list.iter().zip(&mut self.sums).zip(&mut self.seen)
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
                Addend::Decimals(fallback) => {
                    let decimals = fallback.evaluate(&tuples)?;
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
            if total.range.is_none() {
                let value = |word| {
                    if matches!(sums, Sums::Float(_)) { float_from_word(word) } else { word as f64 }
                };
                let ends = words.values.iter().min().into_iter().chain(words.values.iter().max());
                *seen = ends.fold(*seen, |seen, &word| seen.including(value(word)));
            }
            sums.add_words(slots, &words.values);
        }
        Ok(())
    }

    fn assign_slots(&mut self, frame: &mut Frame, mask: Option<&[u8]>) -> Result<Option<Vector>> {
        Ok(Some(match (&mut self.slots, &self.plan.grouping) {
            (Slots::Direct(rejected), Grouping::Numbered { digits, .. }) => {
                let mut slots = grouping::numbers(digits, frame)?;
                mask.iter()
                    .for_each(|mask| arithmetic::replace_unless(mask, &mut slots, *rejected));
                slots
            }
            (Slots::Numbers(known), Grouping::Numbered { digits, .. }) => {
                let mut slots = grouping::numbers(digits, frame)?;
                for slot in slots.iter_mut() {
                    let next = known.len() as i64;
                    *slot = *known.entry(*slot).or_insert(next);
                }
                slots
            }
            (Slots::Bytes(known), Grouping::Bytes(encoding)) => {
                let (rows, _) = encoding.encode(frame.tuples)?;
                let slots = rows.iter().map(|row| {
                    let next = known.len() as i64;
                    *known.entry_ref(row.data()).or_insert(next)
                });
                Vector::from_words(slots)
            }
            _ => return Ok(None),
        }))
    }

    pub fn finish(self) -> Partial {
        let mut entries: [Vec<Entry>; PARTITIONS] = Default::default();
        let mut note = |key: GroupKey, slot: i64| {
            let hash = key.hash_code();
            entries[partition_of(hash)].push(Entry { key, hash, slot: slot as usize });
        };
        let Sums::Narrow(counts) = &self.sums[Totals::TUPLES] else {
            unreachable!("counts are narrow")
        };
        match self.slots {
            Slots::Single | Slots::Direct(_) => {
                let domain = if let Slots::Direct(domain) = self.slots { domain } else { 1 };
                let touched = (0..domain).zip(counts).filter(|(_, count)| **count > 0);
                touched.for_each(|(number, _)| note(GroupKey::Number(number), number));
            }
            Slots::Numbers(known) => {
                known.into_iter().for_each(|(number, slot)| note(GroupKey::Number(number), slot))
            }
            Slots::Bytes(known) => known
                .into_iter()
                .for_each(|(bytes, slot)| note(GroupKey::Bytes(bytes.into()), slot)),
        }
        Partial { entries, sums: self.sums, seen: self.seen }
    }
}

impl Slots {
    fn len(&self) -> usize {
        match self {
            Self::Single => 1,
            Self::Direct(rejected) => *rejected as usize + 1,
            Self::Numbers(known) => known.len(),
            Self::Bytes(known) => known.len(),
        }
    }
}
