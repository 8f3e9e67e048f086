//! Joining the pieces of a large result as they come. Fresh memory is slow to get, and so only the result takes any.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::BatchCoalescer;
use arrow::datatypes::{Field, Schema};
use dbo_common::error::Result;
use rayon::prelude::*;

pub(super) struct Gathering {
    columns: Vec<BatchCoalescer>,
    pub len: usize,
    pub bytes: usize,
}

impl Gathering {
    /// For pieces like this one, with about so many `rows` in all.
    pub fn new(piece: &[ArrayRef], rows: usize) -> Self {
        let column = |values: &ArrayRef| {
            BatchCoalescer::new(
                Arc::new(Schema::new([Arc::new(Field::new("", values.data_type().clone(), true))])),
                rows,
            )
        };
        Self { columns: piece.iter().map(column).collect(), len: 0, bytes: 0 }
    }

    pub fn add(&mut self, pieces: &[&[ArrayRef]]) -> Result<()> {
        self.columns.par_iter_mut().enumerate().with_max_len(1).try_for_each(
            |(position, column)| {
                pieces.iter().try_for_each(|piece| {
                    Ok(column.push_batch(RecordBatch::try_new(
                        column.schema(),
                        vec![piece[position].clone()],
                    )?)?)
                })
            },
        )
    }

    /// One piece, unless there were more rows than expected.
    pub fn finish(mut self) -> Result<Vec<Vec<ArrayRef>>> {
        self.columns.par_iter_mut().try_for_each(BatchCoalescer::finish_buffered_batch)?;
        let next = || {
            self.columns
                .iter_mut()
                .map(|column| Some(column.next_completed_batch()?.column(0).clone()))
                .collect()
        };
        Ok(std::iter::from_fn(next).collect())
    }
}
