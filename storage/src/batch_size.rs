//! Measuring Arrow batches, and cutting them into pieces of a bounded size.
//!
//! Arrow's own sizes are those of the buffers, which slices, views and dictionaries share. Whatever
//! encodes a batch writes out each value in full, so that is how values are counted here.

use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, OffsetSizeTrait, RecordBatch, RecordBatchOptions, UInt64Array,
};
use arrow::compute::take;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// A value counts as at least a word, which is what it takes while it is encoded.
const WORD_BYTES: usize = size_of::<i64>();

/// Cuts a batch into pieces whose values take at most `max_bytes`, unless a piece is a single row.
/// A batch of no rows is one piece.
pub fn split_batch(
    batch: &RecordBatch,
    max_bytes: usize,
) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
    pieces(batch.columns(), batch.num_rows(), max_bytes).map(|(rows, _)| {
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(batch.schema(), slice(batch.columns(), rows)?, &options)
    })
}

/// The rows and the bytes of each piece that [`split_batch`] makes.
pub(crate) fn pieces(
    columns: &[ArrayRef],
    rows: usize,
    max_bytes: usize,
) -> impl Iterator<Item = (Range<usize>, usize)> {
    let mut stack = Vec::from_iter(std::iter::once(0..rows));
    std::iter::from_fn(move || {
        loop {
            let rows = stack.pop()?;
            let bytes = columns.iter().map(|values| value_bytes(values, rows.clone())).sum();
            if bytes <= max_bytes || rows.len() <= 1 {
                return Some((rows, bytes));
            }
            let middle = rows.start.midpoint(rows.end);
            stack.extend([middle..rows.end, rows.start..middle]);
        }
    })
}

/// These `rows` of each column. Nested values are copied, because a slice of a list keeps the items
/// of all rows, and a cast of it would convert them all.
pub(crate) fn slice(columns: &[ArrayRef], rows: Range<usize>) -> Result<Vec<ArrayRef>, ArrowError> {
    let slice = |values: &ArrayRef| {
        if values.data_type().is_nested() && rows.len() < values.len() {
            take(values, &UInt64Array::from_iter_values(rows.start as u64..rows.end as u64), None)
        } else {
            Ok(values.slice(rows.start, rows.len()))
        }
    };
    columns.iter().map(slice).collect()
}

/// The bytes that these `rows` of an array take when each value is written out in full.
pub fn value_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    fn span<Offset: OffsetSizeTrait>(offsets: &[Offset], rows: &Range<usize>) -> Range<usize> {
        offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
    }
    // The low 32 bits of a view are its length.
    let viewed =
        |views: &[u128]| views[rows.clone()].iter().map(|&view| view as u32 as usize).sum();
    let contents = match array.data_type() {
        DataType::Utf8View => viewed(array.as_string_view().views()),
        DataType::BinaryView => viewed(array.as_binary_view().views()),
        DataType::Utf8 => span(array.as_string::<i32>().offsets(), &rows).len(),
        DataType::LargeUtf8 => span(array.as_string::<i64>().offsets(), &rows).len(),
        DataType::Binary => span(array.as_binary::<i32>().offsets(), &rows).len(),
        DataType::LargeBinary => span(array.as_binary::<i64>().offsets(), &rows).len(),
        DataType::FixedSizeBinary(width) => rows.len() * *width as usize,
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            value_bytes(lists.values(), span(lists.offsets(), &rows))
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            value_bytes(lists.values(), span(lists.offsets(), &rows))
        }
        DataType::FixedSizeList(_, len) => {
            let items = rows.start * *len as usize..rows.end * *len as usize;
            value_bytes(array.as_fixed_size_list().values(), items)
        }
        DataType::Map(..) => {
            value_bytes(array.as_map().entries(), span(array.as_map().offsets(), &rows))
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|member| value_bytes(member, rows.clone())).sum()
        }
        DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let sliced = array.slice(rows.start, rows.len());
            let dictionary = sliced.as_any_dictionary();
            let keys = dictionary.normalized_keys().into_iter();
            return keys.map(|key| value_bytes(dictionary.values(), key..key + 1)).sum();
        }
        DataType::Boolean | DataType::Null => 0,
        other => match other.primitive_width() {
            Some(width) => rows.len() * width.saturating_sub(WORD_BYTES),
            // List views, runs and unions are rare. Their rows count as equal shares.
            None => array.get_buffer_memory_size() / array.len().max(1) * rows.len(),
        },
    };
    rows.len() * WORD_BYTES + contents
}
