//! Measuring, concatenating and encoding record batches.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, Rows, SortField};
use rayon::prelude::*;

type Result<T> = std::result::Result<T, ArrowError>;

/// An array whose buffers have at most so many bytes for each value is not worth a closer look.
const PLAUSIBLE_VALUE_BYTES: usize = 64;
/// With fewer rows, waking other threads costs more than copying the columns.
const MIN_PARALLEL_ROWS: usize = 1 << 14;

/// A batch of `len` rows, which it has even with no columns.
pub fn batch_of(schema: &SchemaRef, columns: Vec<ArrayRef>, len: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options)
}

/// About the bytes of the values of a batch. Buffers that it shares count only as far as it uses
/// them.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|values| array_bytes(values)).sum()
}

fn array_bytes(values: &dyn Array) -> usize {
    let buffers = values.get_buffer_memory_size();
    let views = size_of::<u128>() * values.len();
    match values.data_type() {
        _ if buffers <= PLAUSIBLE_VALUE_BYTES * values.len() => buffers,
        DataType::Utf8View => views + values.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => views + values.as_binary_view().total_buffer_bytes_used(),
        DataType::Struct(_) => {
            values.as_struct().columns().iter().map(|field| array_bytes(field)).sum()
        }
        DataType::List(_) => {
            let lists = values.as_list::<i32>();
            let [start, end] = [0, lists.len()].map(|list| lists.offsets()[list] as usize);
            size_of::<i32>() * lists.len() + array_bytes(&lists.values().slice(start, end - start))
        }
        _ => values.to_data().get_slice_memory_size().unwrap_or(buffers),
    }
}

/// The same rows in buffers of their own, which keep no others alive.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(crate::compact::compact).collect();
    batch_of(batch.schema_ref(), columns, batch.num_rows())
}

/// One column of all the batches.
pub fn concat_column(
    schema: &SchemaRef,
    batches: &[RecordBatch],
    column: usize,
) -> Result<ArrayRef> {
    let parts: Vec<&dyn Array> =
        batches.iter().map(|batch| batch.column(column).as_ref()).collect();
    if parts.is_empty() {
        Ok(new_empty_array(schema.field(column).data_type()))
    } else {
        concat(&parts)
    }
}

/// All the batches as one. The columns of many rows are copied in parallel.
pub fn concat_columns(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<RecordBatch> {
    let len = batches.iter().map(RecordBatch::num_rows).sum();
    let columns = 0..schema.fields().len();
    let concatenated = |column| concat_column(schema, batches, column);
    let columns: Result<_> = match len < MIN_PARALLEL_ROWS || batches.len() == 1 {
        true => columns.map(concatenated).collect(),
        false => columns.into_par_iter().map(concatenated).collect(),
    };
    batch_of(schema, columns?, len)
}

/// Turns each row of some columns into bytes of its own, and back. Rows are spilled in this form,
/// as it holds nothing of the buffers that they shared.
pub struct RowCodec {
    converter: RowConverter,
    data_types: Vec<DataType>,
}

impl RowCodec {
    pub fn new(data_types: Vec<DataType>) -> Result<Self> {
        let converter =
            RowConverter::new(data_types.iter().cloned().map(SortField::new).collect())?;
        Ok(Self { converter, data_types })
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Rows> {
        self.converter.convert_columns(columns)
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        let rows: Vec<_> = rows.map(|bytes| parser.parse(bytes)).collect();
        // A dictionary comes back as its values.
        let columns = self.converter.convert_rows(rows)?.into_iter().zip(&self.data_types);
        columns.map(|(values, data_type)| cast(&values, data_type)).collect()
    }
}
