//! Joins on a band, such as `abs(a.t - b.t) < 10`. Rows are hashed by a bucket as wide as the band, so a
//! tuple looks in two buckets and not at every row. The conditions themselves then decide.

use arrow::array::{Array, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use dbo_common::error::Result;
use dbo_kernels::vector::Vector;
use dbo_sql::dialect::{arithmetic_parts, days_and_nanoseconds};
use dbo_storage::{Table, array_to_words};

use super::ranges::resolution;
use crate::expr::{Compiler, Filter, Tuples, Values, Words};

const SECONDS_PER_DAY: f64 = 86_400.0;
/// A day may be so much longer or shorter in a time zone.
const CLOCK_CHANGE_SECONDS: f64 = 7200.0;
/// The relative error that rounding may cause, in a band and in a value.
const BAND_ERROR: f64 = 1e-6;
const VALUE_ERROR: f64 = 1e-15;

pub(crate) struct Band {
    probe: Coordinate,
    build: Coordinate,
    /// The least and the most by which a row's value exceeds that of a tuple that it joins.
    gaps: [f64; 2],
    width: f64,
    pub fan_out: f64,
}

/// A number, or a time in seconds.
struct Coordinate {
    values: Values,
    seconds_per_word: Option<f64>,
}

impl Coordinate {
    fn new(expr: &Expr, compiler: &mut Compiler) -> Result<Option<Self>> {
        let seconds_per_word = match compiler.data_type(expr)? {
            DataType::Date32 => Some(SECONDS_PER_DAY),
            DataType::Timestamp(unit, _) => Some(match unit {
                TimeUnit::Second => 1.0,
                TimeUnit::Millisecond => 1e-3,
                TimeUnit::Microsecond => 1e-6,
                TimeUnit::Nanosecond => 1e-9,
            }),
            own if own.is_numeric() && own != DataType::Float32 => None,
            _ => return Ok(None),
        };
        Ok(Some(Self { values: Values::new(expr, compiler)?, seconds_per_word }))
    }

    fn evaluate(&self, tuples: &Tuples) -> Result<Float64Array> {
        let values = self.values.evaluate(tuples)?;
        Ok(match self.seconds_per_word {
            Some(seconds) => array_to_words(&values)?.unary(|word| word as f64 * seconds),
            None => cast(&values, &DataType::Float64)?.as_primitive::<Float64Type>().clone(),
        })
    }
}

/// Terms, each with whether it is added or subtracted.
type Sum<'a> = Vec<(&'a Expr, bool)>;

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

/// Sums that `condition` holds to be at most zero.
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

/// The least and the most that a constant may stand for, beside values of this type.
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

impl Band {
    /// The narrowest that the `conditions` put on the rows of `input`.
    pub(super) fn find<'a>(
        input: usize,
        conditions: impl Iterator<Item = &'a Expr>,
        compiler: &mut Compiler,
    ) -> Result<Option<Self>> {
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
            let known = limits
                .iter()
                .position(|(sides, _)| *sides == (probe, build))
                .unwrap_or(limits.len());
            limits.extend(
                (known == limits.len())
                    .then_some(((probe, build), [f64::NEG_INFINITY, f64::INFINITY])),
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
                bands.push(Self::new(probe, build, gaps, input, &inputs.list[input].table));
            }
        }
        Ok(bands.into_iter().min_by(|a, b| a.fan_out.total_cmp(&b.fan_out)))
    }

    fn new(
        probe: Coordinate,
        build: Coordinate,
        [low, high]: [f64; 2],
        input: usize,
        table: &Table,
    ) -> Self {
        // A value that fails here may be guarded by the input's filter.
        let mut sample: Vec<f64> = build
            .evaluate(&Filter::sample(input, table))
            .iter()
            .flatten()
            .flatten()
            .filter(|value| value.is_finite())
            .collect();
        sample.sort_unstable_by(f64::total_cmp);
        let slack = BAND_ERROR * low.abs().max(high.abs());
        let typical = sample.get(sample.len() / 2).map_or(0.0, |median| median.abs());
        let width = (high - low + 2.0 * slack).max(8.0 * VALUE_ERROR * typical).max(f64::EPSILON);
        let near: usize = sample
            .iter()
            .enumerate()
            .map(|(place, value)| {
                sample[place + 1..].partition_point(|later| later - value <= width)
            })
            .sum();
        let fan_out = 1.0
            + f64::from(table.rows()) * 2.0 * near as f64 / (sample.len() as f64).powi(2).max(1.0);
        Self { probe, build, gaps: [low - slack, high + slack], width, fan_out }
    }

    /// Values so large that rounding could move them by a bucket share the outermost ones.
    fn bucket(&self, value: f64) -> i64 {
        const OUTERMOST: f64 = 0.25 / VALUE_ERROR;
        (value / self.width).floor().clamp(-OUTERMOST, OUTERMOST) as i64
    }

    /// The bucket of each row.
    pub fn buckets(&self, rows: &Tuples) -> Result<Words> {
        let values = self.build.evaluate(rows)?;
        let valid = values.nulls().map(|nulls| nulls.iter().map(u8::from).collect());
        Ok(Words {
            values: Vector::from_words(values.values().iter().map(|&value| self.bucket(value))),
            valid,
        })
    }

    /// The buckets in which to look, each with the position of its tuple.
    pub fn sought(&self, tuples: &Tuples) -> Result<(Vector, Vec<u32>)> {
        let (mut buckets, mut positions) = (Vec::new(), Vec::new());
        for (value, position) in self
            .probe
            .evaluate(tuples)?
            .iter()
            .zip(0..)
            .filter_map(|(value, position)| Some((value?, position)))
        {
            let slack = if value.is_finite() { VALUE_ERROR * value.abs() } else { 0.0 };
            buckets.extend(
                self.bucket(value + self.gaps[0] - slack)
                    ..=self.bucket(value + self.gaps[1] + slack),
            );
            positions.resize(buckets.len(), position);
        }
        Ok((Vector::from_words(buckets.into_iter()), positions))
    }

    /// The most buckets in which a tuple looks.
    pub const MAX_BUCKETS: u64 = 3;
}
