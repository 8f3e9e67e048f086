//! SHOW TABLES and DESCRIBE.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use dbo_common::error::Result;
use dbo_storage::{Catalog, Table, type_name};

fn texts(values: impl Iterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(values.map(Some).collect::<StringArray>())
}

/// The result of SHOW TABLES: the tables and views, by name.
pub(crate) fn tables(catalog: &Catalog) -> Result<RecordBatch> {
    let tables = catalog.table_names().map(|name| {
        (name.as_str(), "table", catalog.table(name).map(|table| i64::from(table.live_rows())))
    });
    let mut all: Vec<_> =
        tables.chain(catalog.views().keys().map(|name| (name.as_str(), "view", None))).collect();
    all.sort_unstable();
    Ok(RecordBatch::try_from_iter([
        ("name", texts(all.iter().map(|(name, ..)| name))),
        ("kind", texts(all.iter().map(|(_, kind, _)| kind))),
        ("rows", Arc::new(all.iter().map(|(.., rows)| *rows).collect::<Int64Array>())),
    ])?)
}

/// The result of DESCRIBE. For a stored `table` it also tells which columns have NULLs or an index.
pub(crate) fn columns(schema: &Schema, table: Option<&Table>) -> Result<RecordBatch> {
    let fields = schema.fields();
    let mut columns = vec![
        ("column_name", texts(fields.iter().map(|field| field.name()))),
        ("column_type", texts(fields.iter().map(|field| type_name(field.data_type())))),
    ];
    if let Some(table) = table {
        let flags = |flags: Vec<bool>| Arc::new(BooleanArray::from(flags)) as ArrayRef;
        let is_indexed = (0..fields.len()).map(|position| Ok(table.index(position)?.is_some()));
        columns.push((
            "has_nulls",
            flags(table.schema().fields().iter().map(|field| field.is_nullable()).collect()),
        ));
        columns.push(("is_indexed", flags(is_indexed.collect::<Result<_>>()?)));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}

/// A result of one text column called `name`, with a row for each line.
pub(crate) fn lines(name: &str, lines: Vec<String>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([(name, texts(lines.iter()))])?)
}
