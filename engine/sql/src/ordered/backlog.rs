//! A queue of values that wait for a later piece of their vector.

use std::collections::VecDeque;

use arrow::array::{Array, ArrayRef, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::DataType;
use dbo_common::error::Result;
use dbo_storage::value_bytes;

/// Values go in at the back and come out at the front, in arrays of any lengths.
pub struct Backlog {
    data_type: DataType,
    arrays: VecDeque<ArrayRef>,
    len: usize,
    /// The size of the values. Their buffers are no measure of it, as they may be a whole dictionary.
    bytes: usize,
}

impl Backlog {
    pub fn new(data_type: DataType) -> Self {
        Self { data_type, arrays: VecDeque::new(), len: 0, bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, values: ArrayRef) {
        if !values.is_empty() {
            self.len += values.len();
            self.bytes += value_bytes(&values, 0..values.len());
            self.arrays.push_back(values);
        }
    }

    /// Takes out the first `count` values, or all if there are fewer.
    pub fn pop(&mut self, count: usize) -> Result<ArrayRef> {
        let arrays = self.pop_arrays(count);
        if arrays.is_empty() {
            return Ok(new_empty_array(&self.data_type));
        }
        Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    /// Forgets all but the last `count` values.
    pub fn keep_last(&mut self, count: usize) {
        self.pop_arrays(self.len.saturating_sub(count));
    }

    fn pop_arrays(&mut self, mut count: usize) -> Vec<ArrayRef> {
        let mut popped = Vec::new();
        self.len = self.len.saturating_sub(count);
        while let Some(first) = self.arrays.pop_front_if(|first| first.len() <= count) {
            count -= first.len();
            popped.push(first);
        }
        if let Some(first) = self.arrays.front_mut().filter(|_| count > 0) {
            popped.push(first.slice(0, count));
            *first = first.slice(count, first.len() - count);
        }
        self.bytes -= popped.iter().map(|own| value_bytes(own, 0..own.len())).sum::<usize>();
        popped
    }
}

/// LAG, LEAD, `prev` or `next` on one vector that comes piece by piece.
pub struct Shift {
    /// How many rows back each value is taken from. It is negative for a later row.
    distance: i64,
    /// The rows of the pieces so far.
    rows: usize,
    /// Looking back, the last values. Looking ahead, the defaults of the last rows.
    waiting: Backlog,
}

impl Shift {
    pub fn new(distance: i64, data_type: DataType) -> Self {
        Self { distance, rows: 0, waiting: Backlog::new(data_type) }
    }

    pub fn bytes(&self) -> usize {
        self.waiting.bytes()
    }

    /// Gives the results that this piece settles. A row whose source lies outside the vector gets
    /// its own value in `defaults`.
    pub fn push(
        &mut self,
        values: ArrayRef,
        defaults: ArrayRef,
        is_last: bool,
    ) -> Result<ArrayRef> {
        let reach = usize::try_from(self.distance.unsigned_abs()).unwrap_or(usize::MAX);
        // So many rows of this piece are among the first `reach` of the vector.
        let early = reach.saturating_sub(self.rows).min(values.len());
        let later = values.len() - early;
        self.rows += values.len();
        if self.distance >= 0 {
            self.waiting.push(values);
            return Ok(concat(&[&defaults.slice(0, early), &self.waiting.pop(later)?])?);
        }
        self.waiting.push(defaults);
        self.waiting.keep_last(reach);
        let found = values.slice(early, later);
        Ok(if is_last { concat(&[&found, &self.waiting.pop(usize::MAX)?])? } else { found })
    }
}
