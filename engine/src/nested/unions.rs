//! An aggregate over a UNION ALL of large tables is made of one over each branch, so that no branch is stored.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::sum::sum;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, Union, cast};

use super::rewrites::{is_nested, named, project_as};
use crate::error::Result;
use crate::groupwise::recognise::largest_table;
use crate::plan::{MIN_SAMPLED_ROWS, inputs_in_block};

pub(super) fn aggregated_by_branch(plan: LogicalPlan) -> Result<LogicalPlan> {
    let of_node = |node: LogicalPlan| {
        let new = if let LogicalPlan::Aggregate(aggregate) = &node {
            by_branch(aggregate, &node)?
        } else {
            None
        };
        Ok(new.map_or(Transformed::no(node), Transformed::yes))
    };
    Ok(plan.transform_up(of_node).data()?)
}

/// Those that the tuples of a `block` must have a row of.
fn unions(block: &LogicalPlan) -> Vec<&LogicalPlan> {
    match inputs_in_block(block) {
        Some(inputs) => inputs
            .into_iter()
            .filter(|(_, is_optional)| !is_optional)
            .flat_map(|(input, _)| unions(input))
            .collect(),
        None => matches!(block, LogicalPlan::Union(_)).then_some(block).into_iter().collect(),
    }
}

fn branches(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    if let LogicalPlan::Union(_) = plan {
        plan.inputs().into_iter().flat_map(branches).collect()
    } else {
        vec![plan]
    }
}

fn by_branch(aggregate: &Aggregate, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let name = |position: usize| format!("branch {position}");
    let keys = aggregate.group_expr.len();
    let merged = aggregate.aggr_expr.iter().zip(keys..).map(|(call, position)| {
        let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else { return None };
        match call.func.name() {
            "min" | "max" => Some(call.func.call(vec![named(name(position))])),
            "sum" | "count" if !call.params.distinct => Some(sum(named(name(position)))),
            _ => None,
        }
    });
    let (Some(merged), &[union]) =
        (merged.collect::<Option<Vec<_>>>(), &unions(&aggregate.input)[..])
    else {
        return Ok(None);
    };
    let mut uses = 0;
    aggregate.input.apply(|node| {
        uses += usize::from(node == union);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let is_plain = uses == 1 && !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]);
    if !is_plain
        || largest_table(union)? < MIN_SAMPLED_ROWS
        || branches(union).into_iter().all(|branch| is_nested(branch).unwrap_or(true))
    {
        return Ok(None);
    }

    let of_branch = |branch: &LogicalPlan| -> Result<_> {
        let own = project_as(branch.clone().into(), branch.schema().iter().map(Expr::from), union)?;
        let swap = |node: LogicalPlan| {
            Ok(if node == *union {
                Transformed::new(own.clone(), true, TreeNodeRecursion::Jump)
            } else {
                Transformed::no(node)
            })
        };
        let all = aggregate.group_expr.iter().chain(&aggregate.aggr_expr).enumerate();
        let mut own_keys: Vec<_> =
            all.map(|(position, expr)| expr.clone().unalias().alias(name(position))).collect();
        let (calls, rows) =
            (own_keys.split_off(keys), (*aggregate.input).clone().transform_down(swap).data()?);
        Ok(Arc::new(LogicalPlan::Aggregate(Aggregate::try_new(rows.into(), own_keys, calls)?)))
    };
    let parts = Union::try_new_with_loose_types(
        branches(union).into_iter().map(of_branch).collect::<Result<_>>()?,
    )?;
    let all = LogicalPlan::Aggregate(Aggregate::try_new(
        LogicalPlan::Union(parts).into(),
        (0..keys).map(name).map(named).collect(),
        merged,
    )?);
    let columns =
        all.schema().iter().zip(plan.schema().fields()).map(|(column, field)| {
            match column.1.data_type() == field.data_type() {
                true => column.into(),
                false => cast(column.into(), field.data_type().clone()),
            }
        });
    project_as(LogicalPlanBuilder::from(all.clone()), columns, plan).map(Some)
}
