//! Casts and text functions whose results in DataFusion are not DuckDB's.

use std::sync::{Arc, OnceLock};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::expr_fn::{character_length, regexp_like, replace, round};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, Like, Operator, ScalarUDF, TryCast, Volatility,
    binary_expr, cast, create_udf, lit, when,
};

/// The function that a cast of a double to an integer calls first.
pub(crate) const ROUND_TO_EVEN: &str = "round_even";

/// Runs before coercion, when every cast is still the user's own.
pub(super) fn mend(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    match &mut expr {
        // A cast to an integer rounds.
        Expr::Cast(Cast { expr: operand, field })
        | Expr::TryCast(TryCast { expr: operand, field })
            if field.data_type().is_integer() =>
        {
            match operand.get_type(schema) {
                Ok(source) if source.is_floating() => {
                    **operand = round_to_even(std::mem::take(operand))
                }
                Ok(source) if source.is_decimal() => {
                    **operand = round(vec![std::mem::take(operand)])
                }
                _ => return Ok(Transformed::no(expr)),
            }
        }
        // A negative start counts from the end.
        Expr::ScalarFunction(call)
            if call.name() == "substr"
                && call.args.len() > 1
                && !is_natural_number(&call.args[1]) =>
        {
            let (text, start) = (call.args[0].clone(), call.args[1].clone());
            let from_end = character_length(text) + start.clone() + lit(1i64);
            call.args[1] = when(start.clone().lt(lit(0i64)), from_end).otherwise(start)?;
        }
        // Without ESCAPE, a backslash is an ordinary character.
        Expr::Like(Like { pattern, escape_char: None, .. })
            if text_of(pattern).is_none_or(|text| text.contains('\\')) =>
        {
            **pattern = replace(std::mem::take(pattern), lit("\\"), lit("\\\\"));
        }
        // The pattern is a regular expression for the whole text.
        Expr::SimilarTo(Like { negated, expr: text, pattern, .. }) => {
            let join = |a, b| binary_expr(a, Operator::StringConcat, b);
            let whole = join(join(lit("^(?:"), std::mem::take(pattern)), lit(")$"));
            let matches = regexp_like(std::mem::take(text), whole, None);
            expr = if *negated { !matches } else { matches };
        }
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

fn is_natural_number(expr: &Expr) -> bool {
    matches!(expr, Expr::Literal(ScalarValue::Int64(Some(0..)), _))
}

fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn round_to_even(operand: Expr) -> Expr {
    let apply = |arguments: &[ColumnarValue]| {
        let values = ColumnarValue::values_to_arrays(arguments)?;
        let rounded =
            values[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even);
        Ok(ColumnarValue::Array(Arc::new(rounded)))
    };
    // One shared function, so that two equal calls are equal expressions.
    static FUNCTION: OnceLock<ScalarUDF> = OnceLock::new();
    let make = || {
        create_udf(
            ROUND_TO_EVEN,
            vec![DataType::Float64],
            DataType::Float64,
            Volatility::Immutable,
            Arc::new(apply),
        )
    };
    FUNCTION.get_or_init(make).call(vec![cast(operand, DataType::Float64)])
}
