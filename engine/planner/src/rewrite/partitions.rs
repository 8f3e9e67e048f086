//! Aggregates over a few large partitions of a window. They are computed first and joined to the
//! rows, which can then be scanned and sampled as any others.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Window,
    lit,
};
use dbo_common::error::Result;
use dbo_executor::operator::gapply::as_aggregate;
use dbo_executor::plan::Planned;
use dbo_sql::exprs::{inline, or_empty, rewriting, same};
use dbo_storage::is_word_type;

use super::Planner;
use crate::flatten::table_for;
use crate::gapply_key::{MIN_SLICED_GROUPS, cardinality};
use crate::materialise::scan;
use crate::rewrite::{is_nested, named, project_as};

/// The rows of a window's input, each with its partition's row of a scratch table.
struct Joined {
    rows: LogicalPlanBuilder,
    partitions: LogicalPlan,
    /// The key columns of the scratch table.
    keys: Vec<Expr>,
    /// The aggregate columns of the scratch table.
    values: Vec<Expr>,
}

fn columns(plan: &LogicalPlan) -> impl Iterator<Item = Expr> {
    plan.schema().iter().map(Expr::from)
}

impl Planner {
    /// Replaces each window over a few large partitions by a join with their materialised
    /// aggregates.
    pub(crate) fn without_large_partitions(
        &self,
        plan: LogicalPlan,
    ) -> Planned<Transformed<LogicalPlan>> {
        let changed = |node, new: Option<LogicalPlan>| -> Planned<_> {
            Ok(new.map_or(Transformed::no(node), Transformed::yes))
        };
        let of_aggregate = |node: LogicalPlan| {
            let new = if let LogicalPlan::Aggregate(aggregate) = &node {
                self.of_matching_rows(aggregate, &node)?
            } else {
                None
            };
            changed(node, new)
        };
        let of_window = |node: LogicalPlan| {
            let LogicalPlan::Window(window) = &node else { return changed(node, None) };
            let joined = self
                .few_partitions(window)
                .map(|(keys, calls)| self.join_partitions(&window.input, &keys, calls))
                .transpose()?;
            let new = joined
                .map(|joined| {
                    project_as(joined.rows, columns(&window.input).chain(joined.values), &node)
                })
                .transpose()?;
            changed(node, new)
        };
        let plan = rewriting(of_aggregate, |of_aggregate| plan.transform_up(of_aggregate))?;
        rewriting(of_window, |of_window| plan.transform_data(|plan| plan.transform_up(of_window)))
    }

    /// Returns the partition keys and the aggregates of `window`, if it only aggregates whole
    /// partitions and those are few.
    fn few_partitions(&self, window: &Window) -> Option<(Vec<Expr>, Vec<Expr>)> {
        let calls: Vec<_> =
            window.window_expr.iter().map(|call| call.clone().unalias_nested().data).collect();
        let keys_of = |call: &Expr| {
            if let Expr::WindowFunction(call) = call {
                call.params.partition_by.clone()
            } else {
                Vec::new()
            }
        };
        let keys = keys_of(calls.first()?);
        let aggregates = calls.iter().map(as_aggregate).collect::<Option<Vec<_>>>()?;
        let is_flat = |expr: &Expr| {
            expr.get_type(window.input.schema()).is_ok_and(|own| !own.is_nested() && !own.is_null())
        };
        let is_plain = calls.iter().all(|call| keys_of(call) == keys)
            && keys.iter().chain(&calls).all(is_flat)
            && !is_nested(&window.input).ok()?;
        (is_plain
            && cardinality(&keys, &window.input, &self.session).ok()?.groups < MIN_SLICED_GROUPS)
            .then_some((keys, aggregates))
    }

    /// Materialises the `calls` for each partition of `input`, and joins them back to its rows.
    fn join_partitions(
        &self,
        input: &Arc<LogicalPlan>,
        keys: &[Expr],
        calls: Vec<Expr>,
    ) -> Planned<Joined> {
        let mut own: Vec<_> = keys
            .iter()
            .chain(&calls)
            .zip(0..)
            .map(|(expr, position)| expr.clone().alias(format!("partition {position}")))
            .collect();
        let calls = own.split_off(keys.len());
        let groups = LogicalPlan::Aggregate(Aggregate::try_new(input.clone(), own, calls)?);
        let empty = table_for("", &groups)?;
        let key = empty.schema().fields()[..keys.len()]
            .iter()
            .position(|field| is_word_type(field.data_type()));
        let (partitions, mut own) = scan(&self.table(&groups, "partitions", key)?, &groups)?;
        let values = own.split_off(keys.len());
        let on =
            keys.iter().zip(&own).map(|(key, own)| same(key.clone(), own.clone(), input.schema()));
        let rows = LogicalPlanBuilder::from(input.clone()).join_on(
            partitions.clone(),
            JoinType::Inner,
            on.chain([Ok(lit(true))]).collect::<Result<Vec<_>>>()?,
        )?;
        Ok(Joined { rows, partitions, keys: own, values })
    }

    /// Rewrites an aggregate that has the same keys as the window below it, and that uses the
    /// window only to select rows which equal a value of their partition, such as its MIN. Those
    /// few rows are found by a join, and all else is computed first.
    fn of_matching_rows(
        &self,
        aggregate: &Aggregate,
        plan: &LogicalPlan,
    ) -> Planned<Option<LogicalPlan>> {
        let mut exprs = [&aggregate.group_expr[..], &aggregate.aggr_expr].concat();
        let mut below = &*aggregate.input;
        while let LogicalPlan::Projection(projection) = below {
            exprs = exprs
                .iter()
                .map(|expr| inline(expr, &projection.schema, &projection.expr))
                .collect::<Result<_>>()?;
            below = &projection.input;
        }
        let LogicalPlan::Window(window) = below else { return Ok(None) };
        let calls: Vec<_> = exprs
            .split_off(aggregate.group_expr.len())
            .into_iter()
            .map(|call| call.unalias_nested().data)
            .collect();
        let is_of_rows = |expr: &Expr| {
            expr.column_refs().iter().all(|name| window.input.schema().has_column(name))
        };
        let filter_of = |call: &Expr| {
            if let Expr::AggregateFunction(call) = call {
                call.params.filter.as_deref().cloned()
            } else {
                None
            }
        };
        let (independent, matching): (Vec<_>, Vec<_>) =
            calls.iter().partition(|call| is_of_rows(call));
        let is_equality = |condition: &&Expr| {
            matches!(condition, Expr::BinaryExpr(sides)
            if sides.op == Operator::Eq && is_of_rows(&sides.left) != is_of_rows(&sides.right))
        };
        let shared = matching
            .first()
            .and_then(|call| filter_of(call))
            .filter(|filter| split_conjunction(filter).iter().any(is_equality));
        let Some(filter) = shared
            .filter(|filter| matching.iter().all(|call| filter_of(call).as_ref() == Some(filter)))
        else {
            return Ok(None);
        };
        let Some((keys, first)) =
            self.few_partitions(window).filter(|(keys, _)| *keys == exprs && !keys.is_empty())
        else {
            return Ok(None);
        };

        let joined = self.join_partitions(
            &window.input,
            &keys,
            first.iter().chain(independent.iter().copied()).cloned().collect(),
        )?;
        let of_window: Vec<_> =
            columns(&window.input).chain(joined.values.iter().cloned()).collect();
        let name = |position: usize| format!("matching {position}");
        let own =
            keys.iter().chain(matching.iter().copied()).enumerate().map(|(position, expr)| {
                Ok(inline(expr, &window.schema, &of_window)?.alias(name(position)))
            });
        let mut own = own.collect::<Result<Vec<_>>>()?;
        let own_calls = own.split_off(keys.len());
        let matched = joined
            .rows
            .filter(inline(&filter, &window.schema, &of_window)?)?
            .aggregate(own, own_calls)?
            .build()?;
        let on = joined.keys.iter().enumerate().map(|(position, key)| {
            same(key.clone(), named(name(position)), joined.partitions.schema())
        });
        let on = on.collect::<Result<Vec<_>>>()?;
        let results =
            calls.iter().map(|call| match matching.iter().position(|other| *other == call) {
                Some(position) => {
                    or_empty(named(name(keys.len() + position)), call, matched.schema())
                }
                None => Ok(joined.values
                    [first.len() + independent.iter().take_while(|other| **other != call).count()]
                .clone()),
            });
        let results = results.collect::<Result<Vec<_>>>()?;
        let rows =
            LogicalPlanBuilder::from(joined.partitions).join_on(matched, JoinType::Left, on)?;
        Ok(Some(project_as(rows, joined.keys.into_iter().chain(results), plan)?))
    }
}
