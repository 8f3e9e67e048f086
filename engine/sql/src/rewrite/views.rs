//! Views, each of which is stored as the CREATE VIEW statement that the user wrote.

use dbo_common::error::{Error, Result};
use sqlparser::ast;

use super::build::around;
use crate::parse::{parse_text, quoted};

/// The query that a view stands for, with the names of any list of columns.
pub fn query(definition: &str) -> Result<Box<ast::Query>> {
    let ast::Statement::CreateView(view) = parse_text(definition)? else {
        return Err(Error::refused("its definition is no CREATE VIEW"));
    };
    if view.columns.is_empty() {
        return Ok(view.query);
    }
    let names: Vec<_> = view.columns.iter().map(|column| quoted(&column.name.value)).collect();
    // A result column is spelled as its alias is.
    let items: Vec<_> = names.iter().map(|name| format!("{name} AS {name}")).collect();
    let (items, names) = (items.join(", "), names.join(", "));
    let table = quoted(&crate::parse::table_name(&view.name)?);
    around(&format!("SELECT {items} FROM (SELECT 1) AS {table} ({names})"), *view.query)
}
