//! The columns of one FROM clause, and what `*` stands for among them.

use std::collections::HashSet;

use dbo_common::error::{Error, Result};
use sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, ObjectName, Select, SelectFlavor, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::Names;
use crate::parse::last_part;

#[derive(Clone, Default)]
pub(super) struct Scope {
    pub columns: Vec<Column>,
}

#[derive(Clone)]
pub(super) enum Column {
    Named(Box<Named>),
    /// The columns of a table that only DataFusion knows, with the name of that table if it has
    /// one.
    Unknown(Option<Ident>),
}

#[derive(Clone)]
pub(super) struct Named {
    pub name: String,
    pub value: Expr,
    pub role: Role,
    /// A `rowid` can be named, but no `*` shows it and no NATURAL JOIN takes it for a key.
    pub is_hidden: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum Role {
    /// A column of this table.
    Plain(String),
    /// The one key that USING makes of two columns.
    Merged,
    /// One of the two columns of a merged key, which can now be reached only through the name of
    /// its table.
    Replaced(String),
}

impl Named {
    fn of_table(table: &Ident, name: String) -> Self {
        let value = Expr::CompoundIdentifier(vec![table.clone(), Ident::with_quote('"', &name)]);
        Self { name, value, role: Role::Plain(table.value.clone()), is_hidden: false }
    }

    /// Whether the column can be named without its table.
    pub fn is_visible(&self) -> bool {
        !matches!(self.role, Role::Replaced(_))
    }

    fn is_of(&self, table: &Ident) -> bool {
        matches!(&self.role, Role::Plain(own) | Role::Replaced(own) if *own == table.value)
    }

    pub fn item(&self) -> SelectItem {
        match &self.value {
            column @ Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(column.clone()),
            other => SelectItem::ExprWithAlias {
                expr: other.clone(),
                alias: Ident::with_quote('"', &self.name),
            },
        }
    }
}

impl Scope {
    pub fn of_table(table: &Ident, names: Vec<String>) -> Self {
        Self {
            columns: names
                .into_iter()
                .map(|name| Column::Named(Named::of_table(table, name).into()))
                .collect(),
        }
    }

    pub fn unknown(table: Option<Ident>) -> Self {
        Self { columns: vec![Column::Unknown(table)] }
    }

    pub fn named(&self) -> impl Iterator<Item = &Named> {
        self.columns.iter().filter_map(|column| match column {
            Column::Named(named) => Some(&**named),
            Column::Unknown(_) => None,
        })
    }

    pub fn is_known(&self) -> bool {
        self.named().count() == self.columns.len()
    }

    pub fn has_merged_key(&self) -> bool {
        self.named().any(|column| column.role == Role::Merged)
    }

    fn has_repeats(&self) -> bool {
        let mut names = HashSet::new();
        !self.named().all(|column| names.insert(&column.name))
    }

    pub fn may_have(&self, name: &Ident) -> bool {
        !self.is_known() || self.named().any(|column| column.name == name.value)
    }

    /// The merged key that `name` means. An ambiguous name gives `None`, and DataFusion then
    /// reports it.
    pub fn merged_key(&self, name: &Ident) -> Option<&Named> {
        let mut meant =
            self.named().filter(|column| column.is_visible() && column.name == name.value);
        meant.next().filter(|key| key.role == Role::Merged && meant.next().is_none())
    }

    /// Gives the names of the select list. If DataFusion's `*` would show other columns than it
    /// should, or if they repeat in a branch of a set operation, the list gets them one by one.
    pub fn expand_wildcards(&self, select: &mut Select, is_branch: bool) -> Result<Names> {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            (select.projection, select.flavor) =
                (vec![SelectItem::Wildcard(Default::default())], SelectFlavor::FromFirst);
        }
        let must_expand =
            self.named().any(|column| column.is_hidden || column.role == Role::Merged)
                || is_branch && self.has_repeats();
        let mut items = Vec::new();
        let mut names = Some(Vec::new());
        for item in std::mem::take(&mut select.projection) {
            let expanded = match &item {
                SelectItem::Wildcard(options) => self.expand(None, options)?,
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    options,
                ) => self.expand(last_part(table), options)?,
                _ => None,
            };
            for own in expanded.as_deref().unwrap_or(std::slice::from_ref(&item)) {
                names = names.zip(name_of(own)).map(|(mut names, name)| {
                    names.push(name);
                    names
                });
            }
            items.extend(expanded.filter(|_| must_expand).unwrap_or_else(|| vec![item]));
        }
        select.projection = items;
        Ok(names)
    }

    /// The items for `*` or `table.*`. `None` leaves the wildcard to DataFusion, as it has no known
    /// column.
    fn expand(
        &self,
        table: Option<&Ident>,
        options: &WildcardAdditionalOptions,
    ) -> Result<Option<Vec<SelectItem>>> {
        let is_shown = |column: &Named| {
            !column.is_hidden && table.map_or(column.is_visible(), |table| column.is_of(table))
        };
        if !self.named().any(is_shown) {
            return Ok(None);
        }
        let at = options.wildcard_token.0.span.start;
        if options.opt_ilike.is_some()
            || options.opt_rename.is_some()
            || options.opt_alias.is_some()
        {
            return Err(Error::sql("ILIKE, RENAME or an alias after * is not supported", at));
        }
        let mut excluded: Vec<ObjectName> = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => vec![name.clone()],
            Some(ExcludeSelectItem::Multiple(names)) => names.clone(),
            None => Vec::new(),
        };
        let excepted = options
            .opt_except
            .iter()
            .flat_map(|names| [&names.first_element].into_iter().chain(&names.additional_elements));
        excluded.extend(excepted.cloned().map(ObjectName::from));
        let replaced = options.opt_replace.as_ref().map_or(&[][..], |replaced| &replaced.items);
        let is_meant = |name: &ObjectName, column: &Named| {
            let mut parts = name.0.iter().rev().filter_map(|part| part.as_ident());
            parts.next().is_some_and(|last| last.value == column.name)
                && parts.next().is_none_or(|table| column.is_of(table))
        };
        let mentioned = excluded
            .iter()
            .cloned()
            .chain(replaced.iter().map(|item| item.column_name.clone().into()));
        for name in mentioned.filter(|_| self.is_known()) {
            if !self.named().any(|column| is_meant(&name, column)) {
                return Err(Error::sql(format!("* has no column {name}"), at));
            }
        }
        let mut items = Vec::new();
        for column in &self.columns {
            match column {
                Column::Named(column)
                    if is_shown(column) && !excluded.iter().any(|name| is_meant(name, column)) =>
                {
                    items.push(
                        match replaced.iter().find(|item| item.column_name.value == column.name) {
                            Some(item) => SelectItem::ExprWithAlias {
                                expr: item.expr.clone(),
                                alias: item.column_name.clone(),
                            },
                            None => column.item(),
                        },
                    );
                }
                Column::Unknown(own) if table.is_none() => {
                    let own = own
                        .clone()
                        .unwrap_or_else(|| Ident::with_quote('"', "a table with no alias"));
                    items.push(SelectItem::QualifiedWildcard(
                        SelectItemQualifiedWildcardKind::ObjectName(own.into()),
                        Default::default(),
                    ));
                }
                _ => {}
            }
        }
        Ok(Some(items))
    }
}

/// The name of a select item, or `None` if it may be several columns.
fn name_of(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::UnnamedExpr(Expr::Function(call)) if call.name.to_string() == "unnest" => None,
        SelectItem::ExprWithAlias { alias: name, .. }
        | SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name.value.clone()),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
            Some(parts.last()?.value.clone())
        }
        SelectItem::UnnamedExpr(other) => Some(other.to_string().to_lowercase()),
        _ => None,
    }
}
