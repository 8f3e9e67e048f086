//! A running query and its snapshots.

use std::sync::{Arc, Mutex};

use dbo_engine::display::{cell_texts, status};
use dbo_engine::export::with_bounds;
use dbo_engine::{Comparison, Database, Error, Handle, Result, State};
use pyo3::prelude::*;

use crate::batches::{Batches, Reader, Streaming};
use crate::streams::Rows;
use crate::waiting::wait;
use crate::{lock, raised};

#[pyclass(frozen, module = "dbo._native")]
pub(crate) struct Query {
    database: Database,
    handle: Handle,
    has_stop_rule: bool,
    /// The engine's query, until it has given its last snapshot.
    query: Mutex<Option<dbo_engine::Query>>,
    latest: Mutex<Option<Snapshot>>,
    streaming: Arc<Streaming>,
}

impl Query {
    pub fn new(database: &Database, query: dbo_engine::Query) -> Self {
        Self {
            database: database.clone(),
            handle: query.handle(),
            has_stop_rule: query.options().has_stop_rule(),
            query: Mutex::new(Some(query)),
            latest: Mutex::default(),
            streaming: Arc::default(),
        }
    }

    fn step(&self, to_the_end: bool) -> Result<bool> {
        let mut running = lock(&self.query);
        // A run that nobody reads must not take memory from this one.
        drop(lock(&self.streaming.unread).take());
        let Some(mut query) = running.take() else { return Ok(false) };
        let next = if to_the_end { query.next_final() } else { query.next() };
        let Some(snapshot) = next.transpose()? else { return Ok(false) };
        let mut twin = None;
        if snapshot.state == State::Running {
            *running = Some(query);
        } else {
            match query.twin() {
                None | Some(Err(Error::Cancelled)) => {}
                Some(Ok(exact)) => twin = Some((Comparison::new(&snapshot, &exact)?, exact.into())),
                Some(Err(error)) => return Err(error),
            }
        }
        self.keep(snapshot, twin);
        Ok(true)
    }

    fn keep(&self, snapshot: dbo_engine::Snapshot, twin: Option<Twin>) {
        *lock(&self.latest) = Some(Snapshot {
            database: self.database.clone(),
            inner: snapshot.into(),
            twin,
            has_stop_rule: self.has_stop_rule,
        });
    }

    /// Runs a duplicate of the query up to its first batch. A streamed result is not kept, so the
    /// query itself stays as it is, for any later read.
    fn begin_streaming(&self) -> Result<Option<Reader>> {
        let mut running = lock(&self.query);
        let duplicate = || running.as_ref().filter(|query| !query.options().twin)?.duplicate();
        let (Some(first), Some(spare)) = (duplicate(), duplicate()) else { return Ok(None) };
        let unread = lock(&self.streaming.unread).take();
        let batches = unread.map_or_else(|| first.batches(), Ok)?;
        if let Some(whole) = batches.last_snapshot() {
            self.keep(whole.clone(), None);
            *running = None;
            return Ok(None);
        }
        let reader = Reader::new(&self.database, &self.streaming, batches.schema(), spare);
        *lock(&self.streaming.unread) = Some(batches);
        Ok(Some(reader))
    }
}

#[pymethods]
impl Query {
    /// Goes on to the next snapshot, or to the last. Gives False if there is none.
    pub fn advance(&self, py: Python, to_the_end: bool) -> PyResult<bool> {
        let (outcome, signal) = wait(py, &self.handle, || self.step(to_the_end));
        signal.and(outcome.map_err(raised))
    }

    /// Gives the batches of a large result. Gives None if the result is to be read from the last
    /// snapshot instead: because it is small, the query has begun, or there is a twin.
    fn batches(&self, py: Python) -> PyResult<Option<Batches>> {
        let (outcome, signal) = wait(py, &self.handle, || self.begin_streaming());
        signal.and(outcome.map_err(raised)).map(|reader| reader.map(Batches::from))
    }

    fn cancel(&self) {
        self.handle.cancel();
    }

    #[getter]
    fn latest(&self) -> Option<Snapshot> {
        lock(&self.latest).clone()
    }

    /// Whether the batches were the whole answer. It is None until they have all been read.
    #[getter]
    fn was_streamed_whole(&self) -> Option<bool> {
        self.streaming.end.get().map(|&state| state == State::Exact)
    }
}

/// How a snapshot compares with the twin's answer, and that answer.
type Twin = (Comparison, Arc<dbo_engine::Snapshot>);

#[derive(Clone)]
#[pyclass(frozen, module = "dbo._native")]
pub(crate) struct Snapshot {
    database: Database,
    inner: Arc<dbo_engine::Snapshot>,
    twin: Option<Twin>,
    has_stop_rule: bool,
}

/// The fields of the same names in the command's JSON.
#[derive(IntoPyObject)]
struct Facts {
    state: String,
    engine: String,
    elapsed_ms: f64,
    progress: f64,
    seed: u64,
    confidence: f64,
    level: usize,
    levels: usize,
    lucky: u64,
    columns: Vec<String>,
    undecided: Vec<usize>,
    notes: Vec<String>,
    row_count: usize,
}

/// A cell's text and, for an estimate with bounds, its low end, its value and its high end.
type Cell = (String, Option<(f64, f64, f64)>);

#[pymethods]
impl Snapshot {
    fn facts(&self) -> Facts {
        let inner = &self.inner;
        let dbo_engine::Snapshot { progress, seed, confidence, level, levels, lucky, .. } = **inner;
        Facts {
            state: format!("{:?}", inner.state).to_lowercase(),
            engine: format!("{:?}", inner.engine).to_lowercase(),
            elapsed_ms: inner.elapsed.as_secs_f64() * 1e3,
            columns: inner
                .rows
                .schema_ref()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect(),
            undecided: inner.undecided.clone(),
            notes: inner.notes.clone(),
            row_count: inner.rows.num_rows(),
            progress,
            seed,
            confidence,
            level,
            levels,
            lucky,
        }
    }

    fn relative_error(&self) -> Option<f64> {
        self.inner.relative_error()
    }

    fn summary(&self) -> String {
        status::summary(
            &self.inner,
            self.twin.as_ref().map(|(comparison, exact)| (&**exact, comparison)),
        )
    }

    fn twin(&self) -> Option<Self> {
        let inner = self.twin.as_ref()?.1.clone();
        Some(Self { database: self.database.clone(), inner, twin: None, has_stop_rule: false })
    }

    /// Gives the cells of the first so many `rows`, column by column.
    fn cells(&self, rows: usize) -> PyResult<Vec<Vec<Cell>>> {
        let column = |column: usize| {
            let texts = cell_texts(&self.inner, 0..rows.min(self.inner.rows.num_rows()), column)
                .map_err(raised)?;
            let values = self.inner.bounds.as_ref().and_then(|_| self.inner.numbers(column));
            let bar = |row: usize| {
                self.inner
                    .cell_bounds(row, column)
                    .zip(values.as_ref())
                    .map(|(bounds, values)| (bounds.low, values.value(row), bounds.high))
            };
            Ok(texts.into_iter().zip((0..).map(bar)).collect())
        };
        (0..self.inner.rows.num_columns()).map(column).collect()
    }

    /// Gives the rows, with their bounds as columns.
    fn rows(&self, py: Python, keeps_views: bool) -> PyResult<Rows> {
        let rows = || {
            let rows = with_bounds(&self.inner, self.has_stop_rule)?;
            Rows::new(&self.database, rows, &self.facts().state, keeps_views)
        };
        py.detach(rows).map_err(raised)
    }
}
