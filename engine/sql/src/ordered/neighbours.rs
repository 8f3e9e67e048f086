//! The functions that set a row against earlier ones: `prev`, `fills`, `deltas`, `ratios` and `range`.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, Int64Array, PrimitiveArray, UInt32Array,
};
use arrow::compute::kernels::numeric;
use arrow::compute::{concat, take};
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit,
};
use datafusion::common::ScalarValue;
use dbo_common::error::{Error, Result};
use dbo_kernels::compact::compact;
use dbo_storage::array_to_words;

use super::Function;
use super::compiled::{Kernel, MakeKernel};
use super::positions::shifted;
use super::running::converted;
use super::vectors::spans;
use crate::dialect::days_and_nanoseconds;

const NANOSECONDS_PER_SECOND: i128 = 1_000_000_000;
const NANOSECONDS_PER_DAY: i128 = 86_400 * NANOSECONDS_PER_SECOND;

/// The type that `deltas` gives for such `values`. For dates it counts days.
pub(super) fn difference_type(values: &DataType) -> Option<DataType> {
    use DataType::*;
    match values {
        Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => Some(Duration(*unit)),
        Decimal128(digits, scale) => {
            Some(Decimal128((digits + 1).min(DECIMAL128_MAX_PRECISION), *scale))
        }
        Decimal256(_, scale) => Some(Decimal128(DECIMAL128_MAX_PRECISION, *scale)),
        _ if values.is_floating() => Some(Float64),
        _ => (values.is_integer() || matches!(values, Date32 | Boolean | Null)).then_some(Int64),
    }
}

/// The kernel of `prev`, `fills`, `deltas` and `ratios`.
struct Earlier {
    function: Function,
    distance: usize,
    /// The last `distance` values of the piece before, or for `fills` its last result.
    tail: Option<ArrayRef>,
}

pub(super) fn kernel(function: Function, distance: usize) -> MakeKernel {
    Box::new(move || Box::new(Earlier { function: function.clone(), distance, tail: None }))
}

impl Kernel for Earlier {
    fn run(&mut self, arguments: &[ArrayRef], starts: &[u32]) -> Result<ArrayRef> {
        let mut values = arguments[0].clone();
        let mut old = 0;
        if let Some(tail) = &self.tail {
            (values, old) = (concat(&[tail, &values])?, tail.len());
        }
        let spans = spans(starts)
            .enumerate()
            .map(|(vector, span)| if vector == 0 { 0 } else { span.start + old }..span.end + old);
        let firsts = || spans.clone().filter(|span| !span.is_empty()).map(|span| span.start);
        let results: ArrayRef = match self.function {
            Function::Prev => take(
                &values,
                &shifted(spans, i64::try_from(self.distance).unwrap_or(i64::MAX)),
                None,
            )?,
            Function::Fills => {
                let nulls = values.logical_nulls();
                let mut sources = Vec::with_capacity(values.len());
                for span in spans {
                    let mut last = span.start;
                    sources.extend(span.map(|row| {
                        last = if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                            last
                        } else {
                            row
                        };
                        last as u32
                    }));
                }
                values = take(&values, &UInt32Array::from(sources), None)?;
                values.clone()
            }
            Function::Ratios => Arc::new(against_previous::<Float64Type>(
                &converted(&values, &DataType::Float64)?,
                firsts(),
                numeric::div,
                1.0,
            )?),
            _ => match difference_type(values.data_type()).unwrap_or(DataType::Int64) {
                DataType::Float64 => Arc::new(against_previous::<Float64Type>(
                    &converted(&values, &DataType::Float64)?,
                    firsts(),
                    numeric::sub,
                    0.0,
                )?),
                own @ DataType::Decimal128(..) => Arc::new(
                    against_previous::<Decimal128Type>(
                        &converted(&values, &own)?,
                        firsts(),
                        numeric::sub,
                        0,
                    )?
                    .with_data_type(own),
                ),
                own => converted(
                    &against_previous::<Int64Type>(
                        &converted(&values, &DataType::Int64)?,
                        firsts(),
                        numeric::sub,
                        0,
                    )?,
                    &own,
                )?,
            },
        };
        let kept = self.distance.min(values.len());
        self.tail = Some(compact(&values.slice(values.len() - kept, kept)));
        Ok(results.slice(old, results.len() - old))
    }

    fn bytes(&self) -> usize {
        self.tail.as_ref().map_or(0, |tail| tail.get_buffer_memory_size())
    }
}

type Operator = fn(
    &dyn arrow::array::Datum,
    &dyn arrow::array::Datum,
) -> Result<ArrayRef, arrow::error::ArrowError>;

/// Applies `operate` to each value and the one before. The first row of each vector gets `first`,
/// even if its value is NULL.
fn against_previous<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    firsts: impl Iterator<Item = usize> + Clone,
    operate: Operator,
    first: T::Native,
) -> Result<PrimitiveArray<T>> {
    let mut sources: Vec<u32> = (0..values.len() as u32).map(|row| row.saturating_sub(1)).collect();
    firsts.clone().for_each(|row| sources[row] = row as u32);
    let (data_type, results, nulls) =
        operate(values, &take(values, &UInt32Array::from(sources), None)?)?
            .as_primitive::<T>()
            .clone()
            .into_parts();
    let mut results = results.to_vec();
    let mut is_valid = nulls.map(|nulls| nulls.iter().collect::<Vec<_>>());
    for row in firsts {
        results[row] = first;
        if let Some(is_valid) = &mut is_valid {
            is_valid[row] = true;
        }
    }
    Ok(PrimitiveArray::new(results.into(), is_valid.map(Into::into)).with_data_type(data_type))
}

/// A time, or whatever else a range is of.
trait Coordinate: Copy + PartialOrd + Send + Sync + 'static {
    type Reach: Copy + Send + Sync;

    fn read(values: &ArrayRef) -> Result<Vec<Self>>;
    fn is_within(self, other: Self, reach: Self::Reach) -> bool;
}

impl Coordinate for i64 {
    type Reach = u64;

    fn read(values: &ArrayRef) -> Result<Vec<Self>> {
        Ok(array_to_words(values)?.values().to_vec())
    }

    fn is_within(self, other: Self, reach: u64) -> bool {
        self.abs_diff(other) <= reach
    }
}

impl Coordinate for f64 {
    type Reach = f64;

    fn read(values: &ArrayRef) -> Result<Vec<Self>> {
        Ok(converted(values, &DataType::Float64)?.as_primitive::<Float64Type>().values().to_vec())
    }

    fn is_within(self, other: Self, reach: f64) -> bool {
        self == other || (self - other).abs() <= reach
    }
}

/// The kernel of `range(d, t)`.
struct Range<T: Coordinate> {
    reach: T::Reach,
    /// The latest times. Those from `oldest` on are within reach of the last.
    times: Vec<T>,
    oldest: usize,
    direction: Ordering,
}

impl<T: Coordinate> Kernel for Range<T> {
    fn run(&mut self, arguments: &[ArrayRef], starts: &[u32]) -> Result<ArrayRef> {
        let disorder = || {
            Error::Execution("range(d, t) needs a t that is never NULL, and only rises or only falls in the assumed order".into())
        };
        if arguments[0].logical_null_count() > 0 {
            return Err(disorder());
        }
        if self.oldest > self.times.len() / 2 {
            self.times.drain(..std::mem::take(&mut self.oldest));
        }
        let old = self.times.len();
        let mut counts = Vec::with_capacity(arguments[0].len());
        self.times.extend(T::read(&arguments[0])?);
        let times = &self.times[..];
        let mut oldest = self.oldest;
        for (vector, span) in spans(starts)
            .enumerate()
            .map(|(vector, span)| (vector, span.start + old..span.end + old))
        {
            if vector > 0 {
                (oldest, self.direction) = (span.start, Ordering::Equal);
            }
            let checked = &times[span.start.saturating_sub(1).max(oldest).min(span.end)..span.end];
            let (rises, falls) =
                (checked.is_sorted_by(|a, b| a <= b), checked.is_sorted_by(|a, b| a >= b));
            self.direction =
                match (rises && self.direction.is_le(), falls && self.direction.is_ge()) {
                    (true, true) => Ordering::Equal,
                    (true, false) => Ordering::Less,
                    (false, true) => Ordering::Greater,
                    (false, false) => return Err(disorder()),
                };
            counts.extend(span.map(|row| {
                let is_out = |time: &&T| !times[row].is_within(**time, self.reach);
                // The window mostly moves on by a few rows. Counting four at once spares a branch
                // that the processor could not predict.
                let few = times[oldest..row].first_chunk::<4>();
                let passed = few.map_or(0, |few| few.iter().filter(is_out).count());
                oldest += passed;
                if few.is_none_or(|few| passed == few.len()) {
                    oldest += times[oldest..row].iter().take_while(is_out).count();
                }
                (row - oldest) as i64
            }));
        }
        self.oldest = oldest;
        Ok(Arc::new(Int64Array::from(counts)))
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.times[..])
    }
}

/// The greatest difference of two words of this type that is at most `distance`. A number counts days
/// for dates, and seconds for times.
pub fn reach_in_words(distance: &ScalarValue, data_type: &DataType) -> Option<u64> {
    const DIGITS: i8 = 9;
    let nanoseconds_per_word = match data_type {
        DataType::Date32 => Some(NANOSECONDS_PER_DAY),
        DataType::Date64 => Some(1_000_000),
        DataType::Timestamp(unit, _)
        | DataType::Time32(unit)
        | DataType::Time64(unit)
        | DataType::Duration(unit) => {
            let steps = [
                TimeUnit::Nanosecond,
                TimeUnit::Microsecond,
                TimeUnit::Millisecond,
                TimeUnit::Second,
            ];
            Some(1000i128.pow(steps.iter().position(|step| step == unit)? as u32))
        }
        _ => None,
    };
    let digits = |scale: i8| {
        if let ScalarValue::Decimal128(digits, ..) =
            distance.cast_to(&DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale)).ok()?
        {
            digits
        } else {
            None
        }
    };
    let (amount, per_word) = match (nanoseconds_per_word, data_type) {
        (Some(per_word), _) if !distance.data_type().is_numeric() => {
            let (days, nanoseconds) = days_and_nanoseconds(distance)?;
            (i128::from(days) * NANOSECONDS_PER_DAY + i128::from(nanoseconds), per_word)
        }
        _ if !distance.data_type().is_numeric() => return None,
        (Some(per_word), data_type) if *data_type != DataType::Date32 => {
            (digits(DIGITS)?, per_word)
        }
        (_, DataType::Decimal128(_, scale)) => (digits(scale + DIGITS)?, NANOSECONDS_PER_SECOND),
        _ => (digits(DIGITS)?, NANOSECONDS_PER_SECOND),
    };
    (amount >= 0).then(|| u64::try_from(amount / per_word).unwrap_or(u64::MAX))
}

pub(super) fn range(distance: Option<&ScalarValue>, data_type: &DataType) -> Result<MakeKernel> {
    fn kernel<T: Coordinate>(reach: T::Reach) -> MakeKernel {
        Box::new(move || {
            Box::new(Range::<T> { reach, times: Vec::new(), oldest: 0, direction: Ordering::Equal })
        })
    }
    let kernel = distance.and_then(|distance| {
        match data_type.is_floating() || matches!(data_type, DataType::Decimal256(..)) {
            true => f64::try_from(distance.cast_to(&DataType::Float64).ok()?)
                .ok()
                .filter(|reach| *reach >= 0.0 && distance.data_type().is_numeric())
                .map(kernel::<f64>),
            false => reach_in_words(distance, data_type).map(kernel::<i64>),
        }
    });
    kernel.ok_or_else(|| Error::refused("the d of range(d, t) must be a constant from 0: a number or, for dates and times, an interval without months"))
}
