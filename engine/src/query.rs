//! A running query, on either engine.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use crate::change::Change;
use crate::error::{Error, Result};
use crate::exact::ExactRun;
use crate::handle::Handle;
use crate::online::Branches;
use crate::options::Options;
use crate::snapshot::{Snapshot, State};
use crate::workers::Workers;

/// An iterator of snapshots, of which the last is stopped or exact. An estimated query works only
/// while it is asked for one. Dropping a query stops it.
///
/// A statement that changes data runs when its one snapshot is asked for. That has no columns, and its
/// notes say what was done.
pub struct Query {
    pub(crate) run: Option<Run>,
    pub(crate) twin: Option<ExactRun>,
    pub(crate) options: Options,
    pub(crate) seed: u64,
    pub(crate) started: Instant,
    pub(crate) handle: Handle,
    /// Why there is no estimate, if one could be expected.
    pub(crate) note: Option<String>,
    /// What else the last snapshot says.
    pub(crate) notes: Vec<String>,
}

pub(crate) enum Run {
    Online(Box<Branches>, Arc<Workers>),
    Exact(ExactRun),
    /// The answer was known when the statement had been planned.
    Ready(RecordBatch),
    Change(Box<Change>),
}

impl Query {
    /// One that still lacks its run.
    pub(crate) fn new(options: Options, started: Instant, handle: Handle) -> Self {
        // JSON readers keep 53 bits of a number, and people copy seeds by hand.
        let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
        Self {
            run: None,
            twin: None,
            options,
            seed,
            started,
            handle,
            note: None,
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

    /// Why the query has no estimate, if it is about to run exactly for that reason.
    pub fn note(&self) -> Option<&str> {
        self.note.as_deref()
    }

    /// The last snapshot, without the work of making those before it. `None` once it was given.
    pub fn next_final(&mut self) -> Option<Result<Snapshot>> {
        self.advance(true)
    }

    /// Runs the query to its end.
    pub fn finish(mut self) -> Result<Snapshot> {
        self.next_final()
            .unwrap_or_else(|| Err(Error::Execution("the query has ended already".into())))
    }

    /// Waits for the twin's answer, to be set beside a snapshot with [`crate::Comparison`]. There
    /// is a twin if [`Options::twin`] is set and the query is estimated.
    pub fn twin(&mut self) -> Option<Result<Snapshot>> {
        let outcome = self.twin.take()?.wait(&self.handle).map_err(|error| match error {
            Error::OutOfMemory(_) => Error::OutOfMemory("the twin ran out of its half".into()),
            other => other,
        });
        Some(outcome.map(|(rows, ended)| self.exact_snapshot(rows, ended)))
    }

    fn advance(&mut self, to_the_end: bool) -> Option<Result<Snapshot>> {
        Some(match self.run.take()? {
            Run::Online(mut run, workers) => {
                let snapshot = workers.pool.install(|| run.advance(&self.handle, to_the_end));
                if snapshot.as_ref().is_ok_and(|snapshot| snapshot.state == State::Running) {
                    self.run = Some(Run::Online(run, workers));
                } else {
                    // Freeing millions of groups must not hold up the answer.
                    workers.pool.spawn(|| drop(run));
                }
                snapshot
            }
            Run::Exact(run) => {
                run.wait(&self.handle).map(|(rows, ended)| self.exact_snapshot(rows, ended))
            }
            Run::Change(change) => change.run(&self.handle).map(|notes| {
                self.notes = notes;
                self.exact_snapshot(RecordBatch::new_empty(Schema::empty().into()), Instant::now())
            }),
            Run::Ready(rows) => Ok(self.exact_snapshot(rows, Instant::now())),
        })
    }

    fn exact_snapshot(&self, rows: RecordBatch, ended: Instant) -> Snapshot {
        let notes = self.note.iter().chain(&self.notes).cloned().collect();
        Snapshot {
            notes,
            ..Snapshot::exact(rows, self.seed, self.options.confidence, ended - self.started)
        }
    }
}

impl Iterator for Query {
    type Item = Result<Snapshot>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance(false)
    }
}
