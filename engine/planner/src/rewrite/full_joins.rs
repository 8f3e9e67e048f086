//! A FULL JOIN as the union of a left join and the rows of the other side that match none.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Union, lit};
use dbo_common::error::Result;
use dbo_executor::plan::Planned;
use dbo_sql::dialect::draws_values;
use dbo_sql::exprs::rewriting;

use super::{is_nested, project_as};
use crate::Planner;
use crate::gapply_key::largest_table;

fn as_full_join(node: &LogicalPlan) -> Option<&Join> {
    match node {
        LogicalPlan::Join(join) if join.join_type == JoinType::Full => Some(join),
        _ => None,
    }
}

impl Planner {
    /// Rewrites the FULL JOINs of `plan` as unions. A join within a subquery is left until that
    /// subquery is planned.
    pub(crate) fn without_full_joins(&self, plan: LogicalPlan) -> Planned<LogicalPlan> {
        let mut has_full_join = false;
        plan.apply(|node| {
            has_full_join |= as_full_join(node).is_some();
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !has_full_join {
            return Ok(plan);
        }
        let of_node = |node: LogicalPlan| {
            // Each side and the condition are evaluated twice, and must give the same both times.
            match as_full_join(&node) {
                Some(join) if node.all_out_ref_exprs().is_empty() && !draws_values(&node)? => {
                    Ok(Transformed::yes(self.as_union(join, &node)?))
                }
                _ => Ok(Transformed::no(node)),
            }
        };
        let pruned = self.pruned(plan)?;
        rewriting(of_node, |of_node| pruned.transform_up(of_node).data())
    }

    fn as_union(&self, join: &Join, plan: &LogicalPlan) -> Planned<LogicalPlan> {
        let (left, right) = (self.rereadable(&join.left)?, self.rereadable(&join.right)?);
        // The larger side is streamed, so that only the smaller needs a hash table.
        let (outer, anti) = match largest_table(&left)? >= largest_table(&right)? {
            true => (JoinType::Left, JoinType::RightAnti),
            false => (JoinType::Right, JoinType::LeftAnti),
        };
        let branch = |join_type| -> Result<_> {
            let Join { on, filter, join_constraint, null_equality, .. } = join.clone();
            let rows = Join::try_new(
                left.clone(),
                right.clone(),
                on,
                filter,
                join_type,
                join_constraint,
                null_equality,
                false,
            )?;
            let columns = plan.schema().iter().enumerate().map(|(position, (table, field))| {
                let column = match rows.schema.index_of_column_by_name(table, field.name()) {
                    Some(_) => Expr::from((table, field)),
                    None => lit(ScalarValue::try_from(field.data_type())?),
                };
                Ok(column.alias(format!("column {position}")))
            });
            let columns = columns.collect::<Result<Vec<_>>>()?;
            Ok(Arc::new(
                LogicalPlanBuilder::from(LogicalPlan::Join(rows)).project(columns)?.build()?,
            ))
        };
        let union = LogicalPlan::Union(Union::try_new_with_loose_types(vec![
            branch(outer)?,
            branch(anti)?,
        ])?);
        let columns: Vec<_> = union.schema().iter().map(Expr::from).collect();
        Ok(project_as(union.into(), columns.into_iter(), plan)?)
    }

    /// Prepares a `side` to be read twice. One that is more than a filtered table is materialised,
    /// or else each nested FULL JOIN would double its work.
    fn rereadable(&self, side: &Arc<LogicalPlan>) -> Planned<Arc<LogicalPlan>> {
        let has_join = side.exists(|node| Ok(matches!(node, LogicalPlan::Join(_))))?;
        if has_join || is_nested(side)? {
            Ok(self.materialised("side", side)?.into())
        } else {
            Ok(side.clone())
        }
    }
}
