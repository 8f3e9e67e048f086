//! Pushing one morsel through the filters and joins.

use std::sync::Arc;

use dbo_storage::{Index, Matches};

use super::join_table::JoinTable;
use super::partial::{Aggregator, Partial};
use super::schedule::{MAX_MORSEL_ROWS, Morsel};
use crate::error::Result;
use crate::expr::{Filter, Inputs, NO_ROW, Survivors, Tuples};
use crate::handle::Interrupt;
use crate::kernels::mask;
use crate::plan::{JoinStep, Plan};

/// What the joins of a plan look their keys up in.
pub(super) struct Pipeline {
    sources: Vec<Source>,
    /// No streamed row becomes more tuples than this.
    pub max_fan_out: f64,
}

enum Source {
    Index(Arc<Index>),
    Table(JoinTable),
}

impl Source {
    fn max_fan_out(&self) -> u64 {
        match self {
            Self::Index(index) => index.max_fan_out(),
            Self::Table(table) => table.max_fan_out(),
        }
    }
}

impl Pipeline {
    /// Builds the hash tables, which takes over the filters of their inputs.
    pub fn prepare(plan: &mut Plan, interrupt: Interrupt) -> Result<Self> {
        let mut sources = Vec::new();
        for JoinStep { input, index, build, .. } in &plan.joins.steps {
            sources.push(match index {
                Some(index) => Source::Index(index.clone()),
                None => {
                    let filter: Filter = std::mem::take(&mut plan.joins.filters[*input]);
                    let rows = plan.inputs.list[*input].table.rows();
                    Source::Table(JoinTable::build(*input, rows, &filter, build, interrupt)?)
                }
            });
        }
        let multiplying = sources.iter().zip(&plan.joins.steps).filter(|(_, step)| !step.is_unique);
        let max_fan_out =
            multiplying.map(|(source, _)| source.max_fan_out().max(1) as f64).product();
        Ok(Self { sources, max_fan_out })
    }

    pub fn run(&self, plan: &Plan, morsel: &Morsel, interrupt: Interrupt) -> Result<Partial> {
        let aggregator = Aggregator::new(plan, morsel, MAX_MORSEL_ROWS as f64 * self.max_fan_out);
        let mut flow = Flow { plan, sources: &self.sources, aggregator, interrupt };
        let streamed = plan.joins.streamed;
        plan.joins.filters[streamed]
            .scan(streamed, &morsel.stretches, |survivors| flow.push(0, survivors))?;
        Ok(flow.aggregator.finish())
    }
}

struct Flow<'a> {
    plan: &'a Plan,
    sources: &'a [Source],
    aggregator: Aggregator<'a>,
    interrupt: Interrupt<'a>,
}

impl Flow<'_> {
    /// Takes tuples that have passed so many joins.
    fn push(&mut self, joins_done: usize, survivors: Survivors) -> Result<()> {
        self.interrupt.check()?;
        match self.plan.joins.steps.get(joins_done) {
            _ if survivors.tuples.is_empty() => Ok(()),
            None => self.aggregator.add(survivors),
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
        let on_matches = |Matches { probes, rows }| {
            let extended = match &positions {
                Some(positions) => tuples.take(&mask::gather(positions, &probes)),
                None if probes.len() == tuples.len() && source.max_fan_out() == 1 => tuples.clone(),
                None => tuples.take(&probes),
            };
            let candidates = joins.filters[step.input].apply(extended.joined(step.input, rows))?;
            emit(self, step.residual.apply(candidates)?)
        };
        match source {
            Source::Index(index) => index.probe(&keys, on_matches),
            Source::Table(table) => table.probe(&keys, on_matches),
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
