//! Heavy join keys. A row that a heavy key leads to is in very many tuples, so an estimate would
//! hang on whether it was sampled. Such rows are made head, and so are the few rows that they join.

use std::ops::RangeBounds;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use foldhash::fast::FixedState;
use hashbrown::HashMap;

use crate::expr::{Selection, Tuples};
use crate::plan::{JoinKey, Joins};
use crate::source::Schedule;

/// The keys of this many rows of each side are counted. Which rows they are does not depend on the
/// query's seed.
const PILOT_ROWS: u64 = 1 << 16;
/// By chance alone, a key's count may exceed the typical one by this count plus so many standard
/// deviations.
const CHANCE_COUNT: f64 = 3.0;
const CHANCE_DEVIATIONS: f64 = 5.0;
/// A heavy key is met at least so often, and so many times as often as the median key.
pub(crate) const MIN_HEAVY_COUNT: usize = 8;
const HEAVY_FACTOR: usize = 4;
const MAX_HEAVY_KEYS: usize = 1024;
/// If a heavy key leads to more rows than this, a sample finds enough of them.
const MAX_HEAD_ROWS_PER_KEY: u32 = 16;

/// The most keys whose rows are sought on one side of a join.
const MAX_WANTED_KEYS: usize = 4096;

/// What is known of the keys of each join. It is empty until it is measured.
#[derive(Default)]
pub(crate) struct Skew {
    joins: Vec<JoinSkew>,
}

pub(crate) struct JoinSkew {
    pub probe: Side,
    pub build: Side,
    /// The keys that are rare in this join, but whose tuples meet a heavy key in a later one.
    pub onward_keys: Vec<i64>,
}

/// What is known of the keys on one side of a join.
#[derive(Default)]
pub(crate) struct Side {
    pub heavy_keys: Vec<i64>,
    /// The share of the rows that have the same key as a typical row, among the keys that are not
    /// heavy.
    pub typical_share: f64,
    /// The keys that are heavy on the other side, and whose rows on this side are all in `head`.
    /// They are sorted.
    pub settled_keys: Vec<i64>,
    head: Vec<u32>,
}

impl Skew {
    /// Counts the keys of all joins, unless that was done before.
    pub fn measure(&mut self, joins: &Joins, interrupt: Interrupt) -> Result<()> {
        if !self.joins.is_empty() {
            return Ok(());
        }
        let steps = &joins.steps;
        let mut skew = Self::default();
        skew.joins.extend(steps.iter().map(|step| {
            JoinSkew {
                probe: step
                    .probe_input
                    .map(|input| Side::of(input, &step.probe, joins))
                    .unwrap_or_default(),
                build: Side::of(step.input, &step.build, joins),
                onward_keys: Vec::new(),
            }
        }));
        // The joins form a tree. Heads spread up to the streamed table, and then down again.
        for (join, step) in steps.iter().enumerate().rev() {
            let Some(input) = step.probe_input else { continue };
            let onward = skew.keys_of_heads(join + 1.., step.input, &step.build, joins);
            let JoinSkew { probe, build, onward_keys } = &mut skew.joins[join];
            probe.find_head([&build.heavy_keys, &onward], input, &step.probe, joins, interrupt)?;
            *onward_keys = onward;
        }
        for (join, step) in steps.iter().enumerate() {
            let Some(input) = step.probe_input else { continue };
            let earlier = skew.keys_of_heads(..join, input, &step.probe, joins);
            let onward = skew.keys_of_heads(join + 1.., input, &step.probe, joins);
            let JoinSkew { probe, build, onward_keys } = &mut skew.joins[join];
            probe.heavy_keys.extend(earlier);
            build.find_head(
                [&probe.heavy_keys, &onward],
                step.input,
                &step.build,
                joins,
                interrupt,
            )?;
            onward_keys.extend(onward);
        }
        *self = skew;
        Ok(())
    }

    pub(crate) fn of(&self, join: usize) -> Option<&JoinSkew> {
        self.joins.get(join)
    }

    /// The rows of an input to which heavy keys lead.
    pub(crate) fn head_rows(&self, input: usize, joins: &Joins) -> Vec<u32> {
        self.head_rows_by(.., input, joins)
    }

    fn head_rows_by(
        &self,
        join_range: impl RangeBounds<usize>,
        input: usize,
        joins: &Joins,
    ) -> Vec<u32> {
        let skews = self
            .joins
            .iter()
            .zip(&joins.steps)
            .enumerate()
            .filter(|(join, _)| join_range.contains(join));
        let sides = skews.flat_map(|(_, (skew, step))| {
            [(step.probe_input, &skew.probe), (Some(step.input), &skew.build)]
        });
        sides.filter(|(of, _)| *of == Some(input)).flat_map(|(_, side)| side.head.clone()).collect()
    }

    /// The values of `key` in the rows of `input` that the joins in `join_range` have made head.
    fn keys_of_heads(
        &self,
        join_range: impl RangeBounds<usize>,
        input: usize,
        key: &JoinKey,
        joins: &Joins,
    ) -> Vec<i64> {
        let rows = self.head_rows_by(join_range, input, joins);
        if rows.is_empty() {
            Vec::new()
        } else {
            sampled_keys(key, input, &Tuples::list(input, rows))
        }
    }
}

/// The keys of `rows` that are not NULL. An error gives no keys, as a join may keep the query from
/// the row that fails.
fn sampled_keys(key: &JoinKey, input: usize, rows: &Tuples) -> Vec<i64> {
    key.present_rows(input, rows).map(|(keys, _)| keys.to_vec()).unwrap_or_default()
}

/// Estimates how many rows have the key of a typical row, and how many the most frequent key, from
/// the [`key_counts`] of a sample with this `share`.
pub(crate) fn key_sizes(counts: &[(i64, usize)], share: f64) -> (f64, f64) {
    let Some(&(_, most)) = counts.first() else { return (0.0, 0.0) };
    let pairs: usize = counts.iter().map(|(_, count)| count * (count - 1)).sum();
    let companions = pairs as f64 / counts.iter().map(|(_, count)| count).sum::<usize>() as f64;
    let by_chance = companions + CHANCE_DEVIATIONS * companions.sqrt() + CHANCE_COUNT;
    let typical = 1.0 + companions / share;
    (typical, typical.max(most as f64) + (most as f64 - by_chance).max(0.0) / share)
}

/// Each key with its count, the most frequent first.
pub(crate) fn key_counts(mut keys: Vec<i64>) -> Vec<(i64, usize)> {
    keys.sort_unstable();
    let mut counts: Vec<_> = keys.chunk_by(i64::eq).map(|run| (run[0], run.len())).collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    counts
}

impl Side {
    /// Finds the heavy keys of an input from a pilot sample.
    fn of(input: usize, key: &JoinKey, joins: &Joins) -> Self {
        let table = &joins.tables[input];
        let pilot = Selection::from(Schedule::of_table(table, 0).take_rows(PILOT_ROWS));
        let keys = joins.filters[input].scan_in_parallel(
            input,
            &pilot,
            Interrupt::NEVER,
            Vec::new,
            |keys, tuples| {
                keys.extend(sampled_keys(key, input, &tuples));
                Ok(())
            },
        );
        let keys = keys.unwrap_or_default().concat();
        let sampled = keys.len() as f64;
        let share = pilot.len() as f64 / f64::from(table.rows());
        let counts = key_counts(keys);
        let Some(&(_, median)) = counts.get(counts.len() / 2) else { return Self::default() };
        let is_heavy =
            |&(_, count): &(i64, usize)| count >= MIN_HEAVY_COUNT.max(HEAVY_FACTOR * median + 1);
        let (heavy, others) = counts.split_at(counts.partition_point(is_heavy).min(MAX_HEAVY_KEYS));
        let heavy_keys = heavy.iter().map(|&(key, _)| key).collect();
        let (typical, _) = key_sizes(others, share);
        Self { heavy_keys, typical_share: typical * share / sampled, ..Self::default() }
    }

    /// Scans the input for the rows whose keys are `wanted`, and makes them head. A key with too
    /// many rows is left to the sample.
    fn find_head(
        &mut self,
        wanted: [&[i64]; 2],
        input: usize,
        key: &JoinKey,
        joins: &Joins,
        interrupt: Interrupt,
    ) -> Result<()> {
        let mut wanted = wanted.concat();
        wanted.truncate(MAX_WANTED_KEYS);
        wanted.sort_unstable();
        if wanted.is_empty() {
            return Ok(());
        }
        let counts: HashMap<i64, AtomicU32, FixedState> =
            wanted.iter().map(|&key| (key, AtomicU32::new(0))).collect();
        let note = |found: &mut Vec<(i64, u32)>, tuples: Tuples| {
            let (keys, rows) = key.present_rows(input, &tuples)?;
            let is_wanted = |(key, _): &(i64, u32)| {
                counts.get(key).is_some_and(|count| {
                    count.load(Relaxed) <= MAX_HEAD_ROWS_PER_KEY
                        && count.fetch_add(1, Relaxed) < MAX_HEAD_ROWS_PER_KEY
                })
            };
            found.extend(keys.iter().copied().zip(rows).filter(is_wanted));
            Ok(())
        };
        let all = Selection::all(joins.tables[input].rows());
        let found =
            match joins.filters[input].scan_in_parallel(input, &all, interrupt, Vec::new, note) {
                Ok(found) => found.concat(),
                // The join itself reports a failure, if it reaches that row.
                Err(_) => return interrupt.check(),
            };
        let is_settled = |key: &i64| counts[key].load(Relaxed) <= MAX_HEAD_ROWS_PER_KEY;
        self.head =
            found.into_iter().filter(|(key, _)| is_settled(key)).map(|(_, row)| row).collect();
        self.settled_keys = wanted.into_iter().filter(is_settled).collect();
        Ok(())
    }
}
