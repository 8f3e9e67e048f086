//! Names are the same in any case, with or without quotes, as in DuckDB. DataFusion tells them
//! apart, so they are bound in lower case, and result columns get their spelling back afterwards.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow;

use arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use dbo_common::error::Result;
use sqlparser::ast::{self, Ident, SelectItem, VisitMut, VisitorMut};

/// How the names of a statement were written, by their lower case.
#[derive(Default)]
pub(crate) struct Spellings {
    columns: HashMap<String, String>,
    /// The members of structs, whose types keep their case.
    members: HashMap<String, String>,
    /// Every name that the statement has.
    used: HashSet<String>,
}

impl Spellings {
    /// Puts every name of `query` in lower case, and learns its aliases.
    pub fn fold(&mut self, query: &mut ast::Query) {
        let _ = query.visit(self);
    }

    pub fn is_used(&self, name: &str) -> bool {
        self.used.contains(name)
    }

    /// Notes how the columns of a table are spelled.
    pub fn learn(&mut self, schema: &Schema) {
        for field in schema.fields() {
            self.note(field.name());
            self.learn_members(field.data_type());
        }
    }

    fn note(&mut self, name: &str) {
        self.columns.entry(name.to_lowercase()).or_insert_with(|| name.to_owned());
    }

    fn learn_members(&mut self, data_type: &DataType) {
        let members = match data_type {
            DataType::Struct(members) => members,
            DataType::List(item) => return self.learn_members(item.data_type()),
            _ => return,
        };
        for member in members {
            self.members
                .entry(member.name().to_lowercase())
                .or_insert_with(|| member.name().clone());
            self.learn_members(member.data_type());
        }
    }

    /// Gives the members of structs in `query` their own case again.
    pub fn restore_members(&self, query: &mut ast::Query) {
        if self.members.is_empty() {
            return;
        }
        let _ = ast::visit_expressions_mut(query, |expr| {
            let mut parts: Vec<&mut Ident> = match expr {
                ast::Expr::CompoundIdentifier(parts) => parts.iter_mut().collect(),
                ast::Expr::CompoundFieldAccess { root, access_chain } => {
                    let members = access_chain.iter_mut().filter_map(|access| {
                        if let ast::AccessExpr::Dot(member) = access { Some(member) } else { None }
                    });
                    [&mut **root]
                        .into_iter()
                        .chain(members)
                        .filter_map(|part| {
                            if let ast::Expr::Identifier(name) = part { Some(name) } else { None }
                        })
                        .collect()
                }
                _ => Vec::new(),
            };
            let column = parts.iter().position(|part| self.columns.contains_key(&part.value));
            for part in parts.drain(..).skip(column.map_or(0, |column| column + 1)) {
                if let Some(name) = self.members.get(&part.value) {
                    *part = Ident::with_quote('"', name);
                }
            }
            ControlFlow::<()>::Continue(())
        });
    }

    /// Gives the result columns of `plan` their own spelling again.
    pub fn restore(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let schema = plan.schema().clone();
        let spelling = |name: &String| self.columns.get(name).filter(|spelling| *spelling != name);
        if schema.fields().iter().all(|field| spelling(field.name()).is_none()) {
            return Ok(plan);
        }
        let columns = schema.iter().map(|(qualifier, field)| {
            Expr::from((qualifier, field))
                .alias_qualified(qualifier.cloned(), spelling(field.name()).unwrap_or(field.name()))
        });
        Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
    }
}

impl VisitorMut for Spellings {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Infallible> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.note(&alias.value);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_ident(&mut self, name: &mut Ident) -> ControlFlow<Infallible> {
        name.value = name.value.to_lowercase();
        if !self.used.contains(&name.value) {
            self.used.insert(name.value.clone());
        }
        ControlFlow::Continue(())
    }
}

/// Names each unnamed result column by its own text, and numbers those that repeat.
pub(crate) fn name_outputs(body: &mut ast::SetExpr) {
    let select = match body {
        ast::SetExpr::Select(select) => select,
        ast::SetExpr::SetOperation { left, .. } => return name_outputs(left),
        ast::SetExpr::Query(query) => return name_outputs(&mut query.body),
        _ => return,
    };
    name_items(select);
}

/// Names each select item that is no plain column by its text.
pub(crate) fn name_items(select: &mut ast::Select) {
    name(select, |expr| {
        !matches!(expr, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_))
    });
}

/// Numbers the repeated names of a select list. DataFusion refuses them, even where the names are
/// of no use.
pub(crate) fn name_repeats(select: &mut ast::Select) {
    if select.projection.len() > 1 {
        name(select, |_| false);
    }
}

/// After DISTINCT, DataFusion sorts only by names. So a key that repeats a select item becomes its
/// name.
pub(crate) fn order_distinct_by_names(query: &mut ast::Query) {
    let (
        ast::SetExpr::Select(select),
        Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), .. }),
    ) = (&mut *query.body, &mut query.order_by)
    else {
        return;
    };
    if select.distinct != Some(ast::Distinct::Distinct) {
        return;
    }
    name_items(select);
    for key in keys
        .iter_mut()
        .filter(|key| !matches!(key.expr, ast::Expr::Value(_) | ast::Expr::Identifier(_)))
    {
        let name = select.projection.iter().find_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if *expr == key.expr => Some(alias),
            _ => None,
        });
        if let Some(name) = name {
            key.expr = ast::Expr::Identifier(name.clone());
        }
    }
}

/// `name`, with a number after it if it is `taken` in any case.
pub(crate) fn unused_name(name: &str, taken: &mut HashSet<String>) -> String {
    let mut names =
        std::iter::once(name.to_owned()).chain((1..).map(|repeat| format!("{name}_{repeat}")));
    names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
}

/// Gives an alias to each select item that `needs_name`, or whose name is taken.
fn name(select: &mut ast::Select, needs_name: fn(&ast::Expr) -> bool) {
    let mut taken = HashSet::new();
    let mut qualified = HashSet::new();
    // An alias keeps its name before any column, as ORDER BY may mean it.
    for item in &mut select.projection {
        if let SelectItem::ExprWithAlias { alias, .. } = item {
            alias.value = unused_name(&alias.value, &mut taken);
        }
    }
    let mut columns_of_tables = HashSet::new();
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let text = match &*expr {
            // Columns of several tables may share a name, but not with a column that has no table.
            ast::Expr::CompoundIdentifier(parts) if let Some(last) = parts.last() => {
                let path: Vec<_> = parts.iter().map(|part| part.value.to_lowercase()).collect();
                let bare = last.value.to_lowercase();
                if !taken.contains(&bare) && columns_of_tables.insert(path) {
                    qualified.insert(bare);
                    continue;
                }
                last.value.clone()
            }
            ast::Expr::Identifier(name) => name.value.clone(),
            other => other.to_string(),
        };
        taken.extend(qualified.take(&text.to_lowercase()));
        let name = unused_name(&text, &mut taken);
        if name != text || needs_name(expr) {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::with_quote('"', name),
            };
        }
    }
}
