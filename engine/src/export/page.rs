//! The JSON line of some rows of a result, with all that the web page needs to draw them.

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::take_record_batch;
use dbo_storage::type_name;
use serde::{Deserialize, Serialize};

use super::json::write_line;
use super::with_exact_rows;
use crate::display::{cell_texts, status};
use crate::{ComparedCell, Comparison, Error, Result, Snapshot, State, StepEstimate};

/// Chooses up to `limit` rows from `offset`, each `step` after the one before.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PageRows {
    pub offset: usize,
    pub limit: usize,
    pub step: usize,
}

impl Default for PageRows {
    fn default() -> Self {
        Self { offset: 0, limit: 100, step: 1 }
    }
}

impl PageRows {
    /// The numbers of the chosen rows, ascending, in a result that has `row_count` rows.
    pub fn among(self, row_count: usize) -> Vec<usize> {
        (self.offset..row_count).step_by(self.step.max(1)).take(self.limit).collect()
    }
}

/// The member `page` of a line. `docs/web.md` describes its fields.
#[derive(Serialize)]
pub(super) struct Page {
    offset: usize,
    /// The number of rows in the whole result.
    row_count: usize,
    // Each of the next three has one entry for each column.
    types: Vec<String>,
    numeric: Vec<bool>,
    estimated: Vec<bool>,
    // The next two are shaped like the page's rows.
    texts: Vec<Vec<String>>,
    truths: Vec<Vec<Option<f64>>>,
    summary: Vec<String>,
}

/// Gives the line of [`super::write_json`] for just these `rows`, with a further member `page`.
pub fn write_page(
    statement: usize,
    snapshot: &Snapshot,
    twin: Option<(&Snapshot, &Comparison)>,
    rows: PageRows,
) -> Result<Vec<u8>> {
    let row_count = snapshot.rows.num_rows();
    let chosen = rows.among(row_count);
    let shown = select(snapshot, &chosen)?;
    let summary = match snapshot.state {
        _ if snapshot.rows.num_columns() == 0 => snapshot.notes.clone(),
        State::Running => vec![status::quality(snapshot)],
        _ => lines(&status::summary(snapshot, twin)),
    };
    let mut page = Page::new(&shown, rows.offset, row_count, summary)?;
    let Some((exact, comparison)) = twin else {
        return line(statement, &shown, None, page);
    };

    let on_page = |cell: &ComparedCell| {
        Some(ComparedCell { row: chosen.binary_search(&cell.row).ok()?, ..*cell })
    };
    let cells: Vec<_> = comparison.cells.iter().filter_map(on_page).collect();
    for cell in &cells {
        page.truths[cell.row][cell.column] = Some(cell.truth);
    }
    let shown_exact = select(exact, &rows.among(exact.rows.num_rows()))?;
    line(statement, &shown, Some((&shown_exact, &Comparison { cells, ..*comparison })), page)
}

/// Gives the line of [`write_page`] for a result that came in parts and has `row_count` rows. The
/// caller has kept the parts, and hands over the rows that were `chosen` from `offset` on.
pub fn write_page_of_parts(
    statement: usize,
    last: &Snapshot,
    row_count: usize,
    offset: usize,
    chosen: RecordBatch,
) -> Result<Vec<u8>> {
    let summary = match last.state {
        State::Running => vec![status::ROWS_SO_FAR.to_owned()],
        _ => lines(&status::summary_of_parts(last, row_count)),
    };
    let shown = with_exact_rows(last, chosen);
    let page = Page::new(&shown, offset, row_count, summary)?;
    line(statement, &shown, None, page)
}

impl Page {
    fn new(
        shown: &Snapshot,
        offset: usize,
        row_count: usize,
        summary: Vec<String>,
    ) -> Result<Self> {
        let fields = shown.rows.schema_ref().fields();
        let len = shown.rows.num_rows();
        let mut texts = vec![Vec::new(); len];
        for column in 0..fields.len() {
            for (row, text) in texts.iter_mut().zip(cell_texts(shown, 0..len, column)?) {
                row.push(text);
            }
        }
        Ok(Self {
            offset,
            row_count,
            types: fields.iter().map(|field| type_name(field.data_type())).collect(),
            numeric: fields.iter().map(|field| field.data_type().is_numeric()).collect(),
            estimated: shown.is_estimated.clone(),
            texts,
            truths: vec![vec![None; fields.len()]; len],
            summary,
        })
    }
}

fn lines(text: &str) -> Vec<String> {
    text.lines().map(str::to_owned).collect()
}

fn line(
    statement: usize,
    shown: &Snapshot,
    twin: Option<(&Snapshot, &Comparison)>,
    page: Page,
) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    write_line(&mut line, statement, shown, twin, Some(page))
        .map_err(|error| Error::Execution(error.to_string()))?;
    Ok(line)
}

/// Gives the snapshot with only these `rows`, and with their bounds and marks.
fn select(snapshot: &Snapshot, rows: &[usize]) -> Result<Snapshot> {
    fn cells<T: Copy>(columns: &[Vec<T>], rows: &[usize]) -> Vec<Vec<T>> {
        columns.iter().map(|cells| rows.iter().map(|&row| cells[row]).collect()).collect()
    }
    let indices = UInt64Array::from_iter_values(rows.iter().map(|&row| row as u64));
    Ok(Snapshot {
        rows: if rows.is_empty() {
            snapshot.rows.slice(0, 0)
        } else {
            take_record_batch(&snapshot.rows, &indices)?
        },
        bounds: snapshot.bounds.as_ref().map(|bounds| cells(bounds, rows)),
        steps: snapshot
            .steps
            .iter()
            .map(|step| StepEstimate { cells: cells(&step.cells, rows), ..*step })
            .collect(),
        undecided: (0..rows.len())
            .filter(|&position| snapshot.undecided.binary_search(&rows[position]).is_ok())
            .collect(),
        group_keys: Vec::new(),
        is_estimated: snapshot.is_estimated.clone(),
        notes: snapshot.notes.clone(),
        ..*snapshot
    })
}
