//! Rewriting an expression in terms of the columns of inputs, and refusing it if our kernels cannot
//! run it.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, TableReference};
use datafusion::logical_expr::Expr;
use dbo_executor::plan::{Planned, unsupported};
use dbo_sql::inspect::obstacle;

/// The name of the input that holds the values which a subquery takes from its outer query.
pub(crate) const OUTER: &str = "outer query";
/// Substituting columns can double an expression at every level of a query.
const MAX_SUBSTITUTED_NODES: usize = 100_000;

pub(crate) fn column(input: &str, name: &str) -> Expr {
    Expr::Column(Column::new(Some(TableReference::bare(input)), name))
}

/// The column of [`OUTER`] that stands for a reference to the outer query.
pub(crate) fn parameter(name: &Column) -> Column {
    Column::new(Some(TableReference::bare(OUTER)), name.flat_name().to_lowercase())
}

/// Replaces each column of `schema` in `expr` by its expression in `columns`, and each outer
/// reference by its parameter. The result is refused if it is too large or our kernels cannot run
/// it.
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
