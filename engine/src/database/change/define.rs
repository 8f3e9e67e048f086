//! CREATE and DROP.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use dbo_common::error::{Error, Result};
use dbo_sql::{parse_text, select_from, table_name};
use dbo_storage::{Constraints, TableDefinition};
use sqlparser::ast::{
    self, ColumnOption, Ident, IndexColumn, NullsDistinctOption, ObjectName, ObjectType,
    TableConstraint,
};

use super::writer::{Writer, column_names, position_of};
use super::{rows_text, take_supported};

/// What the constraints of a CREATE TABLE declare.
#[derive(Default)]
struct Keys {
    constraints: Constraints,
    /// The positions of the foreign key columns, which are indexed but not enforced.
    foreign: Vec<usize>,
}

impl Keys {
    /// Adds a constraint. `column_position` is that of the column in whose definition it stands, if
    /// it is no constraint of the whole table.
    fn add(
        &mut self,
        constraint: &TableConstraint,
        column_position: Option<usize>,
        names: &[String],
    ) -> Result<()> {
        let positions = |columns: &[IndexColumn]| {
            column_position.map_or_else(
                || index_columns(columns, names),
                |column_position| Ok(vec![column_position]),
            )
        };
        match constraint {
            TableConstraint::PrimaryKey(key) => {
                self.constraints.not_null.extend(positions(&key.columns)?);
                self.constraints.unique.push(positions(&key.columns)?);
            }
            TableConstraint::Unique(key)
                if key.nulls_distinct != NullsDistinctOption::NotDistinct =>
            {
                self.constraints.unique.push(positions(&key.columns)?)
            }
            TableConstraint::ForeignKey(key)
                if key.on_delete.is_none() && key.on_update.is_none() =>
            {
                self.foreign.extend(column_position);
                for name in &key.columns {
                    self.foreign.push(position_of(name, names)?);
                }
            }
            other => return Err(Error::refused(format!("{other} is not supported"))),
        }
        Ok(())
    }
}

fn index_columns(columns: &[IndexColumn], names: &[String]) -> Result<Vec<usize>> {
    let position = |column: &IndexColumn| match &column.column.expr {
        ast::Expr::Identifier(name) => position_of(name, names),
        other => {
            Err(Error::refused(format!("a key must be a column, and {other} is not supported")))
        }
    };
    columns.iter().map(position).collect()
}

impl Writer<'_> {
    /// Checks that `name` may be created. Returns a message if it exists and IF NOT EXISTS leaves
    /// nothing to do.
    fn check_name_is_free(
        &self,
        name: &str,
        or_replace: bool,
        if_not_exists: bool,
    ) -> Result<Option<String>> {
        match self.catalog.has_table(name) || self.catalog.views().contains_key(name) {
            true if if_not_exists => Ok(Some(format!("{name} exists already."))),
            true if !or_replace => Err(Error::refused(format!(
                "{name} exists already; DROP it, or write CREATE OR REPLACE"
            ))),
            _ => Ok(None),
        }
    }

    pub fn create_table(&mut self, create: ast::CreateTable) -> Result<String> {
        take_supported!(create as CreateTable like "CREATE TABLE name (a_column INTEGER PRIMARY KEY)": name, or_replace, if_not_exists, columns, constraints, query);
        let name = table_name(&name)?;
        if let Some(message) = self.check_name_is_free(&name, or_replace, if_not_exists)? {
            return Ok(message);
        }
        let binder = self.database.binder(&self.catalog, self.handle);
        let types = columns
            .iter()
            .map(|column| binder.column_type(&column.data_type))
            .collect::<Result<Vec<_>>>()?;
        let bound = query
            .map(|query| self.bind(query, (!types.is_empty()).then_some(&types)))
            .transpose()?;
        let fields: Vec<Field> = match &bound {
            Some(bound) if columns.is_empty() => {
                bound.plan.schema().fields().iter().map(|field| field.as_ref().clone()).collect()
            }
            _ => columns
                .iter()
                .zip(types)
                .map(|(column, data_type)| Field::new(&column.name.value, data_type, true))
                .collect(),
        };

        let mut keys = Keys::default();
        let names = fields.iter().map(|field| field.name().clone()).collect::<Vec<_>>();
        for (position, option) in columns.iter().enumerate().flat_map(|(position, column)| {
            column.options.iter().map(move |option| (position, option))
        }) {
            match option.option.clone() {
                ColumnOption::Null => {}
                ColumnOption::NotNull => keys.constraints.not_null.push(position),
                ColumnOption::PrimaryKey(key) => keys.add(&key.into(), Some(position), &names)?,
                ColumnOption::Unique(key) => keys.add(&key.into(), Some(position), &names)?,
                ColumnOption::ForeignKey(key) => keys.add(&key.into(), Some(position), &names)?,
                other => return Err(Error::refused(format!("{other} is not supported"))),
            }
        }
        for constraint in &constraints {
            keys.add(constraint, None, &names)?;
        }
        if !keys.foreign.is_empty() {
            self.notes.push("Foreign keys are indexed, but not enforced.".into());
        }
        let key_columns = keys
            .constraints
            .unique
            .iter()
            .flatten()
            .chain(&keys.foreign)
            .map(|&position| names[position].clone())
            .collect();
        let definition = TableDefinition {
            name: name.clone(),
            schema: Arc::new(Schema::new(fields)),
            key_columns,
            origin: None,
        };
        self.transaction.load(definition, self.load_options)?.finish(|_| {})?;
        self.transaction.constrain(&name, keys.constraints)?;

        let Some(bound) = bound else { return Ok(format!("Created {name}.")) };
        let rows = self.apply_rows(
            bound,
            |transaction, options| transaction.change(&name, options),
            |loader, batch| Ok(loader.push(batch)?),
        )?;
        self.check_unique(&name, self.written.clone())?;
        Ok(format!("Created {name} with {}.", rows_text(rows)))
    }

    pub fn create_view(&mut self, create: ast::CreateView, text: String) -> Result<String> {
        // Only the text of the statement is stored, so it must parse to the same statement again.
        if !matches!(parse_text(&text)?, ast::Statement::CreateView(kept) if kept == create) {
            return Err(Error::refused("this query cannot be kept as a view"));
        }
        take_supported!(create as CreateView like "CREATE VIEW name AS SELECT 1": name, or_replace, if_not_exists, columns, query);
        let name = table_name(&name)?;
        if let Some(message) = self.check_name_is_free(&name, or_replace, if_not_exists)? {
            return Ok(message);
        }
        if let Some(column) = columns.iter().find(|column| column.options.is_some()) {
            return Err(Error::refused(format!("{column} is not supported; give just a name")));
        }
        self.database.binder(&self.catalog, self.handle).bind(query)?;
        self.transaction.put_view(&name, text)?;
        let all = select_from(Ident::with_quote('"', &name).into(), Vec::new());
        self.database.binder(&self.transaction.catalog(), self.handle).bind(all)?;
        Ok(format!("Created the view {name}."))
    }

    pub fn create_index(&mut self, create: ast::CreateIndex) -> Result<String> {
        take_supported!(create as CreateIndex like "CREATE INDEX name ON a_table (a_column)": name, table_name, columns, if_not_exists);
        let table = self.table(&table_name)?;
        let names: Vec<_> = column_names(&table).cloned().collect();
        let columns = index_columns(&columns, &names)?;
        let unnamed = || {
            Ident::new(
                [table.name()]
                    .into_iter()
                    .chain(columns.iter().map(|&column| &*names[column]))
                    .collect::<Vec<_>>()
                    .join("_"),
            )
            .into()
        };
        let name = dbo_sql::table_name(&name.unwrap_or_else(unnamed))?;
        if self.catalog.tables().any(|table| table.has_index_named(&name)) {
            let message = format!("the index {name} exists already");
            return if if_not_exists {
                Ok(format!("Nothing was done, as {message}."))
            } else {
                Err(Error::refused(message))
            };
        }
        let transaction = &mut self.transaction;
        let memory_bytes = self.load_options.memory_bytes;
        self.database.with_threads(|| {
            transaction.create_index(table.name(), &name, &columns, memory_bytes)
        })?;
        Ok(format!("Created the index {name}."))
    }

    pub fn drop(
        &mut self,
        kind: ObjectType,
        names: &[ObjectName],
        if_exists: bool,
    ) -> Result<String> {
        let mut dropped = Vec::new();
        for name in names {
            let name = table_name(name)?;
            let has_dropped = match kind {
                ObjectType::Table => self.transaction.drop_table(&name),
                ObjectType::View => self.transaction.drop_view(&name),
                ObjectType::Index => self.transaction.drop_index(&name),
                _ => return Err(Error::refused(format!("DROP {kind} is not supported"))),
            };
            if !has_dropped
                && kind != ObjectType::Index
                && (self.catalog.has_table(&name) || self.catalog.views().contains_key(&name))
            {
                return Err(Error::refused(format!(
                    "{name} is not a {}",
                    kind.to_string().to_lowercase()
                )));
            } else if !has_dropped && !if_exists {
                return Err(Error::refused(format!(
                    "{} '{name}' not found",
                    kind.to_string().to_lowercase()
                )));
            }
            dropped.extend(has_dropped.then_some(name));
        }
        Ok(if dropped.is_empty() {
            "There was nothing to drop.".into()
        } else {
            format!("Dropped {}.", dropped.join(", "))
        })
    }
}
