//! Binding a query to the tables, views and files that it names.

mod files;
mod relations;
mod sorts;
pub mod tables;
pub(crate) mod values;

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
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::sql::parser::Statement as Parsed;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_formats::{FileOptions, Files};
use dbo_storage::{Catalog, OLD_KEY_ORDER};
use sqlparser::ast::{self, VisitMut};

use self::files::file_table;
use self::relations::Relations;
use self::values::ValuesPlanner;
use crate::clauses;
use crate::dialect::{Generators, analyse, narrow_wide_decimals};
use crate::parse::limits::PARSER_RECURSION;
use crate::rewrite::names::{Spellings, name_outputs};
use crate::rewrite::normaliser::normalise;
use crate::rewrite::scope::{self, KeyPlace, TableColumns};
use crate::rewrite::{build, growth, views};
use crate::tables::{provider, rowid_name};

/// Each use counts, as each is planned.
const MAX_VIEW_USES: usize = 200;

/// A plan with names resolved and types coerced.
#[derive(Clone)]
pub struct Bound {
    pub plan: LogicalPlan,
    pub state: SessionState,
    /// On the files that it reads.
    pub notes: Vec<String>,
}

pub struct Binder<'a> {
    catalog: &'a Catalog,
    state: SessionState,
    spellings: Spellings,
    notes: Vec<String>,
    /// The views that are being bound, and how many have been.
    open_views: Vec<String>,
    view_uses: usize,
    /// Whether the data itself has decimals of more than 38 digits.
    has_wide_decimals: bool,
    reads_files: bool,
    generators: Generators,
    handle: Handle,
}

impl<'a> Binder<'a> {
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
            handle,
        }
    }

    /// Makes `random()` repeat, if there is a seed.
    pub fn seeded(self, seed: Option<u64>) -> Self {
        Self { generators: Generators::new(seed), ..self }
    }

    pub fn bind(self, query: Box<ast::Query>) -> Result<Bound> {
        self.bind_as(query, None)
    }

    /// Casts the result's columns to `types`, if there are any.
    pub fn bind_as(mut self, query: Box<ast::Query>, types: Option<&[DataType]>) -> Result<Bound> {
        let mut plan = sorts::settle(self.plan(query, KeyPlace::Left)?)?;
        self.handle.interrupt(None).check()?;
        if let Some(types) = types {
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
            plan = LogicalPlanBuilder::from(plan).project(columns)?.build()?;
        }
        let plan = analyse(plan, self.state.config_options(), self.handle.interrupt(None))?;
        if self.generators.must_repeat() {
            self.state.config_mut().options_mut().execution.target_partitions = 1;
        }
        Ok(Bound {
            plan: self.spellings.restore(if self.has_wide_decimals {
                plan
            } else {
                narrow_wide_decimals(plan)?
            })?,
            state: self.state,
            notes: self.notes,
        })
    }

    /// For `SHOW FUNCTIONS`, which needs no table.
    pub fn bind_show(self, statement: ast::Statement) -> Result<Bound> {
        let plan = futures::executor::block_on(
            self.state.statement_to_plan(Parsed::Statement(statement.into())),
        )?;
        let plan = analyse(plan, self.state.config_options(), self.handle.interrupt(None))?;
        Ok(Bound { plan, state: self.state, notes: Vec::new() })
    }

    /// The type that a column so declared has.
    pub fn column_type(&self, declared: &ast::DataType) -> Result<DataType> {
        let null = build::item(build::cast(build::null(), declared.clone()), "value");
        let query = build::query(build::select(vec![null], Vec::new()));
        let statement = Parsed::Statement(ast::Statement::Query(query).into());
        let plan = futures::executor::block_on(self.state.statement_to_plan(statement));
        let failure = |_| Error::refused(format!("the type {declared} is not supported"));
        Ok(plan.map_err(failure)?.schema().field(0).data_type().clone())
    }

    fn plan(&mut self, mut query: Box<ast::Query>, key_place: KeyPlace) -> Result<LogicalPlan> {
        self.handle.interrupt(None).check()?;
        let mut relations = Relations::default();
        name_outputs(&mut query.body);
        let has_own_clauses = clauses::syntax(&mut query, &self.state)?;
        let _ = query.visit(&mut relations);
        self.spellings.fold(&mut query);

        if !self.reads_files && !relations.files.is_empty() {
            return Err(Error::confined("no file can be read"));
        }
        let tables = MemorySchemaProvider::new();
        let mut used = relations.names.clone();
        used.extend(relations.files.iter().map(|(name, ..)| name.clone()));
        for (name, path, format) in relations.files {
            let mut files = Files::open(&[path], FileOptions { format, ..FileOptions::default() })?;
            files.settle()?;
            self.learn(files.schema());
            self.notes.extend(files.notes().cloned());
            tables.register_table(name, file_table(files))?;
        }
        for name in &relations.names {
            if let Some(table) = self.catalog.find(name)? {
                self.learn(table.schema());
            } else if let Some(view) = self.view(name)?.filter(|_| !tables.table_exist(name)) {
                tables.register_table(name.clone(), view)?;
            }
        }
        for table in self.catalog.tables() {
            tables.register_table(
                table.name().to_owned(),
                provider(table, self.spellings.is_used(rowid_name(table))),
            )?;
        }
        let columns = self.columns_of(&tables, &used)?;
        let (names, schemas, catalogs) = (
            &self.state.config_options().catalog,
            MemoryCatalogProvider::new(),
            MemoryCatalogProviderList::new(),
        );
        schemas.register_schema(&names.default_schema, Arc::new(tables))?;
        catalogs.register_catalog(names.default_catalog.clone(), Arc::new(schemas));
        self.state.register_catalog_list(Arc::new(catalogs));

        self.spellings.restore_members(&mut query);
        scope::resolve(&mut query, &columns, key_place)?;
        // Our own clauses are lowered by looking into the WITH queries that they use.
        if !has_own_clauses {
            growth::share_large_with_queries(&mut query);
        }
        let mut statement = ast::Statement::Query(query);
        normalise(&mut statement)?;
        let plan = futures::executor::block_on(
            self.state.statement_to_plan(Parsed::Statement(statement.into())),
        )?;
        let plan = if self.spellings.is_used("random") || self.spellings.is_used("uuid") {
            self.generators.attach(&plan)?
        } else {
            plan
        };
        let plan = plan.transform_up_with_subqueries(|node| Ok(without_repeated_keys(node)))?.data;
        if has_own_clauses { clauses::lower(plan) } else { Ok(plan) }
    }

    /// The columns of those of the `tables` that the query names.
    fn columns_of(
        &self,
        tables: &MemorySchemaProvider,
        names: &[String],
    ) -> Result<HashMap<String, TableColumns>> {
        let mut columns = HashMap::new();
        for name in names {
            let Some(table) = futures::executor::block_on(tables.table(name))? else { continue };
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

    fn learn(&mut self, schema: &Schema) {
        self.spellings.learn(schema);
        self.has_wide_decimals |= schema
            .fields()
            .iter()
            .any(|field| matches!(field.data_type(), DataType::Decimal256(..)));
    }

    /// Within its own definition a view does not exist.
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
        let key_place =
            if sql.ends_with(OLD_KEY_ORDER) { KeyPlace::FirstByName } else { KeyPlace::Left };
        let plan = views::query(sql).and_then(|query| self.plan(query, key_place));
        self.open_views.pop();
        match plan {
            // The place is in another text.
            Err(Error::Sql { message, .. }) if self.open_views.is_empty() => {
                Err(Error::refused(format!("in the view {name}: {message}")))
            }
            plan => Ok(Some(Arc::new(ViewTable::new(plan?, None)))),
        }
    }
}

/// An aggregate has one column for a key however often it is named. All later stages go by position.
fn without_repeated_keys(mut node: LogicalPlan) -> Transformed<LogicalPlan> {
    let LogicalPlan::Aggregate(aggregate) = &mut node else { return Transformed::no(node) };
    let (len, mut met) = (aggregate.group_expr.len(), HashSet::new());
    aggregate.group_expr.retain(|key| len == 1 || met.insert(key.clone()));
    let has_changed = aggregate.group_expr.len() < len;
    Transformed::new_transformed(node, has_changed)
}

/// The state from which each statement's is cloned.
pub fn base_state() -> Result<SessionState> {
    let mut state = crate::dialect::state()?;
    state.config_mut().options_mut().sql_parser.recursion_limit =
        ConfigNonZeroUsize::try_new(PARSER_RECURSION)?;
    state.register_relation_planner(Arc::new(ValuesPlanner))?;
    clauses::register(&mut state)?;
    Ok(state)
}
