//! Setting an estimate beside the exact answer.

use arrow::array::Array;
use dbo_common::error::Result;
use dbo_executor::snapshot::Snapshot;

use super::pairing::{Identities, is_close, pairs};

/// How one snapshot compares with the exact answer.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// Each estimated cell whose row is in the exact answer too.
    pub cells: Vec<ComparedCell>,
    /// The number of rows that are only in the exact answer.
    pub missing_rows: usize,
    /// The number of rows that are only in the snapshot.
    pub extra_rows: usize,
}

/// One estimated cell beside its exact value.
#[derive(Clone, Copy, Debug)]
pub struct ComparedCell {
    /// The cell's row in the snapshot.
    pub row: usize,
    pub column: usize,
    /// The matching row in the exact answer.
    pub exact_row: usize,
    pub estimate: f64,
    pub truth: f64,
    /// Whether the bounds hold the truth or, in an exact snapshot, whether the value is the truth.
    /// It is `None` if the cell has no bounds.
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
    /// Rows are matched by their group keys, if both snapshots have those, and by the columns that
    /// are not estimated. Rows that are alike in these are matched in order. An exact snapshot's
    /// rows match only if all their cells do.
    pub fn new(snapshot: &Snapshot, exact: &Snapshot) -> Result<Self> {
        let keys = snapshot.group_keys.len().min(exact.group_keys.len());
        let identities = |side: &Snapshot| {
            Identities::like(snapshot, side.rows.columns(), &side.group_keys[..keys], &[])
        };
        let pairs = pairs(&identities(snapshot)?, &identities(exact)?);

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
                let holds = match &snapshot.bounds {
                    None => Some(is_close(estimate, truth)),
                    // A cell that is known already may differ from the twin's by rounding.
                    Some(bounds) => bounds[column][row].map(|bounds| {
                        bounds.contains(truth)
                            || is_close(bounds.low, truth) && is_close(bounds.high, truth)
                    }),
                };
                cells.push(ComparedCell { row, column, exact_row, estimate, truth, holds });
            }
        }
        let missing_rows = exact.rows.num_rows() - pairs.len();
        let extra_rows = snapshot.rows.num_rows() - pairs.len();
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
