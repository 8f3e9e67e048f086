//! What each join of a plan looks its keys up in, and running a morsel through them all.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicIsize;

use dbo_storage::Index;

use super::flow::{Flow, Lineage, Lookup, Sink, Tracer};
use super::join_table::{BUILDING_BYTES_PER_ROW, JoinTable};
use super::levels::Level;
use super::partial::{Aggregator, Partial};
use super::schedule::{Morsel, Part};
use crate::error::Result;
use crate::expr::Filter;
use crate::handle::Interrupt;
use crate::plan::{JoinStep, Plan};

pub(super) struct Pipeline {
    sources: Vec<Source>,
    /// What is left for hash tables.
    free_bytes: usize,
}

enum Source {
    Index(Arc<Index>),
    Table(JoinTable),
    /// Some rows of an input that is not whole. If it never is, it is joined partition by partition.
    Sample(JoinTable),
}

impl Source {
    fn lookup(&self) -> Lookup<'_> {
        match self {
            Self::Index(index) => Lookup::Index(index),
            Self::Table(table) => Lookup::Table(table),
            Self::Sample(table) => Lookup::Sample(table),
        }
    }
}

impl Pipeline {
    /// A pipeline with indexes, and for the other inputs empty samples.
    pub fn new(plan: &Plan, table_bytes: usize) -> Self {
        let source = |step: &JoinStep| {
            step.index.clone().map_or(Source::Sample(JoinTable::default()), Source::Index)
        };
        Self { sources: plan.joins.steps.iter().map(source).collect(), free_bytes: table_bytes }
    }

    /// The joins whose inputs are not whole.
    pub fn sampled_steps(&self) -> impl Iterator<Item = usize> {
        (0..self.sources.len()).filter(|&step| matches!(self.sources[step], Source::Sample(_)))
    }

    /// The most rows that new hash tables can hold in all.
    pub fn free_rows(&self) -> usize {
        self.free_bytes / BUILDING_BYTES_PER_ROW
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
        self.sources[step] = Source::Sample(JoinTable::default());
        let table = JoinTable::build(
            *input,
            rows,
            &plan.joins.filters[*input],
            build,
            usize::MAX,
            interrupt,
        )?;
        self.sources[step] = Source::Sample(table.unwrap_or_default());
        Ok(())
    }

    /// Drops a join's sample, and reads its input whole into a hash table, which takes over its
    /// filter. False if that does not fit.
    pub fn complete(&mut self, plan: &mut Plan, step: usize, interrupt: Interrupt) -> Result<bool> {
        self.sources[step] = Source::Sample(JoinTable::default());
        plan.joins.sieve_before_hashing(step, interrupt)?;
        let JoinStep { input, build, .. } = &plan.joins.steps[step];
        let (filter, rows) =
            (&mut plan.joins.filters[*input], 0..plan.inputs.list[*input].table.rows());
        if rows.len() as f64 * filter.selectivity() > self.free_rows() as f64 {
            return Ok(false);
        }
        let Some(table) =
            JoinTable::build(*input, &[rows], filter, build, self.free_rows(), interrupt)?
        else {
            return Ok(false);
        };
        (*filter, self.free_bytes) =
            (Filter::default(), self.free_bytes.saturating_sub(table.bytes()));
        self.sources[step] = Source::Table(table);
        Ok(true)
    }

    /// No tuple that reaches the join `step` becomes more tuples than this.
    pub fn max_fan_out_from(&self, step: usize, plan: &Plan) -> f64 {
        let multiplying = self
            .sources
            .iter()
            .zip(&plan.joins.steps)
            .skip(step)
            .filter(|(_, step)| !step.is_unique);
        multiplying.map(|(source, _)| source.lookup().max_fan_out().max(1) as f64).product()
    }

    /// The totals of a morsel, each of whose rows becomes at most `max_fan_out` tuples.
    pub fn aggregate(
        &self,
        plan: &Plan,
        morsel: &Morsel,
        level: Option<&Level>,
        max_fan_out: f64,
        interrupt: Interrupt,
    ) -> Result<Partial> {
        let mut aggregator = Aggregator::new(plan, morsel, morsel.rows as f64 * max_fan_out);
        self.push(plan, &morsel.part, level, Sink::Totals(&mut aggregator), interrupt)?;
        Ok(aggregator.finish())
    }

    /// The lucky tuples of a morsel. Their lineage spends from `budget`, and once that is gone the
    /// morsel is left unfinished.
    pub fn trace(
        &self,
        plan: &Plan,
        morsel: &Morsel,
        budget: &AtomicIsize,
        interrupt: Interrupt,
    ) -> Result<(Partial, Lineage)> {
        let sampled = self.sampled_steps().map(|step| plan.joins.steps[step].input);
        let mut tracer = Tracer::new(
            [plan.joins.streamed].into_iter().chain(sampled).collect(),
            self.sources.len(),
            budget,
        );
        // Each tuple has a slot of its own, so no sum has more than one addend.
        let mut aggregator = Aggregator::new(plan, morsel, 1.0);
        self.push(plan, &morsel.part, None, Sink::Lucky(&mut aggregator, &mut tracer), interrupt)?;
        Ok((aggregator.finish(), tracer.lineage))
    }

    /// Runs a part of the streamed table, or a partition of `level`, through the joins.
    pub fn push(
        &self,
        plan: &Plan,
        part: &Part,
        level: Option<&Level>,
        mut sink: Sink,
        interrupt: Interrupt,
    ) -> Result<()> {
        let lookups = || self.sources.iter().map(Source::lookup).collect::<Vec<_>>();
        match (part, level) {
            (Part::Rows(stretches), _) => {
                let (streamed, mut flow) = (
                    plan.joins.streamed,
                    Flow { plan, lookups: &lookups(), sink: &mut sink, interrupt },
                );
                plan.joins.filters[streamed]
                    .scan(streamed, stretches, |survivors| flow.push(0, survivors))
            }
            (&Part::Partition(partition), Some(level)) => {
                level.join(partition, plan, interrupt, |table, tuples, unmatched| {
                    let mut lookups = lookups();
                    lookups[level.step()] = Lookup::Table(table);
                    Flow { plan, lookups: &lookups, sink: &mut sink, interrupt }.join_any(
                        level.step(),
                        tuples,
                        unmatched,
                    )
                })
            }
            (Part::Partition(_), None) => unreachable!("partitions come with their level"),
        }
    }
}
