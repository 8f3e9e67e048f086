//! The names of types, and changing a column's type without changing its values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, TimeUnit};
use arrow::util::display::array_value_to_string;

use crate::error::{Error, Result};
use crate::physical::{WORD_DIGITS, is_word_type, stored_type};

/// The digits of a 64-bit integer.
const INTEGER_DIGITS: u8 = 20;

/// The name of a type in SQL.
pub fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match &stored_type(data_type).unwrap_or(data_type.clone()) {
        Decimal128(digits, scale) | Decimal256(digits, scale) => {
            return format!("DECIMAL({digits},{scale})");
        }
        List(item) => return format!("{}[]", type_name(item.data_type())),
        Struct(members) => {
            let members: Vec<_> = members
                .iter()
                .map(|member| format!("{} {}", member.name(), type_name(member.data_type())))
                .collect();
            return format!("STRUCT({})", members.join(", "));
        }
        Map(entry, _) => return type_name(entry.data_type()).replacen("STRUCT", "MAP", 1),
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INTEGER",
        Int64 => "BIGINT",
        UInt8 => "TINYINT UNSIGNED",
        UInt16 => "SMALLINT UNSIGNED",
        UInt32 => "INTEGER UNSIGNED",
        UInt64 => "BIGINT UNSIGNED",
        Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Utf8View => "VARCHAR",
        BinaryView | FixedSizeBinary(_) => "BYTEA",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Timestamp(_, None) => "TIMESTAMP",
        Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        Duration(_) | Interval(_) => "INTERVAL",
        other => return other.to_string(),
    };
    name.to_owned()
}

/// The narrowest type that holds the values of both types. A double, or a decimal that is kept to a
/// word's digits, may still miss some values, for which [`convert`] then fails.
pub fn supertype(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    if let (Null, other) | (other, Null) = (a, b) {
        return Some(other.clone());
    }
    let digits = |data_type: &DataType| match *data_type {
        Decimal128(digits, scale) => Some((i16::from(digits) - i16::from(scale), scale)),
        _ => data_type.is_integer().then_some((INTEGER_DIGITS.into(), 0)),
    };
    Some(match (stored_type(a)?, stored_type(b)?) {
        (a, b) if a == b => a,
        (a, b) if a.is_integer() && b.is_integer() && a != UInt64 && b != UInt64 => Int64,
        (a, b)
            if let Some(((a_whole, a_scale), (b_whole, b_scale))) = digits(&a).zip(digits(&b)) =>
        {
            let is_word = [a, b].iter().all(|side| is_word_type(side) && *side != UInt64);
            let scale = a_scale.max(b_scale);
            let most = if is_word && scale > 0 { WORD_DIGITS } else { DECIMAL128_MAX_PRECISION };
            Decimal128((a_whole.max(b_whole) + i16::from(scale)).clamp(1, most.into()) as u8, scale)
        }
        (a, b) if a.is_numeric() && b.is_numeric() => Float64,
        (Date32 | Date64, Date32 | Date64) => Date64,
        (Date32 | Date64, later @ Timestamp(_, None))
        | (later @ Timestamp(_, None), Date32 | Date64) => later,
        (Timestamp(a, a_zone), Timestamp(b, b_zone)) if a_zone.is_some() == b_zone.is_some() => {
            Timestamp(a.max(b), a_zone)
        }
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => Time64(TimeUnit::Nanosecond),
        (Duration(a), Duration(b)) => Duration(a.max(b)),
        (Struct(a), Struct(b)) => {
            let of_both = |own: &FieldRef| {
                let other = b.find(own.name()).map_or(own, |(_, other)| other);
                Some(Field::new(own.name(), supertype(own.data_type(), other.data_type())?, true))
            };
            Struct(
                a.iter()
                    .chain(b.iter().filter(|member| a.find(member.name()).is_none()))
                    .map(of_both)
                    .collect::<Option<_>>()?,
            )
        }
        (List(a), List(b)) => DataType::new_list(supertype(a.data_type(), b.data_type())?, true),
        _ => return None,
    })
}

/// Converts the values to the type of `field`. It fails if that would change one of them.
pub fn convert(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    convert_by(values, field, &convert_flat)
}

/// As [`convert`], but `flat` converts whatever is not a list or a struct.
pub fn convert_by(
    values: &ArrayRef,
    field: &Field,
    flat: &dyn Fn(&ArrayRef, &Field) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let from = values.data_type();
    let to = field.data_type();
    let name = field.name();
    match (from, to) {
        _ if from == to => Ok(values.clone()),
        // Arrow's cast would go by position, or drop members.
        (DataType::Struct(own), DataType::Struct(wanted))
            if own.iter().all(|member| wanted.find(member.name()).is_some()) =>
        {
            let member = |field: &FieldRef| match values.as_struct().column_by_name(field.name()) {
                Some(member) => convert_by(member, field, flat),
                None => Ok(new_null_array(field.data_type(), values.len())),
            };
            let members = wanted.iter().map(member).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(
                wanted.clone(),
                members,
                values.nulls().cloned(),
                values.len(),
            )?))
        }
        (DataType::Struct(_), DataType::Struct(_)) => Err(Error::Invalid(format!(
            "the column {name} has members that {} lacks",
            type_name(to)
        ))),
        (DataType::List(_), DataType::List(item)) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = convert_by(&items, &item.as_ref().clone().with_name(name), flat)?;
            Ok(Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?))
        }
        _ => flat(values, field),
    }
}

/// The error for values that cannot be converted to the type of `field`.
pub fn cannot_become(field: &Field, problem: impl std::fmt::Display) -> Error {
    let name = field.name();
    let to = type_name(field.data_type());
    Error::Invalid(format!("the column {name} cannot become {to}: {problem}"))
}

/// Casts the values, and casts them back to see that none has changed.
pub fn convert_flat(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let (from, to) = (values.data_type(), field.data_type());
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let converted =
        cast_with_options(values, to, &strict).map_err(|error| cannot_become(field, error))?;
    // A wider float holds every value, though a NaN need not come back with the same bits.
    let is_wider_float =
        from.is_floating() && to.is_floating() && from.primitive_width() < to.primitive_width();
    let may_change = from.is_numeric() && (to.is_numeric() || *to == DataType::Boolean)
        || from.is_temporal() && to.is_temporal();
    if may_change && !is_wider_float {
        let back = cast_with_options(&converted, from, &CastOptions::default())?;
        if let Some(row) = distinct(values, &back)?.values().set_indices().next() {
            let value = array_value_to_string(values, row)?;
            return Err(cannot_become(field, format!("that would change {value}")));
        }
    }
    Ok(converted)
}
