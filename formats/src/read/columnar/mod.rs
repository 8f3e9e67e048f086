//! The rows of Parquet and Arrow files.

mod parquet_file;

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{ArrayRef, RecordBatchReader};
use arrow::datatypes::Field;
use arrow::ipc::reader::{FileReader, StreamReader};
use rayon::prelude::*;

use self::parquet_file::{Int96Units, ParquetFile};
use super::columns::usable_names;
use super::source::{ARROW_FILE, Cursor, Source, Spool};
use super::{Format, Job, Jobs};
use crate::error::Result;
use crate::leaves::{fields_with_uuids_as_text, uuids_as_text};

type Failure = Box<dyn std::error::Error + Send + Sync>;
/// Yields a number of rows, and their values in some of the columns.
type Reader = Box<dyn Iterator<Item = Result<(usize, Vec<ArrayRef>), Failure>> + Send>;

/// Runs `work`, and turns a panic into an error, as the Arrow and Parquet libraries panic on some
/// damaged files.
fn guarded<T>(source: &Source, work: impl FnOnce() -> Result<T, Failure>) -> Result<T> {
    let outcome =
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("it is damaged".into()));
    outcome.map_err(|error| source.error(error))
}

fn seekable(source: &Source) -> Result<Cursor> {
    if source.is_compressed()? {
        Spool::default().copy(&source.name(), source.decompressed()?)?.stored()
    } else {
        source.stored()
    }
}

fn ipc_reader(
    source: &Source,
    columns: Option<Vec<usize>>,
) -> Result<Box<dyn RecordBatchReader + Send>, Failure> {
    Ok(match source.first_bytes(source.decompressed()?)?.starts_with(ARROW_FILE) {
        true => Box::new(FileReader::try_new_buffered(seekable(source)?, columns)?),
        false => Box::new(StreamReader::try_new_buffered(source.decompressed()?, columns)?),
    })
}

/// The columns of a Parquet or Arrow file.
pub(super) struct Columnar {
    pub fields: Vec<Field>,
    /// For Parquet, the unit in which each of its INT96 timestamps is read.
    int96_units: Option<Int96Units>,
}

impl Columnar {
    pub fn open(source: &Source, format: Format, notes: &mut Vec<String>) -> Result<Self> {
        let (fields, int96_units) = guarded(source, || match format {
            Format::Parquet => {
                let file = ParquetFile::open(seekable(source)?)?;
                let units = file.int96_units(notes)?;
                Ok((file.fields(&units)?, Some(units)))
            }
            _ => Ok((fields_with_uuids_as_text(&ipc_reader(source, None)?.schema())?, None)),
        })?;
        let names = usable_names(fields.iter().map(|field| field.name().as_str()));
        let fields = fields.iter().zip(names).map(|(field, name)| field.clone().with_name(name));
        Ok(Self { fields: fields.collect(), int96_units })
    }

    fn readers(
        &self,
        source: &Source,
        columns: Vec<usize>,
        batch_bytes: usize,
    ) -> Result<Vec<Reader>, Failure> {
        if let Some(units) = &self.int96_units {
            return ParquetFile::open(seekable(source)?)?.readers(&columns, units, batch_bytes);
        }
        let batches = ipc_reader(source, Some(columns))?.map(|batch| {
            let batch = batch?;
            Ok((batch.num_rows(), uuids_as_text(&batch)?))
        });
        Ok(vec![Box::new(batches)])
    }

    /// Reads these `columns`. The batches of Parquet take about `batch_bytes` or less, and those of
    /// Arrow are as large as they were written.
    pub fn columns<'a>(
        &self,
        source: &'a Source,
        columns: Vec<usize>,
        batch_bytes: usize,
    ) -> Result<Jobs<'a>> {
        let mut readers = guarded(source, || self.readers(source, columns, batch_bytes))?;
        let batches = std::iter::from_fn(move || {
            let batch = next_of_all(source, &mut readers);
            if batch.is_err() {
                readers.clear();
            }
            batch.transpose()
        });
        Ok(Box::new(batches.map(|batch| {
            let (rows, columns) = batch?;
            let bytes = columns.iter().map(|values| values.get_buffer_memory_size()).sum();
            Ok(Job::new(bytes, move || Ok((rows, columns))))
        })))
    }
}

/// Reads the next rows of all `readers` in parallel, and joins their columns.
fn next_of_all(source: &Source, readers: &mut [Reader]) -> Result<Option<(usize, Vec<ArrayRef>)>> {
    let next = |reader: &mut Reader| guarded(source, || reader.next().transpose());
    let parts = readers.par_iter_mut().with_max_len(1).map(next).collect::<Result<Vec<_>>>()?;
    let counts: Vec<_> = parts.iter().map(|part| part.as_ref().map(|(rows, _)| *rows)).collect();
    if counts.iter().any(|count| *count != counts[0]) {
        return Err(source.error("its columns differ in length"));
    }
    let columns = parts.into_iter().flatten().flat_map(|(_, columns)| columns).collect();
    Ok(counts.first().copied().flatten().map(|rows| (rows, columns)))
}
