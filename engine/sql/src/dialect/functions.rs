//! Casts and text functions whose results in DataFusion are not DuckDB's.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, StringViewArray};
use arrow::compute::binary;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::expr_fn::{regexp_like, replace, round};
use datafusion::logical_expr::expr::{InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Like, Operator, TryCast, binary_expr, cast, lit,
};

use super::internal;

/// The function that a cast of a double to an integer calls first.
pub const ROUND_TO_EVEN: &str = "round_even";

/// Replaces a cast or a text function by one that answers as DuckDB does. It runs before coercion,
/// when every cast is still the user's own.
pub(super) fn follow_duckdb(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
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
        Expr::Negative(operand)
            if let Ok(span @ DataType::Duration(_)) = operand.get_type(schema) =>
        {
            expr = lit(ScalarValue::new_zero(&span)?) - std::mem::take(&mut **operand);
        }
        // A whole number counts seconds.
        Expr::Cast(Cast { expr: operand, field })
        | Expr::TryCast(TryCast { expr: operand, field })
            if let DataType::Timestamp(TimeUnit::Microsecond, zone) = field.data_type()
                && operand.get_type(schema).is_ok_and(|source| source.is_integer()) =>
        {
            **operand =
                cast(std::mem::take(operand), DataType::Timestamp(TimeUnit::Second, zone.clone()));
        }
        // Arrow writes an operand as text in a way of its own.
        Expr::ScalarFunction(call) if matches!(call.name(), "concat" | "concat_ws") => {
            let is_other = |own: DataType| !own.is_string() && !own.is_binary() && !own.is_nested();
            for part in
                call.args.iter_mut().filter(|part| part.get_type(schema).is_ok_and(is_other))
            {
                *part = cast(std::mem::take(part), DataType::Utf8View);
            }
        }
        // `= ANY` and `<> ALL` are IN and NOT IN, which both engines run as lookups.
        Expr::SetComparison(SetComparison { expr: sought, subquery, op, quantifier })
            if matches!(
                (*op, *quantifier),
                (Operator::Eq, SetQuantifier::Any) | (Operator::NotEq, SetQuantifier::All)
            ) =>
        {
            expr = Expr::InSubquery(InSubquery::new(
                std::mem::take(sought),
                subquery.clone(),
                *op == Operator::NotEq,
            ));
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

/// Replaces what DataFusion would fail on while it runs: the powers that are NaN or infinite, and
/// the difference of two dates, whose range it cannot estimate.
pub(super) fn never_fail(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    fn doubles(values: &ArrayRef) -> &Float64Array {
        values.as_primitive()
    }
    let is = |operand: &Expr, wanted| operand.get_type(schema).is_ok_and(|own| own == wanted);
    Ok(Transformed::yes(match &mut expr {
        Expr::ScalarFunction(call)
            if call.name() == "sqrt" && is(&call.args[0], DataType::Float64) =>
        {
            let kernel = |operands: &[ArrayRef]| {
                Ok(Arc::new(doubles(&operands[0]).unary::<_, Float64Type>(f64::sqrt)) as _)
            };
            internal::call("square_root", None, kernel, std::mem::take(&mut call.args))
        }
        Expr::ScalarFunction(call)
            if call.name() == "power"
                && call.args.iter().all(|operand| is(operand, DataType::Float64)) =>
        {
            let kernel = |operands: &[ArrayRef]| {
                Ok(Arc::new(binary::<_, _, _, Float64Type>(
                    doubles(&operands[0]),
                    doubles(&operands[1]),
                    f64::powf,
                )?) as _)
            };
            internal::call("raised", None, kernel, std::mem::take(&mut call.args))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right })
            if is(right, DataType::Date32) && is(left, DataType::Date32) =>
        {
            let [later, earlier] = [left, right].map(|date| {
                cast(cast(std::mem::take(&mut **date), DataType::Int32), DataType::Int64)
            });
            later - earlier
        }
        _ => return Ok(Transformed::no(expr)),
    }))
}

/// A call of our own `substring`, or `None` if DataFusion's is right for these arguments.
pub(super) fn any_substring(arguments: &[Expr]) -> Option<Expr> {
    let types = std::iter::once(DataType::Utf8View).chain(std::iter::repeat(DataType::Int64));
    let typed = arguments.iter().cloned().zip(types).map(|(argument, to)| cast(argument, to));
    (!arguments.iter().skip(1).all(is_natural_number))
        .then(|| internal::call("substring", None, substring, typed.collect()))
}

fn is_natural_number(expr: &Expr) -> bool {
    matches!(expr, Expr::Literal(ScalarValue::Int64(Some(0..)), _))
}

fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

fn round_to_even(operand: Expr) -> Expr {
    let kernel = |operands: &[ArrayRef]| {
        let doubles = operands[0].as_primitive::<Float64Type>();
        Ok(Arc::new(doubles.unary::<_, Float64Type>(f64::round_ties_even)) as _)
    };
    internal::call(ROUND_TO_EVEN, None, kernel, vec![cast(operand, DataType::Float64)])
}

/// A negative start counts from the end, and a negative length takes the characters before the
/// start.
fn substring(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let numbers = |position: usize| {
        arguments.get(position).map(|numbers| numbers.as_primitive::<Int64Type>().iter())
    };
    let (mut starts, mut lens) = (numbers(1), numbers(2));
    let parts = arguments[0].as_string_view().iter().map(|text| {
        let start = starts.as_mut().and_then(|starts| starts.next()?);
        let len = lens.as_mut().map_or(Some(i64::MAX), |lens| lens.next()?);
        let (text, start) = text.zip(start)?;
        let start = if start < 0 { start + text.chars().count() as i64 } else { start - 1 };
        let end = start.saturating_add(len?);
        let offset = |characters: i64| {
            text.char_indices()
                .nth(characters.max(0) as usize)
                .map_or(text.len(), |(offset, _)| offset)
        };
        Some(&text[offset(start.min(end))..offset(start.max(end))])
    });
    Ok(Arc::new(StringViewArray::from_iter(parts)))
}
