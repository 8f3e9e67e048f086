//! Binding a query to the tables, views and files that it names.
//!
//! [`Binder::plan`] runs the rewrites of the syntax tree, registers what [`relations`] has found,
//! and calls DataFusion's binder. [`sorts`] and the dialect's analyser then finish the plan.

mod files;
mod relations;
mod sorts;
pub mod tables;
pub(crate) mod values;
mod watch;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::ViewTable;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::sql::parser::Statement as Parsed;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_common::options::Options;
use dbo_formats::{FileOptions, Files};
use dbo_storage::{Catalog, OLD_KEY_ORDER};
use futures::executor::block_on;
use sqlparser::ast;

use self::files::file_table;
use self::relations::{FileUse, Relations};
use self::values::ValuesPlanner;
use self::watch::Watch;
use crate::clauses;
use crate::dialect::{Generators, analyse, narrow_wide_decimals};
use crate::parse::limits::PARSER_RECURSION;
use crate::rewrite::names::{Spellings, name_outputs};
use crate::rewrite::normaliser::normalise;
use crate::rewrite::scope::{self, KeyPosition, TableColumns};
use crate::rewrite::{build, growth, views};
use crate::tables::{provider, rowid_name};

/// The most uses of views in one statement. Each use counts, as each is planned.
const MAX_VIEW_USES: usize = 200;

/// A plan with names resolved and types coerced.
#[derive(Clone)]
pub struct Bound {
    pub plan: LogicalPlan,
    /// The session in which the plan was bound, and in which it must run.
    pub state: SessionState,
    /// Sentences for the user about the files that the plan reads.
    pub notes: Vec<String>,
}

/// Binds one statement against one version of the database.
pub struct Binder<'a> {
    catalog: &'a Catalog,
    state: SessionState,
    spellings: Spellings,
    notes: Vec<String>,
    /// The views that are being bound, the innermost last.
    open_views: Vec<String>,
    view_uses: usize,
    /// Whether the data itself has decimals of more than 38 digits.
    has_wide_decimals: bool,
    reads_files: bool,
    generators: Generators,
    watch: Arc<Watch>,
}

impl<'a> Binder<'a> {
    /// `base` comes from [`base_state`]. Cancelling `handle` stops the binder, and DataFusion's
    /// optimiser after it.
    pub fn new(
        catalog: &'a Catalog,
        base: &SessionState,
        reads_files: bool,
        handle: Handle,
    ) -> Self {
        let mut state = base.clone();
        state.mark_start_execution();
        state.config_mut().set_extension(Arc::new(handle.clone()));
        Self {
            catalog,
            state,
            spellings: Spellings::default(),
            notes: Vec::new(),
            open_views: Vec::new(),
            view_uses: 0,
            has_wide_decimals: false,
            reads_files,
            generators: Generators::new(None),
            watch: Arc::new(Watch::new(handle)),
        }
    }

    /// Makes `random()` repeat, if there is a seed.
    pub fn seeded(self, seed: Option<u64>) -> Self {
        Self { generators: Generators::new(seed), ..self }
    }

    /// Makes binding fail once it has outlasted the time rule of `options`, if that applies.
    pub fn timed(self, options: &Options) -> Self {
        self.watch.allow(options.time.filter(|_| !options.exact));
        self
    }

    pub fn bind(self, query: Box<ast::Query>) -> Result<Bound> {
        self.bind_as(query, None)
    }

    /// Binds a query, and casts its columns to `types` if those are given.
    pub fn bind_as(mut self, query: Box<ast::Query>, types: Option<&[DataType]>) -> Result<Bound> {
        self.state.register_relation_planner(self.watch.clone())?;
        self.state.register_expr_planner(self.watch.clone())?;
        let plan = self.analysed_plan(query, types).map_err(|error| self.watch.explain(error))?;
        if self.generators.must_repeat() {
            self.state.config_mut().options_mut().execution.target_partitions = 1;
        }
        Ok(Bound { plan, state: self.state, notes: self.notes })
    }

    /// Binds `SHOW FUNCTIONS`, which needs no table.
    pub fn bind_show(self, statement: ast::Statement) -> Result<Bound> {
        let plan = self.raw_plan(statement)?;
        let plan = analyse(plan, self.state.config_options(), self.watch.interrupt())?;
        Ok(Bound { plan, state: self.state, notes: Vec::new() })
    }

    /// The type of a column that is `declared` so.
    pub fn column_type(&self, declared: &ast::DataType) -> Result<DataType> {
        let null = build::item(build::cast(build::null(), declared.clone()), "value");
        let query = build::query(build::select(vec![null], Vec::new()));
        let plan = self.raw_plan(ast::Statement::Query(query));
        let failure = |_| Error::refused(format!("the type {declared} is not supported"));
        Ok(plan.map_err(failure)?.schema().field(0).data_type().clone())
    }

    fn analysed_plan(
        &mut self,
        query: Box<ast::Query>,
        types: Option<&[DataType]>,
    ) -> Result<LogicalPlan> {
        let mut plan = sorts::settle(self.plan(query, KeyPosition::Left)?)?;
        if let Some(types) = types {
            plan = cast_result(plan, types)?;
        }
        plan = analyse(plan, self.state.config_options(), self.watch.interrupt())?;
        if !self.has_wide_decimals {
            plan = narrow_wide_decimals(plan)?;
        }
        self.spellings.restore(plan)
    }

    /// Takes a query, or the definition of a view, from its syntax tree to a plan that is not yet
    /// analysed.
    fn plan(
        &mut self,
        mut query: Box<ast::Query>,
        key_position: KeyPosition,
    ) -> Result<LogicalPlan> {
        self.watch.check()?;
        name_outputs(&mut query.body);
        let has_own_clauses = clauses::syntax(&mut query, &self.state)?;
        let relations = Relations::of(&mut query);
        self.watch.check()?;
        self.spellings.fold(&mut query);
        let columns = self.register(relations)?;
        self.spellings.restore_members(&mut query);
        self.watch.check()?;
        scope::resolve(&mut query, &columns, key_position)?;
        // Our own clauses are lowered by looking into the WITH queries that they use.
        if !has_own_clauses {
            growth::share_large_with_queries(&mut query);
        }
        self.watch.check()?;
        let mut statement = ast::Statement::Query(query);
        normalise(&mut statement)?;
        self.watch.check()?;

        let mut plan = self.raw_plan(statement)?;
        self.watch.check()?;
        if self.spellings.is_used("random") || self.spellings.is_used("uuid") {
            plan = self.generators.attach(&plan)?;
        }
        let plan = plan.transform_up_with_subqueries(|node| Ok(without_repeated_keys(node)))?.data;
        if has_own_clauses { clauses::lower(plan) } else { Ok(plan) }
    }

    /// Calls DataFusion's binder.
    fn raw_plan(&self, statement: ast::Statement) -> Result<LogicalPlan> {
        Ok(block_on(self.state.statement_to_plan(Parsed::Statement(statement.into())))?)
    }

    /// Makes the tables, views and files of a query known to DataFusion, and gives the columns of
    /// each by its name.
    fn register(
        &mut self,
        Relations { mut names, files }: Relations,
    ) -> Result<HashMap<String, TableColumns>> {
        if !self.reads_files && !files.is_empty() {
            return Err(Error::confined("no file can be read"));
        }
        let tables = MemorySchemaProvider::new();
        for file in &files {
            tables.register_table(file.name.clone(), self.file(file)?)?;
        }
        for name in &names {
            if let Some(table) = self.catalog.find(name)? {
                self.learn(table.schema());
            } else if let Some(view) = self.view(name)?.filter(|_| !tables.table_exist(name)) {
                tables.register_table(name.clone(), view)?;
            }
        }
        for table in self.catalog.tables() {
            let with_rowid = self.spellings.is_used(rowid_name(table));
            tables.register_table(table.name().to_owned(), provider(table, with_rowid))?;
        }
        names.extend(files.into_iter().map(|file| file.name));
        let columns = self.columns_of(&tables, &names)?;

        let defaults = &self.state.config_options().catalog;
        let schemas = MemoryCatalogProvider::new();
        schemas.register_schema(&defaults.default_schema, Arc::new(tables))?;
        let catalogs = MemoryCatalogProviderList::new();
        catalogs.register_catalog(defaults.default_catalog.clone(), Arc::new(schemas));
        self.state.register_catalog_list(Arc::new(catalogs));
        Ok(columns)
    }

    /// The columns of those of the `tables` that the query names.
    fn columns_of(
        &self,
        tables: &MemorySchemaProvider,
        names: &[String],
    ) -> Result<HashMap<String, TableColumns>> {
        let mut columns = HashMap::new();
        for name in names {
            let Some(table) = block_on(tables.table(name))? else { continue };
            let names: Vec<_> =
                table.schema().fields().iter().map(|field| field.name().clone()).collect();
            let has_hidden_rowid = self
                .catalog
                .table(name)
                .is_some_and(|stored| names.len() > stored.schema().fields().len());
            columns.insert(name.clone(), TableColumns { names, has_hidden_rowid });
        }
        Ok(columns)
    }

    /// Notes what the result will need to know of a table's columns.
    fn learn(&mut self, schema: &Schema) {
        self.spellings.learn(schema);
        self.has_wide_decimals |= schema
            .fields()
            .iter()
            .any(|field| matches!(field.data_type(), DataType::Decimal256(..)));
    }

    /// Opens a file as a table. A text file is read to its end for its types.
    fn file(&mut self, file: &FileUse) -> Result<Arc<dyn TableProvider>> {
        // No time rule applies to the reading of a file, which has no estimate to stop on.
        self.watch.allow(None);
        let watch = self.watch.clone();
        let options = FileOptions { format: file.format, ..FileOptions::default() };
        let files = Files::open_until(std::slice::from_ref(&file.path), options, move || {
            watch.check().is_err()
        })
        .and_then(|mut files| files.settle().map(|()| files));
        self.watch.check()?;
        let files = files?;
        self.learn(files.schema());
        self.notes.extend(files.notes().cloned());
        Ok(file_table(files))
    }

    /// Binds the view of this name, if there is one. Within its own definition a view does not
    /// exist.
    fn view(&mut self, name: &String) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(sql) = self.catalog.views().get(name).filter(|_| !self.open_views.contains(name))
        else {
            return Ok(None);
        };
        self.view_uses += 1;
        if self.view_uses > MAX_VIEW_USES {
            return Err(Error::refused(format!(
                "the statement passes the limit of {MAX_VIEW_USES} uses of views"
            )));
        }
        self.open_views.push(name.clone());
        let key_position =
            if sql.ends_with(OLD_KEY_ORDER) { KeyPosition::FirstByName } else { KeyPosition::Left };
        let plan = views::query(sql).and_then(|query| self.plan(query, key_position));
        self.open_views.pop();
        match plan {
            // The error's location is in the view's text, and would point at nothing in the
            // statement.
            Err(Error::Sql { message, .. }) if self.open_views.is_empty() => {
                Err(Error::refused(format!("in the view {name}: {message}")))
            }
            plan => Ok(Some(Arc::new(ViewTable::new(plan?, None)))),
        }
    }
}

/// Casts the columns of `plan` to `types`, by position.
fn cast_result(plan: LogicalPlan, types: &[DataType]) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    if schema.fields().len() != types.len() {
        return Err(Error::refused(format!(
            "expected {} value(s) in each row, but there are {}",
            types.len(),
            schema.fields().len()
        )));
    }
    let columns = schema.iter().zip(types).zip(0..).map(|((column, to), number)| {
        cast(Expr::from(column), to.clone()).alias(format!("column {number}"))
    });
    Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
}

/// Drops the repeats of a GROUP BY key. An aggregate has one column for a key however often it is
/// named, and all later stages match keys to columns by position.
fn without_repeated_keys(mut node: LogicalPlan) -> Transformed<LogicalPlan> {
    let LogicalPlan::Aggregate(aggregate) = &mut node else { return Transformed::no(node) };
    let len = aggregate.group_expr.len();
    let mut met = HashSet::new();
    aggregate.group_expr.retain(|key| len == 1 || met.insert(key.clone()));
    let has_changed = aggregate.group_expr.len() < len;
    Transformed::new_transformed(node, has_changed)
}

/// DataFusion with our dialect and our own clauses. Each statement is bound in a copy of it.
pub fn base_state() -> Result<SessionState> {
    let mut state = crate::dialect::state()?;
    state.config_mut().options_mut().sql_parser.recursion_limit =
        ConfigNonZeroUsize::try_new(PARSER_RECURSION)?;
    state.register_relation_planner(Arc::new(ValuesPlanner))?;
    clauses::register(&mut state)?;
    Ok(state)
}
