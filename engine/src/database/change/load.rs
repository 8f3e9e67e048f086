//! Loading users' files into a table.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_common::options::Options;
use dbo_formats::{Batches, FileOptions, Files, Outcome};
use dbo_sql::tables::rowid_name;
use dbo_sql::{build, select_from};
use dbo_storage::{Table, TableDefinition, convert, supertype, type_name};

use super::writer::{Writer, column_names};
use crate::database::Database;

/// Marks a table whose types were inferred, and may widen when more is appended.
pub(super) const FILES_ORIGIN: &str = "files";
/// The share of a load that is done when its last row has been read.
const READING_SHARE: f64 = 0.7;

/// The table that holds the input of a load until it is sorted. It is never committed, and no file or
/// command line can give its name.
const UNSORTED: &str = "\0unsorted";

/// What to do if the table exists.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LoadMode {
    /// The load fails.
    #[default]
    Create,
    Append,
    Replace,
}

/// A request to load files into a table.
#[derive(Clone, Debug, Default)]
pub struct Load {
    /// Files, folders, zip archives or glob patterns; `-` is standard input.
    pub paths: Vec<PathBuf>,
    /// The table's name. By default it comes from the first path.
    pub table: Option<String>,
    pub mode: LoadMode,
    pub files: FileOptions,
    /// Columns to index in a new table, besides the integers that look unique.
    pub keys: Vec<String>,
    /// Columns by which to sort the rows, ascending, before they are loaded. Ties keep their order.
    pub order_by: Vec<String>,
    /// The seed of the shuffle, which is random by default.
    pub seed: Option<u64>,
}

/// The outcome of a load.
pub struct Loaded {
    pub table: Arc<Table>,
    pub added_rows: u64,
    pub files: usize,
    /// Sentences on what a user might not expect.
    pub notes: Vec<String>,
}

/// The table that a load fills.
#[derive(Clone, Copy)]
struct Target<'a> {
    name: &'a str,
    existing: Option<&'a Table>,
    keys: &'a [String],
}

/// Takes each batch, with the share of the input that has been read.
type Consumer<'a> = &'a mut (dyn FnMut(RecordBatch, f64) -> Result<()> + Send);

impl Load {
    /// The table's name. By default it is the start of the last component of the first path that is
    /// no pattern, made fit for SQL.
    fn table_name(&self) -> Result<String> {
        if let Some(name) = &self.table {
            return Ok(name.to_lowercase());
        }
        let parts = self.paths.first().into_iter().flat_map(|path| path.components().rev());
        let stems =
            parts.filter_map(|part| part.as_os_str().to_str()?.split(['.', '*', '?', '[']).next());
        let usable = |stem: &str| {
            stem.to_lowercase()
                .replace(|character: char| !character.is_alphanumeric(), "_")
                .trim_matches('_')
                .to_owned()
        };
        match stems.filter(|stem| !stem.contains('=')).map(usable).find(|name| !name.is_empty()) {
            Some(name) if name.starts_with(char::is_numeric) => Ok(format!("t_{name}")),
            Some(name) => Ok(name),
            None => Err(Error::Setting("name the table with --table".into())),
        }
    }
}

impl Database {
    /// The type that SQL such as `DECIMAL(9, 2)` names.
    pub fn data_type(&self, sql: &str) -> Result<DataType> {
        self.with_threads(|| {
            self.binder(&Default::default(), &Handle::default())
                .column_type(&dbo_sql::data_type(sql)?)
        })
    }

    /// Loads the files in one transaction, so all or nothing. `handle` shows the progress, and can
    /// cancel.
    pub fn load(&self, load: &Load, handle: &Handle) -> Result<Loaded> {
        self.load_with(load, handle, |writer, target, options| {
            let mut files = Files::open(&load.paths, options)?;
            files.limit_memory(writer.load_options.memory_bytes);
            loop {
                let all: Vec<_> = (0..files.schema().fields().len()).collect();
                let reasons: Vec<_> = files.notes().cloned().collect();
                match writer.load_rows(target, files.schema(), reasons, |consume| {
                    files.read(&all, consume)
                })? {
                    Some(rows) => {
                        let mut late = files.review().to_vec();
                        late.retain(|note| !writer.notes.contains(note));
                        writer.notes.extend(late);
                        return Ok((rows, files.file_count()));
                    }
                    None => files.settle()?,
                }
            }
        })
    }

    /// As [`Self::load`], but it reads record batches instead of the paths.
    pub fn load_batches(
        &self,
        load: &Load,
        rows: Box<dyn RecordBatchReader + Send>,
        handle: &Handle,
    ) -> Result<Loaded> {
        self.load_with(load, handle, |writer, target, options| {
            let batches = Batches::new(rows, &options)?;
            let schema = batches.schema().clone();
            let read = |consume: Consumer| {
                batches.read(|batch| consume(batch, 0.0)).map(|()| Outcome::Done)
            };
            Ok((writer.load_rows(target, &schema, Vec::new(), read)?.unwrap_or_default(), 0))
        })
    }

    /// Runs the transaction of a load. `fill` adds the rows, and returns the numbers of rows and of
    /// files.
    fn load_with(
        &self,
        load: &Load,
        handle: &Handle,
        fill: impl FnOnce(&mut Writer, Target, FileOptions) -> Result<(u64, usize)> + Send,
    ) -> Result<Loaded> {
        let name = load.table_name()?;
        let mut writer =
            Writer::begin(self, &Options { seed: load.seed, ..Options::default() }, handle)?;
        let existing = if load.mode == LoadMode::Replace {
            None
        } else {
            writer.catalog.find(&name)?.cloned()
        };
        if existing.is_some() && load.mode == LoadMode::Create {
            return Err(Error::Setting(format!(
                "the table {name} exists already; give --append, --replace or another --table"
            )));
        } else if existing.is_some() && !load.keys.is_empty() {
            return Err(Error::Setting(format!(
                "the table {name} exists already; index it with CREATE INDEX, not --key"
            )));
        }
        let mut options = load.files.clone();
        if let Some(table) = &existing {
            options.table_types = table
                .schema()
                .fields()
                .iter()
                .map(|field| (field.name().clone(), field.data_type().clone()))
                .collect();
            options.keeps_table_types = table.origin() != Some(FILES_ORIGIN);
        }
        let target = Target { name: &name, existing: existing.as_deref(), keys: &load.keys };
        let (added_rows, files) = self.with_threads(|| {
            if load.order_by.is_empty() {
                return fill(&mut writer, target, options);
            }
            let counts =
                fill(&mut writer, Target { name: UNSORTED, existing: None, keys: &[] }, options)?;
            writer.move_sorted(target, &load.order_by).map(|()| counts)
        })?;
        if let Some(table) = &existing {
            writer.finish_change(table)?;
        }
        let table = writer.transaction.catalog().find(&name)?.cloned().expect("it was just loaded");
        Ok(Loaded { table, added_rows, files, notes: writer.commit()? })
    }
}

impl Writer<'_> {
    /// Moves the rows of the table [`UNSORTED`] to the `target`, in the order of these `columns`.
    fn move_sorted(&mut self, target: Target, columns: &[String]) -> Result<()> {
        let catalog = self.transaction.catalog();
        let unsorted = catalog.find(UNSORTED)?.expect("it was just loaded");
        let mut keys = Vec::new();
        for wanted in columns {
            let found =
                column_names(unsorted).find(|name| name.to_lowercase() == wanted.to_lowercase());
            let missing =
                || Error::Setting(format!("the input has no column {wanted} to order by"));
            keys.push(build::column(found.ok_or_else(missing)?));
        }
        keys.push(build::column(rowid_name(unsorted)));
        let query = build::ordered(select_from(build::name(UNSORTED).into(), Vec::new()), keys);
        let (database, handle) = (self.database, self.handle);
        let bound = database.binder(&catalog, handle).bind(query)?;
        // The loader gets half of the memory, and the sort the other half.
        self.load_options.memory_bytes /= 2;
        let notes = std::mem::take(&mut self.notes);
        self.load_rows(target, unsorted.schema(), notes, |consume| {
            database
                .for_each_batch(bound, handle, |batch| consume(batch, 1.0))
                .map(|()| Outcome::Done)
        })?;
        self.transaction.drop_table(UNSORTED);
        Ok(())
    }

    /// Loads what `read` yields, and returns the number of rows. Returns `None` if a value
    /// contradicted the guessed types.
    fn load_rows(
        &mut self,
        Target { name, existing, keys }: Target,
        found: &SchemaRef,
        notes: Vec<String>,
        read: impl FnOnce(Consumer) -> Result<Outcome>,
    ) -> Result<Option<u64>> {
        self.notes = notes;
        let position_in_files = |name: &str| {
            found
                .fields()
                .iter()
                .position(|field| field.name().to_lowercase() == name.to_lowercase())
        };
        let (schema, mut loader) = match existing {
            Some(table) => {
                let schema = widened(table, found, &mut self.notes)?;
                (schema.clone(), self.transaction.widen(name, &schema, self.load_options)?)
            }
            None => {
                let key_columns = keys
                    .iter()
                    .map(|key| {
                        position_in_files(key)
                            .map_or(key, |position| found.field(position).name())
                            .clone()
                    })
                    .collect();
                let definition = TableDefinition {
                    name: name.to_owned(),
                    schema: found.clone(),
                    key_columns,
                    origin: Some(FILES_ORIGIN.into()),
                };
                (found.clone(), self.transaction.load(definition, self.load_options)?)
            }
        };
        let sources: Vec<_> = match existing {
            Some(_) => {
                schema.fields().iter().map(|field| position_in_files(field.name())).collect()
            }
            None => (0..found.fields().len()).map(Some).collect(),
        };
        let handle = self.handle;
        let mut rows = 0;
        let outcome =
            read(&mut |batch, share| {
                handle.interrupt(None).check()?;
                handle.set_progress(share * READING_SHARE);
                rows += batch.num_rows() as u64;
                let columns =
                    schema.fields().iter().zip(&sources).map(|(field, source)| match *source {
                        Some(source) => convert(batch.column(source), field),
                        None => Ok(new_null_array(field.data_type(), batch.num_rows())),
                    });
                Ok::<_, Error>(loader.push(&RecordBatch::try_new(
                    schema.clone(),
                    columns.collect::<Result<_, _>>()?,
                )?)?)
            })?;
        if outcome == Outcome::GuessFailed {
            return Ok(None);
        }
        self.written = loader
            .finish(|share| handle.set_progress(READING_SHARE + share * (1.0 - READING_SHARE)))?;
        Ok(Some(rows))
    }
}

/// The columns of `table`, with types that hold the values of the `input` too.
fn widened(table: &Table, input: &Schema, notes: &mut Vec<String>) -> Result<SchemaRef> {
    let reasons: String = notes.iter().map(|note| format!(" {note}")).collect();
    let find = |schema: &'_ Schema, name: &str| {
        schema
            .fields()
            .iter()
            .find(|field| field.name().to_lowercase() == name.to_lowercase())
            .cloned()
    };
    if let Some(extra) =
        input.fields().iter().find(|field| find(table.schema(), field.name()).is_none())
    {
        return Err(Error::Execution(format!(
            "the input has a column {}, which the table {} lacks. If it has no header, give --no-header",
            extra.name(),
            table.name()
        )));
    }
    let field = |own: &Arc<Field>| {
        let name = own.name();
        let old = type_name(own.data_type());
        let Some(found) = find(input, name) else {
            notes.push(format!("The input has no column {name}, so the new rows have NULL there."));
            return Ok(Field::new(name, own.data_type().clone(), true));
        };
        let Some(both) = supertype(own.data_type(), found.data_type()) else {
            return Err(Error::Execution(format!(
                "the column {name} is {old} in the table, but {} in the input.{reasons}",
                type_name(found.data_type())
            )));
        };
        notes.extend(
            (type_name(&both) != old).then(|| {
                format!("The column {name} was widened from {old} to {}.", type_name(&both))
            }),
        );
        Ok(Field::new(name, both, true))
    };
    Ok(Arc::new(Schema::new(
        table.schema().fields().iter().map(field).collect::<Result<Vec<_>>>()?,
    )))
}
