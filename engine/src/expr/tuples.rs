//! A vector of tuples. A tuple is only a row number for each input: values are read when needed.

use std::ops::Range;

use dbo_storage::Rows;

use crate::kernels::mask;

/// Stands for the row that an outer join did not find.
pub const NO_ROW: u32 = u32::MAX;

#[derive(Clone)]
pub struct Tuples {
    /// The inputs joined so far, each with a row for every tuple.
    parts: Vec<(usize, RowNumbers)>,
}

#[derive(Clone)]
enum RowNumbers {
    Range(Range<u32>),
    List(Vec<u32>),
}

impl Tuples {
    pub fn range(input: usize, rows: Range<u32>) -> Self {
        Self { parts: vec![(input, RowNumbers::Range(rows))] }
    }

    pub fn list(input: usize, rows: Vec<u32>) -> Self {
        Self { parts: vec![(input, RowNumbers::List(rows))] }
    }

    pub fn len(&self) -> usize {
        self.parts[0].1.as_rows().len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn rows(&self, input: usize) -> Rows<'_> {
        let part = self.parts.iter().find(|(joined, _)| *joined == input);
        part.expect("the plan joins an input before it reads it").1.as_rows()
    }

    /// The rows of `input`, as a list.
    pub fn row_list(&self, input: usize) -> Vec<u32> {
        match self.rows(input) {
            Rows::Range(range) => range.collect(),
            Rows::List(list) => list.to_vec(),
        }
    }

    /// The tuples at `positions`, which may repeat.
    pub fn take(&self, positions: &[u32]) -> Self {
        let parts = self.parts.iter().map(|(input, rows)| {
            let taken = match rows {
                RowNumbers::Range(range) => {
                    positions.iter().map(|place| range.start + place).collect()
                }
                RowNumbers::List(list) => mask::gather(list, positions),
            };
            (*input, RowNumbers::List(taken))
        });
        Self { parts: parts.collect() }
    }

    /// The tuples that pass `mask`.
    pub fn keep(self, mask: &[u8]) -> Self {
        let mut positions = Vec::new();
        mask::select(mask, 0, &mut positions);
        if positions.len() == self.len() { self } else { self.take(&positions) }
    }

    /// Extends each tuple by a row of one more input.
    pub fn joined(mut self, input: usize, rows: Vec<u32>) -> Self {
        self.parts.push((input, RowNumbers::List(rows)));
        self
    }
}

impl RowNumbers {
    fn as_rows(&self) -> Rows<'_> {
        match self {
            Self::Range(range) => Rows::Range(range.clone()),
            Self::List(list) => Rows::List(list),
        }
    }
}
