//! The ranges of scalar functions.

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use dbo_estimator::Interval;
use dbo_executor::expr::SUBQUERY;
use dbo_sql::dialect::ROUND_TO_EVEN;
use dbo_sql::inspect::constant;
use dbo_storage::SECONDS_PER_DAY;

use super::Ranges;
use super::arithmetic::{hull, mapped, padded, quotient_range, rounded_to};

/// The function that stands for a cast between an interval and a difference of times.
const AS_INTERVAL: &str = "as_INTERVAL";
/// A change of case makes a character at most this many times as long.
const MAX_CASE_GROWTH: f64 = 3.0;

impl Ranges<'_, '_> {
    /// The range of a call of a scalar function. `expr` is that same `call` as an expression.
    pub(crate) fn of_function(&mut self, expr: &Expr, call: &ScalarFunction) -> Interval {
        match (call.name(), &call.args[..]) {
            (name, _) if name.starts_with(SUBQUERY) => {
                let ends = call.func.evaluate_bounds(&[]).ok();
                hull(ends.map_or([f64::NAN; 2], |ends| {
                    [ends.lower(), ends.upper()]
                        .map(|end| f64::try_from(end.clone()).unwrap_or(f64::NAN))
                }))
            }
            ("get_field", _) => self.of_stored(expr),
            (name, [x]) if let Some(function) = monotone(name) => match self.of_operand(x) {
                // A function with limits, such as `atan`, still gives NaN for NaN.
                Interval::EVERYTHING => {
                    Interval { high: f64::INFINITY, ..mapped(Interval::EVERYTHING, function) }
                }
                range => mapped(range, function),
            },
            ("nullif", [x, _]) | ("seconds_of" | AS_INTERVAL, [x]) => self.of(x),
            ("coalesce" | "nvl" | "nanvl", branches) => self.of_any(branches),
            (name @ ("least" | "greatest"), branches) => {
                self.of_extreme(branches, name == "greatest")
            }
            ("sin" | "cos", [x]) if self.of(x).is_limited() => hull([-1.0, 1.0]),
            (name @ ("round" | "trunc"), [x, places]) if let Some(places) = constant(places) => {
                let scale = 10f64.powf(places);
                let scaled = rounded_to(mapped(self.of(x), |x| x * scale), &DataType::Float32);
                mapped(scaled, |x| if name == "round" { x.round() } else { x.trunc() } / scale)
            }
            ("ln", [x]) => mapped(self.of_positive(x), f64::ln),
            ("log2", [x]) => mapped(self.of_positive(x), f64::log2),
            ("log" | "log10", [x]) => mapped(self.of_positive(x), f64::log10),
            ("log", [base, x]) if let Some(base) = constant(base) => {
                mapped(self.of_positive(x), |x| x.log(base))
            }
            ("power" | "pow", [base, exponent]) => self.of_power(base, exponent),
            ("character_length" | "octet_length" | "array_length", [x]) | ("strpos", [x, _]) => {
                hull([0.0, self.max_length(x)])
            }
            ("bit_length", [x]) => hull([0.0, 8.0 * self.max_length(x)]),
            ("to_unixtime", [time])
                if self.data_type(time).is_some_and(|own| own.is_temporal()) =>
            {
                padded(self.of(time), 1.0)
            }
            ("date_part", [part, time]) if let Some(part) = text_of(part) => {
                self.of_date_part(&part, time)
            }
            ("date_trunc", [part, time])
                if let Some(period) = text_of(part).and_then(|part| period_seconds(&part)) =>
            {
                padded(self.of(time), period)
            }
            _ => Interval::EVERYTHING,
        }
    }

    /// The range of LEAST or GREATEST. They skip NULLs, so only a branch that is never NULL limits
    /// the others.
    fn of_extreme(&mut self, branches: &[Expr], is_greatest: bool) -> Interval {
        let (mut range, mut limit) = (Interval::EMPTY, Interval::EVERYTHING);
        for branch in branches {
            let own = self.of(branch);
            range = range.hull(own);
            match branch.nullable(&self.compiler.inputs.schema) {
                Ok(false) if is_greatest => limit.low = limit.low.max(own.low),
                Ok(false) => limit.high = limit.high.min(own.high),
                _ => {}
            }
        }
        range.intersection(limit)
    }

    /// The range of the argument of a logarithm, which is often kept from zero by a condition.
    fn of_positive(&mut self, x: &Expr) -> Interval {
        let range = self.of_operand(x);
        if range.low >= 0.0 && !self.may_be_zero(x, range) {
            self.without_zero(x, range)[1]
        } else {
            range
        }
    }

    fn of_power(&mut self, base: &Expr, exponent: &Expr) -> Interval {
        let (bases, exponents) = (self.of_positive(base), self.of_operand(exponent));
        // A negative power has a pole at zero, and a negative base has only whole powers.
        if bases.low < 0.0
            && (exponents.low != exponents.high || exponents.low < 0.0 && bases.high >= 0.0)
        {
            return Interval::EVERYTHING;
        }
        mapped(bases, |x| x.powf(exponents.low)).hull(mapped(bases, |x| x.powf(exponents.high)))
    }

    fn of_date_part(&mut self, part: &str, time: &Expr) -> Interval {
        let Some(data_type) = self.data_type(time).filter(DataType::is_temporal) else {
            return Interval::EVERYTHING;
        };
        let is_span = matches!(data_type, DataType::Duration(_) | DataType::Interval(_));
        match part {
            "epoch" => self.of(time),
            _ if is_span => self.of_span_part(part, time),
            "year" | "isoyear" => padded(
                mapped(self.of(time), |seconds| 1970.0 + seconds / (365.2425 * SECONDS_PER_DAY)),
                1.1,
            ),
            "quarter" => hull([1.0, 4.0]),
            "month" => hull([1.0, 12.0]),
            "week" => hull([1.0, 53.0]),
            "day" => hull([1.0, 31.0]),
            "doy" => hull([1.0, 366.0]),
            "dow" => hull([0.0, 6.0]),
            "isodow" => hull([1.0, 7.0]),
            "hour" => hull([0.0, 23.0]),
            "minute" => hull([0.0, 59.0]),
            "second" => hull([0.0, 60.0]),
            _ => Interval::EVERYTHING,
        }
    }

    /// The range of a `part` of an interval. It is limited only for a difference of times, as the
    /// parts of other intervals may have opposite signs and so be of any size.
    fn of_span_part(&mut self, part: &str, span: &Expr) -> Interval {
        let is_difference = matches!(span, Expr::ScalarFunction(call)
            if call.name() == AS_INTERVAL
                && matches!(self.data_type(&call.args[0]), Some(DataType::Duration(_))));
        let Some(period) = period_seconds(part).filter(|_| is_difference) else {
            return Interval::EVERYTHING;
        };
        let most = match part {
            "hour" => 23.0,
            "minute" | "second" => 60.0,
            _ => f64::INFINITY,
        };
        quotient_range(self.of(span), hull([period]))
            .including(0.0)
            .intersection(hull([-most, most]))
    }

    /// The most bytes of a text, or elements of a list.
    fn max_length(&self, expr: &Expr) -> f64 {
        let length = match expr {
            Expr::Literal(value, _) => {
                value.try_as_str().map_or(f64::INFINITY, |text| text.map_or(0, str::len) as f64)
            }
            Expr::Cast(cast) if self.data_type(&cast.expr).is_some_and(|from| from.is_string()) => {
                self.max_length(&cast.expr)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
                self.max_length(left) + self.max_length(right)
            }
            Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
                (
                    "substr" | "substring" | "left" | "right" | "btrim" | "ltrim" | "rtrim"
                    | "split_part" | "reverse" | "nullif",
                    [text, ..],
                ) => self.max_length(text),
                ("lower" | "upper" | "initcap", [text]) => MAX_CASE_GROWTH * self.max_length(text),
                ("replace", [text, _, new]) => {
                    (self.max_length(text) + 1.0) * (self.max_length(new) + 1.0)
                }
                ("string_to_array", [text, ..]) => self.max_length(text) + 1.0,
                ("concat", parts) => parts.iter().map(|part| self.max_length(part)).sum(),
                _ => self.of_stored_length(expr).high,
            },
            _ => self.of_stored_length(expr).high,
        };
        length.max(0.0)
    }
}

/// The function with this `name`, if it takes one number and is monotone on either side of zero.
fn monotone(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "abs" => f64::abs,
        "floor" => f64::floor,
        "ceil" => f64::ceil,
        "trunc" => f64::trunc,
        "round" => f64::round,
        ROUND_TO_EVEN => f64::round_ties_even,
        "signum" => |x| if x == 0.0 { 0.0 } else { x.signum() },
        "sqrt" => f64::sqrt,
        "cbrt" => f64::cbrt,
        "exp" => f64::exp,
        "degrees" => f64::to_degrees,
        "radians" => f64::to_radians,
        "asin" => f64::asin,
        "acos" => f64::acos,
        "atan" => f64::atan,
        "sinh" => f64::sinh,
        "cosh" => f64::cosh,
        "tanh" => f64::tanh,
        "asinh" => f64::asinh,
        _ => return None,
    })
}

/// The most seconds that a period of the calendar can last.
pub(crate) fn period_seconds(part: &str) -> Option<f64> {
    Some(match part {
        "year" | "isoyear" => 371.0 * SECONDS_PER_DAY,
        "quarter" => 93.0 * SECONDS_PER_DAY,
        "month" => 32.0 * SECONDS_PER_DAY,
        "week" => 7.0 * SECONDS_PER_DAY,
        "day" | "dow" | "isodow" | "doy" => SECONDS_PER_DAY,
        "hour" => 3600.0,
        "minute" => 60.0,
        "second" => 1.0,
        _ => return None,
    })
}

/// The text of a string literal, in lower case.
pub(crate) fn text_of(expr: &Expr) -> Option<String> {
    Some(expr.as_literal()?.try_as_str()??.to_lowercase())
}
