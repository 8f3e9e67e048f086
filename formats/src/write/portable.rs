//! Values in the types that each file format holds, and that other programs read.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, FixedSizeBinaryArray, RecordBatch, StringArray, new_empty_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use parquet::arrow::ArrowSchemaConverter;
use parquet::schema::types::SchemaDescriptor;

use crate::Format;
use crate::leaves::map_leaves;
use crate::read::escaped_bytes;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const NANOSECONDS_PER_MILLISECOND: i64 = 1_000_000;
const MILLISECONDS_PER_DAY: i64 = 86_400_000;

/// Converts a batch to the types that a file of this `format` holds.
pub(super) fn portable(batch: &RecordBatch, format: Format) -> Result<RecordBatch, ArrowError> {
    map_columns(batch, &mut |values| portable_leaf(values, format))
}

fn map_columns(
    batch: &RecordBatch,
    replace: &mut dyn FnMut(&ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch, ArrowError> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, values)| {
        Ok((field.name(), map_leaves(field, values, &mut |_, values| replace(values))?, true))
    });
    RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>, ArrowError>>()?)
}

/// Casts strictly: a value that does not fit is an error, and not NULL.
fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })
}

fn portable_leaf(values: &ArrayRef, format: Format) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    use Format::{Csv, Json, Parquet};
    match (values.data_type(), format) {
        (Dictionary(_, own), _) => portable_leaf(&cast(values, own)?, format),
        (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), Csv | Json) => {
            let bytes = cast(values, &Binary)?;
            let texts = bytes.as_binary::<i32>().iter().map(|bytes| bytes.map(escaped_bytes));
            Ok(Arc::new(texts.collect::<StringArray>()))
        }
        // A duration would be written as `PT60S`, which SQL does not read.
        (Duration(_), Csv | Json) => cast(values, &INTERVAL),
        (_, Csv | Json) => Ok(values.clone()),
        // Many programs cannot yet work on views.
        (Utf8View, _) => cast(values, &Utf8),
        (BinaryView, _) => cast(values, &Binary),
        // Parquet has no such types, and would hold plain integers.
        (Timestamp(TimeUnit::Second, zone), Parquet) => {
            cast(values, &Timestamp(TimeUnit::Millisecond, zone.clone()))
        }
        (Time32(TimeUnit::Second), Parquet) => cast(values, &Time32(TimeUnit::Millisecond)),
        (Date64, Parquet) => cast(values, &Date32),
        (Interval(_), Parquet) => parquet_intervals(&cast(values, &INTERVAL)?),
        _ => Ok(values.clone()),
    }
}

/// The schema of a Parquet file for these rows, as they are before they are made [`portable`].
///
/// The `parquet` crate cannot write an interval that has both months and days. So it is given the
/// intervals' bytes, and a schema made for a simpler kind of interval, which in the file is the
/// same type.
pub(super) fn parquet_schema(batch: &RecordBatch) -> parquet::errors::Result<SchemaDescriptor> {
    let typed = map_columns(&batch.slice(0, 0), &mut |values| match values.data_type() {
        DataType::Interval(_) => Ok(new_empty_array(&DataType::Interval(IntervalUnit::DayTime))),
        _ => portable_leaf(values, Format::Parquet),
    })?;
    ArrowSchemaConverter::new().convert(typed.schema_ref())
}

fn parquet_intervals(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let intervals = values.as_primitive::<IntervalMonthDayNanoType>().iter().enumerate();
    let encode = |(row, interval): (usize, Option<_>)| match interval.map(parquet_interval) {
        Some(None) => Err(ArrowError::CastError(format!(
            "Parquet has no negative intervals and none finer than a millisecond, such as {}. Cast the column to VARCHAR, or write an .arrow file",
            array_value_to_string(values, row)?
        ))),
        bytes => Ok(bytes.flatten()),
    };
    let bytes = intervals.map(encode).collect::<Result<Vec<_>, _>>()?;
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes.into_iter(), 12)?))
}

/// Encodes an interval as months, days and milliseconds in four bytes each, if those can hold it.
fn parquet_interval(interval: IntervalMonthDayNano) -> Option<[u8; 12]> {
    let IntervalMonthDayNano { months, days, nanoseconds } = interval;
    let milliseconds = nanoseconds / NANOSECONDS_PER_MILLISECOND;
    let fits = |part: i64| (0..=i32::MAX.into()).contains(&part);
    let carried =
        if fits(milliseconds) { 0 } else { milliseconds.div_euclid(MILLISECONDS_PER_DAY) };
    let parts =
        [months.into(), i64::from(days) + carried, milliseconds - carried * MILLISECONDS_PER_DAY];
    let is_held = nanoseconds % NANOSECONDS_PER_MILLISECOND == 0 && parts.into_iter().all(fits);
    parts.map(|part| (part as i32).to_le_bytes()).as_flattened().try_into().ok().filter(|_| is_held)
}
