//! A running query and its snapshots.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dbo_engine::display::{cell_texts, status};
use dbo_engine::export::with_bounds;
use dbo_engine::{Comparison, Database, Handle, State};
use pyo3::prelude::*;

use crate::raised;
use crate::streams::Rows;
use crate::waiting::wait;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pyclass(frozen, module = "dbo._native")]
pub(crate) struct Query {
    database: Database,
    handle: Handle,
    /// Until it has ended.
    query: Mutex<Option<dbo_engine::Query>>,
    latest: Mutex<Option<Snapshot>>,
}

impl Query {
    pub fn new(database: &Database, query: dbo_engine::Query) -> Self {
        Self {
            database: database.clone(),
            handle: query.handle(),
            query: Mutex::new(Some(query)),
            latest: Mutex::default(),
        }
    }

    fn step(&self, to_the_end: bool) -> dbo_engine::Result<bool> {
        let mut running = lock(&self.query);
        let Some(mut query) = running.take() else { return Ok(false) };
        let Some(own) = if to_the_end { query.next_final() } else { query.next() }.transpose()?
        else {
            return Ok(false);
        };
        let twin = match (own.state != State::Running).then(|| query.twin()).flatten() {
            None | Some(Err(dbo_engine::Error::Cancelled)) => None,
            Some(Ok(exact)) => Some((Comparison::new(&own, &exact)?, Arc::new(exact))),
            Some(Err(error)) => return Err(error),
        };
        let has_stop_rule = query.options().has_stop_rule();
        *running = (own.state == State::Running).then_some(query);
        *lock(&self.latest) = Some(Snapshot {
            database: self.database.clone(),
            own: own.into(),
            twin,
            has_stop_rule,
        });
        Ok(true)
    }
}

#[pymethods]
impl Query {
    /// Goes on to the next snapshot, or to the last. False if there is none.
    pub fn advance(&self, py: Python, to_the_end: bool) -> PyResult<bool> {
        let (outcome, signal) = wait(py, &self.handle, || self.step(to_the_end));
        signal.and(outcome.map_err(raised))
    }

    fn cancel(&self) {
        self.handle.cancel();
    }

    #[getter]
    fn latest(&self) -> Option<Snapshot> {
        lock(&self.latest).clone()
    }
}

#[derive(Clone)]
#[pyclass(frozen, module = "dbo._native")]
pub(crate) struct Snapshot {
    database: Database,
    own: Arc<dbo_engine::Snapshot>,
    twin: Option<(Comparison, Arc<dbo_engine::Snapshot>)>,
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

/// Its text and, for an estimate with bounds, its low end, its value and its high end.
type Cell = (String, Option<(f64, f64, f64)>);

#[pymethods]
impl Snapshot {
    fn facts(&self) -> Facts {
        let own = &self.own;
        let dbo_engine::Snapshot { progress, seed, confidence, level, levels, lucky, .. } = **own;
        Facts {
            state: format!("{:?}", own.state).to_lowercase(),
            engine: format!("{:?}", own.engine).to_lowercase(),
            elapsed_ms: own.elapsed.as_secs_f64() * 1e3,
            columns: own
                .rows
                .schema_ref()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect(),
            undecided: own.undecided.clone(),
            notes: own.notes.clone(),
            row_count: own.rows.num_rows(),
            progress,
            seed,
            confidence,
            level,
            levels,
            lucky,
        }
    }

    fn relative_error(&self) -> Option<f64> {
        self.own.relative_error()
    }

    fn summary(&self) -> String {
        status::summary(
            &self.own,
            self.twin.as_ref().map(|(comparison, exact)| (&**exact, comparison)),
        )
    }

    fn twin(&self) -> Option<Self> {
        let own = self.twin.as_ref()?.1.clone();
        Some(Self { database: self.database.clone(), own, twin: None, has_stop_rule: false })
    }

    /// The first so many of each column.
    fn cells(&self, rows: usize) -> PyResult<Vec<Vec<Cell>>> {
        let column = |column: usize| {
            let texts = cell_texts(&self.own, 0..rows.min(self.own.rows.num_rows()), column)
                .map_err(raised)?;
            let values = self.own.bounds.as_ref().and_then(|_| self.own.numbers(column));
            let bar = |row: usize| {
                self.own
                    .cell_bounds(row, column)
                    .zip(values.as_ref())
                    .map(|(bounds, values)| (bounds.low, values.value(row), bounds.high))
            };
            Ok(texts.into_iter().zip((0..).map(bar)).collect())
        };
        (0..self.own.rows.num_columns()).map(column).collect()
    }

    /// With the bounds as columns, and the state in the schema's metadata.
    fn rows(&self, py: Python, keeps_views: bool) -> PyResult<Rows> {
        let rows = || {
            let mut rows = if self.own.rows.num_columns() == 0 {
                self.own.rows.clone()
            } else {
                with_bounds(&self.own, self.has_stop_rule)?
            };
            rows.schema_metadata_mut().insert("dbo_state".to_owned(), self.facts().state);
            if keeps_views {
                Ok(Rows(vec![rows]))
            } else {
                self.database.with_threads(|| Rows::without_views(&rows))
            }
        };
        py.detach(rows).map_err(raised)
    }
}
