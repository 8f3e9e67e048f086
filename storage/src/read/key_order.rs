//! The rows of a table in the order of one column. An index lists them so, and load order does for
//! a column that was loaded sorted.

use std::ops::Range;
use std::sync::Arc;

use super::{Column, Deletions, Packed, Rows, Zoning};
use crate::error::Result;
use crate::file::MappedFile;

/// The rows of one segment by key, and then in load order. NULLs are left out.
#[derive(Clone)]
pub(crate) struct Listing {
    pub rows: Range<u32>,
    pub order: Order,
    /// The file that is named if a position turns out to be wrong.
    pub file: Arc<MappedFile>,
}

#[derive(Clone)]
pub(crate) enum Order {
    Stored(Arc<Packed>),
    Loaded(Arc<Zoning>),
}

/// Finds the rows whose words in one column lie in a range.
#[derive(Clone)]
pub struct KeyOrder {
    pub(crate) listings: Vec<Listing>,
    pub(crate) column: Arc<Column>,
    pub(crate) deletions: Option<Arc<Deletions>>,
}

impl KeyOrder {
    /// Whether [`Self::rows_between`] gives its rows by key, and those of one key by `rowid`.
    pub fn is_one_list(&self) -> bool {
        self.listings.len() == 1
    }

    /// Ascending keys that cut each segment into ranges of at most `rows` rows, unless a single key
    /// has more.
    pub fn splitters(&self, rows: usize) -> Result<Vec<i64>> {
        let keys = self.listings.iter().map(|listing| {
            listing.keys_at((0..listing.len()).step_by(rows).skip(1).collect(), &self.column)
        });
        let mut keys = keys.collect::<Result<Vec<_>>>()?.concat();
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    /// Whether some key could have more than this many `rows` in one segment.
    pub fn could_tie(&self, rows: usize) -> Result<bool> {
        for listing in &self.listings {
            let positions = (0..listing.len()).step_by(rows / 2).collect();
            if !listing.keys_at(positions, &self.column)?.is_sorted_by(|a, b| a < b) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The number of rows whose keys are at least `low` and below `high`, deleted ones included.
    pub fn count_between(&self, low: Option<i64>, high: Option<i64>) -> Result<usize> {
        let count = |listing: &Listing| Ok(listing.span(low, high, &self.column)?.len());
        self.listings.iter().map(count).sum()
    }

    /// The rows whose keys are at least `low` and below `high`. The rows of each segment come by
    /// key, and then in load order.
    pub fn rows_between(&self, low: Option<i64>, high: Option<i64>) -> Result<Vec<u32>> {
        let mut rows = Vec::new();
        for listing in &self.listings {
            let mut own: Vec<u32> = listing.span(low, high, &self.column)?.collect();
            listing.to_rows(&mut own)?;
            if rows.is_empty() { rows = own } else { rows.append(&mut own) }
        }
        if let Some(deletions) = &self.deletions {
            rows.retain(|&row| !deletions.contains(row));
        }
        Ok(rows)
    }
}

impl Listing {
    pub fn len(&self) -> u32 {
        match &self.order {
            Order::Stored(rows) => rows.len() as u32,
            Order::Loaded(_) => self.rows.len() as u32,
        }
    }

    /// Checks that `numbers` are below `end`. They were read from a file, and so cannot be trusted
    /// as indexes into a buffer.
    #[inline]
    pub fn check_below(&self, numbers: &[u32], end: u32) -> Result<()> {
        match numbers.iter().fold(false, |is_past, &number| is_past | (number >= end)) {
            true => Err(self.file.inconsistency()),
            false => Ok(()),
        }
    }

    /// Replaces positions in the list by the numbers of their rows in the table.
    pub fn to_rows(&self, numbers: &mut [u32]) -> Result<()> {
        self.check_below(numbers, self.len())?;
        match &self.order {
            Order::Loaded(zoning) => zoning.to_rows(numbers),
            Order::Stored(rows) => {
                let rows = rows.read_vec(&Rows::List(numbers), 0)?;
                numbers.iter_mut().zip(rows).for_each(|(number, row)| *number = row as u32);
                self.check_below(numbers, self.rows.len() as u32)?;
            }
        }
        numbers.iter_mut().for_each(|row| *row += self.rows.start);
        Ok(())
    }

    /// The words of `column` at these `positions` in the list.
    pub fn keys_at(&self, mut positions: Vec<u32>, column: &Column) -> Result<Vec<i64>> {
        let mut keys = vec![0; positions.len()];
        self.to_rows(&mut positions)?;
        column.read_words(&Rows::List(&positions), &mut keys)?;
        Ok(keys)
    }

    /// The positions of the keys that are at least `low` and below `high`.
    fn span(&self, low: Option<i64>, high: Option<i64>, column: &Column) -> Result<Range<u32>> {
        let first = low.map_or(Ok(0), |key| self.lower_bound(key, column))?;
        Ok(first..high.map_or(Ok(self.len()), |key| self.lower_bound(key, column))?)
    }

    /// The first position whose key is not below `key`.
    fn lower_bound(&self, key: i64, column: &Column) -> Result<u32> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.keys_at(vec![middle], column)?[0] < key {
                low = middle + 1
            } else {
                high = middle
            }
        }
        Ok(low)
    }
}
