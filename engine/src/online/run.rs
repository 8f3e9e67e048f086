//! Running a plan through its stages, until it is exact or a rule stops it.

use std::time::Instant;

use super::levels::{Budget, Level};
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
    budget: Budget,
    ripple: Ripple,
    /// `None` until the earlier stages are over.
    stream: Option<Stream>,
    /// The probability of a lucky tuple in the ripple join's last step.
    ripple_probability: f64,
    levels: usize,
    /// The streamed rows from which an estimate is better than the ripple join's last.
    takeover_rows: u64,
    /// The streamed rows at which the next snapshot is affordable.
    next_snapshot_rows: u64,
    /// The streamed rows at which the error rule should be met.
    aim: Option<u64>,
    last: Option<Snapshot>,
}

impl OnlineRun {
    pub fn new(plan: Plan, options: Options, budget: Budget, seed: u64, started: Instant) -> Self {
        Self {
            // Whole tables may take half the memory. The rest is for partitions and groups.
            pipeline: Pipeline::new(&plan, budget.memory_bytes / 2),
            ripple: Ripple::new(&plan, seed),
            budget,
            stream: None,
            ripple_probability: 0.0,
            levels: 1,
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
            let outcome = match self.stream.take() {
                None => self.ripple_step(handle, interrupt),
                Some(mut stream) => {
                    let outcome = self.stream_step(&mut stream, handle, interrupt, to_the_end);
                    self.stream = Some(stream);
                    outcome
                }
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

    fn ripple_step(&mut self, handle: &Handle, interrupt: Interrupt) -> Result<Option<Snapshot>> {
        let Some(lucky) = self.ripple.step(&mut self.plan, &mut self.pipeline, interrupt)? else {
            return self.start_stream(handle, interrupt).map(|()| None);
        };
        self.ripple_probability = lucky.probability;
        let evidence = lucky.evidence();
        let must_stop = self.options.fraction.is_some_and(|fraction| evidence.progress >= fraction);
        Ok(self.estimate(&evidence, must_stop, interrupt))
    }

    /// Runs the levels before the last, one for each join that did not fit in memory.
    fn start_stream(&mut self, handle: &Handle, interrupt: Interrupt) -> Result<()> {
        let partitioned: Vec<usize> = self.pipeline.sampled_steps().collect();
        self.levels = partitioned.len() + 1;
        let streamed_rows = f64::from(self.plan.inputs.list[self.plan.joins.streamed].table.rows());
        let joined_rows = self.ripple.joined_rows as f64;
        let mut progress = joined_rows / (joined_rows + streamed_rows).max(1.0);
        let (mut level, per_level) = (None, (1.0 - progress) / self.levels as f64);
        for step in partitioned {
            handle.set_progress(progress);
            level = Some(Level::new(
                step,
                level.as_ref(),
                &mut self.plan,
                &self.pipeline,
                &self.budget,
                self.seed,
                interrupt,
            )?);
            progress += per_level;
        }
        let stream = self.stream.insert(Stream::new(
            &self.plan,
            &self.pipeline,
            level,
            &self.budget,
            self.seed,
            progress,
        ));
        if self.last.is_some() {
            self.takeover_rows = stream.rows_to_beat(self.ripple_probability);
        }
        Ok(())
    }

    fn stream_step(
        &mut self,
        stream: &mut Stream,
        handle: &Handle,
        interrupt: Interrupt,
        to_the_end: bool,
    ) -> Result<Option<Snapshot>> {
        let end = stream.rows_for(self.options.fraction.unwrap_or(1.0)).max(self.takeover_rows);
        let rows = stream.groups.sample.rows();
        if stream.is_of_table() {
            self.plan.joins.build_due_sieves(rows, end.saturating_sub(rows), interrupt)?;
        }
        let checkpoint =
            stream.next_checkpoint(self.aim).min(if rows < end { end } else { u64::MAX });
        stream.read_to(checkpoint, &self.plan, &self.pipeline, handle, interrupt)?;

        let (evidence, groups) = (stream.evidence(), &stream.groups);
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
            Some((odds / (1.0 + odds) * stream.population() as f64) as u64)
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
        Ok(Snapshot {
            level: self.levels,
            levels: self.levels,
            seed: self.seed,
            elapsed: self.started.elapsed(),
            ..snapshot
        })
    }

    fn interrupted(&mut self) -> Result<Snapshot> {
        let last = self.last.take().ok_or(Error::Cancelled)?;
        let is_better = |stream: &&Stream| {
            stream.groups.are_few() && stream.groups.sample.rows() > self.takeover_rows
        };
        let fresh = self
            .stream
            .as_ref()
            .filter(is_better)
            .and_then(|stream| self.estimate(&stream.evidence(), true, Interrupt::NEVER));
        Ok(fresh.unwrap_or(Snapshot {
            state: State::Stopped,
            elapsed: self.started.elapsed(),
            ..last
        }))
    }
}
