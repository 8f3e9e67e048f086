//! A running query, on either engine.

mod batches;
mod launch;
mod running;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_common::options::Options;
use dbo_executor::driver::{Delivery, Output, Snapshots};
use dbo_executor::snapshot::{Snapshot, State};

pub use self::batches::Batches;
pub(crate) use self::launch::{Launch, driver};
pub(crate) use self::running::Running;
use crate::twin::{Twin, hide_group_keys};

/// An iterator of snapshots, of which the last is stopped or exact. An estimated query works only
/// while it is asked for one. Dropping a query stops it.
///
/// A statement that changes data runs when its one snapshot is asked for. That has no columns, and its
/// notes say what was done.
pub struct Query {
    pub(crate) run: Option<Run>,
    pub(crate) twin: Option<Twin>,
    /// With a twin, so many last columns of both engines' rows are the keys of their groups.
    pub(crate) group_keys: usize,
    pub(crate) options: Options,
    pub(crate) seed: u64,
    pub(crate) started: Instant,
    /// Its clock stands still from then until it is first asked for a snapshot.
    pub(crate) bound_in: Duration,
    pub(crate) handle: Handle,
    /// What the last snapshot says.
    pub(crate) notes: Vec<String>,
}

pub(crate) enum Run {
    Unplanned(Box<Launch>),
    Running(Running),
    /// The answer was known when the statement had been planned.
    Ready(RecordBatch),
    Change(Change),
}

/// Does the work of a statement that changes data, and gives sentences on what was done.
type Change = Box<dyn FnOnce(&Handle) -> Result<Vec<String>> + Send + Sync>;

impl Query {
    /// One that still lacks its run.
    pub(crate) fn new(options: Options, started: Instant, handle: Handle) -> Self {
        // JSON readers keep 53 bits of a number, and people copy seeds by hand.
        let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
        Self {
            run: None,
            twin: None,
            group_keys: 0,
            options,
            seed,
            started,
            bound_in: Duration::ZERO,
            handle,
            notes: Vec::new(),
        }
    }

    /// Lets another thread cancel the query, or watch its progress.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// The options in force, the statement's own clauses included.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Whether it has yet to change the database or to write a file.
    pub fn is_change(&self) -> bool {
        matches!(self.run, Some(Run::Change(_)))
    }

    /// The last snapshot, without the work of making those before it. `None` once it was given.
    pub fn next_final(&mut self) -> Option<Result<Snapshot>> {
        self.next_whole(Snapshots::Last)
    }

    /// Like [`Iterator::next`], or with `to_the_end` like [`Self::next_final`], but a result of more than a
    /// few megabytes comes in parts and may be of any size. With a twin it comes whole, to be compared.
    pub fn next_output(&mut self, to_the_end: bool) -> Option<Result<Output>> {
        let snapshots = if to_the_end { Snapshots::Last } else { Snapshots::Each };
        self.guarded(snapshots, if self.options.twin { Delivery::Whole } else { Delivery::Parts })
    }

    /// Runs the query to its end.
    pub fn finish(mut self) -> Result<Snapshot> {
        self.next_final()
            .unwrap_or_else(|| Err(Error::Execution("the query has ended already".into())))
    }

    /// Waits for the twin's answer, to be set beside a snapshot with [`crate::Comparison`]. There
    /// is a twin if [`Options::twin`] is set and the query has begun on the online pipeline.
    pub fn twin(&mut self) -> Option<Result<Snapshot>> {
        let outcome = self.twin.take()?.wait(&self.handle).map_err(|error| match error {
            Error::OutOfMemory(_) => Error::OutOfMemory("the twin ran out of its half".into()),
            other => other,
        });
        Some(outcome.and_then(|exact| hide_group_keys(exact, self.group_keys)))
    }

    /// Plans the query and runs its dependencies, which shows whether it has estimates.
    pub(crate) fn has_estimates(&mut self) -> Result<bool> {
        self.launch()?;
        if let Some(Run::Running(running)) = &mut self.run {
            running.has_estimates()
        } else {
            Ok(false)
        }
    }

    /// Hands `consume` the exact rows, in batches that are not empty. The options must have no stop rule.
    pub(crate) fn for_each_batch(
        mut self,
        mut consume: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        while let Some(output) = self.advance(Snapshots::ExactOnly, Delivery::Parts)? {
            let (Output::Part(part) | Output::Snapshot(part)) = output;
            if part.rows.num_rows() > 0 {
                consume(part.rows)?;
            }
        }
        Ok(())
    }

    fn next_whole(&mut self, snapshots: Snapshots) -> Option<Result<Snapshot>> {
        let output = self.guarded(snapshots, Delivery::Whole)?;
        Some(output.map(|(Output::Part(snapshot) | Output::Snapshot(snapshot))| snapshot))
    }

    /// A fault in dbo, or a file with forged checksums, fails the statement and spares the program.
    fn guarded(&mut self, snapshots: Snapshots, delivery: Delivery) -> Option<Result<Output>> {
        let outcome = catch_unwind(AssertUnwindSafe(|| self.advance(snapshots, delivery)));
        outcome.unwrap_or_else(|_| Err(Error::internal())).transpose()
    }

    fn launch(&mut self) -> Result<()> {
        if let Some(Run::Unplanned(launch)) =
            self.run.take_if(|run| matches!(run, Run::Unplanned(_)))
        {
            self.started = Instant::now() - self.bound_in;
            self.run = Some(launch.start(self)?);
        }
        Ok(())
    }

    /// The run is put back only if it has more to give, so an error or the last snapshot ends the query.
    fn advance(&mut self, snapshots: Snapshots, delivery: Delivery) -> Result<Option<Output>> {
        self.launch()?;
        let mut last = match self.run.take() {
            None | Some(Run::Unplanned(_)) => return Ok(None),
            Some(Run::Running(mut running)) => match running.next(snapshots, delivery)? {
                Output::Snapshot(last) if last.state != State::Running => {
                    hide_group_keys(last, self.group_keys)?
                }
                output => {
                    self.run = Some(Run::Running(running));
                    let Output::Snapshot(estimate) = output else { return Ok(Some(output)) };
                    return Ok(Some(Output::Snapshot(hide_group_keys(estimate, self.group_keys)?)));
                }
            },
            Some(Run::Change(change)) => {
                self.notes = change(&self.handle)?;
                self.exact_snapshot(RecordBatch::new_empty(Schema::empty().into()))
            }
            Some(Run::Ready(rows)) => self.exact_snapshot(rows),
        };
        last.notes.splice(
            ..0,
            self.handle.note().map(str::to_owned).into_iter().chain(self.notes.clone()),
        );
        if let Some(twin) = &mut self.twin {
            twin.observe_last(&last);
        }
        Ok(Some(Output::Snapshot(last)))
    }

    fn exact_snapshot(&self, rows: RecordBatch) -> Snapshot {
        Snapshot::exact(rows, self.seed, self.options.confidence, self.started.elapsed())
    }
}

impl Iterator for Query {
    type Item = Result<Snapshot>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_whole(Snapshots::Each)
    }
}
