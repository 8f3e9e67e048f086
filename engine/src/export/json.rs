//! One line of JSON for a snapshot.

use std::io::{self, Write};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::ArrayFormatter;
use dbo_estimator::Interval;
use serde::ser::{Error as _, SerializeMap};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::page::Page;
use crate::display::TEXT_FORMAT;
use crate::snapshot::{Engine, Snapshot, State, StepEstimate};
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

/// Writes each row as an object on a line of its own.
pub(super) fn write_lines(out: &mut impl Write, rows: &RecordBatch) -> io::Result<()> {
    let columns = rows
        .columns()
        .iter()
        .map(|values| Values::new(values))
        .collect::<Result<Vec<_>, _>>()
        .map_err(io::Error::other)?;
    let mut text = Vec::new();
    for row in 0..rows.num_rows() {
        let members = rows
            .schema_ref()
            .fields()
            .iter()
            .zip(&columns)
            .map(|(field, values)| (field.name(), Cell(values, row)));
        serde_json::Serializer::new(&mut text).collect_map(members)?;
        text.push(b'\n');
    }
    out.write_all(&text)
}

fn elapsed_ms(snapshot: &Snapshot) -> f64 {
    snapshot.elapsed.as_micros() as f64 / 1e3
}

struct Rows<'a>(&'a Snapshot);

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let columns = self.0.rows.columns().iter().map(|values| Values::new(values));
        let columns = columns.collect::<Result<Vec<_>, _>>().map_err(S::Error::custom)?;
        let row = |row| columns.iter().map(|values| Cell(values, row)).collect::<Vec<_>>();
        serializer.collect_seq((0..self.0.rows.num_rows()).map(row))
    }
}

struct Values<'a> {
    array: &'a dyn Array,
    formatter: ArrayFormatter<'a>,
}

impl<'a> Values<'a> {
    fn new(array: &'a dyn Array) -> Result<Self, ArrowError> {
        Ok(Self { array, formatter: ArrayFormatter::try_new(array, &TEXT_FORMAT)? })
    }
}

struct Cell<'a>(&'a Values<'a>, usize);

impl Serialize for Cell<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Cell(&Values { array, ref formatter }, row) = *self;
        let values = |array| Values::new(array).map_err(S::Error::custom);
        match array.data_type() {
            data_type if data_type.is_null() || array.is_null(row) => serializer.serialize_none(),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let (items, ends) = (values(list.values())?, &list.value_offsets()[row..]);
                serializer.collect_seq((ends[0]..ends[1]).map(|item| Cell(&items, item as usize)))
            }
            DataType::Map(..) => {
                let (map, ends) = (array.as_map(), &array.as_map().value_offsets()[row..]);
                let (keys, items) = (values(map.keys())?, values(map.values())?);
                serializer.collect_map(
                    (ends[0] as usize..ends[1] as usize).map(|entry| {
                        (keys.formatter.value(entry).to_string(), Cell(&items, entry))
                    }),
                )
            }
            DataType::Struct(fields) => {
                let mut object = serializer.serialize_map(Some(fields.len()))?;
                for (field, member) in fields.iter().zip(array.as_struct().columns()) {
                    object.serialize_entry(field.name(), &Cell(&values(member)?, row))?;
                }
                object.end()
            }
            data_type => {
                // Numbers keep every digit. JSON has none for NaN and the infinities, which stay text.
                let text = formatter.value(row).try_to_string().map_err(S::Error::custom)?;
                let is_literal = data_type.is_numeric() || *data_type == DataType::Boolean;
                match is_literal.then(|| serde_json::from_str::<&RawValue>(&text)) {
                    Some(Ok(literal)) => literal.serialize(serializer),
                    _ => serializer.serialize_str(&text),
                }
            }
        }
    }
}
