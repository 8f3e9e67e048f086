//! The rows of Parquet and Arrow files.

use std::io::{BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::reader::{FileReader, StreamReader};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::reader::{ChunkReader, Length};
use rayon::prelude::*;

use super::columns::usable_names;
use super::source::{ARROW_FILE, Cursor, Source};
use super::{Format, Job, Jobs};
use crate::error::Result;

const BATCH_BYTES: i64 = 4 << 20;
const MAX_BATCH_ROWS: i64 = 1 << 15;

type Reader = Box<dyn RecordBatchReader + Send>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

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

/// These libraries panic on some damaged files.
fn guarded<T>(source: &Source, work: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
    let outcome =
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("it is damaged".into()));
    outcome.map_err(|error| source.error(error))
}

fn seekable(source: &Source) -> Result<Cursor> {
    if source.is_compressed()? {
        Source::copy_of(&source.name(), source.decompressed()?)?.stored()
    } else {
        source.stored()
    }
}

fn ipc_reader(source: &Source, columns: Option<Vec<usize>>) -> Result<Reader, Failure> {
    Ok(match source.first_bytes(source.decompressed()?)?.starts_with(ARROW_FILE) {
        true => Box::new(FileReader::try_new_buffered(seekable(source)?, columns)?),
        false => Box::new(StreamReader::try_new_buffered(source.decompressed()?, columns)?),
    })
}

pub(super) fn fields(source: &Source, format: Format) -> Result<Vec<Field>> {
    let schema = guarded(source, || match format {
        Format::Parquet => {
            Ok(ArrowReaderMetadata::load(&seekable(source)?, ArrowReaderOptions::new())?
                .schema()
                .clone())
        }
        _ => Ok(ipc_reader(source, None)?.schema()),
    })?;
    let names = usable_names(schema.fields().iter().map(|field| field.name().as_str()));
    Ok(names
        .into_iter()
        .zip(schema.fields())
        .map(|(name, field)| Field::new(name, field.data_type().clone(), true))
        .collect())
}

/// A reader for each column, so that they decode side by side however large a row group is.
fn parquet_readers(source: &Source, columns: &[usize]) -> Result<Vec<Reader>, Failure> {
    let file = seekable(source)?;
    let found = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new())?;
    let as_view = |field: &Arc<Field>| match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => {
            field.as_ref().clone().with_data_type(DataType::Utf8View)
        }
        _ => field.as_ref().clone(),
    };
    let schema = Schema::new(found.schema().fields().iter().map(as_view).collect::<Vec<_>>());
    let metadata = ArrowReaderMetadata::try_new(
        found.metadata().clone(),
        ArrowReaderOptions::new().with_schema(schema.into()),
    )?;
    let groups = metadata.metadata().row_groups().iter();
    let row_bytes =
        groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(0);
    let rows =
        (BATCH_BYTES / row_bytes.max(8 * columns.len() as i64).max(1)).clamp(1, MAX_BATCH_ROWS);
    let reader = |columns: &[usize]| {
        let builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone());
        let mask = ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied());
        Ok(Box::new(builder.with_projection(mask).with_batch_size(rows as usize).build()?)
            as Reader)
    };
    if columns.is_empty() {
        Ok(vec![reader(&[])?])
    } else {
        columns.chunks(1).map(reader).collect()
    }
}

pub(super) fn columns(source: &Source, format: Format, columns: Vec<usize>) -> Result<Jobs<'_>> {
    let mut readers = guarded(source, || match format {
        Format::Parquet => parquet_readers(source, &columns),
        _ => Ok(vec![ipc_reader(source, Some(columns))?]),
    })?;
    let batches = std::iter::from_fn(move || {
        let parts = readers
            .par_iter_mut()
            .with_max_len(1)
            .map(|reader| guarded(source, || Ok(reader.next().transpose()?)));
        let parts = parts.collect::<Result<Vec<_>>>().and_then(|parts| {
            let rows = |part: &Option<RecordBatch>| part.as_ref().map(RecordBatch::num_rows);
            let is_even = parts.iter().all(|part| rows(part) == rows(&parts[0]));
            if is_even {
                Ok(parts.into_iter().flatten().collect::<Vec<_>>())
            } else {
                Err(source.error("its columns differ in length"))
            }
        });
        if parts.is_err() {
            readers.clear();
        }
        parts
            .map(|parts| {
                Some((
                    parts.first()?.num_rows(),
                    parts.iter().flat_map(RecordBatch::columns).cloned().collect(),
                ))
            })
            .transpose()
    });
    Ok(Box::new(batches.map(|batch| batch.map(|batch| Box::new(|| Ok(batch)) as Job))))
}
