//! Writing rows to a file, which appears whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use dbo_storage::{Store, split_batch};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::csv::{CsvStyle, CsvWriter};
use super::draft::{Draft, resolved};
use super::json::write_json_lines;
use super::portable::{parquet_schema, portable};
use crate::{FileOptions, Format, WriteError};

/// A file with one of these extensions is refused, as readers would expect a compression that dbo
/// cannot write.
const UNWRITTEN_COMPRESSIONS: [&str; 5] = ["zip", "bz2", "xz", "lz4", "7z"];
/// A row group is held in memory, encoded and compressed, until it has a size in this range.
const MIN_ROW_GROUP_BYTES: usize = 1 << 20;
const MAX_ROW_GROUP_BYTES: usize = 32 << 20;
/// Encoders copy what they are given, so a larger batch is cut into pieces.
const PIECE_BYTES: usize = 1 << 20;

type Failure = Box<dyn std::error::Error>;

/// Writes batch after batch to a file, in the format and compression that its name announces.
pub struct FileWriter {
    path: PathBuf,
    draft: Draft,
    format: Format,
    style: CsvStyle,
    /// The columns of the file if no batch is written.
    schema: SchemaRef,
    /// The encoder is made when the first batch comes, as that has the final types.
    encoder: Option<Encoder>,
    row_group_bytes: usize,
    rows: u64,
}

enum Encoder {
    Csv(Box<CsvWriter<Output>>),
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

/// The last extension of a file's name, in lower case.
fn last_extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl FileWriter {
    /// Starts the file. It refuses to write over a file of `store`, or of another database. With
    /// `is_verbatim`, CSV leaves text that looks like a formula as it is.
    pub fn create(
        path: &Path,
        options: FileOptions,
        is_verbatim: bool,
        store: &Store,
    ) -> Result<Self, WriteError> {
        let format = options.format.or(Format::of_path(path)).ok_or_else(|| {
            WriteError::new(
                path,
                "end its name in .csv, .parquet, .jsonl or .arrow, or give a FORMAT",
            )
        })?;
        if UNWRITTEN_COMPRESSIONS.contains(&&*last_extension(path)) {
            return Err(WriteError::new(path, "dbo compresses only to .gz and .zst"));
        } else if format != Format::Csv
            && (options.delimiter.is_some() || options.header.is_some() || options.null.is_some())
        {
            return Err(WriteError::new(path, "DELIMITER, HEADER and NULL are only for CSV"));
        }
        let named_delimiter = Format::extension(path).and_then(|own| Format::delimiter_named(&own));
        let style = CsvStyle {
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
            return Err(WriteError::new(path, problem));
        }
        let target = resolved(path).map_err(|error| WriteError::new(path, error))?;
        if store.is_database_file(&target) {
            return Err(WriteError::new(path, "that name belongs to the database in its folder"));
        }
        Ok(Self {
            path: path.to_owned(),
            draft: Draft::create(target).map_err(|error| WriteError::new(path, error))?,
            format,
            style,
            schema: Schema::empty().into(),
            encoder: None,
            row_group_bytes: MAX_ROW_GROUP_BYTES,
            rows: 0,
        })
    }

    /// Makes the row groups of Parquet small enough to leave most of `memory_bytes` to the caller.
    pub fn limit_memory(&mut self, memory_bytes: usize) {
        self.row_group_bytes = (memory_bytes / 16).clamp(MIN_ROW_GROUP_BYTES, MAX_ROW_GROUP_BYTES);
    }

    /// Sets the columns that the file has if no batch is written.
    pub fn set_schema(&mut self, schema: SchemaRef) {
        self.schema = schema;
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), WriteError> {
        split_batch(batch, PIECE_BYTES)
            .try_for_each(|piece| self.encode(&piece?))
            .map_err(|error| WriteError::new(&self.path, error))
    }

    /// Whether some text was given an apostrophe.
    pub fn has_guarded(&self) -> bool {
        matches!(&self.encoder, Some(Encoder::Csv(writer)) if writer.has_guarded())
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        let encoder = match self.encoder.take() {
            Some(encoder) => encoder,
            None => self.start(batch)?,
        };
        self.rows += batch.num_rows() as u64;
        match self.encoder.insert(encoder) {
            Encoder::Csv(writer) => writer.write(batch)?,
            Encoder::Json(out) => write_json_lines(out, batch)?,
            Encoder::Parquet(writer) => {
                writer.write(&portable(batch, Format::Parquet)?)?;
                if writer.memory_size() > self.row_group_bytes {
                    writer.flush()?;
                }
            }
            Encoder::Arrow(writer) => writer.write(&portable(batch, Format::Arrow)?)?,
        }
        Ok(())
    }

    /// Makes the encoder for batches that have the columns of `first`.
    fn start(&self, first: &RecordBatch) -> Result<Encoder, Failure> {
        let schema = portable(&first.slice(0, 0), self.format)?.schema();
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
            Format::Csv => Encoder::Csv(CsvWriter::new(out, self.style.clone()).into()),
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

    /// Completes the file, gives it its name, and returns the number of rows.
    pub fn finish(mut self) -> Result<u64, WriteError> {
        if self.encoder.is_none() {
            self.write(&RecordBatch::new_empty(self.schema.clone()))?;
        }
        let Self { path, draft, encoder, rows, .. } = self;
        let close = || -> Result<(), Failure> {
            let out = match encoder.expect("a batch was written") {
                Encoder::Csv(writer) => writer.finish_file()?,
                Encoder::Json(out) => *out,
                Encoder::Parquet(writer) => writer.into_inner()?,
                Encoder::Arrow(writer) => writer.into_inner()?,
            };
            out.finish()?;
            Ok(draft.publish()?)
        };
        close().map(|()| rows).map_err(|error| WriteError::new(&path, error))
    }
}
