//! Choosing among intervals by their length.
//!
//! `1 year` equals `360 days`, but adds something else to a date. So a result is always one of the
//! intervals that were given, and never their [canonical](dbo_kernels::canonical) form.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, Aggregate, AggregateUDF, AggregateUDFImpl, Distinct, Expr, ExprSchemable,
    LogicalPlan, LogicalPlanBuilder, Signature, Volatility, when,
};
use dbo_kernels::canonical::length;

use super::aggregates::function_and_arguments;
use super::coercion::INTERVAL;
use super::internal;

/// Replaces MIN, MAX, `least`, `greatest` and `nullif` of intervals. It runs after coercion.
pub(super) fn choose_by_length(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let has_intervals = |arguments: &[Expr]| {
        arguments.last().is_some_and(|last| last.get_type(schema).is_ok_and(|own| own == INTERVAL))
    };
    if let Expr::ScalarFunction(call) = &mut expr
        && ["least", "greatest", "nullif"].contains(&call.name())
        && has_intervals(&call.args)
    {
        let arguments = std::mem::take(&mut call.args);
        return Ok(Transformed::yes(match (call.name(), &arguments[..]) {
            ("nullif", [a, b]) => when(a.clone().eq(b.clone()).is_not_true(), a.clone()).end()?,
            ("least", _) => {
                internal::call("least_interval", None, |all| of_each_row(all, false), arguments)
            }
            _ => internal::call("greatest_interval", None, |all| of_each_row(all, true), arguments),
        }));
    }
    match function_and_arguments(&mut expr) {
        Some((function, arguments))
            if ["min", "max"].contains(&function.name()) && has_intervals(arguments) =>
        {
            *function = Extreme::function(function.name() == "max").into();
            Ok(Transformed::yes(expr))
        }
        _ => Ok(Transformed::no(expr)),
    }
}

/// The longest or shortest interval. Among equally long ones, it is the one with the most months
/// and days.
fn extreme(
    intervals: impl Iterator<Item = Option<IntervalMonthDayNano>>,
    is_longest: bool,
) -> Option<IntervalMonthDayNano> {
    let sign = if is_longest { 1 } else { -1 };
    intervals.flatten().max_by_key(|&interval| (sign * length(interval), interval))
}

fn of_each_row(columns: &[ArrayRef], is_longest: bool) -> Result<ArrayRef> {
    let mut columns: Vec<_> = columns
        .iter()
        .map(|column| column.as_primitive::<IntervalMonthDayNanoType>().iter())
        .collect();
    let rows = 0..columns[0].len();
    let chosen = rows.map(|_| extreme(columns.iter_mut().map(|column| column.next()?), is_longest));
    Ok(Arc::new(chosen.collect::<arrow::array::IntervalMonthDayNanoArray>()))
}

/// Makes a GROUP BY show each group of equal intervals by one of its members.
pub(super) fn represent_groups(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema = node.schema().clone();
    let has_interval = schema.fields().iter().any(|field| *field.data_type() == INTERVAL);
    let (input, group_by, mut calls) = match &node {
        LogicalPlan::Aggregate(aggregate) if has_interval => {
            (&aggregate.input, aggregate.group_expr.clone(), aggregate.aggr_expr.clone())
        }
        LogicalPlan::Distinct(Distinct::All(rows)) if has_interval => {
            (rows, schema.iter().map(Expr::from).collect(), Vec::new())
        }
        _ => return Ok(Transformed::no(node)),
    };
    let keys = match &group_by[..] {
        [Expr::GroupingSet(sets)] => sets.distinct_expr(),
        keys => keys.iter().collect(),
    };
    let mut columns: Vec<_> = schema.iter().map(Expr::from).collect();
    let own_calls = calls.len();
    for ((key, (qualifier, field)), column) in keys.into_iter().zip(schema.iter()).zip(&mut columns)
    {
        if *field.data_type() == INTERVAL {
            let name = format!("one of {column}");
            calls.push(Extreme::function(true).call(vec![key.clone().unalias()]).alias(&name));
            // A grouping set that leaves the key out has NULL for it.
            let shown =
                when(column.clone().is_not_null(), Expr::Column(Column::new_unqualified(name)))
                    .end()?;
            *column = shown.alias_qualified(qualifier.cloned(), field.name());
        }
    }
    if calls.len() == own_calls {
        return Ok(Transformed::no(node));
    }
    let groups = LogicalPlan::Aggregate(Aggregate::try_new(input.clone(), group_by, calls)?);
    Ok(Transformed::yes(LogicalPlanBuilder::from(groups).project(columns)?.build()?))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme {
    is_longest: bool,
    signature: Signature,
}

impl Extreme {
    fn function(is_longest: bool) -> AggregateUDF {
        Self { is_longest, signature: Signature::exact(vec![INTERVAL], Volatility::Immutable) }
            .into()
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        if self.is_longest { "max_interval" } else { "min_interval" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(INTERVAL)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Best { is_longest: self.is_longest, so_far: None }))
    }
}

#[derive(Debug)]
struct Best {
    is_longest: bool,
    so_far: Option<IntervalMonthDayNano>,
}

impl Accumulator for Best {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let intervals = arguments[0].as_primitive::<IntervalMonthDayNanoType>().iter();
        self.so_far = extreme(intervals.chain([self.so_far]), self.is_longest);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::IntervalMonthDayNano(self.so_far))
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

/// The days and nanoseconds of a constant that can be read as an interval, unless it has months,
/// whose length varies.
pub fn days_and_nanoseconds(constant: &ScalarValue) -> Option<(i32, i64)> {
    match constant.cast_to(&INTERVAL).ok()? {
        ScalarValue::IntervalMonthDayNano(Some(interval)) if interval.months == 0 => {
            Some((interval.days, interval.nanoseconds))
        }
        _ => None,
    }
}
