//! Reading a large result batch by batch, from Python or through the Arrow C stream interface.

use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, ThreadId};

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use dbo_engine::{Database, Error, Handle, Query, Result, State};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::streams::{self, Rows};
use crate::waiting::wait;
use crate::{lock, raised};

/// What a query shares with the readers of its batches.
#[derive(Default)]
pub(crate) struct Streaming {
    /// A run that has computed its first batch, and that no reader has taken yet.
    ///
    /// Some libraries, such as DuckDB, ask for one stream to learn the schema and for another to
    /// read. A reader takes the run only when it first reads, so that the query then runs once.
    pub unread: Mutex<Option<dbo_engine::Batches>>,
    /// The state in which the query ended, once a reader has read all of it.
    pub end: OnceLock<State>,
}

/// One reader of a large result.
pub(crate) struct Reader {
    database: Database,
    handle: Handle,
    streaming: Arc<Streaming>,
    schema: SchemaRef,
    /// The value of `dbo_state` in the metadata of each batch.
    state: &'static str,
    phase: Phase,
}

enum Phase {
    /// Nothing was read yet. The query is run if another reader has taken the unread run by then.
    Waiting(Box<Query>),
    Reading(Box<dbo_engine::Batches>),
    Ended,
}

impl Reader {
    /// The `spare` query has not begun, and its batches have this `schema`.
    pub fn new(
        database: &Database,
        streaming: &Arc<Streaming>,
        schema: SchemaRef,
        spare: Query,
    ) -> Self {
        Self {
            database: database.clone(),
            handle: spare.handle(),
            streaming: streaming.clone(),
            schema,
            // The metadata goes out before it is known whether a stop rule will leave rows out.
            state: if spare.options().has_stop_rule() { "running" } else { "exact" },
            phase: Phase::Waiting(spare.into()),
        }
    }

    fn read(&mut self) -> Result<Option<Batch>> {
        let mut batches = match std::mem::replace(&mut self.phase, Phase::Ended) {
            Phase::Ended => return Ok(None),
            Phase::Reading(batches) => batches,
            Phase::Waiting(spare) => {
                let unread = lock(&self.streaming.unread).take();
                let batches = unread.map_or_else(|| spare.batches(), Ok)?;
                // A run that was cancelled early has an estimate, which is not what the schema promised.
                if self.handle.is_cancelled() {
                    return Err(Error::Cancelled);
                }
                batches.into()
            }
        };
        let rows = batches.next().transpose()?;
        if let Some(last) = batches.last_snapshot() {
            self.streaming.end.get_or_init(|| last.state);
        }
        Ok(rows.map(|rows| {
            self.phase = Phase::Reading(batches);
            self.batch(rows)
        }))
    }

    fn batch(&self, rows: RecordBatch) -> Batch {
        Batch { database: self.database.clone(), rows, state: self.state }
    }

    /// Reads a batch for the C stream interface, which a library may call on any thread.
    ///
    /// Signals are checked only on the `python_thread` that made the stream. Another thread could
    /// wait for ever for the interpreter's lock, if the library holds that while it waits for rows.
    fn read_for_c(&mut self, python_thread: ThreadId) -> Result<Option<RecordBatch>, ArrowError> {
        let handle = self.handle.clone();
        let mut read = || -> Result<_> {
            let Some(batch) = self.read()? else { return Ok(None) };
            Ok(Some(batch.converted(false)?.into_batch()?))
        };
        let outcome = if thread::current().id() == python_thread {
            Python::attach(|py| match wait(py, &handle, read) {
                (outcome, Ok(())) => outcome,
                (_, Err(signal)) => Err(postponed(py, &signal)),
            })
        } else {
            read()
        };
        outcome.map_err(|error| ArrowError::ExternalError(message(&error).into()))
    }
}

/// A stream can carry only the text of an exception. So a KeyboardInterrupt is made pending again,
/// and is raised when the library has returned.
fn postponed(py: Python, signal: &PyErr) -> Error {
    let error = Error::Execution(signal.to_string());
    if signal.is_instance_of::<PyKeyboardInterrupt>(py) {
        let _ = py.import("_thread").and_then(|module| module.call_method0("interrupt_main"));
    }
    error
}

fn message(error: &Error) -> String {
    match error {
        Error::Cancelled => "the query was stopped before all its rows were read".into(),
        // Arrow turns the message into a C string, and panics at a NUL.
        other => other.to_string().replace('\0', "\\0"),
    }
}

/// The batches of a large result. They can be read once, by iterating or as a stream.
#[pyclass(frozen, module = "dbo._native")]
pub(crate) struct Batches(Mutex<Option<Reader>>);

impl From<Reader> for Batches {
    fn from(reader: Reader) -> Self {
        Self(Mutex::new(Some(reader)))
    }
}

#[pymethods]
impl Batches {
    /// Gives the next batch, or None after the last.
    fn read(&self, py: Python) -> PyResult<Option<Batch>> {
        let Some(mut reader) = lock(&self.0).take() else { return Ok(None) };
        let (outcome, signal) = wait(py, &reader.handle.clone(), || reader.read());
        *lock(&self.0) = Some(reader);
        signal?;
        outcome.map_err(|error| match error {
            Error::Cancelled => crate::Error::new_err(message(&error)),
            other => raised(other),
        })
    }

    /// Hands the batches over to an Arrow C stream.
    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let mut reader = lock(&self.0).take().ok_or_else(|| raised(Error::internal()))?;
        let no_rows = reader.batch(RecordBatch::new_empty(reader.schema.clone()));
        let schema = no_rows.rows(py, false)?.schema();
        let python_thread = thread::current().id();
        let batches = std::iter::from_fn(move || reader.read_for_c(python_thread).transpose());
        streams::export(py, RecordBatchIterator::new(batches, schema))
    }
}

#[pyclass(frozen, module = "dbo._native")]
pub(crate) struct Batch {
    database: Database,
    rows: RecordBatch,
    state: &'static str,
}

impl Batch {
    fn converted(&self, keeps_views: bool) -> Result<Rows, ArrowError> {
        Rows::new(&self.database, self.rows.clone(), self.state, keeps_views)
    }
}

#[pymethods]
impl Batch {
    #[getter]
    fn row_count(&self) -> usize {
        self.rows.num_rows()
    }

    fn rows(&self, py: Python, keeps_views: bool) -> PyResult<Rows> {
        py.detach(|| self.converted(keeps_views)).map_err(raised)
    }
}
