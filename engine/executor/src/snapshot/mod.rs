//! A snapshot is the answer to a query at one moment. The modules here make one from the groups of
//! an aggregate: they scale up its totals, and have [`dbo_estimator`] bound each cell.

mod cells;
mod estimate;
mod notes;
mod report;
mod undecided;
mod union;
mod unseen;
mod values;

use std::time::Duration;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use dbo_estimator::{Cell, Interval};
use dbo_kernels::doubles;
use serde::Serialize;

pub(crate) use self::estimate::{estimate, heading};
pub(crate) use self::report::{
    exact_candidates, output_columns, qualified_rows, sort_keys, take_rows,
};
pub(crate) use self::union::{cast_to, result_columns, unite};

/// Whether a snapshot is an estimate or the exact answer, and whether more will follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// An estimate; more snapshots will follow.
    Running,
    /// The last estimate: a stop rule was met, or the query was cancelled.
    Stopped,
    Exact,
}

/// What ran a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// dbo's own pipeline, which shows estimates or the rows found so far, and ends on the exact
    /// answer.
    Online,
    /// The conventional engine. It also stands for statements that are no queries, such as
    /// DESCRIBE.
    Exact,
}

/// For each column, the bounds of each row; `None` for a key, or where there are none yet.
pub type Bounds = Vec<Vec<Option<Interval>>>;

/// The estimate that one step of a join would give alone for a snapshot's rows.
#[derive(Clone, Debug, PartialEq)]
pub struct StepEstimate {
    pub level: usize,
    /// The step's share in the snapshot's estimate.
    pub weight: f64,
    pub lucky: u64,
    /// The step's cell for each column and row, or `None` if the column has no method for bounds.
    pub cells: Vec<Vec<Option<Cell>>>,
}

/// The answer to a query at one moment: an estimate with bounds, or exact rows.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub state: State,
    pub engine: Engine,
    /// The time since the SQL text was received, planning included.
    pub elapsed: Duration,
    /// The share of all the work that is done, from 0 to 1.
    pub progress: f64,
    /// This seed gives the same run again, with the same build of dbo.
    pub seed: u64,
    pub confidence: f64,
    /// The level under way, counted from 1, and the number of levels.
    pub level: usize,
    pub levels: usize,
    /// The number of output tuples behind the estimate.
    pub lucky: u64,
    /// The steps that the estimate combines. There are none if all inputs but one are whole, or if
    /// the snapshot is exact.
    pub steps: Vec<StepEstimate>,
    /// Estimates have the same types as the exact answer.
    pub rows: RecordBatch,
    /// With a twin, further columns that tell which group each row is, as the result may not show
    /// that.
    pub group_keys: Vec<ArrayRef>,
    /// For each column, whether it is an estimate until the state is exact.
    pub is_estimated: Vec<bool>,
    /// The bounds of the cells, or `None` if the state is exact.
    pub bounds: Option<Bounds>,
    /// The positions of the rows that HAVING or LIMIT could still remove from the result.
    pub undecided: Vec<usize>,
    /// Sentences for the user, such as why there is no estimate.
    pub notes: Vec<String>,
}

impl Snapshot {
    pub fn exact(rows: RecordBatch, seed: u64, confidence: f64, elapsed: Duration) -> Self {
        Self {
            state: State::Exact,
            engine: Engine::Exact,
            elapsed,
            progress: 1.0,
            seed,
            confidence,
            level: 1,
            levels: 1,
            lucky: 0,
            steps: Vec::new(),
            is_estimated: vec![false; rows.num_columns()],
            rows,
            group_keys: Vec::new(),
            bounds: None,
            undecided: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// An exact snapshot of our own engine, with no rows yet. The driver adds its seed and time.
    pub(crate) fn online(schema: SchemaRef) -> Self {
        let exact = Self::exact(RecordBatch::new_empty(schema), 0, 0.0, Duration::ZERO);
        Self { engine: Engine::Online, ..exact }
    }

    /// The bounds of one cell, if it has any.
    pub fn cell_bounds(&self, row: usize, column: usize) -> Option<Interval> {
        self.bounds.as_ref()?[column][row]
    }

    /// A numeric column as doubles.
    pub fn numbers(&self, column: usize) -> Option<Float64Array> {
        doubles(self.rows.column(column))
    }

    /// The positions of the columns that are estimates until the state is exact.
    pub fn estimated_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.rows.num_columns()).filter(|&column| self.is_estimated[column])
    }

    /// The widest reach of any cell's bounds, as a share of its estimate: zero for an exact answer,
    /// and `None` while there is no estimated cell or one without bounds.
    pub fn relative_error(&self) -> Option<f64> {
        if self.state == State::Exact {
            return Some(0.0);
        }
        let mut worst = None;
        for column in self.estimated_columns() {
            for (row, value) in self.numbers(column)?.iter().enumerate() {
                // A NULL has bounds only if it will stay NULL.
                let (bounds, Some(value)) = (self.cell_bounds(row, column)?, value) else {
                    continue;
                };
                worst = Some(f64::max(
                    worst.unwrap_or(0.0),
                    bounds.reach_from(value) / value.abs().max(f64::MIN_POSITIVE),
                ));
            }
        }
        worst
    }
}
