//! Writing rows to a file, which appears whole or not at all.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use dbo_storage::files::{FileOptions, Format};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tempfile::NamedTempFile;

use super::csv::{Style, write_rows};
use super::json::write_lines;
use crate::error::{Error, Result};

const ROW_GROUP_BYTES: usize = 32 << 20;

type Failure = Box<dyn std::error::Error>;

pub(crate) struct FileWriter {
    path: PathBuf,
    draft: NamedTempFile,
    format: Format,
    has_header: bool,
    style: Style,
    /// Whether some text was given an apostrophe.
    pub has_guarded: bool,
    /// That of a file with no rows.
    schema: SchemaRef,
    /// Made for the first batch.
    encoder: Option<Encoder>,
    rows: u64,
}

enum Encoder {
    Text(Box<Output>),
    Parquet(Box<ArrowWriter<Output>>),
    Arrow(Box<arrow::ipc::writer::FileWriter<Output>>),
}

enum Output {
    Plain(BufWriter<File>),
    Gzip(flate2::write::GzEncoder<File>),
    Zstd(zstd::Encoder<'static, File>),
}

impl Output {
    fn inner(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(out) => out,
            Self::Gzip(out) => out,
            Self::Zstd(out) => out,
        }
    }

    fn finish(self) -> io::Result<File> {
        match self {
            Self::Plain(out) => Ok(out.into_inner()?),
            Self::Gzip(out) => out.finish(),
            Self::Zstd(out) => out.finish(),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner().flush()
    }
}

/// Many programs cannot yet work on string views.
fn portable(data_type: &DataType) -> DataType {
    let of_field = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(portable(field.data_type())))
    };
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::List(item) => DataType::List(of_field(item)),
        DataType::Struct(members) => DataType::Struct(members.iter().map(of_field).collect()),
        DataType::Map(entry, is_sorted) => DataType::Map(of_field(entry), *is_sorted),
        other => other.clone(),
    }
}

fn failure(path: &Path, problem: impl Display) -> Error {
    Error::Execution(format!("cannot write {}: {problem}", path.display()))
}

impl FileWriter {
    pub fn create(path: &Path, options: FileOptions, is_verbatim: bool) -> Result<Self> {
        let format = options
            .format
            .or(Format::of_path(path))
            .filter(|_| path.extension().is_none_or(|extension| extension != "zip"));
        let format = format.ok_or_else(|| {
            failure(path, "end its name in .csv, .parquet, .jsonl or .arrow, or give a FORMAT")
        })?;
        if format != Format::Csv
            && (options.delimiter.is_some() || options.header.is_some() || options.null.is_some())
        {
            return Err(failure(path, "DELIMITER, HEADER and NULL are only for CSV"));
        } else if path.exists() && !path.is_file() {
            return Err(failure(path, "it is not an ordinary file"));
        }
        let delimiter =
            options.delimiter.or(path.to_string_lossy().contains(".tsv").then_some(b'\t'));
        // A draft is otherwise made for its owner alone.
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new()
            .prefix(".dbo-draft")
            .make_in(folder, |path| File::create_new(path));
        let draft = draft.map_err(|error| {
            failure(
                path,
                if folder.is_dir() {
                    error.kind().to_string()
                } else {
                    "its folder does not exist".into()
                },
            )
        })?;
        Ok(Self {
            path: path.to_owned(),
            draft,
            format,
            has_header: options.header != Some(false),
            style: Style { delimiter, null: options.null, is_verbatim },
            has_guarded: false,
            schema: Schema::empty().into(),
            encoder: None,
            rows: 0,
        })
    }

    /// Gives the columns to write if no batch comes.
    pub fn expect(&mut self, schema: SchemaRef) {
        self.schema = schema;
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encode(batch).map_err(|error| failure(&self.path, error))
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        let columns =
            batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, values)| {
                Ok((field.name(), cast(values, &portable(values.data_type()))?, true))
            });
        let batch = &RecordBatch::try_from_iter_with_nullable(
            columns.collect::<Result<Vec<_>, Failure>>()?,
        )?;
        let is_first = self.encoder.is_none();
        let encoder = match self.encoder.take() {
            Some(encoder) => encoder,
            None => self.start(batch.schema())?,
        };
        self.rows += batch.num_rows() as u64;
        match self.encoder.insert(encoder) {
            Encoder::Text(out) if self.format == Format::Csv => {
                self.has_guarded |=
                    write_rows(out, batch, is_first && self.has_header, &self.style)?
            }
            Encoder::Text(out) => write_lines(out, batch)?,
            Encoder::Parquet(writer) => {
                writer.write(batch)?;
                if writer.memory_size() > ROW_GROUP_BYTES {
                    writer.flush()?;
                }
            }
            Encoder::Arrow(writer) => writer.write(batch)?,
        }
        Ok(())
    }

    fn start(&self, schema: SchemaRef) -> Result<Encoder, Failure> {
        let file = self.draft.reopen()?;
        let out = match self.path.extension().and_then(|extension| extension.to_str()) {
            Some("gz") => {
                Output::Gzip(flate2::write::GzEncoder::new(file, flate2::Compression::default()))
            }
            Some("zst" | "zstd") => {
                Output::Zstd(zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?)
            }
            _ => Output::Plain(BufWriter::new(file)),
        };
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(match self.format {
            Format::Csv | Format::Json => Encoder::Text(out.into()),
            Format::Parquet => {
                Encoder::Parquet(ArrowWriter::try_new(out, schema, Some(properties))?.into())
            }
            Format::Arrow => {
                Encoder::Arrow(arrow::ipc::writer::FileWriter::try_new(out, &schema)?.into())
            }
        })
    }

    /// Gives the number of rows.
    pub fn finish(mut self) -> Result<u64> {
        if self.encoder.is_none() {
            self.write(&RecordBatch::new_empty(self.schema.clone()))?;
        }
        let Self { path, draft, encoder, rows, .. } = self;
        let close = || -> Result<(), Failure> {
            let out = match encoder.expect("a batch was written") {
                Encoder::Text(out) => *out,
                Encoder::Parquet(writer) => writer.into_inner()?,
                Encoder::Arrow(writer) => writer.into_inner()?,
            };
            let file = out.finish()?;
            if let Ok(replaced) = path.metadata() {
                file.set_permissions(replaced.permissions())?;
            }
            file.sync_all()?;
            draft.persist(&path)?;
            Ok(())
        };
        close().map(|()| rows).map_err(|error| failure(&path, error))
    }
}
