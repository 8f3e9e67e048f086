//! Running a plan on DataFusion, in the background and until it is cancelled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use crossbeam_channel::{Receiver, RecvTimeoutError};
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
use tokio::task::JoinHandle;

use super::scan::scan;
use super::spill::SpillingPool;
use crate::budget::Budget;
use crate::workers::Workers;

const CANCEL_POLL: Duration = Duration::from_millis(5);
/// Merging sorted runs takes about this much under any limit.
const MIN_SPILLING_BYTES: usize = 24 << 20;
/// Under a tight limit each thread needs about this much for each join, to sort and merge its sides.
const BYTES_PER_SPILLING_JOIN: usize = 16 << 20;
const SPILLING_BATCH_ROWS: usize = 2048;
const SPILLING_SORT_RESERVE_BYTES: usize = 1 << 20;

pub(crate) struct ExactRun {
    /// Rows, and when they were ready. It closes after the last.
    deliveries: Receiver<Result<(RecordBatch, Instant)>>,
    task: JoinHandle<()>,
    /// Cancelled when it is dropped.
    run: Handle,
    _workers: Arc<Workers>,
}

/// How the rows come.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delivery {
    Whole,
    Batches,
}

impl ExactRun {
    pub fn start(
        plan: LogicalPlan,
        state: SessionState,
        budget: Budget,
        workers: Arc<Workers>,
        delivery: Delivery,
    ) -> Result<Self> {
        let (sender, deliveries) = crossbeam_channel::bounded(2);
        let (mut state, own) = (workers.configure(state), Handle::default());
        state.config_mut().set_extension(Arc::new(Scanner(scan)));
        let plan = Skyline::cancelled_by(plan, &own)?;
        // Rows that are stored or written keep the order of their file or list.
        state.config_mut().options_mut().optimizer.enable_round_robin_repartition =
            delivery == Delivery::Whole;
        let task = workers.runtime()?.spawn(async move {
            // Nobody listens once the query has been dropped.
            let send = |rows: Result<RecordBatch>| {
                sender.send(rows.map(|rows| (rows, Instant::now()))).map_err(|_| Error::Cancelled)
            };
            let (mut batches, mut bytes) = (Vec::new(), 0);
            let keep = |batch: RecordBatch| {
                if delivery == Delivery::Batches {
                    return send(Ok(batch));
                }
                bytes += batch
                    .columns()
                    .iter()
                    .map(|column| column.to_data().get_slice_memory_size())
                    .sum::<Result<usize, _>>()?;
                batches.push(batch);
                // Joining the batches copies them.
                if 2 * bytes > budget.memory_bytes {
                    Err(Error::OutOfMemory(
                        "its result is too large; COPY can write it to a file".into(),
                    ))
                } else {
                    Ok(())
                }
            };
            let schema = run(plan, state, &budget, keep).await;
            let _ = send(schema.and_then(|schema| Ok(concat_batches(&schema, &batches)?)));
        });
        Ok(Self { deliveries, task, run: own, _workers: workers })
    }

    /// `None` after the last batch, of which there is at least one.
    pub fn next(&mut self, handle: &Handle) -> Result<Option<(RecordBatch, Instant)>> {
        loop {
            handle.interrupt(None).check()?;
            match self.deliveries.recv_timeout(CANCEL_POLL) {
                Ok(outcome) => return outcome.map(Some),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return futures::executor::block_on(&mut self.task)
                        .map(|()| None)
                        .map_err(|_| Error::internal());
                }
            }
        }
    }

    pub fn wait(mut self, handle: &Handle) -> Result<(RecordBatch, Instant)> {
        self.next(handle)?.ok_or_else(Error::internal)
    }
}

impl Drop for ExactRun {
    fn drop(&mut self) {
        self.task.abort();
        self.run.cancel();
    }
}

/// The operators that would run `plan`, one to a line.
pub(crate) fn describe(
    plan: LogicalPlan,
    mut state: SessionState,
    workers: &Workers,
) -> Result<String> {
    state.config_mut().set_extension(Arc::new(Scanner(scan)));
    let physical = futures::executor::block_on(physical_plan(plan, &workers.configure(state)))?;
    Ok(DisplayableExecutionPlan::new(physical.as_ref()).indent(false).to_string())
}

/// DataFusion's hash joins cannot go to disk. If they do not fit, it starts again with sorts and merges.
async fn run(
    plan: LogicalPlan,
    mut state: SessionState,
    budget: &Budget,
    mut consume: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<SchemaRef> {
    let (pool, mut has_rows) = (Arc::new(GreedyMemoryPool::new(budget.table_bytes())), false);
    let first_try = execute(plan.clone(), &state, pool, budget, |batch| {
        has_rows = true;
        consume(batch)
    });
    match first_try.await {
        Err(Error::OutOfMemory(_)) if !has_rows => {}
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
    let pool = SpillingPool(FairSpillPool::new(budget.table_bytes().max(MIN_SPILLING_BYTES)));
    execute(plan, &state, Arc::new(pool), budget, consume).await
}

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
    mut consume: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<SchemaRef> {
    // Only at a scan does DataFusion see that its task was aborted, and a join may make billions of rows of one batch.
    // Each such wrapper spends one of the 128 turns that tokio gives a task, so a deeper stack of them would never
    // reach its scans.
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
            consume(batch)?;
        }
    }
    Ok(schema)
}
