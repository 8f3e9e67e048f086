//! INSERT, UPDATE, DELETE and VACUUM. UPDATE and DELETE run a query for the `rowid`s that they touch.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, TimeUnit};
use dbo_common::error::{Error, Result};
use dbo_sql::build::{self, column};
use dbo_sql::tables::rowid_name;
use dbo_storage::{Table, type_name};
use sqlparser::ast::{self, AssignmentTarget, FromTable, ObjectName, TableFactor, TableWithJoins};

use super::writer::{Writer, column_names, position_of};
use super::{rows_text, take_supported};

/// The positions of these columns, none of which may be named twice.
fn positions<'a>(names: impl Iterator<Item = &'a ObjectName>, table: &Table) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for name in names {
        let [ast::ObjectNamePart::Identifier(name)] = &name.0[..] else {
            return Err(Error::refused(format!("{name} is no plain column")));
        };
        let position = position_of(name, column_names(table))?;
        if positions.contains(&position) {
            return Err(Error::sql(format!("{name} is given twice"), name.span.start));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// Casts each value of a VALUES list to its column's type. Otherwise it would first be coerced to a
/// type that it shares with the other rows, which could change it.
fn cast_values(source: &mut ast::Query, types: &[DataType]) -> Result<()> {
    let ast::SetExpr::Values(values) = &mut *source.body else { return Ok(()) };
    for (position, to) in
        types.iter().enumerate().filter(|(_, to)| !to.is_nested() && !to.is_binary())
    {
        let data_type = match to {
            DataType::Timestamp(TimeUnit::Nanosecond, None) => dbo_sql::data_type("TIMESTAMP(9)")?,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => dbo_sql::data_type("TIMESTAMPTZ(9)")?,
            _ => dbo_sql::data_type(&type_name(to))?,
        };
        for value in values.rows.iter_mut().filter_map(|row| row.get_mut(position)) {
            let expr = std::mem::replace(value, ast::Expr::value(ast::Value::Null)).into();
            *value = ast::Expr::Cast {
                kind: ast::CastKind::Cast,
                expr,
                data_type: data_type.clone(),
                format: None,
            };
        }
    }
    Ok(())
}

/// Builds the query for the `values` and then the `rowid` of the rows that pass `condition`.
fn select(
    values: Vec<ast::Expr>,
    table: &Table,
    from: TableWithJoins,
    condition: Option<ast::Expr>,
) -> Box<ast::Query> {
    let values = values.into_iter().chain([column(rowid_name(table))]).enumerate();
    let items = values.map(|(number, value)| build::item(value, &format!("new {number}")));
    build::query(ast::Select { selection: condition, ..build::select(items.collect(), vec![from]) })
}

impl Writer<'_> {
    /// The one stored table that an UPDATE or a DELETE names.
    fn target(&self, from: &[TableWithJoins]) -> Result<Arc<Table>> {
        match from {
            [TableWithJoins { relation: TableFactor::Table { name, args: None, .. }, joins }]
                if joins.is_empty() && !name.to_string().starts_with('\'') =>
            {
                self.table(name)
            }
            _ => Err(Error::refused(
                "only the rows of one table can be changed; use a subquery to consult others",
            )),
        }
    }

    pub fn insert(&mut self, insert: ast::Insert) -> Result<String> {
        take_supported!(insert as Insert like "INSERT INTO a_table (a_column) VALUES (1)": table, columns, source);
        let (ast::TableObject::TableName(name), Some(mut source)) = (table, source) else {
            return Err(Error::refused("INSERT needs a table, and VALUES or a query"));
        };
        let table = self.table(&name)?;
        let fields = table.schema().fields();
        let given = if columns.is_empty() {
            (0..fields.len()).collect()
        } else {
            positions(columns.iter(), &table)?
        };
        let types: Vec<_> =
            given.iter().map(|&position| fields[position].data_type().clone()).collect();
        let mut sources = vec![None; fields.len()];
        for (source, &position) in given.iter().enumerate() {
            sources[position] = Some(source);
        }
        let with_all_columns = |batch: &RecordBatch| {
            RecordBatch::try_from_iter(fields.iter().zip(&sources).map(|(field, source)| {
                (
                    field.name(),
                    source.map_or_else(
                        || new_null_array(field.data_type(), batch.num_rows()),
                        |source| batch.column(source).clone(),
                    ),
                )
            }))
        };
        cast_values(&mut source, &types)?;
        let bound = self.bind(source, Some(&types))?;
        let rows = self.apply_rows(
            bound,
            |transaction, options| transaction.change(table.name(), options),
            |loader, batch| Ok(loader.push(&with_all_columns(batch)?)?),
        )?;
        self.finish_change(&table)?;
        Ok(format!("Inserted {}.", rows_text(rows)))
    }

    pub fn update(&mut self, update: ast::Update) -> Result<String> {
        take_supported!(update as Update like "UPDATE a_table SET a_column = 1 WHERE true": table, assignments, selection);
        let from = table.clone();
        let table = self.target(&[table])?;
        let targets = assignments.iter().map(|assignment| match &assignment.target {
            AssignmentTarget::ColumnName(name) => Ok(name),
            AssignmentTarget::Tuple(_) => {
                Err(Error::refused("setting several columns with one = is not supported"))
            }
        });
        let mut values: Vec<_> = column_names(&table).map(|name| column(name)).collect();
        let targets = targets.collect::<Result<Vec<_>>>()?;
        let assigned = positions(targets.into_iter(), &table)?;
        for (position, assignment) in assigned.into_iter().zip(assignments) {
            values[position] = assignment.value;
        }
        let types: Vec<_> = table
            .schema()
            .fields()
            .iter()
            .map(|field| field.data_type().clone())
            .chain([DataType::Int64])
            .collect();
        // The new rows keep their load order, so that zones still skip them.
        let rowids = column(&format!("new {}", table.rowid_position()));
        let bound = self.bind(
            build::ordered(select(values, &table, from, selection), [rowids]),
            Some(&types),
        )?;
        let rows = self.apply_rows(
            bound,
            |transaction, options| transaction.change(table.name(), options),
            |loader, batch| {
                let mut batch = batch.clone();
                let rowids = batch.remove_column(table.rowid_position());
                Ok(loader.update(&batch, rowids.as_primitive())?)
            },
        )?;
        self.finish_change(&table)?;
        Ok(format!("Updated {}.", rows_text(rows)))
    }

    pub fn delete(&mut self, delete: ast::Delete) -> Result<String> {
        take_supported!(delete as Delete like "DELETE FROM a_table WHERE true": from, selection);
        let (FromTable::WithFromKeyword(mut from) | FromTable::WithoutKeyword(mut from)) = from;
        let table = self.target(&from)?;
        let bound = self.bind(select(Vec::new(), &table, from.remove(0), selection), None)?;
        let rows = self.apply_rows(
            bound,
            |transaction, options| transaction.change(table.name(), options),
            |loader, batch| Ok(loader.delete(batch.column(0).as_primitive())?),
        )?;
        self.finish_change(&table)?;
        Ok(format!("Deleted {}.", rows_text(rows)))
    }

    /// Rewrites a table, or each of them, as one segment with no deleted rows.
    pub fn vacuum(&mut self, vacuum: ast::VacuumStatement) -> Result<String> {
        take_supported!(vacuum as Vacuum like "VACUUM a_table": table_name);
        let tables = match table_name {
            Some(name) => vec![self.table(&name)?],
            None => {
                let tables = self
                    .catalog
                    .table_names()
                    .filter_map(|name| self.catalog.find(name).transpose());
                tables.map(|table| table.cloned()).collect::<Result<_, _>>()?
            }
        };
        let mut rewritten = 0;
        for table in tables.iter().filter(|table| !table.is_compact()) {
            self.handle.interrupt(None).check()?;
            let mut loader = self.transaction.change(table.name(), self.load_options)?;
            loader.compact();
            self.database
                .with_threads(|| loader.finish(|share| self.handle.set_progress(share)))?;
            rewritten += u64::from(table.live_rows());
        }
        Ok(format!("Rewrote {}.", rows_text(rewritten)))
    }
}
