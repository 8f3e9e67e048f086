//! A WITH query that calls `random()` gives the same rows wherever it is used.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;

use super::Planner;
use super::rewrites::project_as;
use super::tables::scan;
use crate::dialect::draws_values;
use crate::error::Result;
use crate::plan::table_for;
use crate::unplanned::{Planned, Unplanned};

impl Planner {
    /// Computes each such query that is used several times, and puts scans of its result in its place.
    pub fn with_draws_shared(self: &Arc<Self>, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !draws_values(&plan)? {
            return Ok(plan);
        }
        let mut uses = Vec::new();
        plan.apply_with_subqueries(|node| {
            if matches!(node, LogicalPlan::SubqueryAlias(_)) && draws_values(node)? {
                uses.push(node.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        // The innermost comes first, as it may be used outside the others too.
        let is_shared = |query: &&LogicalPlan| {
            query.all_out_ref_exprs().is_empty()
                && uses.iter().filter(|other| other == query).count() > 1
        };
        let Some(shared) = uses.iter().rfind(is_shared) else { return Ok(plan) };
        let computed = self.computed("draws", shared).map_err(Unplanned::into_error)?;
        let replace = |node: LogicalPlan| {
            Ok(if node == *shared {
                Transformed::yes(computed.clone())
            } else {
                Transformed::no(node)
            })
        };
        self.with_draws_shared(plan.transform_up_with_subqueries(replace).data()?)
    }

    /// Runs `query` now, and gives a plan with the same columns that scans its rows. `label` names their table.
    pub fn computed(self: &Arc<Self>, label: &str, query: &LogicalPlan) -> Planned<LogicalPlan> {
        let name = format!("{label} {}", self.made().tables.len() + 1);
        let (rows, columns) = scan(&self.table(query, &table_for(&name, query)?, None)?, query)?;
        Ok(project_as(rows.into(), columns.into_iter(), query)?)
    }
}
