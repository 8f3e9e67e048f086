//! Planning a bound query, and starting its driver and any twin.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use dbo_common::error::Result;
use dbo_common::handle::Handle;
use dbo_executor::context::QueryContext;
use dbo_executor::driver::{Delivery, Driver, Output, Snapshots, StopRules};
use dbo_executor::memory::MemoryPool;
use dbo_executor::plan::{Conventional, Plan, PlanError, Planned};
use dbo_executor::profile::Profile;
use dbo_executor::snapshot::State;
use dbo_executor::workers::Workers;
use dbo_planner::{Planner, explain};
use dbo_sql::Explain;

use super::{Query, Run, Running};
use crate::describe;
use crate::twin::{Twin, with_group_keys, with_inner_limits_chosen};

#[derive(Clone)]
pub(crate) struct Launch {
    pub plan: LogicalPlan,
    pub session: Arc<SessionState>,
    pub explain: Explain,
    pub memory: Arc<MemoryPool>,
    pub workers: Arc<Workers>,
}

impl Launch {
    pub fn start(mut self, query: &mut Query) -> Result<Run> {
        let has_twin = query.options.twin && !query.options.exact && self.explain == Explain::No;
        if has_twin {
            self.workers = self.workers.halved()?.into();
        }
        let engines = if has_twin { 2 } else { 1 };
        let (planner, context) = self.context(query, query.handle(), engines);
        let is_exact = query.options.exact;
        // All that walks or copies a plan needs the deep stack of a worker.
        self.workers.clone().install(move || {
            let shared = || planner.with_draws_shared(self.plan.clone());
            if self.explain == Explain::Plan {
                return explained(|| Ok(root(shared()?, is_exact)), &context);
            }
            let plan = with_dependencies(&context, shared)?;
            if has_twin {
                self.start_with_twin(&plan, &planner, &context, query)
            } else if self.explain == Explain::Analyze {
                analysed(plan, is_exact, &context)
            } else {
                Ok(running(driver(plan, is_exact, &context), &context))
            }
        })
    }

    /// The planner and the context for one of so many `engines` that run the statement side by side.
    fn context(
        &self,
        query: &Query,
        handle: Handle,
        engines: usize,
    ) -> (Arc<Planner>, Arc<QueryContext>) {
        let options = query.options.clone();
        let budget = self.memory.budget(engines);
        let deadline = StopRules::new(&options, query.started).deadline(false);
        let planner = Planner::new(
            self.session.clone(),
            budget.clone(),
            !options.no_index,
            handle.clone(),
            deadline,
        );
        let planner = Arc::new(planner);
        let context = QueryContext {
            seed: query.seed,
            started: query.started,
            workers: self.workers.clone(),
            session: self.session.clone(),
            results: planner.results().clone(),
            planner: planner.clone(),
            profile: if self.explain == Explain::Analyze {
                Profile::recording()
            } else {
                Profile::default()
            },
            options,
            handle,
            budget,
        };
        (planner, context.into())
    }

    fn start_with_twin(
        &self,
        plan: &LogicalPlan,
        planner: &Planner,
        context: &Arc<QueryContext>,
        query: &mut Query,
    ) -> Result<Run> {
        let plan = with_dependencies(context, || with_inner_limits_chosen(plan, planner))?;
        let (plan, group_keys) = with_group_keys(&plan)?;
        query.group_keys = group_keys;
        let twin = Twin::start(&plan, self.context(query, Handle::default(), 2).1)?;
        let mut driver = driver(plan, false, context);
        // A query that runs on DataFusion itself needs no twin.
        if !matches!(driver.resolve()?, Plan::Conventional(_)) {
            query.twin = Some(twin);
        }
        Ok(running(driver, context))
    }
}

/// Runs a step of planning that comes before the driver, and any dependencies that it asks for.
fn with_dependencies(
    context: &Arc<QueryContext>,
    step: impl Fn() -> Planned<LogicalPlan>,
) -> Result<LogicalPlan> {
    context.with_dependencies(context.handle.interrupt(None), step).map_err(PlanError::into_error)
}

/// Our own plan is deferred, so that the driver applies the stop rules while it is being made.
fn root(query: LogicalPlan, is_exact: bool) -> Plan {
    match is_exact {
        true => Plan::Conventional(Conventional { query, reason: None }.into()),
        false => Plan::deferred(Vec::new(), query),
    }
}

/// With `is_exact`, the driver runs the `query` on the conventional engine.
pub(crate) fn driver(query: LogicalPlan, is_exact: bool, context: &Arc<QueryContext>) -> Driver {
    let schema = query.schema().inner().clone();
    Driver::new(root(query, is_exact), schema, context.clone())
}

fn running(driver: Driver, context: &Arc<QueryContext>) -> Run {
    Run::Running(Running::new(driver, context.clone()))
}

fn explained(plan: impl Fn() -> Planned<Plan>, context: &QueryContext) -> Result<Run> {
    describe::lines("plan", explain(plan, context)?).map(Run::Ready)
}

/// Runs the query without keeping its rows, and gives its plan with what was measured.
fn analysed(query: LogicalPlan, is_exact: bool, context: &Arc<QueryContext>) -> Result<Run> {
    let schema = query.schema().inner().clone();
    let plan = root(query, is_exact);
    let mut run = Driver::new(plan.clone(), schema, context.clone());
    if let Plan::Conventional(node) = run.resolve()? {
        let query = LogicalPlanBuilder::from(node.query.clone()).explain(false, true)?.build()?;
        return Ok(running(driver(query, true, context), context));
    }
    while !matches!(run.next(Snapshots::Last, Delivery::Parts)?, Output::Snapshot(last) if last.state != State::Running)
    {
    }
    explained(|| Ok(plan.clone()), context)
}
