//! Correlated scalar subqueries that only look up a value. DataFusion takes only those that are
//! aggregates.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Subquery, Volatility, create_udf, lit,
    when,
};
use dbo_common::error::too_many_rows;

/// Turns such a subquery into two aggregates, for its first value and for its count of rows. So
/// several rows are an error only if an outer row asks for them.
pub(super) fn aggregate(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarSubquery(lookup) = &expr else { return Ok(Transformed::no(expr)) };
    let is_reduced =
        |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Limit(_)));
    let LogicalPlan::Projection(select) = &*lookup.subquery else {
        return Ok(Transformed::no(expr));
    };
    if lookup.outer_ref_columns.is_empty() || select.input.exists(is_reduced)? {
        return Ok(Transformed::no(expr));
    }
    let reduced = |call: Expr| -> Result<Expr> {
        let plan = LogicalPlanBuilder::from(select.input.clone())
            .aggregate(Vec::<Expr>::new(), [call])?
            .build()?;
        Ok(Expr::ScalarSubquery(Subquery {
            outer_ref_columns: plan.all_out_ref_exprs(),
            subquery: Arc::new(plan),
            ..lookup.clone()
        }))
    };
    let value = reduced(first_value(select.expr[0].clone().unalias(), Vec::new()))?;
    Ok(Transformed::yes(when(is_at_most_one(reduced(count(lit(1)))?), value).end()?))
}

/// An expression that is true, unless `count` is above 1, which is an error.
pub fn is_at_most_one(count: Expr) -> Expr {
    let check = |arguments: &[ColumnarValue]| {
        let counts = ColumnarValue::values_to_arrays(arguments)?.remove(0);
        if counts.as_primitive::<Int64Type>().iter().any(|count| count > Some(1)) {
            return Err(too_many_rows().into());
        }
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(vec![true; counts.len()]))))
    };
    create_udf(
        "is_at_most_one",
        vec![DataType::Int64],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(check),
    )
    .call(vec![count])
}
