//! The transaction of a statement that changes tables, and the steps that such statements share.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_common::options::Options;
use dbo_sql::{Bound, table_name};
use dbo_storage::{Catalog, LoadOptions, Loader, Table, Transaction};
use sqlparser::ast::{self, Ident, ObjectName};
use sqlparser::tokenizer::Span;

use super::load::FILES_ORIGIN;
use crate::database::Database;

/// An open transaction, and the notes for the user that its statement has gathered.
pub(super) struct Writer<'a> {
    pub database: &'a Database,
    pub handle: &'a Handle,
    pub transaction: Transaction,
    /// The version that the transaction began with.
    pub catalog: Arc<Catalog>,
    pub load_options: LoadOptions,
    pub notes: Vec<String>,
    /// The numbers of the rows that the latest loader wrote.
    pub written: Range<u32>,
    has_stop_rule: bool,
    /// The seed that the user gave, if any.
    seed: Option<u64>,
}

impl<'a> Writer<'a> {
    pub fn begin(database: &'a Database, options: &Options, handle: &'a Handle) -> Result<Self> {
        let transaction = database.store().begin_watched(|| handle.interrupt(None).check())?;
        let seed = options.seed.unwrap_or_else(rand::random);
        Ok(Self {
            catalog: database.store().catalog()?,
            load_options: LoadOptions { seed, memory_bytes: database.resources().memory_bytes },
            notes: Vec::new(),
            written: 0..0,
            has_stop_rule: options.has_stop_rule(),
            seed: options.seed,
            database,
            handle,
            transaction,
        })
    }

    /// Commits unless the statement was cancelled, and returns the notes.
    pub fn commit(self) -> Result<Vec<String>> {
        self.handle.interrupt(None).check()?;
        self.transaction.commit()?;
        Ok(self.notes)
    }

    pub fn table(&self, name: &ObjectName) -> Result<Arc<Table>> {
        let name = table_name(name)?;
        self.catalog.find(&name)?.cloned().ok_or_else(|| {
            match self.catalog.views().contains_key(&name) {
                true => Error::refused(format!("{name} is a view, not a table")),
                false => Error::unknown_table(&name, Span::empty().start),
            }
        })
    }

    /// Binds a query whose rows are to be stored, with its columns cast to any `types`.
    pub fn bind(&mut self, query: Box<ast::Query>, types: Option<&[DataType]>) -> Result<Bound> {
        let mut bound = self.database.with_threads(|| {
            self.database.binder(&self.catalog, self.handle).seeded(self.seed).bind_as(query, types)
        })?;
        self.notes.append(&mut bound.notes);
        if self.has_stop_rule {
            self.notes
                .push("The stop rule was not applied, as only exact values are stored.".into());
        }
        Ok(bound)
    }

    /// Runs a query, and calls `apply` with each batch and the loader that `start` makes. Returns
    /// the number of rows.
    pub fn apply_rows(
        &mut self,
        bound: Bound,
        start: impl FnOnce(&mut Transaction, LoadOptions) -> dbo_storage::Result<Loader<'_>>,
        apply: impl Fn(&mut Loader, &RecordBatch) -> Result<()> + Sync,
    ) -> Result<u64> {
        // The loader gets half of the memory, and the query the other half.
        let options =
            LoadOptions { memory_bytes: self.load_options.memory_bytes / 2, ..self.load_options };
        let database = self.database;
        let mut loader = start(&mut self.transaction, options)?;
        let mut rows = 0;
        database.for_each_batch(bound, self.handle, |batch| {
            rows += batch.num_rows() as u64;
            database.with_threads(|| apply(&mut loader, &batch))
        })?;
        self.written =
            database.with_threads(|| loader.finish(|share| self.handle.set_progress(share)))?;
        Ok(rows)
    }

    /// Must be called once the rows of `table` have changed. It checks the unique keys, and drops
    /// an origin that no longer describes the rows.
    pub fn finish_change(&mut self, table: &Table) -> Result<()> {
        if table.origin().is_some_and(|origin| origin != FILES_ORIGIN) {
            self.transaction.set_origin(table.name(), None)?;
        }
        self.check_unique(table.name(), self.written.clone())
    }
}

/// The position of a column, whose name may be in any case.
pub(super) fn position_of<'a>(
    name: &Ident,
    columns: impl IntoIterator<Item = &'a String>,
) -> Result<usize> {
    let position =
        columns.into_iter().position(|column| column.to_lowercase() == name.value.to_lowercase());
    position.ok_or_else(|| Error::sql(format!("the table has no column {name}"), name.span.start))
}

pub(super) fn column_names(table: &Table) -> impl Iterator<Item = &String> {
    table.schema().fields().iter().map(|field| field.name())
}
