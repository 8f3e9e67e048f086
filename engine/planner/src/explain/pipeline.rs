//! The lines of one pipeline: its source, its joins and its sink.

use std::sync::Arc;

use datafusion::logical_expr::Expr;
use dbo_executor::expr::{Filter, Input, Inputs};
use dbo_executor::operator::expected_partitioned_joins;
use dbo_executor::plan::{
    Aggregation, Certainty, Fetch, GApply, JoinKey, Joins, Pipeline, RowOrder, Sink, Source, Stage,
};
use dbo_executor::profile::{Meters, Operator};
use dbo_executor::recorded_zones;
use dbo_sql::inspect::list;
use dbo_sql::tables::schema_with_rowid;
use dbo_storage::Table;

use super::{Explainer, describe_sort, measured};

/// The description of a join whose input is sampled: the lines that come before it, and how that
/// input arrives. It is `None` for any other join.
type Sampled = Option<(Vec<String>, &'static str)>;

impl Explainer<'_> {
    pub(super) fn pipeline(&self, pipeline: &Arc<Pipeline>) -> Vec<String> {
        let meters = self.context.profile.meters(pipeline);
        let mut lines = match &pipeline.sink {
            Sink::Aggregate(aggregation) if self.is_dependency => {
                let mut lines = vec!["Exact aggregation".to_owned()];
                lines.extend(self.source(pipeline, "streamed", &meters, |_| None));
                lines.extend(describe_keys(aggregation));
                lines
            }
            Sink::Aggregate(aggregation) => self.aggregate(pipeline, aggregation, &meters),
            Sink::Rows(output) => {
                let heading = if self.is_dependency {
                    "Exact rows"
                } else {
                    "Exact rows, shown as they are found"
                };
                let mut lines = vec![heading.to_owned()];
                lines.extend(self.source(pipeline, "streamed", &meters, |_| None));
                lines.extend(describe_sort(&output.sort));
                lines
            }
        };
        lines[0] = measured(std::mem::take(&mut lines[0]), &meters, Operator::Sink);
        lines
    }

    fn aggregate(
        &self,
        pipeline: &Pipeline,
        aggregation: &Aggregation,
        meters: &Meters,
    ) -> Vec<String> {
        let Pipeline { inputs, joins, source, .. } = pipeline;
        let partitioned = match source {
            Source::Table => expected_partitioned_joins(joins, &self.context.budget),
            Source::Groups(_) => Vec::new(),
        };
        let mut lines = vec![match partitioned.len() + 1 {
            1 => "Online aggregation in 1 level".to_owned(),
            levels => format!(
                "Online aggregation in {levels} levels, as not all its hash tables should fit in memory"
            ),
        }];
        let heading = |level: usize| {
            let later = &partitioned[level - 1..];
            let names: Vec<_> = later
                .iter()
                .map(|&join| inputs.list[joins.steps[join].input].name.as_str())
                .collect();
            match later {
                [] => format!("Level {level}: estimate N{level} from the partitions joined so far"),
                _ if !joins.can_search(later) => format!("Level {level}: no estimate of its own"),
                _ => format!(
                    "Level {level}: estimate N{level} from lucky tuples, with slices of {}",
                    names.join(", ")
                ),
            }
        };
        if !partitioned.is_empty() {
            lines.push(heading(1));
        }
        lines.extend(self.source(pipeline, "streamed in random order", meters, |join| {
            let level = partitioned.iter().position(|&other| other == join);
            let name = &inputs.list[joins.steps[join].input].name;
            match level {
                Some(level) => Some((
                    vec![
                        format!("  write these tuples and {name} to disk, in partitions"),
                        heading(level + 2),
                    ],
                    "partition by partition, in random order",
                )),
                None => (matches!(source, Source::Table) && joins.is_sampled_at_first(join)).then(
                    || (Vec::new(), "streamed in a ripple join, and then whole in a hash table"),
                ),
            }
        }));
        if matches!(source, Source::Table) && joins.steps.is_empty() {
            // Damage is reported when the query runs.
            let recorded = recorded_zones(aggregation, &joins.filters[joins.streamed])
                .unwrap_or_default()
                .len();
            let zones = joins.streamed_table().zones().len();
            lines.extend((recorded > 0).then(|| {
                format!("      {recorded} of its {zones} zones answer from their records")
            }));
        }
        lines.extend(describe_keys(aggregation));
        for (column, field) in
            aggregation.outputs.columns.iter().zip(aggregation.outputs.schema.fields())
        {
            match column.certainty {
                Certainty::Exact => {}
                _ if matches!(source, Source::Groups(gapply)
                    if gapply.key.is_ordered || gapply.key.exprs.is_empty()) =>
                {
                    lines.push(format!(
                        "  compute {}, which no sample of an order could estimate",
                        field.name()
                    ))
                }
                Certainty::Bounded(_) | Certainty::OrderStatistic(_) => {
                    lines.push(format!("  estimate {}, with bounds", field.name()))
                }
                Certainty::Unbounded => {
                    lines.push(format!("  estimate {}, which has no valid bounds", field.name()))
                }
            }
        }
        lines
    }

    fn source(
        &self,
        pipeline: &Pipeline,
        streaming: &str,
        meters: &Meters,
        sampled: impl Fn(usize) -> Sampled,
    ) -> Vec<String> {
        let Pipeline { inputs, joins, source, .. } = pipeline;
        let Source::Groups(gapply) = source else {
            let is_large = joins.streamed_table().zones().iter().any(|zone| !zone.is_head);
            let is_small = !is_large && !self.is_placeholder(joins.streamed_table());
            let arrival = if is_small { "whole, as it is small" } else { streaming };
            return self.joins(joins, inputs, arrival, meters, sampled);
        };
        let GApply { key, fetch, stages, .. } = &**gapply;
        let keys = list(&key.exprs, ", ");
        let arrival = match fetch {
            _ if keys.is_empty() && stages[0].operation.top_n().is_some() => {
                "in one pass that keeps the candidates of each part".to_owned()
            }
            _ if keys.is_empty() => "as one group, in pieces if it is large".to_owned(),
            Fetch::Rows => format!("groupwise on {keys}, in whole groups of one row each"),
            Fetch::Index(..) => {
                format!("groupwise on {keys}, in whole groups fetched by its index")
            }
            Fetch::Partitions(_, None) => {
                format!("groupwise on {keys}, in whole groups after one pass that partitions it")
            }
            Fetch::Partitions(_, Some(order)) => {
                format!("groupwise on {keys}, in whole groups after one pass {}", by_order(order))
            }
            Fetch::InOrder { order, .. } if key.is_ordered => {
                format!("in the order of {keys}, {}", by_order(order))
            }
            Fetch::InOrder { order, .. } => {
                format!("groupwise on {keys}, in whole groups {}", by_order(order))
            }
            Fetch::Ranges(_) => {
                format!("in the order of {keys}, after one pass that cuts it into ranges")
            }
        };
        let of_stage = |Stage { joins, operation, .. }: &Stage| {
            let sort = operation.arrangement().map(|arrangement| {
                let keys = list(
                    &arrangement.order.iter().map(|(key, _)| key.clone()).collect::<Vec<_>>(),
                    ", ",
                );
                match arrangement.ends {
                    _ if arrangement.is_given => {
                        format!("      no sort: the tuples come in the order of {keys}")
                    }
                    Some([first, last]) => format!(
                        "      no sort: only the first {first} and last {last} by {keys} are kept"
                    ),
                    None => format!(
                        "      sort each {} by {keys}",
                        if key.is_ordered { "range" } else { "group" }
                    ),
                }
            });
            self.joins(joins, inputs, &arrival, meters, |_| None)
                .into_iter()
                .chain([measured(
                    format!("  {}", operation.text),
                    meters,
                    Operator::Stage(operation.output),
                )])
                .chain(sort)
        };
        stages
            .iter()
            .flat_map(of_stage)
            .chain(self.joins(joins, inputs, &arrival, meters, sampled))
            .collect()
    }

    /// Describes the streamed input and each join. `arrival` says how the streamed input is read.
    pub(super) fn joins(
        &self,
        joins: &Joins,
        inputs: &Inputs,
        arrival: &str,
        meters: &Meters,
        sampled: impl Fn(usize) -> Sampled,
    ) -> Vec<String> {
        let describe = |input: usize, verb: &str, arrival: &str, on: &[Expr]| {
            let Input { name, table, is_computed, .. } = &inputs.list[input];
            let alias = if name == table.name() { String::new() } else { format!(" AS {name}") };
            let size = if self.is_placeholder(table) {
                String::new()
            } else {
                format!(" ({} rows)", table.live_rows())
            };
            let conditions = &joins.filter_exprs[input];
            let selectivity = joins.filters[input].selectivity();
            let heading = || format!("  {verb} {}{alias}{size}: {arrival}", table.name());
            let lines = [
                (!is_computed).then(|| measured(heading(), meters, Operator::Input(input))),
                (!on.is_empty()).then(|| format!("      on {}", list(on, " AND "))),
                (!conditions.is_empty())
                    .then(|| format!("      where {}", list(conditions, " AND "))),
                skipping(&joins.filters[input], table),
                (table.rows() > 0 && selectivity < 1.0).then(|| {
                    format!("      about {:.2}% of its rows take part", 100.0 * selectivity)
                }),
            ];
            lines.into_iter().flatten()
        };
        let mut lines: Vec<_> = describe(joins.streamed, "read", arrival, &[]).collect();
        for (number, step) in joins.steps.iter().enumerate() {
            let arrival = match (
                sampled(number),
                step.index.as_ref().and(step.build.column_position()),
                &step.build,
            ) {
                (Some((before, arrival)), ..) => {
                    lines.extend(before);
                    arrival.to_owned()
                }
                (_, Some(position), _) => {
                    format!("whole, by its index on {}", step.table.schema().field(position).name())
                }
                _ if step.band.is_some() => "whole, in a hash table of bands".to_owned(),
                (.., JoinKey::Constant) => "whole, each row against each tuple".to_owned(),
                _ => "whole, in a hash table".to_owned(),
            };
            lines.extend(describe(
                step.input,
                if step.is_optional { "left join" } else { "join" },
                &arrival,
                &step.conditions,
            ));
        }
        lines
    }

    fn is_placeholder(&self, table: &Arc<Table>) -> bool {
        self.placeholders.iter().any(|other| Arc::ptr_eq(other, table))
    }
}

fn by_order(order: &RowOrder) -> &'static str {
    match order {
        RowOrder::Index(_) => "by an index",
        RowOrder::Loaded(_) => "in load order",
        RowOrder::Zones { .. } => "zone by zone",
    }
}

/// The line that says which rows of a `table` its `filter` has no need to read.
fn skipping(filter: &Filter, table: &Table) -> Option<String> {
    if let Some(path) = filter.access_path() {
        let column = schema_with_rowid(table).field(path.column).name().clone();
        let means = if path.is_by_index { "its index" } else { "its load order" };
        return Some(format!("      only {} rows, found by {means} on {column}", path.rows.len()));
    }
    let zones = table.zones().len();
    let skipped = zones - filter.zones_in_play().count();
    (skipped > 0).then(|| format!("      {skipped} of its {zones} zones are skipped"))
}

fn describe_keys(aggregation: &Aggregation) -> Option<String> {
    (!aggregation.keys.is_empty()).then(|| format!("  group by {}", list(&aggregation.keys, ", ")))
}
