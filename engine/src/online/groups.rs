//! The state of every group: its exact sums so far, and the moments behind its bounds.
//!
//! Morsels are merged in their scheduled order, so that floats add up the same on any threads.

use dbo_estimator::{Interval, Layout, Sample};
use hashbrown::HashTable;
use rayon::prelude::*;

use super::grouping::GroupKey;
use super::partial::{Entry, Partial, empty_sums};
use super::schedule::Morsel;
use crate::error::Result;
use crate::kernels::sums::Sums;
use crate::plan::{Plan, Totals};

pub(super) const PARTITIONS: usize = 16;
/// With fewer entries than this in a wave, waking other threads costs more than merging.
const MIN_PARALLEL_ENTRIES: usize = 4096;

/// Uses bits of the hash that the tables do not.
pub(super) fn partition_of(hash: u64) -> usize {
    (hash >> 40) as usize % PARTITIONS
}

pub(super) struct Groups {
    pub layout: Layout,
    pub sample: Sample,
    pub head_rows: u64,
    /// For each total, the range of the addends met, where none was known beforehand.
    pub seen: Vec<Interval>,
    /// The tuples behind the estimate.
    pub lucky: u64,
    partitions: Vec<Partition>,
    divisors: Vec<f64>,
}

struct Partition {
    slots: HashTable<u32>,
    keys: Vec<GroupKey>,
    sums: Vec<Sums>,
    moments: Vec<f64>,
    lucky: u64,
}

/// One group's state.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    partition: &'a Partition,
    slot: usize,
}

impl<'a> Group<'a> {
    pub fn key(self) -> &'a GroupKey {
        &self.partition.keys[self.slot]
    }

    /// The sums of one total, and this group's place in them.
    pub fn sum(self, total: usize) -> (&'a Sums, usize) {
        (&self.partition.sums[total], self.slot)
    }

    pub fn moments(self, layout: &Layout) -> &'a [f64] {
        &self.partition.moments[self.slot * layout.state_len()..][..layout.state_len()]
    }
}

impl Groups {
    pub fn new(plan: &Plan, population: u64) -> Self {
        let sums: Vec<_> = empty_sums(plan, 0.0).iter().map(Sums::widened).collect();
        let partition = |_| Partition {
            slots: HashTable::new(),
            keys: Vec::new(),
            sums: sums.clone(),
            moments: Vec::new(),
            lucky: 0,
        };
        let mut groups = Self {
            layout: plan.outputs.layout(sums.len()),
            sample: Sample::of(population),
            head_rows: 0,
            seen: vec![Interval::EMPTY; sums.len()],
            lucky: 0,
            partitions: (0..PARTITIONS).map(partition).collect(),
            divisors: plan.totals.list.iter().map(|total| total.divisor).collect(),
        };
        if !plan.grouping.has_keys() {
            // Its one row is there even if no tuple is.
            let key = GroupKey::Number(0);
            groups.partitions[partition_of(key.hash_code())].slot_of(
                &key,
                key.hash_code(),
                &groups.layout,
            );
        }
        groups
    }

    pub fn len(&self) -> usize {
        self.partitions.iter().map(|partition| partition.keys.len()).sum()
    }

    pub fn list(&self) -> Vec<Group<'_>> {
        let groups = self.partitions.iter().flat_map(|partition| {
            (0..partition.keys.len()).map(move |slot| Group { partition, slot })
        });
        groups.collect()
    }

    pub fn merge(&mut self, morsels: &[Morsel], partials: &[Partial]) -> Result<()> {
        for (morsel, partial) in morsels.iter().zip(partials) {
            if morsel.is_head {
                self.head_rows += morsel.rows;
            } else {
                self.sample.add_unit(morsel.rows);
            }
            self.seen
                .iter_mut()
                .zip(&partial.seen)
                .for_each(|(seen, more)| *seen = seen.hull(*more));
        }
        let entries: usize =
            partials.iter().flat_map(|partial| &partial.entries).map(Vec::len).sum();
        let partitions_per_task = if entries < MIN_PARALLEL_ENTRIES { PARTITIONS } else { 1 };
        let partitions =
            self.partitions.par_iter_mut().enumerate().with_min_len(partitions_per_task);
        partitions.try_for_each(|(number, partition)| {
            morsels.iter().zip(partials).try_for_each(|(morsel, partial)| {
                partition.merge(
                    morsel,
                    &partial.entries[number],
                    &partial.sums,
                    &self.layout,
                    &self.divisors,
                )
            })
        })?;
        self.lucky = self.partitions.iter().map(|partition| partition.lucky).sum();
        Ok(())
    }
}

impl Partition {
    fn merge(
        &mut self,
        morsel: &Morsel,
        entries: &[Entry],
        sums: &[Sums],
        layout: &Layout,
        divisors: &[f64],
    ) -> Result<()> {
        // Finding all the slots first lets their cache misses overlap.
        let slots: Vec<usize> =
            entries.iter().map(|entry| self.slot_of(&entry.key, entry.hash, layout)).collect();
        let mut totals = Vec::new();
        for (entry, slot) in entries.iter().zip(slots) {
            totals.clear();
            for ((ours, theirs), divisor) in self.sums.iter_mut().zip(sums).zip(divisors) {
                ours.absorb(slot, theirs, entry.slot)?;
                totals.push(theirs.approximate(entry.slot) / divisor);
            }
            self.lucky += totals[Totals::TUPLES] as u64;
            let moments = &mut self.moments[slot * layout.state_len()..][..layout.state_len()];
            if morsel.is_head {
                layout.add_certain(moments, &totals);
            } else {
                layout.add_unit(moments, &totals, morsel.rows);
            }
        }
        Ok(())
    }

    fn slot_of(&mut self, key: &GroupKey, hash: u64, layout: &Layout) -> usize {
        if let Some(&slot) = self.slots.find(hash, |&slot| self.keys[slot as usize] == *key) {
            return slot as usize;
        }
        let slot = self.keys.len();
        self.keys.push(key.clone());
        self.slots.insert_unique(hash, slot as u32, |&slot| self.keys[slot as usize].hash_code());
        self.sums.iter_mut().for_each(|sums| sums.resize(slot + 1));
        self.moments.resize((slot + 1) * layout.state_len(), 0.0);
        slot
    }
}
