//! Starting a bound query on the engine that suits it.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use super::{Query, Run};
use crate::budget::Budget;
use crate::describe;
use crate::error::{Error, Result};
use crate::exact::{self, Delivery, ExactRun};
use crate::nested::{Online, Planner};
use crate::online::{Branches, Finding, OnlineRun, expected_partitioned_joins};
use crate::plan::Union;
use crate::sql::Explain;
use crate::unplanned::{Planned, Unplanned, no_estimate};
use crate::workers::Workers;

pub(crate) struct Launch {
    pub plan: LogicalPlan,
    pub state: Arc<SessionState>,
    pub explain: Explain,
    pub budget: Budget,
    pub workers: Arc<Workers>,
}

impl Launch {
    /// Planning runs any subqueries that must come first, and so may take long.
    pub fn start(mut self: Box<Self>, query: &mut Query) -> Result<Run> {
        let (planner, plan) = (self.planner(query, &self.workers), std::mem::take(&mut self.plan));
        self.plan = self.workers.pool.install(|| planner.with_draws_shared(plan))?;
        if self.explain == Explain::Analyze {
            let plan = LogicalPlanBuilder::from(self.plan.clone()).explain(false, true)?.build()?;
            let workers = self.workers.clone();
            return Self { plan, ..*self }.exact(workers).map(Run::Exact);
        }
        if !query.options.exact {
            let mut workers = self.workers.clone();
            if query.options.twin && self.explain == Explain::No {
                workers = Arc::new(workers.halved()?);
                query.twin = Some(self.exact(workers.clone())?);
            }
            match workers.pool.install(|| self.online(query, &workers)) {
                Ok(run) => {
                    query.fallback = Some(self);
                    return Ok(run);
                }
                Err(refusal) => return self.start_exact(refusal, query),
            }
        }
        self.workers.pool.install(|| self.exact_run(query))
    }

    /// Has the exact engine take over, if the `refusal` allows that.
    pub fn start_exact(mut self, refusal: Unplanned, query: &mut Query) -> Result<Run> {
        let has_memory = matches!(refusal, Unplanned::NoEstimate(_));
        let reason = match refusal {
            Unplanned::NoEstimate(reason) => reason,
            Unplanned::Failed(Error::OutOfMemory(what)) => {
                format!("under this memory limit {what}")
            }
            Unplanned::Failed(error) => return Err(error),
        };
        query.twin = None;
        query.handle.set_note(format!(
            "This statement has no estimate and runs exactly, because {reason}."
        ));
        let workers = self.workers.clone();
        workers.pool.install(|| {
            if has_memory {
                self.plan = self.planner(query, &workers).with_aggregates_computed(&self.plan)?;
            }
            self.exact_run(query)
        })
    }

    fn exact_run(&self, query: &mut Query) -> Result<Run> {
        if self.explain != Explain::Plan {
            query.notes.splice(..0, query.handle.note().map(str::to_owned));
            return self.exact(self.workers.clone()).map(Run::Exact);
        }
        let operators = exact::describe(self.plan.clone(), (*self.state).clone(), &self.workers)?;
        describe::lines(
            "plan",
            query.handle.note().into_iter().chain(operators.lines()).map(str::to_owned).collect(),
        )
        .map(Run::Ready)
    }

    fn exact(&self, workers: Arc<Workers>) -> Result<ExactRun> {
        ExactRun::start(
            self.plan.clone(),
            (*self.state).clone(),
            self.budget.clone(),
            workers,
            Delivery::Whole,
        )
    }

    fn planner(&self, query: &Query, workers: &Arc<Workers>) -> Arc<Planner> {
        Planner::new(
            self.state.clone(),
            self.budget.clone(),
            workers.clone(),
            query.handle(),
            !query.options.no_index,
        )
    }

    fn online(&self, query: &Query, workers: &Arc<Workers>) -> Planned<Run> {
        let planner = self.planner(query, workers);
        let (union, branches) = Union::of(&self.plan)
            .map_or((None, vec![&self.plan]), |(union, branches)| (Some(union), branches));
        let plans =
            branches.into_iter().map(|branch| planner.plan(branch)).collect::<Planned<Vec<_>>>()?;
        if union.is_some() && plans.iter().any(|plan| matches!(plan, Online::Found(_))) {
            return no_estimate("it is a UNION of more than aggregates");
        }
        let (count, interrupt) = (plans.len(), query.handle.interrupt(None));
        let conditions = |number: u64| {
            planner.conditions(
                query.options.clone(),
                query.seed.wrapping_add(number << 32),
                query.started,
                count,
            )
        };
        if self.explain == Explain::Plan {
            let lines = plans.iter().map(|plan| match plan {
                Online::Estimated(plan) => {
                    plan.explain(&expected_partitioned_joins(&plan.joins, &conditions(0).budget))
                }
                Online::Found(plan) => plan.explain(),
            });
            return Ok(Run::Ready(describe::lines(
                "plan",
                [lines.collect::<Vec<_>>().join(&"UNION ALL".to_owned()), planner.explain()]
                    .concat(),
            )?));
        }
        let mut runs = Vec::new();
        for (plan, number) in plans.into_iter().zip(0..) {
            match plan {
                Online::Estimated(plan) => {
                    runs.push(OnlineRun::new(*plan, conditions(number), interrupt)?)
                }
                Online::Found(plan) => {
                    return Ok(Run::Found(
                        Finding::new(*plan, conditions(number), interrupt)?.into(),
                        workers.clone(),
                    ));
                }
            }
        }
        Ok(Run::Online(Branches::new(runs, union).into(), workers.clone()))
    }
}
