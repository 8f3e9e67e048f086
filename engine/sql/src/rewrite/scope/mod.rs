//! Which columns each FROM clause brings into scope, for the things that DataFusion's binder cannot
//! express.
//!
//! - USING and NATURAL merge two columns into one. They become ON, and each use of the merged key
//!   is spelled out.
//! - `rowid` is a hidden column. Tables have it only in a statement that names it, and no `*` shows
//!   it.
//! - A subquery's repeated column names are numbered.
//!
//! The walk follows the syntax tree, in which all names are in lower case by now.

mod columns;
mod joins;

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use dbo_common::error::{Error, Result};
use sqlparser::ast::{
    self, Expr, Ident, Query, Select, SelectItem, SetExpr, SetQuantifier, Spanned, TableAlias,
    TableFactor, TableWithJoins, VisitMut, VisitorMut,
};

use self::columns::{Column, Scope};
pub(crate) use self::joins::KeyPosition;
use crate::clauses;
use crate::parse::{last_part, table_name};
use crate::rewrite::build;
use crate::rewrite::names::unused_name;

/// The names of a query's columns, unless only DataFusion knows them.
type Names = Option<Vec<String>>;

/// The columns of a table, view or file.
pub(crate) struct TableColumns {
    pub names: Vec<String>,
    /// Whether the last is a `rowid` that no `*` shows.
    pub has_hidden_rowid: bool,
}

pub(crate) fn resolve(
    query: &mut Query,
    tables: &HashMap<String, TableColumns>,
    key_position: KeyPosition,
) -> Result<()> {
    Resolver { tables, key_position, with_queries: Vec::new(), scopes: Vec::new(), aliases_made: 0 }
        .query(query, None)
        .map(drop)
}

struct Resolver<'a> {
    tables: &'a HashMap<String, TableColumns>,
    key_position: KeyPosition,
    /// The WITH queries and the FROM clauses in scope, the innermost last.
    with_queries: Vec<(String, Names)>,
    scopes: Vec<Scope>,
    aliases_made: usize,
}

impl Resolver<'_> {
    /// Resolves a query, and gives the names of its columns. With `recursive`, the query is the
    /// definition of that name and may use it.
    fn query(&mut self, query: &mut Query, recursive: Option<&TableAlias>) -> Result<Names> {
        let outer_definitions = self.with_queries.len();
        if let Some(with) = &mut query.with {
            for definition in &mut with.cte_tables {
                let names =
                    self.query(&mut definition.query, with.recursive.then_some(&definition.alias))?;
                self.define(&definition.alias, names);
            }
        }
        let names = match &mut *query.body {
            SetExpr::Select(select) => self.select(select, query.order_by.as_mut(), false)?,
            body => self.body(body, recursive)?,
        };
        self.expressions(&mut query.limit_clause)?;
        self.with_queries.truncate(outer_definitions);
        Ok(names)
    }

    fn define(&mut self, alias: &TableAlias, names: Names) {
        self.with_queries.push((alias.name.value.clone(), renamed(names, Some(alias))));
    }

    fn body(&mut self, body: &mut SetExpr, recursive: Option<&TableAlias>) -> Result<Names> {
        match body {
            SetExpr::Select(select) => self.select(select, None, true),
            SetExpr::Query(query) => self.query(query, recursive),
            SetExpr::SetOperation { left, right, set_quantifier, .. } => {
                let names = self.body(left, None)?;
                if let Some(alias) = recursive {
                    self.define(alias, names.clone());
                }
                let others = self.body(right, None)?;
                use SetQuantifier::{AllByName, ByName, DistinctByName};
                if !matches!(set_quantifier, ByName | AllByName | DistinctByName) {
                    return Ok(names);
                }
                Ok(names.zip(others).map(|(names, mut others)| {
                    others.retain(|other| !names.contains(other));
                    [names, others].concat()
                }))
            }
            SetExpr::Values(values) => {
                self.expressions(values)?;
                let width = values.rows.first().map_or(0, |row| row.len());
                Ok(Some((1..=width).map(|number| format!("column{number}")).collect()))
            }
            _ => Ok(None),
        }
    }

    fn select(
        &mut self,
        select: &mut Select,
        order: Option<&mut ast::OrderBy>,
        is_branch: bool,
    ) -> Result<Names> {
        let mut from = std::mem::take(&mut select.from);
        let is_spelled_out = from.iter_mut().any(joins::has_join_by_name)
            || (is_branch || self.tables.values().any(|table| table.has_hidden_rowid))
                && has_join(&from);
        let mut scope = Scope::default();
        for tables in &mut from {
            let own = self.tables_with_joins(tables, &scope, is_spelled_out)?;
            scope.columns.extend(own.columns);
        }
        for item in &mut select.projection {
            // The merged key of a FULL JOIN is an expression, which would lose the name.
            if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
                && let Some(key) = scope.merged_key(name)
            {
                *item = key.item();
            }
        }
        self.scopes.push(scope);
        self.expressions(select)?;
        let is_alias = |key: &Expr| {
            select.projection.iter().any(|item| {
                matches!((item, key), (SelectItem::ExprWithAlias { alias, .. }, Expr::Identifier(name)) if alias.value == name.value)
            })
        };
        if let Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), .. }) = order {
            keys.iter_mut()
                .filter(|key| !is_alias(&key.expr))
                .try_for_each(|key| self.expressions(key))?;
        }
        select.from = from;
        let names = self.scopes.pop().unwrap_or_default().expand_wildcards(select, is_branch)?;
        Ok(if is_branch { names.map(|names| name_apart(select, &names)) } else { names })
    }

    /// Resolves one item of a FROM list. `earlier` has the columns of the items before it, which a
    /// LATERAL subquery may use.
    fn tables_with_joins(
        &mut self,
        tables: &mut TableWithJoins,
        earlier: &Scope,
        is_spelled_out: bool,
    ) -> Result<Scope> {
        let mut scope = self.factor(&mut tables.relation, &[earlier], is_spelled_out)?;
        for join in &mut tables.joins {
            let right = self.factor(&mut join.relation, &[earlier, &scope], is_spelled_out)?;
            self.within(&[&scope, &right], |resolver| {
                resolver.expressions(&mut join.join_operator)
            })?;
            scope = joins::join(scope, right, join, self.key_position)?;
        }
        Ok(scope)
    }

    fn within<T>(&mut self, scopes: &[&Scope], work: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(Scope {
            columns: scopes.iter().flat_map(|scope| scope.columns.clone()).collect(),
        });
        let outcome = work(self);
        self.scopes.pop();
        outcome
    }

    /// Resolves one table or subquery. With `is_spelled_out` it gets an alias that lists its
    /// columns, so that they surely have the names that we found.
    fn factor(
        &mut self,
        factor: &mut TableFactor,
        lateral: &[&Scope],
        is_spelled_out: bool,
    ) -> Result<Scope> {
        if let TableFactor::NestedJoin { table_with_joins, alias } = factor {
            if alias.is_none() {
                return self.tables_with_joins(table_with_joins, &Scope::default(), is_spelled_out);
            }
            let joined = build::select(vec![build::all()], vec![(**table_with_joins).clone()]);
            *factor = build::derived(build::query(joined), alias.take());
        }
        if let Some((query, result)) = clauses::query_in_table_function(factor) {
            let names = self.query(query, None)?.map(|names| result.names(names));
            return Ok(self.aliased(factor, None, names, is_spelled_out));
        }
        let mut own_name = None;
        let mut stored = None;
        let names = match factor {
            TableFactor::Derived { lateral: true, subquery, .. } => {
                self.within(lateral, |resolver| resolver.query(subquery, None))?
            }
            TableFactor::Derived { subquery, .. } => self.query(subquery, None)?,
            TableFactor::Table { name, args: None, .. } => {
                own_name = last_part(name).cloned();
                let is_named = |(defined, _): &&(String, Names)| {
                    name.0.len() == 1 && own_name.as_ref().is_some_and(|own| own.value == *defined)
                };
                match self.with_queries.iter().rfind(is_named) {
                    Some((_, names)) => names.clone(),
                    None => {
                        stored = table_name(name).ok().and_then(|name| self.tables.get(&name));
                        // DataFusion has tables of its own in another schema.
                        if let (None, Ok(unknown)) = (stored, table_name(name)) {
                            return Err(Error::unknown_table(&unknown, name.span().start));
                        }
                        stored.map(|table| table.names.clone())
                    }
                }
            }
            _ => {
                self.within(lateral, |resolver| resolver.expressions(factor))?;
                let (TableFactor::Table { name, .. } | TableFactor::Function { name, .. }) = factor
                else {
                    return Ok(self.aliased(factor, None, None, is_spelled_out));
                };
                own_name = last_part(name).cloned();
                let is_series = own_name
                    .as_ref()
                    .is_some_and(|name| ["range", "generate_series"].contains(&&*name.value));
                is_series.then(|| vec!["value".to_owned()])
            }
        };
        let has_hidden_rowid = stored.is_some_and(|table| table.has_hidden_rowid);
        let mut scope = self.aliased(factor, own_name, names, is_spelled_out && stored.is_none());
        if let Some(Column::Named(rowid)) = scope.columns.last_mut().filter(|_| has_hidden_rowid) {
            rowid.is_hidden = true;
        }
        Ok(scope)
    }

    /// The scope of a table or subquery whose columns are called `names`. If it must, its alias is
    /// made to list them all.
    fn aliased(
        &mut self,
        factor: &mut TableFactor,
        own_name: Option<Ident>,
        names: Names,
        must_list: bool,
    ) -> Scope {
        let (TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. }) = factor
        else {
            return Scope::unknown(None);
        };
        let listed = alias.as_ref().map_or(0, |alias| alias.columns.len());
        let table = alias.as_ref().map(|alias| alias.name.clone()).or(own_name);
        let Some(given) = renamed(names, alias.as_ref()) else { return Scope::unknown(table) };
        let mut taken = HashSet::new();
        let names: Vec<_> = given.iter().map(|name| unused_name(name, &mut taken)).collect();
        let is_listed = must_list || names != given || (1..names.len()).contains(&listed);
        let table = table.unwrap_or_else(|| {
            self.aliases_made += 1;
            Ident::with_quote('"', format!("subquery {}", self.aliases_made))
        });
        if is_listed {
            *alias = Some(build::alias(table.clone(), names.iter().map(|name| build::name(name))));
        }
        Scope::of_table(&table, names)
    }

    /// Spells out the merged keys in the expressions of `node`, and resolves its subqueries.
    fn expressions(&mut self, node: &mut impl VisitMut) -> Result<()> {
        node.visit(&mut Expressions { resolver: self, depth: 0 }).break_value().map_or(Ok(()), Err)
    }
}

/// Numbers the repeated `names` of a branch of a set operation, which cannot tell them apart by
/// their tables.
fn name_apart(select: &mut Select, names: &[String]) -> Vec<String> {
    let mut taken = HashSet::new();
    let distinct: Vec<_> = names.iter().map(|name| unused_name(name, &mut taken)).collect();
    let is_listed = select.projection.len() == names.len();
    for (item, name) in
        select.projection.iter_mut().zip(&distinct).filter(|_| is_listed && distinct != names)
    {
        if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::with_quote('"', name),
            };
        }
    }
    distinct
}

fn has_join(from: &[TableWithJoins]) -> bool {
    from.len() > 1
        || from.iter().any(|tables| {
            !tables.joins.is_empty() || matches!(tables.relation, TableFactor::NestedJoin { .. })
        })
}

/// The `names` under an alias, which renames as many of the first columns as it lists.
fn renamed(names: Names, alias: Option<&TableAlias>) -> Names {
    let listed = alias.map_or(&[][..], |alias| &alias.columns);
    let rest = names.or((!listed.is_empty()).then(Vec::new))?.into_iter().skip(listed.len());
    Some(listed.iter().map(|column| column.name.value.clone()).chain(rest).collect())
}

struct Expressions<'r, 'a> {
    resolver: &'r mut Resolver<'a>,
    /// How many subqueries deep the walk is. Inside one, everything has been resolved already.
    depth: usize,
}

impl VisitorMut for Expressions<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.depth += 1;
        match (self.depth == 1).then(|| self.resolver.query(query, None)) {
            Some(Err(error)) => ControlFlow::Break(error),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let scopes = &self.resolver.scopes;
        if let Expr::Identifier(name) = expr
            && self.depth == 0
            && scopes.iter().any(Scope::has_merged_key)
            && let Some(key) = scopes
                .iter()
                .rfind(|scope| scope.may_have(name))
                .and_then(|scope| scope.merged_key(name))
        {
            *expr = key.value.clone();
        }
        ControlFlow::Continue(())
    }
}
