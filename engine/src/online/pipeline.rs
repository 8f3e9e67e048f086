//! Pushing one morsel through the filters and joins.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use dbo_storage::{Index, Matches};

use super::join_table::JoinTable;
use super::partial::{Aggregator, Partial};
use super::schedule::{MAX_MORSEL_ROWS, Morsel};
use crate::error::Result;
use crate::expr::{Inputs, NO_ROW, Survivors, Tuples};
use crate::handle::Interrupt;
use crate::kernels::mask;
use crate::plan::{JoinStep, Plan};

/// What the joins of a plan look their keys up in.
pub(super) struct Pipeline {
    sources: Vec<Source>,
}

enum Source {
    Index(Arc<Index>),
    Table(JoinTable),
    /// Some rows of an input that is still sampled, which have passed its filter.
    Sample(JoinTable),
}

impl Source {
    fn max_fan_out(&self) -> u64 {
        match self {
            Self::Index(index) => index.max_fan_out(),
            Self::Table(table) | Self::Sample(table) => table.max_fan_out(),
        }
    }
}

/// Where the tuples of a morsel came from, if inputs besides the streamed one are sampled.
#[derive(Default)]
pub(super) struct Lineage {
    /// For the streamed input and then each sampled one, the row of each tuple.
    pub rows: Vec<Vec<u32>>,
    /// For each join, the keys that were sought in a sample, whether or not they were found.
    pub sought: Vec<Vec<i64>>,
}

impl Pipeline {
    /// A pipeline with indexes, and for the other inputs empty samples.
    pub fn new(plan: &Plan) -> Self {
        let source = |step: &JoinStep| {
            step.index.clone().map_or(Source::Sample(JoinTable::default()), Source::Index)
        };
        Self { sources: plan.joins.steps.iter().map(source).collect() }
    }

    /// The joins whose inputs are not whole yet.
    pub fn sampled_steps(&self) -> impl Iterator<Item = usize> {
        (0..self.sources.len()).filter(|&step| matches!(self.sources[step], Source::Sample(_)))
    }

    /// Reads these rows of a join's input, in the place of its earlier sample.
    pub fn sample(
        &mut self,
        plan: &Plan,
        step: usize,
        rows: &[Range<u32>],
        interrupt: Interrupt,
    ) -> Result<()> {
        let JoinStep { input, build, .. } = &plan.joins.steps[step];
        self.sources[step] = Source::Sample(JoinTable::build(
            *input,
            rows,
            &plan.joins.filters[*input],
            build,
            interrupt,
        )?);
        Ok(())
    }

    /// Reads a join's input whole into a hash table, which takes over its filter.
    pub fn complete(&mut self, plan: &mut Plan, step: usize, interrupt: Interrupt) -> Result<()> {
        plan.joins.sieve_before_hashing(step, interrupt)?;
        let JoinStep { input, build, .. } = &plan.joins.steps[step];
        let (filter, rows) = (
            std::mem::take(&mut plan.joins.filters[*input]),
            0..plan.inputs.list[*input].table.rows(),
        );
        self.sources[step] =
            Source::Table(JoinTable::build(*input, &[rows], &filter, build, interrupt)?);
        Ok(())
    }

    /// No streamed row becomes more tuples than this.
    pub fn max_fan_out(&self, plan: &Plan) -> f64 {
        self.max_fan_out_from(0, plan)
    }

    /// No tuple that reaches the join `step` becomes more tuples than this.
    pub fn max_fan_out_from(&self, step: usize, plan: &Plan) -> f64 {
        let multiplying = self
            .sources
            .iter()
            .zip(&plan.joins.steps)
            .skip(step)
            .filter(|(_, step)| !step.is_unique);
        multiplying.map(|(source, _)| source.max_fan_out().max(1) as f64).product()
    }

    /// A lineage, which has an entry for each tuple, spends from `budget`. Once that is gone the
    /// morsel is left unfinished.
    pub fn run(
        &self,
        plan: &Plan,
        morsel: &Morsel,
        budget: &AtomicIsize,
        interrupt: Interrupt,
    ) -> Result<(Partial, Lineage)> {
        let aggregator =
            Aggregator::new(plan, morsel, MAX_MORSEL_ROWS as f64 * self.max_fan_out(plan));
        let streamed = plan.joins.streamed;
        let mut traced: Vec<usize> =
            self.sampled_steps().map(|step| plan.joins.steps[step].input).collect();
        let mut lineage = Lineage::default();
        if !traced.is_empty() {
            traced.insert(0, streamed);
            lineage = Lineage {
                rows: vec![Vec::new(); traced.len()],
                sought: vec![Vec::new(); self.sources.len()],
            };
        }
        let mut flow =
            Flow { plan, sources: &self.sources, aggregator, traced, lineage, budget, interrupt };
        plan.joins.filters[streamed]
            .scan(streamed, &morsel.stretches, |survivors| flow.push(0, survivors))?;
        Ok((flow.aggregator.finish(), flow.lineage))
    }
}

struct Flow<'a> {
    plan: &'a Plan,
    sources: &'a [Source],
    aggregator: Aggregator<'a>,
    /// The inputs of the lineage.
    traced: Vec<usize>,
    lineage: Lineage,
    budget: &'a AtomicIsize,
    interrupt: Interrupt<'a>,
}

impl Flow<'_> {
    /// Takes tuples that have passed so many joins.
    fn push(&mut self, joins_done: usize, survivors: Survivors) -> Result<()> {
        self.interrupt.check()?;
        match self.plan.joins.steps.get(joins_done) {
            _ if survivors.tuples.is_empty() => Ok(()),
            _ if !self.traced.is_empty() && self.budget.load(Relaxed) < 0 => Ok(()),
            None => {
                for (rows, &input) in self.lineage.rows.iter_mut().zip(&self.traced) {
                    rows.extend(survivors.tuples.row_list(input));
                    self.budget.fetch_sub(survivors.tuples.len() as isize, Relaxed);
                }
                self.aggregator.add(survivors)
            }
            Some(step) if self.plan.inputs.list[step.input].is_optional => {
                self.outer_join(joins_done, survivors.selected())
            }
            Some(_) => self.join(joins_done, &survivors.selected(), |flow, tuples| {
                flow.pass_on(joins_done, tuples)
            }),
        }
    }

    fn pass_on(&mut self, step: usize, tuples: Tuples) -> Result<()> {
        let tuples = self.plan.joins.steps[step].after.apply(tuples)?;
        self.push(step + 1, Survivors { tuples, mask: None })
    }

    /// Hands `emit` each tuple with each row that it matches.
    fn join(
        &mut self,
        number: usize,
        tuples: &Tuples,
        mut emit: impl FnMut(&mut Self, Tuples) -> Result<()>,
    ) -> Result<()> {
        let (joins, source) = (&self.plan.joins, &self.sources[number]);
        let step = &joins.steps[number];
        let (keys, positions) = step.probe.words(tuples)?.present();
        let is_sample = matches!(source, Source::Sample(_));
        if is_sample {
            self.lineage.sought[number].extend_from_slice(&keys);
            self.budget.fetch_sub(keys.len() as isize, Relaxed);
        }
        let on_matches = |Matches { probes, rows }| {
            let extended = match &positions {
                Some(positions) => tuples.take(&mask::gather(positions, &probes)),
                None if probes.len() == tuples.len() && source.max_fan_out() == 1 => tuples.clone(),
                None => tuples.take(&probes),
            };
            let mut candidates = extended.joined(step.input, rows);
            if !is_sample {
                candidates = joins.filters[step.input].apply(candidates)?;
            }
            emit(self, step.residual.apply(candidates)?)
        };
        match source {
            Source::Index(index) => index.probe(&keys, on_matches),
            Source::Table(table) | Source::Sample(table) => table.probe(&keys, on_matches),
        }
    }

    fn outer_join(&mut self, number: usize, tuples: Tuples) -> Result<()> {
        let input = self.plan.joins.steps[number].input;
        // Each tuple carries its own position through the filters, as the row of a made-up input.
        let (tag, mut is_unmatched) = (Inputs::MAX_LEN + input, vec![1; tuples.len()]);
        let positions = (0..tuples.len() as u32).collect();
        let tuples = tuples.joined(tag, positions);
        self.join(number, &tuples, |flow, matched| {
            matched
                .row_list(tag)
                .into_iter()
                .for_each(|position| is_unmatched[position as usize] = 0);
            flow.pass_on(number, matched)
        })?;
        let unmatched = tuples.keep(&is_unmatched);
        let missing = vec![NO_ROW; unmatched.len()];
        self.pass_on(number, unmatched.joined(input, missing))
    }
}
