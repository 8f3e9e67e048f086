//! Running a plan on DataFusion, in the background and until it is cancelled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use tokio::task::AbortHandle;

use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::workers::Workers;

const CANCEL_POLL: Duration = Duration::from_millis(5);

pub(crate) struct ExactRun {
    /// The rows, and when they were complete.
    outcome: Receiver<Result<(RecordBatch, Instant)>>,
    task: AbortHandle,
    _workers: Arc<Workers>,
}

impl ExactRun {
    pub fn start(plan: LogicalPlan, state: SessionState, workers: Arc<Workers>) -> Result<Self> {
        let (sender, outcome) = crossbeam_channel::bounded(1);
        let state = workers.configure(state);
        let task = workers.runtime()?.spawn(async move {
            let rows = async { collect(physical_plan(plan, &state).await?, &state).await }.await;
            // Nobody listens once the query has been dropped.
            let _ = sender.send(rows.map(|rows| (rows, Instant::now())));
        });
        Ok(Self { outcome, task: task.abort_handle(), _workers: workers })
    }

    pub fn wait(self, handle: &Handle) -> Result<(RecordBatch, Instant)> {
        loop {
            match self.outcome.recv_timeout(CANCEL_POLL) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) => handle.interrupt(None).check()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Execution("the exact engine failed".into()));
                }
            }
        }
    }
}

impl Drop for ExactRun {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The operators that would run `plan`, one to a line.
pub(crate) fn describe(
    plan: LogicalPlan,
    state: SessionState,
    workers: &Workers,
) -> Result<String> {
    let physical = futures::executor::block_on(physical_plan(plan, &workers.configure(state)))?;
    Ok(DisplayableExecutionPlan::new(physical.as_ref()).indent(false).to_string())
}

/// The plan is already analysed, and a second coercion would undo the dialect's.
async fn physical_plan(plan: LogicalPlan, state: &SessionState) -> Result<Arc<dyn ExecutionPlan>> {
    let optimized = state.optimizer().optimize(plan, state, |_, _| {})?;
    Ok(state.query_planner().create_physical_plan(&optimized, state).await?)
}

async fn collect(plan: Arc<dyn ExecutionPlan>, state: &SessionState) -> Result<RecordBatch> {
    let reservation = MemoryConsumer::new("the result").register(&state.runtime_env().memory_pool);
    let (schema, mut batches) = (plan.schema(), Vec::new());
    let mut stream = execute_stream(plan, state.task_ctx())?;
    while let Some(batch) = stream.try_next().await? {
        for column in batch.columns() {
            // Joining the batches copies them.
            reservation.try_grow(2 * column.to_data().get_slice_memory_size()?)?;
        }
        batches.push(batch);
    }
    Ok(concat_batches(&schema, &batches)?)
}
