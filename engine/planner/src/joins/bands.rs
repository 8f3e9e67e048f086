//! Finding a band, such as `abs(a.t - b.t) < 10`, among the conditions of a join.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use dbo_common::error::Result;
use dbo_executor::expr::Compiler;
use dbo_executor::plan::{Band, Coordinate};
use dbo_sql::dialect::{arithmetic_parts, days_and_nanoseconds};
use dbo_storage::SECONDS_PER_DAY;

use crate::ranges::resolution;

/// A clock change can make a day this much longer or shorter.
const CLOCK_CHANGE_SECONDS: f64 = 7200.0;

/// The terms of a sum, each with `true` if it is added and `false` if it is subtracted.
type Sum<'a> = Vec<(&'a Expr, bool)>;

/// Appends the terms of `expr` to `sum`, looking through `+`, `-` and casts that keep the value.
fn add_terms<'a>(
    expr: &'a Expr,
    is_added: bool,
    sum: &mut Sum<'a>,
    compiler: &Compiler,
) -> Result<()> {
    let keeps_value = |from: &DataType, to: &DataType| match (from, to) {
        (DataType::Date32, DataType::Timestamp(_, None)) => true,
        (DataType::Duration(from), DataType::Duration(to)) => from <= to,
        (DataType::Timestamp(from, zone), DataType::Timestamp(to, same)) => {
            from <= to && zone == same
        }
        _ => {
            from.is_numeric()
                && to.is_numeric()
                && *to != DataType::Float32
                && resolution(to) <= resolution(from)
        }
    };
    match (expr, arithmetic_parts(expr)) {
        (_, Some((left, operator @ (Operator::Plus | Operator::Minus), right))) => {
            add_terms(left, is_added, sum, compiler)?;
            add_terms(right, is_added == (operator == Operator::Plus), sum, compiler)
        }
        (Expr::Cast(cast), _)
            if keeps_value(&compiler.data_type(&cast.expr)?, cast.field.data_type()) =>
        {
            add_terms(&cast.expr, is_added, sum, compiler)
        }
        _ => {
            sum.push((expr, is_added));
            Ok(())
        }
    }
}

/// Rewrites `condition` as sums that must be at most zero. A limit on `abs` gives two.
fn inequalities<'a>(condition: &'a Expr, compiler: &Compiler) -> Result<Vec<Sum<'a>>> {
    let (less, more) = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) => {
            (&**left, &**right)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Gt | Operator::GtEq, right }) => {
            (&**right, &**left)
        }
        _ => return Ok(Vec::new()),
    };
    let mut outer = Vec::new();
    add_terms(less, true, &mut outer, compiler)?;
    let (less, signs) = match &outer[..] {
        [(Expr::ScalarFunction(call), true)] if call.name() == "abs" => {
            (&call.args[0], &[true, false][..])
        }
        _ => (less, &[true][..]),
    };
    let sum_of = |&is_added: &bool| {
        let mut sum = Vec::new();
        add_terms(less, is_added, &mut sum, compiler)?;
        add_terms(more, false, &mut sum, compiler).map(|()| sum)
    };
    signs.iter().map(sum_of).collect()
}

/// The least and the most that a constant may stand for, when it is added to values of the type
/// `beside`. Times count in seconds.
fn amount(constant: &Expr, beside: &DataType) -> Option<[f64; 2]> {
    let value = constant.as_literal()?;
    if value.data_type().is_numeric() {
        let number = f64::try_from(value.cast_to(&DataType::Float64).ok()?).ok()?;
        return Some([number * if *beside == DataType::Date32 { SECONDS_PER_DAY } else { 1.0 }; 2])
            .filter(|_| !matches!(beside, DataType::Timestamp(..)));
    }
    let (days, nanoseconds) = days_and_nanoseconds(value)?;
    let slack = if days != 0 && matches!(beside, DataType::Timestamp(_, Some(_))) {
        CLOCK_CHANGE_SECONDS
    } else {
        0.0
    };
    Some(
        [-slack, slack]
            .map(|slack| f64::from(days) * SECONDS_PER_DAY + nanoseconds as f64 * 1e-9 + slack),
    )
}

/// The narrowest band that the `conditions` put on the rows of `input`.
pub(crate) fn narrowest<'a>(
    input: usize,
    conditions: impl Iterator<Item = &'a Expr>,
    compiler: &mut Compiler,
) -> Result<Option<Band>> {
    let inputs = compiler.inputs;
    let mut limits: Vec<((&Expr, &Expr), [f64; 2])> = Vec::new();
    for sum in conditions
        .map(|condition| inequalities(condition, compiler))
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
    {
        let (mut terms, constants): (Vec<_>, Vec<_>) =
            sum.into_iter().partition(|(term, _)| term.any_column_refs());
        terms.sort_by_key(|(term, _)| inputs.used_by(term) == 1 << input);
        let [(probe, is_lower), (build, is_upper)] = terms[..] else { continue };
        let data_type = compiler.data_type(build)?;
        let least = constants
            .iter()
            .map(|&(constant, is_added)| {
                amount(constant, &data_type)
                    .map(|[least, most]| if is_added { least } else { -most })
            })
            .sum::<Option<f64>>();
        let is_band = is_lower != is_upper
            && inputs.used_by(build) == 1 << input
            && inputs.used_by(probe) & 1 << input == 0;
        let Some(least) = least.filter(|least| is_band && least.is_finite()) else { continue };
        let known =
            limits.iter().position(|(sides, _)| *sides == (probe, build)).unwrap_or(limits.len());
        limits.extend(
            (known == limits.len()).then_some(((probe, build), [f64::NEG_INFINITY, f64::INFINITY])),
        );
        let [low, high] = &mut limits[known].1;
        if is_upper { *high = high.min(-least) } else { *low = low.max(least) }
    }
    let mut bands = Vec::new();
    for ((probe, build), gaps) in
        limits.into_iter().filter(|(_, [low, high])| (high - low).is_finite())
    {
        if let Some((probe, build)) =
            Coordinate::new(probe, compiler)?.zip(Coordinate::new(build, compiler)?)
        {
            bands.push(Band::new(probe, build, gaps, input, &inputs.list[input].table));
        }
    }
    Ok(bands.into_iter().min_by(|a, b| a.fan_out.total_cmp(&b.fan_out)))
}
