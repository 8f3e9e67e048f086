//! The planner: a bound logical plan goes in, and a [physical plan](dbo_executor::plan) comes out.
//!
//! It runs no query. It reads what storage has recorded, small samples of rows, and the keys of tiny
//! tables for their runtime filters. Where it needs the result of a subquery it gives a deferred
//! plan, and the driver calls it again once that result is there.
//!
//! [`Planner::plan`] takes a query through these steps:
//!
//! 1. `rewrite` and `subquery` remove what the executor has no operator for. A shared WITH query
//!    and an uncorrelated subquery are materialised, a correlated one becomes an Apply, and a FULL
//!    JOIN a union.
//! 2. `union` plans the branches of a UNION ALL one by one.
//! 3. `strategy` chooses between an estimated aggregate and exact rows, and whether to read whole
//!    groups. For that, `flatten` turns the query into inputs and conditions, and `gapply_key`
//!    finds its groups.
//! 4. `source` and `joins` choose the access paths and the order of the joins.
//! 5. `aggregation` or `rows` compiles the sink. `ranges` and `possible` derive what the bounds
//!    need.
//!
//! If any step finds the query unsupported, the plan is to run it on DataFusion. DataFusion's
//! optimiser is otherwise hardly used: it chooses no join order, and the executor needs little else
//! of it.

mod aggregation;
mod cardinality;
mod explain;
mod flatten;
mod gapply_key;
mod joins;
mod materialise;
mod possible;
mod ranges;
mod rewrite;
mod rows;
mod source;
mod strategy;
mod subquery;
mod union;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use dbo_common::error::Result;
use dbo_common::handle::Handle;
use dbo_executor::context::{Planning, Results};
use dbo_executor::memory::Budget;
use dbo_executor::plan::{
    Apply, ApplyStrategy, Conventional, Materialise, Plan, PlanError, Planned, unsupported,
};
use dbo_sql::tables::stored_table;
use hashbrown::{HashMap, HashSet};

pub use self::explain::explain;
use self::subquery::{PlannedApply, Reduction};

/// Plans one statement, and remembers the subqueries that it has already planned.
pub struct Planner {
    session: Arc<SessionState>,
    budget: Budget,
    uses_indexes: bool,
    handle: Handle,
    deadline: Option<Instant>,
    /// The results of the dependencies that have been run. The driver fills them in.
    results: Arc<Results>,
    cache: Mutex<PlanCache>,
}

/// The dependencies planned so far. Planning a query again must find the same ones, and so their
/// results.
#[derive(Default)]
struct PlanCache {
    /// The key is the subquery, and whether it is kept as a table.
    materialised: HashMap<(LogicalPlan, bool), Arc<Materialise>>,
    applies: HashMap<Reduction, Arc<PlannedApply>>,
    /// The WITH queries and views that the statement reads more than once.
    shared: HashSet<LogicalPlan>,
    /// The number of dependency ids given out so far.
    dependencies: usize,
}

impl Planner {
    /// Makes a planner that fails as cancelled at the `deadline`, or when the `handle` is
    /// cancelled.
    pub fn new(
        session: Arc<SessionState>,
        budget: Budget,
        uses_indexes: bool,
        handle: Handle,
        deadline: Option<Instant>,
    ) -> Self {
        let results = Arc::default();
        let cache = Mutex::default();
        Self { session, budget, uses_indexes, handle, deadline, results, cache }
    }

    /// The store in which the driver must put the results of dependencies.
    pub fn results(&self) -> &Arc<Results> {
        &self.results
    }

    /// Plans a query for our executor. Each rewrite that is complete stays in `query`, so that
    /// neither a deferred plan nor DataFusion starts from the beginning.
    fn plan_for_executor(&self, query: &mut LogicalPlan) -> Planned<Plan> {
        self.check_interrupt()?;
        check_tables(query)?;
        *query = self.with_shared_queries(query.clone())?;
        *query = self.without_full_joins(query.clone())?;
        if let Some(union) = self.union(query)? {
            return Ok(union);
        }
        self.remove_subqueries(query)?;
        let rewritten = self.rewritten(query)?;
        Ok(Plan::Pipeline(self.pipeline(&rewritten, query.schema())?.into()))
    }

    /// Plans like [`Planning::plan`], but refuses a query that the executor cannot run. The
    /// rewrites done so far are left in `query`.
    fn plan_or_refuse(&self, query: &mut LogicalPlan) -> Planned<Plan> {
        match self.plan_for_executor(query) {
            Err(PlanError::Needs(dependencies)) => Ok(Plan::deferred(dependencies, query.clone())),
            outcome => outcome,
        }
    }

    fn check_interrupt(&self) -> Result<()> {
        self.handle.interrupt(self.deadline).check()
    }

    fn cache(&self) -> MutexGuard<'_, PlanCache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives out the id of a new dependency.
    fn next_id(&self) -> usize {
        let mut cache = self.cache();
        cache.dependencies += 1;
        cache.dependencies
    }
}

impl Planning for Planner {
    fn plan(&self, query: &LogicalPlan) -> Result<Plan> {
        let mut query = query.clone();
        let reason = match self.plan_or_refuse(&mut query) {
            Err(PlanError::Unsupported(reason)) => reason,
            outcome => return outcome.map_err(PlanError::into_error),
        };
        match self.with_aggregates_materialised(&query) {
            Ok(query) => {
                Ok(Plan::Conventional(Conventional { query, reason: Some(reason) }.into()))
            }
            Err(PlanError::Needs(dependencies)) => Ok(Plan::deferred(dependencies, query)),
            Err(failure) => Err(failure.into_error()),
        }
    }

    fn decorrelate(&self, apply: &Apply) -> Planned<ApplyStrategy> {
        self.decorrelated_strategy(apply)
    }
}

/// Refuses a plan that reads no table, or that reads anything but stored tables.
fn check_tables(plan: &LogicalPlan) -> Planned<()> {
    let mut has_table = false;
    let mut other = None;
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan) if stored_table(scan).is_some() => has_table = true,
            LogicalPlan::TableScan(scan) => other = Some(scan.table_name.clone()),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    match other {
        Some(name) => unsupported(format!("{name} is not a stored table")),
        None if has_table => Ok(()),
        None => unsupported("it reads no table"),
    }
}
