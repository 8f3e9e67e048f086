//! Reducing SUM, COUNT and AVG to totals, each of which adds up one number for each tuple.

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, when};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use dbo_estimator::{Formula, Interval};

use super::ranges::value_range;
use super::{Planned, no_estimate};
use crate::error::Result;
use crate::expr::{Compiler, Fallback, Scalar, decimal_scale};

const ONE: Interval = Interval { low: 1.0, high: 1.0 };

pub(crate) struct Totals {
    pub list: Vec<Total>,
    pub aggregates: Vec<Aggregate>,
    /// Each argument so far, with its sum and its count if it has them yet.
    arguments: Vec<(Expr, Option<usize>, Option<usize>)>,
}

pub(crate) struct Total {
    pub addend: Addend,
    /// The sum of the addends, divided by this, is the value.
    pub divisor: f64,
    /// What one tuple can add to the value, if that is known beforehand.
    pub range: Option<Interval>,
}

/// What a tuple adds to a total. A NULL adds nothing.
pub(crate) enum Addend {
    One,
    /// One, unless the scalar is NULL.
    Present(Scalar),
    /// An integer, the digits of a decimal, or a double.
    Words(Scalar),
    /// The digits of a decimal that may outgrow a word.
    Decimals(Fallback),
}

/// An aggregate function, by the numbers of its totals. With a count of zero, the others are NULL.
#[derive(Clone, Copy)]
pub(crate) enum Aggregate {
    Count { count: usize },
    Sum { sum: usize, count: usize },
    Average { sum: usize, count: usize },
}

impl Aggregate {
    pub fn formula(self) -> Formula {
        match self {
            Self::Count { count: total } | Self::Sum { sum: total, .. } => Formula::Total(total),
            Self::Average { sum, count } => {
                Formula::Divide(Formula::Total(sum).into(), Formula::Total(count).into())
            }
        }
    }
}

impl Totals {
    /// The total that counts tuples. Every query has it: a group exists if it is not zero.
    pub const TUPLES: usize = 0;

    pub(super) fn new(
        calls: &[Expr],
        simplifier: &ExprSimplifier,
        compiler: &mut Compiler,
    ) -> Planned<Self> {
        if calls.is_empty() {
            return no_estimate("it computes no SUM, COUNT or AVG");
        }
        let mut totals = Self { list: Vec::new(), aggregates: Vec::new(), arguments: Vec::new() };
        totals.push(Addend::One, 0, Some(ONE));
        for call in calls {
            let Expr::AggregateFunction(AggregateFunction { func, params }) = call else {
                return no_estimate(format!("{call} has no estimator"));
            };
            let name = func.name();
            let ([argument], false, "count" | "sum" | "avg") =
                (&params.args[..], params.distinct, name)
            else {
                let distinct = if params.distinct { "DISTINCT" } else { "" };
                return no_estimate(format!(
                    "{name}({distinct}) has no estimator; only SUM, COUNT and AVG have"
                ));
            };
            let mut argument = without_widening(argument, name == "avg", compiler)?.clone();
            if let Some(condition) = &params.filter {
                argument = when((**condition).clone(), argument).end()?;
            }
            let argument = totals.argument(simplifier.simplify(argument)?);
            let aggregate = match name {
                "count" => Aggregate::Count { count: totals.count(argument, compiler)? },
                "sum" => Aggregate::Sum {
                    sum: totals.sum(argument, compiler)?,
                    count: totals.count(argument, compiler)?,
                },
                _ => Aggregate::Average {
                    sum: totals.sum(argument, compiler)?,
                    count: totals.count(argument, compiler)?,
                },
            };
            totals.aggregates.push(aggregate);
        }
        Ok(totals)
    }

    /// Whether they may be computed on tuples that the query rejects.
    pub fn are_infallible(&self) -> bool {
        self.list.iter().all(|total| match &total.addend {
            Addend::One => true,
            Addend::Present(scalar) | Addend::Words(scalar) => scalar.is_infallible(),
            Addend::Decimals(_) => false,
        })
    }

    fn argument(&mut self, expr: Expr) -> usize {
        self.arguments.iter().position(|(known, ..)| *known == expr).unwrap_or_else(|| {
            self.arguments.push((expr, None, None));
            self.arguments.len() - 1
        })
    }

    fn push(&mut self, addend: Addend, scale: i8, range: Option<Interval>) -> usize {
        self.list.push(Total { addend, divisor: 10f64.powi(scale.into()), range });
        self.list.len() - 1
    }

    fn sum(&mut self, argument: usize, compiler: &mut Compiler) -> Planned<usize> {
        let (expr, sum, _) = &self.arguments[argument];
        if let Some(sum) = sum {
            return Ok(*sum);
        }
        let data_type = compiler.data_type(expr)?;
        let Some(scale) =
            decimal_scale(&data_type).or((data_type == DataType::Float64).then_some(0))
        else {
            return no_estimate(format!("it adds up values of type {data_type}"));
        };
        let addend = match compiler.scalar(expr)?.filter(|scalar| scalar.dictionary.is_none()) {
            Some(scalar) => Addend::Words(scalar),
            None => Addend::Decimals(compiler.fallback(expr)?),
        };
        let total = self.push(addend, scale, value_range(expr, compiler)?);
        Ok(*self.arguments[argument].1.insert(total))
    }

    fn count(&mut self, argument: usize, compiler: &mut Compiler) -> Result<usize> {
        let (expr, sum, count) = &self.arguments[argument];
        let scalar = match (count, sum.map(|sum| &self.list[sum].addend)) {
            (Some(count), _) => return Ok(*count),
            (_, Some(Addend::Words(summed))) => Some(summed.clone()),
            _ => compiler.scalar(expr)?,
        };
        let total = match scalar {
            Some(scalar) if !scalar.is_nullable => Self::TUPLES,
            Some(scalar) => self.push(Addend::Present(scalar), 0, Some(ONE)),
            None => {
                let is_present =
                    compiler.scalar(&expr.clone().is_not_null())?.expect("booleans are words");
                self.push(Addend::Words(is_present), 0, Some(ONE))
            }
        };
        Ok(*self.arguments[argument].2.insert(total))
    }
}

/// Looks through the casts that only make room for a sum. Ours are exact without them.
fn without_widening<'a>(expr: &'a Expr, is_average: bool, compiler: &Compiler) -> Result<&'a Expr> {
    let Expr::Cast(widening) = expr else { return Ok(expr) };
    let source = compiler.data_type(&widening.expr)?;
    let is_needless = match (&source, widening.field.data_type()) {
        (DataType::Decimal128(digits, scale), DataType::Decimal256(wider, same)) => {
            wider >= digits && same == scale
        }
        (_, DataType::Decimal128(20.., 0)) => {
            source.is_integer() && decimal_scale(&source).is_some()
        }
        (_, DataType::Float64) => is_average && decimal_scale(&source).is_some(),
        _ => false,
    };
    Ok(if is_needless { &widening.expr } else { expr })
}
