//! Joins on a band, such as `abs(a.t - b.t) < 10`. Rows are hashed by a bucket as wide as the band,
//! so a tuple looks in two buckets and not at every row. The conditions themselves then decide.

use arrow::array::{Array, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_kernels::vector::Vector;
use dbo_storage::{SECONDS_PER_DAY, Table, array_to_words};

use crate::expr::{Compiler, Filter, Tuples, Words};
use crate::plan::Values;

/// The relative error that rounding may cause, in a band and in a value.
const BAND_ERROR: f64 = 1e-6;
const VALUE_ERROR: f64 = 1e-15;

/// The condition of a band join: the value of a row must lie near that of the probing tuple.
pub struct Band {
    probe: Coordinate,
    build: Coordinate,
    /// The least and the most by which a row's value exceeds that of a tuple that it joins.
    gaps: [f64; 2],
    /// The width of a bucket.
    width: f64,
    /// The expected number of rows near one value, going by a sample of the input.
    pub fan_out: f64,
}

/// A number, or a time in seconds.
pub struct Coordinate {
    values: Values,
    seconds_per_word: Option<f64>,
}

impl Coordinate {
    /// Returns `None` unless `expr` is a date, a timestamp, or a number other than a 32-bit float.
    pub fn new(expr: &Expr, compiler: &mut Compiler) -> Result<Option<Self>> {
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

impl Band {
    pub fn new(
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
            .map(|(position, value)| {
                sample[position + 1..].partition_point(|later| later - value <= width)
            })
            .sum();
        let fan_out = 1.0
            + f64::from(table.rows()) * 2.0 * near as f64 / (sample.len() as f64).powi(2).max(1.0);
        Self { probe, build, gaps: [low - slack, high + slack], width, fan_out }
    }

    /// The bucket of a value. Values so large that rounding could move them by a bucket share the
    /// outermost buckets.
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
        let mut buckets = Vec::new();
        let mut positions = Vec::new();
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
