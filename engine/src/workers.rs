//! The threads on which queries run: a rayon pool for our pipeline and a runtime for DataFusion.

use std::sync::OnceLock;

use datafusion::execution::SessionState;
use dbo_common::error::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::runtime::{Builder, Runtime};

use crate::resources::Threads;

pub(crate) struct Workers {
    pub pool: ThreadPool,
    /// The stack of every thread that walks a statement.
    pub stack_bytes: usize,
    /// Started by the first exact query.
    runtime: OnceLock<std::io::Result<Runtime>>,
}

impl Workers {
    pub fn new(Threads { count, stack_bytes }: Threads) -> Result<Self> {
        let pool = ThreadPoolBuilder::new().num_threads(count).stack_size(stack_bytes).build();
        Ok(Self { pool: pool.map_err(cannot_start)?, stack_bytes, runtime: OnceLock::new() })
    }

    /// New workers with half the threads, for a query and its twin.
    pub fn halved(&self) -> Result<Self> {
        Self::new(Threads { count: (self.threads() / 2).max(1), stack_bytes: self.stack_bytes })
    }

    pub fn threads(&self) -> usize {
        self.pool.current_num_threads()
    }

    pub fn runtime(&self) -> Result<&Runtime> {
        let build = || {
            Builder::new_multi_thread()
                .worker_threads(self.threads())
                .thread_stack_size(self.stack_bytes)
                .build()
        };
        self.runtime.get_or_init(build).as_ref().map_err(cannot_start)
    }

    /// Has DataFusion plan for this many threads, unless the statement asks for fewer.
    pub fn configure(&self, mut state: SessionState) -> SessionState {
        let partitions = &mut state.config_mut().options_mut().execution.target_partitions;
        *partitions = self.threads().min(*partitions);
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

fn cannot_start(error: impl std::fmt::Display) -> Error {
    Error::Execution(format!("cannot start threads: {error}; see `ulimit -v` and `ulimit -u`"))
}
