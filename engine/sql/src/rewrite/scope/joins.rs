//! The one rule for USING and NATURAL.
//!
//! Each key becomes one column, in the place of the left side's. Its value is the left side's in an
//! inner or LEFT join, the right side's in a RIGHT join, and that of whichever has a row in a FULL
//! join.

use dbo_common::error::{Error, Result};
use sqlparser::ast::{
    BinaryOperator, Expr, Ident, Join, JoinConstraint, JoinOperator, Spanned, TableFactor,
    TableWithJoins,
};

use super::columns::{Column, Named, Role, Scope};
use crate::parse::last_part;
use crate::rewrite::build::call;

/// Which of its two columns a merged key takes the position of.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyPosition {
    Left,
    /// The column whose table is first by name. Views of format 1 that name their columns by
    /// position rely on this.
    FirstByName,
}

fn constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) => Some(on),
        Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on) | RightAnti(on) => {
            Some(on)
        }
        AsOf { constraint, .. } => Some(constraint),
        _ => None,
    }
}

pub(super) fn has_join_by_name(tables: &mut TableWithJoins) -> bool {
    let is_nested = |factor: &mut TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => has_join_by_name(table_with_joins),
        _ => false,
    };
    is_nested(&mut tables.relation)
        || tables.joins.iter_mut().any(|join| {
            matches!(
                constraint(&mut join.join_operator),
                Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
            ) || is_nested(&mut join.relation)
        })
}

/// The columns after a join. A USING or NATURAL in it is replaced by ON.
pub(super) fn join(
    mut left: Scope,
    mut right: Scope,
    join: &mut Join,
    key_position: KeyPosition,
) -> Result<Scope> {
    use JoinOperator::*;
    let keys = match constraint(&mut join.join_operator) {
        Some(JoinConstraint::Using(names)) => names.iter().filter_map(last_part).cloned().collect(),
        Some(JoinConstraint::Natural) => shared_names(&left, &right).ok_or_else(|| {
            let message = "the sides of a NATURAL JOIN have no known column in common; write ON or CROSS JOIN";
            Error::sql(message, join.relation.span().start)
        })?,
        _ => Vec::new(),
    };
    let is_filter = matches!(
        join.join_operator,
        Semi(_) | LeftSemi(_) | RightSemi(_) | Anti(_) | LeftAnti(_) | RightAnti(_)
    );
    let mut equalities = Vec::new();
    for key in
        keys.iter().enumerate().filter(|(at, key)| !keys[..*at].contains(key)).map(|(_, key)| key)
    {
        let (position, own) = find_key(&mut left, key, "left")?;
        let (other_position, other) = find_key(&mut right, key, "right")?;
        let sides = [own.value.clone(), other.value.clone()];
        let [left_value, right_value] = sides.clone().map(Box::new);
        equalities.push(Expr::BinaryOp {
            left: left_value,
            op: BinaryOperator::Eq,
            right: right_value,
        });
        if is_filter {
            continue;
        }
        let value = match join.join_operator {
            Right(_) | RightOuter(_) => other.value.clone(),
            FullOuter(_) => call("coalesce", sides),
            _ => own.value.clone(),
        };
        let merged =
            Named { name: key.value.clone(), value, role: Role::Merged, is_hidden: own.is_hidden };
        let goes_right = key_position == KeyPosition::FirstByName
            && matches!((&own.role, &other.role), (Role::Plain(left), Role::Plain(right)) if right < left);
        for side in [own, other] {
            // An earlier merged key has no table to be reached through.
            let table =
                if let Role::Plain(table) = &side.role { table.clone() } else { String::new() };
            side.role = Role::Replaced(table);
        }
        let (side, position) =
            if goes_right { (&mut right, other_position) } else { (&mut left, position) };
        side.columns.insert(position, Column::Named(merged.into()));
    }
    let and = |a: Expr, b: Expr| Expr::BinaryOp {
        left: a.into(),
        op: BinaryOperator::And,
        right: b.into(),
    };
    if let Some((constraint, condition)) =
        constraint(&mut join.join_operator).zip(equalities.into_iter().reduce(and))
    {
        *constraint = JoinConstraint::On(condition);
    }
    match &join.join_operator {
        Semi(on) => join.join_operator = LeftSemi(on.clone()),
        Anti(on) => join.join_operator = LeftAnti(on.clone()),
        LeftSemi(_) | LeftAnti(_) => {}
        RightSemi(_) | RightAnti(_) => return Ok(right),
        _ => left.columns.extend(right.columns),
    }
    Ok(left)
}

/// `None` if there is none, or if there could be more.
fn shared_names(left: &Scope, right: &Scope) -> Option<Vec<Ident>> {
    let is_shown = |column: &&Named| column.is_visible() && !column.is_hidden;
    let shared = right
        .named()
        .filter(is_shown)
        .filter(|own| left.named().filter(is_shown).any(|other| other.name == own.name));
    let names: Vec<_> = shared.map(|column| Ident::with_quote('"', &column.name)).collect();
    (left.is_known() && right.is_known() && !names.is_empty()).then_some(names)
}

/// The one column of a side that `key` names, and its position.
fn find_key<'a>(scope: &'a mut Scope, key: &Ident, side: &str) -> Result<(usize, &'a mut Named)> {
    let is_known = scope.is_known();
    let mut found =
        scope.columns.iter_mut().enumerate().filter_map(|(position, column)| match column {
            Column::Named(column) if column.is_visible() && column.name == key.value => {
                Some((position, &mut **column))
            }
            _ => None,
        });
    let problem = match (found.next(), found.next()) {
        (Some(only), None) => return Ok(only),
        (Some(_), Some(_)) => "has several columns of that name; write ON instead",
        _ if is_known => "has no such column",
        _ => "is no table, or needs an alias that lists its columns",
    };
    Err(Error::sql(
        format!("the join is on {}, but its {side} side {problem}", key.value),
        key.span.start,
    ))
}
