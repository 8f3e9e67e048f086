//! Stored tables as a logical plan refers to them.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use dbo_common::error::Error;
use dbo_storage::Table;

use crate::inspect::obstacle;

/// Makes the operator by which DataFusion reads a stored table. The executor has the scan, and
/// leaves this in the configuration of each session that it runs.
pub struct Scanner(pub fn(ScanRequest) -> Result<Arc<dyn ExecutionPlan>>);

/// What DataFusion wants to read of a stored table.
pub struct ScanRequest<'a> {
    pub table: &'a Arc<Table>,
    pub schema: &'a SchemaRef,
    pub session: &'a dyn Session,
    pub projection: Option<&'a [usize]>,
    pub filters: &'a [Expr],
}

/// The hidden column that holds the position of a row in load order.
pub const ROWID: &str = "rowid";

/// The name of the hidden column in a table that has a `rowid` of its own. No name from a file ends
/// in a blank.
pub const OTHER_ROWID: &str = "rowid ";

/// The schema with its names in lower case, as a plan has them.
pub fn folded(schema: &SchemaRef) -> SchemaRef {
    let fold = |field: &FieldRef| match field.name().to_lowercase() {
        name if name == *field.name() => field.clone(),
        name => Arc::new(field.as_ref().clone().with_name(name)),
    };
    Arc::new(Schema::new(schema.fields().iter().map(fold).collect::<Vec<_>>()))
}

/// The name of the hidden column of `table`.
pub fn rowid_name(table: &Table) -> &'static str {
    if table.schema().fields().iter().any(|field| field.name().eq_ignore_ascii_case(ROWID)) {
        OTHER_ROWID
    } else {
        ROWID
    }
}

/// The [`folded`] columns of `table`, and then its hidden one.
pub fn schema_with_rowid(table: &Table) -> SchemaRef {
    let rowid = Arc::new(Field::new(rowid_name(table), DataType::Int64, false));
    Arc::new(Schema::new(
        folded(table.schema()).fields().iter().cloned().chain([rowid]).collect::<Vec<_>>(),
    ))
}

/// A stored table as DataFusion binds and scans it.
pub fn provider(table: &Arc<Table>, with_rowid: bool) -> Arc<dyn TableProvider> {
    let schema = if with_rowid { schema_with_rowid(table) } else { folded(table.schema()) };
    Arc::new(Stored { table: table.clone(), schema })
}

/// The stored table that `scan` reads, if it reads one.
pub fn stored_table(scan: &TableScan) -> Option<Arc<Table>> {
    Some(source_as_provider(&scan.source).ok()?.downcast_ref::<Stored>()?.table.clone())
}

struct Stored {
    table: Arc<Table>,
    schema: SchemaRef,
}

impl fmt::Debug for Stored {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.table.name())
    }
}

#[async_trait]
impl TableProvider for Stored {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Unsupported};
        let support = |filter: &&Expr| {
            if obstacle(filter).is_none() { Exact } else { Unsupported }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scanner = state.config().get_extension::<Scanner>().ok_or_else(Error::internal)?;
        let Self { table, schema } = self;
        scanner.0(ScanRequest { table, schema, session: state, projection, filters })
    }
}
