//! Replacing the flat values within nested ones, for types that dbo and a file format hold differently.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::error::ArrowError;

const UUID_EXTENSION: &str = "arrow.uuid";

/// Replaces each flat array within the `values` of `field`. `replace` meets them depth first, which
/// is the order of a Parquet file's columns.
pub fn map_leaves(
    field: &Field,
    values: &ArrayRef,
    replace: &mut dyn FnMut(&Field, &ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    let mut data_type = values.data_type().clone();
    let mut members;
    let fields: &mut [FieldRef] = match &mut data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => {
            members = Vec::new();
            std::slice::from_mut(item)
        }
        Struct(own) => {
            members = own.to_vec();
            &mut members
        }
        _ => return replace(field, values),
    };
    let data = values.to_data();
    let mut children = Vec::new();
    let mut is_changed = false;
    for (field, child) in fields.iter_mut().zip(data.child_data()) {
        let old = make_array(child.clone());
        let new = map_leaves(field, &old, replace)?;
        is_changed |= !Arc::ptr_eq(&old, &new);
        *field = Arc::new(field.as_ref().clone().with_data_type(new.data_type().clone()));
        children.push(new.to_data());
    }
    if !is_changed {
        return Ok(values.clone());
    } else if let Struct(own) = &mut data_type {
        *own = members.into();
    }
    Ok(make_array(data.into_builder().data_type(data_type).child_data(children).build()?))
}

/// Formats UUIDs as text. dbo has no type for them, and text is what they are compared with.
pub(super) fn uuid_texts(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let values = cast(values, &DataType::FixedSizeBinary(16))?;
    let texts = values.as_fixed_size_binary().iter().map(|bytes| {
        let hex = format!("{:032x}", u128::from_be_bytes(bytes?.try_into().ok()?));
        Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    });
    Ok(Arc::new(texts.collect::<StringViewArray>()))
}

/// The columns of `batch`, with text for whatever Arrow marks as a UUID.
pub(super) fn uuids_as_text(batch: &RecordBatch) -> Result<Vec<ArrayRef>, ArrowError> {
    let mut replace = |field: &Field, values: &ArrayRef| match field.extension_type_name() {
        Some(UUID_EXTENSION) => uuid_texts(values),
        _ => Ok(values.clone()),
    };
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    columns.map(|(field, values)| map_leaves(field, values, &mut replace)).collect()
}

/// The columns that [`uuids_as_text`] gives for batches of this `schema`.
pub(super) fn fields_with_uuids_as_text(schema: &Schema) -> Result<Vec<Field>, ArrowError> {
    let columns = uuids_as_text(&RecordBatch::new_empty(schema.clone().into()))?;
    let fields = schema.fields().iter().zip(columns);
    Ok(fields
        .map(|(own, values)| Field::new(own.name(), values.data_type().clone(), true))
        .collect())
}
