//! CSV, in which an estimate never passes for exact.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, RecordBatch, StringArray, StringViewArray,
};
use arrow::compute::cast;
use arrow::csv::WriterBuilder;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::ArrayFormatter;

use crate::display::TEXT_FORMAT;
use crate::snapshot::{Snapshot, State};

const ROWS_PER_WRITE: usize = 8192;

/// Writes a header and the rows. Each estimated column is followed by `NAME_low` and `NAME_high`
/// if the snapshot is an estimate, or if `wants_bounds` asks for them so that the header is the same
/// however the query ended.
pub fn write_csv(out: &mut impl Write, snapshot: &Snapshot, wants_bounds: bool) -> io::Result<()> {
    write_rows(
        out,
        &with_bounds(snapshot, wants_bounds).map_err(io::Error::other)?,
        true,
        &Style::default(),
    )
    .map(drop)
}

#[derive(Default)]
pub(crate) struct Style {
    pub delimiter: Option<u8>,
    pub null: Option<String>,
    /// Whether text stays as it is even if a spreadsheet would run it.
    pub is_verbatim: bool,
}

/// True if some text was given an apostrophe.
pub(super) fn write_rows(
    out: &mut impl Write,
    batch: &RecordBatch,
    with_header: bool,
    style: &Style,
) -> io::Result<bool> {
    let (mut columns, mut has_guarded) = (Vec::new(), false);
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let values = flat(values).map_err(io::Error::other)?;
        let guarded = (!style.is_verbatim)
            .then(|| guarded(&values))
            .transpose()
            .map_err(io::Error::other)?
            .flatten();
        has_guarded |= guarded.is_some();
        columns.push((
            if style.is_verbatim { field.name().clone() } else { as_text(field.name()) },
            guarded.unwrap_or(values),
        ));
    }
    let batch = RecordBatch::try_from_iter(columns).map_err(io::Error::other)?;
    // Arrow's writer hides the kind of an I/O error, by which a closed pipe is known.
    let mut text = Vec::new();
    for start in (0..batch.num_rows().max(1)).step_by(ROWS_PER_WRITE) {
        let rows = batch.slice(start, ROWS_PER_WRITE.min(batch.num_rows() - start));
        WriterBuilder::new()
            .with_header(with_header && start == 0)
            .with_delimiter(style.delimiter.unwrap_or(b','))
            .with_null(style.null.clone().unwrap_or_default())
            .build(&mut text)
            .write(&rows)
            .map_err(io::Error::other)?;
        out.write_all(&text)?;
        text.clear();
    }
    Ok(has_guarded)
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

fn flat(values: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if values.data_type().is_nested() {
        let formatter = ArrayFormatter::try_new(values, &TEXT_FORMAT)?;
        let texts = (0..values.len())
            .map(|row| values.is_valid(row).then(|| formatter.value(row).to_string()));
        return Ok(Arc::new(StringArray::from_iter(texts)));
    }
    Ok(values.clone())
}

/// `None` if no cell looks like a formula.
fn guarded(values: &ArrayRef) -> Result<Option<ArrayRef>, ArrowError> {
    if !values.data_type().is_string() {
        return Ok(None);
    }
    let texts = cast(values, &DataType::Utf8View)?;
    let texts = || texts.as_string_view().iter();
    Ok(texts().flatten().any(looks_like_formula).then(|| {
        Arc::new(texts().map(|text| text.map(as_text)).collect::<StringViewArray>()) as ArrayRef
    }))
}

/// Whether a spreadsheet would run this cell. A signed number or a lone sign is harmless.
fn looks_like_formula(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\t', '\r'])
        && text.len() > 1
        && text.parse::<f64>().is_err()
}

/// A leading apostrophe makes a spreadsheet keep the cell as text.
fn as_text(text: &str) -> String {
    if looks_like_formula(text) { format!("'{text}") } else { text.to_owned() }
}
