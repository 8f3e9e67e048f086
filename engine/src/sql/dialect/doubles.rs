//! Where a result is a double: after `/`, and wherever a double meets a decimal.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use sqlparser::ast::BinaryOperator;

/// Makes `/` divide as doubles, and leaves the truncating division to `//`.
#[derive(Debug)]
pub(super) struct Division;

impl ExprPlanner for Division {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let both_are = |is_kind: fn(&DataType) -> bool| {
            [&expr.left, &expr.right].iter().all(|side| side.get_type(schema).is_ok_and(|kind| is_kind(&kind) || kind.is_null()))
        };
        Ok(match expr.op {
            BinaryOperator::DuckIntegerDivide if both_are(DataType::is_integer) => PlannerResult::Planned(expr.left / expr.right),
            BinaryOperator::Divide | BinaryOperator::DuckIntegerDivide if both_are(DataType::is_numeric) => {
                PlannerResult::Planned(cast(expr.left, DataType::Float64) / cast(expr.right, DataType::Float64))
            }
            _ => PlannerResult::Original(expr),
        })
    }
}

/// DataFusion would make the double a decimal of 15 places, which loses small values and fails on
/// large ones.
pub(super) fn win_over_decimals(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let compares_or_chooses = match &expr {
        // Its arithmetic already prefers doubles.
        Expr::BinaryExpr(binary) => !binary.op.is_numerical_operators() && !binary.op.is_logic_operator(),
        Expr::Between(_) | Expr::InList(_) | Expr::Case(_) | Expr::ScalarFunction(_) => true,
        _ => false,
    };
    let mut float = None;
    if compares_or_chooses {
        expr.apply_children(|child| {
            let own = child.get_type(schema).ok().filter(DataType::is_floating);
            float = float.take().max(own);
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    let Some(float) = float else { return Ok(Transformed::no(expr)) };
    expr.map_children(|child| match child.get_type(schema) {
        Ok(data_type) if data_type.is_decimal() => Ok(Transformed::yes(cast(child, float.clone()))),
        _ => Ok(Transformed::no(child)),
    })
}
