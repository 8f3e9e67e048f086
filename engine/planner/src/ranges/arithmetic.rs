//! The ranges of operators and casts.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator};
use dbo_estimator::Interval;
use dbo_storage::{SECONDS_PER_DAY, UTC, words_per_second};

use super::Ranges;

/// The relative errors allowed for when an end is computed in doubles, and a value in its own type.
const DOUBLE_ERROR: f64 = 1e-12;
const FLOAT_ERROR: f64 = 1e-6;
/// A double holds any date to within this many seconds.
const TIME_ERROR: f64 = 1e-3;
/// Doubles hold every integer up to here.
const MAX_EXACT_INTEGER: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

impl Ranges<'_, '_> {
    pub(crate) fn of_arithmetic(
        &mut self,
        left: &Expr,
        operator: Operator,
        right: &Expr,
        result: &DataType,
    ) -> Interval {
        let (mut a, mut b) = (self.of_operand(left), self.of_operand(right));
        if a.is_empty() || b.is_empty() {
            return Interval::EMPTY;
        }
        match operator {
            Operator::Plus | Operator::Minus => {
                let Some(types) = self.data_type(left).zip(self.data_type(right)) else {
                    return Interval::EVERYTHING;
                };
                // Beside a date, a number counts days, and so does the difference of two dates.
                let unit = |data_type: &DataType| {
                    let has_time = types.0.is_temporal() || types.1.is_temporal();
                    if has_time && !data_type.is_temporal() { SECONDS_PER_DAY } else { 1.0 }
                };
                (a, b) = (mapped(a, |x| x * unit(&types.0)), mapped(b, |x| x * unit(&types.1)));
                let range = match operator {
                    Operator::Plus => sum_range(a, b),
                    _ => difference_range(a, b).intersection(self.of_time_between(right, left)),
                };
                mapped(range, |x| x / unit(result))
            }
            Operator::Multiply if left == right => mapped(a, |x| x * x),
            Operator::Multiply => product_range(a, b),
            // Floats divide by zero, where other types fail.
            Operator::Divide | Operator::Modulo
                if result.is_floating() && self.may_be_zero(right, b) =>
            {
                Interval::EVERYTHING
            }
            Operator::Modulo if result.is_floating() && !a.is_limited() => Interval::EVERYTHING,
            Operator::Divide => {
                let quotients = self.without_zero(right, b).map(|b| quotient_range(a, b));
                let range = quotients[0].hull(quotients[1]);
                if result.is_integer() {
                    mapped(range, f64::trunc)
                } else {
                    outward(range, resolution(result))
                }
            }
            Operator::Modulo => {
                let most = b.reach_from(0.0) - f64::from(result.is_integer());
                a.including(0.0).intersection(hull([-most, most]))
            }
            Operator::BitwiseAnd if b.low >= 0.0 => b.including(0.0),
            _ => Interval::EVERYTHING,
        }
    }

    /// The range of a long chain of `+`, `-` and `*` on numbers, which is applied from left to
    /// right.
    pub(crate) fn of_chain(&mut self, operators: &[Operator], operands: &[Expr]) -> Interval {
        let first = self.of(&operands[0]);
        operators.iter().zip(&operands[1..]).fold(first, |left, (operator, right)| {
            let combine = match operator {
                Operator::Plus => sum_range,
                Operator::Minus => difference_range,
                _ => product_range,
            };
            combine(left, self.of(right))
        })
    }

    pub(crate) fn of_cast(&mut self, operand: &Expr, to: &DataType) -> Interval {
        let Some(from) = self.data_type(operand) else { return Interval::EVERYTHING };
        let range = self.of(operand);
        let is_number =
            |data_type: &DataType| data_type.is_numeric() || *data_type == DataType::Boolean;
        match (words_per_second(&from), words_per_second(to)) {
            _ if range.is_empty() || is_lossless(&from, to) => range,
            _ if is_number(&from) && is_number(to) => outward(range, resolution(to)),
            (Some(rate), None) if is_number(to) => outward(mapped(range, |x| x * rate), 1.0),
            (None, Some(rate)) if from.is_integer() => mapped(range, |x| x / rate),
            // Time zones differ by less than a day.
            _ if from.is_temporal() && to.is_temporal() && !(is_utc(&from) && is_utc(to)) => {
                padded(range, SECONDS_PER_DAY)
            }
            _ if from.is_temporal() && to.is_temporal() => range,
            _ => Interval::EVERYTHING,
        }
    }

    /// Splits the `range` of `expr` into its negative and its positive part.
    pub(crate) fn without_zero(&self, expr: &Expr, range: Interval) -> [Interval; 2] {
        let least = self.least_magnitude(expr).max(0f64.next_up());
        [[f64::NEG_INFINITY, -least], [least, f64::INFINITY]]
            .map(|side| range.intersection(hull(side)))
    }

    /// A lower limit on the magnitude of every value of `expr` other than zero.
    fn least_magnitude(&self, expr: &Expr) -> f64 {
        let own = self.data_type(expr).map_or(0.0, |data_type| resolution(&data_type));
        match self.without_casts(expr) {
            Expr::ScalarFunction(call) if call.name() == "nullif" => {
                self.least_magnitude(&call.args[0])
            }
            inner if !std::ptr::eq(inner, expr) => own.max(self.least_magnitude(inner)),
            _ => own,
        }
    }
}

/// The least range that holds all `values`. If one of them is NaN, the range is unlimited.
pub(crate) fn hull(values: impl IntoIterator<Item = f64>) -> Interval {
    let range = values.into_iter().try_fold(Interval::EMPTY, |range, value| {
        (!value.is_nan()).then(|| range.including(value))
    });
    range.unwrap_or(Interval::EVERYTHING)
}

/// The range of a `function` that is monotone on either side of zero.
pub(crate) fn mapped(range: Interval, function: impl Fn(f64) -> f64) -> Interval {
    if range.is_empty() {
        return range;
    }
    hull([range.low, 0f64.clamp(range.low, range.high), range.high].map(function))
}

fn combined(a: Interval, b: Interval, operator: fn(f64, f64) -> f64) -> Interval {
    if a.is_empty() || b.is_empty() {
        return Interval::EMPTY;
    }
    hull([a.low, a.high].into_iter().flat_map(|x| [operator(x, b.low), operator(x, b.high)]))
}

pub(crate) fn product_range(a: Interval, b: Interval) -> Interval {
    combined(a, b, |x, y| x * y)
}

fn sum_range(a: Interval, b: Interval) -> Interval {
    combined(a, b, |x, y| x + y)
}

pub(crate) fn difference_range(a: Interval, b: Interval) -> Interval {
    combined(a, b, |x, y| x - y)
}

/// The range of `a / b`. The divisors must all have the same sign.
pub(crate) fn quotient_range(a: Interval, b: Interval) -> Interval {
    combined(a, b, |x, y| x / y)
}

pub(crate) fn padded(range: Interval, slack: f64) -> Interval {
    Interval { low: range.low - slack, high: range.high + slack }
}

/// Allows for rounding, in either direction, to a multiple of `step`.
fn outward(range: Interval, step: f64) -> Interval {
    if step == 0.0 {
        return range;
    }
    Interval { low: (range.low / step).floor() * step, high: (range.high / step).ceil() * step }
}

/// Allows for the rounding of a result of this type, and for that of the ends themselves.
pub(crate) fn rounded_to(range: Interval, data_type: &DataType) -> Interval {
    let (error, max_exact) = match data_type {
        DataType::Time32(_) | DataType::Time64(_) => return hull([0.0, SECONDS_PER_DAY]),
        _ if data_type.is_temporal() => {
            return padded(
                range,
                words_per_second(data_type).map_or(0.0, f64::recip).max(TIME_ERROR),
            );
        }
        DataType::Float32 => (FLOAT_ERROR, 0.0),
        _ => (DOUBLE_ERROR, MAX_EXACT_INTEGER),
    };
    let slack = |end: f64| {
        let is_exact = end.is_infinite() || end.fract() == 0.0 && end.abs() < max_exact;
        if is_exact { 0.0 } else { error * end.abs() }
    };
    Interval { low: range.low - slack(range.low), high: range.high + slack(range.high) }
}

/// Whether a cast gives each value the same number, as far as doubles can tell.
pub(crate) fn is_lossless(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Date32 | Date64 | Timestamp(..), Timestamp(..)) => {
            is_utc(from) && is_utc(to) && words_per_second(from) <= words_per_second(to)
        }
        (_, Float64) => from.is_numeric(),
        _ => resolution(to) > 0.0 && resolution(to) <= resolution(from),
    }
}

/// Whether the clock of this type, if it has one, is that of UTC.
pub(crate) fn is_utc(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Timestamp(_, Some(zone)) if **zone != *UTC)
}

/// The gap between neighbouring values of a numeric type. It is 0 for floats.
pub(crate) fn resolution(data_type: &DataType) -> f64 {
    match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => {
            10f64.powi(-i32::from(*scale))
        }
        other => f64::from(other.is_integer()),
    }
}
