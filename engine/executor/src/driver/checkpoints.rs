//! The scan of an aggregate query: the size of its morsels and waves, and where its checkpoints lie.
//!
//! None of this depends on threads or clocks, so a seed repeats a run.

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_estimator::{Sample, Sampling, Step};
use rand::prelude::*;

use crate::expr::{Filter, Scalar};
use crate::levelwise::{Level, PARTITIONS_AT_ONCE};
use crate::memory::morsel_rows;
use crate::plan::{Aggregation, Total};
use crate::sink::aggregate::{AggregateSink, AggregateState, Groups, recorded_zones};
use crate::source::{MAX_MORSEL_ROWS, Schedule, Unit};

/// The first checkpoint comes after so many morsels, which are smaller if each row makes many tuples.
const FIRST_CHECKPOINT_MORSELS: u64 = 64;
const FIRST_MORSEL_TUPLES: f64 = 4096.0;
/// A tuple of a groupwise query costs about as much as so many others.
const GROUPED_TUPLE_COST: f64 = 4.0;
const MIN_MORSELS: u64 = 4096;
const UNWATCHED_MORSELS: u64 = 160;
/// Smaller morsels would cost more to merge than they gain in parallelism.
const MIN_UNWATCHED_MORSEL_ROWS: u64 = 1 << 12;
/// So many tuples take a tenth of a second or so, if all the work on them is on words.
const MAX_BRIEF_TUPLES: f64 = 16e6;
/// Without estimates, a morsel may grow to have so many rows for each group, if it can have at least a few.
const LARGE_ROWS_PER_GROUP: u64 = 16;
const MIN_ROWS_PER_GROUP: u64 = 4;
const MIN_LARGE_MORSELS: u64 = 16;
const MAX_LARGE_MORSEL_ROWS: u64 = 1 << 21;
/// The sample doubles up to here, as reading fewer rows would cost less than their snapshot.
const MAX_DOUBLED_ROWS: u64 = 1 << 17;
/// Then each checkpoint adds a fifth to it, and always at most a twentieth of the table.
const GROWTH_DIVISOR: u64 = 5;
const MAX_STEP_DIVISOR: u64 = 20;
/// A step that is aimed at the error rule adds at least this part of the sample.
const AIMED_STEP_DIVISOR: u64 = 50;
/// With more groups than this, adding up within a morsel saves less than it costs.
const MAX_GROUPS_PER_MORSEL: usize = 30_000;
/// The morsels of a wave run in parallel, and their totals are held until all are merged.
const WAVE_MORSELS_PER_THREAD: usize = 32;
const WAVE_MORSELS_PER_THREAD_FOR_MANY_GROUPS: usize = 2;

/// Rows with more bytes than this make a morsel shorter than it would otherwise be.
const LONG_ROW_BYTES: usize = 256;

pub(crate) struct SampledScan {
    schedule: Schedule,
    first_checkpoint: u64,
    /// The most tuples that one streamed row can become.
    max_fan_out: f64,
}

#[derive(PartialEq)]
pub(crate) enum Reading {
    Done,
    /// The groups have outgrown their memory.
    OutOfMemory,
}

impl SampledScan {
    /// Begins the step of the level with this number.
    pub fn new(number: usize, state: &mut AggregateState) -> Result<Self> {
        let recorded = match state.stream.table_filter() {
            Some(filter) if state.pipeline.joins.steps.is_empty() => {
                recorded_zones(&state.aggregation, filter)?
            }
            _ => Vec::new(),
        };
        let mut schedule = state.stream.schedule(state.random.random(), &recorded);
        schedule.add_records(recorded);
        let (stream, joiner) = (&state.stream, &state.stream.joiner);
        let level = stream.level();
        let later_joins = level.map_or(0, |level| level.join() + 1)..joiner.joins.steps.len();
        let mut fan_out: f64 =
            later_joins.clone().map(|join| joiner.max_fan_out(join, &[])).product();
        let mut typical_fan_out: f64 =
            later_joins.map(|join| joiner.joins.steps[join].fan_out.max(1.0)).product();
        let mut own_fan_out = level.map_or(1.0, Level::max_fan_out);
        let (typical, largest) = level.map_or((1.0, 1.0), Level::key_sizes);
        if let Some(gapply) = stream.gapply() {
            fan_out *= gapply.max_tuples_per_unit();
            typical_fan_out *= gapply.tuples_per_unit().max(1.0) * GROUPED_TUPLE_COST;
            // A head group may be of any size.
            own_fan_out = f64::INFINITY;
        }
        if state.pipeline.row_bytes > LONG_ROW_BYTES {
            schedule.max_morsel_rows = morsel_rows(state.pipeline.row_bytes) as u64;
        }
        let first_rows =
            ((FIRST_MORSEL_TUPLES / typical_fan_out) as u64).clamp(1, schedule.min_morsel_rows);
        // A small table must have enough units for bounds when a small share of it is read.
        schedule.min_morsel_rows = first_rows.min((schedule.population / MIN_MORSELS).max(1));
        // The sizes of partitions are known and add no variance, so a key's tuples tell more than one
        // would alone, though less than as many apart.
        let step = Step::new(
            number,
            Sampling::Units(Sample::of(schedule.population)),
            f64::sqrt(typical) * typical_fan_out,
        );
        state.groups.begin(Step {
            max_fan_out: largest * fan_out,
            head_exposure: f64::from(level.is_some()),
            ..step
        });
        Ok(Self {
            first_checkpoint: FIRST_CHECKPOINT_MORSELS * first_rows,
            schedule,
            max_fan_out: own_fan_out * fan_out,
        })
    }

    /// Whether the whole scan is sure to take so little time that nobody could interrupt it.
    pub fn is_brief(&self, state: &AggregateState) -> bool {
        let Aggregation { grouping, totals, .. } = &*state.aggregation;
        let joins = &state.stream.joiner.joins;
        let is_on_words = joins.filters.iter().all(Filter::is_infallible)
            && joins
                .steps
                .iter()
                .all(|step| step.residual.is_infallible() && step.after.is_infallible())
            && grouping.scalars.as_ref().is_some_and(|keys| keys.iter().all(Scalar::is_infallible))
            && totals.list.iter().all(Total::is_infallible);
        state.stream.table_filter().is_some()
            && is_on_words
            && self.population() as f64 * self.max_fan_out <= MAX_BRIEF_TUPLES
    }

    /// Makes morsels larger, as estimates will be seen only after an interruption.
    pub fn stop_watching(&mut self) {
        self.schedule.stop_watching();
    }

    /// Small morsels serve only bounds. In large ones, even many groups have several rows each.
    pub fn give_up_estimates(&mut self, state: &mut AggregateState) {
        state.groups.give_up_estimates();
        // A quantile forgets the values that a random sample shows to be far from it.
        if state.aggregation.totals.quantiles() == 0 {
            self.schedule.stop_sampling();
        }
        let is_plain = state.stream.table_filter().is_some() && self.max_fan_out == 1.0;
        let least = if is_plain { MIN_UNWATCHED_MORSEL_ROWS } else { 1 };
        let usual = (self.population() / UNWATCHED_MORSELS).clamp(least, MAX_MORSEL_ROWS);
        let (groups, most) = (
            state.groups.len() as u64,
            (self.population() / MIN_LARGE_MORSELS).min(MAX_LARGE_MORSEL_ROWS),
        );
        let has_room = state.stream.gapply().is_none()
            && state.groups.bytes() * MIN_LARGE_MORSELS as usize <= state.max_group_bytes();
        let is_large = has_room && groups * MIN_ROWS_PER_GROUP <= most;
        self.schedule.min_morsel_rows =
            if is_large { (groups * LARGE_ROWS_PER_GROUP).min(most).max(usual) } else { usual };
        let rows = state.groups.sample().rows();
        self.first_checkpoint = rows
            + (self.schedule.min_morsel_rows * if rows == 0 { 2 } else { MIN_LARGE_MORSELS / 2 })
                .max(rows);
    }

    /// The rows outside the head.
    pub fn population(&self) -> u64 {
        self.schedule.population
    }

    /// The sampled rows at which this `share` of the stream is done.
    pub fn rows_for(&self, share: f64) -> u64 {
        let head = self.schedule.head_rows;
        ((share * (head + self.population()) as f64).ceil() as u64).saturating_sub(head).max(1)
    }

    pub fn share_done(&self, groups: &Groups) -> f64 {
        let (all, read) = (
            self.schedule.head_rows + self.population(),
            groups.head_rows + groups.sample().rows(),
        );
        if read == all { 1.0 } else { read as f64 / all as f64 }
    }

    /// The sampled rows at the next checkpoint. `aim` is where the error rule should be met.
    pub fn next_checkpoint(&self, rows: u64, aim: Option<u64>) -> u64 {
        let regular = (rows / GROWTH_DIVISOR)
            .max(rows.min(MAX_DOUBLED_ROWS))
            .min(self.population() / MAX_STEP_DIVISOR);
        let aimed = aim.filter(|&aim| aim > rows).map_or(regular, |aim| aim - rows);
        (rows + aimed.max(rows / AIMED_STEP_DIVISOR).min(regular).max(1)).max(self.first_checkpoint)
    }

    /// Reads waves up to a checkpoint, and tells `on_progress` the share that is done after each.
    pub fn read_to(
        &mut self,
        checkpoint: u64,
        state: &mut AggregateState,
        interrupt: Interrupt,
        on_progress: impl Fn(f64),
    ) -> Result<Reading> {
        let is_partitioned = state.stream.level().is_some();
        let is_by_row = !is_partitioned
            && self.max_fan_out == 1.0
            && state.groups.len()
                > MAX_GROUPS_PER_MORSEL
                    .max((self.schedule.min_morsel_rows / MIN_ROWS_PER_GROUP) as usize);
        let unit = if is_by_row { Unit::Row } else { Unit::Morsel };
        let has_large_partials =
            state.aggregation.totals.quantiles() > 0 || state.pipeline.row_bytes > LONG_ROW_BYTES;
        loop {
            let len = match state.groups.are_few() && !has_large_partials {
                _ if is_partitioned => PARTITIONS_AT_ONCE,
                true => WAVE_MORSELS_PER_THREAD * rayon::current_num_threads(),
                false => WAVE_MORSELS_PER_THREAD_FOR_MANY_GROUPS * rayon::current_num_threads(),
            };
            let morsels = self.schedule.next_wave(checkpoint, unit, len);
            if morsels.is_empty() {
                return Ok(Reading::Done);
            }
            let mut sink = AggregateSink {
                aggregation: &state.aggregation,
                groups: &mut state.groups,
                zones: state.pipeline.inputs.list[state.aggregation.sampled].table.zones(),
                max_fan_out: self.max_fan_out,
                tuples_per_row: state.stream.joiner.joins.final_tuples_per_row(),
                is_groupwise: state.stream.gapply().is_some(),
            };
            state.stream.run_wave(&morsels, &mut sink, interrupt)?;
            if !state.reserve_groups() {
                return Ok(Reading::OutOfMemory);
            }
            on_progress(self.share_done(&state.groups));
        }
    }
}

/// No stream of so many rows has more checkpoints, unless they are aimed at the error rule.
pub(crate) fn max_checkpoints(rows: u32) -> f64 {
    let doublings =
        MAX_DOUBLED_ROWS.min(rows.into()).max(1) as f64 / FIRST_CHECKPOINT_MORSELS as f64;
    let growth =
        f64::from(rows) * GROWTH_DIVISOR as f64 / (MAX_STEP_DIVISOR * MAX_DOUBLED_ROWS) as f64;
    1.0 + doublings.log2().max(0.0)
        + growth.log(1.0 + (GROWTH_DIVISOR as f64).recip()).max(0.0)
        + MAX_STEP_DIVISOR as f64
}
