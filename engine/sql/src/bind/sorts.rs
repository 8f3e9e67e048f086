//! What becomes of a subquery's ORDER BY. It is passed on to the aggregates and windows that would
//! otherwise take rows in any order, and dropped where nothing sees it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::expr_rewriter::normalize_sorts;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, SortExpr};

use crate::clauses::Arriving;
use crate::dialect::rewrite_expressions;

/// The functions whose result depends on the order of their rows, whatever their frame.
const ORDER_SENSITIVE: [&str; 9] = [
    "array_agg",
    "string_agg",
    "first_value",
    "last_value",
    "nth_value",
    "row_number",
    "ntile",
    "lag",
    "lead",
];

/// Passes on or drops the ORDER BY of each subquery in `plan`.
pub(crate) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    without_idle_sorts(plan.transform_up_with_subqueries(pass_order_on).data()?, true).data()
}

/// The empty ORDER BY of a call, if it has none and its result depends on one.
fn missing_order(call: &mut Expr) -> Option<&mut Vec<SortExpr>> {
    let (is_sensitive, order) = match call {
        Expr::Alias(alias) => return missing_order(&mut alias.expr),
        Expr::AggregateFunction(call) => (
            ORDER_SENSITIVE.contains(&call.func.name()) && !call.params.distinct,
            &mut call.params.order_by,
        ),
        Expr::WindowFunction(call) => {
            let frame = &call.params.window_frame;
            let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
            (ORDER_SENSITIVE.contains(&call.fun.name()) || !is_whole, &mut call.params.order_by)
        }
        _ => return None,
    };
    (is_sensitive && order.is_empty()).then_some(order)
}

/// Gives the order of a sorted input to the calls in `node` that need one.
fn pass_order_on(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (input, calls) = match &node {
        LogicalPlan::Aggregate(aggregate) => (&aggregate.input, &aggregate.aggr_expr),
        LogicalPlan::Window(window) => (&window.input, &window.window_expr),
        _ => return Ok(Transformed::no(node)),
    };
    if !Arriving::is_sorted(input)
        || !calls.clone().iter_mut().any(|call| missing_order(call).is_some())
    {
        return Ok(Transformed::no(node));
    }
    let Arriving { rows, order } = Arriving::of_sorted(input)?;
    let order = normalize_sorts(order, rows.plan())?;
    let columns = node.schema().columns();
    let ordered = rewrite_expressions(node, |mut call| {
        let has_changed = missing_order(&mut call).map(|own| own.clone_from(&order)).is_some();
        Ok(Transformed::new_transformed(call, has_changed))
    });
    Ok(Transformed::yes(match ordered?.data {
        LogicalPlan::Aggregate(Aggregate { group_expr, aggr_expr, .. }) => {
            LogicalPlan::Aggregate(Aggregate::try_new(rows.build()?.into(), group_expr, aggr_expr)?)
        }
        window => rows
            .window(window.expressions())?
            .sort(order)?
            .project(columns.into_iter().map(Expr::Column))?
            .build()?,
    }))
}

/// Drops the sorts of subqueries whose order nothing sees.
fn without_idle_sorts(plan: LogicalPlan, is_seen: bool) -> Result<Transformed<LogicalPlan>> {
    let is_input_seen = match plan {
        LogicalPlan::Sort(sort) if !is_seen && sort.fetch.is_none() => {
            return without_idle_sorts(Arc::unwrap_or_clone(sort.input), false)
                .map(|plan| Transformed::yes(plan.data));
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => {
            is_seen
        }
        _ => matches!(plan, LogicalPlan::Limit(_)),
    };
    plan.map_subqueries(|subquery| without_idle_sorts(subquery, false))?.transform_sibling(|plan| {
        plan.map_children(|input| without_idle_sorts(input, is_input_seen))
    })
}
