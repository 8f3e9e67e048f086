//! Setting an estimate beside the exact answer.

use arrow::array::Array;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashMap;

use crate::error::Result;
use crate::snapshot::Snapshot;

/// Sums of doubles differ by about this share when they are added in another order.
const ROUNDING: f64 = 1e-9;

/// How one snapshot stands to the exact answer.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// Each estimated cell whose row is in the exact answer too.
    pub cells: Vec<ComparedCell>,
    /// Rows of the exact answer that the snapshot lacks, and the other way round.
    pub missing_rows: usize,
    pub extra_rows: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct ComparedCell {
    /// Its place in the snapshot.
    pub row: usize,
    pub column: usize,
    /// Its row in the exact answer.
    pub exact_row: usize,
    pub estimate: f64,
    pub truth: f64,
    /// Whether its bounds hold the truth, or in an exact snapshot whether it is the truth. `None`
    /// if it has no bounds.
    pub holds: Option<bool>,
}

impl ComparedCell {
    /// The true error, as a share of the truth.
    pub fn relative_error(&self) -> f64 {
        if self.estimate == self.truth {
            0.0
        } else {
            (self.estimate - self.truth) / self.truth.abs()
        }
    }
}

impl Comparison {
    /// Rows are matched by the columns that are not estimated, and in order where those are equal.
    pub fn new(snapshot: &Snapshot, exact: &Snapshot) -> Result<Self> {
        let mut unmatched: HashMap<Vec<u8>, Vec<usize>> = HashMap::new();
        for (row, key) in keys(exact, &snapshot.is_estimated)?.into_iter().enumerate().rev() {
            unmatched.entry(key).or_default().push(row);
        }
        let own_keys = keys(snapshot, &snapshot.is_estimated)?;
        let pairs = own_keys
            .iter()
            .enumerate()
            .filter_map(|(row, key)| Some((row, unmatched.get_mut(key)?.pop()?)));
        let pairs: Vec<(usize, usize)> = pairs.collect();

        let mut cells = Vec::new();
        for column in snapshot.estimated_columns() {
            let Some((estimates, truths)) = snapshot.numbers(column).zip(exact.numbers(column))
            else {
                continue;
            };
            for &(row, exact_row) in
                pairs.iter().filter(|(a, b)| estimates.is_valid(*a) && truths.is_valid(*b))
            {
                let (estimate, truth) = (estimates.value(row), truths.value(exact_row));
                let is_equal = estimate.total_cmp(&truth).is_eq()
                    || (estimate - truth).abs() <= ROUNDING * truth.abs();
                let holds = match &snapshot.bounds {
                    None => Some(is_equal),
                    Some(bounds) => bounds[column][row].map(|bounds| bounds.contains(truth)),
                };
                cells.push(ComparedCell { row, column, exact_row, estimate, truth, holds });
            }
        }
        let (missing_rows, extra_rows) =
            (exact.rows.num_rows() - pairs.len(), own_keys.len() - pairs.len());
        Ok(Self { cells, missing_rows, extra_rows })
    }

    /// How many cells have bounds that hold, and how many have bounds.
    pub fn coverage(&self) -> (usize, usize) {
        let verdicts = self.cells.iter().filter_map(|cell| cell.holds);
        (verdicts.clone().filter(|&holds| holds).count(), verdicts.count())
    }

    /// The largest true error of any cell, as a share of its truth.
    pub fn worst_error(&self) -> Option<f64> {
        self.cells.iter().map(|cell| cell.relative_error().abs()).reduce(f64::max)
    }
}

fn keys(snapshot: &Snapshot, is_estimated: &[bool]) -> Result<Vec<Vec<u8>>> {
    let columns = snapshot
        .rows
        .columns()
        .iter()
        .zip(is_estimated)
        .filter(|(_, is_estimated)| !**is_estimated);
    let columns: Vec<_> = columns.map(|(column, _)| column.clone()).collect();
    if columns.is_empty() {
        return Ok(vec![Vec::new(); snapshot.rows.num_rows()]);
    }
    let converter = RowConverter::new(
        columns.iter().map(|column| SortField::new(column.data_type().clone())).collect(),
    )?;
    Ok(converter.convert_columns(&columns)?.iter().map(|row| row.data().to_vec()).collect())
}
