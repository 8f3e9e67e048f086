//! Any numbers as doubles.

use arrow::array::{Array, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;

/// Casts the values to doubles, or gives `None` if they are not numbers.
pub fn doubles(values: &dyn Array) -> Option<Float64Array> {
    let doubles = values.data_type().is_numeric().then(|| cast(values, &DataType::Float64))?;
    Some(doubles.ok()?.as_primitive().clone())
}
