//! Rewrites that bring a nested query into a shape that can be run group by group, or sampled by
//! rows.

mod distinct;
mod full_joins;
mod partitions;
mod shared;
pub(crate) mod unions;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, LogicalPlanBuilder};
use dbo_common::error::Result;
use dbo_executor::plan::Planned;
use dbo_sql::dialect::prune;

use self::distinct::without_distinct;
use super::Planner;
use crate::flatten::{Top, inputs_in_block};
use crate::rewrite::unions::aggregated_by_branch;

impl Planner {
    /// Returns `query` rewritten for our executor. The new shapes would be slow on DataFusion, so
    /// `query` itself is replaced only if they read a materialised subquery, whose work would
    /// otherwise be lost.
    pub(crate) fn rewritten(&self, query: &mut LogicalPlan) -> Planned<LogicalPlan> {
        let mut nodes_seen = 0;
        let rewrite = |node: LogicalPlan| {
            nodes_seen += 1;
            let rewritten = match &node {
                LogicalPlan::Distinct(Distinct::All(rows)) => {
                    Some(LogicalPlan::Aggregate(Aggregate::try_new(
                        rows.clone(),
                        rows.schema().iter().map(Expr::from).collect(),
                        Vec::new(),
                    )?))
                }
                LogicalPlan::Aggregate(aggregate) => without_distinct(aggregate, nodes_seen)?,
                _ => None,
            };
            Ok(rewritten.map_or(Transformed::no(node), Transformed::yes))
        };
        let plan = query.clone().transform_up(rewrite).data()?;
        let block = match Top::of_aggregate(&plan) {
            Some((_, aggregate)) => &aggregate.input,
            None => Top::of_rows(&plan).map_or(&plan, |top| top.base),
        };
        if !is_nested(block)? {
            return Ok(plan);
        }
        let plan = self.without_large_partitions(aggregated_by_branch(self.pruned(plan)?)?)?;
        if plan.transformed {
            *query = plan.data.clone();
        }
        Ok(plan.data)
    }

    /// Prunes `plan`, so that a nested query does not compute rows and columns that the query
    /// around it drops.
    pub(crate) fn pruned(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        // The rules expect a LATERAL subquery to have become a join.
        if plan.exists(|node| Ok(matches!(node, LogicalPlan::Subquery(_))))? {
            return Ok(plan);
        }
        // A branch of a UNION carries the union's schema, so its own must be recomputed.
        let plan = if matches!(plan, LogicalPlan::Projection(_)) {
            plan.recompute_schema()?
        } else {
            plan
        };
        Ok(prune(plan, &self.session)?)
    }
}

/// Projects `rows` to `exprs`, under the names of the columns of `plan`.
pub(crate) fn project_as(
    rows: LogicalPlanBuilder,
    exprs: impl Iterator<Item = Expr>,
    plan: &LogicalPlan,
) -> Result<LogicalPlan> {
    let exprs = exprs
        .zip(plan.schema().iter())
        .map(|(expr, (table, field))| expr.alias_qualified(table.cloned(), field.name()));
    Ok(rows.project(exprs)?.build()?)
}

/// Whether `plan` has a node that cannot be part of a block, such as an aggregate or a window.
pub(crate) fn is_nested(plan: &LogicalPlan) -> Result<bool> {
    Ok(plan.exists(|node| Ok(inputs_in_block(node).is_none()))?)
}

pub(crate) fn named(name: String) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}
