//! Views, each of which is stored as the CREATE VIEW statement that the user wrote.

use dbo_common::error::{Error, Result};
use sqlparser::ast;

use super::build;
use crate::parse::{parse_text, table_name};

/// The query that a view stands for, with the names of any list of columns.
pub fn query(definition: &str) -> Result<Box<ast::Query>> {
    let ast::Statement::CreateView(view) = parse_text(definition)? else {
        return Err(Error::refused("its definition is no CREATE VIEW"));
    };
    if view.columns.is_empty() {
        return Ok(view.query);
    }
    let names = view.columns.iter().map(|column| &*column.name.value);
    // Each column gets an alias, as a result column is spelled as its alias is.
    let items = names.clone().map(|name| build::item(build::column(name), name)).collect();
    let alias = build::alias(build::name(&table_name(&view.name)?), names.map(build::name));
    Ok(build::query(build::select(items, build::from(build::derived(view.query, Some(alias))))))
}
