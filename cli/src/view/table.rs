//! Snapshots as aligned text.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use arrow::datatypes::DataType;
use arrow::util::display::ArrayFormatter;
use console::{Alignment, measure_text_width, pad_str, truncate_str};
use dbo_engine::export::TEXT_FORMAT;
use dbo_engine::{Comparison, Snapshot};

use super::numbers::{estimate, grouped, signed_percent, span};
use super::printable;
use crate::watch::Outcome;

/// On a terminal, a longer result is cut short.
const MAX_TERMINAL_ROWS: usize = 200;
/// A column that is named by a long expression must not push the others off the screen.
/// Bounds as tight as this allow only for rounding.
const CERTAIN_ERROR: f64 = 1e-12;
const MAX_HEADER_WIDTH: usize = 28;
/// A result is aligned this many rows at a time, so that its text is never all in memory.
const ROWS_PER_PAGE: usize = 10_000;

pub struct Column {
    pub name: String,
    pub is_numeric: bool,
    pub cells: Vec<String>,
}

pub fn write_result(out: &mut impl Write, outcome: &Outcome, is_terminal: bool) -> Result<()> {
    let comparison = outcome.twin.as_ref().map(|(_, comparison)| comparison);
    write_snapshot(
        out,
        &outcome.last,
        comparison.filter(|_| outcome.last.bounds.is_some()),
        is_terminal,
    )
}

pub fn write_snapshot(
    out: &mut impl Write,
    snapshot: &Snapshot,
    twin: Option<&Comparison>,
    is_terminal: bool,
) -> Result<()> {
    let shown =
        snapshot.rows.num_rows().min(if is_terminal { MAX_TERMINAL_ROWS } else { usize::MAX });
    for start in (0..shown.max(1)).step_by(ROWS_PER_PAGE) {
        let columns = columns(snapshot, twin, start..shown.min(start + ROWS_PER_PAGE))?;
        let header_lines = if start == 0 { 0 } else { 2 };
        lines(&columns).skip(header_lines).try_for_each(|line| writeln!(out, "{line}"))?;
    }
    if let Some(line) = rest(snapshot, shown) {
        writeln!(out, "{line}; a pipe or --format csv gets them all")?;
    }
    Ok(())
}

/// Says how many rows come after the first `shown`.
pub fn rest(snapshot: &Snapshot, shown: usize) -> Option<String> {
    let hidden = snapshot.rows.num_rows() - shown;
    (hidden > 0).then(|| format!("… and {} more rows", grouped(hidden as f64, 0)))
}

pub fn cell_text(snapshot: &Snapshot, row: usize, column: usize) -> Result<String> {
    Ok(cell_texts(snapshot, row..row + 1, column)?.concat())
}

fn cell_texts(snapshot: &Snapshot, rows: Range<usize>, column: usize) -> Result<Vec<String>> {
    let values = snapshot.rows.column(column);
    let formatter = ArrayFormatter::try_new(values, &const { TEXT_FORMAT.with_null("NULL") })?;
    let plain = |row| Ok(printable(&formatter.value(row).try_to_string()?));
    if snapshot.bounds.is_none() || !snapshot.is_estimated[column] {
        return rows.map(plain).collect();
    }
    let numbers = snapshot
        .numbers(column)
        .map(|numbers| numbers.slice(rows.start, rows.len()).iter().collect::<Vec<_>>());
    let is_whole =
        values.data_type().is_integer() || matches!(values.data_type(), DataType::Decimal128(_, 0));
    let text = |(place, row)| match numbers.as_ref().and_then(|numbers| numbers[place]) {
        Some(value) => match snapshot.cell_bounds(row, column) {
            Some(bounds) if bounds.reach_from(value) <= CERTAIN_ERROR * value.abs() => plain(row),
            // Such are the bounds of MIN and MAX.
            Some(bounds) if bounds.high == value && !bounds.low.is_finite() => {
                Ok(format!("≤ {}", plain(row)?))
            }
            Some(bounds) if bounds.low == value && !bounds.high.is_finite() => {
                Ok(format!("≥ {}", plain(row)?))
            }
            Some(bounds) if bounds.low == value || bounds.high == value => Ok(span(bounds)),
            bounds => Ok(estimate(value, bounds, is_whole)),
        },
        None if snapshot.cell_bounds(row, column).is_some() => plain(row),
        None => plain(row).map(|text: String| text + " ?"),
    };
    rows.enumerate().map(text).collect()
}

pub fn columns(
    snapshot: &Snapshot,
    twin: Option<&Comparison>,
    rows: Range<usize>,
) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for (position, field) in snapshot.rows.schema_ref().fields().iter().enumerate() {
        let name = truncate_str(&printable(field.name()), MAX_HEADER_WIDTH, "…").into_owned();
        let is_numeric = field.data_type().is_numeric();
        columns.push(Column {
            name,
            is_numeric,
            cells: cell_texts(snapshot, rows.clone(), position)?,
        });
        if let Some(twin) = twin.filter(|_| snapshot.is_estimated[position]) {
            let mut cells = vec![String::new(); rows.len()];
            for cell in
                twin.cells.iter().filter(|cell| cell.column == position && rows.contains(&cell.row))
            {
                let verdict =
                    cell.holds.map_or("      ", |holds| if holds { "  held" } else { "missed" });
                cells[cell.row - rows.start] =
                    format!("{} {verdict}", signed_percent(cell.relative_error()));
            }
            columns.push(Column { name: "true error".to_owned(), is_numeric: true, cells });
        }
    }
    if !snapshot.undecided.is_empty() {
        let mark = |row| {
            if snapshot.undecided.binary_search(&row).is_ok() { "undecided" } else { "" }.to_owned()
        };
        columns.push(Column {
            name: String::new(),
            is_numeric: false,
            cells: rows.map(mark).collect(),
        });
    }
    Ok(columns)
}

/// The header, a rule, and the rows.
pub fn lines(columns: &[Column]) -> impl Iterator<Item = String> {
    let width = |column: &Column| {
        column.cells.iter().chain([&column.name]).map(|text| measure_text_width(text)).max()
    };
    let widths: Vec<usize> = columns.iter().map(|column| width(column).unwrap_or(0)).collect();
    let rows = columns.first().map_or(0, |column| column.cells.len());
    (0..rows + 2).map(move |line| {
        let cells = columns.iter().zip(&widths).map(|(column, &width)| {
            let alignment = if column.is_numeric { Alignment::Right } else { Alignment::Left };
            match line {
                0 => pad_str(&column.name, width, alignment, None),
                1 => "─".repeat(width).into(),
                _ => pad_str(&column.cells[line - 2], width, alignment, None),
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    })
}
