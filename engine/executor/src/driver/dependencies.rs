//! Running what a deferred plan depends on: materialised subqueries, and the hash tables of Apply.

use std::sync::Arc;

use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;

use super::{Demand, Outcome, start_task};
use crate::context::{QueryContext, Resolved};
use crate::operator::ApplyState;
use crate::plan::{Dependency, Materialise, Plan, PlanError, Planned};
use crate::sink::MaterialiseSink;

impl QueryContext {
    /// Runs the dependencies of `plan` and plans what follows them, until the plan is not deferred.
    pub fn resolve(self: &Arc<Self>, plan: &Plan, interrupt: Interrupt) -> Result<Plan> {
        let mut plan = plan.clone();
        while let Plan::Deferred(node) = &plan {
            self.run_dependencies(&node.dependencies, interrupt)?;
            let next = self.planner.plan(&node.query)?;
            self.profile.record_plan(node, &next);
            plan = next;
        }
        Ok(plan)
    }

    /// Calls a step of planning again after each set of dependencies that it asks for.
    pub fn with_dependencies<T>(
        self: &Arc<Self>,
        interrupt: Interrupt,
        plan: impl Fn() -> Planned<T>,
    ) -> Planned<T> {
        loop {
            match plan() {
                Err(PlanError::Needs(dependencies)) => {
                    self.run_dependencies(&dependencies, interrupt)?
                }
                outcome => return outcome,
            }
        }
    }

    fn run_dependencies(
        self: &Arc<Self>,
        dependencies: &[Dependency],
        interrupt: Interrupt,
    ) -> Result<()> {
        for dependency in dependencies {
            interrupt.check()?;
            if self.results.get(dependency.id()).is_some() {
                continue;
            }
            let result = match dependency {
                Dependency::Materialise(node) => self.materialise(node, interrupt)?,
                Dependency::Apply(node) => {
                    Resolved::Apply(ApplyState::new(node, self, interrupt)?.into())
                }
            };
            self.results.insert(dependency.id(), result);
        }
        Ok(())
    }

    fn materialise(
        self: &Arc<Self>,
        node: &Arc<Materialise>,
        interrupt: Interrupt,
    ) -> Result<Resolved> {
        // A fixed seed makes the rows of a subquery come in the same order on every run.
        let mut task = start_task(&node.input, 0, self, Demand::exact(interrupt))?;
        let mut sink = MaterialiseSink::new(node, self);
        loop {
            interrupt.check()?;
            match task.advance(Demand::exact(interrupt))? {
                Outcome::Rows(batches) => batches.iter().try_for_each(|batch| sink.push(batch))?,
                Outcome::Done => break,
                Outcome::Worked | Outcome::Estimate(_) => {}
            }
        }
        drop(task);
        sink.finish()
    }
}

/// Watches the correlated subqueries that one task calls.
///
/// Looking up each outer row's group needs no preparation, but reads a group again for every row that
/// asks. So, as with a runtime filter, all groups are computed once lookups have cost a part of that.
pub(super) struct ApplyWatch {
    context: Arc<QueryContext>,
    /// Each subquery, with the lookups that it had made before the task began.
    applies: Vec<(Arc<ApplyState>, u64)>,
}

impl ApplyWatch {
    pub fn new(context: &Arc<QueryContext>) -> Self {
        let applies = context.results.applies().into_iter();
        let applies = applies.map(|apply| (apply.clone(), apply.lookups())).collect();
        Self { context: context.clone(), applies }
    }

    /// The task has `done` one share of its work, and has another share `left`.
    pub fn decorrelate_if_due(&self, done: f64, left: f64, interrupt: Interrupt) -> Result<()> {
        for (apply, earlier) in &self.applies {
            if !apply.claim_decorrelation(apply.lookups() - earlier, left / done) {
                continue;
            }
            let context = &self.context;
            let strategy =
                context.with_dependencies(interrupt, || context.planner.decorrelate(&apply.plan));
            let switched = strategy
                .map_err(PlanError::into_error)
                .and_then(|strategy| apply.switch_to(strategy, context, interrupt));
            // Any other failure may come from a group that no outer row asks for, so lookups go on.
            if let Err(Error::Cancelled) = switched {
                return switched;
            }
        }
        Ok(())
    }
}
