//! The columns that a rewrite adds to a plan for its own use.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::Field;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::Expr;

use crate::ordered::HIDDEN;

/// Gives `expr` under a name that no other column has, and a reference to that column.
pub(super) fn hidden(expr: Expr) -> (Expr, Expr) {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let name = format!("{HIDDEN}{}", MADE.fetch_add(1, Relaxed));
    (expr.alias(&name), Expr::Column(Column::new_unqualified(name)))
}

pub(super) fn hidden_all(exprs: impl IntoIterator<Item = Expr>) -> (Vec<Expr>, Vec<Expr>) {
    exprs.into_iter().map(hidden).unzip()
}

pub(super) fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.iter().map(Expr::from).collect()
}

/// Gives the expressions the names of the fields of `schema`, from the `first`.
pub(super) fn named_as(exprs: Vec<Expr>, schema: &DFSchema, first: usize) -> Vec<Expr> {
    let rename = |(expr, (table, field)): (Expr, (Option<&_>, &Arc<Field>))| match expr
        .qualified_name()
        == (table.cloned(), field.name().clone())
    {
        true => expr,
        false => expr.unalias().alias_qualified(table.cloned(), field.name()),
    };
    exprs.into_iter().zip(schema.iter().skip(first)).map(rename).collect()
}
