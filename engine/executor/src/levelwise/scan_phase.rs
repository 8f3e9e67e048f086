//! The scan phase of a levelwise step: both sides of a join go to disk, a round at a time, and each
//! round is searched for lucky tuples.

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use rand::prelude::*;

use super::level::{Level, MAX_ROUNDS};
use super::search::{Main, Round, Search};
use super::slices::Slices;
use crate::sink::aggregate::AggregateState;

/// Fewer rounds find more tuples in all, but give estimates later.
const MIN_ROUNDS: u32 = 4;
const MAX_ROUND_TUPLES: f64 = 4e6;
/// A search hashes at most this share of an input, unless its slices are small anyway.
const SEARCHED_SHARE: f64 = 0.25;
const SMALL_SLICE_ROWS: f64 = 65_536.0;
/// After a round with too many lucky tuples, the size of the slices is multiplied by this.
const THINNING: f64 = 0.25;
/// A search ends once the groups take their memory budget divided by this.
const GROUP_MEMORY_DIVISOR: usize = 4;
/// Each round has this many task numbers to itself, which is more than it can use.
const TASKS_PER_ROUND: usize = 1 << 20;

/// Fills the partitions of one [`Level`], and meanwhile searches for lucky tuples.
pub(crate) struct ScanPhase {
    main: MainInput,
    target: Level,
    search: Search,
    rounds: u32,
    rounds_done: u32,
    /// Whether a round has added its lucky tuples to the groups. The search can be thinned only
    /// until then.
    has_counted: bool,
}

enum MainInput {
    Table(Slices),
    Level(Box<Level>),
}

impl ScanPhase {
    /// Starts the scan phase of level `number`. It partitions for `join` the output of the level
    /// `before`, or else the streamed table.
    pub fn new(
        number: usize,
        join: usize,
        before: Option<Level>,
        state: &mut AggregateState,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let remaining: Vec<_> =
            state.stream.joiner.sampled_joins().filter(|&other| other >= join).collect();
        state.skew.measure(&state.stream.joiner.joins, interrupt)?;
        let joins = &state.stream.joiner.joins;
        let tuples = before
            .as_ref()
            .map_or(f64::from(joins.streamed_table().rows()), |level| level.probe_tuples() as f64);
        let slice_tuples = state.stream.joiner.free_rows().max(1) as f64 / remaining.len() as f64;
        let fitting_share = |join: usize| slice_tuples / joins.expected_rows(join).max(1.0);
        let for_memory = remaining.iter().map(|&join| SEARCHED_SHARE / fitting_share(join));
        let rounds = for_memory.fold(tuples / MAX_ROUND_TUPLES, f64::max);
        let rounds = (rounds as u32).clamp(MIN_ROUNDS, MAX_ROUNDS).next_power_of_two();

        let round_share = f64::from(rounds).recip();
        let searched = remaining.iter().filter(|_| joins.can_search(&remaining)).map(|&join| {
            let affordable = (SEARCHED_SHARE * round_share)
                .max(SMALL_SLICE_ROWS / f64::from(joins.steps[join].table.rows()));
            (join, round_share.min(affordable).min(fitting_share(join)), state.random.random())
        });
        let searched: Vec<_> = searched.collect();
        let main = before.map_or_else(
            || {
                let head = state.skew.head_rows(joins.streamed, joins);
                MainInput::Table(Slices::new(
                    joins.streamed_table(),
                    state.random.random(),
                    round_share,
                    false,
                    head,
                ))
            },
            |level| MainInput::Level(level.into()),
        );
        let search = Search::new(number, searched.into_iter(), state);
        Ok(Self {
            main,
            target: Level::new(join, tuples, state)?,
            search,
            rounds,
            rounds_done: 0,
            has_counted: false,
        })
    }

    pub fn share_done(&self) -> f64 {
        f64::from(self.rounds_done) / f64::from(self.rounds)
    }

    pub fn is_complete(&self) -> bool {
        self.rounds_done == self.rounds
    }

    /// Partitions and searches one more slice. After an interruption the phase cannot go on.
    pub fn round(&mut self, state: &mut AggregateState, interrupt: Interrupt) -> Result<()> {
        let round = self.rounds_done;
        let first_task = round as usize * TASKS_PER_ROUND;
        let main = match &mut self.main {
            MainInput::Table(slices) => {
                let rows = slices.slice_rows();
                let rounds_left = u64::from(self.rounds - round);
                state.stream.joiner.build_due_runtime_filters(
                    rows * u64::from(round + 1),
                    rows * rounds_left,
                    interrupt,
                )?;
                Main::Table(slices)
            }
            MainInput::Level(level) => Main::Level(level, round, self.rounds),
        };
        match self.search.round(main, Some((&self.target, first_task)), state, interrupt)? {
            Round::Overflowed if !self.has_counted => {
                self.search = self.search.thinned(THINNING, state)
            }
            Round::Counted
                if state.groups.bytes() < state.max_group_bytes() / GROUP_MEMORY_DIVISOR =>
            {
                self.has_counted = true
            }
            _ => self.search = Search::default(),
        }
        state.stream.joiner.drop_samples();
        self.target.partition_input(
            round,
            self.rounds,
            first_task,
            &state.stream.joiner.joins,
            interrupt,
        )?;
        self.rounds_done += 1;
        Ok(())
    }

    pub fn into_level(self, state: &AggregateState) -> Level {
        self.target.completed(state)
    }
}
