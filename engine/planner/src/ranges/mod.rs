//! The range of an expression: two numbers between which all its values lie, apart from NULL. It
//! sizes the pad of a sum, and limits a MIN or a MAX.
//!
//! Ranges start from what storage has recorded, are narrowed by the query's conditions, and go
//! through operators and functions by interval arithmetic. Nothing is guessed: an end that cannot
//! be derived is infinite. Times and intervals count in seconds.

mod arithmetic;
mod conditions;
mod functions;
mod nested;
mod stored;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Cast, Expr, TryCast};
use dbo_estimator::{Interval, TupleRange};
use dbo_executor::expr::Compiler;
use dbo_sql::dialect::{arithmetic_parts, checked_parts};
use dbo_storage::as_numbers;

use self::arithmetic::{hull, rounded_to};
pub(crate) use self::arithmetic::{is_utc, product_range, resolution};
use self::conditions::Fact;
pub(crate) use self::functions::{period_seconds, text_of};
pub(crate) use self::nested::{Origins, aggregated_range};

/// Derives ranges for the tuples of one query.
pub(crate) struct Ranges<'a, 'b> {
    pub compiler: &'a mut Compiler<'b>,
    pub origins: &'a Origins,
    /// For each stage, the most tuples that one of its groups can have, if that is known.
    group_tuples: &'a [f64],
    /// The input whose head is left out of the ranges being derived.
    headless: Option<usize>,
    /// The facts that hold for every tuple on which the current expression is evaluated.
    facts: Vec<Fact>,
    /// The range of the number of tuples in a group, for any aggregate in the current expression.
    tuples: Interval,
}

impl<'a, 'b> Ranges<'a, 'b> {
    pub fn new(
        origins: &'a Origins,
        group_tuples: &'a [f64],
        compiler: &'a mut Compiler<'b>,
    ) -> Self {
        let mut ranges = Self {
            compiler,
            origins,
            group_tuples,
            headless: None,
            facts: Vec::new(),
            tuples: hull([0.0, f64::INFINITY]),
        };
        origins.conditions.iter().for_each(|condition| ranges.assume(condition, true));
        ranges
    }

    /// Derives two ranges of `expr`: one for any tuple, and one for the tuples that have no row of
    /// the `sampled` input's head.
    pub fn of_tuples(&mut self, expr: &Expr, sampled: usize) -> TupleRange {
        // The limits on the size of a group do not hold for the groups in the head.
        let group_tuples = std::mem::take(&mut self.group_tuples);
        let any = self.of(expr);
        (self.group_tuples, self.headless) = (group_tuples, Some(sampled));
        let body = self.of(expr);
        self.headless = None;
        TupleRange { any, body }
    }

    /// Derives the range of `expr`, which is empty if the expression is always NULL.
    fn of(&mut self, expr: &Expr) -> Interval {
        let Some(data_type) = self.data_type(expr) else { return Interval::EVERYTHING };
        let range = match expr {
            _ if data_type.is_null() => return Interval::EMPTY,
            Expr::Literal(..) => return literal_range(expr).unwrap_or(Interval::EVERYTHING),
            _ if data_type == DataType::Boolean => return hull([0.0, 1.0]),
            _ => self.derived(expr, &data_type).intersection(self.of_words(expr)),
        };
        let range = range.intersection(self.allowed(expr));
        if data_type.is_integer() {
            range.intersection(Interval { low: range.low.ceil(), high: range.high.floor() })
        } else {
            range
        }
    }

    /// Derives the range of `expr` from the ranges of its operands.
    fn derived(&mut self, expr: &Expr, data_type: &DataType) -> Interval {
        let range = match expr {
            _ if let Some((left, operator, right)) = arithmetic_parts(expr) => {
                self.of_arithmetic(left, operator, right, data_type)
            }
            _ if let Some((operators, operands)) = checked_parts(expr) => {
                self.of_chain(operators, operands)
            }
            Expr::BinaryExpr(binary) => {
                self.of_arithmetic(&binary.left, binary.op, &binary.right, data_type)
            }
            Expr::Column(_) => {
                return self.of_computed(expr).unwrap_or_else(|| self.of_stored(expr));
            }
            Expr::Alias(alias) => return self.of(&alias.expr),
            Expr::Case(case) => return self.of_case(case),
            Expr::Negative(inner) => product_range(self.of_operand(inner), hull([-1.0])),
            Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => {
                self.of_cast(expr, data_type)
            }
            _ if let Some(range) = self.of_group_function(expr) => range,
            Expr::ScalarFunction(call) => self.of_function(expr, call),
            _ => Interval::EVERYTHING,
        };
        rounded_to(range, data_type)
    }

    /// The range of `expr` as an operand. A float with no upper limit may be NaN, which stays above
    /// all numbers whatever arithmetic does to them, so its lower limit is of no use either.
    fn of_operand(&mut self, expr: &Expr) -> Interval {
        let range = self.of(expr);
        let may_be_nan = range.high == f64::INFINITY
            && self.data_type(expr).is_some_and(|own| own.is_floating());
        if may_be_nan { Interval::EVERYTHING } else { range }
    }

    /// The range of an expression that has the value of one of `branches`.
    fn of_any<'e>(&mut self, branches: impl IntoIterator<Item = &'e Expr>) -> Interval {
        branches.into_iter().fold(Interval::EMPTY, |range, branch| range.hull(self.of(branch)))
    }

    fn data_type(&self, expr: &Expr) -> Option<DataType> {
        self.compiler.data_type(expr).ok()
    }

    /// Looks through the casts that change no value.
    pub fn without_casts<'e>(&self, expr: &'e Expr) -> &'e Expr {
        let Expr::Cast(Cast { expr: inner, field }) = expr else { return expr };
        match self.data_type(inner) {
            Some(from) if arithmetic::is_lossless(&from, field.data_type()) => {
                self.without_casts(inner)
            }
            _ => expr,
        }
    }
}

/// The range of a literal number, time or interval. It is `None` for any other expression.
fn literal_range(expr: &Expr) -> Option<Interval> {
    let value = expr.as_literal()?;
    let data_type = value.data_type();
    let is_number =
        data_type.is_numeric() || data_type.is_temporal() || data_type == DataType::Boolean;
    Some(hull(as_numbers(&value.to_array().ok().filter(|_| is_number)?).ok()?.iter().flatten()))
}
