//! Giving typed values the type that a user chose, by the same rules as hold for text.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type};
use dbo_storage::{cannot_become, convert, convert_by, convert_flat, stored_type};

use super::text::Converter;
use crate::FileOptions;
use crate::error::Result;

/// Converts the values to the type of their column. A value that would change is an error, unless
/// the user chose FLOAT or DOUBLE, which round.
pub(super) fn conform(values: &ArrayRef, field: &Field, options: &FileOptions) -> Result<ArrayRef> {
    if values.data_type() == field.data_type() {
        return Ok(values.clone());
    }
    // A dictionary or a large list would hide its values from the checks.
    let stored = stored_type(values.data_type()).filter(|_| !values.data_type().is_null());
    let values = &match stored {
        Some(stored) => cast(values, &stored).map_err(|error| cannot_become(field, error))?,
        None => values.clone(),
    };
    if options.type_of(field.name()).is_none() {
        return convert(values, field);
    }
    convert_by(values, field, &|values, field| match (values.data_type(), field.data_type()) {
        (DataType::Utf8View, _) => parsed(values, field, options),
        (from, to) if from.is_numeric() && to.is_floating() => rounded(values, field),
        _ => convert_flat(values, field),
    })
}

fn parsed(values: &ArrayRef, field: &Field, options: &FileOptions) -> Result<ArrayRef> {
    let texts = values.as_string_view();
    let converter = Converter::declared(field.data_type(), options);
    let cells = texts.iter().map(|text| {
        text.filter(|text| converter.is_textual() || !converter.is_null(text, options))
    });
    let mismatch = |row| cannot_become(field, format!("{:?} does not fit", texts.value(row)));
    converter.convert(cells, options).map_err(mismatch)
}

/// Rounds numbers to the nearest floats. Only a number that is too large for the type is refused.
fn rounded(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let doubles = cast(values, &DataType::Float64)?;
    let doubles = doubles.as_primitive::<Float64Type>();
    let is_single = *field.data_type() == DataType::Float32;
    let overflows = |value: &f64| is_single && value.is_finite() && (*value as f32).is_infinite();
    match doubles.iter().flatten().find(overflows) {
        Some(value) => Err(cannot_become(field, format!("{value:e} is too large"))),
        None => Ok(cast(values, field.data_type())?),
    }
}
