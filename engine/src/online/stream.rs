//! The last stage of a query: a table, or the partitions of a join, are streamed from checkpoint to
//! checkpoint, and all else that they join is whole.

use dbo_estimator::{MIN_CONTRIBUTING_UNITS, Sampling};
use rayon::prelude::*;

use super::groups::Groups;
use super::levels::{Budget, Level, PARTITIONS_AT_ONCE, Units};
use super::pipeline::Pipeline;
use super::schedule::{Schedule, Unit};
use super::summary::Evidence;
use crate::error::{Error, Result};
use crate::handle::{Handle, Interrupt};
use crate::plan::Plan;

const FIRST_CHECKPOINT_ROWS: u64 = 4096;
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

/// Groups may take this much under any memory limit.
const MIN_GROUP_BYTES: usize = 32 << 20;

pub(super) struct Stream {
    schedule: Schedule,
    pub groups: Groups,
    /// The join whose partitions are streamed, if not the table's rows.
    level: Option<Level>,
    /// The most tuples that one streamed row can become, and that one unseen key is likely to hold.
    max_fan_out: f64,
    pad_fan_out: f64,
    /// The progress that the earlier stages made.
    progress_before: f64,
    max_group_bytes: usize,
}

impl Stream {
    pub fn new(
        plan: &Plan,
        pipeline: &Pipeline,
        level: Option<Level>,
        budget: &Budget,
        seed: u64,
        progress_before: f64,
    ) -> Self {
        let fan_out =
            pipeline.max_fan_out_from(level.as_ref().map_or(0, |level| level.step() + 1), plan);
        let (schedule, max_fan_out, pad_fan_out) = match level.as_ref().map(Level::units) {
            None => (
                Schedule::new(&plan.inputs.list[plan.joins.streamed].table, seed),
                fan_out,
                fan_out,
            ),
            Some(Units { morsels, excess, max_build_rows }) => (
                Schedule::of_partitions(morsels),
                fan_out * max_build_rows.max(1) as f64,
                fan_out * excess as f64,
            ),
        };
        Self {
            groups: Groups::new(plan, schedule.population),
            schedule,
            level,
            max_fan_out,
            pad_fan_out,
            progress_before,
            max_group_bytes: budget.memory_bytes.max(MIN_GROUP_BYTES),
        }
    }

    pub fn evidence(&self) -> Evidence<'_> {
        let groups = &self.groups;
        let sampling = Sampling::Units(&groups.sample);
        Evidence {
            groups,
            sampling,
            is_by_row: self.is_of_table(),
            max_fan_out: self.pad_fan_out,
            progress: self.progress(),
        }
    }

    pub fn is_of_table(&self) -> bool {
        self.level.is_none()
    }

    /// The sampled rows from which its estimates are better than one from lucky tuples of this
    /// probability. Partitions are few, so that they give bounds late.
    pub fn rows_to_beat(&self, probability: f64) -> u64 {
        let units = self.level.as_ref().map_or(f64::INFINITY, |level| level.partitions() as f64);
        (probability.max(f64::from(MIN_CONTRIBUTING_UNITS + 1) / units) * self.population() as f64)
            as u64
    }

    /// The rows outside the head.
    pub fn population(&self) -> u64 {
        self.schedule.population
    }

    /// The sampled rows at which progress reaches `share`.
    pub fn rows_for(&self, share: f64) -> u64 {
        let (own_share, head) =
            ((share - self.progress_before) / (1.0 - self.progress_before), self.groups.head_rows);
        ((own_share * (head + self.population()) as f64).ceil() as u64).saturating_sub(head).max(1)
    }

    fn progress(&self) -> f64 {
        let (head, sample) = (self.groups.head_rows, &self.groups.sample);
        let own_share = (head + sample.rows()) as f64 / (head + self.population()) as f64;
        if sample.is_complete() {
            1.0
        } else {
            self.progress_before + (1.0 - self.progress_before) * own_share
        }
    }

    /// The sampled rows at the next checkpoint. `aim` is where the error rule should be met.
    pub fn next_checkpoint(&self, aim: Option<u64>) -> u64 {
        let rows = self.groups.sample.rows();
        let regular = (rows / GROWTH_DIVISOR)
            .max(rows.min(MAX_DOUBLED_ROWS))
            .min(self.population() / MAX_STEP_DIVISOR);
        let aimed = aim.filter(|&aim| aim > rows).map_or(regular, |aim| aim - rows);
        (rows + aimed.max(rows / AIMED_STEP_DIVISOR).min(regular).max(1)).max(FIRST_CHECKPOINT_ROWS)
    }

    /// An interrupted wave is dropped whole, so that the sample is always a prefix of the schedule.
    pub fn read_to(
        &mut self,
        checkpoint: u64,
        plan: &Plan,
        pipeline: &Pipeline,
        handle: &Handle,
        interrupt: Interrupt,
    ) -> Result<()> {
        let is_by_row = self.is_of_table()
            && self.max_fan_out == 1.0
            && self.groups.len() > MAX_GROUPS_PER_MORSEL;
        let unit = if is_by_row { Unit::Row } else { Unit::Morsel };
        loop {
            let per_thread = if self.groups.are_few() {
                WAVE_MORSELS_PER_THREAD
            } else {
                WAVE_MORSELS_PER_THREAD_FOR_MANY_GROUPS
            };
            let morsels = std::iter::from_fn(|| self.schedule.next_before(checkpoint, unit));
            let wave = if self.level.is_some() {
                PARTITIONS_AT_ONCE
            } else {
                per_thread * rayon::current_num_threads()
            };
            let morsels: Vec<_> = morsels.take(wave).collect();
            if morsels.is_empty() {
                return Ok(());
            }
            let partials = morsels.par_iter().with_max_len(1).map(|morsel| {
                pipeline.aggregate(plan, morsel, self.level.as_ref(), self.max_fan_out, interrupt)
            });
            let partials = partials.collect::<Result<Vec<_>>>()?;
            self.groups.merge(&morsels, &partials, self.groups.if_slow(interrupt))?;
            if self.groups.bytes() > self.max_group_bytes {
                return Err(Error::OutOfMemory(format!(
                    "it has {} groups so far",
                    self.groups.len()
                )));
            }
            handle.set_progress(self.progress());
        }
    }
}
