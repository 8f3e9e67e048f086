//! Running a plan from checkpoint to checkpoint, until it is exact or a rule stops it.

use std::time::Instant;

use dbo_estimator::{Estimator, Interval};
use rayon::prelude::*;

use super::estimate::row_ranges;
use super::groups::Groups;
use super::pipeline::Pipeline;
use super::report::{Report, report};
use super::schedule::{Schedule, Unit};
use crate::error::{Error, Result};
use crate::handle::{Handle, Interrupt};
use crate::options::Options;
use crate::plan::{Certainty, Plan};
use crate::snapshot::{Snapshot, State};

const FIRST_CHECKPOINT_ROWS: u64 = 4096;
/// The sample doubles up to here, as reading fewer rows would cost less than their snapshot.
const MAX_DOUBLED_ROWS: u64 = 1 << 17;
/// Then each checkpoint adds a fifth to it, and always at most a twentieth of the table.
const GROWTH_DIVISOR: u64 = 5;
const MAX_STEP_DIVISOR: u64 = 20;
/// A step that is aimed at the error rule adds at least this part of the sample.
const AIMED_STEP_DIVISOR: u64 = 50;
/// Up to this many groups, a snapshot takes a few milliseconds, and is made whenever one is wanted.
const MAX_QUICK_GROUPS: usize = 10_000;
/// Beyond that, this many rows are read for each group between two snapshots.
const ROWS_PER_GROUP_BETWEEN_SNAPSHOTS: u64 = 128;
/// With more groups than this, adding up within a morsel saves less than it costs.
const MAX_GROUPS_PER_MORSEL: usize = 30_000;
/// The morsels of a wave run in parallel, and their totals are held until all are merged.
const WAVE_MORSELS_PER_THREAD: usize = 32;
const WAVE_MORSELS_PER_THREAD_FOR_MANY_GROUPS: usize = 2;

pub(crate) struct OnlineRun {
    plan: Plan,
    options: Options,
    seed: u64,
    started: Instant,
    schedule: Schedule,
    groups: Groups,
    /// Prepared by the first step, where it can be cancelled.
    pipeline: Option<Pipeline>,
    /// The sampled rows at which the next snapshot is affordable.
    next_snapshot_rows: u64,
    last: Option<Snapshot>,
}

impl OnlineRun {
    pub fn new(plan: Plan, options: Options, seed: u64, started: Instant) -> Self {
        let schedule = Schedule::new(&plan.inputs.list[plan.joins.streamed].table, seed);
        let groups = Groups::new(&plan, schedule.population);
        Self {
            plan,
            options,
            seed,
            started,
            schedule,
            groups,
            pipeline: None,
            next_snapshot_rows: 0,
            last: None,
        }
    }

    /// Runs to the next snapshot, or with `to_the_end` to the last one.
    pub fn advance(&mut self, handle: &Handle, to_the_end: bool) -> Result<Snapshot> {
        match self.run_to_snapshot(handle, to_the_end) {
            Err(Error::Cancelled) => self.interrupted(),
            outcome => outcome,
        }
    }

    fn run_to_snapshot(&mut self, handle: &Handle, to_the_end: bool) -> Result<Snapshot> {
        loop {
            // A time limit waits for the first estimate.
            let time = self.options.time.filter(|_| self.last.is_some());
            let interrupt = handle.interrupt(time.and_then(|time| self.started.checked_add(time)));
            self.read_to_checkpoint(handle, interrupt)?;
            let (rows, is_quick) =
                (self.groups.sample.rows(), self.groups.len() <= MAX_QUICK_GROUPS);
            if self.groups.sample.is_complete() {
                return self.snapshot(State::Exact, interrupt);
            }
            // A slow snapshot is made ahead, as an interruption will not wait for one.
            let is_wanted =
                !to_the_end || self.options.error.is_some() || !is_quick || self.last.is_none();
            let must_stop = rows >= self.rows_to_read();
            if !must_stop && (!is_wanted || rows < self.next_snapshot_rows) {
                continue;
            }
            // An expression may fail on estimates and yet not on the exact values. An interruption
            // is met again by the next wave.
            let Ok(mut snapshot) = self.snapshot(State::Running, interrupt) else { continue };
            if must_stop {
                snapshot.state = State::Stopped;
            }
            if !is_quick {
                self.next_snapshot_rows =
                    rows + ROWS_PER_GROUP_BETWEEN_SNAPSHOTS * self.groups.len() as u64;
            }
            let snapshot = self.last.insert(snapshot);
            if !to_the_end || snapshot.state != State::Running {
                return Ok(snapshot.clone());
            }
        }
    }

    /// The sampled rows at which the fraction rule stops the query, or all of them.
    fn rows_to_read(&self) -> u64 {
        let all = self.groups.head_rows + self.schedule.population;
        let wanted = (self.options.fraction.unwrap_or(1.0) * all as f64).ceil() as u64;
        wanted.saturating_sub(self.groups.head_rows).max(1)
    }

    fn next_checkpoint(&self) -> u64 {
        let (rows, population) = (self.groups.sample.rows(), self.schedule.population);
        let regular = (rows / GROWTH_DIVISOR)
            .max(rows.min(MAX_DOUBLED_ROWS))
            .min(population / MAX_STEP_DIVISOR);
        // The square of an error falls as (1 - share) / share, which tells when the rule will be met.
        let needed = self.options.error.zip(self.last.as_ref()).and_then(|(wanted, last)| {
            let odds =
                last.progress / (1.0 - last.progress) * (last.relative_error()? / wanted).powi(2);
            Some((odds / (1.0 + odds) * population as f64) as u64)
        });
        let aimed = needed.filter(|&needed| needed > rows).map_or(regular, |needed| needed - rows);
        (rows + aimed.max(rows / AIMED_STEP_DIVISOR).min(regular).max(1)).max(FIRST_CHECKPOINT_ROWS)
    }

    fn read_to_checkpoint(&mut self, handle: &Handle, interrupt: Interrupt) -> Result<()> {
        let (rows, end) = (self.groups.sample.rows(), self.rows_to_read());
        if self.pipeline.is_none() {
            self.pipeline = Some(Pipeline::prepare(&mut self.plan, interrupt)?);
        }
        self.plan.joins.build_due_sieves(rows, end.saturating_sub(rows), interrupt)?;
        let checkpoint = self.next_checkpoint().min(if rows < end { end } else { u64::MAX });
        let is_one_to_one =
            self.pipeline.as_ref().is_some_and(|pipeline| pipeline.max_fan_out == 1.0);
        let unit = if is_one_to_one && self.groups.len() > MAX_GROUPS_PER_MORSEL {
            Unit::Row
        } else {
            Unit::Morsel
        };
        while self.run_wave(checkpoint, unit, interrupt)? {
            handle.set_progress(self.progress());
        }
        Ok(())
    }

    /// False if the checkpoint had been reached already. An interrupted wave is dropped whole, so
    /// that the sample is always a prefix of the schedule.
    fn run_wave(&mut self, checkpoint: u64, unit: Unit, interrupt: Interrupt) -> Result<bool> {
        let per_thread = match self.groups.len() {
            ..=MAX_QUICK_GROUPS => WAVE_MORSELS_PER_THREAD,
            _ => WAVE_MORSELS_PER_THREAD_FOR_MANY_GROUPS,
        };
        let morsels = std::iter::from_fn(|| self.schedule.next_before(checkpoint, unit));
        let morsels: Vec<_> = morsels.take(per_thread * rayon::current_num_threads()).collect();
        let pipeline = self.pipeline.as_ref().expect("it is prepared before the first wave");
        let partials = morsels
            .par_iter()
            .with_max_len(1)
            .map(|morsel| pipeline.run(&self.plan, morsel, interrupt));
        let partials = partials.collect::<Result<Vec<_>>>()?;
        self.groups.merge(&morsels, &partials, self.if_slow(interrupt))?;
        Ok(!morsels.is_empty())
    }

    /// Work on a few groups is seen through, so that an interruption gets a fresh estimate of them.
    fn if_slow<'a>(&self, interrupt: Interrupt<'a>) -> Interrupt<'a> {
        if self.groups.len() > MAX_QUICK_GROUPS { interrupt } else { Interrupt::NEVER }
    }

    fn interrupted(&mut self) -> Result<Snapshot> {
        let last = self.last.take().ok_or(Error::Cancelled)?;
        let fresh = (self.groups.len() <= MAX_QUICK_GROUPS)
            .then(|| self.snapshot(State::Stopped, Interrupt::NEVER).ok())
            .flatten();
        Ok(fresh.unwrap_or(Snapshot {
            state: State::Stopped,
            elapsed: self.started.elapsed(),
            ..last
        }))
    }

    fn progress(&self) -> f64 {
        let all = self.plan.inputs.list[self.plan.joins.streamed].table.rows();
        if all == 0 {
            1.0
        } else {
            (self.groups.head_rows + self.groups.sample.rows()) as f64 / f64::from(all)
        }
    }

    /// A running snapshot that meets the error rule comes back stopped.
    fn snapshot(&self, state: State, interrupt: Interrupt) -> Result<Snapshot> {
        let (groups, confidence) = (&self.groups, self.options.confidence);
        let ranges = row_ranges(
            &self.plan,
            groups,
            self.pipeline.as_ref().map_or(1.0, |pipeline| pipeline.max_fan_out),
        );
        let estimator = (state != State::Exact)
            .then(|| Estimator::new(&groups.layout, &groups.sample, &ranges, confidence));
        let Report { rows, bounds, undecided, undecided_hidden } =
            report(&self.plan, groups, estimator.as_ref(), self.if_slow(interrupt))?;
        let mut snapshot = Snapshot {
            state,
            progress: self.progress(),
            lucky: groups.lucky(),
            is_estimated: self
                .plan
                .outputs
                .columns
                .iter()
                .map(|column| column.certainty != Certainty::Exact)
                .collect(),
            notes: if state == State::Exact { Vec::new() } else { self.notes(undecided_hidden) },
            bounds,
            undecided,
            ..Snapshot::exact(rows, self.seed, confidence, self.started.elapsed())
        };
        let is_precise = self
            .options
            .error
            .is_some_and(|error| snapshot.relative_error().is_some_and(|worst| worst <= error));
        if state == State::Running
            && is_precise
            && snapshot.undecided.is_empty()
            && undecided_hidden == 0
        {
            snapshot.state = State::Stopped;
        }
        Ok(snapshot)
    }

    fn notes(&self, undecided_hidden: usize) -> Vec<String> {
        let (outputs, mut notes) = (&self.plan.outputs, Vec::new());
        if self.plan.grouping.has_keys() {
            // A group of n rows is missed with a probability of at most (1 - share)^n.
            let rows = ((1.0 - self.options.confidence).ln()
                / (-self.groups.sample.share()).ln_1p())
            .ceil();
            let table = self.plan.inputs.list[self.plan.joins.streamed].table.name();
            notes.push(format!("A group of up to {rows} rows of {table} could still be unseen."));
        }
        if undecided_hidden > 0 {
            notes.push(format!(
                "HAVING is still undecided for {undecided_hidden} groups that are not shown."
            ));
        }
        let rule = if self.options.error.is_some() {
            ", so the error rule cannot stop the query"
        } else {
            ""
        };
        for (column, field) in outputs.columns.iter().zip(outputs.schema.fields()) {
            if column.certainty == Certainty::Unbounded {
                notes.push(format!("There is no valid method to bound {}{rule}.", field.name()));
            }
        }
        let ranges = || self.plan.totals.list.iter().map(|total| total.range);
        if ranges().any(|range| range == Some(Interval::EVERYTHING)) {
            notes.push(format!(
                "A sum has no bounds, because one row could add any amount to it{rule}."
            ));
        }
        if ranges().any(|range| range.is_none()) {
            notes.push(
                "The bounds assume that no unseen value is far larger than those seen.".to_owned(),
            );
        }
        if outputs.columns.iter().all(|column| column.certainty == Certainty::Exact) {
            notes.push(format!("These are the rows found so far{rule}."));
        }
        notes
    }
}
