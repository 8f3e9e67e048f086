//! Copying values out of the larger arrays that they share buffers with.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_array};
use arrow::compute::take;
use arrow::datatypes::DataType;

use super::canonical::has_leaf;

/// The same values in buffers of their own. A slice keeps its whole array alive, and views of text
/// keep all the text of that array, so whatever holds a few values for long copies them first.
pub fn compact(values: &ArrayRef) -> ArrayRef {
    if is_view(values.data_type()) {
        return with_own_text(values);
    }
    let all = UInt32Array::from_iter_values(0..values.len() as u32);
    with_own_text(&take(values, &all, None).expect("each position is within the array"))
}

fn is_view(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8View | DataType::BinaryView)
}

/// As [`compact`], but copies only the text behind views. That will do for an array that is no
/// slice.
pub fn with_own_text(values: &ArrayRef) -> ArrayRef {
    match values.data_type() {
        DataType::Utf8View => Arc::new(values.as_string_view().gc()),
        DataType::BinaryView => Arc::new(values.as_binary_view().gc()),
        nested if has_leaf(nested, is_view) => {
            let data = values.to_data();
            let children = data.child_data().iter();
            let children =
                children.map(|child| with_own_text(&make_array(child.clone())).to_data());
            let rebuilt = data.clone().into_builder().child_data(children.collect()).build();
            make_array(rebuilt.expect("the children keep their types and lengths"))
        }
        _ => values.clone(),
    }
}
