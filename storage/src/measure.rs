//! Numbers that queries take from a row, but that are not the words of any column. A segment records
//! the range of each, and puts the rows in its tails in the head, so that their sums can have bounds.

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::kernels::length::length;
use arrow::compute::{binary, cast};
use arrow::datatypes::{
    DataType, Float64Type, IntervalMonthDayNanoType, IntervalUnit, Schema, TimeUnit,
};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::physical::{array_to_words, is_word_type};

/// Differences are recorded for each pair among a table's first this many columns of dates and
/// timestamps.
const MAX_TIME_COLUMNS: usize = 6;
pub const SECONDS_PER_DAY: f64 = 86_400.0;

/// A number that is derived from each row. Times and intervals are measured in seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// A field of a struct, a decimal too wide for words, or an interval.
    Value(FieldPath),
    /// The bytes of a text or of binary data, or the elements of a list.
    Length(FieldPath),
    /// The time from one column to another that stands after it.
    Difference { from: usize, to: usize },
}

/// A column by its position, or with `fields` the part of a struct that those names lead to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldPath {
    pub column: usize,
    pub fields: Vec<String>,
}

impl Measure {
    /// The measures that a segment with these columns records.
    pub(crate) fn all(schema: &Schema) -> Vec<Self> {
        let mut measures = Vec::new();
        let mut times = Vec::new();
        for (column, field) in schema.fields().iter().enumerate() {
            match field.data_type() {
                DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)
                    if times.len() < MAX_TIME_COLUMNS =>
                {
                    measures
                        .extend(times.iter().map(|&from| Self::Difference { from, to: column }));
                    times.push(column);
                }
                other if is_word_type(other) => {}
                other => Self::find(FieldPath { column, fields: Vec::new() }, other, &mut measures),
            }
        }
        measures
    }

    fn find(path: FieldPath, data_type: &DataType, measures: &mut Vec<Self>) {
        match data_type {
            DataType::Struct(members) => {
                for member in members {
                    let mut path = path.clone();
                    path.fields.push(member.name().clone());
                    Self::find(path, member.data_type(), measures);
                }
            }
            DataType::Utf8View | DataType::BinaryView | DataType::List(_) => {
                measures.push(Self::Length(path))
            }
            other if other.is_numeric() || other.is_temporal() => measures.push(Self::Value(path)),
            _ => {}
        }
    }

    /// The measure's value for each row of a batch. `column` gives the batch's columns by position.
    pub(crate) fn values(
        &self,
        column: impl Fn(usize) -> Result<ArrayRef>,
    ) -> Result<Float64Array> {
        let at = |path: &FieldPath| -> Result<ArrayRef> {
            Ok(path.fields.iter().fold(column(path.column)?, |values, name| {
                values.as_struct()[name.as_str()].clone()
            }))
        };
        match self {
            Self::Value(path) => as_numbers(&at(path)?),
            Self::Length(path) => as_numbers(&length(&at(path)?)?),
            Self::Difference { from, to } => {
                let (from, to) = (as_numbers(&column(*from)?)?, as_numbers(&column(*to)?)?);
                Ok(binary(&from, &to, |from, to| to - from)?)
            }
        }
    }
}

/// How many of the words of a date, a time or a duration make a second. `None` for other types.
pub fn words_per_second(data_type: &DataType) -> Option<f64> {
    use DataType::*;
    Some(match data_type {
        Date32 => SECONDS_PER_DAY.recip(),
        Date64 => 1e3,
        Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => match unit {
            TimeUnit::Second => 1.0,
            TimeUnit::Millisecond => 1e3,
            TimeUnit::Microsecond => 1e6,
            TimeUnit::Nanosecond => 1e9,
        },
        _ => return None,
    })
}

/// Converts numbers to doubles, and times and intervals to seconds. An interval with months becomes
/// NaN, as its length varies.
pub fn as_numbers(values: &dyn Array) -> Result<Float64Array> {
    Ok(match (values.data_type(), words_per_second(values.data_type())) {
        (DataType::Date32, _) => {
            array_to_words(values)?.unary(|days| days as f64 * SECONDS_PER_DAY)
        }
        (_, Some(rate)) => array_to_words(values)?.unary(|word| word as f64 / rate),
        (DataType::Interval(_), _) => {
            let intervals = cast(values, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            intervals.as_primitive::<IntervalMonthDayNanoType>().unary(|interval| {
                match interval.months {
                    0 => {
                        f64::from(interval.days) * SECONDS_PER_DAY
                            + interval.nanoseconds as f64 / 1e9
                    }
                    _ => f64::NAN,
                }
            })
        }
        _ => cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone(),
    })
}
