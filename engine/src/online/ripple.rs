//! The first stage of a join of large tables without indexes: a ripple join (Haas and Hellerstein,
//! SIGMOD 1999), which gives estimates long before any hash table could be complete.
//!
//! Each step joins samples of equal size, which finds the most tuples for the rows read. Unlike the
//! paper's, a step starts afresh on samples twice as large. That at most doubles the work, and
//! keeps no state for each row from one step to the next. The stage ends while the samples are
//! still small beside their tables, and the tables are then read whole.

use std::ops::Range;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use dbo_estimator::Sampling;
use dbo_storage::Table;
use rand::prelude::*;
use rayon::prelude::*;

use super::flow::Lineage;
use super::groups::Groups;
use super::pipeline::Pipeline;
use super::schedule::{MAX_MORSEL_ROWS, Morsel, Part, Schedule, Unit};
use super::summary::Evidence;
use crate::error::Result;
use crate::handle::Interrupt;
use crate::plan::Plan;

const FIRST_SAMPLE_ROWS: u64 = 4096;
/// A table is read whole once its sample would be this part of it.
const WHOLE_DIVISOR: u64 = 8;
/// The rows and keys that the lineages of one step may hold.
const MAX_LINEAGE_ENTRIES: isize = 1 << 20;

pub(super) struct Ripple {
    sample_rows: u64,
    /// The streamed input's seed, and then each join's.
    seeds: Vec<u64>,
    /// The rows of the tables that are sampled at first, besides the streamed one.
    pub joined_rows: u64,
}

/// What one step has found.
pub(super) struct Lucky {
    groups: Groups,
    pub probability: f64,
    max_fan_out: f64,
    progress: f64,
}

impl Lucky {
    pub fn evidence(&self) -> Evidence<'_> {
        let Self { ref groups, probability, max_fan_out, progress } = *self;
        Evidence {
            groups,
            sampling: Sampling::Lucky(probability),
            is_by_row: false,
            max_fan_out,
            progress,
        }
    }
}

impl Ripple {
    pub fn new(plan: &Plan, seed: u64) -> Self {
        let (mut random, steps) = (StdRng::seed_from_u64(seed), 0..plan.joins.steps.len());
        let seeds = (0..=steps.end).map(|_| random.random()).collect();
        let sampled = steps.filter(|&step| plan.joins.is_sampled_at_first(step, &plan.inputs));
        Self {
            sample_rows: FIRST_SAMPLE_ROWS,
            seeds,
            joined_rows: sampled.map(|step| rows_of(plan, step)).sum(),
        }
    }

    /// The next estimate, or `None` once every input is whole that fits in memory.
    pub fn step(
        &mut self,
        plan: &mut Plan,
        pipeline: &mut Pipeline,
        interrupt: Interrupt,
    ) -> Result<Option<Lucky>> {
        let streamed_rows = u64::from(plan.inputs.list[plan.joins.streamed].table.rows());
        let rows = self.sample_rows;
        self.sample_rows = 2 * rows;
        let (mut shares, mut rows_read) = (Vec::new(), self.joined_rows + rows);
        let is_out_of_room =
            rows * pipeline.sampled_steps().count() as u64 > pipeline.free_rows() as u64;
        let is_due = |&step: &usize| {
            is_out_of_room
                || !plan.joins.is_sampled_at_first(step, &plan.inputs)
                || rows > rows_of(plan, step).min(streamed_rows) / WHOLE_DIVISOR
        };
        let (due, sampled): (Vec<_>, Vec<_>) = pipeline.sampled_steps().partition(is_due);
        if !complete(due, plan, pipeline, interrupt)? {
            return complete(sampled, plan, pipeline, interrupt).map(|_| None);
        }
        for &step in &sampled {
            let table_rows = rows_of(plan, step);
            let table = &plan.inputs.list[plan.joins.steps[step].input].table;
            pipeline.sample(plan, step, &sample(table, self.seeds[step + 1], rows), interrupt)?;
            shares.push(rows as f64 / table_rows as f64);
            rows_read -= table_rows - rows;
        }
        if shares.is_empty() {
            return Ok(None);
        }
        shares.insert(0, rows as f64 / streamed_rows as f64);

        let stretches = sample(&plan.inputs.list[plan.joins.streamed].table, self.seeds[0], rows);
        let morsels = stretches
            .par_chunks(stretches.len().div_ceil(rows.div_ceil(MAX_MORSEL_ROWS / 8) as usize));
        let budget = AtomicIsize::new(MAX_LINEAGE_ENTRIES);
        let found = morsels.map(|stretches| {
            let rows = stretches.iter().map(|rows| rows.len() as u64).sum();
            pipeline.trace(
                plan,
                &Morsel { part: Part::Rows(stretches.to_vec()), rows, unit: Unit::Row },
                &budget,
                interrupt,
            )
        });
        let found = found.collect::<Result<Vec<_>>>()?;
        if budget.load(Relaxed) < 0 {
            // The estimate rests on enough tuples to wait for the whole tables.
            return complete(sampled, plan, pipeline, interrupt).map(|_| None);
        }
        let lineages = || found.iter().map(|(_, lineage)| lineage);
        let brought_by_a_row = |step| {
            heaviest_key(lineages(), step) as f64 * pipeline.max_fan_out_from(step + 1, plan)
        };
        Ok(Some(Lucky {
            max_fan_out: pipeline
                .sampled_steps()
                .map(brought_by_a_row)
                .fold(pipeline.max_fan_out_from(0, plan), f64::max),
            groups: Groups::of_lucky_tuples(plan, &found, rows, &shares)?,
            probability: shares.iter().product(),
            progress: rows_read as f64 / (self.joined_rows + streamed_rows) as f64,
        }))
    }
}

/// Reads the inputs of these joins whole. False if one of them does not fit in memory.
fn complete(
    mut steps: Vec<usize>,
    plan: &mut Plan,
    pipeline: &mut Pipeline,
    interrupt: Interrupt,
) -> Result<bool> {
    // The sieves of the smaller tables thin out the larger.
    steps.sort_by_key(|&step| rows_of(plan, step));
    steps
        .into_iter()
        .try_fold(true, |all_fit, step| Ok(all_fit & pipeline.complete(plan, step, interrupt)?))
}

fn rows_of(plan: &Plan, step: usize) -> u64 {
    plan.inputs.list[plan.joins.steps[step].input].table.rows().into()
}

/// The first `rows` rows of the table in the order of `seed`.
fn sample(table: &Table, seed: u64, rows: u64) -> Vec<Range<u32>> {
    Schedule::new(table, seed).take_rows(rows)
}

/// The most tuples that sought one key. A row with that key would bring them all, and the sample
/// has most likely missed it, so the pad must allow for it.
fn heaviest_key<'a>(lineages: impl Iterator<Item = &'a Lineage>, step: usize) -> usize {
    let mut keys: Vec<i64> = lineages.flat_map(|lineage| &lineage.sought[step]).copied().collect();
    keys.par_sort_unstable();
    keys.chunk_by(i64::eq).map(<[i64]>::len).max().unwrap_or(0)
}
