//! Running and moving aggregates of vectors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Float64Type, Int64Type,
};
use dbo_common::error::{Error, Result};
use dbo_kernels::canonical::canonical;
use dbo_kernels::sliding::{Monoid, Queue};
use dbo_storage::{array_to_words, is_word_type, words_to_array};

use super::compiled::{Kernel, MakeKernel};
use super::functions::Statistic;
use super::vectors::spans;

/// The type of a statistic of such `values`, or `None` if it does not take them.
pub(super) fn data_type(statistic: Statistic, values: &DataType) -> Option<DataType> {
    let is_number = values.is_numeric() || matches!(values, DataType::Boolean | DataType::Null);
    match (statistic, values) {
        (Statistic::Least | Statistic::Greatest, _) => (is_word_type(values)
            || matches!(values, DataType::Decimal128(..)))
        .then(|| values.clone()),
        (Statistic::Sum, DataType::Duration(_)) => Some(values.clone()),
        _ if !is_number => None,
        (Statistic::Sum, DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) => {
            Some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale))
        }
        (Statistic::Sum, _) if !values.is_floating() => Some(DataType::Int64),
        _ => Some(DataType::Float64),
    }
}

/// Casts the values, and fails if one does not fit.
pub(super) fn converted(values: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(
        values,
        data_type,
        &CastOptions { safe: false, ..CastOptions::default() },
    )?)
}

/// The state of one aggregate, with what it is made of and what it gives.
trait Summary: Monoid + Send + 'static {
    type Element: Copy;
    type Output: Copy + Default;

    fn of(element: Self::Element) -> Self;
    /// The aggregate's value, or `None` if it has seen no values.
    fn output(self) -> Option<Self::Output>;
}

/// Defines a summary that is one number and the count of its values.
macro_rules! summary {
    ($name:ident, $number:ty, $identity:expr, $combine:expr, $output:expr) => {
        #[derive(Clone, Copy)]
        struct $name($number, u32);

        impl Default for $name {
            fn default() -> Self {
                Self($identity, 0)
            }
        }

        impl Monoid for $name {
            fn and(self, later: Self) -> Self {
                Self($combine(self.0, later.0), self.1.saturating_add(later.1))
            }
        }

        impl Summary for $name {
            type Element = $number;
            type Output = $number;

            fn of(element: $number) -> Self {
                Self(element, 1)
            }

            fn output(self) -> Option<$number> {
                (self.1 > 0).then(|| $output(self.0, self.1))
            }
        }
    };
}

// A sum that saturates is far past 38 digits, which the result is checked for.
summary!(ExactSum, i128, 0, i128::saturating_add, |sum, _| sum);
summary!(Sum, f64, 0.0, std::ops::Add::add, |sum, _| sum);
summary!(Mean, f64, 0.0, std::ops::Add::add, |sum, count| sum / f64::from(count));
summary!(Product, f64, 1.0, std::ops::Mul::mul, |product, _| product);
summary!(LeastWord, i64, i64::MAX, i64::min, |least, _| least);
summary!(LeastDecimal, i128, i128::MAX, i128::min, |least, _| least);

/// The moments of a variance, merged as by Chan, Golub and LeVeque (1979).
#[derive(Clone, Copy, Default)]
struct Variance {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Monoid for Variance {
    fn and(self, later: Self) -> Self {
        let count = self.count + later.count;
        let gap = later.mean - self.mean;
        let step = gap * (later.count / count.max(1.0));
        Self {
            count,
            mean: self.mean + step,
            squares: self.squares + later.squares + self.count * step * gap,
        }
    }
}

impl Summary for Variance {
    type Element = f64;
    type Output = f64;

    fn of(element: f64) -> Self {
        // Infinities and NaN have no variance.
        Self { count: 1.0, mean: element, squares: element * 0.0 }
    }

    fn output(self) -> Option<f64> {
        (self.count > 0.0).then(|| self.squares.abs() / self.count)
    }
}

type Read<S> = fn(&ArrayRef, &DataType) -> Result<Vec<<S as Summary>::Element>>;
type Write<S> = fn(Vec<<S as Summary>::Output>, Option<NullBuffer>, &DataType) -> Result<ArrayRef>;

struct Moving<S: Summary> {
    queue: Queue<S>,
    /// The summary of the vector so far, if the window is all of that.
    so_far: S,
    /// The rows in the window. With `None` it has all rows so far, or as many as a first argument says.
    width: Option<usize>,
    data_type: DataType,
    read: Read<S>,
    write: Write<S>,
}

impl<S: Summary> Kernel for Moving<S> {
    fn run(&mut self, arguments: &[ArrayRef], starts: &[u32]) -> Result<ArrayRef> {
        let values = &arguments[arguments.len() - 1];
        let elements = (self.read)(values, &self.data_type)?;
        let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let earlier =
            (arguments.len() > 1).then(|| arguments[0].as_primitive::<Int64Type>().values());
        let mut outputs = vec![S::Output::default(); elements.len()];
        let mut is_valid = vec![true; elements.len()];
        let queue = &mut self.queue;
        let value = |row: usize| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                S::default()
            } else {
                S::of(elements[row])
            }
        };
        let mut put = |row: usize, summary: S| match summary.output() {
            Some(output) => outputs[row] = output,
            None => is_valid[row] = false,
        };
        for (vector, span) in spans(starts).enumerate() {
            if vector > 0 {
                queue.clear();
                self.so_far = S::default();
            }
            let mut slide = |row: usize, len: usize| {
                queue.push(value(row));
                put(row, queue.keep_last(len));
            };
            match (earlier, self.width) {
                (Some(earlier), _) => span.for_each(|row| slide(row, earlier[row] as usize + 1)),
                (None, Some(width)) => span.for_each(|row| slide(row, width)),
                (None, None) => {
                    self.so_far = span.fold(self.so_far, |all, row| {
                        let all = all.and(value(row));
                        put(row, all);
                        all
                    })
                }
            }
        }
        let nulls =
            nulls.map(|_| BooleanBuffer::collect_bool(is_valid.len(), |row| is_valid[row]).into());
        (self.write)(outputs, nulls, &self.data_type)
    }

    fn bytes(&self) -> usize {
        self.queue.bytes()
    }
}

fn doubles(values: &ArrayRef, _: &DataType) -> Result<Vec<f64>> {
    Ok(converted(values, &DataType::Float64)?.as_primitive::<Float64Type>().values().to_vec())
}

fn as_doubles(outputs: Vec<f64>, nulls: Option<NullBuffer>, _: &DataType) -> Result<ArrayRef> {
    Ok(Arc::new(Float64Array::new(outputs.into(), nulls)))
}

fn digits(values: &ArrayRef, data_type: &DataType) -> Result<Vec<i128>> {
    Ok(match converted(values, data_type)?.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) => decimals.values().to_vec(),
        None => converted(values, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .values()
            .iter()
            .map(|&word| word.into())
            .collect(),
    })
}

fn as_digits(
    outputs: Vec<i128>,
    nulls: Option<NullBuffer>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let overflow = || {
        Error::Execution(format!(
            "overflow: a running sum does not fit {}",
            dbo_storage::type_name(data_type)
        ))
    };
    if let DataType::Decimal128(digits, _) = data_type {
        let decimals =
            Decimal128Array::new(outputs.into(), nulls).with_data_type(data_type.clone());
        return decimals
            .validate_decimal_precision(*digits)
            .map(|()| Arc::new(decimals) as _)
            .map_err(|_| overflow());
    }
    let fits = outputs.iter().fold(true, |fits, &sum| fits & (i128::from(sum as i64) == sum));
    let words = Int64Array::new(outputs.into_iter().map(|sum| sum as i64).collect(), nulls);
    if fits { converted(&words, data_type) } else { Err(overflow()) }
}

/// The kernel for `mins` or `maxs`. The greatest value is the least of the inverted values.
fn extreme<const IS_GREATEST: bool>(data_type: DataType, width: Option<usize>) -> MakeKernel {
    fn inverted<T: std::ops::Not<Output = T>, const IS_GREATEST: bool>(values: Vec<T>) -> Vec<T> {
        if IS_GREATEST { values.into_iter().map(T::not).collect() } else { values }
    }
    if !is_word_type(&data_type) {
        let read = |values: &ArrayRef, data_type: &DataType| {
            digits(values, data_type).map(inverted::<_, IS_GREATEST>)
        };
        return moving::<LeastDecimal>(data_type, width, read, |outputs, nulls, data_type| {
            as_digits(inverted::<_, IS_GREATEST>(outputs), nulls, data_type)
        });
    }
    let read = |values: &ArrayRef, _: &DataType| {
        Ok(inverted::<_, IS_GREATEST>(array_to_words(&canonical(values))?.values().to_vec()))
    };
    moving::<LeastWord>(data_type, width, read, |outputs, nulls, data_type| {
        Ok(words_to_array(
            &Int64Array::new(inverted::<_, IS_GREATEST>(outputs).into(), nulls),
            data_type,
        )?)
    })
}

fn moving<S: Summary>(
    data_type: DataType,
    width: Option<usize>,
    read: Read<S>,
    write: Write<S>,
) -> MakeKernel {
    Box::new(move || {
        Box::new(Moving::<S> {
            queue: Queue::default(),
            so_far: S::default(),
            width,
            data_type: data_type.clone(),
            read,
            write,
        })
    })
}

/// The kernel for a statistic of `values`, which must have a [`data_type`].
pub(super) fn kernel(statistic: Statistic, values: &DataType, width: Option<i64>) -> MakeKernel {
    let data_type = data_type(statistic, values).unwrap_or(DataType::Float64);
    let width = width.map(|width| width as usize);
    match statistic {
        Statistic::Sum if data_type.is_floating() => {
            moving::<Sum>(data_type, width, doubles, as_doubles)
        }
        Statistic::Sum => moving::<ExactSum>(data_type, width, digits, as_digits),
        Statistic::Product => moving::<Product>(data_type, width, doubles, as_doubles),
        Statistic::Mean => moving::<Mean>(data_type, width, doubles, as_doubles),
        Statistic::Least => extreme::<false>(data_type, width),
        Statistic::Greatest => extreme::<true>(data_type, width),
        Statistic::Variance => moving::<Variance>(data_type, width, doubles, as_doubles),
        Statistic::Deviation => {
            moving::<Variance>(data_type, width, doubles, |outputs, nulls, data_type| {
                as_doubles(outputs.into_iter().map(f64::sqrt).collect(), nulls, data_type)
            })
        }
    }
}
