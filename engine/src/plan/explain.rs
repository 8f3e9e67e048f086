//! EXPLAIN for a query that runs on our own pipeline.

use datafusion::logical_expr::Expr;
use dbo_sql::inspect::list;

use super::source::Layer;
use super::{Certainty, Fetch, Groupwise, JoinKey, Joins, Plan, RowPlan};
use crate::expr::{Input, Inputs};

impl Plan {
    /// `partitioned` lists the joins that are not expected to fit in memory.
    pub fn explain(&self, partitioned: &[usize]) -> Vec<String> {
        let mut lines = vec![match partitioned.len() + 1 {
            1 => "Online aggregation in 1 level".to_owned(),
            levels => format!(
                "Online aggregation in {levels} levels, as not all its hash tables should fit in memory"
            ),
        }];
        let heading = |level: usize| {
            let joins = &partitioned[level - 1..];
            let names: Vec<_> = joins
                .iter()
                .map(|&join| self.inputs.list[self.joins.steps[join].input].name.as_str())
                .collect();
            match joins {
                [] => format!("Level {level}: estimate N{level} from the partitions joined so far"),
                _ if !self.can_search(joins) => format!("Level {level}: no estimate of its own"),
                _ => format!(
                    "Level {level}: estimate N{level} from lucky tuples, with slices of {}",
                    names.join(", ")
                ),
            }
        };
        if !partitioned.is_empty() {
            lines.push(heading(1));
        }
        lines.extend(describe_source(
            &self.inputs,
            self.groupwise.as_ref(),
            &self.joins,
            "streamed in random order",
            |join| {
                let level = partitioned.iter().position(|&other| other == join);
                let name = &self.inputs.list[self.joins.steps[join].input].name;
                match level {
                    Some(level) => Some((
                        vec![
                            format!("  write these tuples and {name} to disk, in partitions"),
                            heading(level + 2),
                        ],
                        "partition by partition, in random order",
                    )),
                    None => {
                        (!self.is_groupwise() && self.joins.is_sampled_at_first(join)).then(|| {
                            (
                                Vec::new(),
                                "streamed in a ripple join, and then whole in a hash table",
                            )
                        })
                    }
                }
            },
        ));
        if !self.keys.is_empty() {
            lines.push(format!("  group by {}", list(&self.keys, ", ")));
        }
        for (column, field) in self.outputs.columns.iter().zip(self.outputs.schema.fields()) {
            match column.certainty {
                Certainty::Exact => {}
                _ if self.groupwise.as_ref().is_some_and(|groupwise| groupwise.key.is_ordered) => {
                    lines.push(format!(
                        "  compute {}, which no sample of an order could estimate",
                        field.name()
                    ))
                }
                Certainty::Bounded(_) | Certainty::Picked(_) => {
                    lines.push(format!("  estimate {}, with bounds", field.name()))
                }
                Certainty::Unbounded => {
                    lines.push(format!("  estimate {}, which has no valid bounds", field.name()))
                }
            }
        }
        lines
    }
}

impl RowPlan {
    pub fn explain(&self) -> Vec<String> {
        let mut lines = vec!["Exact rows, shown as they are found".to_owned()];
        lines.extend(describe_source(
            &self.inputs,
            self.groupwise.as_ref(),
            &self.joins,
            "streamed",
            |_| None,
        ));
        lines.extend(
            (!self.order.is_empty()).then(|| format!("  sort by {} key(s)", self.order.len())),
        );
        lines.extend(self.fetch.map(|_| format!("  keep the first {} rows", self.leaders())));
        lines
    }
}

/// For a join whose input is not whole: the lines that come before it, and how that input arrives.
type Sampled = Option<(Vec<String>, &'static str)>;

fn describe_source(
    inputs: &Inputs,
    groupwise: Option<&Groupwise>,
    joins: &Joins,
    streaming: &str,
    sampled: impl Fn(usize) -> Sampled,
) -> Vec<String> {
    let Some(Groupwise { key, fetch, layers, .. }) = groupwise else {
        let is_large = inputs.list[joins.streamed]
            .table
            .segments()
            .iter()
            .any(|segment| !segment.shuffled().is_empty());
        return joins.explain(
            inputs,
            if is_large { streaming } else { "whole, as it is small" },
            sampled,
        );
    };
    let keys = list(&key.exprs, ", ");
    let arrival = match fetch {
        _ if keys.is_empty() => "in one pass that keeps the skyline of each part".to_owned(),
        Fetch::Rows => format!("groupwise on {keys}, in whole groups of one row each"),
        Fetch::Index(..) => format!("groupwise on {keys}, in whole groups fetched by its index"),
        Fetch::Partitions(_, None) => {
            format!("groupwise on {keys}, in whole groups after one pass that partitions it")
        }
        Fetch::Partitions(..) => {
            format!("groupwise on {keys}, in whole groups after one pass in the order of an index")
        }
        Fetch::IndexOrder(..) => format!("in the order of {keys}, by its index"),
        Fetch::Ranges(_) => {
            format!("in the order of {keys}, after one pass that cuts it into ranges")
        }
    };
    let of_layer = |Layer { joins, operation, .. }: &Layer| {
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
                    "      no sort: only the first {first} and last {last} by {keys} are picked"
                ),
                None => format!(
                    "      sort each {} by {keys}",
                    if key.is_ordered { "range" } else { "group" }
                ),
            }
        });
        joins
            .explain(inputs, &arrival, |_| None)
            .into_iter()
            .chain([format!("  {}", operation.text)])
            .chain(sort)
    };
    layers.iter().flat_map(of_layer).chain(joins.explain(inputs, &arrival, sampled)).collect()
}

impl Joins {
    /// `arrival` is that of the streamed input.
    pub fn explain(
        &self,
        inputs: &Inputs,
        arrival: &str,
        sampled: impl Fn(usize) -> Sampled,
    ) -> Vec<String> {
        let mut lines = self.describe_input(inputs, self.streamed, "read", arrival, &[]);
        for (number, step) in self.steps.iter().enumerate() {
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
            lines.extend(self.describe_input(
                inputs,
                step.input,
                if step.is_optional { "left join" } else { "join" },
                &arrival,
                &step.conditions,
            ));
        }
        lines
    }

    fn describe_input(
        &self,
        inputs: &Inputs,
        input: usize,
        verb: &str,
        arrival: &str,
        on: &[Expr],
    ) -> Vec<String> {
        let Input { name, table, is_computed, .. } = &inputs.list[input];
        let alias = if name == table.name() { String::new() } else { format!(" AS {name}") };
        let (conditions, selectivity) =
            (&self.filter_exprs[input], self.filters[input].selectivity());
        let lines = [
            (!is_computed).then(|| {
                format!("  {verb} {}{alias} ({} rows): {arrival}", table.name(), table.rows())
            }),
            (!on.is_empty()).then(|| format!("      on {}", list(on, " AND "))),
            (!conditions.is_empty()).then(|| format!("      where {}", list(conditions, " AND "))),
            (!is_computed && selectivity < 1.0)
                .then(|| format!("      about {:.2}% of its rows take part", 100.0 * selectivity)),
        ];
        lines.into_iter().flatten().collect()
    }
}
