//! CASE within CASE, over which DataFusion takes exponential time.
//!
//! To tell whether a CASE can be NULL it walks the conditions and the results, besides its walk for
//! the type, and that compounds at each level. But it stops at the first result that can be NULL,
//! and passes over the conditions of a CASE that compares values. So a CASE with many levels below
//! it becomes *opaque*: `CASE WHEN c THEN r END` is written `CASE TRUE WHEN NULL THEN NULL WHEN c
//! THEN r END`, which means the same.
//!
//! The normaliser does that for what the user has nested. This file does it for projections above
//! one another, as both engines replace columns by their expressions.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::pass::rewrite_expressions;

/// So many levels of CASE stay as they are. One that is the whole ELSE of another costs nothing,
/// and does not count.
pub(crate) const MAX_CASE_LEVELS: usize = 5;
/// So many levels stay as they are in projections above one another. They are nested only if each
/// uses the one below.
const MAX_STACKED_LEVELS: usize = 8;

fn levels(expr: &Expr) -> usize {
    let own_level = |operand: &Expr| match expr {
        Expr::Case(case) => {
            let is_else = case.else_expr.as_deref().is_some_and(|own| std::ptr::eq(own, operand));
            usize::from(!is_else || !matches!(operand, Expr::Case(_)))
        }
        _ => 0,
    };
    let mut most = 0;
    let _ = expr.apply_children(|operand| {
        most = most.max(levels(operand) + own_level(operand));
        Ok(TreeNodeRecursion::Continue)
    });
    most
}

fn make_opaque(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::Case(case) = &mut expr else { return Ok(Transformed::no(expr)) };
    let first_result = &case.when_then_expr[0].1;
    if case.expr.is_some() && first_result.as_literal().is_some_and(ScalarValue::is_null) {
        return Ok(Transformed::no(expr));
    }
    let null_like = |other: &Expr| -> Result<Box<Expr>> {
        Ok(lit(ScalarValue::try_new_null(&other.get_type(schema)?)?).into())
    };
    let subject = case.expr.get_or_insert_with(|| lit(true).into());
    let never = (null_like(subject)?, null_like(first_result)?);
    case.when_then_expr.insert(0, never);
    Ok(Transformed::yes(expr))
}

/// [`hide_stacked_cases`] as a rule of the optimiser, whose simplifier turns other expressions into
/// CASE.
#[derive(Debug)]
pub(super) struct HideStackedCases;

impl OptimizerRule for HideStackedCases {
    fn name(&self) -> &str {
        "hide_stacked_cases"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        hide_stacked_cases(plan)
    }
}

/// Makes CASE opaque high up in a stack of projections with CASE.
pub(super) fn hide_stacked_cases(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    hide_stacked(plan, &mut 0)
}

/// Raises `most` to the levels of CASE that lie above one another in `plan`.
fn hide_stacked(plan: LogicalPlan, most: &mut usize) -> Result<Transformed<LogicalPlan>> {
    let mut below = 0;
    let plan = plan
        .map_subqueries(hide_stacked_cases)?
        .transform_data(|plan| plan.map_children(|input| hide_stacked(input, &mut below)))?;
    let own = match &plan.data {
        LogicalPlan::Projection(select) => select.expr.iter().map(levels).max().unwrap_or(0),
        _ => 0,
    };
    *most = (below + own).max(*most);
    if own == 0 || below + own <= MAX_STACKED_LEVELS {
        return Ok(plan);
    }
    let schema = plan.data.inputs()[0].schema().clone();
    plan.transform_data(|node| {
        rewrite_expressions(node, |expr| expr.transform_up(|part| make_opaque(part, &schema)))
    })
}
