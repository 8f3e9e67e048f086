//! Writing rows to a file, which appears whole or not at all.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use dbo_storage::Store;
use dbo_storage::files::{FileOptions, Format};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::csv::{CsvWriter, Style};
use super::draft::{Draft, resolved};
use super::json::write_lines;
use super::portable::{parquet_schema, portable};
use crate::error::{Error, Result};

/// A file so named would be taken for what dbo cannot make.
const UNWRITTEN_COMPRESSIONS: [&str; 5] = ["zip", "bz2", "xz", "lz4", "7z"];
const ROW_GROUP_BYTES: usize = 32 << 20;

type Failure = Box<dyn std::error::Error>;

pub(crate) struct FileWriter {
    path: PathBuf,
    draft: Draft,
    format: Format,
    style: Style,
    /// That of a file with no rows.
    schema: SchemaRef,
    /// Made for the first batch.
    encoder: Option<Encoder>,
    rows: u64,
}

enum Encoder {
    Csv(Box<Output>, CsvWriter),
    Json(Box<Output>),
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

/// In lower case.
fn last_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn failure(path: &Path, problem: impl Display) -> Error {
    Error::Execution(format!("cannot write {}: {problem}", path.display()))
}

impl FileWriter {
    /// No file of `store`, or of another database, may be written over.
    pub fn create(
        path: &Path,
        options: FileOptions,
        is_verbatim: bool,
        store: &Store,
    ) -> Result<Self> {
        let format = options.format.or(Format::of_path(path)).ok_or_else(|| {
            failure(path, "end its name in .csv, .parquet, .jsonl or .arrow, or give a FORMAT")
        })?;
        if UNWRITTEN_COMPRESSIONS.contains(&&*last_extension(path)) {
            return Err(failure(path, "dbo compresses only to .gz and .zst"));
        } else if format != Format::Csv
            && (options.delimiter.is_some() || options.header.is_some() || options.null.is_some())
        {
            return Err(failure(path, "DELIMITER, HEADER and NULL are only for CSV"));
        }
        let named_delimiter = Format::extension(path).and_then(|own| Format::delimiter_named(&own));
        let style = Style {
            quotes_lone_text: true,
            delimiter: options.delimiter.or(named_delimiter).unwrap_or(b','),
            null: options.null.unwrap_or_default(),
            has_header: options.header != Some(false),
            is_verbatim,
        };
        let mut marks = style.null.bytes().chain([style.delimiter]);
        if style.null.contains(char::from(style.delimiter))
            || marks.any(|byte| b"\"\r\n".contains(&byte))
        {
            let problem =
                "DELIMITER and NULL cannot hold a quote or a line end, nor NULL the delimiter";
            return Err(failure(path, problem));
        }
        let target = resolved(path).map_err(|error| failure(path, error))?;
        if store.is_database_file(&target) {
            return Err(failure(path, "that name belongs to the database in its folder"));
        }
        Ok(Self {
            path: path.to_owned(),
            draft: Draft::create(target).map_err(|error| failure(path, error))?,
            format,
            style,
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

    /// Whether some text was given an apostrophe.
    pub fn has_guarded(&self) -> bool {
        matches!(&self.encoder, Some(Encoder::Csv(_, writer)) if writer.has_guarded)
    }

    fn encode(&mut self, given: &RecordBatch) -> Result<(), Failure> {
        let batch = &portable(given, self.format)?;
        let encoder = match self.encoder.take() {
            Some(encoder) => encoder,
            None => self.start(given, batch.schema())?,
        };
        self.rows += batch.num_rows() as u64;
        match self.encoder.insert(encoder) {
            Encoder::Csv(out, writer) => writer.write(out, batch)?,
            Encoder::Json(out) => write_lines(out, batch)?,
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

    /// `schema` is that of the `first` batch once it is portable.
    fn start(&self, first: &RecordBatch, schema: SchemaRef) -> Result<Encoder, Failure> {
        let file = self.draft.writer()?;
        let out = match &*last_extension(&self.path) {
            "gz" => {
                Output::Gzip(flate2::write::GzEncoder::new(file, flate2::Compression::default()))
            }
            "zst" | "zstd" => {
                Output::Zstd(zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?)
            }
            _ => Output::Plain(BufWriter::new(file)),
        };
        Ok(match self.format {
            Format::Csv => Encoder::Csv(out.into(), CsvWriter::new(self.style.clone())),
            Format::Json => Encoder::Json(out.into()),
            Format::Parquet => {
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
                let options = ArrowWriterOptions::new()
                    .with_properties(properties.build())
                    .with_parquet_schema(parquet_schema(first)?);
                Encoder::Parquet(ArrowWriter::try_new_with_options(out, schema, options)?.into())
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
                Encoder::Csv(mut out, mut writer) => writer.finish(&mut out).map(|()| *out)?,
                Encoder::Json(out) => *out,
                Encoder::Parquet(writer) => writer.into_inner()?,
                Encoder::Arrow(writer) => writer.into_inner()?,
            };
            out.finish()?;
            Ok(draft.publish()?)
        };
        close().map(|()| rows).map_err(|error| failure(&path, error))
    }
}
