//! Helpers for a result that came in parts.
//!
//! Parts begin only once rows are final. So every row of such a result is exact, those of its last
//! snapshot too, and a stop can only leave rows out.

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use dbo_kernels::compact::compact;

use crate::{Snapshot, State};

/// Makes a part of some `rows` of a result, given its `last` snapshot.
pub fn as_part(last: &Snapshot, rows: RecordBatch) -> Snapshot {
    Snapshot { state: State::Exact, bounds: None, rows, ..last.clone() }
}

/// Gives the `last` snapshot of a result that came in parts, with other `rows` of that result, such
/// as a page.
pub fn with_exact_rows(last: &Snapshot, rows: RecordBatch) -> Snapshot {
    let is_exact = last.state == State::Exact;
    Snapshot {
        // An incomplete result marks no column, lest its exact values be shown as estimates.
        is_estimated: last
            .is_estimated
            .iter()
            .map(|&is_estimated| is_estimated && is_exact)
            .collect(),
        bounds: (!is_exact).then(|| vec![vec![None; rows.num_rows()]; rows.num_columns()]),
        steps: Vec::new(),
        undecided: Vec::new(),
        group_keys: Vec::new(),
        notes: last.notes.clone(),
        rows,
        ..*last
    }
}

/// Copies values out of the larger buffers that they share with other rows, so that keeping or
/// storing these `rows` costs only their own size.
pub fn compacted(rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new(rows.schema(), rows.columns().iter().map(compact).collect())
}
