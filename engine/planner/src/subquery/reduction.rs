//! A correlated subquery in one form: some rows, aggregates of them, and an expression of those.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Metadata;
use datafusion::common::{Column, DFSchema};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::expr_fn::{first_value, max};
use datafusion::logical_expr::utils::{conjunction, find_out_reference_exprs, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, Filter, LogicalPlan, Operator, lit, when,
};
use dbo_common::error::Result;
use dbo_executor::plan::{Planned, unsupported};
use dbo_sql::exprs::{inline, or_empty};
use dbo_sql::inspect::constant;

use crate::flatten::Top;

/// A correlated subquery as aggregate `calls` over some `rows`, and a `result` computed from them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Reduction {
    pub rows: LogicalPlan,
    pub calls: Vec<Expr>,
    /// The value of the subquery, in terms of outer references and the columns that [`call_name`]
    /// names.
    pub result: Expr,
}

pub(crate) fn call_name(number: usize) -> String {
    format!("call {number}")
}

fn call_column(number: usize) -> Expr {
    Expr::Column(Column::new_unqualified(call_name(number)))
}

/// Strips from the top of `plan` the nodes that cannot change which values it has. It also returns
/// the column at `position` in terms of what is left.
pub(crate) fn bare_rows(
    mut plan: &LogicalPlan,
    position: Option<usize>,
) -> Result<(LogicalPlan, Option<Expr>)> {
    let mut value = position.map(|position| Expr::from(plan.schema().qualified_field(position)));
    loop {
        let columns = match plan {
            LogicalPlan::Projection(projection) => projection.expr.clone(),
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Distinct(Distinct::All(_)) => {
                plan.inputs()[0].schema().iter().map(Expr::from).collect()
            }
            LogicalPlan::Limit(limit)
                if position.is_none()
                    && limit.skip.is_none()
                    && limit
                        .fetch
                        .as_ref()
                        .is_some_and(|fetch| constant(fetch).is_some_and(|rows| rows >= 1.0)) =>
            {
                Vec::new()
            }
            _ => return Ok((plan.clone(), value)),
        };
        value = value.map(|value| inline(&value, plan.schema(), &columns)).transpose()?;
        plan = plan.inputs()[0];
    }
}

/// Returns the inner and the outer side of an equality in which each side has only columns of its
/// own query.
fn correlation(condition: &Expr) -> Option<(&Expr, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
        return None;
    };
    [(&**left, &**right), (right, left)].into_iter().find(|(inner, outer)| {
        !inner.contains_outer() && outer.contains_outer() && !outer.any_column_refs()
    })
}

fn filtered(rows: Arc<LogicalPlan>, conditions: Vec<Expr>) -> Result<Arc<LogicalPlan>> {
    Ok(match conjunction(conditions) {
        Some(condition) => Arc::new(LogicalPlan::Filter(Filter::try_new(condition, rows)?)),
        None => rows,
    })
}

/// The conditions of the filters at the top of `plan`, and what is below them.
fn peel(mut plan: &LogicalPlan) -> (Vec<&Expr>, &LogicalPlan) {
    let mut conditions = Vec::new();
    while let LogicalPlan::Filter(filter) = plan {
        conditions.splice(..0, split_conjunction(&filter.predicate));
        plan = &filter.input;
    }
    (conditions, plan)
}

impl Reduction {
    /// Reduces a scalar subquery, which must be an aggregate or have LIMIT 1.
    pub fn of_scalar(plan: &LogicalPlan) -> Planned<Self> {
        let (rows, Some(value)) = bare_rows(plan, Some(0))? else {
            unreachable!("a column was asked for")
        };
        if let Some((group, has_row)) = Self::of_one_group(&rows, &value)? {
            let result = has_row.map_or(Ok(group.result.clone()), |has_row| {
                when(has_row, group.result.clone()).end()
            })?;
            return Ok(Self { result, ..group });
        }
        match Top::of_rows(plan)? {
            top @ Top { skip: 0, fetch: Some(1), .. }
                if !top.columns.iter().chain(&top.having).any(Expr::contains_outer) =>
            {
                let LogicalPlan::Projection(projection) = top.base else {
                    return unsupported("a subquery has a LIMIT on a set operation");
                };
                let lower = |expr: &Expr| inline(expr, top.base.schema(), &projection.expr);
                let order = top
                    .order
                    .iter()
                    .map(|key| Ok(key.with_expr(lower(&key.expr)?)))
                    .collect::<Result<_>>()?;
                let rows = filtered(
                    projection.input.clone(),
                    top.having.iter().map(lower).collect::<Result<_>>()?,
                )?;
                Ok(Self {
                    rows: Arc::unwrap_or_clone(rows),
                    calls: vec![first_value(lower(&top.columns[0])?, order)],
                    result: call_column(0),
                })
            }
            _ => unsupported("a correlated subquery is neither an aggregate nor a first row"),
        }
    }

    /// Reduces the test of whether `rows` has any row.
    pub fn of_exists(rows: &LogicalPlan) -> Planned<Self> {
        Ok(match Self::of_one_group(rows, &lit(true))? {
            Some((group, has_row)) => {
                Self { result: has_row.map_or(lit(true), Expr::is_true), ..group }
            }
            None => Self {
                rows: rows.clone(),
                calls: vec![count(lit(1))],
                result: call_column(0).gt(lit(0i64)),
            },
        })
    }

    /// Reduces `value`, if `plan` is an aggregate of which an outer row can meet just one group. It
    /// also returns any condition under which that group exists.
    fn of_one_group(plan: &LogicalPlan, value: &Expr) -> Result<Option<(Self, Option<Expr>)>> {
        let (having, LogicalPlan::Aggregate(aggregate)) = peel(plan) else { return Ok(None) };
        let mut columns = Vec::new();
        let mut pushed = Vec::new();
        let inner = peel(&aggregate.input).0;
        for (key, field) in aggregate.group_expr.iter().zip(aggregate.schema.iter()) {
            let outer_of = |conditions: &[&Expr], own: &Expr| {
                conditions
                    .iter()
                    .filter_map(|condition| correlation(condition))
                    .find(|(side, _)| *side == own)
                    .map(|(_, outer)| outer.clone())
            };
            // Floats that are equal may differ in the sign of zero.
            let outer = outer_of(&having, &field.into())
                .or_else(|| outer_of(&inner, key))
                .filter(|_| !field.1.data_type().is_floating());
            let Some(outer) = outer.filter(|_| !matches!(key, Expr::GroupingSet(_))) else {
                return Ok(None);
            };
            pushed.push(key.clone().unalias().eq(outer.clone()));
            columns.push(outer);
        }
        let mut calls: Vec<_> =
            aggregate.aggr_expr.iter().map(|call| call.clone().unalias_nested().data).collect();
        columns.extend((0..calls.len()).map(call_column));
        let mut conditions = having
            .iter()
            .map(|condition| inline(condition, &aggregate.schema, &columns))
            .collect::<Result<Vec<_>>>()?;
        if !pushed.is_empty() {
            conditions.insert(0, call_column(calls.len()).gt(lit(0i64)));
            calls.push(count(lit(1)));
        }
        let rows = Arc::unwrap_or_clone(filtered(aggregate.input.clone(), pushed)?);
        Ok(Some((
            Self { rows, calls, result: inline(value, &aggregate.schema, &columns)? },
            conjunction(conditions),
        )))
    }

    /// Lists the subquery's references to the outer query, each once.
    pub fn references(&self) -> Result<Vec<Expr>> {
        let mut references = self.rows.all_out_ref_exprs();
        references
            .extend(self.calls.iter().chain([&self.result]).flat_map(find_out_reference_exprs));
        // Two references to one column may disagree on whether it is nullable.
        let mut names = HashSet::new();
        references.retain(|reference| names.insert(reference.to_string()));
        Ok(references)
    }

    /// The columns that are equal to values of the outer query.
    pub fn keys(&self) -> Vec<Expr> {
        let mut keys: Vec<_> = peel(&self.rows)
            .0
            .into_iter()
            .filter_map(correlation)
            .map(|(inner, _)| inner.clone())
            .collect();
        keys.dedup();
        keys
    }

    /// Rewrites the subquery as a lookup in the groups of all keys, if it is correlated by
    /// equalities alone.
    pub fn decorrelated(&self) -> Result<Option<Self>> {
        let (conditions, rest) = peel(&self.rows);
        let (correlated, own): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| condition.contains_outer());
        let pairs = correlated
            .into_iter()
            .map(correlation)
            .collect::<Option<Vec<_>>>()
            .filter(|pairs| !pairs.is_empty());
        let is_plain =
            rest.all_out_ref_exprs().is_empty() && !self.calls.iter().any(Expr::contains_outer);
        let Some(pairs) = pairs.filter(|_| is_plain) else { return Ok(None) };

        let keys = pairs
            .iter()
            .zip(0..)
            .map(|((inner, _), number)| (*inner).clone().alias(format!("key {number}")));
        let calls = self
            .calls
            .iter()
            .enumerate()
            .map(|(number, call)| call.clone().alias(call_name(number)));
        let groups = Aggregate::try_new(
            filtered(Arc::new(rest.clone()), own.into_iter().cloned().collect())?,
            keys.collect(),
            calls.collect(),
        )?;
        let matching = pairs
            .iter()
            .zip(groups.schema.iter())
            .map(|((_, outer), key)| Expr::from(key).eq((*outer).clone()))
            .collect();
        // An outer row meets one group at most. With none, a count is still 0.
        let results = self
            .calls
            .iter()
            .enumerate()
            .map(|(number, call)| or_empty(call_column(number), call, &groups.schema));
        let results = results.collect::<Result<Vec<_>>>()?;
        let names = DFSchema::from_unqualified_fields(
            groups.schema.fields()[pairs.len()..].into(),
            Metadata::default(),
        )?;
        Ok(Some(Self {
            result: inline(&self.result, &names, &results)?,
            calls: (0..self.calls.len()).map(|number| max(call_column(number))).collect(),
            rows: Arc::unwrap_or_clone(filtered(
                Arc::new(LogicalPlan::Aggregate(groups)),
                matching,
            )?),
        }))
    }
}
