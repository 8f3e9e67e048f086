//! EXPLAIN for a query that is estimated.

use datafusion::logical_expr::Expr;

use super::{Certainty, JoinKey, Plan};
use crate::expr::Input;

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
        let is_sampled =
            self.streamed_table().segments().iter().any(|segment| !segment.shuffled().is_empty());
        let arrival = if is_sampled { "streamed in random order" } else { "whole, as it is small" };
        self.describe_input(self.joins.streamed, "read", arrival, &[], &mut lines);
        for (number, step) in self.joins.steps.iter().enumerate() {
            let Input { table, is_optional, .. } = &self.inputs.list[step.input];
            let indexed = step.index.as_ref().and(step.build.column_position());
            let level = partitioned.iter().position(|&join| join == number);
            if let Some(level) = level {
                lines.push(format!(
                    "  write these tuples and {} to disk, in partitions",
                    self.inputs.list[step.input].name
                ));
                lines.push(heading(level + 2));
            }
            let arrival = match (indexed, &step.build) {
                _ if level.is_some() => "partition by partition, in random order".to_owned(),
                (Some(position), _) => {
                    format!("whole, by its index on {}", table.schema().field(position).name())
                }
                _ if self.joins.is_sampled_at_first(number, &self.inputs) => {
                    "streamed in a ripple join, and then whole in a hash table".to_owned()
                }
                (_, JoinKey::Constant) => "whole, each row against each tuple".to_owned(),
                _ => "whole, in a hash table".to_owned(),
            };
            self.describe_input(
                step.input,
                if *is_optional { "left join" } else { "join" },
                &arrival,
                &step.conditions,
                &mut lines,
            );
        }
        if !self.keys.is_empty() {
            lines.push(format!("  group by {}", list(&self.keys, ", ")));
        }
        for (column, field) in self.outputs.columns.iter().zip(self.outputs.schema.fields()) {
            match column.certainty {
                Certainty::Exact => {}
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

    fn describe_input(
        &self,
        input: usize,
        verb: &str,
        arrival: &str,
        on: &[Expr],
        lines: &mut Vec<String>,
    ) {
        let Input { name, table, .. } = &self.inputs.list[input];
        let alias = if name == table.name() { String::new() } else { format!(" AS {name}") };
        lines.push(format!("  {verb} {}{alias} ({} rows): {arrival}", table.name(), table.rows()));
        if !on.is_empty() {
            lines.push(format!("      on {}", list(on, " AND ")));
        }
        if !self.joins.filter_exprs[input].is_empty() {
            lines.push(format!("      where {}", list(&self.joins.filter_exprs[input], " AND ")));
        }
        let selectivity = self.joins.filters[input].selectivity();
        if selectivity < 1.0 {
            lines.push(format!("      about {:.2}% of its rows take part", 100.0 * selectivity));
        }
    }
}

fn list(exprs: &[Expr], separator: &str) -> String {
    let as_sql = |expr| {
        datafusion::sql::unparser::expr_to_sql(expr)
            .map_or_else(|_| expr.to_string(), |sql| sql.to_string())
    };
    exprs.iter().map(as_sql).collect::<Vec<_>>().join(separator)
}
