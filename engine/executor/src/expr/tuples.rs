//! A vector of tuples. A tuple is only a row number for each input: values are read when needed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, UInt32Array};
use arrow::compute::{concat, take};
use dbo_common::error::Result;
use dbo_kernels::compact::compact;
use dbo_kernels::mask;
use dbo_storage::{Rows, value_bytes};

use super::{Inputs, split};

/// Stands for the row that an outer join did not find.
pub const NO_ROW: u32 = u32::MAX;

/// A vector of tuples, stored as the row numbers of each input that has been joined.
#[derive(Clone)]
pub struct Tuples {
    /// The inputs joined so far, each with a row for every tuple.
    parts: Vec<(usize, RowNumbers)>,
    /// The columns of those inputs that are not stored.
    computed: Vec<(usize, Arc<[ArrayRef]>)>,
}

#[derive(Clone)]
enum RowNumbers {
    Range(Range<u32>),
    /// Rows of a scan, and those that it will read next.
    Scanned(Range<u32>, Range<u32>),
    List(Vec<u32>),
}

impl Tuples {
    pub fn range(input: usize, rows: Range<u32>) -> Self {
        Self { parts: vec![(input, RowNumbers::Range(rows))], computed: Vec::new() }
    }

    /// Consecutive rows of a scan that will read the `upcoming` ones next.
    pub fn scanned(input: usize, rows: Range<u32>, upcoming: Range<u32>) -> Self {
        Self { parts: vec![(input, RowNumbers::Scanned(rows, upcoming))], computed: Vec::new() }
    }

    /// The rows of `input` that its scan will read after these tuples, if that is known.
    pub fn upcoming(&self, input: usize) -> Option<Range<u32>> {
        match self.parts.first()? {
            (own, RowNumbers::Scanned(_, upcoming)) if *own == input => Some(upcoming.clone()),
            _ => None,
        }
    }

    pub fn list(input: usize, rows: Vec<u32>) -> Self {
        Self { parts: vec![(input, RowNumbers::List(rows))], computed: Vec::new() }
    }

    /// Concatenates pieces that came through the same joins. It gives `None` if there are no
    /// pieces.
    pub fn concat(mut pieces: Vec<Self>) -> Option<Self> {
        if pieces.len() < 2 {
            return pieces.pop();
        }
        let len: usize = pieces.iter().map(Self::len).sum();
        let parts = pieces[0].inputs().map(|input| {
            let mut all = Vec::with_capacity(len);
            pieces.iter().for_each(|piece| match piece.rows(input) {
                Rows::Range(range) => all.extend(range),
                Rows::List(list) => all.extend_from_slice(list),
            });
            (input, RowNumbers::List(all))
        });
        let mut all = Self { parts: parts.collect(), computed: pieces[0].computed.clone() };
        if pieces.iter().any(|piece| !piece.has_computed_columns_of(&all)) {
            all.gather_computed(&pieces);
        }
        Some(all)
    }

    /// The same tuples with a copy of just their own computed values, so that they keep no others
    /// alive.
    pub fn detached(&self) -> Self {
        let mut own = self.clone();
        own.gather_computed(std::slice::from_ref(self));
        own
    }

    /// Gives each tuple a row of its own in each computed input. The tuples are those of `pieces`.
    fn gather_computed(&mut self, pieces: &[Self]) {
        let len = self.len() as u32;
        for (input, columns) in &mut self.computed {
            let rows = pieces.iter().map(|piece| UInt32Array::from(piece.row_list(*input)));
            let rows: Vec<_> = rows.collect();
            let column = |position: usize| {
                let parts = pieces.iter().zip(&rows).map(|(piece, rows)| {
                    let values = take(piece.computed_column(*input, position), rows, None);
                    compact(&values.expect("the rows are within their input"))
                });
                let parts: Vec<_> = parts.collect();
                concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())
                    .expect("an input has the same types in every piece")
            };
            *columns = (0..columns.len()).map(column).collect();
            for (_, rows) in self.parts.iter_mut().filter(|(joined, _)| joined == input) {
                *rows = RowNumbers::Range(0..len);
            }
        }
    }

    /// About the bytes of memory that the tuples keep alive.
    pub fn bytes(&self) -> usize {
        let columns = self.computed.iter().flat_map(|(_, columns)| columns.iter());
        let values: usize = columns.map(|values| value_bytes(values, 0..values.len())).sum();
        self.len() * self.parts.len() * size_of::<u32>() + values
    }

    /// The last tuple alone.
    pub fn last(&self) -> Self {
        self.take(&[self.len() as u32 - 1])
    }

    /// The same tuples, at most `len` at a time.
    pub fn chunks(&self, len: usize) -> impl Iterator<Item = Self> {
        split(0..self.len() as u32, len as u32).map(|positions| self.slice(positions))
    }

    pub fn slice(&self, Range { start, end }: Range<u32>) -> Self {
        let parts = self.parts.iter().map(|(input, rows)| {
            let rows = match rows {
                RowNumbers::Range(range) | RowNumbers::Scanned(range, _) => {
                    RowNumbers::Range(range.start + start..range.start + end)
                }
                RowNumbers::List(list) => {
                    RowNumbers::List(list[start as usize..end as usize].to_vec())
                }
            };
            (*input, rows)
        });
        Self { parts: parts.collect(), computed: self.computed.clone() }
    }

    /// The inputs of which each tuple has a row. The tags that outer joins add, which are numbered
    /// from [`Inputs::MAX_LEN`], are left out.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().map(|&(input, _)| input).filter(|&input| input < Inputs::MAX_LEN)
    }

    /// Each computed input, with its columns.
    pub fn computed_inputs(&self) -> impl Iterator<Item = (usize, &[ArrayRef])> {
        self.computed.iter().map(|(input, columns)| (*input, &**columns))
    }

    /// Whether the rows of both refer to the same computed values, so that concatenating them
    /// copies none.
    pub fn has_computed_columns_of(&self, other: &Self) -> bool {
        self.computed
            .iter()
            .zip(&other.computed)
            .all(|((_, own), (_, other))| Arc::ptr_eq(own, other))
    }

    /// The columns of all the computed inputs, with a value for each tuple.
    pub fn computed_values(&self) -> Result<Vec<ArrayRef>> {
        let mut values = Vec::new();
        for (input, columns) in self.computed_inputs() {
            let rows = UInt32Array::from(self.row_list(input));
            for column in columns {
                values.push(take(column, &rows, None)?);
            }
        }
        Ok(values)
    }

    /// Makes NULL each computed column that is not `wanted`, by its input and position, so that it
    /// is not spilled.
    pub fn retaining(mut self, wanted: &[(usize, usize)]) -> Self {
        for (input, columns) in &mut self.computed {
            let retain = |(position, values): (usize, &ArrayRef)| match wanted
                .contains(&(*input, position))
            {
                true => values.clone(),
                false => Arc::new(NullArray::new(values.len())) as ArrayRef,
            };
            *columns = columns.iter().enumerate().map(retain).collect();
        }
        self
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
        self.rows(input).to_vec()
    }

    /// The tuples at `positions`, which may repeat.
    pub fn take(&self, positions: &[u32]) -> Self {
        let parts = self.parts.iter().map(|(input, rows)| {
            let taken = match rows {
                RowNumbers::Range(range) | RowNumbers::Scanned(range, _) => {
                    positions.iter().map(|position| range.start + position).collect()
                }
                RowNumbers::List(list) => mask::gather(list, positions),
            };
            (*input, RowNumbers::List(taken))
        });
        Self { parts: parts.collect(), computed: self.computed.clone() }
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

    /// Extends each tuple by its own row of a computed input.
    pub fn extended(mut self, input: usize, columns: Vec<ArrayRef>) -> Self {
        self.parts.push((input, RowNumbers::Range(0..self.len() as u32)));
        self.with_columns(input, columns)
    }

    /// Gives a computed input the values to which its rows refer.
    pub fn with_columns(mut self, input: usize, columns: Vec<ArrayRef>) -> Self {
        self.computed.push((input, columns.into()));
        self
    }

    pub fn computed_column(&self, input: usize, position: usize) -> &ArrayRef {
        let columns = self.computed.iter().find(|(computed, _)| *computed == input);
        &columns.expect("the plan computes an input before it reads it").1[position]
    }
}

impl RowNumbers {
    fn as_rows(&self) -> Rows<'_> {
        match self {
            Self::Range(range) | Self::Scanned(range, _) => Rows::Range(range.clone()),
            Self::List(list) => Rows::List(list),
        }
    }
}
