//! The key of a RIGHT or FULL join with USING comes from whichever side has a row. DataFusion
//! would always take it from the left, so each use of it is spelled out here.

use sqlparser::ast::{
    Expr, Ident, JoinConstraint, JoinOperator, ReplaceSelectElement, ReplaceSelectItem, Select,
    SelectItem, TableFactor,
};

use super::mender::{call, last_part, normalized};

/// The merged keys of one SELECT.
#[derive(Default)]
pub(super) struct MergedKeys(Vec<(Ident, Expr)>);

impl MergedKeys {
    /// Finds the keys and mends the select list. `None` for a join that is too involved.
    pub fn of(select: &mut Select) -> Option<Self> {
        let mut keys = Self::default();
        for from in &select.from {
            let by_name: Vec<_> = from
                .joins
                .iter()
                .enumerate()
                .filter_map(|(place, join)| Some((place, by_name(&join.join_operator)?)))
                .collect();
            match by_name[..] {
                _ if !by_name.iter().any(|(_, (_, keeps_right))| *keeps_right) => {}
                [(0, (JoinConstraint::Using(columns), _))] => {
                    let sides = [name_of(&from.relation)?, name_of(&from.joins[0].relation)?];
                    for column in columns {
                        let column = last_part(column)?;
                        let of_sides = sides.map(|side| {
                            Expr::CompoundIdentifier(vec![side.clone(), column.clone()])
                        });
                        keys.0.push((column.clone(), call("coalesce", of_sides)));
                    }
                }
                _ => return None,
            }
        }
        for item in select.projection.iter_mut().filter(|_| !keys.0.is_empty()) {
            match item {
                SelectItem::UnnamedExpr(Expr::Identifier(name)) if keys.get(name).is_some() => {
                    *item = SelectItem::ExprWithAlias {
                        expr: Expr::Identifier(name.clone()),
                        alias: name.clone(),
                    };
                }
                SelectItem::Wildcard(options) => {
                    let replaced = keys.0.iter().cloned().map(|(column_name, expr)| {
                        Box::new(ReplaceSelectElement { expr, column_name, as_keyword: true })
                    });
                    options
                        .opt_replace
                        .get_or_insert(ReplaceSelectItem { items: Vec::new() })
                        .items
                        .extend(replaced);
                }
                _ => {}
            }
        }
        Some(keys)
    }

    /// What an unqualified name stands for, if it is a merged key.
    pub fn get(&self, name: &Ident) -> Option<&Expr> {
        self.0.iter().find(|(key, _)| normalized(key) == normalized(name)).map(|(_, merged)| merged)
    }
}

/// For a join with USING or NATURAL: that, and whether it keeps the unmatched rows of its right side.
pub(super) fn by_name(operator: &JoinOperator) -> Option<(&JoinConstraint, bool)> {
    use JoinOperator::*;
    let (constraint, keeps_right) = match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) => (on, false),
        Right(on) | RightOuter(on) | FullOuter(on) => (on, true),
        _ => return None,
    };
    matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural)
        .then_some((constraint, keeps_right))
}

/// The name by which a table's columns are qualified.
pub(super) fn name_of(factor: &TableFactor) -> Option<&Ident> {
    match factor {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, args: None, .. } => last_part(name),
        _ => None,
    }
}
