//! Bringing an expression down to the columns of inputs, and telling which ones our kernels can take.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::Expr;
use dbo_executor::plan::{Planned, unsupported};
use dbo_sql::inspect::obstacle;

/// The input that holds the values which a subquery takes from the query around it.
pub(crate) const OUTER: &str = "outer query";
/// Substituting columns can double an expression at every level of a query.
const MAX_SUBSTITUTED_NODES: usize = 100_000;

pub(crate) fn column(input: &str, name: &str) -> Expr {
    Expr::Column(Column::new(Some(TableReference::bare(input)), name))
}

/// The column of [`OUTER`] for a reference to the query around.
pub(crate) fn parameter(name: &Column) -> Column {
    Column::new(Some(TableReference::bare(OUTER)), name.flat_name().to_lowercase())
}

/// As [`inline`], for an expression that our kernels are to run.
pub(crate) fn substitute(expr: &Expr, schema: &DFSchema, columns: &[Expr]) -> Planned<Expr> {
    let mut nodes = 0;
    let substituted = expr.clone().transform_up(|part| match part {
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        Expr::Column(name) if nodes <= MAX_SUBSTITUTED_NODES => {
            let replacement = &columns[schema.index_of_column(&name)?];
            replacement.apply(|_| {
                nodes += 1;
                Ok(TreeNodeRecursion::Continue)
            })?;
            Ok(Transformed::yes(replacement.clone()))
        }
        Expr::OuterReferenceColumn(_, name) => Ok(Transformed::yes(Expr::Column(parameter(&name)))),
        other => Ok(Transformed::no(other)),
    })?;
    match obstacle(&substituted.data) {
        Some(reason) => unsupported(reason),
        None if nodes > MAX_SUBSTITUTED_NODES => unsupported("one of its expressions is too large"),
        None => Ok(substituted.data),
    }
}
