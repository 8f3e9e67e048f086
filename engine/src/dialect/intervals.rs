//! Intervals order by their length. DataFusion would compare months, days and nanoseconds in turn.

use std::sync::{Arc, OnceLock};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarUDF, Volatility, cast,
    create_udf,
};

pub(super) fn compare_by_length(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let compares = match &expr {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => op.negate().is_some(),
        Expr::AggregateFunction(call) => matches!(call.func.name(), "min" | "max"),
        Expr::WindowFunction(call) => ["min", "max", "skyline"]
            .iter()
            .any(|name| call.fun.name().split('_').next() == Some(name)),
        other => matches!(other, Expr::Between(_) | Expr::InList(_)),
    };
    if compares {
        expr.map_children(|operand| as_length(operand, schema))
    } else {
        Ok(Transformed::no(expr))
    }
}

pub(super) fn sort_by_length(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (LogicalPlan::Sort(_), schema) = (&node, node.schema().clone()) else {
        return Ok(Transformed::no(node));
    };
    node.map_expressions(|key| as_length(key, &schema))
}

/// An interval in nanoseconds alone, with 30 days to a month. Any other operand stays as it is.
fn as_length(operand: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
    const NANOSECONDS_PER_DAY: i128 = 86_400_000_000_000;
    let length = |IntervalMonthDayNano { months, days, nanoseconds }| {
        let all = (30 * i128::from(months) + i128::from(days)) * NANOSECONDS_PER_DAY
            + i128::from(nanoseconds);
        // Past 292 years the days take the rest, and they are compared first.
        match i64::try_from(all) {
            Ok(all) => IntervalMonthDayNano::new(0, 0, all),
            Err(_) => {
                let days =
                    all.div_euclid(NANOSECONDS_PER_DAY).clamp(i32::MIN.into(), i32::MAX.into());
                IntervalMonthDayNano::new(
                    0,
                    days as i32,
                    all.rem_euclid(NANOSECONDS_PER_DAY) as i64,
                )
            }
        }
    };
    let apply = move |arguments: &[ColumnarValue]| {
        let values = ColumnarValue::values_to_arrays(arguments)?;
        let lengths = values[0]
            .as_primitive::<IntervalMonthDayNanoType>()
            .unary::<_, IntervalMonthDayNanoType>(length);
        Ok(ColumnarValue::Array(Arc::new(lengths)))
    };
    static FUNCTION: OnceLock<ScalarUDF> = OnceLock::new();
    let make = || {
        create_udf(
            "interval_length",
            vec![INTERVAL],
            INTERVAL,
            Volatility::Immutable,
            Arc::new(apply),
        )
    };
    Ok(match operand {
        // Asking for the type of each part of a long chain would take quadratic time.
        Expr::BinaryExpr(BinaryExpr { op, .. }) if !op.is_numerical_operators() => {
            Transformed::no(operand)
        }
        _ if matches!(operand.get_type(schema), Ok(DataType::Interval(_))) => {
            Transformed::yes(FUNCTION.get_or_init(make).call(vec![cast(operand, INTERVAL)]))
        }
        _ => Transformed::no(operand),
    })
}

/// Those of a constant that can be read as an interval, unless it has months, whose length varies.
pub(crate) fn days_and_nanoseconds(constant: &ScalarValue) -> Option<(i32, i64)> {
    match constant.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)).ok()? {
        ScalarValue::IntervalMonthDayNano(Some(interval)) if interval.months == 0 => {
            Some((interval.days, interval.nanoseconds))
        }
        _ => None,
    }
}
