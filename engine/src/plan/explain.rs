//! EXPLAIN for a query that is estimated.

use datafusion::logical_expr::Expr;

use super::{Certainty, JoinKey, Plan};
use crate::expr::Input;

impl Plan {
    pub fn explain(&self) -> Vec<String> {
        let streamed = &self.inputs.list[self.joins.streamed];
        let mut lines = vec!["Online aggregation, in 1 level and one more for each hash table that does not fit in memory".to_owned()];
        let is_sampled = streamed.table.segments().iter().any(|segment| !segment.is_head());
        let arrival = if is_sampled { "streamed in random order" } else { "whole, as it is small" };
        self.describe_input(self.joins.streamed, "read", arrival, &[], &mut lines);
        for (number, step) in self.joins.steps.iter().enumerate() {
            let Input { table, is_optional, .. } = &self.inputs.list[step.input];
            let indexed = step.index.as_ref().and(step.build.column_position());
            let arrival = match (indexed, &step.build) {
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
                Certainty::Bounded(_) => {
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
