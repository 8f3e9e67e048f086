//! Rewrites that bring a nested query into a shape that can be run group by group, or sampled by rows.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, lit,
};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use dbo_common::error::Result;
use dbo_common::unplanned::Planned;
use dbo_sql::dialect::PushDownRule;

use super::Planner;
use super::unions::aggregated_by_branch;
use crate::plan::{Top, inputs_in_block};

impl Planner {
    pub(super) fn rewritten(self: &Arc<Self>, plan: LogicalPlan) -> Planned<LogicalPlan> {
        let mut made = 0;
        let rewrite = |node: LogicalPlan| {
            made += 1;
            let rewritten = match &node {
                LogicalPlan::Distinct(Distinct::All(rows)) => {
                    Some(LogicalPlan::Aggregate(Aggregate::try_new(
                        rows.clone(),
                        rows.schema().iter().map(Expr::from).collect(),
                        Vec::new(),
                    )?))
                }
                LogicalPlan::Aggregate(aggregate) => without_distinct(aggregate, made)?,
                _ => None,
            };
            Ok(rewritten.map_or(Transformed::no(node), Transformed::yes))
        };
        let plan = plan.transform_up(rewrite).data()?;
        let block = match Top::of_aggregate(&plan) {
            Some((_, aggregate)) => &aggregate.input,
            None => Top::of_rows(&plan).map_or(&plan, |top| top.base),
        };
        if !is_nested(block)? {
            return Ok(plan);
        }
        self.without_large_partitions(aggregated_by_branch(self.pruned(plan)?)?)
    }

    /// A nested query must not compute rows and columns that the query around it drops.
    pub(super) fn pruned(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        // The rules expect a LATERAL subquery to have become a join.
        if plan.exists(|node| Ok(matches!(node, LogicalPlan::Subquery(_))))? {
            return Ok(plan);
        }
        let rules = Optimizer::with_rules(vec![
            Arc::new(OptimizeUnions::new()),
            Arc::new(PushDownRule::default()),
            Arc::new(OptimizeProjections::new()),
        ]);
        // A branch of a UNION has the schema of the whole.
        let plan = if matches!(plan, LogicalPlan::Projection(_)) {
            plan.recompute_schema()?
        } else {
            plan
        };
        Ok(rules.optimize(plan, &*self.state, |_, _| {})?)
    }
}

/// Under the names of the columns of `plan`.
pub(super) fn project_as(
    rows: LogicalPlanBuilder,
    exprs: impl Iterator<Item = Expr>,
    plan: &LogicalPlan,
) -> Result<LogicalPlan> {
    let exprs = exprs
        .zip(plan.schema().iter())
        .map(|(expr, (table, field))| expr.alias_qualified(table.cloned(), field.name()));
    Ok(rows.project(exprs)?.build()?)
}

pub(super) fn is_nested(plan: &LogicalPlan) -> Result<bool> {
    Ok(plan.exists(|node| Ok(inputs_in_block(node).is_none()))?)
}

pub(super) fn named(name: String) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// A distinct count is a count of groups, and so is groupwise on what it counts.
fn without_distinct(aggregate: &Aggregate, number: usize) -> Result<Option<LogicalPlan>> {
    let calls = aggregate.aggr_expr.iter().map(|call| match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    });
    let Some(mut calls) = calls.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let is_distinct = |call: &AggregateFunction| {
        call.params.distinct
            && call.params.order_by.is_empty()
            && !matches!(call.func.name(), "min" | "max")
    };
    let has_sets = matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]);
    let Some(first) = calls
        .iter()
        .find(|call| is_distinct(call))
        .filter(|_| !has_sets)
        .map(|call| call.params.clone())
    else {
        return Ok(None);
    };
    let (mut input, mut keys) =
        (LogicalPlanBuilder::from(aggregate.input.clone()), aggregate.group_expr.clone());
    if first.filter.is_none() && calls.iter().all(|call| is_distinct(call) && call.params == first)
    {
        let names =
            || (0..first.args.len()).map(|position| format!("distinct {number}.{position}"));
        let values = first.args.iter().zip(names()).map(|(value, name)| value.clone().alias(name));
        input = LogicalPlan::Aggregate(Aggregate::try_new(
            aggregate.input.clone(),
            keys.iter().cloned().chain(values).collect(),
            Vec::new(),
        )?)
        .into();
        keys = input.schema().iter().take(keys.len()).map(Expr::from).collect();
        calls.iter_mut().for_each(|call| {
            (call.params.args, call.params.distinct) = (names().map(named).collect(), false)
        });
    }
    // Beside other aggregates, only the first row with each value counts.
    for (call, position) in calls.iter_mut().zip(0..).filter(|(call, _)| is_distinct(call)) {
        let (params, name) = (&mut call.params, format!("repeat {number}.{position}"));
        let parts = keys
            .iter()
            .chain(&params.args)
            .chain(params.filter.as_deref())
            .map(|part| part.clone().unalias());
        input = input.window([row_number().partition_by(parts.collect()).build()?.alias(&name)])?;
        let is_first = named(name).eq(lit(1u64));
        (params.filter, params.distinct) = (
            Some(
                params
                    .filter
                    .take()
                    .map_or(is_first.clone(), |filter| is_first.and(*filter))
                    .into(),
            ),
            false,
        );
    }
    let names = aggregate.schema.iter().skip(keys.len());
    let calls = calls.into_iter().zip(names).map(|(call, (qualifier, field))| {
        Expr::AggregateFunction(call).alias_qualified(qualifier.cloned(), field.name())
    });
    Ok(Some(LogicalPlan::Aggregate(Aggregate::try_new(
        input.build()?.into(),
        keys,
        calls.collect(),
    )?)))
}
