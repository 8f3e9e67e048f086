//! Every stored type is one of two physical kinds: *words* or *byte strings*.
//!
//! A word is an `i64` that orders as its value does. For integers, decimals of up to 18 digits,
//! dates and times it is the value's own integer. Text, binary data, wider decimals and all else are
//! byte strings. In memory, words are Arrow's `Int64Array`. Byte strings are
//! views when they are written, and a `LargeBinaryArray` when they are read.

mod opaque;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array, LargeBinaryArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Float32Type, Float64Type, Int64Type, UInt64Type,
};

use crate::error::{Error, Result};

/// The most decimal digits that always fit a word.
pub const WORD_DIGITS: u8 = 18;

/// The zone of every stored TIMESTAMPTZ. Its values are instants, whatever zone they came with.
pub const UTC: &str = "+00:00";

/// The type under which values of `data_type` are stored, if they can be.
pub fn stored_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        Utf8 | LargeUtf8 | Utf8View => Utf8View,
        Binary | LargeBinary | BinaryView => BinaryView,
        Null => Int32,
        Float16 => Float32,
        Timestamp(unit, Some(_)) => Timestamp(*unit, Some(UTC.into())),
        Dictionary(_, values) => stored_type(values)?,
        RunEndEncoded(_, values) => stored_type(values.data_type())?,
        Decimal32(digits, scale) | Decimal64(digits, scale) => Decimal128(*digits, *scale),
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _) => DataType::new_list(stored_type(item.data_type())?, true),
        Struct(members) => {
            let members = members.iter().map(|member| {
                Some(Field::new(member.name(), stored_type(member.data_type())?, true))
            });
            Struct(members.collect::<Option<_>>()?)
        }
        Map(entry, _) => {
            let Struct(sides) = stored_type(entry.data_type())? else { return None };
            map_type(sides.first()?.data_type().clone(), sides.get(1)?.data_type().clone())
        }
        Union(..) => return None,
        other => other.clone(),
    })
}

pub(crate) fn map_type(key: DataType, value: DataType) -> DataType {
    // DataFusion looks up text only in keys of the type of its literals.
    let key = if key == DataType::Utf8View { DataType::Utf8 } else { key };
    let sides = [Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(
        Field::new("entries", DataType::Struct(sides.into_iter().collect()), false).into(),
        false,
    )
}

/// Whether the byte strings of this stored type do not order as its values do.
pub(crate) fn is_opaque(stored: &DataType) -> bool {
    !is_word_type(stored)
        && !matches!(stored, DataType::Utf8View | DataType::BinaryView | DataType::Decimal128(..))
}

/// Whether each value of this type has a word.
pub fn is_word_type(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Boolean | Float32 | Float64 => true,
        Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_) => true,
        Decimal128(digits, _) => *digits <= WORD_DIGITS,
        other => other.is_integer(),
    }
}

/// The words of an array. Decimals may be of any precision, but their values must fit a word.
pub fn array_to_words(array: &dyn Array) -> Result<Int64Array> {
    Ok(match array.data_type() {
        DataType::Float64 => array.as_primitive::<Float64Type>().unary(word_of_64),
        DataType::Float32 => array.as_primitive::<Float32Type>().unary(word_of_32),
        DataType::UInt64 => {
            array.as_primitive::<UInt64Type>().unary(|value| value as i64 ^ i64::MIN)
        }
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().try_unary(|value| {
            i64::try_from(value)
                .map_err(|_| Error::Invalid(format!("{value} overflows {}", array.data_type())))
        })?,
        _ => cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
    })
}

/// The inverse of [`array_to_words`].
pub fn words_to_array(words: &Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::Float64 => Arc::new(words.unary::<_, Float64Type>(float_from_word)),
        DataType::Float32 => Arc::new(
            words.unary::<_, Float32Type>(|word| f32::from_bits(flip_32(word as i32) as u32)),
        ),
        DataType::UInt64 => Arc::new(words.unary::<_, UInt64Type>(|word| (word ^ i64::MIN) as u64)),
        DataType::Decimal128(..) => {
            Arc::new(words.unary::<_, Decimal128Type>(i128::from).with_data_type(data_type.clone()))
        }
        DataType::Timestamp(unit, Some(_)) => {
            // A cast that adds a time zone would take the words for local times.
            let instants = cast(words, &DataType::Timestamp(*unit, None))?.to_data();
            arrow::array::make_array(instants.into_builder().data_type(data_type.clone()).build()?)
        }
        DataType::Date32 | DataType::Time32(_) => cast(&cast(words, &DataType::Int32)?, data_type)?,
        _ => cast(words, data_type)?,
    })
}

/// The word of a value of a floating type, or `None` if it is another type.
pub fn float_word(value: f64, data_type: &DataType) -> Option<i64> {
    match data_type {
        DataType::Float64 => Some(word_of_64(value)),
        DataType::Float32 => Some(word_of_32(value as f32)),
        _ => None,
    }
}

/// The word of a DOUBLE. Every NaN gets the same word, which is above those of all numbers.
#[inline]
fn word_of_64(value: f64) -> i64 {
    flip_64(if value.is_nan() { f64::NAN } else { value }.to_bits() as i64)
}

#[inline]
fn word_of_32(value: f32) -> i64 {
    flip_32(if value.is_nan() { f32::NAN } else { value }.to_bits() as i32).into()
}

/// The DOUBLE whose word this is.
#[inline]
pub fn float_from_word(word: i64) -> f64 {
    f64::from_bits(flip_64(word) as u64)
}

/// The number that a word of a numeric type stands for, up to a constant factor such as a decimal's
/// scale.
#[inline]
pub(crate) fn word_as_number(word: i64, data_type: &DataType) -> f64 {
    match data_type {
        DataType::Float64 => float_from_word(word),
        DataType::Float32 => f32::from_bits(flip_32(word as i32) as u32).into(),
        DataType::UInt64 => (word ^ i64::MIN) as u64 as f64,
        _ => word as f64,
    }
}

/// Makes the bits of floats order as `total_cmp` does. It is its own inverse.
#[inline]
fn flip_64(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

fn flip_32(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

/// Converts an array of a stored type to its physical kind.
pub(crate) fn to_physical(array: &dyn Array) -> Result<ArrayRef> {
    let strings: LargeBinaryArray = match array.data_type() {
        data_type if is_word_type(data_type) => return Ok(Arc::new(array_to_words(array)?)),
        DataType::Utf8View | DataType::BinaryView => {
            return Ok(cast(array, &DataType::BinaryView)?);
        }
        DataType::Decimal128(..) => {
            let decimals = array.as_primitive::<Decimal128Type>().iter();
            let bytes = decimals.map(|value| value.map(|value| (value ^ i128::MIN).to_be_bytes()));
            bytes.collect()
        }
        _ => opaque::to_bytes(array)?,
    };
    Ok(cast(&strings, &DataType::BinaryView)?)
}

/// The inverse of [`to_physical`].
pub(crate) fn from_physical(array: &dyn Array, data_type: &DataType) -> Result<ArrayRef> {
    let Some(strings) = array.as_binary_opt::<i64>() else {
        return words_to_array(array.as_primitive(), data_type);
    };
    Ok(match data_type {
        DataType::Decimal128(..) => {
            let decode =
                |bytes: &[u8]| Some(i128::from_be_bytes(bytes.try_into().ok()?) ^ i128::MIN);
            let decimals = Decimal128Array::from_iter(strings.iter().map(|bytes| decode(bytes?)));
            Arc::new(decimals.with_data_type(data_type.clone()))
        }
        _ => opaque::from_bytes(strings, data_type)?,
    })
}
