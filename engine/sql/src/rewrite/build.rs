//! Queries that dbo writes around parts of a user's statement.
//!
//! Such a part is put into the parsed template, and is never printed and parsed again. The parser's
//! printer guesses which quotes are escaped already, so a text could change or turn into SQL.

use std::ops::ControlFlow;

use dbo_common::error::Result;
use sqlparser::ast::{self, Ident, ObjectName, SelectItem, VisitMut, VisitorMut};

use crate::parse::query_of;

/// The query `template`, with `inner` in the place of its first subquery.
pub(crate) fn around(template: &str, inner: ast::Query) -> Result<Box<ast::Query>> {
    struct Replacer(ast::Query);

    impl VisitorMut for Replacer {
        type Break = ();

        fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
            std::mem::swap(query, &mut self.0);
            ControlFlow::Break(())
        }
    }

    let mut query = query_of(template)?;
    let _ = query.visit(&mut Replacer(inner));
    Ok(query)
}

/// Selects these `columns` of a table, a view or a file, or all of them if none is given.
pub fn select_from(table: ObjectName, columns: Vec<Ident>) -> Result<Box<ast::Query>> {
    let mut query = query_of("SELECT * FROM t")?;
    let ast::SetExpr::Select(select) = &mut *query.body else { unreachable!("it is a SELECT") };
    if let ast::TableFactor::Table { name, .. } = &mut select.from[0].relation {
        *name = table;
    }
    if !columns.is_empty() {
        select.projection =
            columns.into_iter().map(ast::Expr::Identifier).map(SelectItem::UnnamedExpr).collect();
    }
    Ok(query)
}

/// Selects a NULL of this type.
pub(crate) fn null_of(declared: &ast::DataType) -> Result<ast::Statement> {
    let mut query = query_of("SELECT CAST(NULL AS INTEGER)")?;
    let _ = ast::visit_expressions_mut(&mut query, |expr| {
        if let ast::Expr::Cast { data_type, .. } = expr {
            *data_type = declared.clone();
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(ast::Statement::Query(query))
}

pub(crate) fn cast(operand: ast::Expr, data_type: ast::DataType) -> ast::Expr {
    ast::Expr::Cast { kind: ast::CastKind::Cast, expr: operand.into(), data_type, format: None }
}

/// Takes an expression out of its place, and leaves NULL there.
pub(crate) fn take(expr: &mut ast::Expr) -> ast::Expr {
    std::mem::replace(expr, ast::Expr::value(ast::Value::Null))
}
