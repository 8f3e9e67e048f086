//! Reading users' files as one table: CSV, JSON, Parquet and Arrow.
//!
//! Text has no types, and those that it gets must hold for all of it. To spare most inputs a second
//! pass, [`Files::open`] guesses from the first lines. If [`Files::read`] then meets a value that
//! the guess does not allow, [`Files::settle`] looks at every value, and reading starts again.

mod batches;
mod columnar;
mod columns;
mod csv;
mod declared;
mod find;
mod jobs;
mod json;
mod lines;
mod source;
mod stream;
mod text;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema, SchemaRef};
use dbo_storage::{MAX_COLUMNS, type_name};
use rayon::prelude::*;

pub use self::batches::Batches;
use self::columnar::Columnar;
pub use self::csv::DELIMITERS;
use self::csv::Dialect;
use self::declared::conform;
use self::find::FoundFile;
use self::jobs::{Job, Jobs, or_failure, run};
use self::source::Source;
pub use self::stream::Stream;
pub use self::text::{Cell, escaped_bytes};
use self::text::{Converter, Profile, ReadPlan};
use crate::error::{Error, Result};
use crate::{FileOptions, Format};

const MAX_NOTED_FILES: usize = 10;
/// Two waves of input are in memory, decoding may double them, and the caller needs most of the memory.
const MEMORY_PER_WAVE_BYTE: usize = 16;

/// Any number of files, read as one table.
pub struct Files {
    files: Vec<InputFile>,
    options: FileOptions,
    /// The types that the text columns could have, including the columns in the names of folders.
    profile: Profile,
    /// Whether the types are known to hold for all values, and are no longer a guess.
    is_settled: bool,
    schema: SchemaRef,
    /// How to read each column of the profile, by its name in lower case.
    read_plans: HashMap<String, ReadPlan>,
    notes: Vec<String>,
    typing_notes: Vec<String>,
    /// The notes that [`Files::review`] made on the rows that have been read.
    row_notes: Vec<String>,
    /// The most input to decode at a time.
    max_wave_bytes: usize,
    /// Says whether the caller has lost interest, which ends the search for types.
    is_stopped: Box<dyn Fn() -> bool + Send + Sync>,
}

struct InputFile {
    source: Source,
    layout: Layout,
    /// The `name=value` folders in its path.
    partitions: Vec<(String, Option<String>)>,
}

enum Layout {
    Csv(Dialect),
    Json,
    Columnar(Columnar),
}

impl Layout {
    /// The names of the file's columns. Those of JSON are known only once it has been read.
    fn names(&self) -> Option<Vec<&str>> {
        match self {
            Self::Csv(dialect) => Some(dialect.names.iter().map(String::as_str).collect()),
            Self::Json => None,
            Self::Columnar(Columnar { fields, .. }) => {
                Some(fields.iter().map(|field| field.name().as_str()).collect())
            }
        }
    }
}

/// How [`Files::read`] ended.
#[must_use]
#[derive(PartialEq)]
pub enum Outcome {
    Done,
    /// A value contradicts the guessed types. It cannot happen after [`Files::settle`].
    GuessFailed,
}

impl Files {
    /// Finds the files and their columns. Each of `paths` is a file, a folder, a zip archive, a
    /// glob pattern, or `-` for standard input.
    pub fn open(paths: &[PathBuf], options: FileOptions) -> Result<Self> {
        Self::open_until(paths, options, || false)
    }

    /// Like [`Self::open`], but this and [`Self::settle`] fail soon after `is_stopped` returns true.
    pub fn open_until(
        paths: &[PathBuf],
        options: FileOptions,
        is_stopped: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut notes = Vec::new();
        let found = find::all(paths, &mut notes)?;
        let files = found.into_par_iter().map(|FoundFile { source, partitions }| {
            let mut notes = Vec::new();
            let layout = match options.format.map_or_else(|| source.format(&options), Ok)? {
                Format::Csv => Layout::Csv(Dialect::sniff(&source, &options, &mut notes)?),
                Format::Json => Layout::Json,
                format => Layout::Columnar(Columnar::open(&source, format, &mut notes)?),
            };
            Ok((InputFile { source, layout, partitions }, notes))
        });
        let (files, file_notes): (Vec<_>, Vec<_>) = files.collect::<Result<_>>()?;
        notes.extend(file_notes.into_iter().flatten().take(MAX_NOTED_FILES));
        let names = |file: &InputFile| {
            file.layout
                .names()
                .map(|names| names.into_iter().map(str::to_lowercase).collect::<HashSet<_>>())
        };
        if let Some(other) = files.iter().find(|file| {
            names(file)
                .zip(names(&files[0]))
                .is_some_and(|(a, b)| a != b && !a.is_empty() && !b.is_empty())
        }) {
            notes.push(format!(
                "{} and {} have different columns. A file that lacks one has NULL there.",
                files[0].source.name(),
                other.source.name()
            ));
        }
        let mut files = Self {
            profile: Profile::default(),
            is_settled: false,
            schema: Arc::new(Schema::empty()),
            read_plans: HashMap::new(),
            typing_notes: Vec::new(),
            row_notes: Vec::new(),
            max_wave_bytes: usize::MAX,
            is_stopped: Box::new(is_stopped),
            files,
            options,
            notes,
        };
        // Any line of JSON can bring a new column.
        let is_guessable = !files.files.iter().any(|file| matches!(file.layout, Layout::Json));
        if !is_guessable || !files.guess()? {
            files.settle()?;
        }
        Ok(files)
    }

    /// Makes reading use only a small part of `memory_bytes`. Otherwise it takes a few megabytes for
    /// each thread.
    pub fn limit_memory(&mut self, memory_bytes: usize) {
        self.max_wave_bytes = memory_bytes / MEMORY_PER_WAVE_BYTE;
    }

    /// Guesses the types from the first lines. Returns false if those leave too much open.
    fn guess(&mut self) -> Result<bool> {
        self.profile = self.profile(1)?;
        Ok(!self.profile.has_blank_column(&self.options) && self.choose_types().is_ok())
    }

    /// Looks at every value of the text files, and chooses types that hold for all of them.
    pub fn settle(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_settled, true) {
            self.profile = self.profile(usize::MAX)?;
            self.choose_types()?;
            self.review();
        }
        Ok(())
    }

    /// Makes and returns the notes that depend on all rows. It is called once the rows have been
    /// read.
    pub fn review(&mut self) -> &[String] {
        let csv_files = self.files.iter().filter_map(|file| match &file.layout {
            Layout::Csv(dialect) => Some(dialect),
            _ => None,
        });
        self.row_notes = csv::row_notes(csv_files, &self.read_plans);
        &self.row_notes
    }

    /// The columns of all files together. Every column is nullable.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    /// Sentences on what a user might not expect, such as a skipped title.
    pub fn notes(&self) -> impl Iterator<Item = &String> {
        self.notes.iter().chain(&self.typing_notes).chain(&self.row_notes)
    }

    /// Gathers the evidence on types from the first `chunks` chunks of each text file.
    fn profile(&self, chunks: usize) -> Result<Profile> {
        let mut profile = Profile::default();
        let jobs = self.files.iter().flat_map(|file| {
            let jobs = match &file.layout {
                Layout::Csv(dialect) => csv::profiles(&file.source, dialect, &self.options),
                Layout::Json => json::profiles(&file.source, &self.options),
                Layout::Columnar(..) => Ok(Box::new(std::iter::empty()) as Jobs<Profile>),
            };
            or_failure(jobs).take(chunks)
        });
        run(jobs, self.max_wave_bytes, |more| match (self.is_stopped)() {
            true => Err(Error::Invalid("the reading of the files was stopped".into())),
            false => profile.merge(more),
        })?;
        for file in &self.files {
            profile.merge(Profile::of_folders(
                &file.partitions,
                file.source.name(),
                &self.options,
            ))?;
        }
        Ok(profile)
    }

    fn choose_types(&mut self) -> Result<()> {
        self.typing_notes.clear();
        let text_columns =
            self.profile.read_plans(&self.options, self.is_settled, &mut self.typing_notes)?;
        let typed = self.files.iter().flat_map(|file| match &file.layout {
            Layout::Columnar(Columnar { fields, .. }) => {
                fields.iter().map(|field| (field.clone(), file.source.name())).collect()
            }
            _ => Vec::new(),
        });
        let inferred = text_columns.iter().map(|(name, read_plan)| {
            (Field::new(name, read_plan.data_type(), true), "the text files".into())
        });
        let fields = columns::unite(typed.chain(inferred), &self.options)?;
        if !(1..=MAX_COLUMNS).contains(&fields.len()) {
            let name = self.files[0].source.name();
            return Err(Error::Invalid(format!(
                "{name} has {} columns; a table needs one, and the limit is {MAX_COLUMNS}",
                fields.len()
            )));
        }
        self.schema = Arc::new(Schema::new(fields));
        self.read_plans = text_columns
            .into_iter()
            .map(|(name, read_plan)| (name.to_lowercase(), read_plan))
            .collect();
        Ok(())
    }

    /// Hands `consume` these `columns` of all rows in order, each batch with the share now read.
    pub fn read<E: From<Error> + Send>(
        &self,
        columns: &[usize],
        mut consume: impl FnMut(RecordBatch, f64) -> Result<(), E> + Send,
    ) -> Result<Outcome, E> {
        let schema = Arc::new(self.schema.project(columns).map_err(Error::from)?);
        let total_bytes: u64 = self.files.iter().map(|file| file.source.len()).sum();
        let mut bytes_before = 0;
        let jobs = self.files.iter().flat_map(|file| {
            let schema = &schema;
            let before = bytes_before;
            bytes_before += file.source.len();
            or_failure(self.batches(file, schema)).map(move |job| {
                let share = (before + file.source.position()) as f64 / total_bytes.max(1) as f64;
                Ok(job?.map(move |batch| Ok((batch, share))))
            })
        });
        let outcome = run(
            jobs,
            self.max_wave_bytes,
            |(batch, share): (Result<RecordBatch>, f64)| match batch {
                Err(Error::Mistyped(_)) if !self.is_settled => Err(Stop::GuessFailed),
                batch => consume(batch?, share).map_err(Stop::Failed),
            },
        );
        match outcome {
            Ok(()) => Ok(Outcome::Done),
            Err(Stop::GuessFailed) => Ok(Outcome::GuessFailed),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    fn batches<'a>(
        &'a self,
        file: &'a InputFile,
        schema: &'a SchemaRef,
    ) -> Result<Jobs<'a, RecordBatch>> {
        let wanted: Vec<_> =
            schema.fields().iter().map(|field| field.name().to_lowercase()).collect();
        let own_names =
            file.layout.names().unwrap_or_else(|| self.profile.names_in_files().collect());
        let positions: HashMap<_, _> =
            own_names.iter().map(|name| name.to_lowercase()).zip(0..).collect();
        let own: Vec<(usize, &String)> =
            wanted.iter().filter_map(|name| Some((*positions.get(name)?, name))).collect();
        let with_read_plans = || {
            own.iter()
                .map(|&(position, name)| (position, own_names[position], &self.read_plans[name]))
                .collect()
        };
        let jobs = match &file.layout {
            Layout::Csv(dialect) => {
                csv::columns(&file.source, dialect, with_read_plans(), &self.options)?
            }
            Layout::Json => json::columns(&file.source, with_read_plans(), &self.options)?,
            Layout::Columnar(columnar) => columnar.columns(
                &file.source,
                own.iter().map(|(position, _)| *position).collect(),
                self.max_wave_bytes,
            )?,
        };
        // A column that the file lacks has one value for all its rows: that of a folder, or NULL.
        let constant = |(name, field): (&String, &Arc<Field>)| {
            let folder = file.partitions.iter().rfind(|(folder, _)| folder.to_lowercase() == *name);
            Ok(match (folder, self.read_plans.get(name)) {
                _ if positions.contains_key(name) => None,
                (Some((_, value)), Some(ReadPlan::Scalar(converter))) => {
                    Some(constant_of(converter, value.as_deref(), &self.options)?)
                }
                _ => Some(new_null_array(field.data_type(), 1)),
            })
        };
        let constants: Arc<[_]> =
            wanted.iter().zip(schema.fields()).map(constant).collect::<Result<_>>()?;
        Ok(Box::new(jobs.map(move |job| {
            let constants = constants.clone();
            Ok(job?.map(move |decoded| {
                let (rows, own) = decoded?;
                let mut own = own.into_iter();
                let columns = constants.iter().zip(schema.fields()).map(|(constant, field)| {
                    let values = match constant {
                        Some(value) => take(value, &UInt32Array::from(vec![0; rows]), None)?,
                        None => own.next().expect("a job gives each column that it was asked for"),
                    };
                    conform(&values, field, &self.options).map_err(|error| file.source.error(error))
                });
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                Ok(RecordBatch::try_new_with_options(
                    schema.clone(),
                    columns.collect::<Result<_>>()?,
                    &options,
                )?)
            }))
        })))
    }
}

fn constant_of(
    converter: &Converter,
    value: Option<&str>,
    options: &FileOptions,
) -> Result<ArrayRef> {
    let failure = |_| {
        Error::Invalid(format!(
            "the folder name {} is no {}",
            value.unwrap_or_default(),
            type_name(&converter.data_type)
        ))
    };
    converter.convert([value].into_iter(), options).map_err(failure)
}

enum Stop<E> {
    GuessFailed,
    Failed(E),
}

impl<E: From<Error>> From<Error> for Stop<E> {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}
