//! The JSON line of some rows of a snapshot, with all that is needed to draw them.

use arrow::array::UInt64Array;
use arrow::compute::take_record_batch;
use dbo_storage::type_name;
use serde::{Deserialize, Serialize};

use super::json::write_line;
use crate::display::{cell_texts, status};
use crate::{ComparedCell, Comparison, Error, Result, Snapshot, State, StepEstimate};

/// Up to `limit` rows from `offset`, each `step` after the one before.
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

#[derive(Serialize)]
pub(super) struct Page {
    offset: usize,
    /// Those of the whole snapshot.
    row_count: usize,
    /// These three are for each column.
    types: Vec<String>,
    numeric: Vec<bool>,
    estimated: Vec<bool>,
    /// These two are shaped like the rows.
    texts: Vec<Vec<String>>,
    truths: Vec<Vec<Option<f64>>>,
    summary: Vec<String>,
}

impl PageRows {
    fn among(self, snapshot: &Snapshot) -> Vec<usize> {
        (self.offset..snapshot.rows.num_rows()).step_by(self.step.max(1)).take(self.limit).collect()
    }
}

fn part(snapshot: &Snapshot, rows: &[usize]) -> Result<Snapshot> {
    fn pick<T: Copy>(columns: &[Vec<T>], rows: &[usize]) -> Vec<Vec<T>> {
        columns.iter().map(|cells| rows.iter().map(|&row| cells[row]).collect()).collect()
    }
    let places = UInt64Array::from_iter_values(rows.iter().map(|&row| row as u64));
    Ok(Snapshot {
        rows: if rows.is_empty() {
            snapshot.rows.slice(0, 0)
        } else {
            take_record_batch(&snapshot.rows, &places)?
        },
        bounds: snapshot.bounds.as_ref().map(|bounds| pick(bounds, rows)),
        steps: snapshot
            .steps
            .iter()
            .map(|step| StepEstimate { cells: pick(&step.cells, rows), ..*step })
            .collect(),
        undecided: (0..rows.len())
            .filter(|&place| snapshot.undecided.binary_search(&rows[place]).is_ok())
            .collect(),
        group_keys: Vec::new(),
        is_estimated: snapshot.is_estimated.clone(),
        notes: snapshot.notes.clone(),
        ..*snapshot
    })
}

/// What [`super::write_json`] writes of just these `rows`, and a further member `page`.
pub fn write_page(
    statement: usize,
    snapshot: &Snapshot,
    twin: Option<(&Snapshot, &Comparison)>,
    rows: PageRows,
) -> Result<Vec<u8>> {
    let (picked, fields) = (rows.among(snapshot), snapshot.rows.schema_ref().fields());
    let (shown, mut texts) = (part(snapshot, &picked)?, vec![Vec::new(); picked.len()]);
    for column in 0..fields.len() {
        texts
            .iter_mut()
            .zip(cell_texts(&shown, 0..picked.len(), column)?)
            .for_each(|(row, text)| row.push(text));
    }
    let mut truths = vec![vec![None; fields.len()]; picked.len()];
    let shown_twin = twin.map(|(exact, comparison)| {
        let cells = comparison.cells.iter().filter_map(|cell| {
            Some(ComparedCell { row: picked.binary_search(&cell.row).ok()?, ..*cell })
        });
        let cells: Vec<_> =
            cells.inspect(|cell| truths[cell.row][cell.column] = Some(cell.truth)).collect();
        Ok::<_, Error>((part(exact, &rows.among(exact))?, Comparison { cells, ..*comparison }))
    });
    let shown_twin = shown_twin.transpose()?;
    let page = Page {
        offset: rows.offset,
        row_count: snapshot.rows.num_rows(),
        types: fields.iter().map(|field| type_name(field.data_type())).collect(),
        numeric: fields.iter().map(|field| field.data_type().is_numeric()).collect(),
        estimated: snapshot.is_estimated.clone(),
        summary: match snapshot.state {
            _ if fields.is_empty() => snapshot.notes.clone(),
            State::Running => vec![status::quality(snapshot)],
            _ => status::summary(snapshot, twin).lines().map(str::to_owned).collect(),
        },
        texts,
        truths,
    };
    let (mut line, twin) =
        (Vec::new(), shown_twin.as_ref().map(|(exact, comparison)| (exact, comparison)));
    write_line(&mut line, statement, &shown, twin, Some(page))
        .map_err(|error| Error::Execution(error.to_string()))?;
    Ok(line)
}
