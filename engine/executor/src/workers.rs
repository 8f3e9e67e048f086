//! The threads on which queries run: rayon pools for our operators, and a runtime for DataFusion.
//!
//! A query that finds every pool at work gets a new one. The system's scheduler then has the queries
//! take turns, also within a long morsel, a sort or planning, so a heavy one cannot starve a light one.

use std::cell::Cell;
use std::sync::{Arc, Mutex, OnceLock};

use datafusion::execution::SessionState;
use dbo_common::error::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::runtime::{Builder, Runtime};

use crate::memory::lock;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// The threads that one query works on.
#[derive(Clone, Copy)]
pub struct Threads {
    pub count: usize,
    /// The stack of every thread that walks a statement.
    pub stack_bytes: usize,
    /// Beyond so many queries at work, the further ones share the first pool.
    pub max_pools: usize,
}

pub struct Workers {
    pub threads: Threads,
    /// There is at least one pool. A pool is at work while a caller holds a second reference to it.
    pools: Mutex<Vec<Arc<ThreadPool>>>,
    /// The first query on DataFusion starts it.
    runtime: OnceLock<std::io::Result<Runtime>>,
}

impl Workers {
    pub fn new(threads: Threads) -> Result<Self> {
        Ok(Self {
            threads,
            pools: Mutex::new(vec![start_pool(threads)?]),
            runtime: OnceLock::new(),
        })
    }

    /// New workers with half the threads, for a query and its twin.
    pub fn halved(&self) -> Result<Self> {
        Self::new(Threads { count: (self.threads.count / 2).max(1), ..self.threads })
    }

    /// Runs `work` on a worker, whose stack is deep enough for any statement within the limits. Its
    /// parallel parts use the other threads of the same pool.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        if IS_WORKER.get() { work() } else { self.idle_pool().install(work) }
    }

    /// Runs `work` on a worker, and does not wait for it.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.idle_pool().spawn(work);
    }

    fn idle_pool(&self) -> Arc<ThreadPool> {
        let mut pools = lock(&self.pools);
        if let Some(idle) = pools.iter().find(|pool| Arc::strong_count(pool) == 1) {
            return idle.clone();
        }
        match (pools.len() < self.threads.max_pools).then(|| start_pool(self.threads)) {
            Some(Ok(new)) => pools.push_mut(new).clone(),
            _ => pools[0].clone(),
        }
    }

    pub(crate) fn runtime(&self) -> Result<&Runtime> {
        let build = || {
            Builder::new_multi_thread()
                .worker_threads(self.threads.count)
                .thread_stack_size(self.threads.stack_bytes)
                .build()
        };
        self.runtime.get_or_init(build).as_ref().map_err(cannot_start)
    }

    /// Has DataFusion plan for this many threads, unless the statement asks for fewer.
    pub(crate) fn configure(&self, mut state: SessionState) -> SessionState {
        let partitions = &mut state.config_mut().options_mut().execution.target_partitions;
        *partitions = self.threads.count.min(*partitions);
        state
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        // A plain drop would wait for cancelled tasks, and panic inside another runtime.
        if let Some(Ok(runtime)) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn start_pool(Threads { count, stack_bytes, .. }: Threads) -> Result<Arc<ThreadPool>> {
    let builder = ThreadPoolBuilder::new().num_threads(count).stack_size(stack_bytes);
    Ok(builder.start_handler(|_| IS_WORKER.set(true)).build().map_err(cannot_start)?.into())
}

fn cannot_start(error: impl std::fmt::Display) -> Error {
    Error::Execution(format!("cannot start threads: {error}; see `ulimit -v` and `ulimit -u`"))
}
