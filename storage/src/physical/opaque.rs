//! Byte strings for the types whose order nothing relies on: lists, structs, maps, intervals and
//! other values of a fixed width.
//!
//! A flat value is its bytes as Arrow has them. A nested one is its members end to end, each after a
//! 32-bit length. That length is one too large, so that 0 can mean NULL.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, LargeBinaryArray, LargeBinaryBuilder,
    LargeStringArray, ListArray, MapArray, StructArray, make_array,
};
use arrow::buffer::{MutableBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;

use crate::error::{Error, Result};

pub(super) fn to_bytes(array: &dyn Array) -> Result<LargeBinaryArray> {
    let rows = 0..array.len();
    let present = |row: usize| array.is_valid(row).then_some(row);
    Ok(match array.data_type() {
        DataType::List(_) => lists_to_bytes(
            array,
            array.as_list::<i32>().offsets(),
            array.as_list::<i32>().values(),
        )?,
        DataType::Map(..) => {
            lists_to_bytes(array, array.as_map().offsets(), array.as_map().entries())?
        }
        DataType::Struct(_) => {
            let members = array
                .as_struct()
                .columns()
                .iter()
                .map(|member| to_bytes(member))
                .collect::<Result<Vec<_>>>()?;
            let value = |row| {
                join(members.iter().map(|member| member.is_valid(row).then(|| member.value(row))))
            };
            rows.map(|row| present(row).map(value).transpose()).collect::<Result<_>>()?
        }
        DataType::Boolean => {
            array.as_boolean().iter().map(|value| value.map(|value| [value.into()])).collect()
        }
        DataType::Utf8View | DataType::Utf8 => {
            cast(array, &DataType::LargeUtf8)?.as_string::<i64>().clone().into()
        }
        DataType::BinaryView => cast(array, &DataType::LargeBinary)?.as_binary().clone(),
        flat => {
            let data = array.to_data();
            let width = width_of(flat);
            rows.map(|row| {
                present(row).map(|row| &data.buffers()[0][(data.offset() + row) * width..][..width])
            })
            .collect()
        }
    })
}

fn lists_to_bytes(
    lists: &dyn Array,
    offsets: &OffsetBuffer<i32>,
    items: &dyn Array,
) -> Result<LargeBinaryArray> {
    let first = offsets[0] as usize;
    let items = to_bytes(&items.slice(first, offsets[lists.len()] as usize - first))?;
    let value = |row: usize| {
        let item_rows = offsets[row] as usize - first..offsets[row + 1] as usize - first;
        join(item_rows.map(|item| items.is_valid(item).then(|| items.value(item))))
    };
    (0..lists.len()).map(|row| lists.is_valid(row).then(|| value(row)).transpose()).collect()
}

fn join<'a>(members: impl Iterator<Item = Option<&'a [u8]>>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for member in members {
        let length = u32::try_from(member.map_or(0, |member| member.len() + 1));
        bytes.extend(
            length
                .map_err(|_| Error::Invalid("a nested value passes the limit of 4 GiB".into()))?
                .to_le_bytes(),
        );
        bytes.extend_from_slice(member.unwrap_or_default());
    }
    Ok(bytes)
}

fn split(mut bytes: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let (length, rest) = bytes.split_first_chunk()?;
        let length = (u32::from_le_bytes(*length) as usize).checked_sub(1);
        let member;
        (member, bytes) = rest.split_at_checked(length.unwrap_or(0))?;
        Some(length.map(|_| member))
    })
}

/// The inverse of [`to_bytes`].
pub(super) fn from_bytes(values: &LargeBinaryArray, data_type: &DataType) -> Result<ArrayRef> {
    let nulls = values.nulls().cloned();
    let items = |item_type| -> Result<_> {
        let lists = || values.iter().map(|list| split(list.unwrap_or_default()));
        let offsets = OffsetBuffer::from_lengths(lists().map(Iterator::count));
        Ok((offsets, from_bytes(&lists().flatten().collect(), item_type)?))
    };
    Ok(match data_type {
        DataType::List(item) => {
            let (offsets, items) = items(item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        DataType::Map(entry, is_sorted) => {
            let (offsets, entries) = items(entry.data_type())?;
            Arc::new(MapArray::try_new(
                entry.clone(),
                offsets,
                entries.as_struct().clone(),
                nulls,
                *is_sorted,
            )?)
        }
        DataType::Struct(fields) => {
            let mut members: Vec<_> = fields.iter().map(|_| LargeBinaryBuilder::new()).collect();
            for value in values {
                let mut parts = split(value.unwrap_or_default());
                members.iter_mut().for_each(|member| member.append_option(parts.next().flatten()));
            }
            let members = members
                .iter_mut()
                .zip(fields)
                .map(|(member, field)| from_bytes(&member.finish(), field.data_type()));
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                members.collect::<Result<_>>()?,
                nulls,
                values.len(),
            )?)
        }
        DataType::Boolean => {
            Arc::new(values.iter().map(|value| Some(value? == [1])).collect::<BooleanArray>())
        }
        DataType::Utf8View | DataType::Utf8 => {
            cast(&LargeStringArray::try_from_binary(values.clone())?, data_type)?
        }
        DataType::BinaryView => cast(values, data_type)?,
        flat => {
            let width = width_of(flat);
            let mut bytes = MutableBuffer::new(0);
            for (row, value) in values.iter().enumerate() {
                bytes.extend_from_slice(value.unwrap_or_default());
                bytes.resize((row + 1) * width, 0);
            }
            make_array(
                ArrayData::builder(flat.clone())
                    .len(values.len())
                    .add_buffer(bytes.into())
                    .nulls(nulls)
                    .build()?,
            )
        }
    })
}

fn width_of(flat: &DataType) -> usize {
    match flat {
        &DataType::FixedSizeBinary(width) => width as usize,
        _ => flat.primitive_width().expect("every other stored type is primitive"),
    }
}
