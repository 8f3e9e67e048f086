//! Running a plan through its stages, until it is exact or a rule stops it.

use dbo_common::error::{Error, Result};
use dbo_common::handle::{Handle, Interrupt};

use super::levelwise::{Level, Ripple, ScanPhase};
use super::pipeline::expected_partitioned_joins;
use super::stream::{Reading, Stream};
use super::work::{Conditions, Work};
use super::{overflow, summary};
use crate::plan::Plan;
use crate::snapshot::{Snapshot, State};

/// With many groups, this many rows are read for each of them between two snapshots.
const ROWS_PER_GROUP_BETWEEN_SNAPSHOTS: u64 = 128;
/// And so many if they are made only for the case of an interruption.
const ROWS_PER_GROUP_BETWEEN_UNSEEN_SNAPSHOTS: u64 = 1024;

pub(crate) struct OnlineRun {
    work: Work,
    conditions: Conditions,
    /// `None` while one is running, and after an error.
    stage: Option<Stage>,
    /// The level under way, from 1, and the number of levels: only expected during the ripple join.
    level: usize,
    levels: usize,
    /// The progress that the ripple join made. The levels share the rest equally.
    ripple_progress: f64,
    progress: f64,
    /// The streamed rows at which the next snapshot is affordable.
    next_snapshot_rows: u64,
    /// The streamed rows at which the error rule should be met.
    aim: Option<u64>,
    last: Option<Snapshot>,
}

enum Stage {
    Ripple(Ripple),
    Scan(Box<ScanPhase>),
    Stream(Box<Stream>),
}

/// What one call of [`OnlineRun::advance`] may ask for and be stopped by.
#[derive(Clone, Copy)]
struct Call<'a> {
    handle: &'a Handle,
    interrupt: Interrupt<'a>,
    to_the_end: bool,
}

impl OnlineRun {
    pub fn new(plan: Plan, conditions: Conditions, interrupt: Interrupt) -> Result<Self> {
        let levels = if plan.is_groupwise() {
            1
        } else {
            expected_partitioned_joins(&plan.joins, &conditions.budget).len() + 1
        };
        let mut work = Work::new(plan, conditions.budget.clone(), conditions.seed, interrupt)?;
        let stage = match work.slicer {
            Some(_) => Stage::Stream(Stream::new(1, None, &mut work).into()),
            None => Stage::Ripple(Ripple::new(&mut work)),
        };
        Ok(Self {
            stage: Some(stage),
            level: 1,
            ripple_progress: 0.0,
            progress: 0.0,
            next_snapshot_rows: 0,
            aim: None,
            last: None,
            work,
            levels,
            conditions,
        })
    }

    pub fn has_time_limit(&self) -> bool {
        self.conditions.options.time.is_some()
    }

    /// Runs to the next snapshot, or with `to_the_end` to the last one.
    pub fn advance(&mut self, handle: &Handle, to_the_end: bool) -> Result<Snapshot> {
        loop {
            // A time limit waits for the first estimate.
            let interrupt =
                handle.interrupt(self.conditions.deadline().filter(|_| self.last.is_some()));
            let call = Call { handle, interrupt, to_the_end };
            let outcome = match self.stage.take().expect("a query ends at its first error") {
                Stage::Ripple(ripple) => self.ripple(ripple, call),
                Stage::Scan(phase) => self.scan(phase, call),
                Stage::Stream(mut stream) => {
                    let outcome = self.stream(&mut stream, call);
                    self.stage = Some(Stage::Stream(stream));
                    outcome
                }
            };
            handle.set_progress(self.progress);
            match outcome {
                Err(Error::Cancelled) => return self.interrupted(),
                Err(error) => return Err(error),
                Ok(Some(snapshot)) if snapshot.state != State::Running => return Ok(snapshot),
                Ok(Some(snapshot)) => {
                    let snapshot = self.last.insert(snapshot);
                    if !to_the_end {
                        return Ok(snapshot.clone());
                    }
                }
                Ok(None) => {}
            }
        }
    }

    fn ripple(&mut self, mut ripple: Ripple, call: Call) -> Result<Option<Snapshot>> {
        let goes_on = ripple.turn(&mut self.work, call.interrupt)?;
        (self.ripple_progress, self.progress) = (ripple.progress, ripple.progress);
        if !goes_on {
            self.levels = self.work.pipeline.sampled_joins().count() + 1;
            return self.begin_level(None, call).map(|()| None);
        }
        self.stage = Some(Stage::Ripple(ripple));
        Ok(self.estimate(call.interrupt))
    }

    /// Each level but the last partitions one join that did not fit in memory.
    fn begin_level(&mut self, before: Option<Level>, call: Call) -> Result<()> {
        self.level += usize::from(before.is_some());
        let join = self.work.pipeline.sampled_joins().nth(self.level - 1);
        self.stage = Some(match join {
            Some(join) => Stage::Scan(
                ScanPhase::new(self.level, join, before, &mut self.work, call.interrupt)?.into(),
            ),
            None => Stage::Stream(Stream::new(self.level, before, &mut self.work).into()),
        });
        Ok(())
    }

    fn scan(&mut self, mut phase: Box<ScanPhase>, call: Call) -> Result<Option<Snapshot>> {
        phase.round(&mut self.work, call.interrupt)?;
        self.progress = self.progress_at(phase.share_done());
        let snapshot = self.estimate(call.interrupt);
        if phase.is_complete() {
            let mut level = phase.into_level(&self.work);
            // A run that only wants the exact answer is spared this pass. If it is interrupted, the
            // estimate of the first level stands.
            if self.is_shown(call) {
                level.count_keys(&self.work.plan.joins, call.interrupt)?;
            }
            self.begin_level(Some(level), call)?;
        } else {
            self.stage = Some(Stage::Scan(phase));
        }
        Ok(snapshot)
    }

    /// Whether an estimate will be seen even if nothing interrupts the query.
    fn is_shown(&self, call: Call) -> bool {
        !call.to_the_end || self.conditions.options.has_stop_rule()
    }

    /// The progress when this share of the level under way is done.
    fn progress_at(&self, share: f64) -> f64 {
        let levels_done = (self.level - 1) as f64 + share;
        self.ripple_progress + (1.0 - self.ripple_progress) * levels_done / self.levels as f64
    }

    fn stream(&mut self, stream: &mut Stream, call: Call) -> Result<Option<Snapshot>> {
        let (before, fraction) =
            (self.progress_at(0.0), self.conditions.options.fraction.unwrap_or(1.0));
        let end = stream.rows_for((fraction - before) / (1.0 - before));
        let rows = self.work.groups.sample().rows();
        if !self.is_shown(call) && self.next_snapshot_rows > 0 {
            self.next_snapshot_rows = self
                .next_snapshot_rows
                .max(ROWS_PER_GROUP_BETWEEN_UNSEEN_SNAPSHOTS * self.work.groups.len() as u64);
        }
        if !self.conditions.is_watched || fraction == 1.0 && self.next_snapshot_rows >= end {
            stream.give_up_estimates(&mut self.work);
        }
        let [done, left] = [rows, end.saturating_sub(rows)]
            .map(|rows| rows as f64 / stream.population().max(1) as f64);
        (self.conditions.on_checkpoint)(done, left)?;
        if let Some(slicer) = &mut self.work.slicer {
            slicer.build_due_sieves(done, left, call.interrupt)?;
        } else if stream.level.is_none() {
            self.work.plan.joins.build_due_sieves(
                rows,
                end.saturating_sub(rows),
                call.interrupt,
            )?;
        }
        let checkpoint =
            stream.next_checkpoint(rows, self.aim).min(if rows < end { end } else { u64::MAX });
        let show_progress = |share| call.handle.set_progress(before + (1.0 - before) * share);
        let reading = stream.read_to(checkpoint, &mut self.work, call.interrupt, show_progress);
        let share_done = stream.share_done(&self.work.groups);
        self.progress = self.progress_at(share_done);
        let (groups, sample) = (&self.work.groups, self.work.groups.sample());
        if reading? == Reading::OutOfMemory {
            if self.work.slicer.is_some() {
                return Err(Error::OutOfMemory("its groups are too many".into()));
            }
            // No estimate can be made from here on.
            let group_bytes = groups.bytes() as f64 / share_done;
            let show_progress = |share| show_progress(share_done + (1.0 - share_done) * share);
            let rows = overflow::finish(
                &mut self.work,
                stream.level.as_ref(),
                group_bytes,
                call.interrupt,
                show_progress,
            )?;
            return Ok(Some(self.stamped(summary::exact(
                &self.work.plan,
                rows,
                0,
                &self.conditions.options,
            ))));
        } else if sample.is_complete() {
            return summary::complete(&self.work, &self.conditions.options, call.interrupt)
                .map(|snapshot| Some(self.stamped(snapshot)));
        }
        // A slow snapshot is made ahead, as an interruption will not wait for one.
        let is_wanted = !call.to_the_end
            || self.conditions.options.error.is_some()
            || !groups.are_few()
            || self.last.is_none();
        let (rows, share) = (sample.rows(), sample.share());
        if rows >= end {
            self.progress = self.progress.max(fraction);
        } else if !is_wanted || !self.conditions.is_watched || rows < self.next_snapshot_rows {
            return Ok(None);
        }
        let Some(snapshot) = self.estimate(call.interrupt) else { return Ok(None) };
        if !groups.are_few() {
            self.next_snapshot_rows = rows + ROWS_PER_GROUP_BETWEEN_SNAPSHOTS * groups.len() as u64;
        }
        // The square of an error falls as (1 - share) / share.
        self.aim = self
            .conditions
            .options
            .error
            .filter(|_| groups.rests_on_last_step() && !self.conditions.options.anytime)
            .and_then(|wanted| {
                let odds = share / (1.0 - share) * (snapshot.relative_error()? / wanted).powi(2);
                Some((odds / (1.0 + odds) * stream.population() as f64) as u64)
            });
        Ok(Some(snapshot))
    }

    /// `None` before any step has read anything, and if an expression fails on estimates, as it may
    /// not on the exact values. An interruption is met again by the next stage.
    fn estimate(&self, interrupt: Interrupt) -> Option<Snapshot> {
        let mut snapshot =
            summary::estimate(&self.work, &self.conditions.options, interrupt).ok()??;
        if self.conditions.options.fraction.is_some_and(|fraction| self.progress >= fraction) {
            snapshot.state = State::Stopped;
        }
        Some(self.stamped(Snapshot { progress: self.progress, ..snapshot }))
    }

    fn stamped(&self, snapshot: Snapshot) -> Snapshot {
        Snapshot {
            level: self.level,
            levels: self.levels,
            seed: self.conditions.seed,
            elapsed: self.conditions.started.elapsed(),
            ..snapshot
        }
    }

    fn interrupted(&mut self) -> Result<Snapshot> {
        let last = self.last.take().ok_or(Error::Cancelled)?;
        let fresh = self.work.groups.are_few().then(|| self.estimate(Interrupt::NEVER)).flatten();
        Ok(Snapshot {
            state: State::Stopped,
            elapsed: self.conditions.started.elapsed(),
            ..fresh.unwrap_or(last)
        })
    }
}
