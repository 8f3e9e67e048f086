//! What the stages of one query share.

use rand::prelude::*;

use super::groups::Groups;
use super::levelwise::Skew;
use super::pipeline::Pipeline;
use crate::budget::Budget;
use crate::error::Result;
use crate::plan::Plan;

/// Groups may take this much under any memory limit.
pub(super) const MIN_GROUP_BYTES: usize = 8 << 20;

pub(super) struct Work {
    pub plan: Plan,
    pub pipeline: Pipeline,
    pub groups: Groups,
    pub skew: Skew,
    pub budget: Budget,
    /// Gives every order and hash a seed of its own, so that the steps are independent.
    pub random: StdRng,
}

impl Work {
    pub fn new(plan: Plan, budget: Budget, seed: u64) -> Result<Self> {
        Ok(Self {
            pipeline: Pipeline::new(&plan, budget.table_bytes()),
            groups: Groups::with_grand_total(&plan)?,
            skew: Skew::default(),
            random: StdRng::seed_from_u64(seed),
            plan,
            budget,
        })
    }

    /// What the joins leave for the groups.
    pub fn max_group_bytes(&self) -> usize {
        let is_partitioned = self.pipeline.sampled_joins().next().is_some();
        let for_joins = self.pipeline.table_bytes()
            + if is_partitioned { self.budget.partition_bytes() } else { 0 };
        self.budget.memory_bytes.saturating_sub(for_joins).max(MIN_GROUP_BYTES)
    }
}
