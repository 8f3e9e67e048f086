//! The first stage of a join of large tables without indexes: a ripple join (Haas and Hellerstein,
//! SIGMOD 1999), which gives estimates long before any hash table could be complete.
//!
//! Each turn joins samples of equal size, which finds the most tuples for the rows read. Unlike the
//! paper's, a turn starts afresh on samples twice as large. That at most doubles the work, and
//! keeps no state for each row from one turn to the next. The stage ends while the samples are
//! still small beside their tables, and the tables are then read whole.

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use rand::prelude::*;

use super::search::{Main, Round, Search};
use super::skew::MIN_HEAVY_COUNT;
use super::slices::Slices;
use crate::online::schedule::Schedule;
use crate::online::work::Work;
use crate::plan::Plan;

const FIRST_SAMPLE_ROWS: u64 = 4096;
/// Where nearly all rows join one another, samples start as small as this.
const MIN_SAMPLE_ROWS: u64 = 64;
/// A table is read whole once its sample would be this part of it.
const WHOLE_DIVISOR: u64 = 8;

pub(in crate::online) struct Ripple {
    sample_rows: u64,
    /// Each join's seed, and then the streamed input's.
    seeds: Vec<u64>,
    /// The rows of the tables that are sampled at first, besides the streamed one.
    joined_rows: u64,
    /// The share of the rows of all these tables that was read.
    pub progress: f64,
}

impl Ripple {
    pub fn new(work: &mut Work) -> Self {
        let (plan, joins) = (&work.plan, 0..work.plan.joins.steps.len());
        let sampled = joins.clone().filter(|&join| plan.joins.is_sampled_at_first(join));
        Self {
            sample_rows: FIRST_SAMPLE_ROWS,
            seeds: (0..=joins.end).map(|_| work.random.random()).collect(),
            joined_rows: sampled.map(|join| rows_of(plan, join)).sum(),
            progress: 0.0,
        }
    }

    /// Gives the groups a better estimate. False once every input is whole that fits in memory.
    pub fn turn(&mut self, work: &mut Work, interrupt: Interrupt) -> Result<bool> {
        let streamed = work.plan.streamed_table().clone();
        let streamed_rows = Schedule::new(&streamed, 0).population;
        let rows = self.sample_rows;
        self.sample_rows = 2 * rows;
        let is_out_of_room =
            rows * work.pipeline.sampled_joins().count() as u64 > work.pipeline.free_rows() as u64;
        let is_due = |&join: &usize| {
            is_out_of_room
                || !work.plan.joins.is_sampled_at_first(join)
                || rows > rows_of(&work.plan, join).min(streamed_rows) / WHOLE_DIVISOR
        };
        let (due, sampled): (Vec<_>, Vec<_>) = work.pipeline.sampled_joins().partition(is_due);
        if !complete(due, work, interrupt)? || sampled.is_empty() {
            return self.end(sampled, work, interrupt);
        }
        if work.groups.steps().last().is_some_and(|step| step.max_fan_out >= MIN_HEAVY_COUNT as f64)
        {
            work.skew.measure(&work.plan, interrupt)?;
        }

        let plan = &work.plan;
        let joins = sampled
            .iter()
            .map(|&join| (join, rows as f64 / rows_of(plan, join) as f64, self.seeds[join]));
        let mut search = Search::new(1, joins, work);
        let (seed, head) =
            (self.seeds[plan.joins.steps.len()], work.skew.head_rows(plan.joins.streamed, plan));
        let mut main =
            Slices::new(&streamed, seed, rows as f64 / streamed_rows as f64, false, head);
        let unread: u64 = sampled.iter().map(|&join| rows_of(plan, join) - rows).sum();
        if search.round(Main::Table(&mut main), None, work, interrupt)? == Round::Overflowed {
            if work.groups.steps().is_empty() && rows > MIN_SAMPLE_ROWS {
                self.sample_rows = rows / 4;
                return self.turn(work, interrupt);
            }
            // The estimate rests on enough tuples to wait for the whole tables.
            return self.end(sampled, work, interrupt);
        }
        work.groups.drop_all_but_last_step();
        self.progress =
            (self.joined_rows - unread + rows) as f64 / (self.joined_rows + streamed_rows) as f64;
        Ok(true)
    }

    fn end(&mut self, sampled: Vec<usize>, work: &mut Work, interrupt: Interrupt) -> Result<bool> {
        complete(sampled, work, interrupt)?;
        let left =
            work.pipeline.sampled_joins().filter(|&join| work.plan.joins.is_sampled_at_first(join));
        let read = self.joined_rows - left.map(|join| rows_of(&work.plan, join)).sum::<u64>();
        let all = self.joined_rows + u64::from(work.plan.streamed_table().rows());
        self.progress = self.progress.max(read as f64 / all.max(1) as f64);
        Ok(false)
    }
}

/// Reads the inputs of these joins whole. False if one of them does not fit in memory.
fn complete(mut joins: Vec<usize>, work: &mut Work, interrupt: Interrupt) -> Result<bool> {
    // The sieves of the smaller tables thin out the larger.
    joins.sort_by_key(|&join| rows_of(&work.plan, join));
    joins.into_iter().try_fold(true, |all_fit, join| {
        Ok(all_fit & work.pipeline.complete(&mut work.plan.joins, join, interrupt)?)
    })
}

fn rows_of(plan: &Plan, join: usize) -> u64 {
    plan.joins.steps[join].table.rows().into()
}
