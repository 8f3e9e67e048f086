//! Running a plan on DataFusion, in the background and until it is cancelled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use crossbeam_channel::{Receiver, RecvTimeoutError};
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use tokio::task::AbortHandle;

use super::spill::SpillingPool;
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::workers::Workers;

const CANCEL_POLL: Duration = Duration::from_millis(5);
const RESULT: &str = "the result";
/// Under a tight limit each thread needs about this much for each join, to sort and merge its sides.
const BYTES_PER_SPILLING_JOIN: usize = 16 << 20;
const SPILLING_BATCH_ROWS: usize = 2048;
const SPILLING_SORT_RESERVE_BYTES: usize = 1 << 20;

pub(crate) struct ExactRun {
    /// The rows, and when they were complete.
    outcome: Receiver<Result<(RecordBatch, Instant)>>,
    task: AbortHandle,
    _workers: Arc<Workers>,
}

impl ExactRun {
    pub fn start(
        plan: LogicalPlan,
        state: SessionState,
        budget: Budget,
        workers: Arc<Workers>,
    ) -> Result<Self> {
        let (sender, outcome) = crossbeam_channel::bounded(1);
        let state = workers.configure(state);
        let task = workers.runtime()?.spawn(async move {
            let rows = run(plan, state, budget).await;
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

/// DataFusion's hash joins cannot go to disk. If they do not fit, it starts again with sorts and merges.
async fn run(plan: LogicalPlan, mut state: SessionState, budget: Budget) -> Result<RecordBatch> {
    let pool = Arc::new(GreedyMemoryPool::new(budget.table_bytes()));
    match collect(plan.clone(), &state, pool, &budget).await {
        Err(Error::OutOfMemory(what)) if !what.contains(RESULT) => {}
        outcome => return outcome,
    }
    let mut joins = 1;
    plan.apply_with_subqueries(|node| {
        joins += usize::from(matches!(node, LogicalPlan::Join(_)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let options = state.config_mut().options_mut();
    options.optimizer.prefer_hash_join = false;
    options.execution.batch_size = ConfigNonZeroUsize::try_new(SPILLING_BATCH_ROWS)?;
    options.execution.sort_spill_reservation_bytes = SPILLING_SORT_RESERVE_BYTES;
    // With one partition it would plan hash joins regardless.
    let affordable = budget.table_bytes() / joins / BYTES_PER_SPILLING_JOIN;
    options.execution.target_partitions =
        options.execution.target_partitions.min(affordable).max(2);
    collect(plan, &state, Arc::new(SpillingPool(FairSpillPool::new(budget.table_bytes()))), &budget)
        .await
}

async fn collect(
    plan: LogicalPlan,
    state: &SessionState,
    pool: Arc<dyn MemoryPool>,
    budget: &Budget,
) -> Result<RecordBatch> {
    let plan = physical_plan(plan, state).await?;
    let reservation = MemoryConsumer::new(RESULT).register(&pool);
    let disk = DiskManagerBuilder::default().with_temp_file_factory(Arc::new(budget.clone()));
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(pool)
        .with_disk_manager_builder(disk)
        .build_arc()?;
    let (schema, mut batches) = (plan.schema(), Vec::new());
    let mut stream =
        execute_stream(plan, Arc::new(TaskContext::from(state).with_runtime(runtime)))?;
    while let Some(batch) = stream.try_next().await? {
        for column in batch.columns() {
            // Joining the batches copies them.
            reservation.try_grow(2 * column.to_data().get_slice_memory_size()?)?;
        }
        batches.push(batch);
    }
    Ok(concat_batches(&schema, &batches)?)
}
