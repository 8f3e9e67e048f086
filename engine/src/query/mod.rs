//! A running query, on either engine.

mod launch;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_common::options::Options;

pub(crate) use self::launch::Launch;
use crate::exact::ExactRun;
use crate::online::{Branches, Finding};
use crate::snapshot::{Engine, Snapshot, State};
use crate::twin::{Twin, hide_group_keys};
use crate::workers::Workers;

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
    /// Starts it again on the exact engine, should it run out of memory in a way that only that can mend.
    pub(crate) fallback: Option<Box<Launch>>,
    /// What the last snapshot says.
    pub(crate) notes: Vec<String>,
}

pub(crate) enum Run {
    Unplanned(Box<Launch>),
    Online(Box<Branches>, Arc<Workers>),
    Found(Box<Finding>, Arc<Workers>),
    Exact(ExactRun),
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
            fallback: None,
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
        self.guarded(true)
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
        Some(outcome.and_then(|(rows, ended)| {
            hide_group_keys(self.exact_snapshot(rows, ended), self.group_keys)
        }))
    }

    /// A fault in dbo, or a file with forged checksums, fails the statement and spares the program.
    fn guarded(&mut self, to_the_end: bool) -> Option<Result<Snapshot>> {
        catch_unwind(AssertUnwindSafe(|| self.advance(to_the_end)))
            .unwrap_or_else(|_| Some(Err(Error::internal())))
    }

    fn advance(&mut self, to_the_end: bool) -> Option<Result<Snapshot>> {
        Some(match self.run.take()? {
            Run::Unplanned(launch) => {
                self.started = Instant::now() - self.bound_in;
                return self.begin(|query| launch.start(query), to_the_end);
            }
            Run::Online(run, workers) => {
                return self.step(run, workers, Run::Online, Branches::advance, to_the_end);
            }
            Run::Found(run, workers) => {
                return self.step(run, workers, Run::Found, Finding::advance, to_the_end);
            }
            Run::Exact(run) => {
                run.wait(&self.handle).map(|(rows, ended)| self.exact_snapshot(rows, ended))
            }
            Run::Change(change) => change(&self.handle).map(|notes| {
                self.notes = notes;
                self.exact_snapshot(RecordBatch::new_empty(Schema::empty().into()), Instant::now())
            }),
            Run::Ready(rows) => Ok(self.exact_snapshot(rows, Instant::now())),
        })
    }

    fn begin(
        &mut self,
        start: impl FnOnce(&mut Self) -> Result<Run>,
        to_the_end: bool,
    ) -> Option<Result<Snapshot>> {
        match start(self) {
            Ok(run) => self.run = Some(run),
            Err(error) => return Some(Err(error)),
        }
        self.advance(to_the_end)
    }

    fn step<R: Send + 'static>(
        &mut self,
        mut run: Box<R>,
        workers: Arc<Workers>,
        wrap: fn(Box<R>, Arc<Workers>) -> Run,
        advance: fn(&mut R, &Handle, bool) -> Result<Snapshot>,
        to_the_end: bool,
    ) -> Option<Result<Snapshot>> {
        let outcome = workers.pool.install(|| advance(&mut run, &self.handle, to_the_end));
        let outcome = outcome.map(|snapshot| Snapshot { engine: Engine::Online, ..snapshot });
        match outcome.and_then(|snapshot| hide_group_keys(snapshot, self.group_keys)) {
            Ok(snapshot) if snapshot.state == State::Running => {
                self.run = Some(wrap(run, workers));
                Some(Ok(snapshot))
            }
            Err(error @ Error::OutOfMemory(_)) if let Some(launch) = self.fallback.take() => {
                drop(run);
                self.begin(|query| launch.start_exact(error.into(), query), to_the_end)
            }
            last => {
                // Freeing millions of groups must not hold up the answer.
                let fallback = self.fallback.take();
                workers.pool.spawn(|| drop((run, fallback)));
                if let (Some(twin), Ok(last)) = (&mut self.twin, &last) {
                    twin.observe_last(last);
                }
                Some(last)
            }
        }
    }

    fn exact_snapshot(&self, rows: RecordBatch, ended: Instant) -> Snapshot {
        Snapshot {
            notes: self.notes.clone(),
            ..Snapshot::exact(rows, self.seed, self.options.confidence, ended - self.started)
        }
    }
}

impl Iterator for Query {
    type Item = Result<Snapshot>;

    fn next(&mut self) -> Option<Self::Item> {
        self.guarded(false)
    }
}
