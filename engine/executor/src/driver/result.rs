//! The rows of a result that wait to be handed out.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::{Field, Schema, SchemaRef};
use dbo_common::error::{Error, Result};
use dbo_kernels::batch::{batch_bytes, batch_of, concat_columns};
use rayon::prelude::*;

use super::Delivery;
use crate::memory::{Budget, MIN_OPERATOR_BYTES, Reservation};
use crate::sink::MAX_PREVIEW_ROWS;

/// A result that comes in parts is handed out whenever this much of it is waiting.
const PART_BYTES: usize = 4 << 20;
/// So many rows tell how many there will be, within this factor.
const MIN_COALESCED_ROWS: usize = 1 << 18;
const ROOM_FOR_MORE: f64 = 1.25;

pub(super) struct ResultBuffer {
    /// For a large result that is wanted whole, each column is copied into place as it comes. Fresh memory
    /// is slow to get, and this way only the result takes any.
    coalescers: Vec<BatchCoalescer>,
    /// The rows that come after those of the coalescers.
    batches: Vec<RecordBatch>,
    rows: usize,
    reservation: Reservation,
    max_bytes: usize,
    taken_rows: usize,
    /// The first rows of the whole result, for running snapshots.
    first_batches: Vec<RecordBatch>,
}

impl ResultBuffer {
    pub fn new(budget: &Budget) -> Self {
        Self {
            coalescers: Vec::new(),
            batches: Vec::new(),
            rows: 0,
            reservation: budget.reservation(),
            // Joining the batches copies them.
            max_bytes: (budget.memory_bytes / 2).max(MIN_OPERATOR_BYTES),
            taken_rows: 0,
            first_batches: Vec::new(),
        }
    }

    /// The rows that have been handed out.
    pub fn taken_rows(&self) -> usize {
        self.taken_rows
    }

    pub fn fills_a_part(&self) -> bool {
        self.reservation.bytes() >= PART_BYTES
    }

    /// Adds the rows that a query has given at this `progress`.
    pub fn push(
        &mut self,
        batches: Vec<RecordBatch>,
        progress: f64,
        delivery: Delivery,
    ) -> Result<()> {
        let mut bytes = self.reservation.bytes();
        for batch in batches.into_iter().filter(|batch| batch.num_rows() > 0) {
            let missing = MAX_PREVIEW_ROWS.saturating_sub(self.taken_rows + self.rows);
            if missing > 0 && bytes < PART_BYTES && self.taken_rows == 0 {
                self.first_batches.push(batch.slice(0, missing.min(batch.num_rows())));
            }
            bytes += batch_bytes(&batch);
            self.rows += batch.num_rows();
            self.batches.push(batch);
        }
        self.reservation.resize(bytes);
        match delivery {
            Delivery::Parts => Ok(()),
            Delivery::Whole if bytes <= self.max_bytes => self.coalesce(progress),
            Delivery::Whole => Err(Error::OutOfMemory(
                "its result is too large to hold; it can be read in batches, or written with COPY"
                    .into(),
            )),
        }
    }

    fn coalesce(&mut self, progress: f64) -> Result<()> {
        let Some(first) = self.batches.first().filter(|first| first.num_columns() > 0) else {
            return Ok(());
        };
        if self.coalescers.is_empty() {
            if self.rows < MIN_COALESCED_ROWS || progress <= 0.0 || progress >= 0.5 {
                return Ok(());
            }
            let expected = (self.rows as f64 / progress * ROOM_FOR_MORE) as usize;
            let affordable = 2 * self.max_bytes / size_of::<u128>() / first.num_columns();
            let coalescer = |values: &ArrayRef| {
                let schema = Schema::new(vec![Field::new("", values.data_type().clone(), true)]);
                BatchCoalescer::new(Arc::new(schema), expected.min(affordable))
            };
            self.coalescers = first.columns().iter().map(coalescer).collect();
        }
        let batches = std::mem::take(&mut self.batches);
        let columns = self.coalescers.par_iter_mut().enumerate().with_max_len(1);
        columns.try_for_each(|(position, column)| {
            batches.iter().try_for_each(|batch| {
                let values = vec![batch.column(position).clone()];
                Ok(column.push_batch(RecordBatch::try_new(column.schema(), values)?)?)
            })
        })
    }

    /// The first rows of the result, followed by those that a task has `held_back`.
    pub fn first_rows(&self, held_back: &RecordBatch) -> Result<RecordBatch> {
        let batches: Vec<_> = self.first_batches.iter().chain([held_back]).cloned().collect();
        Ok(concat_columns(held_back.schema_ref(), &batches)?)
    }

    /// Hands out all the rows that are waiting.
    pub fn take(&mut self, schema: &SchemaRef) -> Result<RecordBatch> {
        let mut coalescers = std::mem::take(&mut self.coalescers);
        coalescers.par_iter_mut().try_for_each(BatchCoalescer::finish_buffered_batch)?;
        let mut batches = Vec::new();
        while coalescers.first().is_some_and(BatchCoalescer::has_completed_batch) {
            let completed = coalescers.iter_mut().filter_map(BatchCoalescer::next_completed_batch);
            let columns: Vec<_> = completed.map(|column| column.column(0).clone()).collect();
            let len = columns[0].len();
            batches.push(batch_of(schema, columns, len)?);
        }
        batches.append(&mut self.batches);
        self.taken_rows += std::mem::take(&mut self.rows);
        self.reservation.resize(0);
        Ok(concat_columns(schema, &batches)?)
    }
}
