//! Which rows of an estimate could still lose or gain their place under HAVING or LIMIT.

use arrow::array::{Array, AsArray, Float64Array, RecordBatch};
use dbo_estimator::{Cell, Estimator, Interval};
use hashbrown::HashSet;

use super::groups::Partition;
use super::report::{Part, Place};
use crate::error::Result;
use crate::expr::evaluate;
use crate::plan::{Certainty, Outputs};

/// Bounds on any formula, for the groups of one partition.
pub(super) struct Cells<'a> {
    estimator: &'a Estimator<'a>,
    partition: &'a Partition,
    known: Vec<Float64Array>,
}

impl<'a> Cells<'a> {
    pub fn new(
        outputs: &Outputs,
        groups: &RecordBatch,
        partition: &'a Partition,
        estimator: &'a Estimator,
    ) -> Result<Self> {
        let known =
            outputs.known.iter().map(|expr| Ok(evaluate(expr, groups)?.as_primitive().clone()));
        Ok(Self { estimator, partition, known: known.collect::<Result<_>>()? })
    }

    pub fn bounds(&self, certainty: &Certainty, slot: u32) -> Option<Interval> {
        // Among many groups, most are too thin to be worth any arithmetic.
        if self.estimator.is_thin(certainty.formula()?, self.partition.group(slot as usize)) {
            return None;
        }
        self.cell(self.estimator, certainty, slot)?.bounds
    }

    /// The cell as any `estimator` of the same groups has it.
    pub fn cell(&self, estimator: &Estimator, certainty: &Certainty, slot: u32) -> Option<Cell> {
        let slot = slot as usize;
        let known = self
            .known
            .iter()
            .map(|values| if values.is_valid(slot) { values.value(slot) } else { f64::NAN });
        Some(estimator.cell(
            certainty.formula()?,
            self.partition.group(slot),
            &known.collect::<Vec<_>>(),
        ))
    }
}

pub(super) struct Doubts {
    /// Rows that are shown.
    pub undecided: Vec<usize>,
    /// The number of groups that are not shown, and whose HAVING is undecided.
    pub undecided_hidden: usize,
}

impl Doubts {
    pub fn find(outputs: &Outputs, parts: &[Part], shown: &[Place]) -> Self {
        let is_borderline = |&place: &Place| {
            outputs.margins.iter().any(|margin| bounds(parts, margin, place).contains(0.0))
        };
        let every_group = parts.iter().enumerate().flat_map(|(number, part)| {
            let slots = part
                .cells
                .as_ref()
                .filter(|_| !outputs.margins.is_empty())
                .map_or(0, |cells| cells.partition.directory.len());
            (0..slots as u32).map(move |slot| (number, slot))
        });
        let is_contested = contested(outputs, parts, shown);
        Self {
            undecided: (0..shown.len())
                .filter(|&row| is_contested[row] || is_borderline(&shown[row]))
                .collect(),
            undecided_hidden: every_group.filter(is_borderline).count()
                - shown.iter().copied().filter(is_borderline).count(),
        }
    }
}

fn bounds(parts: &[Part], certainty: &Certainty, (part, slot): Place) -> Interval {
    parts[part]
        .cells
        .as_ref()
        .and_then(|cells| cells.bounds(certainty, slot))
        .unwrap_or(Interval::EVERYTHING)
}

/// For each row shown, whether a group that LIMIT or OFFSET hides could take its place.
fn contested(outputs: &Outputs, parts: &[Part], shown: &[Place]) -> Vec<bool> {
    let is_by_estimate = outputs.order.iter().any(|(key, _)| key.certainty != Certainty::Exact);
    if !is_by_estimate || shown.len() == parts.iter().map(|part| part.accepted.len()).sum::<usize>()
    {
        return vec![false; shown.len()];
    }
    let bounds = |place| bounds(parts, &outputs.order[0].0.certainty, place);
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
