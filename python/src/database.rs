//! Opening a database, loading it, and starting statements.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;

use dbo_engine::formats::{FileOptions, Format};
use dbo_engine::storage::LoadOptions;
use dbo_engine::{Handle, Load, LoadMode, Options, Parameter, Resources, Statement};
use pyo3::prelude::*;

use crate::query::Query;
use crate::waiting::wait;
use crate::{Error, SettingError, lock, raised, streams};

#[pyclass(frozen, module = "dbo._native")]
pub(crate) struct Database {
    database: dbo_engine::Database,
    /// The options of the connection, which SET changes.
    options: Mutex<Options>,
}

/// A parameter as the package hands it over.
#[derive(FromPyObject)]
enum Given {
    Boolean(bool),
    Text(String),
    /// The name of the value's type, and the value as text.
    Tagged(String, String),
    Bytes(pyo3::pybacked::PyBackedBytes),
    List(Vec<Given>),
}

impl From<Given> for Parameter {
    fn from(given: Given) -> Self {
        match given {
            Given::Boolean(value) => Self::Boolean(value),
            Given::Text(text) => Self::Text(text),
            Given::Tagged(kind, text) => {
                let types = ["DOUBLE", "DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ", "INTERVAL"];
                match types.into_iter().find(|name| *name == kind) {
                    Some(name) => Self::Typed(name, text),
                    None if kind == "NULL" => Self::Null,
                    None => Self::Number(text),
                }
            }
            Given::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
            Given::List(items) => Self::List(items.into_iter().map(Self::from).collect()),
        }
    }
}

/// The keywords of `Connection.load`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Keywords {
    table: String,
    append: bool,
    replace: bool,
    keys: Vec<String>,
    order_by: Vec<String>,
    types: BTreeMap<String, String>,
    seed: Option<u64>,
    format: Option<String>,
    delimiter: Option<char>,
    quote: Option<char>,
    escape: Option<char>,
    decimal: Option<char>,
    header: Option<bool>,
    header_lines: Option<usize>,
    skip: Option<usize>,
    null: Option<String>,
    date_format: Option<String>,
    encoding: Option<String>,
}

/// Reads the value of the keyword `name`, if one was given, or raises a `SettingError`.
fn understood<A, B>(
    name: &str,
    given: Option<A>,
    read: impl FnOnce(A) -> Option<B>,
) -> PyResult<Option<B>> {
    given
        .map(|given| {
            read(given)
                .ok_or_else(|| SettingError::new_err(format!("{name} cannot have this value")))
        })
        .transpose()
}

impl Keywords {
    fn into_load(self, paths: Vec<PathBuf>, database: &dbo_engine::Database) -> PyResult<Load> {
        let byte = |name, given: Option<char>| {
            understood(name, given, |character| {
                (character.is_ascii() && !"\r\n".contains(character)).then_some(character as u8)
            })
        };
        let types = self
            .types
            .into_iter()
            .map(|(name, sql)| Ok((name, database.data_type(&sql).map_err(raised)?)));
        let files = FileOptions {
            types: types.collect::<PyResult<_>>()?,
            format: understood("format", self.format, |name| Format::named(&name))?,
            delimiter: byte("delimiter", self.delimiter)?,
            quote: Some(byte("quote", self.quote)?),
            escape: byte("escape", self.escape.filter(|&escape| Some(escape) != self.quote))?,
            decimal_mark: understood("decimal", self.decimal, |mark| {
                ".,".contains(mark).then_some(mark as u8)
            })?,
            encoding: understood("encoding", self.encoding, |name| {
                encoding_rs::Encoding::for_label(name.as_bytes())
            })?,
            header: self.header,
            header_lines: self.header_lines,
            skip: self.skip,
            null: self.null,
            date_format: self.date_format,
            ..FileOptions::default()
        };
        let mode = match (self.append, self.replace) {
            (false, false) => LoadMode::Create,
            (true, false) => LoadMode::Append,
            (false, true) => LoadMode::Replace,
            (true, true) => {
                return Err(SettingError::new_err("give append or replace, and not both"));
            }
        };
        Ok(Load {
            paths,
            table: Some(self.table),
            mode,
            files,
            keys: self.keys,
            order_by: self.order_by,
            seed: self.seed,
        })
    }
}

#[pymethods]
impl Database {
    #[new]
    fn new(directory: PathBuf, threads: Option<usize>, memory: Option<String>) -> PyResult<Self> {
        let default = Resources::default();
        let bytes = |size: String| {
            usize::try_from(size.parse::<bytesize::ByteSize>().ok()?.as_u64())
                .ok()
                .filter(|&bytes| bytes >= dbo_engine::MIN_MEMORY_BYTES)
        };
        let resources = Resources {
            threads: understood("threads", threads, NonZeroUsize::new)?.unwrap_or(default.threads),
            memory_bytes: understood("memory", memory, bytes)?.unwrap_or(default.memory_bytes),
        };
        Ok(Self {
            database: dbo_engine::Database::open_with(directory, resources).map_err(raised)?,
            options: Mutex::default(),
        })
    }

    /// Runs a script up to its last query, and gives that. The `settings` hold for this script alone.
    fn start(
        &self,
        py: Python,
        sql: &str,
        parameters: BTreeMap<String, Given>,
        settings: Vec<(String, String)>,
    ) -> PyResult<Option<Query>> {
        let parameters = parameters.into_iter().map(|(name, value)| (name, value.into())).collect();
        let mut options = lock(&self.options).clone();
        settings.iter().try_for_each(|(name, value)| options.set(name, value)).map_err(raised)?;
        let mut last: Option<Query> = None;
        for statement in py.detach(|| Statement::split_with(sql, &parameters)).map_err(raised)? {
            if let Some(earlier) = &last {
                earlier.advance(py, true)?;
            }
            let handle = Handle::default();
            let bind = || self.database.execute_with(&statement, &mut options, handle.clone());
            let (bound, signal) = wait(py, &handle, bind);
            let Some(query) = signal.and(bound.map_err(raised))? else {
                // The statement is SET or RESET, which holds for the connection too.
                self.database.execute(&statement, &mut lock(&self.options)).map_err(raised)?;
                continue;
            };
            let is_change = query.is_change();
            let query = last.insert(Query::new(&self.database, query));
            if is_change {
                query.advance(py, true)?;
            }
        }
        Ok(last)
    }

    /// Loads from the `paths`, or from an Arrow `source`. Gives the number of rows added, and any notes.
    fn load(
        &self,
        py: Python,
        paths: Vec<PathBuf>,
        source: Option<Bound<PyAny>>,
        keywords: Keywords,
    ) -> PyResult<(u64, Vec<String>)> {
        let load = keywords.into_load(paths, &self.database)?;
        let handle = Handle::default();
        let batches = source.as_ref().map(streams::import).transpose()?;
        let (outcome, signal) = wait(py, &handle, || match batches {
            Some(batches) => self.database.load_batches(&load, Box::new(batches), &handle),
            None => self.database.load(&load, &handle),
        });
        signal.and(outcome.map_err(raised)).map(|loaded| (loaded.added_rows, loaded.notes))
    }

    fn tpch(&self, py: Python, scale: f64, replace: bool, seed: Option<u64>) -> PyResult<()> {
        let store = self.database.store();
        let handle = Handle::default();
        if !replace && let Some(name) = dbo_tpch::foreign_table(store).map_err(raised)? {
            return Err(Error::new_err(format!(
                "there is a table named {name} already; give replace=True"
            )));
        }
        let options = LoadOptions {
            seed: seed.unwrap_or(LoadOptions::default().seed),
            memory_bytes: self.database.resources().memory_bytes,
        };
        let go_on = |_: &str, _| {
            if handle.is_cancelled() { Err(dbo_engine::Error::Cancelled) } else { Ok(()) }
        };
        let (outcome, signal) = wait(py, &handle, || {
            self.database.with_threads(|| dbo_tpch::load_watched(store, scale, options, go_on))
        });
        signal.and(outcome.map_err(raised))
    }
}

/// The text of a TPC-H query, from 1, for data at this scale.
#[pyfunction]
#[pyo3(signature = (number, scale = 1.0))]
pub(crate) fn tpch_query(number: usize, scale: f64) -> PyResult<String> {
    dbo_tpch::query(number, scale)
        .ok_or_else(|| SettingError::new_err("the TPC-H queries are 1 to 22"))
}
