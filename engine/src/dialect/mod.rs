//! DataFusion's settings, and the mends that make it answer as DuckDB does. Both engines run the
//! plan that comes out of here, so they agree.

mod aggregates;
mod arithmetic;
mod distance;
mod doubles;
mod functions;
mod intervals;
mod lookups;
mod planner;
mod quantile;

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use datafusion::optimizer::{Analyzer, AnalyzerRule};
use datafusion::prelude::SessionConfig;

pub(crate) use arithmetic::arithmetic_parts;
pub(crate) use functions::ROUND_TO_EVEN;
pub(crate) use intervals::days_and_nanoseconds;
pub(crate) use lookups::is_at_most_one;
pub(crate) use quantile::{discrete_rank, is_descending};

/// DataFusion with our functions and rules.
pub(crate) fn state() -> Result<SessionState> {
    let mut config = SessionConfig::new()
        .with_default_catalog_and_schema("dbo", "main")
        .with_information_schema(true);
    // Without one, TIMESTAMPTZ would drop its zone.
    config.options_mut().execution.time_zone = Some("+00:00".parse()?);
    let parser = &mut config.options_mut().sql_parser;
    parser.parse_float_as_decimal = true;
    parser.default_null_ordering = "nulls_last".into();
    parser.enable_subquery_sort_elimination = false;
    parser.collect_spans = true;

    let mut rules = Analyzer::new().rules;
    rules
        .insert(0, Arc::new(Rewrite { name: "functions", node: unchanged, expr: functions::mend }));
    rules.insert(
        0,
        Arc::new(Rewrite {
            name: "intervals",
            node: intervals::sort_by_length,
            expr: intervals::compare_by_length,
        }),
    );
    rules.insert(
        0,
        Arc::new(Rewrite { name: "lookups", node: unchanged, expr: lookups::aggregate }),
    );
    rules.insert(
        0,
        Arc::new(Rewrite {
            name: "doubles_win",
            node: doubles::win_in_unions,
            expr: doubles::win_over_decimals,
        }),
    );
    rules.push(Arc::new(Rewrite {
        name: "checked_integers",
        node: unchanged,
        expr: arithmetic::check_overflow,
    }));
    rules.push(Arc::new(Rewrite {
        name: "built_in_aggregates",
        node: unchanged,
        expr: aggregates::unwrap,
    }));

    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_analyzer_rules(rules);
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(planner::Planner));
    let mut state = builder.build();
    for function in aggregates::widening().into_iter().chain([quantile::discrete()]) {
        state.register_udaf(Arc::new(function))?;
    }
    state.register_udf(Arc::new(distance::function()))?;
    Ok(state)
}

/// Gives results of 256-bit decimals, which wide sums use inside a plan, the 38 digits of SQL.
pub(crate) fn narrow_wide_decimals(plan: LogicalPlan) -> Result<LogicalPlan> {
    let narrow = |_, data_type: &DataType| match data_type {
        &DataType::Decimal256(_, scale) => Some(DataType::Decimal128(
            DECIMAL128_MAX_PRECISION,
            scale.min(DECIMAL128_MAX_PRECISION as i8),
        )),
        _ => None,
    };
    Ok(Arc::unwrap_or_clone(cast_columns(Arc::new(plan), narrow)?.data))
}

/// Casts each column for which `target`, given its position and type, has another type.
fn cast_columns(
    plan: Arc<LogicalPlan>,
    target: impl Fn(usize, &DataType) -> Option<DataType>,
) -> Result<Transformed<Arc<LogicalPlan>>> {
    let schema = plan.schema().clone();
    let targets: Vec<_> = schema
        .fields()
        .iter()
        .enumerate()
        .map(|(position, field)| target(position, field.data_type()))
        .collect();
    if targets.iter().all(Option::is_none) {
        return Ok(Transformed::no(plan));
    }
    let outputs = schema.iter().zip(targets).map(|((qualifier, field), target)| {
        match (Expr::from((qualifier, field)), target) {
            (column, Some(target)) => {
                cast(column, target).alias_qualified(qualifier.cloned(), field.name())
            }
            (column, None) => column,
        }
    });
    Ok(Transformed::yes(Arc::new(LogicalPlanBuilder::from(plan).project(outputs)?.build()?)))
}

/// Rewrites every node and expression of a plan, from the leaves up, and keeps their names.
#[derive(Debug)]
struct Rewrite {
    name: &'static str,
    node: fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
    expr: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
}

fn unchanged(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(Transformed::no(node))
}

impl AnalyzerRule for Rewrite {
    fn name(&self) -> &str {
        self.name
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut has_changed = false;
        plan.transform_up_with_subqueries(|node| {
            let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
            let node = node.map_expressions(|expr| {
                let name = names.save(&expr);
                let expr = expr.transform_up(|part| (self.expr)(part, &schema))?;
                Ok(if expr.transformed {
                    expr.update_data(|expr| name.restore(expr))
                } else {
                    expr
                })
            })?;
            let node = node.transform_data(self.node)?;
            has_changed |= node.transformed;
            if has_changed { node.map_data(LogicalPlan::recompute_schema) } else { Ok(node) }
        })
        .data()
    }
}
