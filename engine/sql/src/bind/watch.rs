//! Stopping a statement while it is bound.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RelationPlanner,
    RelationPlannerContext, RelationPlanning,
};
use dbo_common::error::Error;
use dbo_common::handle::{Handle, Interrupt};
use sqlparser::ast::TableFactor;

/// Binding may take this long under any time rule, so that even the shortest still gives a first
/// estimate.
const MIN_TIME: Duration = Duration::from_secs(1);

/// Knows whether a statement has been cancelled, or has run out of time.
///
/// DataFusion's binder cannot be interrupted, but it calls its planners for each table, operator
/// and aggregate. So this is also a planner, which plans nothing and fails once binding must stop.
#[derive(Debug)]
pub(super) struct Watch {
    handle: Handle,
    deadline: Mutex<Option<Instant>>,
}

impl Watch {
    pub fn new(handle: Handle) -> Self {
        Self { handle, deadline: Mutex::new(None) }
    }

    /// Lets binding go on for `time` from now, or without end.
    pub fn allow(&self, time: Option<Duration>) {
        let deadline = time.and_then(|time| Instant::now().checked_add(time.max(MIN_TIME)));
        *self.deadline.lock().unwrap_or_else(PoisonError::into_inner) = deadline;
    }

    pub fn interrupt(&self) -> Interrupt<'_> {
        self.handle.interrupt(*self.deadline.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn check(&self) -> Result<(), Error> {
        self.interrupt().check()
    }

    /// Says so if the time rule, and not the user, has stopped the statement.
    pub fn explain(&self, error: Error) -> Error {
        match error {
            Error::Cancelled if !self.handle.is_cancelled() => {
                Error::Execution("the time was up before the statement had been planned".into())
            }
            other => other,
        }
    }
}

impl RelationPlanner for Watch {
    fn plan_relation(
        &self,
        relation: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        self.check()?;
        Ok(RelationPlanning::Original(relation.into()))
    }
}

impl ExprPlanner for Watch {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        self.check()?;
        Ok(PlannerResult::Original(expr))
    }

    fn plan_aggregate(&self, call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        self.check()?;
        Ok(PlannerResult::Original(call))
    }
}
