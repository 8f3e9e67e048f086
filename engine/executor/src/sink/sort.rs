//! The one sink for ORDER BY, OFFSET and LIMIT: of rows, of groups and of unions.
//!
//! Under a limit it keeps only the top-N candidates. Rows that outgrow the memory are written to disk in
//! [sorted runs](super::sorted_runs), which are merged at the end.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::batch::{batch_bytes, batch_of, compact, concat_column};
use dbo_kernels::sort::SortKeys;
use rayon::prelude::*;

use super::sorted_runs::SortedRuns;
use crate::memory::{Budget, MIN_OPERATOR_BYTES, Reservation};
use crate::plan::Sort;

/// A snapshot before the last has at most so many rows, so that it costs little however many were found.
pub(crate) const MAX_PREVIEW_ROWS: usize = 1000;
/// Sorting holds each row so many times: as it came, joined to the others, and in its final position.
const COPIES: usize = 3;
/// Beside that, a row has a packed key and a position.
const KEY_BYTES: usize = 32;
/// With fewer rows, waking other threads costs more than copying the columns.
const MIN_PARALLEL_ROWS: usize = 1 << 12;

pub(crate) struct Sorter {
    sort: Sort,
    schema: SchemaRef,
    budget: Budget,
    /// The rows that are in memory.
    batches: Vec<RecordBatch>,
    held_rows: usize,
    reservation: Reservation,
    runs: Option<SortedRuns>,
    /// The first rows of the first run, for previews.
    first_of_runs: Option<RecordBatch>,
    pushed_rows: usize,
    /// The rows that have been handed out or skipped.
    passed_rows: usize,
}

/// What a query could show of the rows that it has found.
pub(crate) struct Preview {
    /// The first of the rows that have not been handed out yet.
    pub rows: RecordBatch,
    /// The number of rows that the result has so far.
    pub found: usize,
    /// Whether later rows could push these out of the result.
    pub is_cut: bool,
}

impl Preview {
    pub fn empty(schema: SchemaRef) -> Self {
        Self { rows: RecordBatch::new_empty(schema), found: 0, is_cut: false }
    }
}

impl Sorter {
    pub fn new(sort: Sort, schema: SchemaRef, budget: &Budget) -> Self {
        Self {
            sort,
            schema,
            budget: budget.clone(),
            batches: Vec::new(),
            held_rows: 0,
            reservation: budget.reservation(),
            runs: None,
            first_of_runs: None,
            pushed_rows: 0,
            passed_rows: 0,
        }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether the limit is reached, so that no further row can be in the result.
    pub fn is_full(&self) -> bool {
        self.passed_rows >= self.sort.candidates()
    }

    /// Takes some rows. With no order, those within the limit come back at once.
    pub fn push(&mut self, rows: RecordBatch, interrupt: Interrupt) -> Result<Option<RecordBatch>> {
        self.pushed_rows += rows.num_rows();
        if self.sort.keys.is_empty() {
            return Ok(self.within_limit(&rows));
        }
        let bytes = self.reservation.bytes() + cost(&rows);
        self.held_rows += rows.num_rows();
        self.batches.push(rows);
        let max_bytes = (self.budget.memory_bytes / 4 * 3).max(MIN_OPERATOR_BYTES);
        if bytes <= max_bytes && self.reservation.try_resize(bytes) {
            return Ok(None);
        }
        if self.keep_top_candidates()?.is_none() {
            self.spill(interrupt)?;
        }
        Ok(None)
    }

    /// Drops the rows that cannot be within the limit, if they are most of those in memory. It then gives
    /// the candidates that are left, in order.
    pub fn keep_top_candidates(&mut self) -> Result<Option<RecordBatch>> {
        if self.held_rows / 2 <= self.sort.candidates() {
            return Ok(None);
        }
        let candidates = compact(&self.take_sorted()?)?;
        self.held_rows = candidates.num_rows();
        self.reservation.resize(cost(&candidates));
        self.batches.push(candidates.clone());
        Ok(Some(candidates))
    }

    /// The next rows in order, after the last were pushed.
    pub fn next(&mut self, interrupt: Interrupt) -> Result<Option<RecordBatch>> {
        if self.held_rows > 0 && self.runs.is_none() {
            let sorted = self.take_sorted()?;
            return Ok(self.within_limit(&sorted));
        } else if self.held_rows > 0 {
            self.spill(interrupt)?;
        }
        while !self.is_full()
            && let Some(runs) = &mut self.runs
            && let Some(rows) = runs.next(interrupt)?
        {
            self.first_of_runs = None;
            if let rows @ Some(_) = self.within_limit(&rows) {
                return Ok(rows);
            }
        }
        Ok(None)
    }

    /// At most so many of the rows that are held back, in order. Once rows are on disk, it shows only a
    /// few of those of the first run.
    pub fn preview(&self, max_rows: usize) -> Result<Preview> {
        let Sort { skip, .. } = self.sort;
        let rows = match &self.first_of_runs {
            _ if max_rows == 0 => RecordBatch::new_empty(self.schema.clone()),
            Some(first) => first.slice(0, max_rows.min(first.num_rows())),
            None => {
                let first =
                    self.first_rows(self.sort.candidates().min(skip.saturating_add(max_rows)))?;
                let skipped = skip.min(first.num_rows());
                first.slice(skipped, first.num_rows() - skipped)
            }
        };
        let found = self.pushed_rows.min(self.sort.candidates()).saturating_sub(skip);
        Ok(Preview { rows, found, is_cut: self.sort.is_cut() })
    }

    /// Counts the next `rows` of the order against the offset and the limit, and gives those between.
    fn within_limit(&mut self, rows: &RecordBatch) -> Option<RecordBatch> {
        let start = self.sort.skip.saturating_sub(self.passed_rows);
        let end = self.sort.candidates().saturating_sub(self.passed_rows).min(rows.num_rows());
        self.passed_rows += rows.num_rows();
        (start < end).then(|| rows.slice(start, end - start))
    }

    fn spill(&mut self, interrupt: Interrupt) -> Result<()> {
        let sorted = self.take_sorted()?;
        let runs = match &mut self.runs {
            Some(runs) => runs,
            none => {
                let first = UInt32Array::from_iter_values(
                    0..sorted.num_rows().min(MAX_PREVIEW_ROWS) as u32,
                );
                self.first_of_runs =
                    Some(compact(&arrow::compute::take_record_batch(&sorted, &first)?)?);
                none.insert(SortedRuns::new(&self.sort.keys, &self.schema, &self.budget)?)
            }
        };
        runs.write(&sorted, interrupt)
    }

    /// Takes the rows out of memory, and gives those that could be within the limit, in order.
    fn take_sorted(&mut self) -> Result<RecordBatch> {
        let sorted = self.first_rows(self.sort.candidates())?;
        self.batches.clear();
        self.held_rows = 0;
        self.reservation.resize(0);
        Ok(sorted)
    }

    /// At most so many of the rows in memory, in order.
    fn first_rows(&self, count: usize) -> Result<RecordBatch> {
        if self.held_rows == 0 {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        }
        let whole = |column| concat_column(&self.schema, &self.batches, column);
        let keys = self.sort.keys.iter().map(|&(column, options)| Ok((whole(column)?, options)));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let positions = UInt32Array::from(SortKeys::first_positions(&keys, self.held_rows, count)?);
        let sorted = |column: usize| match self.sort.keys.iter().position(|&(key, _)| key == column)
        {
            Some(key) => take(&keys[key].0, &positions, None),
            None => take(&whole(column)?, &positions, None),
        };
        let width = self.schema.fields().len();
        let per_task = if self.held_rows < MIN_PARALLEL_ROWS { width } else { 1 };
        let columns = (0..width).into_par_iter().with_min_len(per_task).map(sorted);
        Ok(batch_of(&self.schema, columns.collect::<Result<_, _>>()?, positions.len())?)
    }
}

/// The memory that it takes to sort these rows.
fn cost(rows: &RecordBatch) -> usize {
    COPIES * batch_bytes(rows) + KEY_BYTES * rows.num_rows()
}
