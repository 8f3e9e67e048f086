//! Running a plan through its stages, until it is exact or a rule stops it.

use std::time::Instant;

use super::pipeline::Pipeline;
use super::ripple::Ripple;
use super::stream::Stream;
use super::summary::Evidence;
use crate::error::{Error, Result};
use crate::handle::{Handle, Interrupt};
use crate::options::Options;
use crate::plan::Plan;
use crate::snapshot::{Snapshot, State};

/// With many groups, this many rows are read for each of them between two snapshots.
const ROWS_PER_GROUP_BETWEEN_SNAPSHOTS: u64 = 128;

pub(crate) struct OnlineRun {
    plan: Plan,
    options: Options,
    seed: u64,
    started: Instant,
    pipeline: Pipeline,
    /// `None` once every input but the streamed one is whole.
    ripple: Option<Ripple>,
    stream: Stream,
    /// The streamed rows from which an estimate is better than the ripple join's last.
    takeover_rows: u64,
    /// The streamed rows at which the next snapshot is affordable.
    next_snapshot_rows: u64,
    /// The streamed rows at which the error rule should be met.
    aim: Option<u64>,
    last: Option<Snapshot>,
}

impl OnlineRun {
    pub fn new(plan: Plan, options: Options, seed: u64, started: Instant) -> Self {
        let ripple = Ripple::new(&plan, seed);
        Self {
            pipeline: Pipeline::new(&plan),
            stream: Stream::new(&plan, seed, ripple.joined_rows),
            ripple: Some(ripple),
            takeover_rows: 0,
            next_snapshot_rows: 0,
            aim: None,
            last: None,
            plan,
            options,
            seed,
            started,
        }
    }

    /// Runs to the next snapshot, or with `to_the_end` to the last one.
    pub fn advance(&mut self, handle: &Handle, to_the_end: bool) -> Result<Snapshot> {
        loop {
            // A time limit waits for the first estimate.
            let time = self.options.time.filter(|_| self.last.is_some());
            let interrupt = handle.interrupt(time.and_then(|time| self.started.checked_add(time)));
            let outcome = match self.ripple {
                Some(_) => self.ripple_step(interrupt),
                None => self.stream_step(handle, interrupt, to_the_end),
            };
            match outcome {
                Err(Error::Cancelled) => return self.interrupted(),
                Err(error) => return Err(error),
                Ok(Some(snapshot)) if snapshot.state != State::Running => return Ok(snapshot),
                Ok(Some(snapshot)) => {
                    handle.set_progress(snapshot.progress);
                    let snapshot = self.last.insert(snapshot);
                    if !to_the_end {
                        return Ok(snapshot.clone());
                    }
                }
                Ok(None) => {}
            }
        }
    }

    fn ripple_step(&mut self, interrupt: Interrupt) -> Result<Option<Snapshot>> {
        let step = self
            .ripple
            .as_mut()
            .map(|ripple| ripple.step(&mut self.plan, &mut self.pipeline, interrupt));
        let Some(lucky) = step.transpose()?.flatten() else {
            self.ripple = None;
            return Ok(None);
        };
        self.takeover_rows = (lucky.probability * self.stream.population() as f64) as u64;
        let evidence = lucky.evidence();
        let must_stop = self.options.fraction.is_some_and(|fraction| evidence.progress >= fraction);
        Ok(self.estimate(&evidence, must_stop, interrupt))
    }

    fn stream_step(
        &mut self,
        handle: &Handle,
        interrupt: Interrupt,
        to_the_end: bool,
    ) -> Result<Option<Snapshot>> {
        let end =
            self.stream.rows_for(self.options.fraction.unwrap_or(1.0)).max(self.takeover_rows);
        let rows = self.stream.groups.sample.rows();
        self.plan.joins.build_due_sieves(rows, end.saturating_sub(rows), interrupt)?;
        let checkpoint =
            self.stream.next_checkpoint(self.aim).min(if rows < end { end } else { u64::MAX });
        self.stream.read_to(checkpoint, &self.plan, &self.pipeline, handle, interrupt)?;

        let (evidence, groups) =
            (self.stream.evidence(&self.plan, &self.pipeline), &self.stream.groups);
        if groups.sample.is_complete() {
            return self.snapshot(&evidence, State::Exact, interrupt).map(Some);
        }
        // A slow snapshot is made ahead, as an interruption will not wait for one.
        let is_wanted =
            !to_the_end || self.options.error.is_some() || !groups.are_few() || self.last.is_none();
        let (rows, share) = (groups.sample.rows(), groups.sample.share());
        let is_due = is_wanted && rows >= self.next_snapshot_rows.max(self.takeover_rows);
        let Some(snapshot) = (is_due || rows >= end)
            .then(|| self.estimate(&evidence, rows >= end, interrupt))
            .flatten()
        else {
            return Ok(None);
        };
        if !groups.are_few() {
            self.next_snapshot_rows = rows + ROWS_PER_GROUP_BETWEEN_SNAPSHOTS * groups.len() as u64;
        }
        // The square of an error falls as (1 - share) / share.
        self.aim = self.options.error.and_then(|wanted| {
            let odds = share / (1.0 - share) * (snapshot.relative_error()? / wanted).powi(2);
            Some((odds / (1.0 + odds) * self.stream.population() as f64) as u64)
        });
        Ok(Some(snapshot))
    }

    /// `None` if an expression fails on estimates, as it may not on the exact values. An
    /// interruption is met again by the next step.
    fn estimate(
        &self,
        evidence: &Evidence,
        must_stop: bool,
        interrupt: Interrupt,
    ) -> Option<Snapshot> {
        self.snapshot(evidence, if must_stop { State::Stopped } else { State::Running }, interrupt)
            .ok()
    }

    fn snapshot(
        &self,
        evidence: &Evidence,
        state: State,
        interrupt: Interrupt,
    ) -> Result<Snapshot> {
        let snapshot = evidence.snapshot(&self.plan, &self.options, state, interrupt)?;
        Ok(Snapshot { seed: self.seed, elapsed: self.started.elapsed(), ..snapshot })
    }

    fn interrupted(&mut self) -> Result<Snapshot> {
        let (last, groups) = (self.last.take().ok_or(Error::Cancelled)?, &self.stream.groups);
        let is_better = groups.are_few() && groups.sample.rows() > self.takeover_rows;
        let fresh = is_better.then(|| {
            self.estimate(&self.stream.evidence(&self.plan, &self.pipeline), true, Interrupt::NEVER)
        });
        Ok(fresh.flatten().unwrap_or(Snapshot {
            state: State::Stopped,
            elapsed: self.started.elapsed(),
            ..last
        }))
    }
}
