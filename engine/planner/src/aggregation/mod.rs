//! Compiling a pipeline whose sink is an aggregate.

mod outputs;
mod sets;
mod totals;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::Aggregate;
use dbo_executor::expr::{Compiler, Inputs};
use dbo_executor::grouping::Grouping;
use dbo_executor::plan::{Aggregation, Pipeline, Planned, Sink};

pub(crate) use self::sets::keys_and_sets;
use self::totals::{TotalsBuilder, derive_limits, range_of_terms};
use crate::flatten::{Top, simplifier, simplify_all};
use crate::possible::Lister;
use crate::ranges::{Origins, Ranges};
use crate::source::{SourceSpec, pipeline};

/// Compiles the pipeline of an aggregate query. The `top` is what the query does above the
/// `aggregate`, and `result` has the names of its columns.
pub(crate) fn aggregate_pipeline(
    source: &SourceSpec,
    top: Top,
    aggregate: &Aggregate,
    result: &DFSchema,
) -> Planned<Pipeline> {
    let body = &source.body;
    let inputs = Arc::new(Inputs::new(body.inputs.clone())?);
    let simplifier = simplifier(&inputs.schema, source.state);
    let mut compiler = Compiler::new(&inputs, source.state.execution_props());

    let (keys, sets) = keys_and_sets(&aggregate.group_expr)?;
    let keys = body.resolve_all(keys)?;
    let (gapply, joins) = source.compile(&keys, &simplifier, &mut compiler)?;
    let keys = simplify_all(&keys, &simplifier)?;
    source.interrupt.check()?;
    let grouping = Grouping::new(&keys, sets.clone(), &mut compiler)?;
    let sampled = gapply.as_ref().map_or(joins.streamed, |gapply| gapply.stages[0].joins.streamed);
    let calls = body.resolve_all(&aggregate.aggr_expr)?;
    let mut totals = TotalsBuilder::build(&calls, &simplifier, &mut compiler)?;
    source.interrupt.check()?;
    let outputs = outputs::outputs(top, result, &totals.aggregates, source.state)?;

    let stages = body.stages.iter().zip(gapply.iter().flat_map(|gapply| &gapply.stages));
    let origins = Origins::new(stages, &joins, &inputs, &simplifier)?;
    let mut ranges = Ranges::new(&origins, &[], &mut compiler);
    for total in &mut totals.list {
        total.range = range_of_terms(&total.terms, &mut ranges, sampled);
    }
    derive_limits(&mut totals, &mut ranges, sampled);
    let possible_groups = (outputs.is_cut() || !outputs.windows.is_empty())
        .then(|| {
            Lister { ranges, joins: &joins, sampled }.list(&keys, &sets, &outputs.group_schema)
        })
        .flatten();

    let ranges_for_groups = {
        let inputs = inputs.clone();
        let properties = source.state.execution_props().clone();
        let terms: Vec<_> = totals.list.iter().map(|total| total.terms.clone()).collect();
        Box::new(move |group_tuples: &[f64]| {
            let mut compiler = Compiler::new(&inputs, &properties);
            let mut ranges = Ranges::new(&origins, group_tuples, &mut compiler);
            terms.iter().map(|terms| range_of_terms(terms, &mut ranges, sampled)).collect()
        })
    };
    let sink_columns = inputs.columns_of(keys.iter().chain(&calls));
    let aggregation = Aggregation {
        keys,
        grouping,
        totals,
        outputs,
        sampled,
        possible_groups,
        ranges_for_groups,
    };
    Ok(pipeline(inputs, gapply, joins, Sink::Aggregate(aggregation.into()), sink_columns)?)
}
