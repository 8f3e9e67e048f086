//! Arrow values as JSON, in which numbers keep every digit.

use std::io::{self, Write};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::ArrayFormatter;
use serde::ser::{Error as _, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::portable::portable;
use super::{BYTES_PER_WRITE, TEXT_FORMAT};
use crate::Format;

/// Writes each row as an object on a line of its own. It may be called for batch after batch.
pub fn write_json_lines(out: &mut impl Write, batch: &RecordBatch) -> io::Result<()> {
    let batch = portable(batch, Format::Json).map_err(io::Error::other)?;
    let columns = batch.columns().iter().map(|values| JsonColumn::new(values));
    let columns = columns.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
    let mut buffer = Vec::new();
    for row in 0..batch.num_rows() {
        let fields = batch.schema_ref().fields().iter();
        let members = fields.zip(&columns).map(|(field, column)| (field.name(), column.value(row)));
        serde_json::Serializer::new(&mut buffer).collect_map(members)?;
        buffer.push(b'\n');
        if buffer.len() >= BYTES_PER_WRITE {
            out.write_all(&buffer)?;
            buffer.clear();
        }
    }
    out.write_all(&buffer)
}

/// An array whose values can be serialised by `serde_json`.
pub struct JsonColumn<'a> {
    array: &'a dyn Array,
    formatter: ArrayFormatter<'a>,
}

impl<'a> JsonColumn<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self, ArrowError> {
        Ok(Self { array, formatter: ArrayFormatter::try_new(array, &TEXT_FORMAT)? })
    }

    pub fn value(&self, row: usize) -> JsonValue<'_> {
        JsonValue { column: self, row }
    }
}

/// One value of a [`JsonColumn`].
pub struct JsonValue<'a> {
    column: &'a JsonColumn<'a>,
    row: usize,
}

impl Serialize for JsonValue<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let JsonValue { column: &JsonColumn { array, ref formatter }, row } = *self;
        let column = |array| JsonColumn::new(array).map_err(S::Error::custom);
        match array.data_type() {
            data_type if data_type.is_null() || array.is_null(row) => serializer.serialize_none(),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let items = column(list.values())?;
                let ends = &list.value_offsets()[row..];
                serializer.collect_seq((ends[0]..ends[1]).map(|item| items.value(item as usize)))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let ends = &map.value_offsets()[row..];
                let (keys, items) = (column(map.keys())?, column(map.values())?);
                serializer.collect_map(
                    (ends[0] as usize..ends[1] as usize)
                        .map(|entry| (keys.formatter.value(entry).to_string(), items.value(entry))),
                )
            }
            DataType::Struct(fields) => {
                let mut object = serializer.serialize_map(Some(fields.len()))?;
                for (field, member) in fields.iter().zip(array.as_struct().columns()) {
                    object.serialize_entry(field.name(), &column(member)?.value(row))?;
                }
                object.end()
            }
            data_type => {
                // Numbers keep every digit. JSON has none for NaN and the infinities, which stay text.
                let text = formatter.value(row).try_to_string().map_err(S::Error::custom)?;
                let is_literal = data_type.is_numeric() || *data_type == DataType::Boolean;
                match is_literal.then(|| serde_json::from_str::<&RawValue>(&text)) {
                    Some(Ok(literal)) => literal.serialize(serializer),
                    _ => serializer.serialize_str(&text),
                }
            }
        }
    }
}
