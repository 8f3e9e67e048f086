//! Turning the text of a column into values of one type.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, BooleanBufferBuilder, PrimitiveArray,
    StringViewArray, StringViewBuilder, new_null_array,
};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::{
    parse_interval_month_day_nano, string_to_time_nanoseconds,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type,
    IntervalMonthDayNanoType, TimeUnit,
};
use dbo_storage::{type_name, words_to_array};

use super::binary::unescaped_bytes;
use super::evidence::{DOUBLE_DIGITS, is_null};
use super::moment::{self, NANOSECONDS_PER_SECOND, Order};
use super::number::{self, MAX_EXACT_DIGITS, Number};
use crate::FileOptions;
use crate::error::Error;
use crate::read::source::Source;

/// Converts the text of one column to its type.
pub(in crate::read) struct Converter {
    pub data_type: DataType,
    pub(super) mark: u8,
    pub(super) order: Order,
    pub(super) allows_groups: bool,
    /// Whether a time may lose the digits that are finer than its unit.
    pub(super) cuts_digits: bool,
    /// Whether the type can no longer change. While it is a guess, a value that would have led to
    /// another type is refused.
    is_final: bool,
    /// Whether the user chose the type. More forms of booleans and times are then taken.
    is_forced: bool,
}

pub(super) fn parse_boolean(text: &str) -> Option<bool> {
    [false, true]
        .into_iter()
        .find(|value| text.eq_ignore_ascii_case(if *value { "true" } else { "false" }))
}

fn nanoseconds_in(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => NANOSECONDS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

/// Parses each value that is not NULL. The error is the row of the first value that `parse`
/// refuses.
fn parse_all<'a, T: ArrowPrimitiveType>(
    values: impl ExactSizeIterator<Item = Option<&'a str>>,
    parse: impl Fn(&str) -> Option<T::Native>,
) -> Result<PrimitiveArray<T>, usize> {
    let mut parsed = vec![T::Native::default(); values.len()];
    let mut missing = Vec::new();
    for (row, (value, parsed)) in values.zip(&mut parsed).enumerate() {
        match value {
            Some(text) => *parsed = parse(text).ok_or(row)?,
            None => missing.push(row),
        }
    }
    let mut valid = BooleanBufferBuilder::new(parsed.len());
    valid.append_n(parsed.len(), true);
    missing.iter().for_each(|&row| valid.set_bit(row, false));
    Ok(PrimitiveArray::new(parsed.into(), (!missing.is_empty()).then(|| valid.finish().into())))
}

impl Converter {
    pub(super) fn of_text(is_forced: bool, is_settled: bool) -> Self {
        Self {
            data_type: DataType::Utf8View,
            mark: b'.',
            order: Order::Evident,
            allows_groups: false,
            cuts_digits: false,
            is_final: is_forced || is_settled,
            is_forced,
        }
    }

    /// Makes a converter for text of which nothing is known but the type that the user chose.
    pub fn declared(data_type: &DataType, options: &FileOptions) -> Self {
        Self {
            data_type: data_type.clone(),
            mark: options.decimal_mark.unwrap_or(b'.'),
            order: if options.date_format.is_some() { Order::Given } else { Order::Evident },
            ..Self::of_text(true, true)
        }
    }

    /// Whether any text is a value of its type, even `NA` or an empty one.
    #[inline(always)]
    pub fn is_textual(&self) -> bool {
        matches!(
            self.data_type,
            DataType::Utf8View
                | DataType::Utf8
                | DataType::BinaryView
                | DataType::FixedSizeBinary(_)
        )
    }

    /// Whether a cell of a CSV file is NULL, if it has no quotes.
    #[inline(always)]
    pub fn is_null(&self, text: &str, options: &FileOptions) -> bool {
        match self.is_textual() {
            true => options.null.as_ref().map_or(text.is_empty(), |null| text == null),
            false => is_null(text, options),
        }
    }

    pub fn mismatch(&self, name: &str, value: &str, source: &Source, line: u64) -> Error {
        let problem =
            format!("{value:?} in the column {name} is no {}", type_name(&self.data_type));
        Error::Mistyped(source.error_at(line, problem).to_string())
    }

    /// Converts the values of a column. The error is the row of the first value that does not fit.
    pub fn convert<'a>(
        &self,
        values: impl ExactSizeIterator<Item = Option<&'a str>>,
        options: &FileOptions,
    ) -> Result<ArrayRef, usize> {
        let moment = |text: &str| {
            moment::parse(text.trim_ascii(), self.order, options.date_format.as_deref())
        };
        let in_unit = |nanoseconds: i128, unit| {
            let step = i128::from(nanoseconds_in(unit));
            let words = i64::try_from(nanoseconds.div_euclid(step)).ok();
            words.filter(|_| self.cuts_digits || nanoseconds % step == 0)
        };
        let natural: ArrayRef = match self.data_type {
            DataType::Int64 => Arc::new(parse_all::<Int64Type>(values, |text| {
                number::parse_plain(text, self.mark, 0)
                    .or_else(|| self.digits(text, 0, MAX_EXACT_DIGITS)?.try_into().ok())
            })?),
            DataType::Decimal128(precision, scale @ 0..) => {
                let precision = u32::from(precision);
                let scale = scale as u32;
                let parse = |text: &str| {
                    let plain =
                        number::parse_plain(text, self.mark, scale).filter(|_| precision >= 18);
                    plain.map(i128::from).or_else(|| self.digits(text, scale, precision))
                };
                Arc::new(
                    parse_all::<Decimal128Type>(values, parse)?
                        .with_data_type(self.data_type.clone()),
                )
            }
            ref other if other.is_integer() => {
                let digits = parse_all::<Decimal128Type>(values, |text| {
                    self.digits(text, 0, MAX_EXACT_DIGITS)
                })?;
                Arc::new(digits.with_data_type(DataType::Decimal128(MAX_EXACT_DIGITS as u8, 0)))
            }
            ref other if other.is_floating() => {
                Arc::new(parse_all::<Float64Type>(values, |text| {
                    self.number(text).filter(|number| {
                        self.is_forced
                            || !number.outgrows_doubles()
                                && (self.is_final || number.significant <= DOUBLE_DIGITS)
                    })?;
                    let fits = |value: &f64| {
                        *other != DataType::Float32
                            || (*value as f32).is_finite() == value.is_finite()
                    };
                    number::parse_double(text.trim_ascii(), self.mark).filter(fits)
                })?)
            }
            DataType::Date32 => Arc::new(parse_all::<Date32Type>(values, |text| {
                let iso =
                    (self.order != Order::Given).then(|| moment::parse_iso_date(text)).flatten();
                iso.or_else(|| {
                    moment(text)
                        .filter(|moment| {
                            moment.nanoseconds.is_none_or(|time| self.is_final && time == 0)
                        })
                        .map(|moment| moment.days)
                })
            })?),
            DataType::Timestamp(unit, ref zone) => {
                let fits = |moment: &moment::Moment| {
                    self.is_final || moment.offset.is_some() == zone.is_some()
                };
                let words = parse_all::<Int64Type>(values, |text| {
                    in_unit(moment(text).filter(fits)?.epoch_nanoseconds(), unit)
                })?;
                words_to_array(&words, &self.data_type).map_err(|_| 0usize)?
            }
            DataType::Time64(unit) => Arc::new(parse_all::<Int64Type>(values, |text| {
                let text = text.trim_ascii();
                let short = || self.is_forced.then(|| string_to_time_nanoseconds(text).ok())?;
                in_unit(moment::parse_time(text).or_else(short)?.into(), unit)
            })?),
            DataType::Interval(_) | DataType::Duration(_) => {
                Arc::new(parse_all::<IntervalMonthDayNanoType>(values, |text| {
                    parse_interval_month_day_nano(text).ok()
                })?)
            }
            DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                Arc::new(values.map(|value| value.map(unescaped_bytes)).collect::<BinaryArray>())
            }
            // Arrow's cast would make a list of one item of each text.
            ref other if other.is_nested() => {
                let rows = values.len();
                let first = values.enumerate().find(|(_, value)| value.is_some());
                return first.map_or_else(|| Ok(new_null_array(other, rows)), |(row, _)| Err(row));
            }
            DataType::Boolean if !self.is_forced => {
                let parse = |(row, value): (usize, Option<&str>)| {
                    value.map(|text| parse_boolean(text.trim_ascii()).ok_or(row)).transpose()
                };
                Arc::new(values.enumerate().map(parse).collect::<Result<BooleanArray, _>>()?)
            }
            DataType::Utf8View | DataType::Utf8 => {
                let mut texts = StringViewBuilder::with_capacity(values.len());
                values.for_each(|value| texts.append_option(value));
                Arc::new(texts.finish())
            }
            _ => Arc::new(
                values.map(|value| value.map(str::trim_ascii)).collect::<StringViewArray>(),
            ),
        };
        if *natural.data_type() == self.data_type {
            return Ok(natural);
        }
        let converted = cast(&natural, &self.data_type).map_err(|_| 0usize)?;
        (0..natural.len())
            .find(|&row| natural.is_valid(row) && converted.is_null(row))
            .map_or(Ok(converted), Err)
    }

    fn number(&self, text: &str) -> Option<Number> {
        let number = number::parse(text.trim_ascii(), self.mark)?;
        (self.is_final || !number.is_code && (self.allows_groups || !number.is_grouped))
            .then_some(number)
    }

    /// The number times ten to the `scale`, if that is an integer of at most `precision` digits.
    fn digits(&self, text: &str, scale: u32, precision: u32) -> Option<i128> {
        let number = self.number(text).filter(|number| {
            !number.is_floating
                && number.whole + scale <= precision
                && number.significant <= MAX_EXACT_DIGITS
        })?;
        match scale.checked_sub(number.scale) {
            Some(missing) => Some(number.digits * 10i128.pow(missing)),
            None => {
                let divisor = 10i128.checked_pow(number.scale - scale).filter(|_| self.is_final)?;
                (number.digits % divisor == 0).then_some(number.digits / divisor)
            }
        }
    }
}
