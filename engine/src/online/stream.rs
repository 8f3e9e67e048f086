//! The last stage of a query: one table is streamed, from checkpoint to checkpoint, and all the
//! others are whole.

use std::sync::atomic::AtomicIsize;

use dbo_estimator::Sampling;
use rayon::prelude::*;

use super::groups::Groups;
use super::pipeline::Pipeline;
use super::schedule::{Schedule, Unit};
use super::summary::Evidence;
use crate::error::Result;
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

pub(super) struct Stream {
    schedule: Schedule,
    pub groups: Groups,
    /// The rows of the other tables that were sampled before they were read whole.
    rows_before: u64,
}

impl Stream {
    pub fn new(plan: &Plan, seed: u64, rows_before: u64) -> Self {
        let schedule = Schedule::new(&plan.inputs.list[plan.joins.streamed].table, seed);
        Self { groups: Groups::new(plan, schedule.population), schedule, rows_before }
    }

    pub fn evidence(&self, plan: &Plan, pipeline: &Pipeline) -> Evidence<'_> {
        let groups = &self.groups;
        Evidence {
            groups,
            sampling: Sampling::Units(&groups.sample),
            max_fan_out: pipeline.max_fan_out(plan),
            progress: self.progress(),
        }
    }

    /// The rows outside the head.
    pub fn population(&self) -> u64 {
        self.schedule.population
    }

    /// The sampled rows at which progress reaches `share`.
    pub fn rows_for(&self, share: f64) -> u64 {
        let certain = self.rows_before + self.groups.head_rows;
        ((share * (certain + self.population()) as f64).ceil() as u64)
            .saturating_sub(certain)
            .max(1)
    }

    fn progress(&self) -> f64 {
        let (certain, sample) = (self.rows_before + self.groups.head_rows, &self.groups.sample);
        if sample.is_complete() {
            1.0
        } else {
            (certain + sample.rows()) as f64 / (certain + self.population()) as f64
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
        let is_by_row =
            pipeline.max_fan_out(plan) == 1.0 && self.groups.len() > MAX_GROUPS_PER_MORSEL;
        let (unit, no_lineage) =
            (if is_by_row { Unit::Row } else { Unit::Morsel }, AtomicIsize::new(0));
        loop {
            let per_thread = if self.groups.are_few() {
                WAVE_MORSELS_PER_THREAD
            } else {
                WAVE_MORSELS_PER_THREAD_FOR_MANY_GROUPS
            };
            let morsels = std::iter::from_fn(|| self.schedule.next_before(checkpoint, unit));
            let morsels: Vec<_> = morsels.take(per_thread * rayon::current_num_threads()).collect();
            if morsels.is_empty() {
                return Ok(());
            }
            let partials = morsels
                .par_iter()
                .with_max_len(1)
                .map(|morsel| Ok(pipeline.run(plan, morsel, &no_lineage, interrupt)?.0));
            let partials = partials.collect::<Result<Vec<_>>>()?;
            self.groups.merge(&morsels, &partials, self.groups.if_slow(interrupt))?;
            handle.set_progress(self.progress());
        }
    }
}
