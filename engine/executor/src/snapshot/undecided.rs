//! Which rows of an estimate could still lose or gain their place under HAVING or LIMIT.

use arrow::array::RecordBatch;
use dbo_common::error::Result;
use dbo_estimator::{Estimator, Interval};
use hashbrown::HashSet;

use super::report::{Part, Place};
use super::unseen::Unseen;
use crate::plan::{Certainty, Outputs};

pub(crate) struct Doubts {
    /// Rows that are shown.
    pub undecided: Vec<usize>,
    /// The number of groups that are not shown, and whose HAVING is undecided.
    pub undecided_hidden: usize,
    /// Whether an unseen group could push a row out of the result.
    pub fears_unseen: bool,
}

impl Doubts {
    /// The rows that are `shown` come with their keys and aggregates.
    pub fn find(
        outputs: &Outputs,
        estimator: &Estimator,
        parts: &[Part],
        (shown, groups): (&[Place], &RecordBatch),
        unseen: &Unseen,
    ) -> Result<Self> {
        let is_borderline = |&place: &Place| {
            outputs
                .margins
                .iter()
                .any(|margin| bounds(estimator, parts, margin, place).contains(0.0))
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
    parts: &[Part],
    certainty: &Certainty,
    (part, slot): Place,
) -> Interval {
    parts[part]
        .cells
        .as_ref()
        .and_then(|cells| cells.bounds(estimator, certainty, slot))
        .unwrap_or(Interval::EVERYTHING)
}

/// For each row shown, whether a group that LIMIT or OFFSET hides could take its place.
fn contested(
    outputs: &Outputs,
    estimator: &Estimator,
    parts: &[Part],
    shown: &[Place],
) -> Vec<bool> {
    let is_by_estimate = outputs.order.iter().any(|(key, _)| key.certainty != Certainty::Exact);
    if !is_by_estimate || shown.len() == parts.iter().map(|part| part.accepted.len()).sum::<usize>()
    {
        return vec![false; shown.len()];
    }
    let bounds = |place| bounds(estimator, parts, &outputs.order[0].0.certainty, place);
    let accepted = parts
        .iter()
        .enumerate()
        .flat_map(|(number, part)| part.accepted.iter().map(move |&slot| (number, slot)));
    let is_shown: HashSet<Place> = shown.iter().copied().collect();
    let (mut lows, mut highs) = (Vec::new(), Vec::new());
    for hidden in accepted.filter(|place| !is_shown.contains(place)).map(bounds) {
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
    shown.iter().map(|&place| overlaps(bounds(place))).collect()
}
