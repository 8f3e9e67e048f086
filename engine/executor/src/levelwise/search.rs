//! The search for lucky tuples, round by round.
//!
//! A round hashes a fresh slice of each input that is not whole, and pushes a slice of the *main*
//! input through all the joins. That is the streamed table, or the output of the level before.

use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_estimator::{HEAD_UNIT, Sampling, Step};
use rand::prelude::*;
use rayon::prelude::*;

use super::level::{Level, PARTITIONS_AT_ONCE, UnitOf};
use super::skew::{key_counts, key_sizes};
use super::slices::{Head, Slices};
use crate::expr::{Selection, Tuples};
use crate::operator::Targets;
use crate::plan::Joins;
use crate::sink::aggregate::{AggregateState, Aggregator, Design, Partial};
use crate::source::{Part, Unit};

/// A round may keep one lucky tuple for each so many bytes of the memory budget. The tuple takes up
/// to a quarter of them until the round is over.
const MEMORY_PER_LUCKY_TUPLE: usize = 1024;
const MIN_LUCKY_TUPLES: usize = 1 << 16;
const MAX_LUCKY_TUPLES: usize = 1 << 19;
/// A task keeps this many of the keys that it seeks in a slice, to see whether one is heavy.
const SOUGHT_KEYS_PER_TASK: usize = 1 << 13;
/// A task has enough rows to be worth a thread, and at most as many as fill its spill chunks.
const MIN_TASK_ROWS: u64 = 1 << 12;
const MAX_TASK_ROWS: u64 = 1 << 20;

/// What a round pushes through the joins.
pub(crate) enum Main<'a> {
    Table(&'a mut Slices),
    /// The partitions of a level that fall in one round. The numbers are that round, counted from
    /// 0, and the number of rounds.
    Level(&'a Level, u32, u32),
}

/// A search for lucky tuples. All its rounds make one step of the estimate.
#[derive(Default)]
pub(crate) struct Search {
    /// The joins whose inputs are sampled. With none, a round only feeds the next level.
    sampled: Vec<(usize, Slices)>,
    level: usize,
    rounds: u32,
}

/// The outcome of one round of a search.
#[derive(PartialEq)]
pub(crate) enum Round {
    Counted,
    /// The round found more tuples than it could keep, and does not count.
    Overflowed,
    NotSearched,
}

/// A part of the main input for one thread.
struct Task<'a> {
    part: Part,
    /// The sampling unit of the task's tuples, or `None` if they are head.
    unit: Option<UnitOf<'a>>,
}

impl Search {
    /// Starts a search. Each of `samples` is a join whose input is sampled, the share of its rows
    /// in a slice, and the seed of its slices.
    pub fn new(
        level: usize,
        samples: impl Iterator<Item = (usize, f64, u64)>,
        state: &AggregateState,
    ) -> Self {
        let joins = &state.stream.joiner.joins;
        let mut used = vec![&joins.tables[joins.streamed]];
        let sampled = samples.map(|(join, share, seed)| {
            let input = joins.steps[join].input;
            let table = &joins.tables[input];
            let is_second_use = used.iter().any(|other| Arc::ptr_eq(other, table));
            used.push(table);
            (
                join,
                Slices::new(table, seed, share, is_second_use, state.skew.head_rows(input, joins)),
            )
        });
        Self { sampled: sampled.collect(), level, rounds: 0 }
    }

    /// The same search in smaller slices, as a step of its own.
    pub fn thinned(&self, factor: f64, state: &mut AggregateState) -> Self {
        let samples: Vec<_> = self
            .sampled
            .iter()
            .map(|(join, slices)| (*join, slices.share * factor, state.random.random()))
            .collect();
        Self::new(self.level, samples.into_iter(), state)
    }

    /// Runs one round, and adds its lucky tuples to the groups. A `target` is a level to whose
    /// partitions the main input's tuples also go, and the number of the round's first task.
    pub fn round(
        &mut self,
        mut main: Main,
        target: Option<(&Level, usize)>,
        state: &mut AggregateState,
        interrupt: Interrupt,
    ) -> Result<Round> {
        for (join, slices) in &mut self.sampled {
            let rows = slices.next().and(slices.head.rows());
            state.stream.joiner.sample(*join, &rows, interrupt)?;
        }
        let tasks = main.next_tasks(&state.stream.joiner.joins);
        let max_tuples = (state.budget.memory_bytes / MEMORY_PER_LUCKY_TUPLE)
            .clamp(MIN_LUCKY_TUPLES, MAX_LUCKY_TUPLES);
        let room = AtomicIsize::new(max_tuples as isize);
        let joins = &state.stream.joiner.joins;
        let per_thread = tasks.len().div_ceil(PARTITIONS_AT_ONCE).max(1);
        let found = tasks.par_iter().with_min_len(per_thread).enumerate().map(|(number, task)| {
            // Head rows are in every round, but reach the next level once.
            let target = target.filter(|&(_, first_task)| task.unit.is_some() || first_task == 0);
            let mut partitioner = target
                .map(|(level, first_task)| level.probe_partitioner(joins, first_task + number));
            // Each tuple has a slot of its own, so no sum has more than one addend.
            let mut aggregator = Aggregator::new(&state.aggregation, 0, Unit::Row, 1.0, 0);
            let mut tracer = self.tracer(task.unit, state, &room);
            let is_searched = !self.sampled.is_empty();
            let mut add = |survivors| aggregator.add(survivors);
            let targets = Targets {
                partitioner: partitioner.as_mut(),
                consumer: is_searched.then_some(&mut add),
                tracer: is_searched.then_some(&mut tracer),
            };
            state.stream.joiner.push(&task.part, main.level(), targets, interrupt)?;
            partitioner.map(|partitioner| partitioner.finish()).transpose()?;
            Ok((aggregator.finish(), tracer.lineage))
        });
        let found = found.collect::<Result<Vec<_>>>()?;
        if self.sampled.is_empty() {
            return Ok(Round::NotSearched);
        } else if room.into_inner() < 0 {
            return Ok(Round::Overflowed);
        }
        self.count(&main, &found, state);
        Ok(Round::Counted)
    }

    fn tracer<'a>(
        &'a self,
        main_unit: Option<UnitOf<'a>>,
        state: &AggregateState,
        room: &'a AtomicIsize,
    ) -> Tracer<'a> {
        let joins = &state.stream.joiner.joins;
        Tracer {
            main_unit,
            sets: state.aggregation.grouping.set_count(),
            sampled: self
                .sampled
                .iter()
                .map(|(join, slices)| (joins.steps[*join].input, &slices.head))
                .collect(),
            lineage: Lineage {
                units: vec![Vec::new(); self.sampled.len() + 1],
                sought: vec![(Vec::new(), 0); joins.steps.len()],
            },
            room,
        }
    }

    /// Adds the lucky tuples of a round to the groups, with the most tuples that one unit could
    /// have brought. The first round begins a new step.
    fn count(&mut self, main: &Main, found: &[(Partial, Lineage)], state: &mut AggregateState) {
        let main_design = match main {
            Main::Table(slices) => {
                Design { share: slices.share, slice_units: Some(slices.slice_rows()) }
            }
            Main::Level(_, _, rounds) => {
                Design { share: f64::from(*rounds).recip(), slice_units: None }
            }
        };
        let of_slices = |(_, slices): &(_, Slices)| Design {
            share: slices.share,
            slice_units: Some(slices.slice_rows()),
        };
        let designs: Vec<_> =
            [main_design].into_iter().chain(self.sampled.iter().map(of_slices)).collect();
        // Of the tuples that one main unit becomes, this share is found.
        let found_share: f64 = designs[1..].iter().map(|design| design.share).product();
        let first_join = main.level().map_or(0, |level| level.join() + 1);
        let (typical, largest) = main.level().map_or((1.0, 1.0), |level| level.key_sizes());
        let fan_out: f64 = (first_join..state.stream.joiner.joins.steps.len())
            .map(|join| typical_fan_out(join, state))
            .product();

        self.rounds += 1;
        if self.rounds == 1 {
            let sampling = Sampling::Lucky { rounds: 0, share: designs[0].share * found_share };
            let step =
                Step::new(self.level, sampling, 1.0 + (typical * fan_out - 1.0) * found_share);
            // The table's head is in every round, but not the rows that it joins.
            state.groups.begin(Step {
                head_exposure: if main.level().is_none() { designs[0].share } else { 1.0 },
                ..step
            });
        }
        let by_main_unit = self.max_fan_out(first_join, state).max(largest * fan_out * found_share);
        let by_a_row = self.sampled.iter().map(|&(join, _)| {
            let later = join + 1..state.stream.joiner.joins.steps.len();
            heaviest_key(found, join, state)
                * later.map(|join| typical_fan_out(join, state) * self.share(join)).product::<f64>()
        });
        let max_fan_out = by_a_row.fold(by_main_unit, f64::max);
        state.groups.add_round(&state.aggregation, found, &designs, max_fan_out);
    }

    /// The share of a join's input that a round holds.
    fn share(&self, join: usize) -> f64 {
        self.sampled
            .iter()
            .find(|(sampled, _)| *sampled == join)
            .map_or(1.0, |(_, slices)| slices.share)
    }

    /// The most tuples that one tuple outside the heads is likely to become in this round, from
    /// `first_join` on. It allows for the largest key in one join, and for typical keys in the
    /// others.
    fn max_fan_out(&self, first_join: usize, state: &AggregateState) -> f64 {
        let (mut typical, mut excess) = (1.0, 1.0);
        for join in first_join..state.stream.joiner.joins.steps.len() {
            let own = 1.0 + (typical_fan_out(join, state) - 1.0) * self.share(join);
            typical *= own;
            excess = f64::max(
                excess,
                state.stream.joiner.max_fan_out(join, settled_keys(join, state)) / own,
            );
        }
        typical * excess
    }
}

/// The heavy keys of a join's input that only head rows lead to.
fn settled_keys(join: usize, state: &AggregateState) -> &[i64] {
    state.skew.of(join).map_or(&[], |skew| &skew.probe.settled_keys)
}

/// The tuples that a tuple outside the heads would typically become in a join, were its input
/// whole.
fn typical_fan_out(join: usize, state: &AggregateState) -> f64 {
    let fan_out = match state.skew.of(join).filter(|_| !settled_keys(join, state).is_empty()) {
        Some(skew) => skew.build.typical_share * state.stream.joiner.joins.expected_rows(join),
        None => state.stream.joiner.joins.steps[join].fan_out,
    };
    fan_out.max(1.0)
}

/// The most tuples that sought one key whose rows are not head. A row with that key would bring
/// them all, and the slice has most likely missed it, so the pad must allow for it.
fn heaviest_key(found: &[(Partial, Lineage)], join: usize, state: &AggregateState) -> f64 {
    let sought = || found.iter().map(|(_, lineage)| &lineage.sought[join]);
    let keys: Vec<i64> = sought().flat_map(|(keys, _)| keys).copied().collect();
    let share = keys.len() as f64 / sought().map(|(_, count)| *count).sum::<usize>() as f64;
    let settled = state.skew.of(join).map_or(&[][..], |skew| &skew.build.settled_keys);
    let mut counts = key_counts(keys);
    counts.retain(|(key, _)| settled.binary_search(key).is_err());
    key_sizes(&counts, share).1
}

impl<'a> Main<'a> {
    fn level(&self) -> Option<&'a Level> {
        match self {
            Self::Table(_) => None,
            Self::Level(level, ..) => Some(level),
        }
    }

    fn next_tasks<'p>(&mut self, joins: &'p Joins) -> Vec<Task<'p>> {
        let tasks = |rows: Selection, unit| {
            let task_rows =
                rows.len().div_ceil(PARTITIONS_AT_ONCE as u64).clamp(MIN_TASK_ROWS, MAX_TASK_ROWS);
            rows.split(task_rows as u32)
                .into_iter()
                .map(move |rows| Task { part: Part::Rows(rows), unit })
        };
        match self {
            Self::Table(slices) => tasks(slices.head.rows(), None)
                .chain(tasks(slices.next(), Some(UnitOf::Row(joins.streamed))))
                .collect(),
            Self::Level(level, round, rounds) => level
                .slice(*round, *rounds)
                .map(|share| Task {
                    unit: level.unit_of(share.partition, joins),
                    part: Part::Partition(share),
                })
                .collect(),
        }
    }
}

/// Where the lucky tuples of a task came from.
pub(crate) struct Lineage {
    /// For the main input and then each sampled one, the unit of each tuple.
    pub units: Vec<Vec<u32>>,
    /// For each join, the first keys that were sought in a slice, and the number sought in all.
    sought: Vec<(Vec<i64>, usize)>,
}

/// Records the [`Lineage`] of the lucky tuples that one task finds.
pub(crate) struct Tracer<'a> {
    /// The sampling unit of the main input's tuples, or `None` if they are head.
    main_unit: Option<UnitOf<'a>>,
    /// The number of grouping sets. A tuple has a slot for each.
    pub sets: usize,
    sampled: Vec<(usize, &'a Head)>,
    lineage: Lineage,
    /// The tuples that all the tasks of the round may still find.
    room: &'a AtomicIsize,
}

impl Tracer<'_> {
    pub fn has_overflowed(&self) -> bool {
        self.room.load(Relaxed) < 0
    }

    pub fn note_found(&mut self, tuples: &Tuples) -> Result<()> {
        let (main, others) = self.lineage.units.split_at_mut(1);
        match &self.main_unit {
            Some(unit) => main[0].extend(unit.numbers(tuples)?),
            None => main[0].extend(std::iter::repeat_n(HEAD_UNIT, tuples.len())),
        }
        for (units, (input, head)) in others.iter_mut().zip(&self.sampled) {
            units.extend(
                tuples
                    .row_list(*input)
                    .into_iter()
                    .map(|row| if head.contains(row) { HEAD_UNIT } else { row }),
            );
        }
        self.room.fetch_sub(tuples.len() as isize, Relaxed);
        Ok(())
    }

    pub fn note_sought(&mut self, join: usize, keys: &[i64]) {
        let (kept, count) = &mut self.lineage.sought[join];
        kept.extend(keys.iter().take(SOUGHT_KEYS_PER_TASK - kept.len()));
        *count += keys.len();
    }
}
