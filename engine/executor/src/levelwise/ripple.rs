//! The first phase of a join of large tables without indexes: a ripple join (Haas and Hellerstein,
//! SIGMOD 1999), which gives estimates long before any hash table could be complete.
//!
//! Each turn joins samples of equal size, which finds the most tuples for the rows read. Unlike the
//! paper's, a turn starts afresh on samples twice as large. That at most doubles the work, and
//! keeps no state for each row from one turn to the next. The phase ends while the samples are
//! still small beside their tables, and the tables are then read whole.

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use rand::prelude::*;

use super::search::{Main, Round, Search};
use super::skew::MIN_HEAVY_COUNT;
use super::slices::Slices;
use crate::plan::Joins;
use crate::sink::aggregate::AggregateState;
use crate::source::Schedule;

const FIRST_SAMPLE_ROWS: u64 = 4096;
/// Where nearly all rows join one another, samples start as small as this.
const MIN_SAMPLE_ROWS: u64 = 64;
/// A table is read whole once its sample would exceed its rows divided by this.
const FULL_READ_DIVISOR: u64 = 8;

/// The state of a ripple join between its turns.
pub(crate) struct Ripple {
    sample_rows: u64,
    /// Each join's seed, and then the streamed input's.
    seeds: Vec<u64>,
    /// The rows of the tables that are sampled at first, besides the streamed one.
    joined_rows: u64,
    /// The share of the rows of all these tables that was read.
    pub progress: f64,
}

impl Ripple {
    pub fn new(state: &mut AggregateState) -> Self {
        let joins = &state.stream.joiner.joins;
        let numbers = 0..joins.steps.len();
        let sampled = numbers.clone().filter(|&join| joins.is_sampled_at_first(join));
        Self {
            sample_rows: FIRST_SAMPLE_ROWS,
            seeds: (0..=numbers.end).map(|_| state.random.random()).collect(),
            joined_rows: sampled.map(|join| rows_of(joins, join)).sum(),
            progress: 0.0,
        }
    }

    /// Joins larger samples, to give the groups a better estimate. It returns false once every
    /// input that fits in memory is whole.
    pub fn turn(&mut self, state: &mut AggregateState, interrupt: Interrupt) -> Result<bool> {
        let streamed = state.stream.joiner.joins.streamed_table().clone();
        let streamed_rows = Schedule::of_table(&streamed, 0).population;
        let rows = self.sample_rows;
        self.sample_rows = 2 * rows;
        let is_out_of_room = rows * state.stream.joiner.sampled_joins().count() as u64
            > state.stream.joiner.free_rows() as u64;
        let is_due = |&join: &usize| {
            is_out_of_room
                || !state.stream.joiner.joins.is_sampled_at_first(join)
                || rows
                    > rows_of(&state.stream.joiner.joins, join).min(streamed_rows)
                        / FULL_READ_DIVISOR
        };
        let (due, sampled): (Vec<_>, Vec<_>) =
            state.stream.joiner.sampled_joins().partition(is_due);
        if !complete(due, state, interrupt)? || sampled.is_empty() {
            return self.end(state, interrupt);
        }
        if state
            .groups
            .steps()
            .last()
            .is_some_and(|step| step.max_fan_out >= MIN_HEAVY_COUNT as f64)
        {
            state.skew.measure(&state.stream.joiner.joins, interrupt)?;
        }

        let joins = &state.stream.joiner.joins;
        let samples = sampled
            .iter()
            .map(|&join| (join, rows as f64 / rows_of(joins, join) as f64, self.seeds[join]));
        let mut search = Search::new(1, samples, state);
        let seed = self.seeds[joins.steps.len()];
        let head = state.skew.head_rows(joins.streamed, joins);
        let mut main =
            Slices::new(&streamed, seed, rows as f64 / streamed_rows as f64, false, head);
        let unread: u64 = sampled.iter().map(|&join| rows_of(joins, join) - rows).sum();
        if search.round(Main::Table(&mut main), None, state, interrupt)? == Round::Overflowed {
            if state.groups.steps().is_empty() && rows > MIN_SAMPLE_ROWS {
                self.sample_rows = rows / 4;
                return self.turn(state, interrupt);
            }
            // The estimate rests on enough tuples to wait for the whole tables.
            return self.end(state, interrupt);
        }
        state.groups.drop_all_but_last_step();
        self.progress =
            (self.joined_rows - unread + rows) as f64 / (self.joined_rows + streamed_rows) as f64;
        Ok(true)
    }

    /// Makes every input whole that fits in memory. Like the last turn, it returns false.
    pub fn end(&mut self, state: &mut AggregateState, interrupt: Interrupt) -> Result<bool> {
        complete(state.stream.joiner.sampled_joins().collect(), state, interrupt)?;
        let left = state
            .stream
            .joiner
            .sampled_joins()
            .filter(|&join| state.stream.joiner.joins.is_sampled_at_first(join));
        let read = self.joined_rows
            - left.map(|join| rows_of(&state.stream.joiner.joins, join)).sum::<u64>();
        let all = self.joined_rows + u64::from(state.stream.joiner.joins.streamed_table().rows());
        self.progress = self.progress.max(read as f64 / all.max(1) as f64);
        Ok(false)
    }
}

/// Reads the inputs of these joins whole. It returns false if one of them does not fit in memory.
fn complete(
    mut joins: Vec<usize>,
    state: &mut AggregateState,
    interrupt: Interrupt,
) -> Result<bool> {
    // The runtime filters of the smaller tables thin out the larger.
    joins.sort_by_key(|&join| rows_of(&state.stream.joiner.joins, join));
    joins.into_iter().try_fold(true, |all_fit, join| {
        Ok(all_fit & state.stream.joiner.complete(join, interrupt)?)
    })
}

fn rows_of(joins: &Joins, join: usize) -> u64 {
    joins.steps[join].table.rows().into()
}
