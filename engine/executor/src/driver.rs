//! The driver, which runs any plan.
//!
//! Each kind of node has a [`Task`], which works from one checkpoint to the next. Between two checkpoints
//! the driver reports progress, applies the stop rules, and hands out snapshots and rows. A query works
//! only while it is asked for one of those.

mod aggregate;
mod checkpoints;
mod conventional;
mod dependencies;
mod result;
mod rows;
mod stop_rules;
mod union;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;

use self::aggregate::AggregateTask;
pub(crate) use self::checkpoints::max_checkpoints;
use self::conventional::ConventionalTask;
use self::result::ResultBuffer;
use self::rows::RowTask;
pub use self::stop_rules::StopRules;
use self::union::UnionTask;
use crate::context::QueryContext;
use crate::plan::{Plan, Sink};
use crate::sink::{MAX_PREVIEW_ROWS, Preview};
use crate::snapshot::{Snapshot, State};

/// The work between two snapshots of a row query doubles, up to this share of it all.
const MAX_PREVIEW_STEP: f64 = 0.1;

/// What a query gives next.
#[derive(Clone, Debug)]
pub enum Output {
    /// The next rows of a result that is too large to hold. They are final and in order. The state is
    /// exact, and `is_estimated` is set.
    Part(Snapshot),
    /// A running snapshot, or the last one, which has the rows that no part had.
    Snapshot(Snapshot),
}

/// Which snapshots the caller will see. The others need not be made.
#[derive(Clone, Copy, PartialEq)]
pub enum Snapshots {
    Each,
    /// Only the last, which is an estimate if a rule or a cancellation stops the query.
    Last,
    /// No estimate is of any use, as for a subquery.
    ExactOnly,
}

/// How the caller takes a large result.
#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    /// All rows come together, and must fit in memory.
    Whole,
    Parts,
}

/// The state of one node of a plan while it runs.
trait Task: Send {
    /// Works up to the next checkpoint. After an error, only `estimate` and `preview` may be called.
    fn advance(&mut self, demand: Demand) -> Result<Outcome>;

    /// The share of the work that is done, from 0 to 1.
    fn progress(&self) -> f64;

    /// The exact snapshot of the task, without its rows.
    fn heading(&self) -> Snapshot;

    /// An estimate of this moment, if one can be made at once.
    fn estimate(&self) -> Option<Snapshot> {
        None
    }

    /// For a task whose rows are exact as they are found: at most so many that it still holds back.
    fn preview(&self, _max_rows: usize) -> Result<Option<Preview>> {
        Ok(None)
    }
}

/// What the driver asks of a task.
#[derive(Clone, Copy)]
struct Demand<'a> {
    snapshots: Snapshots,
    rules: &'a StopRules,
    interrupt: Interrupt<'a>,
}

/// What a task has reached.
enum Outcome {
    Worked,
    /// A running estimate, or a stopped one if it meets a rule. The task can go on in either case.
    Estimate(Box<Snapshot>),
    /// The next rows of the exact result.
    Rows(Vec<RecordBatch>),
    Done,
}

impl Demand<'_> {
    /// The demand for the exact rows of a part of the plan.
    fn exact(interrupt: Interrupt) -> Demand {
        Demand { snapshots: Snapshots::ExactOnly, rules: &StopRules::NONE, interrupt }
    }
}

/// Runs the dependencies of a plan, and gives the task that runs the plan itself.
fn start_task(
    plan: &Plan,
    seed: u64,
    context: &Arc<QueryContext>,
    demand: Demand,
) -> Result<Box<dyn Task>> {
    let interrupt = demand.interrupt;
    Ok(match plan {
        Plan::Pipeline(pipeline) => match &pipeline.sink {
            Sink::Aggregate(sink) => {
                Box::new(AggregateTask::new(pipeline, sink, seed, context, interrupt)?)
            }
            Sink::Rows(sink) => Box::new(RowTask::new(pipeline, sink, context, interrupt)?),
        },
        Plan::Union(union) => Box::new(UnionTask::new(union, seed, context)),
        Plan::Conventional(node) => {
            Box::new(ConventionalTask::new(node, demand.snapshots, context)?)
        }
        Plan::Deferred(_) => start_task(&context.resolve(plan, interrupt)?, seed, context, demand)?,
    })
}

/// Runs the plan of one statement.
pub struct Driver {
    context: Arc<QueryContext>,
    plan: Plan,
    /// The columns of the result, for a query that is stopped before it has a task.
    schema: SchemaRef,
    rules: StopRules,
    task: Option<Box<dyn Task>>,
    result: ResultBuffer,
    last_estimate: Option<Snapshot>,
    /// The progress of a row query at its last running snapshot.
    previewed_progress: f64,
}

impl Driver {
    pub fn new(plan: Plan, schema: SchemaRef, context: Arc<QueryContext>) -> Self {
        Self {
            rules: StopRules::new(&context.options, context.started),
            result: ResultBuffer::new(&context.budget),
            task: None,
            last_estimate: None,
            previewed_progress: 0.0,
            plan,
            schema,
            context,
        }
    }

    /// Runs the dependencies of the query ahead of [`Self::next`], and gives the plan that follows them.
    pub fn resolve(&mut self) -> Result<&Plan> {
        self.plan = self.context.resolve(&self.plan, self.context.handle.interrupt(None))?;
        Ok(&self.plan)
    }

    /// Works up to the next output. It must not be called again after the last snapshot or an error.
    pub fn next(&mut self, snapshots: Snapshots, delivery: Delivery) -> Result<Output> {
        loop {
            match self.step(snapshots, delivery) {
                Ok(None) => {}
                Ok(Some(output)) => return Ok(output),
                Err(Error::Cancelled) if snapshots != Snapshots::ExactOnly => {
                    return self.stop().map(Output::Snapshot);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn step(&mut self, snapshots: Snapshots, delivery: Delivery) -> Result<Option<Output>> {
        let context = self.context.clone();
        let can_stop = self.rules.has_time_limit() && self.has_something_to_show();
        let interrupt = context.handle.interrupt(self.rules.deadline(can_stop));
        let Some(task) = &mut self.task else {
            return self.start(snapshots, interrupt).map(|()| None);
        };
        let outcome = task.advance(Demand { snapshots, rules: &self.rules, interrupt })?;
        let progress = task.progress();
        context.handle.set_progress(progress);
        match outcome {
            Outcome::Worked => {}
            Outcome::Estimate(estimate) => {
                let is_shown = snapshots == Snapshots::Each || estimate.state != State::Running;
                let shown = is_shown.then(|| Output::Snapshot(self.stamped((*estimate).clone())));
                self.last_estimate = Some(*estimate);
                return Ok(shown);
            }
            Outcome::Rows(batches) => self.result.push(batches, progress, delivery)?,
            Outcome::Done => return self.exact_rows().map(|last| Some(Output::Snapshot(last))),
        }
        if delivery == Delivery::Parts && self.result.fills_a_part() {
            return self.exact_rows().map(|part| Some(Output::Part(part)));
        }
        self.preview_if_due(snapshots, progress)
    }

    fn start(&mut self, snapshots: Snapshots, interrupt: Interrupt) -> Result<()> {
        let context = &self.context;
        self.plan = context.resolve(&self.plan, interrupt)?;
        if let Plan::Conventional(node) = &self.plan {
            // Only the user's choice of this engine says that the exact answer is worth any wait.
            self.rules = if node.reason.is_some() { self.rules.of_time() } else { StopRules::NONE };
            if let Some(note) = node.note() {
                context.handle.set_note(note);
            }
        }
        let demand = Demand { snapshots, rules: &self.rules, interrupt };
        self.task = Some(start_task(&self.plan, context.seed, context, demand)?);
        Ok(())
    }

    /// Whether a query that stopped now would have an estimate, or have looked for rows.
    fn has_something_to_show(&self) -> bool {
        let has_looked =
            |task: &dyn Task| task.progress() > 0.0 && matches!(task.preview(0), Ok(Some(_)));
        self.last_estimate.is_some() || self.task.as_deref().is_some_and(has_looked)
    }

    /// The rows that have come since the last part.
    fn exact_rows(&mut self) -> Result<Snapshot> {
        let heading = self.heading();
        let rows = self.result.take(heading.rows.schema_ref())?;
        Ok(Snapshot { rows, ..heading })
    }

    fn heading(&self) -> Snapshot {
        self.stamped(match &self.task {
            Some(task) => task.heading(),
            None => Snapshot::online(self.schema.clone()),
        })
    }

    /// A row query has no estimates, so its snapshots and its fraction rule go by its progress.
    fn preview_if_due(&mut self, snapshots: Snapshots, progress: f64) -> Result<Option<Output>> {
        let Some(task) = self.task.as_ref().filter(|_| progress < 1.0) else { return Ok(None) };
        if self.rules.has_read_enough(progress) && task.preview(0)?.is_some() {
            return self.stop().map(|last| Some(Output::Snapshot(last)));
        }
        let due = self.previewed_progress + self.previewed_progress.min(MAX_PREVIEW_STEP);
        if snapshots != Snapshots::Each || progress <= due {
            return Ok(None);
        }
        let Some(preview) = task.preview(MAX_PREVIEW_ROWS)? else { return Ok(None) };
        self.previewed_progress = progress;
        let rows = self.result.first_rows(&preview.rows)?;
        let note = self.rules.note_on_rows(rows.num_rows(), preview.found);
        Ok(Some(Output::Snapshot(self.unfinished(State::Running, rows, &preview, note))))
    }

    /// The last snapshot of a query that a rule or a cancellation has stopped.
    fn stop(&mut self) -> Result<Snapshot> {
        let task = self.task.as_deref();
        if let Some(last) = self.last_estimate.take().filter(|_| self.result.taken_rows() == 0) {
            let estimate = task.and_then(Task::estimate).unwrap_or(last);
            return Ok(self.stamped(Snapshot { state: State::Stopped, ..estimate }));
        }
        let has_shown = self.has_something_to_show() || self.result.taken_rows() > 0;
        if !has_shown && self.context.handle.is_cancelled() {
            return Err(Error::Cancelled);
        }
        let schema = self.heading().rows.schema();
        let preview = task.map_or(Ok(None), |task| task.preview(usize::MAX))?;
        let preview = preview.unwrap_or_else(|| Preview::empty(schema.clone()));
        self.result.push(vec![preview.rows.clone()], 1.0, Delivery::Parts)?;
        let rows = self.result.take(&schema)?;
        let note = match has_shown || rows.num_rows() > 0 {
            true => self.rules.note_on_rows(self.result.taken_rows(), preview.found),
            false => "The time was up before there was any estimate or row.".to_owned(),
        };
        Ok(self.unfinished(State::Stopped, rows, &preview, note))
    }

    /// A snapshot of some of the exact rows.
    fn unfinished(
        &self,
        state: State,
        rows: RecordBatch,
        preview: &Preview,
        note: String,
    ) -> Snapshot {
        let len = rows.num_rows();
        Snapshot {
            state,
            progress: self.task.as_ref().map_or(0.0, |task| task.progress()),
            lucky: preview.found as u64,
            bounds: Some(vec![vec![None; len]; rows.num_columns()]),
            undecided: if preview.is_cut { (0..len).collect() } else { Vec::new() },
            notes: vec![note],
            rows,
            ..self.heading()
        }
    }

    fn stamped(&self, snapshot: Snapshot) -> Snapshot {
        let QueryContext { seed, started, options, .. } = &*self.context;
        Snapshot {
            seed: *seed,
            elapsed: started.elapsed(),
            confidence: options.confidence,
            ..snapshot
        }
    }
}
