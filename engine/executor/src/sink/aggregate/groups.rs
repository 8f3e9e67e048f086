//! The state of every group: its exact sums so far, and the moments behind its bounds.
//!
//! Morsels are merged in their scheduled order, so that floats add up the same on any threads.

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_estimator::{Interval, Layout, Sample, SampledInput, Sampling, Step, TupleRange};
use dbo_kernels::group_table::KeyList;
use dbo_kernels::sums::Sums;
use rayon::prelude::*;

use super::directory::{Directory, PARTITIONS, partition_of};
use super::order_statistics::{Draw, OrderAccumulator};
use super::partial::{Entry, Partial, empty_sums};
use crate::grouping::MAX_QUICK_GROUPS;
use crate::levelwise::Lineage;
use crate::plan::Totals;
use crate::sink::aggregate::Aggregation;
use crate::source::{Morsel, Unit};

/// With fewer entries than this in a wave, waking other threads costs more than merging.
const MIN_PARALLEL_ENTRIES: usize = 4096;

/// All the groups of an aggregation, partitioned by key so that threads can merge into them at
/// once.
pub(crate) struct Groups {
    pub layout: Layout,
    /// The estimation steps so far, of which the last is under way.
    steps: Vec<Step>,
    /// The head rows that the last phase has read.
    pub head_rows: u64,
    /// For each total, the range of the addends met, where none was known beforehand.
    pub seen: Vec<Interval>,
    /// For each total, what one tuple can add to it.
    pub ranges: Vec<TupleRange>,
    pub partitions: Vec<Partition>,
    /// For each total, what 1 in its sums is worth.
    scales: Vec<f64>,
    keeps_moments: bool,
}

/// Some of the groups, each in a slot.
pub(crate) struct Partition {
    pub directory: Directory,
    /// For each total, its sum in each slot. Only the last phase adds to these.
    pub sums: Vec<Sums>,
    pub order_statistics: Vec<OrderAccumulator>,
    /// For each step, the moments of the slots that it has met.
    pub moments: Vec<Vec<f64>>,
    /// For each step, the number of tuples that it has found.
    lucky: Vec<u64>,
}

/// How a round samples one input.
#[derive(Clone, Copy)]
pub(crate) struct Design {
    /// The probability that a given unit is in the round's slice.
    pub share: f64,
    /// The number of units in a slice, if that is fixed beforehand.
    pub slice_units: Option<u64>,
}

impl Groups {
    pub fn new(aggregation: &Aggregation) -> Self {
        let sums: Vec<_> = empty_sums(aggregation, 0.0).iter().map(Sums::widened).collect();
        let partition = |number| Partition {
            directory: Directory::new(&aggregation.grouping, number),
            sums: sums.clone(),
            order_statistics: aggregation
                .totals
                .order_statistics
                .iter()
                .map(|statistic| OrderAccumulator::new(statistic, false))
                .collect(),
            moments: Vec::new(),
            lucky: Vec::new(),
        };
        Self {
            layout: aggregation.outputs.layout(sums.len()),
            steps: Vec::new(),
            head_rows: 0,
            seen: vec![Interval::EMPTY; sums.len()],
            partitions: (0..PARTITIONS).map(partition).collect(),
            scales: aggregation.totals.list.iter().map(|total| total.divisor.recip()).collect(),
            ranges: aggregation.totals.list.iter().map(|total| total.range).collect(),
            keeps_moments: true,
        }
    }

    /// Makes the groups with which a query starts: the grand total if it has one, as that has a row
    /// even without tuples.
    pub fn with_grand_total(aggregation: &Aggregation) -> Result<Self> {
        let mut groups = Self::new(aggregation);
        if let Some((key, bytes)) = aggregation.grouping.grand_total()? {
            let mut list = KeyList::default();
            list.push(&bytes);
            groups.partitions[partition_of(key)].slots(&[Entry { key, slot: 0 }], &list, 0);
        }
        Ok(groups)
    }

    /// Begins a new step, with empty moments.
    pub fn begin(&mut self, step: Step) {
        self.steps.push(step);
        for partition in &mut self.partitions {
            partition.moments.push(Vec::new());
            partition.lucky.push(0);
        }
    }

    pub fn drop_all_but_last_step(&mut self) {
        let earlier = ..self.steps.len() - 1;
        self.steps.drain(earlier);
        for partition in &mut self.partitions {
            partition.moments.drain(earlier);
            partition.lucky.drain(earlier);
        }
    }

    /// Frees the moments. From now on only the exact sums are kept.
    pub fn give_up_estimates(&mut self) {
        self.keeps_moments = false;
        self.partitions
            .iter_mut()
            .flat_map(|partition| &mut partition.moments)
            .for_each(|moments| *moments = Vec::new());
    }

    pub fn has_given_up_estimates(&self) -> bool {
        !self.keeps_moments
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Whether the last step has all the weight in the combined estimate.
    pub fn rests_on_last_step(&self) -> bool {
        Step::weights(&self.steps).last() == Some(&1.0)
    }

    /// What the last phase has read.
    pub fn sample(&self) -> &Sample {
        match self.steps.last() {
            Some(Step { sampling: Sampling::Units(sample), .. }) => sample,
            _ => unreachable!("a stream begins a step of units"),
        }
    }

    pub fn len(&self) -> usize {
        self.partitions.iter().map(|partition| partition.directory.len()).sum()
    }

    /// About the most memory that the groups take, with the room that growing and reporting them
    /// needs.
    pub fn bytes(&self) -> usize {
        let of_partition = |partition: &Partition| {
            let moments: usize =
                partition.moments.iter().map(|moments| size_of_val(&moments[..])).sum();
            moments
                + partition.order_statistics.iter().map(OrderAccumulator::bytes).sum::<usize>()
                + partition.directory.len() * self.scales.len() * size_of::<i128>()
                + partition.directory.bytes()
        };
        2 * self.partitions.iter().map(of_partition).sum::<usize>()
    }

    /// Whether there are few enough groups for work on all of them to be quick.
    pub fn are_few(&self) -> bool {
        self.len() <= MAX_QUICK_GROUPS
    }

    /// Gives `interrupt` only if there are many groups. Work on a few is always finished, so that
    /// an interrupted query gets a fresh estimate.
    pub fn if_slow<'a>(&self, interrupt: Interrupt<'a>) -> Interrupt<'a> {
        if self.are_few() { Interrupt::NEVER } else { interrupt }
    }

    /// The tuples that a step has found.
    pub fn found_tuples(&self, step: usize) -> u64 {
        self.partitions.iter().map(|partition| partition.lucky[step]).sum()
    }

    /// Adds the partials of a wave to the sums and the moments. If this is interrupted, the groups
    /// are unfit for any estimate.
    pub fn merge(
        &mut self,
        aggregation: &Aggregation,
        morsels: &[Morsel],
        partials: &[Partial],
        is_groupwise: bool,
        interrupt: Interrupt,
    ) -> Result<()> {
        let Some(Step { sampling: Sampling::Units(sample), level, max_fan_out, .. }) =
            self.steps.last_mut()
        else {
            unreachable!("a stream begins a step of units")
        };
        let sampled = if *level == 1 && *max_fan_out == 1.0 { Draw::Simple } else { Draw::Other };
        for morsel in morsels {
            match morsel.unit {
                Unit::Head => self.head_rows += morsel.rows,
                Unit::Morsel => sample.add_unit(morsel.rows),
                Unit::Row => sample.add_single_rows(morsel.rows),
            }
        }
        // Head groups were chosen for being unlike the rest, so they say nothing of unseen addends.
        let typical = morsels
            .iter()
            .zip(partials)
            .filter(|(morsel, _)| morsel.unit != Unit::Head || !is_groupwise);
        typical.for_each(|(_, partial)| self.note_seen(partial));
        let entries: usize =
            partials.iter().flat_map(|partial| &partial.entries).map(Vec::len).sum();
        let partitions_per_task = if entries < MIN_PARALLEL_ENTRIES { PARTITIONS } else { 1 };
        let partitions =
            self.partitions.par_iter_mut().enumerate().with_min_len(partitions_per_task);
        let layout = &self.layout;
        let state_len = if self.keeps_moments { layout.state_len() } else { 0 };
        partitions.try_for_each(|(number, partition)| {
            interrupt.check()?;
            let touching = morsels
                .iter()
                .zip(partials)
                .filter(|(_, partial)| !partial.entries[number].is_empty());
            for (morsel, partial) in touching {
                let (slots, totals) = partition.absorb(partial, number, state_len, &self.scales)?;
                partition.absorb_order_statistics(
                    aggregation,
                    partial,
                    number,
                    &slots,
                    if morsel.unit == Unit::Head { Draw::Certain } else { sampled },
                );
                let moments = partition.count(&totals);
                match morsel.unit {
                    _ if !self.keeps_moments => {}
                    Unit::Head => layout.add_certain(moments, &slots, &totals),
                    Unit::Morsel => layout.add_units(moments, &slots, &totals, morsel.rows),
                    Unit::Row => layout.add_units(moments, &slots, &totals, 1),
                }
            }
            Ok(())
        })
    }

    /// Adds to the exact sums of groups that have no steps.
    pub fn merge_exactly(&mut self, aggregation: &Aggregation, partial: &Partial) -> Result<()> {
        let mut partitions = self.partitions.iter_mut().enumerate();
        partitions.try_for_each(|(number, partition)| {
            partition.absorb(partial, number, 0, &self.scales).map(|(slots, _)| {
                partition.absorb_order_statistics(aggregation, partial, number, &slots, Draw::Other)
            })
        })
    }

    /// Forgets the values that cannot be a quantile. The tuples so far must be a simple random
    /// sample.
    pub fn prune_quantiles(&mut self, aggregation: &Aggregation) {
        for partition in &mut self.partitions {
            partition
                .order_statistics
                .iter_mut()
                .zip(&aggregation.totals.order_statistics)
                .for_each(|(own, statistic)| own.prune(statistic));
        }
    }

    /// Adds the lucky tuples of a round, each of which has a slot of its own in its partial. The
    /// `designs` are in the order of the lineages' units.
    pub fn add_round(
        &mut self,
        aggregation: &Aggregation,
        found: &[(Partial, Lineage)],
        designs: &[Design],
        max_fan_out: f64,
    ) {
        let Some(Step { sampling: Sampling::Lucky { rounds, .. }, max_fan_out: largest, .. }) =
            self.steps.last_mut()
        else {
            unreachable!("a search begins a step of lucky tuples")
        };
        *rounds += 1;
        *largest = largest.max(max_fan_out);
        let round = *rounds;
        found.iter().for_each(|(partial, _)| self.note_seen(partial));
        self.partitions.par_iter_mut().enumerate().for_each(|(number, partition)| {
            let mut slots = Vec::new();
            let mut totals = vec![Vec::new(); self.scales.len()];
            let mut units = vec![Vec::new(); designs.len()];
            for (partial, lineage) in found {
                let entries = &partial.entries[number];
                let sources = || entries.iter().map(|entry| entry.slot as usize);
                let own_slots =
                    partition.slots(entries, &partial.bytes, self.layout.lucky_state_len());
                partition.absorb_order_statistics(
                    aggregation,
                    partial,
                    number,
                    &own_slots,
                    Draw::Lucky,
                );
                slots.extend(own_slots);
                for ((totals, sums), scale) in
                    totals.iter_mut().zip(&partial.sums).zip(&self.scales)
                {
                    totals.extend(sources().map(|source| sums.approximate(source) * scale));
                }
                for (units, of_slots) in units.iter_mut().zip(&lineage.units) {
                    units.extend(sources().map(|source| of_slots[source]));
                }
            }
            let inputs: Vec<_> = designs
                .iter()
                .zip(&units)
                .map(|(&Design { share, slice_units }, units)| SampledInput {
                    share,
                    slice_units,
                    units,
                })
                .collect();
            self.layout.add_round(partition.count(&totals), round, &slots, totals, &inputs);
        });
    }

    fn note_seen(&mut self, partial: &Partial) {
        self.seen.iter_mut().zip(&partial.seen).for_each(|(seen, more)| *seen = seen.hull(*more));
    }
}

impl Partition {
    /// Merges the order statistics of a partial's entries for partition `number` into these
    /// `slots`.
    fn absorb_order_statistics(
        &mut self,
        aggregation: &Aggregation,
        partial: &Partial,
        number: usize,
        slots: &[u32],
        draw: Draw,
    ) {
        for ((own, theirs), statistic) in self
            .order_statistics
            .iter_mut()
            .zip(&partial.order_statistics)
            .zip(&aggregation.totals.order_statistics)
        {
            let sources: Vec<u32> =
                partial.entries[number].iter().map(|entry| entry.slot).collect();
            own.absorb(statistic, slots, (theirs, number), &sources, draw);
        }
    }

    /// Counts the tuples behind `totals` for the step under way, and gives its moments.
    fn count(&mut self, totals: &[Vec<f64>]) -> &mut [f64] {
        let step = self.lucky.len() - 1;
        self.lucky[step] += totals[Totals::TUPLES].iter().map(|&tuples| tuples as u64).sum::<u64>();
        &mut self.moments[step]
    }

    /// Adds to the exact sums, and gives each entry's slot and, for each total, its value.
    fn absorb(
        &mut self,
        partial: &Partial,
        number: usize,
        state_len: usize,
        scales: &[f64],
    ) -> Result<(Vec<u32>, Vec<Vec<f64>>)> {
        let entries = &partial.entries[number];
        let slots = self.slots(entries, &partial.bytes, state_len);
        let sources: Vec<u32> = entries.iter().map(|entry| entry.slot).collect();
        let mut totals = Vec::with_capacity(scales.len());
        for ((ours, theirs), &scale) in self.sums.iter_mut().zip(&partial.sums).zip(scales) {
            totals.push(ours.absorb(&slots, theirs, &sources, scale)?);
        }
        Ok((slots, totals))
    }

    /// The slot of each entry's group. New groups get empty sums, accumulators and moments.
    fn slots(&mut self, entries: &[Entry], bytes: &KeyList, state_len: usize) -> Vec<u32> {
        let slots = self.directory.slots(entries, bytes);
        self.sums.iter_mut().for_each(|sums| sums.resize(self.directory.len()));
        self.order_statistics
            .iter_mut()
            .for_each(|accumulators| accumulators.resize(self.directory.len()));
        self.moments
            .last_mut()
            .into_iter()
            .for_each(|moments| moments.resize(self.directory.len() * state_len, 0.0));
        slots
    }
}
