//! Aggregates of distinct values as groupwise queries: a distinct count is a count of groups.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, Union, lit,
};
use dbo_common::error::Result;

use super::{named, project_as};

fn is_distinct(call: &AggregateFunction) -> bool {
    call.params.distinct
        && call.params.order_by.is_empty()
        && !matches!(call.func.name(), "min" | "max")
}

/// Rewrites `aggregate` without DISTINCT, or returns `None` if it has none that can be removed.
/// `number` makes the names of new columns unique.
pub(super) fn without_distinct(
    aggregate: &Aggregate,
    number: usize,
) -> Result<Option<LogicalPlan>> {
    let calls = aggregate.aggr_expr.iter().map(|call| match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    });
    let Some(mut calls) = calls.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let has_sets = matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]);
    let Some(first) = calls
        .iter()
        .find(|call| is_distinct(call))
        .filter(|_| !has_sets)
        .map(|call| call.params.clone())
    else {
        return Ok(None);
    };
    if let merged @ Some(_) = by_argument(aggregate, &calls, number)? {
        return Ok(merged);
    }
    let mut input = LogicalPlanBuilder::from(aggregate.input.clone());
    let mut keys = aggregate.group_expr.clone();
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
        let params = &mut call.params;
        let name = format!("repeat {number}.{position}");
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

/// Rewrites an aggregate whose DISTINCT calls have different arguments, as no one key keeps the
/// equal values of both together. Each argument gets an aggregate of its own, with NULL for the
/// calls of the others, and the union of those is merged by the keys.
fn by_argument(
    aggregate: &Aggregate,
    calls: &[AggregateFunction],
    number: usize,
) -> Result<Option<LogicalPlan>> {
    let mut arguments: Vec<Option<&[Expr]>> = Vec::new();
    let argument_of =
        |position: usize| is_distinct(&calls[position]).then_some(&calls[position].params.args[..]);
    for argument in (0..calls.len()).map(argument_of) {
        arguments.extend((!arguments.contains(&argument)).then_some(argument));
    }
    let fields = aggregate.schema.fields();
    let can_merge =
        fields.iter().all(|field| !field.data_type().is_nested() && !field.data_type().is_null());
    if arguments.iter().flatten().count() < 2 || !can_merge {
        return Ok(None);
    }

    let key_count = aggregate.group_expr.len();
    let name = |position: usize| format!("merged {number}.{position}");
    let branch = |argument: &Option<&[Expr]>| -> Result<_> {
        let is_own = |position: usize| {
            position < key_count || argument_of(position - key_count) == *argument
        };
        let all = aggregate.group_expr.iter().chain(&aggregate.aggr_expr).enumerate();
        let own = all.filter(|&(position, _)| is_own(position));
        let mut keys: Vec<_> =
            own.map(|(position, expr)| expr.clone().unalias().alias(name(position))).collect();
        let own_calls = keys.split_off(key_count);
        let own = Aggregate::try_new(aggregate.input.clone(), keys, own_calls)?;
        let groups = without_distinct(&own, number)?.unwrap_or(LogicalPlan::Aggregate(own));
        let columns = fields.iter().enumerate().map(|(position, field)| match is_own(position) {
            true => Ok(named(name(position))),
            false => Ok(lit(ScalarValue::try_from(field.data_type())?).alias(name(position))),
        });
        Ok(Arc::new(
            LogicalPlanBuilder::from(groups)
                .project(columns.collect::<Result<Vec<_>>>()?)?
                .build()?,
        ))
    };
    let union =
        Union::try_new_with_loose_types(arguments.iter().map(branch).collect::<Result<_>>()?)?;
    let keys = (0..key_count).map(name).map(named).collect();
    let merging = (key_count..fields.len()).map(|position| max(named(name(position)))).collect();
    let merged = LogicalPlan::Aggregate(Aggregate::try_new(
        LogicalPlan::Union(union).into(),
        keys,
        merging,
    )?);
    let columns: Vec<_> = merged.schema().iter().map(Expr::from).collect();
    project_as(merged.into(), columns.into_iter(), &LogicalPlan::Aggregate(aggregate.clone()))
        .map(Some)
}
