//! What the stages of one query share.

use std::time::Instant;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_common::options::Options;
use rand::prelude::*;

use super::flow::Sink;
use super::groups::Groups;
use super::levelwise::{Level, Skew};
use super::pipeline::Pipeline;
use super::schedule::Part;
use super::slicer::Slicer;
use crate::budget::Budget;
use crate::expr::Survivors;
use crate::plan::Plan;

/// Groups may take this much under any memory limit.
pub(super) const MIN_GROUP_BYTES: usize = 8 << 20;

/// What a run is given besides its plan.
pub(crate) struct Conditions {
    pub options: Options,
    pub budget: Budget,
    /// Whether anyone will see a snapshot before the exact one.
    pub is_watched: bool,
    pub seed: u64,
    pub started: Instant,
    /// Told the shares of the work that are done and still to come, while no other part of the run is working.
    pub on_checkpoint: Box<dyn Fn(f64, f64) -> Result<()> + Send + Sync>,
}

impl Conditions {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.started.checked_add(self.options.time?)
    }
}

pub(super) struct Work {
    pub plan: Plan,
    /// Makes the tuples that a groupwise plan's pipeline starts from.
    pub slicer: Option<Slicer>,
    pub pipeline: Pipeline,
    pub groups: Groups,
    pub skew: Skew,
    pub budget: Budget,
    /// Gives every order and hash a seed of its own, so that the steps are independent.
    pub random: StdRng,
}

impl Work {
    pub fn new(mut plan: Plan, budget: Budget, seed: u64, interrupt: Interrupt) -> Result<Self> {
        let (mut random, free_bytes) = (StdRng::seed_from_u64(seed), &mut budget.table_bytes());
        let slicer = plan
            .groupwise
            .take()
            .map(|groupwise| {
                Slicer::new(groupwise, Some(random.random()), &budget, free_bytes, interrupt)
            })
            .transpose()?;
        if let Some(slicer) = &slicer {
            plan.limit_groups(&slicer.group_tuples());
        }
        let pipeline = if slicer.is_some() {
            Pipeline::whole(&mut plan.joins, free_bytes, interrupt)?
        } else {
            Pipeline::new(&plan.joins, *free_bytes)
        };
        Ok(Self {
            groups: Groups::with_grand_total(&plan)?,
            skew: Skew::default(),
            slicer,
            pipeline,
            random,
            plan,
            budget,
        })
    }

    /// Runs a part of the last stage through the whole plan.
    pub fn push(
        &self,
        part: &Part,
        level: Option<&Level>,
        consume: &mut dyn FnMut(Survivors) -> Result<()>,
        interrupt: Interrupt,
    ) -> Result<()> {
        let joins = &self.plan.joins;
        match (&self.slicer, part) {
            (Some(slicer), Part::Rows(places)) => slicer.run(places, interrupt, |tuples| {
                self.pipeline.push_tuples(joins, &tuples, Sink::of(consume), interrupt)
            }),
            _ => self.pipeline.push(joins, part, level, Sink::of(consume), interrupt),
        }
    }

    /// What the joins leave for the groups.
    pub fn max_group_bytes(&self) -> usize {
        let is_partitioned = self.pipeline.sampled_joins().next().is_some();
        let for_joins = self.pipeline.table_bytes()
            + if is_partitioned { self.budget.partition_bytes() } else { 0 };
        self.budget.memory_bytes.saturating_sub(for_joins).max(MIN_GROUP_BYTES)
    }
}
