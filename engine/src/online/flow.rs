//! Pushing vectors of tuples through the joins, to the aggregate or to the next level.

use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use dbo_storage::{Index, Matches};

use super::join_table::JoinTable;
use super::levels::Partitioner;
use super::partial::Aggregator;
use crate::error::Result;
use crate::expr::{Inputs, NO_ROW, Survivors, Tuples};
use crate::handle::Interrupt;
use crate::kernels::mask;
use crate::plan::Plan;

#[derive(Clone, Copy)]
pub(super) enum Lookup<'a> {
    Index(&'a Index),
    Table(&'a JoinTable),
    /// Some rows of the input, which have passed its filter.
    Sample(&'a JoinTable),
}

impl Lookup<'_> {
    pub fn max_fan_out(self) -> u64 {
        match self {
            Self::Index(index) => index.max_fan_out(),
            Self::Table(table) | Self::Sample(table) => table.max_fan_out(),
        }
    }
}

/// Where tuples end up.
pub(super) enum Sink<'a, 'b> {
    Totals(&'a mut Aggregator<'b>),
    Lucky(&'a mut Aggregator<'b>, &'a mut Tracer<'b>),
    /// They go no further than the join with this number.
    Partitions(usize, &'a mut Partitioner<'b>),
}

/// The tuples for which an outer join has found no row so far.
pub(super) struct Unmatched<'a> {
    pub mask: &'a mut [u8],
    /// Whether no more rows will be offered to them.
    pub is_final: bool,
}

/// Where the lucky tuples of a morsel came from.
pub(super) struct Lineage {
    /// For the streamed input and then each sampled one, the row of each tuple.
    pub rows: Vec<Vec<u32>>,
    /// For each join, the keys that were sought in a sample, whether or not they were found.
    pub sought: Vec<Vec<i64>>,
}

pub(super) struct Tracer<'a> {
    inputs: Vec<usize>,
    pub lineage: Lineage,
    /// The entries that the lineages of all morsels may still take.
    budget: &'a AtomicIsize,
}

impl<'a> Tracer<'a> {
    pub fn new(inputs: Vec<usize>, joins: usize, budget: &'a AtomicIsize) -> Self {
        let lineage =
            Lineage { rows: vec![Vec::new(); inputs.len()], sought: vec![Vec::new(); joins] };
        Self { inputs, lineage, budget }
    }

    fn note_found(&mut self, tuples: &Tuples) {
        self.lineage
            .rows
            .iter_mut()
            .zip(&self.inputs)
            .for_each(|(rows, &input)| rows.extend(tuples.row_list(input)));
        self.budget.fetch_sub((tuples.len() * self.inputs.len()) as isize, Relaxed);
    }

    fn note_sought(&mut self, join: usize, keys: &[i64]) {
        self.lineage.sought[join].extend_from_slice(keys);
        self.budget.fetch_sub(keys.len() as isize, Relaxed);
    }
}

pub(super) struct Flow<'a, 'b, 'c> {
    pub plan: &'a Plan,
    pub lookups: &'a [Lookup<'a>],
    pub sink: &'a mut Sink<'b, 'c>,
    pub interrupt: Interrupt<'a>,
}

impl Flow<'_, '_, '_> {
    /// Takes tuples that have passed so many joins.
    pub fn push(&mut self, joins_done: usize, survivors: Survivors) -> Result<()> {
        self.interrupt.check()?;
        match (self.plan.joins.steps.get(joins_done), &mut *self.sink) {
            _ if survivors.tuples.is_empty() => Ok(()),
            (_, Sink::Lucky(_, tracer)) if tracer.budget.load(Relaxed) < 0 => Ok(()),
            (_, Sink::Partitions(join, partitioner)) if *join == joins_done => {
                partitioner.add(&survivors.selected())
            }
            (Some(step), _) => {
                let tuples = survivors.selected();
                // Only an outer join keeps track.
                let is_outer = self.plan.inputs.list[step.input].is_optional;
                let mask = &mut vec![1; if is_outer { tuples.len() } else { 0 }];
                self.join_any(joins_done, tuples, Unmatched { mask, is_final: true })
            }
            (None, Sink::Totals(aggregator)) => aggregator.add(survivors),
            (None, Sink::Lucky(aggregator, tracer)) => {
                tracer.note_found(&survivors.tuples);
                aggregator.add(survivors)
            }
            (None, Sink::Partitions(..)) => unreachable!("a partitioned join is one of the joins"),
        }
    }

    fn pass_on(&mut self, step: usize, tuples: Tuples) -> Result<()> {
        self.push(step + 1, self.plan.joins.steps[step].after.apply(tuples)?.into())
    }

    /// Hands `emit` each tuple with each row that it matches.
    fn join(
        &mut self,
        number: usize,
        tuples: &Tuples,
        mut emit: impl FnMut(&mut Self, Tuples) -> Result<()>,
    ) -> Result<()> {
        let (joins, lookup) = (&self.plan.joins, self.lookups[number]);
        let step = &joins.steps[number];
        let (keys, positions) = step.probe.words(tuples)?.present();
        if let (Lookup::Sample(_), Sink::Lucky(_, tracer)) = (lookup, &mut *self.sink) {
            tracer.note_sought(number, &keys);
        }
        let on_matches = |Matches { probes, rows }| {
            let extended = match &positions {
                Some(positions) => tuples.take(&mask::gather(positions, &probes)),
                None if probes.len() == tuples.len() && lookup.max_fan_out() == 1 => tuples.clone(),
                None => tuples.take(&probes),
            };
            let mut candidates = extended.joined(step.input, rows);
            if !matches!(lookup, Lookup::Sample(_)) {
                candidates = joins.filters[step.input].apply(candidates)?;
            }
            emit(self, step.residual.apply(candidates)?)
        };
        match lookup {
            Lookup::Index(index) => index.probe(&keys, on_matches),
            Lookup::Table(table) | Lookup::Sample(table) => table.probe(&keys, on_matches),
        }
    }

    /// Joins the tuples to an input, of which the lookup may hold just one block.
    pub fn join_any(&mut self, number: usize, tuples: Tuples, unmatched: Unmatched) -> Result<()> {
        let input = self.plan.joins.steps[number].input;
        if !self.plan.inputs.list[input].is_optional {
            return self.join(number, &tuples, |flow, tuples| flow.pass_on(number, tuples));
        }
        // Each tuple carries its own position through the filters, as the row of a made-up input.
        let tag = Inputs::MAX_LEN + input;
        let positions = (0..tuples.len() as u32).collect();
        let tuples = tuples.joined(tag, positions);
        self.join(number, &tuples, |flow, matched| {
            matched
                .row_list(tag)
                .into_iter()
                .for_each(|position| unmatched.mask[position as usize] = 0);
            flow.pass_on(number, matched)
        })?;
        if !unmatched.is_final {
            return Ok(());
        }
        let unmatched = tuples.keep(unmatched.mask);
        let missing = vec![NO_ROW; unmatched.len()];
        self.pass_on(number, unmatched.joined(input, missing))
    }
}
