//! Opening a database, and starting statements on the engine that suits them.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use dbo_storage::Store;
use sqlparser::tokenizer::TokenWithSpan;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::exact::{self, ExactRun};
use crate::handle::Handle;
use crate::online::{OnlineRun, expected_partitioned_joins};
use crate::options::Options;
use crate::plan::{Plan, Unplanned};
use crate::query::{Query, Run};
use crate::sql::{self, Command, Explain, Statement};
use crate::workers::Workers;

/// The most threads that a database may be given.
pub const MAX_THREADS: usize = 1024;
/// Where the system does not say how much memory it has.
const ASSUMED_MEMORY_BYTES: u64 = 2 << 30;

/// What a database may use of the machine.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub threads: NonZeroUsize,
    pub memory_bytes: usize,
}

impl Default for Resources {
    /// Every core, and half the memory of the machine or its container. The other half caches the
    /// mapped files.
    fn default() -> Self {
        let system = System::new_with_specifics(
            RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
        );
        let allowed = system.map_or(ASSUMED_MEMORY_BYTES, |system| {
            system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
        });
        Self {
            threads: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            memory_bytes: usize::try_from(allowed / 2).unwrap_or(usize::MAX),
        }
    }
}

/// A directory of tables. Any number of threads may query it at once.
pub struct Database {
    store: Store,
    resources: Resources,
    state: SessionState,
    workers: Arc<Workers>,
}

impl Database {
    /// Opens `directory`, which need not exist: it is then a database without tables.
    pub fn open(directory: impl Into<PathBuf>) -> Result<Self> {
        Self::open_with(directory, Resources::default())
    }

    pub fn open_with(directory: impl Into<PathBuf>, resources: Resources) -> Result<Self> {
        if resources.threads.get() > MAX_THREADS {
            return Err(Error::Setting(format!("the limit is {MAX_THREADS} threads")));
        }
        let (store, workers) =
            (Store::new(directory), Arc::new(Workers::new(resources.threads.get())?));
        store.catalog()?;
        Ok(Self { store, resources, state: sql::base_state()?, workers })
    }

    /// The tables, for loading and inspecting them.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn resources(&self) -> Resources {
        self.resources
    }

    /// Runs `work` so that its parallel parts, such as those of a load, use this database's threads.
    pub fn with_threads<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.workers.pool.install(work)
    }

    /// Starts one query.
    pub fn query(&self, sql: &str, options: &Options) -> Result<Query> {
        let started = Instant::now();
        if let [statement] = &Statement::split(sql)?[..]
            && let Command::Run(tokens, options) = statement.command(&mut options.clone())?
        {
            return self.start(tokens, options, started);
        }
        Err(Error::Sql { message: "expected exactly one query".into(), location: None })
    }

    /// Starts one statement of a script. SET and RESET change `options`, and give no query.
    pub fn execute(&self, statement: &Statement, options: &mut Options) -> Result<Option<Query>> {
        let started = Instant::now();
        match statement.command(options)? {
            Command::Set => Ok(None),
            Command::Run(tokens, options) => self.start(tokens, options, started).map(Some),
        }
    }

    fn start(
        &self,
        tokens: Vec<TokenWithSpan>,
        options: Options,
        started: Instant,
    ) -> Result<Query> {
        // JSON readers keep 53 bits of a number, and people copy seeds by hand.
        let seed = options.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let mut query = Query {
            run: None,
            twin: None,
            options,
            seed,
            started,
            handle: Handle::default(),
            note: None,
        };
        // The pool's threads have stacks deep enough for any statement within the limits.
        query.run = Some(self.with_threads(|| self.plan(tokens, &mut query))?);
        Ok(query)
    }

    fn plan(&self, tokens: Vec<TokenWithSpan>, query: &mut Query) -> Result<Run> {
        let mut state = self.state.clone();
        state.mark_start_execution();
        let (bound, explain) = sql::bind(tokens, &*self.store.catalog()?, &mut state)?;
        let bound = sql::narrow_wide_decimals(bound)?;
        // A twin has half of the memory, as it has of the threads.
        let budget = Budget {
            memory_bytes: self.resources.memory_bytes / if query.options.twin { 2 } else { 1 },
            spill_directory: std::env::temp_dir(),
        };
        if explain == Explain::Analyze {
            let analyze = LogicalPlanBuilder::from(bound).explain(false, true)?.build()?;
            return Ok(Run::Exact(ExactRun::start(analyze, state, budget, self.workers.clone())?));
        }
        let plan = match (!query.options.exact)
            .then(|| Plan::new(&bound, &state, !query.options.no_index))
        {
            Some(Ok(plan)) => Some(plan),
            Some(Err(Unplanned::Failed(error))) => return Err(error),
            Some(Err(Unplanned::NoEstimate(reason))) => {
                query.note = Some(format!(
                    "This statement has no estimate and runs exactly, because {reason}."
                ));
                None
            }
            None => None,
        };
        match plan {
            Some(plan) if explain == Explain::Plan => {
                plan_lines(plan.explain(&expected_partitioned_joins(&plan, &budget)))
            }
            None if explain == Explain::Plan => {
                let operators = exact::describe(bound, state, &self.workers)?;
                plan_lines(
                    query
                        .note
                        .take()
                        .into_iter()
                        .chain(operators.lines().map(str::to_owned))
                        .collect(),
                )
            }
            None => Ok(Run::Exact(ExactRun::start(bound, state, budget, self.workers.clone())?)),
            Some(plan) => {
                let mut workers = self.workers.clone();
                if query.options.twin {
                    workers = Arc::new(Workers::new((self.workers.threads() / 2).max(1))?);
                    query.twin =
                        Some(ExactRun::start(bound, state, budget.clone(), workers.clone())?);
                }
                Ok(Run::Online(
                    Box::new(OnlineRun::new(
                        plan,
                        query.options.clone(),
                        budget,
                        query.seed,
                        query.started,
                    )),
                    workers,
                ))
            }
        }
    }
}

fn plan_lines(lines: Vec<String>) -> Result<Run> {
    let lines: ArrayRef = Arc::new(StringArray::from(lines));
    Ok(Run::Ready(RecordBatch::try_from_iter([("plan", lines)])?))
}
