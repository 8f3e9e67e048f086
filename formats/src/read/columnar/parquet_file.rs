//! Reading Parquet, with care for what the library would misread: INT96 timestamps outside the years
//! 1677 to 2262, the months of an INTERVAL, UUIDs, and a footer that miscounts its rows.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray, new_empty_array};
use arrow::datatypes::{DataType, Field, FieldRef, IntervalMonthDayNano, Schema, TimeUnit};
use arrow::error::ArrowError;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ProjectionMask};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::Int96Type;
use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

use super::{Failure, Reader};
use crate::leaves::{map_leaves, uuid_texts};
use crate::read::source::Cursor;
use crate::read::text::Precision;

const MAX_BATCH_BYTES: usize = 4 << 20;
const MAX_BATCH_ROWS: i64 = 1 << 15;
const NANOSECONDS_PER_MILLISECOND: i64 = 1_000_000;

/// The unit of each INT96 timestamp, by the number of its leaf column.
pub(super) type Int96Units = HashMap<usize, TimeUnit>;

pub(super) struct ParquetFile {
    file: Cursor,
    /// The footer as the library is to see it: with the rows of the row groups, and intervals as bytes.
    metadata: ArrowReaderMetadata,
    /// For each column, its leaves as the file describes them, with their numbers.
    leaves: Vec<Vec<(usize, ColumnDescPtr)>>,
    rows: i64,
}

impl ParquetFile {
    pub fn open(file: Cursor) -> Result<Self, Failure> {
        let mut given = ParquetMetaDataReader::new().parse_and_finish(&file)?;
        let footer = given.file_metadata();
        let schema = footer.schema_descr();
        let mut leaves = vec![Vec::new(); schema.root_schema().get_fields().len()];
        for (number, leaf) in schema.columns().iter().enumerate() {
            leaves[schema.get_column_root_idx(number)].push((number, leaf.clone()));
        }
        let mut counts = given.row_groups().iter().map(|group| group.num_rows());
        let rows = counts.try_fold(0i64, |sum, rows| sum.checked_add(rows).filter(|_| rows >= 0));
        let rows = rows.ok_or("its row groups are damaged")?;
        let footer = FileMetaData::new(
            footer.version(),
            // The library reads no more rows at a time than this, and so with 0 would find none.
            rows.max(1),
            footer.created_by().map(str::to_owned),
            footer.key_value_metadata().cloned(),
            SchemaDescriptor::new(intervals_as_bytes(&schema.root_schema_ptr())?).into(),
            footer.column_orders().cloned(),
        );
        given = ParquetMetaData::new(footer, given.into_builder().take_row_groups());
        let metadata = ArrowReaderMetadata::try_new(given.into(), ArrowReaderOptions::new())?;
        if metadata.schema().fields().len() != leaves.len() {
            return Err("it has a struct without members, which dbo cannot read".into());
        }
        Ok(Self { file, metadata, leaves, rows })
    }

    /// Chooses the unit of each INT96 column from its values, as is done for text. No one unit has
    /// both the range and the precision of INT96.
    pub fn int96_units(&self, notes: &mut Vec<String>) -> Result<Int96Units, Failure> {
        let leaves = self.leaves.iter().flatten();
        let unit = |(number, leaf): &(usize, ColumnDescPtr)| {
            let precision = self.int96_precision(*number, leaf)?;
            notes.extend(precision.note(&leaf.path().string()));
            Ok((*number, precision.unit()))
        };
        leaves.filter(|(_, leaf)| leaf.physical_type() == PhysicalType::INT96).map(unit).collect()
    }

    fn int96_precision(&self, number: usize, leaf: &ColumnDescPtr) -> Result<Precision, Failure> {
        let file = Arc::new(self.file.clone());
        let mut precision = Precision::default();
        for group in self.metadata.metadata().row_groups() {
            let rows = group.num_rows() as usize;
            let pages = SerializedPageReader::new(file.clone(), group.column(number), rows, None)?;
            let mut reader = ColumnReaderImpl::<Int96Type>::new(leaf.clone(), Box::new(pages));
            loop {
                let (mut definitions, mut repetitions, mut values) = Default::default();
                let (.., levels) = reader.read_records(
                    MAX_BATCH_ROWS as usize,
                    Some(&mut definitions),
                    Some(&mut repetitions),
                    &mut values,
                )?;
                if levels == 0 {
                    break;
                }
                for value in values {
                    // `to_nanos` wraps around, which leaves its distance from the microsecond right.
                    let micros = value.to_micros();
                    let rest = value.to_nanos().wrapping_sub(micros.wrapping_mul(1000));
                    precision.add(i128::from(micros) * 1000 + i128::from(rest));
                }
            }
        }
        Ok(precision)
    }

    /// The types in which the library is to decode the columns.
    fn decoded_fields(&self, units: &Int96Units) -> Result<Vec<FieldRef>, ArrowError> {
        let decoded = |(field, leaves): (&FieldRef, &Vec<(usize, ColumnDescPtr)>)| {
            let mut units = leaves.iter().map(|(number, _)| units.get(number));
            let mut retype = |_: &Field, values: &ArrayRef| {
                Ok(match (units.next().flatten(), values.data_type()) {
                    (Some(unit), own) => {
                        let zone =
                            if let DataType::Timestamp(_, zone) = own { zone } else { &None };
                        new_empty_array(&DataType::Timestamp(*unit, zone.clone()))
                    }
                    // Views share the bytes of a page, however often its dictionary repeats a value.
                    (None, DataType::Utf8 | DataType::LargeUtf8) => {
                        new_empty_array(&DataType::Utf8View)
                    }
                    (None, DataType::Binary | DataType::LargeBinary) => {
                        new_empty_array(&DataType::BinaryView)
                    }
                    _ => values.clone(),
                })
            };
            let values = map_leaves(field, &new_empty_array(field.data_type()), &mut retype)?;
            Ok(Arc::new(field.as_ref().clone().with_data_type(values.data_type().clone())))
        };
        self.metadata.schema().fields().iter().zip(&self.leaves).map(decoded).collect()
    }

    /// Gives the decoded values of a column their meaning, where the library does not.
    fn interpreter(
        &self,
        column: usize,
        field: FieldRef,
    ) -> impl Fn(&ArrayRef) -> Result<ArrayRef, ArrowError> + Send + use<> {
        let leaves = self.leaves[column].clone();
        // Parquet's intervals have no sign, but Arrow's writer gives them one.
        let pairs = self.metadata.metadata().file_metadata().key_value_metadata();
        let is_signed = pairs.into_iter().flatten().any(|pair| pair.key == ARROW_SCHEMA_META_KEY);
        move |values| {
            let mut leaves = leaves.iter();
            map_leaves(&field, values, &mut |_, values| match leaves.next() {
                Some((_, leaf)) if leaf.converted_type() == ConvertedType::INTERVAL => {
                    Ok(intervals(values, is_signed))
                }
                Some((_, leaf)) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => {
                    uuid_texts(values)
                }
                _ => Ok(values.clone()),
            })
        }
    }

    /// The columns that [`Self::readers`] yield.
    pub fn fields(&self, units: &Int96Units) -> Result<Vec<Field>, ArrowError> {
        let field = |(column, field): (usize, FieldRef)| {
            let values =
                self.interpreter(column, field.clone())(&new_empty_array(field.data_type()))?;
            Ok(Field::new(field.name(), values.data_type().clone(), true))
        };
        self.decoded_fields(units)?.into_iter().enumerate().map(field).collect()
    }

    /// The number of rows that take about `batch_bytes` in these `columns`, in the row group whose
    /// rows are the longest on average.
    fn batch_rows(&self, columns: &[usize], batch_bytes: usize) -> usize {
        let row_bytes = |group: &RowGroupMetaData| {
            let leaves = columns.iter().flat_map(|&column| &self.leaves[column]);
            let chunks = leaves.filter_map(|(number, _)| group.columns().get(*number));
            // Encoded pages can be far smaller than their values, and not all writers give the size of those.
            let bytes = chunks.map(|chunk| {
                let words = chunk.num_values().saturating_mul(size_of::<i64>() as i64);
                let strings = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
                chunk.uncompressed_size().max(words).max(strings)
            });
            bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)
        };
        let longest = self.metadata.metadata().row_groups().iter().map(row_bytes).fold(1, i64::max);
        (batch_bytes as i64 / longest).clamp(1, MAX_BATCH_ROWS) as usize
    }

    /// Makes a reader for each column, so that columns decode side by side however large a row
    /// group is.
    pub fn readers(
        &self,
        columns: &[usize],
        units: &Int96Units,
        batch_bytes: usize,
    ) -> Result<Vec<Reader>, Failure> {
        let fields = self.decoded_fields(units)?;
        let options = ArrowReaderOptions::new().with_schema(Schema::new(fields.clone()).into());
        let metadata = ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?;
        let batch_rows = self.batch_rows(columns, batch_bytes.min(MAX_BATCH_BYTES));
        let reader = |column: Option<usize>| {
            let file = self.file.clone();
            let batches =
                ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata.clone())
                    .with_projection(ProjectionMask::roots(metadata.parquet_schema(), column))
                    .with_batch_size(batch_rows)
                    .build()?;
            let interpret = column.map(|column| self.interpreter(column, fields[column].clone()));
            let batches = batches.map(move |batch| {
                let batch = batch?;
                let values = interpret.as_ref().map(|interpret| interpret(batch.column(0)));
                Ok((batch.num_rows(), values.into_iter().collect::<Result<_, _>>()?))
            });
            Ok(counted(Box::new(batches), self.rows))
        };
        match columns {
            [] => Ok(vec![reader(None)?]),
            _ => columns.iter().map(|&column| reader(Some(column))).collect(),
        }
    }
}

/// Fails at the end of `batches`, unless they had the `expected` number of rows.
fn counted(mut batches: Reader, expected: i64) -> Reader {
    let mut found = 0;
    Box::new(std::iter::from_fn(move || match batches.next() {
        None if found != expected => {
            Some(Err(format!("it is damaged: it lists {expected} rows, but holds {found}").into()))
        }
        next => next.inspect(|batch| found += batch.as_ref().map_or(0, |(rows, _)| *rows as i64)),
    }))
}

fn intervals_as_bytes(node: &TypePtr) -> parquet::errors::Result<TypePtr> {
    let info = node.get_basic_info();
    Ok(match node.as_ref() {
        Type::GroupType { fields, .. } => Arc::new(Type::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(intervals_as_bytes).collect::<Result<_, _>>()?,
        }),
        Type::PrimitiveType { type_length: 12, .. }
            if info.converted_type() == ConvertedType::INTERVAL =>
        {
            let bytes =
                Type::primitive_type_builder(info.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY);
            Arc::new(bytes.with_length(12).with_repetition(info.repetition()).build()?)
        }
        Type::PrimitiveType { .. } => node.clone(),
    })
}

/// Decodes intervals, each of which is months, days and milliseconds in four bytes each.
fn intervals(values: &ArrayRef, is_signed: bool) -> ArrayRef {
    let intervals = values.as_fixed_size_binary().iter().map(|bytes| {
        let &[months, days, milliseconds] = bytes?.as_chunks().0 else { return None };
        let milliseconds = match is_signed {
            true => i64::from(i32::from_le_bytes(milliseconds)),
            false => i64::from(u32::from_le_bytes(milliseconds)),
        };
        Some(IntervalMonthDayNano::new(
            i32::from_le_bytes(months),
            i32::from_le_bytes(days),
            milliseconds * NANOSECONDS_PER_MILLISECOND,
        ))
    });
    Arc::new(intervals.collect::<IntervalMonthDayNanoArray>())
}

impl Length for Cursor {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Cursor {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        let mut cursor = self.clone();
        cursor.offset = start;
        Ok(BufReader::new(cursor))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // A damaged length must not be allocated.
        let mut bytes = vec![0; length.min(self.len.saturating_sub(start) as usize + 1)];
        self.get_read(start)?.into_inner().read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
