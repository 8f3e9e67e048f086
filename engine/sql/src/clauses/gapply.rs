//! `SELECT gapply(query) ... GROUP BY keys : g`, after Chaudhuri, Kaushik and Naughton, *On relational
//! support for XML publishing* (SIGMOD 2003).
//!
//! The paper runs the inner query once for each group. Here it is rewritten to run once for all, with
//! the keys carried along, as in the unnesting of Neumann and Kemper (BTW 2015). What is left is plain
//! SQL, which the planner then finds to be groupwise.

use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder};
use dbo_common::error::{Error, Result};
use sqlparser::ast::{self, Ident, SelectItem, SetExpr, Spanned, TableFactor};

use super::keyed::Lowering;
use super::markers::{self, APPLIED, GAPPLY, SOURCE};
use crate::parse::query_of;
use crate::rewrite::names::name_outputs;

/// Each repeats its FROM clause, and so all those inside that.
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

fn select_of(query: &mut ast::Query) -> &mut ast::Select {
    let SetExpr::Select(select) = &mut *query.body else {
        unreachable!("the template has a SELECT here")
    };
    select
}

fn derived(factor: &mut TableFactor) -> (&mut ast::Query, &mut ast::TableAlias) {
    let TableFactor::Derived { subquery, alias: Some(alias), .. } = factor else {
        unreachable!("the template has a subquery here")
    };
    (subquery, alias)
}

/// Makes it a join of the keys to the inner query, which has the variable as a common table expression.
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

    let (key_table, result_table) = (
        Ident::with_quote('"', format!("keys {number}")),
        Ident::with_quote('"', format!("applied {number}")),
    );
    let template = format!(
        "SELECT {key_table}.*, {result_table}.* FROM (SELECT 1) AS {key_table} JOIN (WITH g AS (SELECT *) SELECT 1) AS {result_table} ON \"{APPLIED}\"({number})"
    );
    let mut arranged = select_of(&mut *query_of(&template)?).clone();
    let key_query = derived(&mut arranged.from[0].relation).0;
    let of_keys = select_of(key_query);
    (of_keys.projection, of_keys.from) =
        (keys.iter().cloned().map(SelectItem::UnnamedExpr).collect(), select.from.clone());
    let selection = Some(super::such_that::and(
        select.selection.clone(),
        markers::call(SOURCE, number, keys.iter().cloned()),
    ));
    of_keys.selection = selection.clone();
    name_outputs(&mut key_query.body);

    let (applied, alias) = derived(&mut arranged.from[0].joins[0].relation);
    let Some(mut with) = applied.with.take() else { unreachable!("the template has a WITH") };
    with.cte_tables[0].alias.name = variable.clone();
    let rows = select_of(&mut with.cte_tables[0].query);
    (rows.from, rows.selection) = (select.from.clone(), selection);
    *applied = (**inner).clone();
    name_outputs(&mut applied.body);
    applied
        .with
        .get_or_insert(ast::With { cte_tables: Vec::new(), ..with.clone() })
        .cte_tables
        .splice(..0, with.cte_tables);
    for name in names {
        let ast::Expr::Identifier(name) = name else {
            return Err(Error::sql("expected the name of a column", name.span().start));
        };
        alias.columns.push(ast::TableAliasColumnDef { name: name.clone(), data_type: None });
    }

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
