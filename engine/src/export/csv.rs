//! Snapshots as CSV, in which an estimate never passes for exact.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use arrow::error::ArrowError;
use dbo_executor::snapshot::{Snapshot, State};
use dbo_formats::{CsvStyle, CsvWriter};

/// The name of the format in which no text gets an apostrophe.
pub const VERBATIM_CSV: &str = "verbatim_csv";

/// Writes a header and the rows. Each estimated column is followed by `NAME_low` and `NAME_high`
/// if the snapshot is an estimate, or if `wants_bounds` asks for them so that the header is the same
/// however the query ended.
///
/// Text that a spreadsheet would run as a formula gets a leading apostrophe. True if any did.
pub fn write_csv(
    out: &mut impl Write,
    snapshot: &Snapshot,
    wants_bounds: bool,
) -> io::Result<bool> {
    write_snapshot(out, snapshot, wants_bounds, CsvStyle::default())
}

/// As [`write_csv`], with all text as it is.
pub fn write_verbatim_csv(
    out: &mut impl Write,
    snapshot: &Snapshot,
    wants_bounds: bool,
) -> io::Result<()> {
    let style = CsvStyle { is_verbatim: true, ..CsvStyle::default() };
    write_snapshot(out, snapshot, wants_bounds, style).map(drop)
}

/// What to tell a user whose text got an apostrophe. `option` is how the format is chosen.
pub fn formula_note(option: &str) -> String {
    format!(
        "Text that a spreadsheet would run as a formula got a leading apostrophe. {option} {VERBATIM_CSV} leaves it as it is."
    )
}

fn write_snapshot(
    out: &mut impl Write,
    snapshot: &Snapshot,
    wants_bounds: bool,
    style: CsvStyle,
) -> io::Result<bool> {
    let rows = with_bounds(snapshot, wants_bounds).map_err(io::Error::other)?;
    let mut writer = CsvWriter::new(out, style);
    writer.write(&rows)?;
    writer.flush()?;
    Ok(writer.has_guarded())
}

/// The columns of [`write_csv`].
pub fn with_bounds(snapshot: &Snapshot, wants_bounds: bool) -> Result<RecordBatch, ArrowError> {
    let mut columns = Vec::new();
    for (column, field) in snapshot.rows.schema_ref().fields().iter().enumerate() {
        let (name, values) = (field.name().clone(), snapshot.rows.column(column).clone());
        columns.push((name.clone(), values.clone()));
        if (wants_bounds || snapshot.state != State::Exact) && snapshot.is_estimated[column] {
            let [low, high] = match &snapshot.bounds {
                None => [values.clone(), values],
                Some(bounds) => [false, true].map(|is_high| {
                    let ends = bounds[column].iter().map(|cell| {
                        cell.map(|cell| if is_high { cell.high } else { cell.low })
                            .filter(|end| end.is_finite())
                    });
                    Arc::new(Float64Array::from_iter(ends)) as ArrayRef
                }),
            };
            for (mut name, values) in [(format!("{name}_low"), low), (format!("{name}_high"), high)]
            {
                while snapshot.rows.schema_ref().column_with_name(&name).is_some() {
                    name.push('_');
                }
                columns.push((name, values));
            }
        }
    }
    RecordBatch::try_from_iter(columns)
}
