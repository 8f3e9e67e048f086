//! Limits on a number, from the ranges of the columns behind it. They size the pad of its bounds.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator};
use dbo_estimator::{Interval, TupleRange};

use crate::dialect::{ROUND_TO_EVEN, arithmetic_parts};
use crate::error::Result;
use crate::expr::{Compiler, SUBQUERY, constant};
use crate::snapshot::doubles;

/// `None` if nothing is known, and [`Interval::EVERYTHING`] if there is known to be no limit.
pub(super) fn tuple_range(
    expr: &Expr,
    streamed: usize,
    compiler: &mut Compiler,
) -> Result<Option<TupleRange>> {
    let Some(any) = value_range(expr, None, compiler)? else { return Ok(None) };
    Ok(Some(TupleRange { any, body: value_range(expr, Some(streamed), compiler)?.unwrap_or(any) }))
}

/// With `streamed`, that input's head does not count.
fn value_range(
    expr: &Expr,
    streamed: Option<usize>,
    compiler: &mut Compiler,
) -> Result<Option<Interval>> {
    if let Expr::Column(name) = expr
        && let Some((low, high)) = compiler.inputs.limits(name)?
    {
        return Ok(Some(hull([low, high])));
    }
    // The words of a computed column know only the range of their type.
    let is_known = !compiler.inputs.is_computed(expr);
    let Some(scalar) =
        compiler.infallible(expr)?.filter(|scalar| is_known && scalar.dictionary.is_none())
    else {
        return derived_range(expr, &mut Columns(streamed, compiler));
    };
    let body = streamed.and_then(|input| scalar.column_of(input)).map(|column| column.body_range());
    let (low, high) = match body {
        // They are all NULL.
        Some(None) => return Ok(Some(hull([0.0]))),
        Some(Some(body)) => body.into_inner(),
        None => (scalar.range.low, scalar.range.high),
    };
    let Some(own) = doubles(&scalar.decode(&vec![low, high].into())?)
        .map(|ends| hull(ends.values().iter().copied()))
    else {
        return Ok(None);
    };
    if scalar.column_position().is_some() || streamed.is_none() && own != Interval::EVERYTHING {
        return Ok(Some(own));
    }
    // A lookup table may hold infinities for values that no row of the query has.
    Ok(match derived_range(expr, &mut Columns(streamed, compiler))? {
        Some(derived) => Some(Interval {
            low: derived.low.max(own.low).min(own.high),
            high: derived.high.min(own.high).max(own.low),
        }),
        None => Some(own).filter(|own| *own != Interval::EVERYTHING),
    })
}

pub(super) fn product_range(a: Interval, b: Interval) -> Interval {
    hull([a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high])
}

trait Operands {
    fn range(&mut self, operand: &Expr) -> Result<Option<Interval>>;
    fn least_magnitude(&self, operand: &Expr) -> Result<f64>;
}

struct Columns<'a, 'b>(Option<usize>, &'a mut Compiler<'b>);

impl Operands for Columns<'_, '_> {
    fn range(&mut self, operand: &Expr) -> Result<Option<Interval>> {
        value_range(operand, self.0, self.1)
    }

    fn least_magnitude(&self, operand: &Expr) -> Result<f64> {
        least_magnitude(operand, self.1)
    }
}

/// With the most tuples that one aggregate can take.
struct Aggregates<'a, 'b>(f64, &'a mut Compiler<'b>);

impl Operands for Aggregates<'_, '_> {
    fn range(&mut self, operand: &Expr) -> Result<Option<Interval>> {
        let (Expr::AggregateFunction(call), tuples) = (operand, hull([0.0, self.0])) else {
            return constant(operand)
                .map_or_else(|| derived_range(operand, self), |value| Ok(Some(hull([value]))));
        };
        let mut values = || value_range(&call.params.args[0], None, self.1);
        Ok(match call.func.name() {
            "count" => Some(tuples),
            "sum" => values()?.map(|range| product_range(range, tuples)),
            "min" | "max" | "avg" | "median" | "first_value" => values()?,
            _ => None,
        })
    }

    fn least_magnitude(&self, operand: &Expr) -> Result<f64> {
        least_magnitude(operand, self.1)
    }
}

/// That of an expression of aggregates, each of which takes at most so many `tuples`.
pub(crate) fn aggregated_range(
    expr: &Expr,
    tuples: f64,
    compiler: &mut Compiler,
) -> Result<Option<Interval>> {
    Aggregates(tuples, compiler).range(expr)
}

/// From the ranges of its operands.
fn derived_range(expr: &Expr, operands: &mut dyn Operands) -> Result<Option<Interval>> {
    if let Some((left, operator, right)) = arithmetic_parts(expr) {
        let Some((a, b)) = operands.range(left)?.zip(operands.range(right)?) else {
            return Ok(None);
        };
        let mut seconds = vec![b.low, b.high];
        if operator == Operator::Divide && b.contains(0.0) {
            // A quotient is largest at the smallest divisors other than zero.
            let step = operands.least_magnitude(right)?;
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
    let mut mapped = |inner, function: &dyn Fn(f64) -> f64| -> Result<_> {
        let range = operands.range(inner)?;
        // Each of the functions is monotone on either side of zero.
        Ok(range.map(|range| {
            hull([range.low, 0f64.clamp(range.low, range.high), range.high].map(function))
        }))
    };
    match expr {
        // A cast to a coarser type moves a value by less than that type can tell.
        Expr::Cast(cast) if cast.field.data_type().is_numeric() => mapped(&cast.expr, &|x| x),
        Expr::Negative(inner) => mapped(inner, &|x| -x),
        Expr::ScalarFunction(call) => match call.name() {
            "nullif" | "round" | ROUND_TO_EVEN | "floor" | "ceil" | "trunc" => {
                mapped(&call.args[0], &|x| x)
            }
            "sqrt" => mapped(&call.args[0], &|x| x.max(0.0).sqrt()),
            "power" | "pow"
                if let Some(exponent) =
                    constant(&call.args[1]).filter(|&exponent| exponent > 0.0) =>
            {
                // Only whole powers are taken of negative numbers.
                mapped(&call.args[0], &|x| {
                    if exponent.fract() == 0.0 { x } else { x.max(0.0) }.powf(exponent)
                })
            }
            "abs" => mapped(&call.args[0], &f64::abs),
            "exp" => mapped(&call.args[0], &f64::exp),
            "coalesce" | "least" | "greatest" => either(call.args.iter(), operands),
            name if name.starts_with(SUBQUERY) => {
                let ends = call.func.evaluate_bounds(&[])?;
                let [low, high] =
                    [ends.lower(), ends.upper()].map(|end| f64::try_from(end.clone()).ok());
                Ok(low.zip(high).map(|(low, high)| hull([low, high])))
            }
            _ => Ok(None),
        },
        Expr::Case(case) => {
            let branches = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            either(branches.map(AsRef::as_ref), operands)
        }
        _ => Ok(None),
    }
}

fn either<'a>(
    branches: impl Iterator<Item = &'a Expr>,
    operands: &mut dyn Operands,
) -> Result<Option<Interval>> {
    let mut ends = Vec::new();
    for branch in branches {
        let Some(range) = operands.range(branch)? else { return Ok(None) };
        ends.extend([range.low, range.high]);
    }
    Ok(Some(hull(ends)))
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
