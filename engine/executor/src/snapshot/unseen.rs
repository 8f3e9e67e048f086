//! The groups that no sample has met yet, and what they could still do to a window or a LIMIT.

use arrow::array::RecordBatch;
use dbo_common::error::Result;
use dbo_estimator::{Estimator, Formula, Group, Interval};
use dbo_sql::evaluate::evaluate;

use crate::plan::{Aggregation, Certainty, Outputs, sort_bytes};

/// What is known of the groups that no sample has met.
pub(crate) enum Unseen {
    /// There is no GROUP BY.
    Impossible,
    /// Every unseen group has its keys in this batch.
    Among(RecordBatch),
    /// There may be any number of unseen groups, with any keys.
    Unknown,
}

impl Unseen {
    /// Finds which groups could still be unseen. The first columns of the `seen` batches are the
    /// keys of the groups that were met.
    pub fn find<'a>(
        aggregation: &Aggregation,
        estimator: &Estimator,
        seen: impl Iterator<Item = &'a RecordBatch>,
    ) -> Result<Self> {
        Ok(match &aggregation.possible_groups {
            _ if !aggregation.grouping.has_keys() => Self::Impossible,
            Some(possible) if estimator.has_whole_head() || !possible.omits_head => {
                Self::Among(possible.without(seen)?)
            }
            _ => Self::Unknown,
        })
    }

    /// The most unseen groups that there can be.
    fn len(&self) -> usize {
        match self {
            Self::Impossible => 0,
            Self::Among(keys) => keys.num_rows(),
            Self::Unknown => usize::MAX,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the bounds of a `formula` with windows hold in spite of unseen groups, for the group
    /// at `position`.
    pub fn spares(
        &self,
        outputs: &Outputs,
        formula: &Formula,
        groups: &[Group],
        position: usize,
    ) -> bool {
        // The pad allows for the rows of an unseen group, but a frame of head rows alone has no
        // pad.
        let has_pad = |frame: usize| {
            groups.get(position).is_some_and(|own| {
                own.frames[frame].iter().any(|&member| !groups[member as usize].is_all_head)
            })
        };
        self.is_empty()
            || !outputs.needs_all_groups(formula) && formula.frames().into_iter().all(has_pad)
    }

    /// For each of the groups that are `shown`, whether unseen ones could displace it under LIMIT
    /// or OFFSET. `leading_bounds` gives the bounds of a row's first key in the order.
    pub fn threatens(
        &self,
        outputs: &Outputs,
        estimator: &Estimator,
        shown: &RecordBatch,
        leading_bounds: impl Fn(usize) -> Interval,
    ) -> Result<Vec<bool>> {
        let rows = 0..shown.num_rows();
        if self.is_empty() || !outputs.is_cut() {
            return Ok(vec![false; rows.len()]);
        }
        let (key, options) = &outputs.order[0];
        let ahead = match (&key.certainty, self) {
            (Certainty::Exact, Self::Among(unseen)) => ahead_by_keys(outputs, unseen, shown)
                .unwrap_or_else(|_| vec![self.len(); rows.len()]),
            // An unseen group's sum may be NULL.
            (Certainty::Bounded(formula), _) if !options.nulls_first => {
                let theirs = estimator.unseen_bounds(formula);
                let is_ahead = |own: Interval| {
                    if options.descending { own.low > theirs.high } else { own.high < theirs.low }
                };
                rows.map(|row| if is_ahead(leading_bounds(row)) { 0 } else { self.len() }).collect()
            }
            _ => vec![self.len(); rows.len()],
        };
        // Under OFFSET, one more group ahead brings in a row that is now skipped.
        let room =
            |row: usize| outputs.fetch.filter(|_| outputs.skip == 0).map_or(1, |fetch| fetch - row);
        Ok(ahead.into_iter().enumerate().map(|(row, ahead)| ahead >= room(row)).collect())
    }
}

/// For each of the `shown` groups, how many of the `unseen` could come before it, going by the
/// exact keys with which the order begins. Evaluating such a key may fail for a group that does not
/// even exist.
fn ahead_by_keys(
    outputs: &Outputs,
    unseen: &RecordBatch,
    shown: &RecordBatch,
) -> Result<Vec<usize>> {
    let known = || outputs.order.iter().take_while(|(key, _)| key.certainty == Certainty::Exact);
    let bytes = |groups| {
        let keys = known().map(|(key, options)| Ok((evaluate(&key.expr, groups)?, *options)));
        sort_bytes(keys.collect::<Result<Vec<_>>>()?)
    };
    let (unseen, shown) = (bytes(unseen)?, bytes(shown)?);
    let mut unseen: Vec<_> = unseen.iter().map(|key| key.data()).collect();
    unseen.sort_unstable();
    Ok(shown.iter().map(|own| unseen.partition_point(|&other| other <= own.data())).collect())
}
