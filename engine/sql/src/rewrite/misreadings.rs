//! Rewrites of syntax that the parser or the binder would read otherwise than DuckDB does.

use std::ops::ControlFlow;

use sqlparser::ast;

use super::build;

/// Functions that take IGNORE NULLS.
const SKIP_NULLS: [&str; 6] =
    ["first_value", "last_value", "nth_value", "lag", "lead", "array_agg"];

/// Moves `||` above the arithmetic beside it. The parser binds it as tightly as `*`, but it comes
/// after all arithmetic.
pub(crate) fn lift_concatenation(expr: &mut ast::Expr) {
    use ast::BinaryOperator::{
        Divide, DuckIntegerDivide, Minus, Modulo, Multiply, Plus, StringConcat,
    };
    let ast::Expr::BinaryOp {
        left,
        op: op @ (Plus | Minus | Multiply | Divide | DuckIntegerDivide | Modulo),
        right,
    } = expr
    else {
        return;
    };
    let computed = |left: &mut ast::Expr, right: &mut ast::Expr| {
        let mut own = build::binary(build::take(left), op.clone(), build::take(right));
        lift_concatenation(&mut own);
        own
    };
    let (left, right) = match (&mut **left, &mut **right) {
        (ast::Expr::BinaryOp { left: text, op: StringConcat, right: operand }, other) => {
            (build::take(text), computed(operand, other))
        }
        (other, ast::Expr::BinaryOp { left: operand, op: StringConcat, right: text }) => {
            (computed(other, operand), build::take(text))
        }
        _ => return,
    };
    *expr = build::binary(left, StringConcat, right);
}

/// Moves IGNORE NULLS to the function that takes it. In `lag(upper(s) IGNORE NULLS)` the parser
/// gives the words to `upper`, which would drop them.
pub(crate) fn reclaim_null_treatment(function: &mut ast::Function) {
    let takes_it =
        |call: &ast::Function| SKIP_NULLS.contains(&&*call.name.to_string().to_lowercase());
    if !takes_it(function) {
        return;
    }
    let _ = ast::visit_expressions_mut(&mut function.args, |argument| {
        if let ast::Expr::Function(inner) = argument
            && !takes_it(inner)
        {
            function.null_treatment = inner.null_treatment.take().or(function.null_treatment);
        }
        ControlFlow::<()>::Continue(())
    });
}

/// Replaces the position of a select item by the item inside ROLLUP, CUBE and GROUPING SETS, where
/// DataFusion takes no positions.
pub(crate) fn spell_out_positions(select: &mut ast::Select) {
    use ast::Expr::{Cube, GroupingSets, Rollup, Value};
    use ast::SelectItem::{ExprWithAlias, UnnamedExpr};
    let ast::GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return };
    for key in keys {
        let (Rollup(sets) | Cube(sets) | GroupingSets(sets)) = key else { continue };
        for key in sets.iter_mut().flatten() {
            if let Value(number) = key
                && let Ok(position @ 1..) = number.to_string().parse::<usize>()
                && let Some(UnnamedExpr(item) | ExprWithAlias { expr: item, .. }) =
                    select.projection.get(position - 1)
            {
                *key = item.clone();
            }
        }
    }
}

/// In `SELECT -x AS x FROM t ORDER BY t.x` the binder cannot keep both columns until the sort. So
/// each such key becomes a select item of its own, which a query around this one drops again.
pub(crate) fn sort_by_shadowed_columns(query: &mut ast::Query) {
    let (
        ast::SetExpr::Select(select),
        Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), .. }),
    ) = (&mut *query.body, &mut query.order_by)
    else {
        return;
    };
    let mut added = Vec::new();
    for key in keys.iter_mut().filter(|_| select.distinct.is_none()) {
        let is_shadowed = |column: &ast::Expr| {
            let ast::Expr::CompoundIdentifier(path) = column else { return false };
            select.projection.iter().any(|item| {
                matches!(item, ast::SelectItem::ExprWithAlias { expr, alias }
                    if path.last().is_some_and(|name| name.value == alias.value) && expr != column)
            })
        };
        let shadowed = ast::visit_expressions(&key.expr, |part| {
            if is_shadowed(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if shadowed.is_break() {
            let alias = ast::Ident::with_quote('"', format!("sort key {}", added.len()));
            let expr = std::mem::replace(&mut key.expr, ast::Expr::Identifier(alias.clone()));
            added.push((expr, alias));
        }
    }
    if added.is_empty() {
        return;
    }
    let names = added.iter().map(|(_, alias)| alias.clone()).collect();
    select.projection.extend(
        added.into_iter().map(|(expr, alias)| ast::SelectItem::ExprWithAlias { expr, alias }),
    );
    let sorted = std::mem::replace(query, *build::query_of(build::no_body()));
    let from = build::from(build::derived(sorted.into(), None));
    *query = *build::query(build::select(vec![build::all_but(names)], from));
}
