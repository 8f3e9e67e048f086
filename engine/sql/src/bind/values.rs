//! Binding VALUES, whose columns get their types by our rule and not by DataFusion's.

use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder};
use sqlparser::ast::{SetExpr, TableFactor};

use crate::dialect::unify_early;
use crate::rewrite::build;

/// Puts each VALUES of `body` into a FROM clause, as the binder has a hook only there.
pub(crate) fn move_into_from(body: &mut SetExpr) {
    match body {
        SetExpr::SetOperation { left, right, .. } => {
            move_into_from(left);
            move_into_from(right);
        }
        SetExpr::Values(_) => {
            let values = build::query_of(std::mem::replace(body, build::no_body()));
            let from = build::from(build::derived(values, None));
            *body = SetExpr::Select(build::select(vec![build::all()], from).into());
        }
        _ => {}
    }
}

#[derive(Debug)]
pub(crate) struct ValuesPlanner;

impl RelationPlanner for ValuesPlanner {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::Derived { subquery, .. } = &mut relation else {
            return Ok(RelationPlanning::Original(relation.into()));
        };
        let SetExpr::Values(values) = &mut *subquery.body else {
            return Ok(RelationPlanning::Original(relation.into()));
        };
        let schema = DFSchema::empty();
        let mut rows = Vec::new();
        for row in std::mem::take(&mut values.rows) {
            let cells = row.content.into_iter().map(|cell| context.sql_to_expr(cell, &schema));
            rows.push(cells.collect::<Result<Vec<_>>>()?);
        }
        let cells = rows.iter().flatten();
        if !find_window_exprs(cells.clone()).is_empty() || !find_aggregate_exprs(cells).is_empty() {
            return plan_err!("VALUES has no rows for an aggregate or a window function");
        }
        for position in 0..rows.first().map_or(0, Vec::len) {
            // Text is left out, as the type of another row could round it or cut it short.
            let is_text = |cell: &Expr| cell.get_type(&schema).is_ok_and(|own| own.is_string());
            let cells = rows.iter_mut().filter_map(|row| row.get_mut(position));
            unify_early(cells.filter(|cell| !is_text(cell)), &schema)?;
        }
        let plan = LogicalPlanBuilder::values(rows)?.build()?;
        Ok(RelationPlanning::Planned(PlannedRelation::new(plan, None).into()))
    }
}
