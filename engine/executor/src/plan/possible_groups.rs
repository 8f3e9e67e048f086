//! The list of the groups that a query could have, which tells when none is still unseen.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, filter_record_batch};
use arrow::row::{RowConverter, Rows, SortField};
use dbo_common::error::Result;
use dbo_kernels::canonical::canonical;
use hashbrown::HashSet;

/// The keys of all the groups that rows outside the sampled input's head could make, and maybe
/// more.
pub struct PossibleGroups {
    /// One row for each group: its keys and then, with grouping sets, the number of its set.
    pub keys: RecordBatch,
    /// Whether head rows could make further groups.
    pub omits_head: bool,
}

impl PossibleGroups {
    /// The possible groups that are in none of the `seen` batches, whose first columns are keys.
    pub fn without<'a>(&self, seen: impl Iterator<Item = &'a RecordBatch>) -> Result<RecordBatch> {
        let seen = seen.map(|groups| key_bytes(&groups.columns()[..self.keys.num_columns()]));
        let seen = seen.collect::<Result<Vec<_>>>()?;
        let own = key_bytes(self.keys.columns())?;
        let seen: HashSet<_> = seen.iter().flatten().map(|key| key.data()).collect();
        let is_unseen = own.iter().map(|key| !seen.contains(key.data()));
        Ok(filter_record_batch(&self.keys, &is_unseen.collect())?)
    }
}

/// For each row, bytes that are equal just when its `keys` are.
pub fn key_bytes(keys: &[ArrayRef]) -> Result<Rows> {
    sort_bytes(keys.iter().map(|values| (values.clone(), SortOptions::default())))
}

/// For each row, bytes that compare as its `keys` do.
pub fn sort_bytes(keys: impl IntoIterator<Item = (ArrayRef, SortOptions)>) -> Result<Rows> {
    let field = |(values, options): (ArrayRef, _)| {
        (SortField::new_with_options(values.data_type().clone(), options), canonical(&values))
    };
    let (fields, columns): (_, Vec<_>) = keys.into_iter().map(field).unzip();
    Ok(RowConverter::new(fields)?.convert_columns(&columns)?)
}
