//! One line of JSON for a snapshot.

use std::io::{self, Write};

use dbo_estimator::Interval;
use dbo_executor::snapshot::{Engine, Snapshot, State, StepEstimate};
use dbo_formats::JsonColumn;
use serde::ser::Error as _;
use serde::{Serialize, Serializer};

use super::page::Page;
use crate::twin::Comparison;

#[derive(Serialize)]
struct Line<'a> {
    statement: usize,
    state: State,
    engine: Engine,
    elapsed_ms: f64,
    progress: f64,
    seed: u64,
    confidence: f64,
    level: usize,
    levels: usize,
    lucky: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<Step>,
    columns: Vec<&'a str>,
    rows: Rows<'a>,
    bounds: Option<Vec<Vec<Option<[f64; 2]>>>>,
    undecided: &'a [usize],
    notes: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    twin: Option<Twin<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    page: Option<Page>,
}

#[derive(Serialize)]
struct Step {
    level: usize,
    weight: f64,
    lucky: u64,
    /// These two are shaped like the snapshot's own rows.
    estimates: Vec<Vec<Option<f64>>>,
    bounds: Vec<Vec<Option<[f64; 2]>>>,
}

impl Step {
    fn new(&StepEstimate { level, weight, lucky, ref cells }: &StepEstimate, rows: usize) -> Self {
        let row = |row: usize| cells.iter().map(move |column| column[row]);
        let ends = |bounds: Interval| [bounds.low, bounds.high];
        Self {
            level,
            weight,
            lucky,
            estimates: (0..rows)
                .map(|at| row(at).map(|cell| Some(cell?.estimate)).collect())
                .collect(),
            bounds: (0..rows)
                .map(|at| row(at).map(|cell| cell?.bounds.map(ends)).collect())
                .collect(),
        }
    }
}

#[derive(Serialize)]
struct Twin<'a> {
    elapsed_ms: f64,
    rows: Rows<'a>,
    /// These two are shaped like the snapshot's own rows.
    errors: Vec<Vec<Option<f64>>>,
    held: Vec<Vec<Option<bool>>>,
    missing_rows: usize,
    extra_rows: usize,
}

/// Writes the snapshot of statement number `statement`, and the twin's answer if there is one.
pub fn write_json(
    out: &mut impl Write,
    statement: usize,
    snapshot: &Snapshot,
    twin: Option<(&Snapshot, &Comparison)>,
) -> io::Result<()> {
    write_line(out, statement, snapshot, twin, None)
}

pub(super) fn write_line(
    out: &mut impl Write,
    statement: usize,
    snapshot: &Snapshot,
    twin: Option<(&Snapshot, &Comparison)>,
    page: Option<Page>,
) -> io::Result<()> {
    let (rows, columns) = (snapshot.rows.num_rows(), snapshot.rows.num_columns());
    let bounds_of = |row| {
        (0..columns)
            .map(|column| snapshot.cell_bounds(row, column).map(|cell| [cell.low, cell.high]))
            .collect()
    };
    let twin = twin.map(|(exact, comparison)| {
        let (mut errors, mut held) =
            (vec![vec![None; columns]; rows], vec![vec![None; columns]; rows]);
        for cell in &comparison.cells {
            (errors[cell.row][cell.column], held[cell.row][cell.column]) =
                (Some(cell.relative_error()), cell.holds);
        }
        let Comparison { missing_rows, extra_rows, .. } = *comparison;
        Twin {
            elapsed_ms: elapsed_ms(exact),
            rows: Rows(exact),
            errors,
            held,
            missing_rows,
            extra_rows,
        }
    });
    let line = Line {
        statement,
        state: snapshot.state,
        engine: snapshot.engine,
        elapsed_ms: elapsed_ms(snapshot),
        progress: snapshot.progress,
        seed: snapshot.seed,
        confidence: snapshot.confidence,
        level: snapshot.level,
        levels: snapshot.levels,
        lucky: snapshot.lucky,
        steps: snapshot.steps.iter().map(|step| Step::new(step, rows)).collect(),
        columns: snapshot
            .rows
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect(),
        rows: Rows(snapshot),
        bounds: snapshot.bounds.as_ref().map(|_| (0..rows).map(bounds_of).collect()),
        undecided: &snapshot.undecided,
        notes: &snapshot.notes,
        twin,
        page,
    };
    serde_json::to_writer(&mut *out, &line)?;
    out.write_all(b"\n")
}

fn elapsed_ms(snapshot: &Snapshot) -> f64 {
    snapshot.elapsed.as_micros() as f64 / 1e3
}

struct Rows<'a>(&'a Snapshot);

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let columns = self.0.rows.columns().iter().map(|values| JsonColumn::new(values));
        let columns = columns.collect::<Result<Vec<_>, _>>().map_err(S::Error::custom)?;
        let row = |row| columns.iter().map(|values| values.value(row)).collect::<Vec<_>>();
        serializer.collect_seq((0..self.0.rows.num_rows()).map(row))
    }
}
