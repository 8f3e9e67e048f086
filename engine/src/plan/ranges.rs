//! Limits on a number, from the ranges of the columns behind it. They size the pad of its bounds.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator};
use dbo_estimator::Interval;

use crate::error::Result;
use crate::expr::Compiler;
use crate::snapshot::doubles;
use crate::sql::{ROUND_TO_EVEN, arithmetic_parts};

/// `None` if nothing is known, and [`Interval::EVERYTHING`] if there is known to be no limit.
pub(super) fn value_range(expr: &Expr, compiler: &mut Compiler) -> Result<Option<Interval>> {
    if let Some(scalar) = compiler.infallible(expr)?.filter(|scalar| scalar.dictionary.is_none()) {
        let ends = scalar.decode(&vec![scalar.range.low, scalar.range.high].into())?;
        let range = doubles(&ends).map(|ends| hull(ends.values().iter().copied()));
        // A lookup table may hold infinities for values that no row of the query has.
        if range != Some(Interval::EVERYTHING) || scalar.column_position().is_some() {
            return Ok(range);
        }
    }
    if let Some((left, operator, right)) = arithmetic_parts(expr) {
        let Some((a, b)) = value_range(left, compiler)?.zip(value_range(right, compiler)?) else {
            return Ok(None);
        };
        let mut seconds = vec![b.low, b.high];
        if operator == Operator::Divide && b.contains(0.0) {
            // A quotient is largest at the smallest divisors other than zero.
            let step = least_magnitude(right, compiler)?;
            seconds.retain(|&end| end != 0.0);
            seconds.extend([-step, step].into_iter().filter(|&near| b.contains(near)));
        }
        let pairs = seconds.into_iter().flat_map(|y| [(a.low, y), (a.high, y)]);
        return Ok(Some(hull(pairs.map(|(x, y)| match operator {
            Operator::Plus => x + y,
            Operator::Minus => x - y,
            Operator::Multiply => x * y,
            _ => x / y,
        }))));
    }
    let mut mapped = |inner, function: fn(f64) -> f64| -> Result<_> {
        let range = value_range(inner, compiler)?;
        // Each of the functions is monotone on either side of zero.
        Ok(range.map(|range| {
            hull([range.low, 0f64.clamp(range.low, range.high), range.high].map(function))
        }))
    };
    match expr {
        // A cast to a coarser type moves a value by less than that type can tell.
        Expr::Cast(cast) if cast.field.data_type().is_numeric() => mapped(&cast.expr, |x| x),
        Expr::Negative(inner) => mapped(inner, |x| -x),
        Expr::ScalarFunction(call) => match call.name() {
            "nullif" | "round" | ROUND_TO_EVEN | "floor" | "ceil" | "trunc" => {
                mapped(&call.args[0], |x| x)
            }
            "abs" => mapped(&call.args[0], f64::abs),
            "exp" => mapped(&call.args[0], f64::exp),
            _ => Ok(None),
        },
        Expr::Case(case) => {
            let mut ends = Vec::new();
            for branch in case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr) {
                let Some(range) = value_range(branch, compiler)? else { return Ok(None) };
                ends.extend([range.low, range.high]);
            }
            Ok(Some(hull(ends)))
        }
        _ => Ok(None),
    }
}

/// No value of `expr` but zero is nearer to zero than this.
fn least_magnitude(expr: &Expr, compiler: &Compiler) -> Result<f64> {
    let own = resolution(&compiler.data_type(expr)?);
    Ok(match expr {
        Expr::Cast(cast) => own.max(least_magnitude(&cast.expr, compiler)?),
        Expr::ScalarFunction(call) if call.name() == "nullif" => {
            least_magnitude(&call.args[0], compiler)?
        }
        _ => own,
    })
}

fn hull(values: impl IntoIterator<Item = f64>) -> Interval {
    let mut values = values.into_iter();
    let finite = values.try_fold(Interval::EMPTY, |range, value| {
        value.is_finite().then(|| range.including(value))
    });
    finite.filter(|range| *range != Interval::EMPTY).unwrap_or(Interval::EVERYTHING)
}

/// The gap between neighbouring values of a numeric type; none for floats.
pub(super) fn resolution(data_type: &DataType) -> f64 {
    match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
            10f64.powi(-i32::from(*scale))
        }
        other => f64::from(other.is_integer()),
    }
}
