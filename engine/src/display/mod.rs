//! Snapshots in words and rounded numbers, the same on a terminal, on the web page and in a
//! notebook.

pub mod numbers;
pub mod status;

use std::ops::Range;

use arrow::datatypes::DataType;
use arrow::util::display::ArrayFormatter;
use dbo_formats::TEXT_FORMAT;

use self::numbers::{estimate, span};
use crate::{Result, Snapshot};

/// Bounds within this share of a value allow only for rounding, so the value is shown without them.
const CERTAIN_ERROR: f64 = 1e-12;

/// Gives the text of one cell, as [`cell_texts`] does.
pub fn cell_text(snapshot: &Snapshot, row: usize, column: usize) -> Result<String> {
    Ok(cell_texts(snapshot, row..row + 1, column)?.concat())
}

/// Gives the texts of some cells of a column. Each estimate has its error or its bounds.
pub fn cell_texts(snapshot: &Snapshot, rows: Range<usize>, column: usize) -> Result<Vec<String>> {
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
    let text = |(position, row)| match numbers.as_ref().and_then(|numbers| numbers[position]) {
        Some(value) => match snapshot.cell_bounds(row, column) {
            Some(bounds) if bounds.reach_from(value) <= CERTAIN_ERROR * value.abs() => plain(row),
            // MIN and MAX have the value seen so far as one of their bounds.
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

/// Escapes control characters, so that data can neither break a table nor command the terminal.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => printable.extend(character.escape_debug()),
            false => printable.push(character),
        }
    }
    printable
}
