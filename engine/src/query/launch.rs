//! Starting a bound query on the engine that suits it.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use dbo_common::error::{Error, Result};
use dbo_common::unplanned::{Planned, Unplanned, no_estimate};
use dbo_sql::Explain;

use super::{Query, Run};
use crate::budget::Budget;
use crate::describe;
use crate::exact::{self, Delivery, ExactRun};
use crate::nested::{Online, Planner};
use crate::online::{Branches, Finding, OnlineRun, expected_partitioned_joins};
use crate::plan::Union;
use crate::twin::{Twin, with_group_keys, with_inner_limits_chosen};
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
        if query.options.exact || self.explain == Explain::Analyze {
            return self.workers.pool.install(|| self.exact_run(query));
        }
        let has_twin = query.options.twin && self.explain == Explain::No;
        let workers = if has_twin { self.workers.halved()?.into() } else { self.workers.clone() };
        // All that walks or copies a plan needs the deep stacks of the pool.
        let online = workers.pool.install(|| match has_twin {
            true => self.online(&self.start_twin(query, &workers)?, query, &workers),
            false => self.online(&self.plan, query, &workers),
        });
        match online {
            Ok(run) => {
                query.fallback = Some(self);
                Ok(run)
            }
            Err(refusal) => self.start_exact(refusal, query),
        }
    }

    /// Gives the plan that our own engine must run beside the twin.
    fn start_twin(&self, query: &mut Query, workers: &Arc<Workers>) -> Planned<LogicalPlan> {
        let plan = with_inner_limits_chosen(&self.plan, &self.planner(query, workers))?;
        let (plan, group_keys) = with_group_keys(&plan)?;
        let (state, budget, workers) = (self.state.clone(), self.budget.clone(), workers.clone());
        let start = move |plan: &LogicalPlan, delivery| {
            workers.pool.install(|| {
                ExactRun::start(
                    plan.clone(),
                    (*state).clone(),
                    budget.clone(),
                    workers.clone(),
                    delivery,
                )
            })
        };
        (query.twin, query.group_keys) = (Some(Twin::start(&plan, Box::new(start))?), group_keys);
        Ok(plan)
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
            let mut plan = LogicalPlanBuilder::from(self.plan.clone());
            if self.explain == Explain::Analyze {
                plan = plan.explain(false, true)?;
            }
            let (state, budget) = ((*self.state).clone(), self.budget.clone());
            return ExactRun::start(
                plan.build()?,
                state,
                budget,
                self.workers.clone(),
                Delivery::Whole,
            )
            .map(Run::Exact);
        }
        let operators = exact::describe(self.plan.clone(), (*self.state).clone(), &self.workers)?;
        describe::lines(
            "plan",
            query.handle.note().into_iter().chain(operators.lines()).map(str::to_owned).collect(),
        )
        .map(Run::Ready)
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

    fn online(&self, plan: &LogicalPlan, query: &Query, workers: &Arc<Workers>) -> Planned<Run> {
        let planner = self.planner(query, workers);
        let (union, branches) =
            Union::of(plan).map_or((None, vec![plan]), |(union, branches)| (Some(union), branches));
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
