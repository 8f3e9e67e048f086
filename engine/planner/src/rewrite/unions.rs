//! Set operations as aggregates. An aggregate over a UNION ALL of large tables is merged from an
//! aggregate over each branch, so that no branch is stored.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::expr_fn::{max, min, sum};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Union, cast, lit,
};
use dbo_common::error::Result;
use dbo_executor::plan::MIN_SAMPLED_ROWS;

use crate::flatten::inputs_in_block;
use crate::gapply_key::largest_table;
use crate::rewrite::{is_nested, named, project_as};

/// Rewrites INTERSECT or EXCEPT as an aggregate over both sides. INTERSECT keeps the groups that
/// have rows of both sides, and EXCEPT those that have rows of only the first.
pub(crate) fn as_groups(join: &Join, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let (LogicalPlan::Distinct(Distinct::All(left)), JoinType::LeftSemi | JoinType::LeftAnti) =
        (&*join.left, join.join_type)
    else {
        return Ok(None);
    };
    let pairs = || join.left.schema().iter().zip(join.right.schema().iter());
    let is_on_all = join.on.iter().cloned().eq(pairs().map(|(a, b)| (a.into(), b.into())));
    if !is_on_all
        || join.filter.is_some()
        || join.null_equality != NullEquality::NullEqualsNull
        || !plan.all_out_ref_exprs().is_empty()
    {
        return Ok(None);
    }
    let names = || (0..join.on.len()).map(|position| format!("value {position}"));
    let side = || named("side".into());
    let of_side = |(rows, is_second): (&Arc<LogicalPlan>, bool)| -> Result<_> {
        let rows =
            if let LogicalPlan::Distinct(Distinct::All(rows)) = &**rows { rows } else { rows };
        let values =
            rows.schema().iter().zip(names()).map(|(column, name)| Expr::from(column).alias(name));
        Ok(Arc::new(
            LogicalPlanBuilder::from(rows.clone())
                .project(values.chain([lit(i32::from(is_second)).alias("side")]))?
                .build()?,
        ))
    };
    let both = Union::try_new_with_loose_types(
        [(left, false), (&join.right, true)].into_iter().map(of_side).collect::<Result<_>>()?,
    )?;
    let calls = vec![min(side()).alias("first side"), max(side()).alias("last side")];
    let groups =
        Aggregate::try_new(LogicalPlan::Union(both).into(), names().map(named).collect(), calls)?;
    let last = lit(i32::from(join.join_type == JoinType::LeftSemi));
    let kept = LogicalPlanBuilder::from(LogicalPlan::Aggregate(groups))
        .filter(named("first side".into()).eq(lit(0)).and(named("last side".into()).eq(last)))?;
    project_as(kept, names().map(named), plan).map(Some)
}

/// Pushes each aggregate over a large UNION ALL into the branches, where its results can be merged.
pub(crate) fn aggregated_by_branch(plan: LogicalPlan) -> Result<LogicalPlan> {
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

/// Lists the unions among the required inputs of a `block`.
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
        let calls = own_keys.split_off(keys);
        let rows = (*aggregate.input).clone().transform_down(swap).data()?;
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
