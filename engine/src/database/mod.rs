//! Opening a database, and starting statements.

mod change;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use datafusion::execution::SessionState;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_common::options::Options;
use dbo_executor::memory::MemoryPool;
use dbo_executor::workers::Workers;
use dbo_sql::{self as sql, Binder, Bound, Command, Explain, Statement, select_from, summarize};
use dbo_storage::{Catalog, Store};
use sqlparser::ast::{self, DescribeAlias};
use sqlparser::tokenizer::TokenWithSpan;

use self::change::Change;
pub use self::change::{Load, LoadMode, Loaded};
use crate::describe;
use crate::query::{Launch, Query, Run};
use crate::resources::{MAX_THREADS, Resources};

/// A directory of tables. Any number of threads may query it at once.
#[derive(Clone)]
pub struct Database {
    store: Arc<Store>,
    resources: Resources,
    state: Arc<SessionState>,
    workers: Arc<Workers>,
    /// The memory that all the queries of the database and its clones share.
    memory: Arc<MemoryPool>,
    is_confined: bool,
}

impl Database {
    /// Opens `directory`, which need not exist: it is then a database without tables.
    pub fn open(directory: impl Into<PathBuf>) -> Result<Self> {
        Self::open_with(directory, Resources::default())
    }

    /// As [`Self::open`], but with these limits on threads and memory.
    pub fn open_with(directory: impl Into<PathBuf>, resources: Resources) -> Result<Self> {
        if resources.threads.get() > MAX_THREADS {
            return Err(Error::Setting(format!("the limit is {MAX_THREADS} threads")));
        }
        let store = Arc::new(Store::new(directory));
        let workers = Arc::new(Workers::new(resources.threads_to_start())?);
        store.catalog()?;
        let memory = MemoryPool::new(resources.memory_bytes);
        Ok(Self {
            store,
            resources,
            memory,
            state: sql::base_state()?.into(),
            workers,
            is_confined: false,
        })
    }

    /// The same database, on which SQL can neither change anything nor read a file.
    pub fn confined(&self) -> Self {
        Self { is_confined: true, ..self.clone() }
    }

    /// The tables, for loading and inspecting them.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn resources(&self) -> Resources {
        self.resources
    }

    /// Runs `work` so that its parallel parts, such as those of a load, use this database's
    /// threads.
    pub fn with_threads<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.workers.install(work)
    }

    /// Starts one statement.
    pub fn query(&self, sql: &str, options: &Options) -> Result<Query> {
        let started = Instant::now();
        if let [statement] = &Statement::split(sql)?[..]
            && let Command::Run(tokens, options) = statement.command(&mut options.clone())?
        {
            return self.start(tokens, &statement.text, options, started, Handle::default());
        }
        Err(Error::refused("expected exactly one statement"))
    }

    /// Starts one statement of a script. SET and RESET change `options`, and give no query.
    pub fn execute(&self, statement: &Statement, options: &mut Options) -> Result<Option<Query>> {
        self.execute_with(statement, options, Handle::default())
    }

    /// Like [`Self::execute`], but the query takes `handle` as its own. Another thread can then
    /// cancel the statement while it is still being parsed and bound, which gives
    /// [`Error::Cancelled`].
    pub fn execute_with(
        &self,
        statement: &Statement,
        options: &mut Options,
        handle: Handle,
    ) -> Result<Option<Query>> {
        let started = Instant::now();
        match statement.command(options)? {
            Command::Set => Ok(None),
            Command::Run(tokens, options) => {
                self.start(tokens, &statement.text, options, started, handle).map(Some)
            }
        }
    }

    fn start(
        &self,
        tokens: Vec<TokenWithSpan>,
        text: &str,
        options: Options,
        started: Instant,
        handle: Handle,
    ) -> Result<Query> {
        let mut query = Query::new(options, started, handle);
        // The pool's threads have stacks deep enough for any statement within the limits.
        let plan = AssertUnwindSafe(|| self.with_threads(|| self.plan(tokens, text, &mut query)));
        query.run = Some(catch_unwind(plan).map_err(|_| Error::internal())??);
        query.bound_in = started.elapsed();
        Ok(query)
    }

    pub(crate) fn binder<'a>(&self, catalog: &'a Catalog, handle: &Handle) -> Binder<'a> {
        Binder::new(catalog, &self.state, !self.is_confined, handle.clone())
    }

    /// Parses a statement, and binds it if it is a query. Its physical plan is made only when it
    /// runs.
    fn plan(&self, tokens: Vec<TokenWithSpan>, text: &str, query: &mut Query) -> Result<Run> {
        use ast::Statement::{ExplainTable, ShowFunctions, ShowTables};
        let catalog = self.store.catalog()?;
        let subject = summarize::subject(&tokens);
        let is_summary = subject.is_some();
        let (statement, explain) = sql::parse(subject.unwrap_or(tokens))?;
        let binder = || self.binder(&catalog, &query.handle);
        let columns_of = |select, table| {
            describe::columns(binder().bind(select)?.plan.schema().as_arrow(), table)
                .map(Run::Ready)
        };
        let bound = match statement {
            ast::Statement::Query(select) if is_summary => {
                let subject = binder().bind(select.clone())?.plan;
                binder().bind(summarize::profile(*select, subject.schema().as_arrow())?)?
            }
            ast::Statement::Query(select) => {
                binder().seeded(query.options.seed).timed(&query.options).bind(select)?
            }
            _ if explain != Explain::No => {
                return Err(Error::refused("EXPLAIN is only supported for queries"));
            }
            ShowFunctions { .. } => binder().bind_show(statement)?,
            ShowTables { .. } if statement == sql::parse_text("SHOW TABLES")? => {
                return describe::tables(&catalog).map(Run::Ready);
            }
            ExplainTable { table_name: name, .. } => {
                let table = sql::table_name(&name)
                    .ok()
                    .filter(|_| !name.to_string().starts_with('\''))
                    .and_then(|name| catalog.table(&name));
                return columns_of(select_from(name, Vec::new()), table.map(AsRef::as_ref));
            }
            ast::Statement::Explain {
                describe_alias: DescribeAlias::Describe | DescribeAlias::Desc,
                statement,
                ..
            } => match *statement {
                ast::Statement::Query(select) => return columns_of(select, None),
                _ => return Err(Error::refused("DESCRIBE takes a table, a file or a query")),
            },
            _ if self.is_confined => return Err(Error::confined("only queries can be run")),
            other => {
                let change = Change::new(self, other, text, query.options.clone())?;
                return Ok(Run::Change(Box::new(|handle| change.run(handle))));
            }
        };
        Ok(self.launch(bound, explain, query))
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
        query.run = Some(self.launch(bound, Explain::No, &mut query));
        Ok(query)
    }

    /// Hands `consume` the exact rows of a bound query, in batches that are not empty.
    pub(crate) fn for_each_batch(
        &self,
        bound: Bound,
        handle: &Handle,
        consume: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.query_of(bound, &Options::default(), handle)?.for_each_batch(consume)
    }

    fn launch(
        &self,
        Bound { plan, state, notes }: Bound,
        explain: Explain,
        query: &mut Query,
    ) -> Run {
        query.notes = notes;
        let memory = self.memory.clone();
        let workers = self.workers.clone();
        Run::Unplanned(Launch { plan, session: state.into(), explain, memory, workers }.into())
    }
}
