//! The twin: the exact engine's run beside ours, and setting the two answers side by side.
//!
//! Two right answers can differ. Their rows may come in any order, with nothing in them to tell the
//! groups apart, so both engines carry the groups' keys as hidden columns. And a LIMIT may choose
//! among rows that tie in its order, so the twin makes our choice if it finds that to be a valid
//! one.

mod comparison;
mod pairing;
mod plans;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{interleave_record_batch, take_record_batch};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use datafusion::logical_expr::LogicalPlan;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_executor::context::QueryContext;
use dbo_executor::driver::{Delivery, Output, Snapshots};
use dbo_executor::snapshot::Snapshot;

pub use self::comparison::{ComparedCell, Comparison};
use self::pairing::{Identities, Unpaired, pairs};
use self::plans::Limited;
pub(crate) use self::plans::{with_group_keys, with_inner_limits_chosen};
use crate::query::{Running, driver};

const CANCEL_POLL: Duration = Duration::from_millis(5);

/// A run of the same query on the conventional engine, in the background.
pub(crate) struct Twin {
    /// The twin's answer comes here from a thread of its own.
    answer: Receiver<Result<Snapshot>>,
    /// The twin's context has a handle of its own, which is cancelled when the twin is dropped.
    context: Arc<QueryContext>,
    limited: Option<Limited>,
    /// The number of the plan's columns, hidden group keys included. The keys of a LIMIT's order
    /// come after them.
    width: usize,
    /// Our own last snapshot, once the query has ended.
    own: Option<Snapshot>,
}

impl Twin {
    pub fn start(plan: &LogicalPlan, context: Arc<QueryContext>) -> Result<Self> {
        let limited = Limited::of(plan)?;
        let first = limited.as_ref().map_or(plan, |limited| &limited.with_next_row);
        let mut run = Running::new(driver(first.clone(), true, &context), context.clone());
        let (sender, answer) = crossbeam_channel::bounded(1);
        let wait = move || {
            let output = run.next(Snapshots::Last, Delivery::Whole);
            // Nobody listens once the twin has been dropped.
            let _ =
                sender.send(output.map(|(Output::Part(exact) | Output::Snapshot(exact))| exact));
        };
        std::thread::Builder::new()
            .spawn(wait)
            .map_err(|error| Error::Execution(format!("cannot start a thread: {error}")))?;
        Ok(Self { answer, context, limited, width: plan.schema().fields().len(), own: None })
    }

    /// Keeps our last snapshot if the query has a LIMIT, so that the twin can break ties as we did.
    pub fn observe_last(&mut self, own: &Snapshot) {
        self.own = self.limited.is_some().then(|| own.clone());
    }

    /// Waits for the exact answer, whose time is that at which it was first known.
    pub fn wait(self, handle: &Handle) -> Result<Snapshot> {
        let exact = loop {
            handle.interrupt(None).check()?;
            match self.answer.recv_timeout(CANCEL_POLL) {
                Err(RecvTimeoutError::Timeout) => {}
                answer => break answer.map_err(|_| Error::internal())??,
            }
        };
        let Self { context, width, .. } = &self;
        let mut rows = exact.rows;
        if let Some(Limited { skip, fetch, unlimited, .. }) = &self.limited {
            let has_choice = *skip > 0 || ties_with_previous(&rows, *fetch, *width)?;
            rows = rows.slice(0, rows.num_rows().min(*fetch));
            if let Some(own) = self.own.as_ref().filter(|_| has_choice) {
                let driver = context.workers.install(|| driver(unlimited.clone(), true, context));
                rows = with_own_choice(
                    rows,
                    own,
                    *width,
                    Running::new(driver, context.clone()),
                    handle,
                )?;
            }
        }
        Ok(Snapshot::exact(
            rows.project(&Vec::from_iter(0..*width))?,
            exact.seed,
            exact.confidence,
            exact.elapsed,
        ))
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        self.context.handle.cancel();
    }
}

/// Moves the last `keys` columns of a snapshot to its group keys.
pub(crate) fn hide_group_keys(mut snapshot: Snapshot, keys: usize) -> Result<Snapshot> {
    if keys == 0 {
        return Ok(snapshot);
    }
    let shown = snapshot.rows.num_columns() - keys;
    snapshot.group_keys = snapshot.rows.columns()[shown..].to_vec();
    snapshot.rows = snapshot.rows.project(&Vec::from_iter(0..shown))?;
    snapshot.is_estimated.truncate(shown);
    snapshot.bounds.iter_mut().for_each(|bounds| bounds.truncate(shown));
    snapshot.steps.iter_mut().for_each(|step| step.cells.truncate(shown));
    Ok(snapshot)
}

/// Whether there is such a `row`, and it has the same keys of the order as the row before it.
fn ties_with_previous(rows: &RecordBatch, row: usize, width: usize) -> Result<bool> {
    if !(1..rows.num_rows()).contains(&row) {
        return Ok(false);
    }
    let order = |row| Identities::new(1, &[], &rows.slice(row, 1).columns()[width..]);
    Ok(!pairs(&order(row - 1)?, &order(row)?).is_empty())
}

/// Seeks each of our rows among the `candidates`, with the same order keys as the `exact` row at
/// its position. If all are found, they are as right as the twin's own rows and replace them.
fn with_own_choice(
    exact: RecordBatch,
    own: &Snapshot,
    width: usize,
    mut candidates: Running,
    handle: &Handle,
) -> Result<RecordBatch> {
    let len = own.rows.num_rows();
    let shown = own.rows.num_columns();
    let ours =
        |order: &[ArrayRef]| Identities::like(own, own.rows.columns(), &own.group_keys, order);
    let theirs = |rows: &RecordBatch, order: &[ArrayRef]| {
        Identities::like(own, &rows.columns()[..shown], &rows.columns()[shown..width], order)
    };
    let common = pairs(&ours(&[])?, &theirs(&exact, &[])?);
    if common.len() == len || len > exact.num_rows() {
        return Ok(exact);
    }

    // A query that was stopped may have fewer rows, and the twin's others fill it up.
    let mut is_spare = vec![true; exact.num_rows()];
    common.iter().for_each(|&(_, row)| is_spare[row] = false);
    let spare: Vec<_> = (0..exact.num_rows()).filter(|&row| is_spare[row]).collect();
    let filling = spare[len - common.len()..].iter().map(|&row| (0, row));
    let mut sources: Vec<_> = std::iter::repeat_n((0, 0), len).chain(filling).collect();

    let wanted = ours(&exact.slice(0, len).columns()[width..])?;
    let mut unpaired = Unpaired::new(&wanted);
    let mut batches = vec![exact];
    let mut has_more = true;
    while !unpaired.is_empty() {
        if !has_more {
            return Ok(batches.swap_remove(0));
        }
        handle.interrupt(None).check()?;
        let output = candidates.next(Snapshots::ExactOnly, Delivery::Parts)?;
        has_more = matches!(output, Output::Part(_));
        let (Output::Part(Snapshot { rows: batch, .. })
        | Output::Snapshot(Snapshot { rows: batch, .. })) = output;
        let found = unpaired.take(&theirs(&batch, &batch.columns()[width..])?);
        for (position, &(own_row, _)) in found.iter().enumerate() {
            sources[own_row] = (batches.len(), position);
        }
        if !found.is_empty() {
            let rows = UInt64Array::from_iter_values(found.iter().map(|&(_, row)| row as u64));
            batches.push(take_record_batch(&batch, &rows)?);
        }
    }
    Ok(interleave_record_batch(&Vec::from_iter(&batches), &sources)?)
}
