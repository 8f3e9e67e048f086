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

pub(crate) struct Groups {
    pub layout: Layout,
    /// The last is under way.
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
    /// For each step, the moments of the slots that it has met, and the number of its tuples.
    pub moments: Vec<Vec<f64>>,
    lucky: Vec<u64>,
}

/// How a round samples one input.
#[derive(Clone, Copy)]
pub(crate) struct Design {
    pub share: f64,
    pub slice_units: Option<u64>,
}

impl Groups {
    pub fn new(plan: &Aggregation) -> Self {
        let sums: Vec<_> = empty_sums(plan, 0.0).iter().map(Sums::widened).collect();
        let partition = |number| Partition {
            directory: Directory::new(&plan.grouping, number),
            sums: sums.clone(),
            order_statistics: plan
                .totals
                .order_statistics
                .iter()
                .map(|statistic| OrderAccumulator::new(statistic, false))
                .collect(),
            moments: Vec::new(),
            lucky: Vec::new(),
        };
        Self {
            layout: plan.outputs.layout(sums.len()),
            steps: Vec::new(),
            head_rows: 0,
            seen: vec![Interval::EMPTY; sums.len()],
            partitions: (0..PARTITIONS).map(partition).collect(),
            scales: plan.totals.list.iter().map(|total| total.divisor.recip()).collect(),
            ranges: plan.totals.list.iter().map(|total| total.range).collect(),
            keeps_moments: true,
        }
    }

    /// As at the start of a query.
    pub fn with_grand_total(plan: &Aggregation) -> Result<Self> {
        let mut groups = Self::new(plan);
        if let Some((key, bytes)) = plan.grouping.grand_total()? {
            let mut list = KeyList::default();
            list.push(&bytes);
            groups.partitions[partition_of(key)].slots(&[Entry { key, slot: 0 }], &list, 0);
        }
        Ok(groups)
    }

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

    /// From now on only the exact sums are kept.
    pub fn give_up_estimates(&mut self) {
        self.keeps_moments = false;
        self.partitions
            .iter_mut()
            .flat_map(|partition| &mut partition.moments)
            .for_each(|moments| *moments = Vec::new());
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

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

    /// About the most that they take, with the room that growing and reporting them needs.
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

    pub fn are_few(&self) -> bool {
        self.len() <= MAX_QUICK_GROUPS
    }

    /// Work on a few groups is seen through, so that an interruption gets a fresh estimate of them.
    pub fn if_slow<'a>(&self, interrupt: Interrupt<'a>) -> Interrupt<'a> {
        if self.are_few() { Interrupt::NEVER } else { interrupt }
    }

    /// The tuples that a step has found.
    pub fn lucky(&self, step: usize) -> u64 {
        self.partitions.iter().map(|partition| partition.lucky[step]).sum()
    }

    /// After an interruption the groups are unfit for any estimate.
    pub fn merge(
        &mut self,
        plan: &Aggregation,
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
        // Head groups were picked for being unlike those that are still unseen.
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
        let (layout, state_len) =
            (&self.layout, if self.keeps_moments { self.layout.state_len() } else { 0 });
        partitions.try_for_each(|(number, partition)| {
            interrupt.check()?;
            let touching = morsels
                .iter()
                .zip(partials)
                .filter(|(_, partial)| !partial.entries[number].is_empty());
            for (morsel, partial) in touching {
                let (slots, totals) = partition.absorb(partial, number, state_len, &self.scales)?;
                partition.statistic(
                    plan,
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
    pub fn merge_exactly(&mut self, plan: &Aggregation, partial: &Partial) -> Result<()> {
        let mut partitions = self.partitions.iter_mut().enumerate();
        partitions.try_for_each(|(number, partition)| {
            partition
                .absorb(partial, number, 0, &self.scales)
                .map(|(slots, _)| partition.statistic(plan, partial, number, &slots, Draw::Other))
        })
    }

    /// Forgets the values that cannot be a quantile. The tuples so far must be a simple random sample.
    pub fn prune_quantiles(&mut self, plan: &Aggregation) {
        for partition in &mut self.partitions {
            partition
                .order_statistics
                .iter_mut()
                .zip(&plan.totals.order_statistics)
                .for_each(|(own, statistic)| own.prune(statistic));
        }
    }

    /// Adds the lucky tuples of a round, each of which has a slot of its own in its partial. The
    /// `designs` are in the order of the lineages' units.
    pub fn add_round(
        &mut self,
        plan: &Aggregation,
        found: &[(Partial, Lineage)],
        designs: &[Design],
        max_fan_out: f64,
    ) {
        let Some(Step { sampling: Sampling::Lucky { rounds, .. }, max_fan_out: largest, .. }) =
            self.steps.last_mut()
        else {
            unreachable!("a search begins a step of lucky tuples")
        };
        (*rounds, *largest) = (*rounds + 1, largest.max(max_fan_out));
        let round = *rounds;
        found.iter().for_each(|(partial, _)| self.note_seen(partial));
        self.partitions.par_iter_mut().enumerate().for_each(|(number, partition)| {
            let (mut slots, mut totals, mut units) =
                (Vec::new(), vec![Vec::new(); self.scales.len()], vec![Vec::new(); designs.len()]);
            for (partial, lineage) in found {
                let entries = &partial.entries[number];
                let sources = || entries.iter().map(|entry| entry.slot as usize);
                let own_slots =
                    partition.slots(entries, &partial.bytes, self.layout.lucky_state_len());
                partition.statistic(plan, partial, number, &own_slots, Draw::Lucky);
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
    /// Takes in what a partial has picked for its entries, which have these `slots`.
    fn statistic(
        &mut self,
        plan: &Aggregation,
        partial: &Partial,
        number: usize,
        slots: &[u32],
        draw: Draw,
    ) {
        for ((own, theirs), statistic) in self
            .order_statistics
            .iter_mut()
            .zip(&partial.order_statistics)
            .zip(&plan.totals.order_statistics)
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
