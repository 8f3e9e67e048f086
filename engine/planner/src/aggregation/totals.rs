//! Reducing aggregate functions to totals, each of which adds up one number for each tuple, and to
//! order statistics: MIN, MAX and quantiles.

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, cast, when};
use dbo_common::error::Result;
use dbo_estimator::{Formula, Interval, TupleRange};
use dbo_executor::expr::{Compiler, KeyBytes, Scalar, decimal_scale, without_widening};
use dbo_executor::plan::{
    Addend, Aggregate, Factor, OrderStatistic, Planned, Total, Totals, statistics, unsupported,
};
use dbo_kernels::doubles;
use dbo_sql::dialect::{AggregateKind, MomentStatistic, Simplifier, is_descending};
use dbo_sql::inspect::constant;

use crate::ranges::{Ranges, product_range};

const JUST_ONE: Interval = Interval { low: 1.0, high: 1.0 };
const NOTHING: Interval = Interval { low: 0.0, high: 0.0 };

/// Collects the totals of a query, so that aggregates which need the same total share it.
pub(crate) struct TotalsBuilder {
    list: Vec<Total>,
    order_statistics: Vec<OrderStatistic>,
    /// Each sum of products so far: its arguments, their powers, and its position in `list`.
    products: Vec<([Expr; 2], [u8; 2], usize)>,
    /// Each argument so far, with the positions in `list` of its sum and its count, if it has them
    /// yet.
    arguments: Vec<(Expr, Option<usize>, Option<usize>)>,
}

impl TotalsBuilder {
    pub(crate) fn build(
        calls: &[Expr],
        simplifier: &Simplifier,
        compiler: &mut Compiler,
    ) -> Planned<Totals> {
        let mut totals = Self {
            list: Vec::new(),
            order_statistics: Vec::new(),
            products: Vec::new(),
            arguments: Vec::new(),
        };
        totals.push(Addend::One, 0, Vec::new());
        let mut aggregates = Vec::new();
        for call in calls {
            let Expr::AggregateFunction(call) = call else {
                return unsupported(format!("{call} has no estimator"));
            };
            aggregates.push(totals.aggregate(call, simplifier, compiler)?);
        }
        Ok(Totals { list: totals.list, order_statistics: totals.order_statistics, aggregates })
    }

    fn aggregate(
        &mut self,
        AggregateFunction { func, params }: &AggregateFunction,
        simplifier: &Simplifier,
        compiler: &mut Compiler,
    ) -> Planned<Aggregate> {
        use AggregateKind::{Average, Count, Max, Min, Quantile, Statistic, Sum};
        let name = func.name();
        let refusal = || {
            unsupported(format!(
                "{name}({}) has no estimator",
                if params.distinct { "DISTINCT" } else { "" }
            ))
        };
        let Some(kind) = AggregateKind::of(name) else { return refusal() };
        let is_extreme = matches!(kind, Min | Max);
        let mut arguments = Vec::new();
        for argument in &params.args {
            let mut argument = if is_extreme {
                argument
            } else {
                without_widening(argument, !matches!(kind, Sum | Count), compiler)?
            }
            .clone();
            if let Some(condition) = params.filter.as_ref().filter(|_| arguments.is_empty()) {
                argument = when((**condition).clone(), argument).end()?;
            }
            arguments.push(simplifier.simplify(argument)?);
        }
        let is_ascending = params.order_by.iter().all(|key| key.asc) && !is_descending(func);
        let statistic = match (kind, &arguments[..]) {
            (Min | Max, [argument]) => Self::extreme(argument, kind == Max, compiler)?,
            _ if params.distinct => return refusal(),
            (Count | Sum | Average, [argument]) => {
                let argument = self.argument(argument.clone());
                let sum = (kind != Count).then(|| self.sum(argument, compiler)).transpose()?;
                let count = self.count(argument, compiler)?;
                return Ok(match sum {
                    None => Aggregate::Count { count },
                    Some(sum) if kind == Sum => Aggregate::Sum { sum, count },
                    Some(sum) => Aggregate::Average { sum, count },
                });
            }
            (Quantile { is_discrete }, [argument, share @ ..]) if is_ascending => {
                let share = share
                    .first()
                    .map_or(Some(0.5), constant)
                    .filter(|share| (0.0..=1.0).contains(share));
                let scalar = ordered_words(argument, compiler)?.filter(|scalar| {
                    is_discrete || scalar.data_type.is_numeric() && scalar.dictionary.is_none()
                });
                let Some((scalar, share)) = scalar.zip(share) else { return refusal() };
                OrderStatistic::Quantile { scalar, share, is_discrete }
            }
            (Statistic(statistic), [y, x] | [y @ x]) => {
                return self
                    .statistic(statistic, [y.clone(), x.clone()], compiler)?
                    .map_or_else(refusal, Ok);
            }
            _ => return refusal(),
        };
        self.order_statistics.push(statistic);
        Ok(Aggregate::OrderStatistic(self.order_statistics.len() - 1))
    }

    fn extreme(argument: &Expr, is_max: bool, compiler: &mut Compiler) -> Planned<OrderStatistic> {
        let limits = Interval::EVERYTHING.into();
        Ok(match ordered_words(argument, compiler)? {
            Some(scalar) => {
                OrderStatistic::Extreme { scalar, is_max, argument: argument.clone(), limits }
            }
            None if compiler.data_type(argument)?.is_nested() => {
                return unsupported("it takes the MIN or MAX of nested values");
            }
            None => OrderStatistic::ExtremeBytes {
                encoding: KeyBytes::new([argument], compiler)?,
                is_max,
                argument: argument.clone(),
                limits,
            },
        })
    }

    /// Reduces a statistic such as a variance or a correlation to sums of products. It returns
    /// `None` if an argument is not a number.
    fn statistic(
        &mut self,
        statistic: MomentStatistic,
        arguments: [Expr; 2],
        compiler: &mut Compiler,
    ) -> Result<Option<Aggregate>> {
        let Some((y, x)) =
            Self::factor(&arguments[0], compiler)?.zip(Self::factor(&arguments[1], compiler)?)
        else {
            return Ok(None);
        };
        let total = |powers: [u8; 2]| {
            let known = self
                .products
                .iter()
                .find(|(of, to, _)| *of == arguments && *to == powers)
                .map(|&(.., total)| total);
            Formula::Total(known.unwrap_or_else(|| {
                let used = || {
                    [&y, &x]
                        .into_iter()
                        .zip(powers)
                        .flat_map(|(side, power)| std::iter::repeat_n(side, power.into()))
                };
                let total = self.push(
                    Addend::Product([y.factor.clone(), x.factor.clone()], powers),
                    used().map(|side| side.scale).sum(),
                    used().map(|side| (side.expr.clone(), side.shift)).collect(),
                );
                self.products.push((arguments.clone(), powers, total));
                total
            }))
        };
        Ok(Some(Aggregate::Statistic(statistics::formula(statistic, [y.shift, x.shift], total))))
    }

    /// Compiles one argument of a statistic. A column whose values lie close together is shifted by
    /// its minimum, so that the sums of products lose less precision.
    fn factor(expr: &Expr, compiler: &mut Compiler) -> Result<Option<Side>> {
        let is_number = |scalar: &Scalar| {
            scalar.dictionary.is_none()
                && (decimal_scale(&scalar.data_type).is_some()
                    || scalar.data_type == DataType::Float64)
        };
        let as_double =
            compiler.data_type(expr)?.is_numeric().then(|| cast(expr.clone(), DataType::Float64));
        let scalar = match (compiler.scalar(expr)?.filter(is_number), as_double) {
            (None, Some(as_double)) => compiler.scalar(&as_double)?.filter(is_number),
            (scalar, _) => scalar,
        };
        let Some(scalar) = scalar else { return Ok(None) };
        let scale = decimal_scale(&scalar.data_type).unwrap_or(0);
        let ends = scalar
            .column_position()
            .map(|_| scalar.decode(&vec![scalar.range.low, scalar.range.high].into()));
        let ends = ends
            .transpose()?
            .and_then(|ends| doubles(&ends))
            .map(|ends| (ends.value(0), ends.value(1)));
        let (word, shift) = match ends {
            // Within a factor of two, doubles subtract without rounding (Sterbenz).
            Some((low, high)) if low > 0.0 && high <= 2.0 * low && high.is_finite() => {
                (scalar.range.low, low)
            }
            _ => (0, 0.0),
        };
        Ok(Some(Side { factor: Factor { scalar, shift: word }, expr: expr.clone(), shift, scale }))
    }

    /// Returns the position of `expr` in `arguments`, and adds it if it is new.
    fn argument(&mut self, expr: Expr) -> usize {
        self.arguments.iter().position(|(known, ..)| *known == expr).unwrap_or_else(|| {
            self.arguments.push((expr, None, None));
            self.arguments.len() - 1
        })
    }

    fn push(&mut self, addend: Addend, scale: i8, terms: Vec<(Expr, f64)>) -> usize {
        let range = Interval::EVERYTHING.into();
        self.list.push(Total { addend, divisor: 10f64.powi(scale.into()), range, terms });
        self.list.len() - 1
    }

    /// Returns the position of the total that sums an argument, and adds that total if it is new.
    fn sum(&mut self, argument: usize, compiler: &mut Compiler) -> Planned<usize> {
        let (expr, sum, _) = &self.arguments[argument];
        if let Some(sum) = sum {
            return Ok(*sum);
        }
        let data_type = compiler.data_type(expr)?;
        let Some(scale) =
            decimal_scale(&data_type).or((data_type == DataType::Float64).then_some(0))
        else {
            return unsupported(format!("it adds up values of type {data_type}"));
        };
        let addend = match compiler.scalar(expr)?.filter(|scalar| scalar.dictionary.is_none()) {
            Some(scalar) => Addend::Words(scalar),
            None => Addend::Decimals(compiler.fallback(expr)?),
        };
        let total = self.push(addend, scale, vec![(expr.clone(), 0.0)]);
        Ok(*self.arguments[argument].1.insert(total))
    }

    /// Returns the position of the total that counts the values of an argument that are not NULL.
    fn count(&mut self, argument: usize, compiler: &mut Compiler) -> Result<usize> {
        let (expr, sum, count) = &self.arguments[argument];
        let expr = &expr.clone();
        let scalar = match (count, sum.map(|sum| &self.list[sum].addend)) {
            (Some(count), _) => return Ok(*count),
            (_, Some(Addend::Words(summed))) => Some(summed.clone()),
            _ => compiler.scalar(expr)?,
        };
        let total = match scalar {
            Some(scalar) if !scalar.is_nullable => Totals::TUPLES,
            Some(scalar) => self.push(Addend::Present(scalar), 0, Vec::new()),
            None => {
                let is_present =
                    compiler.scalar(&expr.clone().is_not_null())?.expect("booleans are words");
                self.push(Addend::Words(is_present), 0, Vec::new())
            }
        };
        Ok(*self.arguments[argument].2.insert(total))
    }
}

/// One argument of a statistic.
struct Side {
    factor: Factor,
    expr: Expr,
    shift: f64,
    scale: i8,
}

/// Compiles `expr` to a scalar whose words order as its values do. The codes of a lookup table do
/// not, so they give `None`.
fn ordered_words(expr: &Expr, compiler: &mut Compiler) -> Result<Option<Scalar>> {
    Ok(compiler
        .scalar(expr)?
        .filter(|scalar| scalar.dictionary.is_none() || scalar.column_position().is_some()))
}

/// The range of the product of `terms` for one tuple, when the input `sampled` is sampled. Each
/// term is an expression and the shift that is subtracted from it.
pub(crate) fn range_of_terms(
    terms: &[(Expr, f64)],
    ranges: &mut Ranges,
    sampled: usize,
) -> TupleRange {
    let (mut any, mut body) = (JUST_ONE, JUST_ONE);
    for (expr, shift) in terms {
        let own = ranges.of_tuples(expr, sampled);
        let shifted =
            |range: Interval| Interval { low: range.low - shift, high: range.high - shift };
        any = product_range(any, shifted(own.any));
        body = product_range(body, shifted(own.body));
    }
    let [any, body] = [any, body].map(|range| if range.is_empty() { NOTHING } else { range });
    TupleRange { any, body }
}

/// Finds how far each MIN and MAX could still move.
pub(crate) fn derive_limits(totals: &mut Totals, ranges: &mut Ranges, sampled: usize) {
    for statistic in &mut totals.order_statistics {
        if let OrderStatistic::Extreme { argument, limits, .. }
        | OrderStatistic::ExtremeBytes { argument, limits, .. } = statistic
        {
            *limits = ranges.of_tuples(argument, sampled);
        }
    }
}
