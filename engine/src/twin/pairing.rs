//! Finding the rows of one answer in another.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, NullArray};
use arrow::compute::cast;
use arrow::datatypes::Float64Type;
use arrow::row::{RowConverter, Rows, SortField};
use dbo_common::error::Result;
use dbo_executor::snapshot::{Snapshot, State};
use dbo_kernels::canonical::canonical;
use dbo_kernels::doubles;

/// Sums of doubles differ by about this share when they are added in another order.
const ROUNDING: f64 = 1e-9;
/// Doubles that differ only in this many low bits are within [`ROUNDING`] of one another.
const ROUNDED_BITS: u32 = 20;

/// Whether two doubles are the same but for rounding.
pub(super) fn is_close(a: f64, b: f64) -> bool {
    a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= ROUNDING * b.abs()
}

/// The values by which the rows of an answer are matched with those of another.
pub(super) struct Identities {
    /// The values that must be equal.
    strict: Rows,
    /// The doubles that need only be close.
    rough: Vec<Float64Array>,
    /// The `rough` values without their last bits, by which a close row is looked up.
    rounded: Rows,
}

impl Identities {
    /// Identifies `len` rows. Their `keys` must be equal, but floats among the `computed` columns
    /// may differ by rounding.
    pub fn new(len: usize, keys: &[ArrayRef], computed: &[ArrayRef]) -> Result<Self> {
        let mut strict = Vec::new();
        let mut rough = Vec::new();
        for (position, values) in keys.iter().chain(computed).enumerate() {
            let values = canonical(values);
            let is_rough = position >= keys.len() && values.data_type().is_floating();
            match is_rough.then(|| doubles(&values)).flatten() {
                Some(floats) => rough.push(floats),
                None => strict.push(values),
            }
        }
        let rounded = rough.iter().map(rounded).collect();
        Ok(Self { strict: encoded(strict, len)?, rounded: encoded(rounded, len)?, rough })
    }

    /// Identifies rows whose `columns` correspond to those of the snapshot `model`. The
    /// `group_keys` and any keys of an `order` count too. An estimated column does not identify its
    /// row, but every column of an exact answer does.
    pub fn like(
        model: &Snapshot,
        columns: &[ArrayRef],
        group_keys: &[ArrayRef],
        order: &[ArrayRef],
    ) -> Result<Self> {
        let has_estimates = model.state != State::Exact && model.is_estimated.contains(&true);
        let mut keys = group_keys.to_vec();
        let mut computed = order.to_vec();
        for (position, (values, like)) in columns.iter().zip(model.rows.columns()).enumerate() {
            match has_estimates {
                true if model.is_estimated[position] => {}
                true => keys.push(cast(values, like.data_type())?),
                false => computed.push(cast(values, like.data_type())?),
            }
        }
        Self::new(columns.first().map_or(0, |values| values.len()), &keys, &computed)
    }

    fn len(&self) -> usize {
        self.strict.num_rows()
    }

    fn key(&self, row: usize) -> (&[u8], &[u8]) {
        (self.strict.row(row).data(), self.rounded.row(row).data())
    }

    fn matches(&self, row: usize, other: &Self, other_row: usize) -> bool {
        let is_alike = |(a, b): (&Float64Array, &Float64Array)| {
            a.is_null(row) == b.is_null(other_row)
                && (a.is_null(row) || is_close(a.value(row), b.value(other_row)))
        };
        self.key(row).0 == other.key(other_row).0
            && self.rough.iter().zip(&other.rough).all(is_alike)
    }
}

fn rounded(values: &Float64Array) -> ArrayRef {
    let half = 1 << (ROUNDED_BITS - 1);
    Arc::new(values.unary::<_, Float64Type>(|value| {
        f64::from_bits((value.to_bits() + half) >> ROUNDED_BITS << ROUNDED_BITS)
    }))
}

fn encoded(mut columns: Vec<ArrayRef>, len: usize) -> Result<Rows> {
    // The converter needs a column to learn the number of rows, and there may be no other.
    columns.push(Arc::new(NullArray::new(len)));
    let fields = columns.iter().map(|values| SortField::new(values.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(&columns)?)
}

/// A row's strict and rounded values, and its number.
type Entry<'a> = ((&'a [u8], &'a [u8]), usize);

/// The rows of one answer that have no partner yet.
pub(super) struct Unpaired<'a> {
    all: &'a Identities,
    left: BTreeSet<Entry<'a>>,
}

impl<'a> Unpaired<'a> {
    pub fn new(all: &'a Identities) -> Self {
        Self { all, left: (0..all.len()).map(|row| (all.key(row), row)).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.left.is_empty()
    }

    /// Takes out a partner for each row of `other` that has one, the first of any that are alike.
    /// Each pair has the partner's number, and then the row's.
    pub fn take(&mut self, other: &Identities) -> Vec<(usize, usize)> {
        let pair = |other_row: usize| {
            let left: &BTreeSet<Entry> = &self.left;
            let probe = (other.key(other_row), 0);
            // Close doubles may have been rounded apart, and are then neighbours on either side.
            let row = [left.range(probe..).next(), left.range(..probe).next_back()]
                .into_iter()
                .find_map(|entry| {
                    Some(entry?.1).filter(|&row| self.all.matches(row, other, other_row))
                })?;
            self.left.remove(&(self.all.key(row), row));
            Some((row, other_row))
        };
        (0..other.len()).filter_map(pair).collect()
    }
}

/// Finds the rows that two answers have in common. Gives their numbers in each, in the order of the
/// first.
pub(super) fn pairs(first: &Identities, second: &Identities) -> Vec<(usize, usize)> {
    let mut pairs = Unpaired::new(first).take(second);
    pairs.sort_unstable();
    pairs
}
