//! An outer join is an inner one if a later condition rejects every tuple for which it found no
//! row. Inner joins can be taken in any order and filtered.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use dbo_executor::expr::members;
use dbo_sql::dialect::arithmetic_parts;

use super::Body;

/// Turns each outer join of the current block into an inner join, if a condition allows that.
pub(crate) fn make_inner_where_possible(body: &mut Body) {
    // Once a join is inner, its own condition may make another join inner.
    while let Some(input) = members(body.block.inputs).find(|&input| {
        let input = &body.inputs[input];
        let mut conjuncts = body.block.conditions.iter().flat_map(split_conjunction);
        input.is_optional && conjuncts.any(|conjunct| rejects_missing(conjunct, &input.name))
    }) {
        body.inputs[input].is_optional = false;
        body.block.conditions.append(&mut body.outer_conditions[input]);
    }
}

/// Whether `condition` rejects every tuple that has no row of `input`.
fn rejects_missing(condition: &Expr, input: &str) -> bool {
    match condition {
        Expr::IsNotNull(operand) | Expr::IsTrue(operand) => is_null_if_missing(operand, input),
        other => is_null_if_missing(other, input),
    }
}

/// Whether `expr` is sure to be NULL for a tuple that has no row of `input`.
fn is_null_if_missing(expr: &Expr, input: &str) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let either = |a, b| is_null_if_missing(a, input) || is_null_if_missing(b, input);
    match expr {
        Expr::Column(column) => {
            column.relation.as_ref().is_some_and(|relation| relation.table() == input)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right }) => {
            either(left, right)
        }
        Expr::Not(operand) => is_null_if_missing(operand, input),
        Expr::Cast(cast) => is_null_if_missing(&cast.expr, input),
        Expr::Like(like) => is_null_if_missing(&like.expr, input),
        Expr::Between(between) => is_null_if_missing(&between.expr, input),
        Expr::InList(list) => !list.list.is_empty() && is_null_if_missing(&list.expr, input),
        other => arithmetic_parts(other).is_some_and(|(left, _, right)| either(left, right)),
    }
}
