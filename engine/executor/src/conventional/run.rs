//! Running a plan on DataFusion, in the background and until it is cancelled.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_sql::dialect::physical_plan;
use dbo_sql::skylines::Skyline;
use dbo_sql::tables::Scanner;
use futures::TryStreamExt;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::scan::scan;
use super::spill::{MIN_SPILLING_BYTES, SharedPool};
use crate::context::QueryContext;
use crate::memory::Budget;
use crate::workers::Workers;

const CANCEL_POLL: Duration = Duration::from_millis(5);
/// The memory that a spilling operator may always hold. A merge takes all that it finds, and a sort
/// that starts after it still needs room for a batch.
const MIN_SPILLING_OPERATOR_BYTES: usize = 4 << 20;
/// Under a tight limit each thread needs about this much for each join, to sort and merge its
/// sides.
const BYTES_PER_SPILLING_JOIN: usize = 16 << 20;
/// DataFusion gets a partition for each so much memory, as it does not count the copies of the rows
/// that pass between its partitions.
const BYTES_PER_PARTITION: usize = 64_000_000;
const SPILLING_BATCH_ROWS: usize = 2048;
const SPILLING_SORT_RESERVE_BYTES: usize = 1 << 20;

/// The most batches that are made ahead of the reader.
const BATCHES_AHEAD: usize = 8;

/// A query that DataFusion runs in the background. Dropping the run cancels the query.
pub struct ConventionalRun {
    /// The channel closes after the last batch, which is empty and only gives the schema.
    batches: Receiver<Result<RecordBatch>>,
    /// A permit for each batch that may still be made ahead. Waiting for one holds up no thread.
    permits: Arc<Semaphore>,
    task: JoinHandle<()>,
    /// Stops any skyline operators when the run is dropped, as aborting the task does not reach
    /// them.
    handle: Handle,
    _workers: Arc<Workers>,
}

/// The outcome of one [`ConventionalRun::poll`].
pub enum Polled {
    Rows(RecordBatch),
    Pending,
    Done,
}

impl ConventionalRun {
    /// Starts `plan`. With `keeps_order`, rows keep the order of their file or list, which may cost
    /// parallelism.
    pub fn start(plan: LogicalPlan, keeps_order: bool, context: &QueryContext) -> Result<Self> {
        let (sender, batches) = crossbeam_channel::unbounded();
        let permits = Arc::new(Semaphore::new(BATCHES_AHEAD));
        let handle = Handle::default();
        let plan = Skyline::cancelled_by(plan, &handle)?;
        let mut state = session(context);
        state.config_mut().options_mut().optimizer.enable_round_robin_repartition = !keeps_order;
        let budget = context.budget.clone();
        let outlet = Outlet { sender, permits: permits.clone(), has_rows: false };
        let task = context.workers.runtime()?.spawn(async move {
            let mut outlet = outlet;
            let schema = run(plan, state, &budget, &mut outlet).await;
            // Nobody listens once the query has been dropped.
            let _ = outlet.sender.send(schema.map(RecordBatch::new_empty));
        });
        Ok(Self { batches, permits, task, handle, _workers: context.workers.clone() })
    }

    /// Waits for the next batch, but only for a few milliseconds, so that the caller can check for
    /// a cancellation.
    pub fn poll(&mut self) -> Result<Polled> {
        match self.batches.recv_timeout(CANCEL_POLL) {
            Ok(batch) => {
                self.permits.add_permits(1);
                batch.map(Polled::Rows)
            }
            Err(RecvTimeoutError::Timeout) => Ok(Polled::Pending),
            Err(RecvTimeoutError::Disconnected) => futures::executor::block_on(&mut self.task)
                .map(|()| Polled::Done)
                .map_err(|_| Error::internal()),
        }
    }
}

impl Drop for ConventionalRun {
    fn drop(&mut self) {
        self.task.abort();
        self.handle.cancel();
    }
}

/// Where the batches of a run go.
struct Outlet {
    sender: Sender<Result<RecordBatch>>,
    permits: Arc<Semaphore>,
    has_rows: bool,
}

impl Outlet {
    async fn send(&mut self, batch: RecordBatch) -> Result<()> {
        self.has_rows = true;
        self.permits.acquire().await.map_err(|_| Error::Cancelled)?.forget();
        self.sender.send(Ok(batch)).map_err(|_| Error::Cancelled)
    }
}

/// The session of the statement, with our scans and the query's threads.
fn session(context: &QueryContext) -> SessionState {
    let mut state = context.workers.configure((*context.session).clone());
    let partitions = &mut state.config_mut().options_mut().execution.target_partitions;
    *partitions = (context.budget.memory_bytes / BYTES_PER_PARTITION).clamp(1, *partitions);
    state.config_mut().set_extension(Arc::new(Scanner(scan)));
    state
}

/// The operators that would run `plan`, one to a line.
pub fn describe(plan: LogicalPlan, context: &QueryContext) -> Result<String> {
    let physical = futures::executor::block_on(physical_plan(plan, &session(context)))?;
    Ok(DisplayableExecutionPlan::new(physical.as_ref()).indent(false).to_string())
}

/// Runs `plan` with hash joins, which DataFusion cannot spill. If memory runs out before any row
/// was sent, the plan starts again with sort-merge joins.
async fn run(
    plan: LogicalPlan,
    mut state: SessionState,
    budget: &Budget,
    outlet: &mut Outlet,
) -> Result<SchemaRef> {
    let pool = SharedPool::new(GreedyMemoryPool::new(budget.table_bytes()), 0, budget);
    match execute(plan.clone(), &state, Arc::new(pool), budget, outlet).await {
        Err(Error::OutOfMemory(_)) if !outlet.has_rows => {}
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
    // With one partition DataFusion would plan hash joins regardless.
    let affordable = budget.table_bytes() / joins / BYTES_PER_SPILLING_JOIN;
    options.execution.target_partitions =
        options.execution.target_partitions.min(affordable).max(2);
    let pool = SharedPool::new(
        FairSpillPool::new(budget.table_bytes().max(MIN_SPILLING_BYTES)),
        MIN_SPILLING_OPERATOR_BYTES,
        budget,
    );
    execute(plan, &state, Arc::new(pool), budget, outlet).await
}

/// Each cooperative wrapper spends one of the 128 turns that tokio gives a task, so a deeper stack
/// of them would never reach its scans.
const MAX_STACKED_WRAPPERS: usize = 64;

/// The most cooperative wrappers that lie above one another in `plan`.
fn stacked_wrappers(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let below = plan.children().into_iter().map(stacked_wrappers).max().unwrap_or(0);
    below + usize::from(plan.is::<CooperativeExec>())
}

async fn execute(
    plan: LogicalPlan,
    state: &SessionState,
    pool: Arc<dyn MemoryPool>,
    budget: &Budget,
    outlet: &mut Outlet,
) -> Result<SchemaRef> {
    // Only at a scan does DataFusion see that its task was aborted, and a join may make billions of
    // rows of one batch.
    let yielding = |node: Arc<dyn ExecutionPlan>| {
        Ok(if node.children().len() == 2 && stacked_wrappers(&node) < MAX_STACKED_WRAPPERS {
            Transformed::yes(Arc::new(CooperativeExec::new(node)) as _)
        } else {
            Transformed::no(node)
        })
    };
    let plan = physical_plan(plan, state).await?.transform_up(yielding)?.data;
    let disk = DiskManagerBuilder::default().with_temp_file_factory(Arc::new(budget.clone()));
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(pool)
        .with_disk_manager_builder(disk)
        .build_arc()?;
    let schema = plan.schema();
    let mut stream =
        execute_stream(plan, Arc::new(TaskContext::from(state).with_runtime(runtime)))?;
    while let Some(batch) = stream.try_next().await? {
        if batch.num_rows() > 0 {
            outlet.send(batch).await?;
        }
    }
    Ok(schema)
}
