//! Showing `rowid` only where it is named. DataFusion has no hidden columns, so tables have it
//! only in a statement that names it, and there each `*` is made to exclude it.

use dbo_storage::Catalog;
use sqlparser::ast::{
    ExcludeSelectItem, Ident, JoinConstraint, JoinOperator, ObjectName, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins,
};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::expr::ROWID;

pub(super) struct Rowid<'a> {
    catalog: &'a Catalog,
    /// For each enclosing query, the names that its WITH clause takes over from tables.
    scopes: Vec<Vec<String>>,
}

impl<'a> Rowid<'a> {
    /// `None` if the statement does not name `rowid`.
    pub fn new(tokens: &[TokenWithSpan], catalog: &'a Catalog) -> Option<Self> {
        let names_it = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case(ROWID));
        tokens.iter().any(names_it).then(|| Self { catalog, scopes: Vec::new() })
    }

    pub fn enter(&mut self, query: &Query) {
        let definitions = query.with.iter().flat_map(|with| &with.cte_tables);
        self.scopes.push(definitions.map(|definition| normalized(&definition.alias.name)).collect());
    }

    pub fn leave(&mut self) {
        self.scopes.pop();
    }

    /// False if a natural join would match on `rowid`, which nothing can prevent.
    pub fn hide_from_wildcards(&self, select: &mut Select) -> bool {
        let mut tables = Vec::new();
        if !select.from.iter().all(|from| self.find_tables(from, &mut tables)) {
            return false;
        }
        for item in &mut select.projection {
            let (qualifier, options) = match item {
                SelectItem::Wildcard(options) => (None, options),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    (last_part(name).map(normalized), options)
                }
                _ => continue,
            };
            let mut excluded = match options.opt_exclude.take() {
                Some(ExcludeSelectItem::Single(name)) => vec![name],
                Some(ExcludeSelectItem::Multiple(names)) => names,
                None => Vec::new(),
            };
            let covered = tables.iter().filter(|table| qualifier.as_ref().is_none_or(|name| *name == normalized(table)));
            excluded.extend(covered.map(|table| ObjectName::from(vec![table.clone(), Ident::new(ROWID)])));
            options.opt_exclude = (!excluded.is_empty()).then_some(ExcludeSelectItem::Multiple(excluded));
        }
        true
    }

    /// Collects the names in scope of the stored tables with a hidden `rowid`.
    fn find_tables(&self, from: &TableWithJoins, found: &mut Vec<Ident>) -> bool {
        use JoinOperator::*;
        let is_natural = from.joins.iter().any(|join| match &join.join_operator {
            Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => {
                *on == JoinConstraint::Natural
            }
            _ => false,
        });
        let mut factors = std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation));
        !is_natural && factors.all(|factor| match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => self.find_tables(table_with_joins, found),
            TableFactor::Table { name, alias, args: None, .. } => {
                let stored = last_part(name).filter(|name| self.has_hidden_rowid(&normalized(name)));
                found.extend(stored.map(|name| alias.as_ref().map_or(name, |alias| &alias.name).clone()));
                true
            }
            _ => true,
        })
    }

    fn has_hidden_rowid(&self, name: &str) -> bool {
        !self.scopes.iter().flatten().any(|defined| defined == name)
            && self.catalog.table(name).is_some_and(|table| table.schema().column_with_name(ROWID).is_none())
    }
}

fn last_part(name: &ObjectName) -> Option<&Ident> {
    name.0.last()?.as_ident()
}

fn normalized(name: &Ident) -> String {
    datafusion::sql::planner::IdentNormalizer::default().normalize(name.clone())
}
