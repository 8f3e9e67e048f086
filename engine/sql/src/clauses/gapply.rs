//! `SELECT gapply(query) ... GROUP BY keys : g`, after Chaudhuri, Kaushik and Naughton, *On
//! relational support for XML publishing* (SIGMOD 2003).
//!
//! The paper runs the inner query once for each group. Here it is rewritten to run once for all,
//! with the keys carried along, as in the unnesting of Neumann and Kemper (BTW 2015). What is left
//! is plain SQL, which the planner then finds to be groupwise.

use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder};
use dbo_common::error::{Error, Result};
use sqlparser::ast::{self, SelectItem, Spanned};

use super::keyed::Lowering;
use super::markers::{self, APPLIED, GAPPLY, SOURCE};
use crate::rewrite::build;
use crate::rewrite::names::name_outputs;

/// The most text in a gapply. Each repeats its FROM clause, and with it any gapply inside that.
const MAX_TEXT_BYTES: usize = 1 << 20;

fn arguments(item: &SelectItem) -> Option<Vec<ast::Expr>> {
    let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else {
        return None;
    };
    markers::written(expr, GAPPLY)
}

pub(super) fn is_called(select: &ast::Select) -> bool {
    select.projection.iter().any(|item| arguments(item).is_some())
}

/// Turns `select` into a join of the keys to the inner query, which gets the variable as a WITH
/// query.
pub(super) fn arrange(
    select: &mut ast::Select,
    order: Option<&mut ast::OrderBy>,
    variables: &[ast::Expr],
    number: usize,
) -> Result<()> {
    let refusal = |message: &str| Error::sql(message, select.select_token.0.span.start);
    let form = "write SELECT gapply(a query over g) [AS (names)] FROM ... GROUP BY keys : g, or give the variables conditions with SUCH THAT";
    let ([item], [ast::Expr::Identifier(variable)], ast::GroupByExpr::Expressions(keys, _)) =
        (&select.projection[..], variables, &select.group_by)
    else {
        return Err(refusal(form));
    };
    let arguments = arguments(item).unwrap_or_default();
    let [ast::Expr::Subquery(inner), names @ ..] = &arguments[..] else {
        return Err(refusal(form));
    };
    if select.having.is_some() || select.qualify.is_some() {
        return Err(refusal("gapply takes no HAVING or QUALIFY; filter in its inner query"));
    } else if let Some(key) = keys.iter().find(|key| {
        matches!(
            key,
            ast::Expr::Value(_)
                | ast::Expr::Rollup(_)
                | ast::Expr::Cube(_)
                | ast::Expr::GroupingSets(_)
        )
    }) {
        return Err(Error::sql(
            "the keys of gapply must be expressions of its rows",
            key.span().start,
        ));
    } else if select.to_string().len() > MAX_TEXT_BYTES {
        return Err(refusal(
            "the statement passes the limit of 1 MiB for a gapply and all that is nested in it",
        ));
    }

    let key_table = build::name(&format!("keys {number}"));
    let result_table = build::name(&format!("applied {number}"));
    let source = markers::call(SOURCE, number, keys.iter().cloned());
    let selection = Some(super::such_that::and(select.selection.clone(), source));
    let of_rows = |items| {
        build::query(ast::Select {
            selection: selection.clone(),
            ..build::select(items, select.from.clone())
        })
    };
    let mut key_query = of_rows(keys.iter().cloned().map(SelectItem::UnnamedExpr).collect());
    name_outputs(&mut key_query.body);

    let mut applied = inner.clone();
    name_outputs(&mut applied.body);
    build::define(&mut applied, build::alias(variable.clone(), []), of_rows(vec![build::all()]));
    let names = names.iter().map(|name| match name {
        ast::Expr::Identifier(name) => Ok(name.clone()),
        other => Err(Error::sql("expected the name of a column", other.span().start)),
    });
    let result_alias = build::alias(result_table.clone(), names.collect::<Result<Vec<_>>>()?);

    let mut from =
        build::from(build::derived(key_query, Some(build::alias(key_table.clone(), []))));
    from[0].joins.push(ast::Join {
        relation: build::derived(applied, Some(result_alias)),
        global: false,
        join_operator: ast::JoinOperator::Join(ast::JoinConstraint::On(markers::call(
            APPLIED,
            number,
            [],
        ))),
    });
    let arranged =
        build::select(vec![build::all_of(key_table.clone()), build::all_of(result_table)], from);

    // The inner query may give a column of the same name as a key.
    if let Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(order), .. }) = order {
        let name_of = |expr: &ast::Expr| match expr {
            ast::Expr::Identifier(name) => Some(name.clone()),
            ast::Expr::CompoundIdentifier(parts) => parts.last().cloned(),
            _ => None,
        };
        for sorted in order {
            if let Some(key) = keys.iter().filter_map(name_of).find(|key| {
                name_of(&sorted.expr)
                    .is_some_and(|name| name.value.eq_ignore_ascii_case(&key.value))
            }) {
                sorted.expr = ast::Expr::CompoundIdentifier(vec![key_table.clone(), key]);
            }
        }
    }
    *select = ast::Select {
        distinct: select.distinct.take(),
        select_token: select.select_token.clone(),
        ..arranged
    };
    Ok(())
}

/// Rewrites the join that [`arrange`] made, once it is bound. Any other join gives `None`.
pub(super) fn lower(join: &Join) -> Result<Option<LogicalPlan>> {
    let Some((number, _)) = join.filter.as_ref().and_then(|filter| markers::bound(filter, APPLIED))
    else {
        return Ok(None);
    };
    let keyed = Lowering { number, key_rows: &join.left }.keyed(&join.right)?;
    let mut rows = LogicalPlanBuilder::from(keyed.plan);
    if !keyed.order.is_empty() && !keyed.is_ranked {
        rows = rows
            .sort(keyed.keys.iter().map(|key| key.clone().sort(true, false)).chain(keyed.order))?;
    }
    let keys = keyed
        .keys
        .into_iter()
        .zip(join.left.schema().iter())
        .map(|(key, (table, field))| key.alias_qualified(table.cloned(), field.name()));
    Ok(Some(rows.project(keys.chain(join.right.schema().iter().map(Expr::from)))?.build()?))
}
