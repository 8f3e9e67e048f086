//! Mends that change a type or a name, and so must be made while the plan is bound.

use std::hash::BuildHasher;

use arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawWindowExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use foldhash::fast::FixedState;
use sqlparser::ast::BinaryOperator;

#[derive(Debug)]
pub(super) struct Planner;

impl ExprPlanner for Planner {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is = |side: &Expr, is_kind: fn(&DataType) -> bool| {
            side.get_type(schema).is_ok_and(|kind| is_kind(&kind) || kind.is_null())
        };
        let both_are = |is_kind| is(&expr.left, is_kind) && is(&expr.right, is_kind);
        match expr.op {
            // `/` divides as doubles, and leaves the truncating division to `//`.
            BinaryOperator::DuckIntegerDivide if both_are(DataType::is_integer) => {
                return Ok(PlannerResult::Planned(expr.left / expr.right));
            }
            BinaryOperator::Divide | BinaryOperator::DuckIntegerDivide
                if both_are(DataType::is_numeric) =>
            {
                let [left, right] =
                    [expr.left, expr.right].map(|side| cast(side, DataType::Float64));
                return Ok(PlannerResult::Planned(left / right));
            }
            // Beside a difference of times, a number counts seconds.
            BinaryOperator::Lt
            | BinaryOperator::LtEq
            | BinaryOperator::Gt
            | BinaryOperator::GtEq
            | BinaryOperator::Eq
            | BinaryOperator::NotEq
                if matches!(expr.right, Expr::Literal(ref value, _) if value.data_type().is_numeric())
                    && matches!(expr.left.get_type(schema), Ok(DataType::Duration(_))) =>
            {
                let microseconds =
                    cast(cast(expr.right, DataType::Float64) * lit(1e6), DataType::Int64);
                expr.right = cast(microseconds, DataType::Duration(TimeUnit::Microsecond));
            }
            // A date would drop the hours of an interval.
            BinaryOperator::Plus | BinaryOperator::Minus => {
                let may_have_hours = |side: &Expr| {
                    !is_whole_days(side)
                        && is(side, |kind| {
                            matches!(kind, DataType::Interval(_) | DataType::Duration(_))
                        })
                };
                let is_date =
                    |side: &Expr| side.get_type(schema).is_ok_and(|kind| kind == DataType::Date32);
                let as_instant =
                    |side| cast(side, DataType::Timestamp(TimeUnit::Microsecond, None));
                if may_have_hours(&expr.right) && is_date(&expr.left) {
                    expr.left = as_instant(expr.left);
                } else if is_date(&expr.right) && may_have_hours(&expr.left) {
                    expr.right = as_instant(expr.right);
                }
            }
            _ => {}
        }
        Ok(PlannerResult::Original(expr))
    }

    fn plan_aggregate(
        &self,
        mut call: RawAggregateExpr,
    ) -> Result<PlannerResult<RawAggregateExpr>> {
        call.args.iter_mut().chain(call.filter.as_deref_mut()).for_each(name_uniquely);
        Ok(PlannerResult::Original(call))
    }

    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        call.args.iter_mut().take(1).chain(call.filter.as_deref_mut()).for_each(name_uniquely);
        Ok(PlannerResult::Original(call))
    }
}

fn is_whole_days(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Literal(
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano { nanoseconds: 0, .. })),
            _
        )
    )
}

/// DataFusion tells calls apart by names that leave out brackets and casts, so that it would take
/// `sum(a * (1 + b))` and `sum(a * 1 + b)` for one column.
fn name_uniquely(argument: &mut Expr) {
    if argument.any_column_refs() && !matches!(argument, Expr::Column(_)) {
        let name = format!(
            "{}#{:x}",
            argument.schema_name(),
            FixedState::default().hash_one(&*argument) as u32
        );
        *argument = std::mem::take(argument).alias(name);
    }
}
