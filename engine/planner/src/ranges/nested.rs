//! The ranges of what nested queries compute: aggregates, window functions and vector functions.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ExprSchemable};
use dbo_common::error::Result;
use dbo_estimator::Interval;
use dbo_executor::expr::{Compiler, Filter, Inputs};
use dbo_executor::plan::{Joins, Stage};
use dbo_sql::dialect::Simplifier;
use dbo_sql::ordered::udfs::VectorFunction;
use dbo_sql::ordered::{Call, Function, Statistic};
use dbo_storage::SECONDS_PER_DAY;

use super::Ranges;
use super::arithmetic::{difference_range, hull, mapped, product_range, quotient_range};
use crate::flatten::{FlatStage, simplify_all};

/// Where the tuples of a query come from, as far as their ranges depend on it.
#[derive(Default)]
pub(crate) struct Origins {
    /// The conditions that every tuple has passed, in the order of the blocks.
    pub conditions: Vec<Expr>,
    /// The filter of the first block's streamed input. Only rows of its zones in play become tuples.
    pub streamed: Option<(usize, Filter)>,
    stages: Vec<StageOrigin>,
}

struct StageOrigin {
    /// The computed input that has a column for each call.
    output: usize,
    calls: Vec<Expr>,
    /// The number of conditions that come before the stage.
    conditions: usize,
}

impl Origins {
    /// Takes each stage both as it was flattened and as it was compiled. The `last` joins follow
    /// the stages.
    pub fn new<'a>(
        stages: impl Iterator<Item = (&'a FlatStage, &'a Stage)>,
        last: &Joins,
        inputs: &Inputs,
        simplifier: &Simplifier,
    ) -> Result<Self> {
        let mut origins = Self::default();
        for (FlatStage { output, calls, .. }, Stage { joins, .. }) in stages {
            origins.add_conditions(joins, inputs);
            origins.stages.push(StageOrigin {
                output: *output,
                calls: simplify_all(calls, simplifier)?,
                conditions: origins.conditions.len(),
            });
        }
        origins.add_conditions(last, inputs);
        Ok(origins)
    }

    /// Adds the filters of the required inputs. Those of an optional input say nothing of a tuple
    /// for which its outer join found no row.
    fn add_conditions(&mut self, joins: &Joins, inputs: &Inputs) {
        self.streamed
            .get_or_insert_with(|| (joins.streamed, joins.filters[joins.streamed].clone()));
        let filters =
            joins.filter_exprs.iter().zip(&inputs.list).filter(|(_, input)| !input.is_optional);
        self.conditions.extend(filters.flat_map(|(conditions, _)| conditions.clone()));
    }
}

/// The range of an expression of aggregates, each of which takes at most `tuples` tuples. It is
/// `None` unless both ends are finite.
pub(crate) fn aggregated_range(
    expr: &Expr,
    tuples: f64,
    compiler: &mut Compiler,
) -> Option<Interval> {
    let origins = Origins::default();
    let range =
        Ranges { tuples: hull([0.0, tuples]), ..Ranges::new(&origins, &[], compiler) }.of(expr);
    Some(if range.is_empty() { hull([0.0]) } else { range }).filter(Interval::is_limited)
}

impl Ranges<'_, '_> {
    /// The range of a `column` that a stage computes, or `None` for any other column. The range of
    /// a list is that of its elements.
    pub(crate) fn of_computed(&mut self, column: &Expr) -> Option<Interval> {
        let inputs = self.compiler.inputs;
        let origins = self.origins;
        let number =
            origins.stages.iter().position(|stage| inputs.used_by(column) == 1 << stage.output)?;
        let stage = &origins.stages[number];
        // The call also saw tuples that later conditions reject.
        let mut inner = Ranges {
            compiler: self.compiler,
            facts: Vec::new(),
            tuples: hull([1.0, self.group_tuples.get(number).copied().unwrap_or(f64::INFINITY)]),
            ..*self
        };
        origins.conditions[..stage.conditions]
            .iter()
            .for_each(|condition| inner.assume(condition, true));
        Some(inner.of(stage.calls.get(inputs.position_of(column)?)?))
    }

    /// The range of an aggregate, window or vector function. It is `None` if `expr` is no such
    /// call.
    pub(crate) fn of_group_function(&mut self, expr: &Expr) -> Option<Interval> {
        Some(match expr {
            _ if let Some((function, arguments)) = VectorFunction::of(expr) => function
                .program
                .inlined(arguments)
                .map_or(Interval::EVERYTHING, |expr| self.of(&expr)),
            Expr::AggregateFunction(call)
                if call.func.name() == "count"
                    && call.params.filter.is_none()
                    && call.params.args.iter().all(|x| {
                        x.nullable(&self.compiler.inputs.schema)
                            .is_ok_and(|is_nullable| !is_nullable)
                    }) =>
            {
                self.tuples
            }
            Expr::AggregateFunction(call) => self.of_aggregate(call.func.name(), &call.params.args),
            Expr::WindowFunction(call) => self.of_aggregate(call.fun.name(), &call.params.args),
            _ => Call::of(expr)
                .map(|(function, arguments)| self.of_vector_function(function, arguments))?,
        })
    }

    /// The range of the aggregate or window function with this `name`.
    fn of_aggregate(&mut self, name: &str, arguments: &[Expr]) -> Interval {
        let ranks = hull([1.0, self.tuples.high]);
        match (name, arguments) {
            ("count" | "regr_count", _) => ranks.including(0.0),
            ("row_number" | "rank" | "dense_rank" | "ntile", _) => ranks,
            ("percent_rank" | "cume_dist" | "regr_r2", _) => hull([0.0, 1.0]),
            ("corr", _) => hull([-1.0, 1.0]),
            ("sum", [x]) => product_range(self.of(x), ranks),
            ("lag" | "lead", [x, rest @ ..]) => self.of_any([x].into_iter().chain(rest.get(1))),
            (
                "min" | "max" | "min_interval" | "max_interval" | "avg" | "median"
                | "percentile_cont" | "percentile_disc" | "approx_median" | "first_value"
                | "last_value" | "nth_value" | "any_value" | "array_agg",
                [x, ..],
            ) => self.of(x),
            ("stddev" | "stddev_pop", [x]) => mapped(self.of_spread(x), f64::abs),
            ("var" | "var_pop", [x]) => mapped(self.of_spread(x), |spread| spread * spread),
            _ => Interval::EVERYTHING,
        }
    }

    fn of_vector_function(&mut self, function: &Function, arguments: &[Expr]) -> Interval {
        // The values are the last argument, after any window size or count.
        let last = &arguments[arguments.len() - 1..];
        match function {
            Function::Aggregate { function, .. } => {
                self.of_aggregate(function.name(), &arguments[..arguments.len() - 1])
            }
            Function::Running(Statistic::Sum) => self.of_aggregate("sum", last),
            Function::Running(Statistic::Variance) => self.of_aggregate("var", last),
            Function::Running(Statistic::Deviation) => self.of_aggregate("stddev", last),
            Function::Range | Function::Index => self.of_aggregate("count", last),
            Function::Running(Statistic::Mean | Statistic::Least | Statistic::Greatest)
            | Function::Fills
            | Function::Prev
            | Function::Next
            | Function::First
            | Function::Last
            | Function::Drop
            | Function::Elements => self.of(&last[0]),
            Function::At => self.of(&arguments[0]),
            Function::Deltas => {
                let unit = if self.data_type(&last[0]) == Some(DataType::Date32) {
                    SECONDS_PER_DAY
                } else {
                    1.0
                };
                mapped(self.of_spread(&last[0]), |difference| difference / unit)
            }
            Function::Ratios => match self.of(&last[0]) {
                range if range.contains(0.0) => Interval::EVERYTHING,
                range => quotient_range(range, range),
            },
            Function::Running(Statistic::Product) => Interval::EVERYTHING,
        }
    }

    /// The range of the difference between any two values of `x`.
    fn of_spread(&mut self, x: &Expr) -> Interval {
        let range = self.of(x);
        difference_range(range, range)
    }
}
