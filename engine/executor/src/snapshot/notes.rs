//! The sentences that tell the user what an estimate leaves open, and why a cell has no bounds.

use arrow::datatypes::Field;
use dbo_common::options::Options;
use dbo_estimator::{Sampling, Step};

use super::report::{MAX_WINDOWED_GROUPS, Report};
use crate::plan::{Certainty, OrderStatistic};
use crate::sink::aggregate::AggregateState;

/// The notes for a `report`. `step` is the latest step that counts in it.
pub(crate) fn notes(
    state: &AggregateState,
    step: &Step,
    report: &Report,
    options: &Options,
) -> Vec<String> {
    let AggregateState { aggregation, groups, stream, .. } = state;
    let outputs = &aggregation.outputs;
    let mut notes = Vec::new();
    match &step.sampling {
        _ if report.has_all_groups => {}
        Sampling::Units(sample) if step.level == 1 && stream.gapply().is_none() => {
            // A group of n rows is missed with a probability of at most (1 - share)^n.
            let rows = ((1.0 - options.confidence).ln() / (-sample.share()).ln_1p()).ceil();
            let table = stream.joiner.joins.streamed_table().name();
            notes.push(format!("A group of up to {rows} rows of {table} could still be unseen."));
        }
        _ => {
            notes.push("A group that rests on a few rows or keys could still be unseen.".to_owned())
        }
    }
    if report.fears_unseen {
        notes.push(
            "An unseen group could change which rows are within the LIMIT or OFFSET.".to_owned(),
        );
    }
    if report.undecided_hidden > 0 {
        notes.push(format!(
            "HAVING is still undecided for {} of the groups that are not shown.",
            report.undecided_hidden
        ));
    }
    let columns = outputs.columns.iter().zip(outputs.schema.fields());
    notes.extend(columns.filter_map(|(column, field)| {
        column_note(state, &column.certainty, field, step, report, options)
    }));
    if outputs.columns.iter().all(|column| column.certainty == Certainty::Exact) {
        notes.push(format!("These are the rows found so far{}.", effect_on_rule(options)));
    }
    if !outputs.windows.is_empty() && groups.len() > MAX_WINDOWED_GROUPS {
        notes.push(format!(
            "Window functions have no bounds over more than {MAX_WINDOWED_GROUPS} groups."
        ));
    }
    notes
}

fn effect_on_rule(options: &Options) -> &'static str {
    if options.error.is_some() { ", so the error rule cannot stop the query" } else { "" }
}

/// The sentence that tells why a column has no bounds, or what its bounds assume, if one is needed.
fn column_note(
    AggregateState { aggregation, groups, .. }: &AggregateState,
    certainty: &Certainty,
    field: &Field,
    step: &Step,
    report: &Report,
    options: &Options,
) -> Option<String> {
    let name = field.name();
    let rule = effect_on_rule(options);
    let has_no_range = |total: usize| {
        let range = groups.ranges[total];
        !if step.head_exposure == 0.0 { range.body } else { range.any }.is_limited()
    };
    let statistic = match certainty {
        Certainty::Exact => return None,
        Certainty::Bounded(formula)
            if !report.has_all_groups && aggregation.outputs.needs_all_groups(formula) =>
        {
            return Some(format!(
                "{name} has no bounds while a group could be unseen, because its window depends on which groups there are."
            ));
        }
        Certainty::Bounded(formula) => {
            return formula.totals().into_iter().any(has_no_range).then(|| match options.assume_range {
                true => format!("The bounds of {name} assume that no unseen value is far larger than those seen."),
                false => format!(
                    "{name} has no bounds, because its values have no known range and one unseen row could add any amount{rule}. \
                     With assume_range on, the largest value seen stands in."
                ),
            });
        }
        Certainty::OrderStatistic(statistic) => {
            Some(&aggregation.totals.order_statistics[*statistic])
                .filter(|_| field.data_type().is_numeric())
        }
        Certainty::Unbounded => None,
    };
    match statistic {
        Some(OrderStatistic::Quantile { .. }) if step.head_exposure == 0.0 => None,
        Some(OrderStatistic::Extreme { .. } | OrderStatistic::ExtremeBytes { .. }) => {
            let effect = if options.error.is_some() {
                " The error rule waits until they are close."
            } else {
                ""
            };
            Some(format!(
                "{name} lies between the value seen so far and any limit that its columns set.{effect}"
            ))
        }
        _ => Some(format!("There is no valid method to bound {name}{rule}.")),
    }
}
