//! Showing `rowid` only where it is named. DataFusion has no hidden columns, so tables have it
//! only in a statement that names it, and there each `*` is made to exclude it.

use dbo_storage::Catalog;
use sqlparser::ast::{
    ExcludeSelectItem, Ident, JoinConstraint, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, WildcardAdditionalOptions,
};

use super::mender::{last_part, normalized};
use super::using::{by_name, name_of};
use crate::expr::{ROWID, rowid_name};

pub(super) struct Rowid<'a> {
    catalog: &'a Catalog,
    /// For each enclosing query, the names that its WITH clause takes over from tables.
    scopes: Vec<Vec<String>>,
}

/// What one FROM clause brings into scope.
#[derive(Default)]
struct FromClause {
    tables: Vec<Table>,
    has_using: bool,
    has_natural: bool,
}

struct Table {
    name: Option<Ident>,
    has_rowid: bool,
}

impl<'a> Rowid<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, scopes: Vec::new() }
    }

    pub fn enter(&mut self, query: &Query) {
        let definitions = query.with.iter().flat_map(|with| &with.cte_tables);
        self.scopes
            .push(definitions.map(|definition| normalized(&definition.alias.name)).collect());
    }

    pub fn leave(&mut self) {
        self.scopes.pop();
    }

    /// False if that cannot be done.
    pub fn hide_from_wildcards(&self, select: &mut Select) -> bool {
        let mut from = FromClause::default();
        select.from.iter().for_each(|tables| self.collect(tables, &mut from));
        if !from.tables.iter().any(|table| table.has_rowid) {
            return true;
        }
        let mut items = Vec::new();
        for item in std::mem::take(&mut select.projection) {
            match item {
                // EXCLUDE takes no qualified names, so each table gets a wildcard of its own.
                SelectItem::Wildcard(options) if from.tables.len() > 1 => {
                    let names: Option<Vec<_>> =
                        from.tables.iter().map(|table| table.name.clone()).collect();
                    let Some(names) =
                        names.filter(|_| !from.has_using && options.to_string().is_empty())
                    else {
                        return false;
                    };
                    let of_table = |name| {
                        SelectItemQualifiedWildcardKind::ObjectName(ObjectName::from(vec![name]))
                    };
                    items.extend(names.into_iter().map(|name| {
                        SelectItem::QualifiedWildcard(of_table(name), options.clone())
                    }));
                }
                other => items.push(other),
            }
        }
        for item in &mut items {
            match item {
                SelectItem::Wildcard(options) => exclude_rowid(options),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) => {
                    let is_named = |table: &Table| {
                        table.name.as_ref().map(normalized) == last_part(name).map(normalized)
                    };
                    if from.tables.iter().any(|table| table.has_rowid && is_named(table)) {
                        exclude_rowid(options);
                    }
                }
                _ => {}
            }
        }
        select.projection = items;
        // A natural join would match on `rowid`.
        !from.has_natural
    }

    fn collect(&self, tables: &TableWithJoins, from: &mut FromClause) {
        for (on, _) in tables.joins.iter().filter_map(|join| by_name(&join.join_operator)) {
            from.has_natural |= *on == JoinConstraint::Natural;
            from.has_using = true;
        }
        for factor in
            std::iter::once(&tables.relation).chain(tables.joins.iter().map(|join| &join.relation))
        {
            let stored = match factor {
                TableFactor::NestedJoin { table_with_joins, .. } => {
                    self.collect(table_with_joins, from);
                    continue;
                }
                TableFactor::Table { name, args: None, .. } => last_part(name),
                _ => None,
            };
            from.tables.push(Table {
                name: name_of(factor).cloned(),
                has_rowid: stored.is_some_and(|name| self.has_hidden_rowid(&normalized(name))),
            });
        }
    }

    fn has_hidden_rowid(&self, name: &str) -> bool {
        !self.scopes.iter().flatten().any(|defined| defined == name)
            && self.catalog.table(name).is_some_and(|table| rowid_name(table) == ROWID)
    }
}

fn exclude_rowid(options: &mut WildcardAdditionalOptions) {
    let mut excluded = match options.opt_exclude.take() {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    excluded.push(ObjectName::from(vec![Ident::new(ROWID)]));
    options.opt_exclude = Some(ExcludeSelectItem::Multiple(excluded));
}
