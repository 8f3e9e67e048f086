//! Which groups of an estimate could still enter or leave the result under HAVING or LIMIT.

use arrow::array::RecordBatch;
use dbo_common::error::Result;
use dbo_estimator::{Estimator, Interval};
use hashbrown::HashSet;

use super::report::{GroupId, PartitionReport};
use super::unseen::Unseen;
use crate::plan::{Certainty, Outputs};

/// What an estimate leaves open about which groups are in the result.
pub(crate) struct Doubts {
    /// The positions of the rows that are shown, but could still leave the result.
    pub undecided: Vec<usize>,
    /// The number of groups that are not shown, and whose HAVING is undecided.
    pub undecided_hidden: usize,
    /// Whether an unseen group could push a row out of the result.
    pub fears_unseen: bool,
}

impl Doubts {
    /// Finds the doubts about the `shown` groups, whose keys and aggregates are in `groups`.
    pub fn find(
        outputs: &Outputs,
        estimator: &Estimator,
        parts: &[PartitionReport],
        (shown, groups): (&[GroupId], &RecordBatch),
        unseen: &Unseen,
    ) -> Result<Self> {
        let is_borderline = |&group: &GroupId| {
            outputs
                .margins
                .iter()
                .any(|margin| bounds(estimator, parts, margin, group).contains(0.0))
        };
        let every_group = parts.iter().enumerate().flat_map(|(number, part)| {
            let slots = part
                .cells
                .as_ref()
                .filter(|_| !outputs.margins.is_empty())
                .map_or(0, |cells| cells.partition.directory.len());
            (0..slots as u32).map(move |slot| (number, slot))
        });
        let is_contested = contested(outputs, estimator, parts, shown);
        let leading_bounds =
            |row: usize| bounds(estimator, parts, &outputs.order[0].0.certainty, shown[row]);
        let is_threatened = unseen.threatens(outputs, estimator, groups, leading_bounds)?;
        Ok(Self {
            fears_unseen: is_threatened.contains(&true),
            undecided: (0..shown.len())
                .filter(|&row| {
                    is_contested[row] || is_threatened[row] || is_borderline(&shown[row])
                })
                .collect(),
            undecided_hidden: every_group.filter(is_borderline).count()
                - shown.iter().copied().filter(is_borderline).count(),
        })
    }
}

fn bounds(
    estimator: &Estimator,
    parts: &[PartitionReport],
    certainty: &Certainty,
    (part, slot): GroupId,
) -> Interval {
    parts[part]
        .cells
        .as_ref()
        .and_then(|cells| cells.bounds(estimator, certainty, slot))
        .unwrap_or(Interval::EVERYTHING)
}

/// For each row shown, whether a group that LIMIT or OFFSET hides could displace it.
fn contested(
    outputs: &Outputs,
    estimator: &Estimator,
    parts: &[PartitionReport],
    shown: &[GroupId],
) -> Vec<bool> {
    let is_by_estimate = outputs.order.iter().any(|(key, _)| key.certainty != Certainty::Exact);
    if !is_by_estimate || shown.len() == parts.iter().map(|part| part.accepted.len()).sum::<usize>()
    {
        return vec![false; shown.len()];
    }
    let bounds = |group| bounds(estimator, parts, &outputs.order[0].0.certainty, group);
    let accepted = parts
        .iter()
        .enumerate()
        .flat_map(|(number, part)| part.accepted.iter().map(move |&slot| (number, slot)));
    let is_shown: HashSet<GroupId> = shown.iter().copied().collect();
    let (mut lows, mut highs) = (Vec::new(), Vec::new());
    for hidden in accepted.filter(|group| !is_shown.contains(group)).map(bounds) {
        if hidden == Interval::EVERYTHING {
            return vec![true; shown.len()];
        }
        lows.push(hidden.low);
        highs.push(hidden.high);
    }
    lows.sort_unstable_by(f64::total_cmp);
    highs.sort_unstable_by(f64::total_cmp);
    // Some interval overlaps a row's if more start below its top than end below its bottom.
    let overlaps = |own: Interval| {
        lows.partition_point(|&low| low <= own.high) > highs.partition_point(|&high| high < own.low)
    };
    shown.iter().map(|&group| overlaps(bounds(group))).collect()
}
