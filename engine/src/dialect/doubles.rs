//! Wherever a double meets a decimal, the result is a double.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast};

use super::cast_columns;

/// DataFusion would make the double a decimal of 15 places, which loses small values and fails on
/// large ones.
pub(super) fn win_over_decimals(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut float = None;
    if let Expr::InSubquery(InSubquery { expr: operand, subquery, .. })
    | Expr::SetComparison(SetComparison { expr: operand, subquery, .. }) = &mut expr
    {
        float = subquery
            .subquery
            .schema()
            .fields()
            .first()
            .map(|field| field.data_type().clone())
            .filter(DataType::is_floating);
        if operand.get_type(schema).is_ok_and(|data_type| data_type.is_floating()) {
            let rows = cast_columns(subquery.subquery.clone(), |_, data_type| {
                data_type.is_decimal().then_some(DataType::Float64)
            })?;
            subquery.subquery = rows.data;
            return Ok(Transformed::new_transformed(expr, rows.transformed));
        }
    }
    let compares_or_chooses = match &expr {
        // Its arithmetic already prefers doubles.
        Expr::BinaryExpr(binary) => {
            !binary.op.is_numerical_operators() && !binary.op.is_logic_operator()
        }
        Expr::Between(_) | Expr::InList(_) | Expr::Case(_) | Expr::ScalarFunction(_) => true,
        _ => false,
    };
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

pub(super) fn win_in_unions(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Union(mut union) = node else { return Ok(Transformed::no(node)) };
    let has_float = |position: usize| {
        union.inputs.iter().any(|input| input.schema().field(position).data_type().is_floating())
    };
    let target = |position, data_type: &DataType| {
        (data_type.is_decimal() && has_float(position)).then_some(DataType::Float64)
    };
    let inputs = union
        .inputs
        .iter()
        .map(|input| cast_columns(input.clone(), target))
        .collect::<Result<Vec<_>>>()?;
    let has_changed = inputs.iter().any(|input| input.transformed);
    union.inputs = inputs.into_iter().map(|input| input.data).collect();
    Ok(Transformed::new_transformed(LogicalPlan::Union(union), has_changed))
}
