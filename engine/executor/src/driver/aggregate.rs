//! The task of an aggregate query, which goes through its phases until it is exact.

use std::sync::Arc;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;

use super::checkpoints::{Reading, SampledScan};
use super::dependencies::ApplyWatch;
use super::{Demand, Outcome, Snapshots, StopRules, Task};
use crate::context::QueryContext;
use crate::levelwise::{Level, Ripple, ScanPhase};
use crate::operator::expected_partitioned_joins;
use crate::plan::{Aggregation, Pipeline, Source};
use crate::sink::aggregate::{AggregateState, ExactRows, Overflow};
use crate::snapshot::{self, Snapshot};

/// With many groups, this many rows are read for each of them between two snapshots.
const ROWS_PER_GROUP_BETWEEN_SNAPSHOTS: u64 = 128;
/// This many are read if snapshots are made only for the case of an interruption.
const ROWS_PER_GROUP_BETWEEN_UNSEEN_SNAPSHOTS: u64 = 1024;

pub(super) struct AggregateTask {
    state: AggregateState,
    context: Arc<QueryContext>,
    applies: ApplyWatch,
    phase: Phase,
    /// The level under way, from 1.
    level: usize,
    /// The number of levels, which is only expected until the ripple join has ended.
    levels: usize,
    /// The progress that the ripple join made. The levels share the rest equally.
    ripple_progress: f64,
    progress: f64,
    /// The sampled rows at which the next snapshot is affordable.
    next_snapshot_rows: u64,
    /// The sampled rows at which the error rule should be met.
    aim: Option<u64>,
    has_estimated: bool,
    /// The tuples behind the exact result, once they are known.
    tuples: u64,
}

/// The phases, in their order. Most queries have only `Scan` and `Emit`.
enum Phase {
    /// Samples of the inputs that have no index are joined, until their hash tables are built.
    Ripple(Ripple),
    /// Both sides of a join whose hash table does not fit go to disk. Each such join makes a level.
    Partition(Box<ScanPhase>),
    /// The source is read in random order, and its tuples are added to their groups.
    Scan(Box<SampledScan>),
    /// The groups have outgrown their memory, and are computed a partition at a time.
    Overflow(Box<Overflow>, Box<ExactRows>),
    /// The exact groups are handed out in order.
    Emit(Box<ExactRows>),
    /// The task is between two phases, or has failed.
    Vacant,
}

impl AggregateTask {
    pub fn new(
        pipeline: &Arc<Pipeline>,
        aggregation: &Arc<Aggregation>,
        seed: u64,
        context: &Arc<QueryContext>,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let mut state = AggregateState::new(pipeline, aggregation, seed, context, interrupt)?;
        let (phase, levels) = match pipeline.source {
            Source::Groups(_) => {
                state.stream.joiner.build_all(interrupt)?;
                (Phase::Scan(SampledScan::new(1, &mut state)?.into()), 1)
            }
            Source::Table => {
                let partitioned = expected_partitioned_joins(&pipeline.joins, &context.budget);
                (Phase::Ripple(Ripple::new(&mut state)), partitioned.len() + 1)
            }
        };
        Ok(Self {
            context: context.clone(),
            applies: ApplyWatch::new(context),
            level: 1,
            ripple_progress: 0.0,
            progress: 0.0,
            next_snapshot_rows: 0,
            aim: None,
            has_estimated: false,
            tuples: 0,
            state,
            phase,
            levels,
        })
    }

    fn ripple(&mut self, mut ripple: Ripple, demand: Demand) -> Result<Outcome> {
        let goes_on = match demand.snapshots {
            Snapshots::ExactOnly => ripple.end(&mut self.state, demand.interrupt)?,
            _ => ripple.turn(&mut self.state, demand.interrupt)?,
        };
        self.ripple_progress = ripple.progress;
        self.progress = ripple.progress;
        if goes_on {
            self.phase = Phase::Ripple(ripple);
            return Ok(self.checkpoint(demand));
        }
        self.levels = self.state.stream.joiner.sampled_joins().count() + 1;
        self.begin_level(None, demand.interrupt)?;
        Ok(Outcome::Worked)
    }

    /// Each level but the last partitions one join that did not fit in memory.
    fn begin_level(&mut self, before: Option<Level>, interrupt: Interrupt) -> Result<()> {
        self.level += usize::from(before.is_some());
        let state = &mut self.state;
        let join = state.stream.joiner.sampled_joins().nth(self.level - 1);
        self.phase = match join {
            Some(join) => {
                Phase::Partition(ScanPhase::new(self.level, join, before, state, interrupt)?.into())
            }
            None => {
                if let Some(level) = before {
                    state.stream.read_partitions_of(level);
                }
                Phase::Scan(SampledScan::new(self.level, state)?.into())
            }
        };
        Ok(())
    }

    fn partition(&mut self, mut phase: Box<ScanPhase>, demand: Demand) -> Result<Outcome> {
        phase.round(&mut self.state, demand.interrupt)?;
        self.progress = self.progress_at(phase.share_done());
        let outcome = self.checkpoint(demand);
        if !phase.is_complete() {
            self.phase = Phase::Partition(phase);
            return Ok(outcome);
        }
        let mut level = phase.into_level(&self.state);
        // A run that only wants the exact answer is spared this pass. If it is interrupted, the
        // estimate of the first level stands.
        if will_show_estimate(demand) {
            level.count_keys(&self.state.stream.joiner.joins, demand.interrupt)?;
        }
        self.begin_level(Some(level), demand.interrupt)?;
        Ok(outcome)
    }

    /// The progress when this share of the level under way is done.
    fn progress_at(&self, share: f64) -> f64 {
        let levels_done = (self.level - 1) as f64 + share;
        self.ripple_progress + (1.0 - self.ripple_progress) * levels_done / self.levels as f64
    }

    fn scan(&mut self, mut scan: Box<SampledScan>, demand: Demand) -> Result<Outcome> {
        let Demand { snapshots, rules, interrupt } = demand;
        let before = self.progress_at(0.0);
        // The sampled rows at which the fraction rule is met, or the source is exhausted.
        let end = scan.rows_for((rules.last_share() - before) / (1.0 - before));
        let rows = self.state.groups.sample().rows();
        if !will_show_estimate(demand) && self.next_snapshot_rows > 0 {
            let affordable =
                ROWS_PER_GROUP_BETWEEN_UNSEEN_SNAPSHOTS * self.state.groups.len() as u64;
            self.next_snapshot_rows = self.next_snapshot_rows.max(affordable);
        }
        let is_watched = will_show_estimate(demand);
        if !is_watched {
            scan.stop_watching();
        }
        if snapshots == Snapshots::ExactOnly
            || !is_watched && scan.is_brief(&self.state)
            || rules.last_share() == 1.0 && self.next_snapshot_rows >= end
        {
            scan.give_up_estimates(&mut self.state);
        }
        let [done, left] = [rows, end.saturating_sub(rows)]
            .map(|rows| rows as f64 / scan.population().max(1) as f64);
        self.applies.decorrelate_if_due(done, left, interrupt)?;
        self.state.stream.build_due_runtime_filters(done, left, interrupt)?;

        let checkpoint =
            scan.next_checkpoint(rows, self.aim).min(if rows < end { end } else { u64::MAX });
        let handle = &self.context.handle;
        let show_progress = |share| {
            if snapshots != Snapshots::ExactOnly {
                handle.set_progress(before + (1.0 - before) * share);
            }
        };
        let reading = scan.read_to(checkpoint, &mut self.state, interrupt, show_progress);
        let share_done = scan.share_done(&self.state.groups);
        self.progress = self.progress_at(share_done);
        if reading? == Reading::OutOfMemory {
            let overflow = Overflow::new(&mut self.state, share_done);
            self.phase =
                Phase::Overflow(overflow.into(), ExactRows::new(&self.state, false).into());
            return Ok(Outcome::Worked);
        } else if self.state.groups.sample().is_complete() {
            return self.finish_scan(interrupt);
        }
        let outcome = self.scan_checkpoint(end, scan.population(), demand);
        self.phase = Phase::Scan(scan);
        Ok(outcome)
    }

    fn finish_scan(&mut self, interrupt: Interrupt) -> Result<Outcome> {
        let groups = &self.state.groups;
        self.tuples = groups.found_tuples(groups.steps().len() - 1);
        let interrupt = groups.if_slow(interrupt);
        let mut exact = ExactRows::new(&self.state, groups.are_few());
        let rows = exact.push(groups, interrupt)?;
        self.state.free_groups();
        self.phase = Phase::Emit(exact.into());
        Ok(Outcome::Rows(rows))
    }

    /// Makes an estimate if one is wanted and affordable, and aims the next checkpoint at the error rule.
    fn scan_checkpoint(&mut self, end: u64, population: u64, demand: Demand) -> Outcome {
        let groups = &self.state.groups;
        let rows = groups.sample().rows();
        // A slow snapshot is made ahead, as an interruption will not wait for one.
        let is_wanted = demand.snapshots == Snapshots::Each
            || demand.rules.error.is_some()
            || !groups.are_few()
            || !self.has_estimated;
        if groups.has_given_up_estimates() {
            return Outcome::Worked;
        } else if rows >= end {
            self.progress = self.progress.max(demand.rules.last_share());
        } else if !is_wanted || rows < self.next_snapshot_rows {
            return Outcome::Worked;
        }
        let outcome = self.checkpoint(demand);
        let Outcome::Estimate(estimate) = &outcome else { return outcome };
        let groups = &self.state.groups;
        if !groups.are_few() {
            self.next_snapshot_rows = rows + ROWS_PER_GROUP_BETWEEN_SNAPSHOTS * groups.len() as u64;
        }
        let can_aim = groups.rests_on_last_step() && !self.context.options.anytime;
        self.aim = demand.rules.error.filter(|_| can_aim).and_then(|wanted| {
            // The square of an error falls as (1 - share) / share.
            let share = groups.sample().share();
            let odds = share / (1.0 - share) * (estimate.relative_error()? / wanted).powi(2);
            Some((odds / (1.0 + odds) * population as f64) as u64)
        });
        outcome
    }

    fn checkpoint(&mut self, demand: Demand) -> Outcome {
        if demand.snapshots == Snapshots::ExactOnly {
            return Outcome::Worked;
        }
        let estimate = self.make_estimate(demand.rules, demand.interrupt);
        self.has_estimated |= estimate.is_some();
        estimate.map_or(Outcome::Worked, |estimate| Outcome::Estimate(estimate.into()))
    }

    /// There is none before any step has read anything, or if an expression fails on estimates, as it may
    /// not on the exact values. An interruption here is met again by the next phase.
    fn make_estimate(&self, rules: &StopRules, interrupt: Interrupt) -> Option<Snapshot> {
        let (estimate, is_decided) =
            snapshot::estimate(&self.state, &self.context.options, interrupt).ok()??;
        let estimate = Snapshot {
            progress: self.progress,
            level: self.level,
            levels: self.levels,
            ..estimate
        };
        Some(Snapshot { state: rules.state_of(&estimate, is_decided), ..estimate })
    }

    fn overflow(
        &mut self,
        mut overflow: Box<Overflow>,
        mut exact: Box<ExactRows>,
        interrupt: Interrupt,
    ) -> Result<Outcome> {
        let mut rows = Vec::new();
        for groups in overflow.advance(&mut self.state, interrupt)? {
            rows.extend(exact.push(&groups, interrupt)?);
        }
        self.progress = self.progress_at(overflow.share_done());
        self.phase = if overflow.is_complete() {
            Phase::Emit(exact)
        } else {
            Phase::Overflow(overflow, exact)
        };
        Ok(Outcome::Rows(rows))
    }
}

/// Whether an estimate will be seen even if nothing interrupts the query.
fn will_show_estimate(demand: Demand) -> bool {
    demand.snapshots == Snapshots::Each || demand.rules.are_set()
}

impl Task for AggregateTask {
    fn advance(&mut self, demand: Demand) -> Result<Outcome> {
        match std::mem::replace(&mut self.phase, Phase::Vacant) {
            Phase::Ripple(ripple) => self.ripple(ripple, demand),
            Phase::Partition(phase) => self.partition(phase, demand),
            Phase::Scan(scan) => self.scan(scan, demand),
            Phase::Overflow(overflow, exact) => self.overflow(overflow, exact, demand.interrupt),
            Phase::Emit(mut exact) => {
                let rows = exact.next(demand.interrupt)?;
                self.phase = Phase::Emit(exact);
                Ok(rows.map_or(Outcome::Done, |rows| Outcome::Rows(vec![rows])))
            }
            Phase::Vacant => unreachable!("a query ends at its first error"),
        }
    }

    fn progress(&self) -> f64 {
        self.progress
    }

    fn heading(&self) -> Snapshot {
        let heading = snapshot::heading(&self.state.aggregation, self.tuples);
        Snapshot { level: self.level, levels: self.levels, ..heading }
    }

    fn estimate(&self) -> Option<Snapshot> {
        let groups = &self.state.groups;
        (groups.are_few() && !groups.has_given_up_estimates())
            .then(|| self.make_estimate(&StopRules::NONE, Interrupt::NEVER))?
    }
}
