//! Listing the groups that a query could have, from what storage knows of its keys.
//!
//! A window over the groups, or a LIMIT, depends on which groups there are. No sample can tell that
//! none is missing, but this list can: once each group in it has been seen, there is no other.

mod keys;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, UInt64Array, new_null_array};
use arrow::compute::{cast, concat_batches, take};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_executor::plan::{Joins, PossibleGroups, key_bytes};
use hashbrown::HashSet;

use crate::ranges::Ranges;

/// A longer list would slow every snapshot, and all its groups would hardly ever be seen.
const MAX_VALUES: usize = 1 << 15;

/// The values that some keys can have together. Each column belongs to the key at the matching
/// entry of `positions`.
struct Combinations {
    positions: Vec<usize>,
    columns: Vec<ArrayRef>,
}

/// Lists the possible groups of one aggregation.
pub(crate) struct Lister<'a, 'b> {
    pub ranges: Ranges<'a, 'b>,
    pub joins: &'a Joins,
    pub sampled: usize,
}

impl Lister<'_, '_> {
    /// Lists the possible groups, or returns `None` if they cannot be listed. The columns of
    /// `schema` begin with the keys, and `sets` are as for
    /// [`Grouping`](dbo_executor::grouping::Grouping).
    pub fn list(
        &mut self,
        keys: &[Expr],
        sets: &[u64],
        schema: &SchemaRef,
    ) -> Option<PossibleGroups> {
        let mut columns = vec![new_null_array(&DataType::Null, 1); keys.len()];
        let mut pending: Vec<usize> = (0..keys.len()).collect();
        while let Some(&first) = pending.first() {
            let own = self.combinations(first, keys)?;
            pending.retain(|position| !own.positions.contains(position));
            Combinations { columns: distinct(&own.columns).ok()?, ..own }
                .multiply(&mut columns, sets.len().max(1))?;
        }
        let fields = &schema.fields()[..keys.len() + usize::from(!sets.is_empty())];
        let schema = Arc::new(Schema::new(fields.to_vec()));
        let len = columns.first()?.len();
        let of_set = |set: u64| -> Result<_> {
            let number: ArrayRef = Arc::new(UInt64Array::from_value(set, len));
            let values = columns.iter().chain([&number]).zip(fields).enumerate().map(
                |(position, (values, field))| {
                    let is_left_out =
                        position < keys.len() && set >> (keys.len() - 1 - position) & 1 == 1;
                    if is_left_out {
                        Ok(new_null_array(field.data_type(), len))
                    } else {
                        cast(values, field.data_type())
                    }
                },
            );
            Ok(RecordBatch::try_new(schema.clone(), values.collect::<Result<_, _>>()?)?)
        };
        let batches = if sets.is_empty() { &[0] } else { sets }.iter().map(|&set| of_set(set).ok());
        let inputs = self.ranges.compiler.inputs;
        let sampled = self.sampled;
        let has_head =
            inputs.list[sampled].table.segments().iter().any(|segment| !segment.head().is_empty());
        let all = concat_batches(&schema, &batches.collect::<Option<Vec<_>>>()?).ok()?;
        Some(PossibleGroups {
            keys: if sets.is_empty() {
                all
            } else {
                RecordBatch::try_new(schema, distinct(all.columns()).ok()?).ok()?
            },
            omits_head: has_head
                && keys
                    .iter()
                    .any(|key| inputs.used_by(key) & 1 << sampled != 0 || inputs.is_computed(key)),
        })
    }
}

impl Combinations {
    /// Replaces `all` by its cross product with these combinations. It returns `None` if the
    /// product, repeated `copies` times, would be too long.
    fn multiply(&self, all: &mut [ArrayRef], copies: usize) -> Option<()> {
        let (earlier, own) = (all[0].len() as u32, self.columns[0].len() as u32);
        if earlier as usize * own as usize * copies > MAX_VALUES {
            return None;
        }
        let outer: UInt32Array = (0..earlier * own).map(|row| row / own).collect();
        let inner: UInt32Array = (0..earlier * own).map(|row| row % own).collect();
        for (position, values) in all.iter_mut().enumerate() {
            *values = match self.positions.iter().position(|&own| own == position) {
                Some(column) => take(&self.columns[column], &inner, None).ok()?,
                None => take(values, &outer, None).ok()?,
            };
        }
        Some(())
    }
}

/// Removes the duplicate rows of `columns`.
fn distinct(columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let keys = key_bytes(columns)?;
    let mut known = HashSet::new();
    let firsts = keys.iter().zip(0u32..).filter(|(key, _)| known.insert(key.data()));
    let firsts: UInt32Array = firsts.map(|(_, row)| row).collect();
    Ok(columns.iter().map(|values| take(values, &firsts, None)).collect::<Result<_, _>>()?)
}
