//! One line of JSON for a snapshot, or for a whole result that comes in parts.

use std::io::{self, Write};

use arrow::array::RecordBatch;
use dbo_formats::JsonColumn;
use serde::ser::Error as _;
use serde::{Serialize, Serializer};

use super::page::Page;
use crate::{Comparison, Interval, Snapshot, State, StepEstimate};

/// Writes the line of statement number `statement`, with the twin's answer if there is one.
pub fn write_json(
    out: &mut impl Write,
    statement: usize,
    snapshot: &Snapshot,
    twin: Option<(&Snapshot, &Comparison)>,
) -> io::Result<()> {
    write_line(out, statement, snapshot, twin, None)
}

/// Writes one result as the line of [`write_json`].
///
/// If the result comes in parts, `columns` and `rows` come before the members that are known only
/// at its end, such as `state`.
pub struct JsonOutput<W> {
    out: W,
    statement: usize,
    /// The number of rows written. It is `None` until a part has begun the line.
    row_count: Option<usize>,
}

impl<W: Write> JsonOutput<W> {
    pub fn new(out: W, statement: usize) -> Self {
        Self { out, statement, row_count: None }
    }

    pub fn write_part(&mut self, part: &Snapshot) -> io::Result<()> {
        let out = &mut self.out;
        if self.row_count.is_none() {
            begin_line(out, self.statement)?;
            member(out, "columns", &column_names(part))?;
            out.write_all(br#","rows":["#)?;
        }
        let row_count = self.row_count.get_or_insert(0);
        let columns = json_columns(&part.rows).map_err(io::Error::other)?;
        for row in 0..part.rows.num_rows() {
            if *row_count > 0 {
                out.write_all(b",")?;
            }
            serde_json::to_writer(&mut *out, &Row(&columns, row))?;
            *row_count += 1;
        }
        Ok(())
    }

    /// Writes the last snapshot, and ends the line.
    pub fn finish(
        mut self,
        last: &Snapshot,
        twin: Option<(&Snapshot, &Comparison)>,
    ) -> io::Result<()> {
        if self.row_count.is_none() {
            return write_json(&mut self.out, self.statement, last, twin);
        }
        self.write_part(last)?;
        let out = &mut self.out;
        out.write_all(b"]")?;
        write_status(out, last)?;
        // The rows of parts are exact, so that even after a stop no cell has bounds.
        let no_bounds = Repeated(vec![(); last.rows.num_columns()], self.row_count.unwrap_or(0));
        member(out, "bounds", &(last.state != State::Exact).then_some(no_bounds))?;
        member(out, "undecided", &[0; 0])?;
        member(out, "notes", &last.notes)?;
        end_line(out)
    }

    /// Ends any line that a part has begun with the member `error`. The line is then valid JSON,
    /// but has no `state`, and so cannot pass for an answer.
    pub fn fail(mut self, message: &str) -> io::Result<()> {
        if self.row_count.is_none() {
            return Ok(());
        }
        self.out.write_all(b"]")?;
        member(&mut self.out, "error", &message)?;
        end_line(&mut self.out)
    }
}

pub(super) fn write_line(
    out: &mut impl Write,
    statement: usize,
    snapshot: &Snapshot,
    twin: Option<(&Snapshot, &Comparison)>,
    page: Option<Page>,
) -> io::Result<()> {
    let row_count = snapshot.rows.num_rows();
    begin_line(out, statement)?;
    write_status(out, snapshot)?;
    if !snapshot.steps.is_empty() {
        let steps = snapshot.steps.iter().map(|step| Step::new(step, row_count));
        member(out, "steps", &Vec::from_iter(steps))?;
    }
    member(out, "columns", &column_names(snapshot))?;
    member(out, "rows", &Rows(&snapshot.rows))?;
    let bounds =
        snapshot.bounds.as_ref().map(|bounds| by_row(bounds, row_count, |cell| cell.map(ends)));
    member(out, "bounds", &bounds)?;
    member(out, "undecided", &snapshot.undecided)?;
    member(out, "notes", &snapshot.notes)?;
    if let Some((exact, comparison)) = twin {
        member(out, "twin", &Twin::new(snapshot, exact, comparison))?;
    }
    if let Some(page) = page {
        member(out, "page", &page)?;
    }
    end_line(out)
}

fn begin_line(out: &mut impl Write, statement: usize) -> io::Result<()> {
    write!(out, r#"{{"statement":{statement}"#)
}

fn member(out: &mut impl Write, name: &str, value: &impl Serialize) -> io::Result<()> {
    write!(out, r#","{name}":"#)?;
    Ok(serde_json::to_writer(out, value)?)
}

fn end_line(out: &mut impl Write) -> io::Result<()> {
    out.write_all(b"}\n")
}

/// Writes the members that say how far the query has come.
fn write_status(out: &mut impl Write, snapshot: &Snapshot) -> io::Result<()> {
    member(out, "state", &snapshot.state)?;
    member(out, "engine", &snapshot.engine)?;
    member(out, "elapsed_ms", &elapsed_ms(snapshot))?;
    member(out, "progress", &snapshot.progress)?;
    member(out, "seed", &snapshot.seed)?;
    member(out, "confidence", &snapshot.confidence)?;
    member(out, "level", &snapshot.level)?;
    member(out, "levels", &snapshot.levels)?;
    member(out, "lucky", &snapshot.lucky)
}

fn elapsed_ms(snapshot: &Snapshot) -> f64 {
    snapshot.elapsed.as_micros() as f64 / 1e3
}

fn column_names(snapshot: &Snapshot) -> Vec<&str> {
    snapshot.rows.schema_ref().fields().iter().map(|field| field.name().as_str()).collect()
}

fn ends(bounds: Interval) -> [f64; 2] {
    [bounds.low, bounds.high]
}

/// Turns cells that are held by column into rows, which is how JSON gives them.
fn by_row<T: Copy, U>(columns: &[Vec<T>], row_count: usize, f: impl Fn(T) -> U) -> Vec<Vec<U>> {
    (0..row_count).map(|row| columns.iter().map(|cells| f(cells[row])).collect()).collect()
}

/// The estimate of one level. `estimates` and `bounds` are shaped like the snapshot's rows.
#[derive(Serialize)]
struct Step {
    level: usize,
    weight: f64,
    lucky: u64,
    estimates: Vec<Vec<Option<f64>>>,
    bounds: Vec<Vec<Option<[f64; 2]>>>,
}

impl Step {
    fn new(step: &StepEstimate, row_count: usize) -> Self {
        Self {
            level: step.level,
            weight: step.weight,
            lucky: step.lucky,
            estimates: by_row(&step.cells, row_count, |cell| Some(cell?.estimate)),
            bounds: by_row(&step.cells, row_count, |cell| cell?.bounds.map(ends)),
        }
    }
}

/// The twin's answer. `errors` and `held` are shaped like the snapshot's rows, not like the twin's.
#[derive(Serialize)]
struct Twin<'a> {
    elapsed_ms: f64,
    rows: Rows<'a>,
    errors: Vec<Vec<Option<f64>>>,
    held: Vec<Vec<Option<bool>>>,
    missing_rows: usize,
    extra_rows: usize,
}

impl<'a> Twin<'a> {
    fn new(snapshot: &Snapshot, exact: &'a Snapshot, comparison: &Comparison) -> Self {
        let rows = &snapshot.rows;
        let mut errors = vec![vec![None; rows.num_columns()]; rows.num_rows()];
        let mut held = vec![vec![None; rows.num_columns()]; rows.num_rows()];
        for cell in &comparison.cells {
            errors[cell.row][cell.column] = Some(cell.relative_error());
            held[cell.row][cell.column] = cell.holds;
        }
        Self {
            elapsed_ms: elapsed_ms(exact),
            rows: Rows(&exact.rows),
            errors,
            held,
            missing_rows: comparison.missing_rows,
            extra_rows: comparison.extra_rows,
        }
    }
}

fn json_columns(rows: &RecordBatch) -> Result<Vec<JsonColumn<'_>>, arrow::error::ArrowError> {
    rows.columns().iter().map(|values| JsonColumn::new(values)).collect()
}

/// A batch as an array of rows.
struct Rows<'a>(&'a RecordBatch);

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let columns = json_columns(self.0).map_err(S::Error::custom)?;
        serializer.collect_seq((0..self.0.num_rows()).map(|row| Row(&columns, row)))
    }
}

/// One row of these columns as an array of values.
struct Row<'a>(&'a [JsonColumn<'a>], usize);

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|values| values.value(self.1)))
    }
}

/// An array that repeats one value a number of times, and is never built in memory.
struct Repeated<T>(T, usize);

impl<T: Serialize> Serialize for Repeated<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(std::iter::repeat_n(&self.0, self.1))
    }
}
