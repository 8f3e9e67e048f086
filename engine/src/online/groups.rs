//! The state of every group: its exact sums so far, and the moments behind its bounds.
//!
//! Morsels are merged in their scheduled order, so that floats add up the same on any threads.

use dbo_estimator::{Interval, Layout, Sample, SampledInput};
use rayon::prelude::*;

use super::directory::{Directory, PARTITIONS, partition_of};
use super::flow::Lineage;
use super::partial::{Entry, KeyList, Partial, empty_sums};
use super::schedule::{Morsel, Unit};
use crate::error::{Error, Result};
use crate::handle::Interrupt;
use crate::kernels::sums::Sums;
use crate::plan::{Plan, Totals};

/// With fewer entries than this in a wave, waking other threads costs more than merging.
const MIN_PARALLEL_ENTRIES: usize = 4096;

/// Up to this many groups, a snapshot takes a few milliseconds, and is made whenever one is wanted.
const MAX_QUICK_GROUPS: usize = 10_000;

pub(super) struct Groups {
    pub layout: Layout,
    pub sample: Sample,
    pub head_rows: u64,
    /// For each total, the range of the addends met, where none was known beforehand.
    pub seen: Vec<Interval>,
    pub partitions: Vec<Partition>,
    /// For each total, what one of its integer steps is worth.
    steps: Vec<f64>,
}

/// Some of the groups, each in a slot.
pub(super) struct Partition {
    pub directory: Directory,
    /// For each total, its sum in each slot.
    pub sums: Vec<Sums>,
    moments: Vec<f64>,
    lucky: u64,
}

impl Groups {
    pub fn new(plan: &Plan, population: u64) -> Self {
        let sums: Vec<_> = empty_sums(plan, 0.0).iter().map(Sums::widened).collect();
        let partition = |_| Partition {
            directory: Directory::new(&plan.grouping),
            sums: sums.clone(),
            moments: Vec::new(),
            lucky: 0,
        };
        let mut groups = Self {
            layout: plan.outputs.layout(sums.len()),
            sample: Sample::of(population),
            head_rows: 0,
            seen: vec![Interval::EMPTY; sums.len()],
            partitions: (0..PARTITIONS).map(partition).collect(),
            steps: plan.totals.list.iter().map(|total| total.divisor.recip()).collect(),
        };
        if !plan.grouping.has_keys() {
            // Its one row is there even if no tuple is.
            groups.partitions[partition_of(0)].slots(
                &[Entry { key: 0, slot: 0 }],
                &KeyList::default(),
                &groups.layout,
            );
        }
        groups
    }

    pub fn len(&self) -> usize {
        self.partitions.iter().map(|partition| partition.directory.len()).sum()
    }

    /// About the most that they take, with the room that growing and reporting them needs.
    pub fn bytes(&self) -> usize {
        let per_group =
            self.layout.state_len() * size_of::<f64>() + self.steps.len() * size_of::<i128>();
        2 * self
            .partitions
            .iter()
            .map(|partition| partition.directory.len() * per_group + partition.directory.bytes())
            .sum::<usize>()
    }

    pub fn are_few(&self) -> bool {
        self.len() <= MAX_QUICK_GROUPS
    }

    /// Work on a few groups is seen through, so that an interruption gets a fresh estimate of them.
    pub fn if_slow<'a>(&self, interrupt: Interrupt<'a>) -> Interrupt<'a> {
        if self.are_few() { Interrupt::NEVER } else { interrupt }
    }

    /// The tuples behind the estimate.
    pub fn lucky(&self) -> u64 {
        self.partitions.iter().map(|partition| partition.lucky).sum()
    }

    /// After an interruption the groups are unfit for any estimate.
    pub fn merge(
        &mut self,
        morsels: &[Morsel],
        partials: &[Partial],
        interrupt: Interrupt,
    ) -> Result<()> {
        for (morsel, partial) in morsels.iter().zip(partials) {
            match morsel.unit {
                Unit::Head => self.head_rows += morsel.rows,
                Unit::Morsel => self.sample.add_unit(morsel.rows),
                Unit::Row => self.sample.add_single_rows(morsel.rows),
            }
            self.note_seen(partial);
        }
        let entries: usize =
            partials.iter().flat_map(|partial| &partial.entries).map(Vec::len).sum();
        let partitions_per_task = if entries < MIN_PARALLEL_ENTRIES { PARTITIONS } else { 1 };
        let partitions =
            self.partitions.par_iter_mut().enumerate().with_min_len(partitions_per_task);
        partitions.try_for_each(|(number, partition)| {
            interrupt.check()?;
            let mut touching = morsels
                .iter()
                .zip(partials)
                .filter(|(_, partial)| !partial.entries[number].is_empty());
            touching.try_for_each(|(morsel, partial)| {
                partition.merge(morsel, partial, number, &self.layout, &self.steps)
            })
        })
    }

    /// The groups of the lucky tuples of samples with these `shares`, in the order of the lineages'
    /// rows. Each tuple has a slot of its own in its morsel.
    pub fn of_lucky_tuples(
        plan: &Plan,
        found: &[(Partial, Lineage)],
        sample_rows: u64,
        shares: &[f64],
    ) -> Result<Self> {
        let mut groups = Self::new(plan, 0);
        found.iter().for_each(|(partial, _)| groups.note_seen(partial));
        groups.partitions.par_iter_mut().enumerate().try_for_each(|(number, partition)| {
            let (mut slots, mut totals, mut rows) =
                (Vec::new(), vec![Vec::new(); groups.steps.len()], vec![Vec::new(); shares.len()]);
            for (partial, lineage) in found {
                let (more_slots, more_totals) =
                    partition.absorb(partial, number, &groups.layout, &groups.steps)?;
                slots.extend(more_slots);
                totals.iter_mut().zip(more_totals).for_each(|(totals, more)| totals.extend(more));
                for (rows, of_slots) in rows.iter_mut().zip(&lineage.rows) {
                    rows.extend(
                        partial.entries[number].iter().map(|entry| of_slots[entry.slot as usize]),
                    );
                }
            }
            let inputs: Vec<_> = shares
                .iter()
                .zip(&rows)
                .map(|(&share, rows)| SampledInput { share, sample_rows, rows })
                .collect();
            groups.layout.add_lucky_tuples(&mut partition.moments, &slots, &totals, &inputs);
            Ok::<_, Error>(())
        })?;
        Ok(groups)
    }

    fn note_seen(&mut self, partial: &Partial) {
        self.seen.iter_mut().zip(&partial.seen).for_each(|(seen, more)| *seen = seen.hull(*more));
    }
}

impl Partition {
    pub fn moments(&self, slot: usize, layout: &Layout) -> &[f64] {
        &self.moments[slot * layout.state_len()..][..layout.state_len()]
    }

    fn merge(
        &mut self,
        morsel: &Morsel,
        partial: &Partial,
        number: usize,
        layout: &Layout,
        steps: &[f64],
    ) -> Result<()> {
        let (slots, totals) = self.absorb(partial, number, layout, steps)?;
        match morsel.unit {
            Unit::Head => layout.add_certain(&mut self.moments, &slots, &totals),
            Unit::Morsel => layout.add_units(&mut self.moments, &slots, &totals, morsel.rows),
            Unit::Row => layout.add_units(&mut self.moments, &slots, &totals, 1),
        }
        Ok(())
    }

    /// Adds to the exact sums, and gives each entry's slot and, for each total, its value.
    fn absorb(
        &mut self,
        partial: &Partial,
        number: usize,
        layout: &Layout,
        steps: &[f64],
    ) -> Result<(Vec<u32>, Vec<Vec<f64>>)> {
        let entries = &partial.entries[number];
        let slots = self.slots(entries, &partial.bytes, layout);
        let sources: Vec<u32> = entries.iter().map(|entry| entry.slot).collect();
        let mut totals = Vec::with_capacity(steps.len());
        for ((ours, theirs), &step) in self.sums.iter_mut().zip(&partial.sums).zip(steps) {
            totals.push(ours.absorb(&slots, theirs, &sources, step)?);
        }
        self.lucky += totals[Totals::TUPLES].iter().map(|&tuples| tuples as u64).sum::<u64>();
        Ok((slots, totals))
    }

    fn slots(&mut self, entries: &[Entry], bytes: &KeyList, layout: &Layout) -> Vec<u32> {
        let slots = self.directory.slots(entries, bytes);
        self.sums.iter_mut().for_each(|sums| sums.resize(self.directory.len()));
        self.moments.resize(self.directory.len() * layout.state_len(), 0.0);
        slots
    }
}
