//! The syntax of an ordered query. All its expressions become result columns of one plain SELECT,
//! so that DataFusion binds them without asking which are grouped. [`super::ordered`] then takes
//! that apart.

use std::ops::ControlFlow;

use dbo_common::error::{Error, Result};
use sqlparser::ast::{self, Ident, OrderByExpr, SelectItem};

use super::calls::{Aggregates, Vectoriser};
use super::markers::{self, ASSUMING, ORDERED};
use crate::rewrite::names::name_items;

/// The role of a result column that is no item of the select list. The column's name carries it
/// through the binder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Part {
    /// A key of ASSUMING, or below of ORDER BY, with whether it ascends and whether NULLs come
    /// first.
    Assumed(bool, bool),
    Sorted(bool, bool),
    Where,
    Key,
    Having,
    Distinct,
}

impl Part {
    fn name(self) -> String {
        format!("{ORDERED} {self:?} ").to_lowercase()
    }

    pub fn named(name: &str) -> Option<Self> {
        let orders = [(true, true), (true, false), (false, true), (false, false)]
            .into_iter()
            .flat_map(|(a, b)| [Self::Assumed(a, b), Self::Sorted(a, b)]);
        orders
            .chain([Self::Where, Self::Key, Self::Having, Self::Distinct])
            .find(|part| name.starts_with(&part.name()))
    }
}

/// Takes the ASSUMING clause off `select`, and gives its keys.
pub(super) fn take_order(select: &mut ast::Select) -> Option<ast::OrderBy> {
    let order = markers::query_in(&mut select.from.last_mut()?.relation, ASSUMING)?.order_by.take();
    select.from.pop();
    order
}

/// Replaces the names that the select list gives, outside any call.
pub(super) fn resolve_aliases(expr: &mut ast::Expr, items: &[SelectItem]) {
    match expr {
        ast::Expr::Identifier(name) => {
            let named = items.iter().find_map(|item| match item {
                SelectItem::ExprWithAlias { expr, alias }
                    if alias.value.eq_ignore_ascii_case(&name.value) =>
                {
                    Some(expr)
                }
                SelectItem::UnnamedExpr(expr @ ast::Expr::CompoundIdentifier(parts))
                    if parts
                        .last()
                        .is_some_and(|last| last.value.eq_ignore_ascii_case(&name.value)) =>
                {
                    Some(expr)
                }
                _ => None,
            });
            if let Some(named) = named {
                *expr = ast::Expr::Nested(named.clone().into());
            }
        }
        ast::Expr::BinaryOp { left, right, .. } => {
            resolve_aliases(left, items);
            resolve_aliases(right, items);
        }
        ast::Expr::Between { expr: inner, .. }
        | ast::Expr::InList { expr: inner, .. }
        | ast::Expr::UnaryOp { expr: inner, .. }
        | ast::Expr::Nested(inner)
        | ast::Expr::IsNull(inner)
        | ast::Expr::IsNotNull(inner) => resolve_aliases(inner, items),
        _ => {}
    }
}

fn mentions(expr: &ast::Expr, name: &ast::Expr) -> bool {
    ast::visit_expressions(expr, |part| {
        if part == name { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .is_break()
}

pub(super) fn arrange(
    select: &mut ast::Select,
    assumed: ast::OrderBy,
    sorted: Option<ast::OrderBy>,
    aggregates: &Aggregates,
) -> Result<()> {
    let start = select.select_token.0.span.start;
    let refusal = |what: &str| {
        Error::sql(
            format!(
                "{what} is not supported in an ordered query; put one of the two in a subquery"
            ),
            start,
        )
    };
    let keys_of = |order: ast::OrderBy, part: fn(bool, bool) -> Part| match order.kind {
        ast::OrderByKind::Expressions(keys) => {
            Ok(keys.into_iter().map(move |OrderByExpr { expr, options, .. }| {
                (
                    part(
                        options.sort != Some(ast::OrderBySort::Desc),
                        options.nulls_first == Some(true),
                    ),
                    expr,
                )
            }))
        }
        ast::OrderByKind::All(_) => Err(refusal("ORDER BY ALL")),
    };
    let mut parts: Vec<_> = keys_of(assumed, Part::Assumed)?
        .chain(select.selection.take().map(|condition| (Part::Where, condition)))
        .collect();
    let ast::GroupByExpr::Expressions(keys, _) = &mut select.group_by else {
        return Err(refusal("GROUP BY ALL"));
    };
    for mut key in std::mem::take(keys) {
        if matches!(key, ast::Expr::Rollup(_) | ast::Expr::Cube(_) | ast::Expr::GroupingSets(_)) {
            return Err(refusal("ROLLUP, CUBE or GROUPING SETS"));
        }
        let written = key.clone();
        resolve_aliases(
            &mut key,
            if matches!(written, ast::Expr::Identifier(_)) { &select.projection } else { &[] },
        );
        // A column goes before an alias of the same name.
        parts.push((Part::Key, if mentions(&key, &written) { written } else { key }));
    }
    for (part, mut expr) in sorted
        .map(|sorted| keys_of(sorted, Part::Sorted))
        .transpose()?
        .into_iter()
        .flatten()
        .chain(select.having.take().map(|condition| (Part::Having, condition)))
    {
        resolve_aliases(&mut expr, &select.projection);
        parts.push((part, expr));
    }
    match select.distinct.take() {
        Some(ast::Distinct::On(_)) => return Err(refusal("DISTINCT ON")),
        Some(ast::Distinct::Distinct) => {
            parts.push((Part::Distinct, ast::Expr::value(ast::Value::Null)))
        }
        _ => {}
    }
    name_items(select);
    select.projection.extend(parts.into_iter().zip(0..).map(|((part, expr), number)| {
        SelectItem::ExprWithAlias {
            expr,
            alias: Ident::with_quote('"', format!("{}{number}", part.name())),
        }
    }));
    Vectoriser::visit(&mut select.projection, aggregates, false);
    markers::wrap(select, Vec::new(), ORDERED);
    Ok(())
}
