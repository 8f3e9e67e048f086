//! Opening a database, and starting statements on the engine that suits them.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use dbo_storage::{Catalog, Store};
use sqlparser::ast::{self, DescribeAlias};
use sqlparser::tokenizer::TokenWithSpan;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::budget::Budget;
use crate::change::Change;
use crate::describe;
use crate::error::{Error, Result};
use crate::exact::{self, Delivery, ExactRun};
use crate::handle::Handle;
use crate::online::{Branches, OnlineRun, expected_partitioned_joins};
use crate::options::Options;
use crate::plan::{Plan, Union, Unplanned};
use crate::query::{Query, Run};
use crate::sql::{self, Binder, Bound, Command, Explain, Statement, query_of, summarize};
use crate::workers::Workers;

/// The most threads that a database may be given.
pub const MAX_THREADS: usize = 1024;
/// A thread takes about this much for itself. Under a small limit there are fewer, down to so many.
const BYTES_PER_THREAD: usize = 8 << 20;
const MIN_LIMITED_THREADS: usize = 4;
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
#[derive(Clone)]
pub struct Database {
    store: Arc<Store>,
    resources: Resources,
    state: Arc<SessionState>,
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
        let threads = resources
            .threads
            .get()
            .min((resources.memory_bytes / BYTES_PER_THREAD).max(MIN_LIMITED_THREADS));
        let (store, workers) = (Arc::new(Store::new(directory)), Arc::new(Workers::new(threads)?));
        store.catalog()?;
        Ok(Self { store, resources, state: sql::base_state()?.into(), workers })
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

    /// Starts one statement.
    pub fn query(&self, sql: &str, options: &Options) -> Result<Query> {
        let started = Instant::now();
        if let [statement] = &Statement::split(sql)?[..]
            && let Command::Run(tokens, options) = statement.command(&mut options.clone())?
        {
            return self.start(tokens, options, started);
        }
        Err(Error::Sql { message: "expected exactly one statement".into(), location: None })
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
        let mut query = Query::new(options, started, Handle::default());
        // The pool's threads have stacks deep enough for any statement within the limits.
        query.run = Some(self.with_threads(|| self.plan(tokens, &mut query))?);
        Ok(query)
    }

    pub(crate) fn binder<'a>(&self, catalog: &'a Catalog) -> Binder<'a> {
        Binder::new(catalog, &self.state)
    }

    fn plan(&self, tokens: Vec<TokenWithSpan>, query: &mut Query) -> Result<Run> {
        use ast::Statement::{ExplainTable, ShowFunctions, ShowTables};
        let (catalog, subject) = (self.store.catalog()?, summarize::subject(&tokens));
        let is_summary = subject.is_some();
        let (statement, explain) = sql::parse(subject.unwrap_or(tokens))?;
        let columns_of = |select, table| {
            describe::columns(self.binder(&catalog).bind(select)?.plan.schema().as_arrow(), table)
                .map(Run::Ready)
        };
        let bound = match statement {
            ast::Statement::Query(select) if is_summary => {
                let (text, subject) =
                    (select.to_string(), self.binder(&catalog).bind(select)?.plan);
                self.binder(&catalog)
                    .bind(query_of(&summarize::profile(&text, subject.schema().as_arrow())?)?)?
            }
            ast::Statement::Query(select) => self.binder(&catalog).bind(select)?,
            _ if explain != Explain::No => {
                return Err(Error::refused("EXPLAIN is only supported for queries"));
            }
            ShowFunctions { .. } => self.binder(&catalog).bind_show(statement)?,
            ShowTables { .. } if statement == sql::parse_text("SHOW TABLES")? => {
                return describe::tables(&catalog).map(Run::Ready);
            }
            ExplainTable { table_name: name, .. } => {
                let table = sql::table_name(&name)
                    .ok()
                    .filter(|_| !name.to_string().starts_with('\''))
                    .and_then(|name| catalog.table(&name));
                return columns_of(
                    query_of(&format!("SELECT * FROM {name}"))?,
                    table.map(AsRef::as_ref),
                );
            }
            ast::Statement::Explain {
                describe_alias: DescribeAlias::Describe | DescribeAlias::Desc,
                statement,
                ..
            } => match *statement {
                ast::Statement::Query(select) => return columns_of(select, None),
                _ => return Err(Error::refused("DESCRIBE takes a table, a file or a query")),
            },
            other => {
                return Ok(Run::Change(Change::new(self, other, query.options.clone())?.into()));
            }
        };
        self.run_of(bound, explain, Delivery::Whole, query)
    }

    /// Starts a bound query, which `handle` cancels.
    pub(crate) fn query_of(
        &self,
        bound: Bound,
        options: &Options,
        handle: &Handle,
    ) -> Result<Query> {
        let mut query =
            Query::new(Options { twin: false, ..options.clone() }, Instant::now(), handle.clone());
        query.run = Some(self.run_of(bound, Explain::No, Delivery::Whole, &mut query)?);
        Ok(query)
    }

    /// Hands `consume` the exact rows of a bound query, in batches that are not empty.
    pub(crate) fn for_each_batch(
        &self,
        bound: Bound,
        handle: &Handle,
        mut consume: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut query = Query::new(Options::default(), Instant::now(), handle.clone());
        let mut consume =
            |batch: RecordBatch| if batch.num_rows() > 0 { consume(batch) } else { Ok(()) };
        match self.run_of(bound, Explain::No, Delivery::Batches, &mut query)? {
            Run::Exact(mut run) => std::iter::from_fn(|| run.next(handle).transpose())
                .try_for_each(|delivery| consume(delivery?.0)),
            online => {
                query.run = Some(online);
                let last = query.finish()?;
                // Only a cancellation stops it early.
                handle.interrupt(None).check()?;
                consume(last.rows)
            }
        }
    }

    fn run_of(
        &self,
        Bound { plan: bound, state, notes }: Bound,
        explain: Explain,
        delivery: Delivery,
        query: &mut Query,
    ) -> Result<Run> {
        query.notes = notes;
        // A twin has half of the memory, as it has of the threads.
        let budget = Budget {
            memory_bytes: self.resources.memory_bytes / if query.options.twin { 2 } else { 1 },
            spill_directory: std::env::temp_dir(),
        };
        if explain == Explain::Analyze {
            let analyze = LogicalPlanBuilder::from(bound).explain(false, true)?.build()?;
            return Ok(Run::Exact(ExactRun::start(
                analyze,
                state,
                budget,
                self.workers.clone(),
                delivery,
            )?));
        }
        let (union, branches) = Union::of(&bound)
            .map_or((None, vec![&bound]), |(union, branches)| (Some(union), branches));
        let share = Budget { memory_bytes: budget.memory_bytes / branches.len(), ..budget.clone() };
        let plans =
            branches.into_iter().map(|branch| Plan::new(branch, &state, !query.options.no_index));
        let plans: Option<Vec<Plan>> = match (!query.options.exact).then(|| plans.collect()) {
            Some(Ok(plans)) => Some(plans),
            Some(Err(Unplanned::Failed(error))) => return Err(error),
            Some(Err(Unplanned::NoEstimate(reason))) => {
                query.note = Some(format!(
                    "This statement has no estimate and runs exactly, because {reason}."
                ));
                None
            }
            None => None,
        };
        match plans {
            Some(plans) if explain == Explain::Plan => {
                let lines = plans
                    .iter()
                    .map(|plan| plan.explain(&expected_partitioned_joins(plan, &share)));
                describe::lines("plan", lines.collect::<Vec<_>>().join(&"UNION ALL".to_owned()))
                    .map(Run::Ready)
            }
            None if explain == Explain::Plan => {
                let operators = exact::describe(bound, state, &self.workers)?;
                describe::lines(
                    "plan",
                    query
                        .note
                        .take()
                        .into_iter()
                        .chain(operators.lines().map(str::to_owned))
                        .collect(),
                )
                .map(Run::Ready)
            }
            None => Ok(Run::Exact(ExactRun::start(
                bound,
                state,
                budget,
                self.workers.clone(),
                delivery,
            )?)),
            Some(plans) => {
                let mut workers = self.workers.clone();
                if query.options.twin {
                    workers = Arc::new(Workers::new((self.workers.threads() / 2).max(1))?);
                    query.twin = Some(ExactRun::start(
                        bound,
                        state,
                        budget.clone(),
                        workers.clone(),
                        Delivery::Whole,
                    )?);
                }
                let run = |(plan, number)| {
                    OnlineRun::new(
                        plan,
                        query.options.clone(),
                        share.clone(),
                        query.seed.wrapping_add(number << 32),
                        query.started,
                    )
                };
                let runs = plans.into_iter().zip(0u64..).map(run).collect::<Result<_>>()?;
                Ok(Run::Online(Branches::new(runs, union).into(), workers))
            }
        }
    }
}
