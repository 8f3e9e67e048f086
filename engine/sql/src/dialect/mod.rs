//! dbo's SQL dialect: the settings, functions and rules that make DataFusion answer as DuckDB does.
//! Both engines run the plan that comes out of here, so they agree.
//!
//! The dialect acts at four moments, and each has a file that lists its rules:
//!
//! - `planner.rs` runs while the plan is bound, for whatever changes a type or a name.
//! - `analyser.rs` runs once on the bound plan, before and after DataFusion's coercion.
//! - `optimiser.rs` has the rules for a plan that DataFusion is to run.
//! - `lowering.rs` runs last, on any expression or plan that DataFusion is to evaluate.
//!
//! The other files hold those rules and our functions, by subject. A new scalar function implements
//! `ScalarUDFImpl` in a file of its own, as `distance.rs` does, and is registered in `state` below.

mod aggregate_kinds;
mod aggregates;
mod analyser;
mod arithmetic;
mod calendar;
mod casts;
mod coercion;
mod continuous;
mod depth;
mod distance;
mod extremes;
mod frames;
mod functions;
mod internal;
mod intervals;
mod lookups;
mod lowering;
mod mean;
mod naming;
mod nested_cases;
mod optimiser;
mod pass;
mod planner;
mod quantile;
mod repeated_operands;
mod rounding;
mod volatile;

use std::sync::Arc;

pub use aggregate_kinds::{AggregateKind, Divisor, MomentStatistic};
pub(crate) use analyser::analyse;
pub use arithmetic::{arithmetic_parts, checked_parts};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
pub(crate) use coercion::unify_early;
pub use continuous::interpolate;
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionConfig;
pub use functions::ROUND_TO_EVEN;
pub use intervals::days_and_nanoseconds;
pub(crate) use lookups::is_at_most_one;
pub use lowering::{Simplifier, physical, physical_aggregate, physical_plan, physical_window};
pub(crate) use nested_cases::MAX_CASE_LEVELS;
pub use optimiser::prune;
pub use pass::rewrite_expressions;
pub(crate) use planner::{CAST, NEGATION};
pub use quantile::{discrete_rank, is_descending};
pub(crate) use volatile::Generators;
pub use volatile::draws_values;

use self::pass::cast_columns;

/// DataFusion with our functions and rules.
pub(crate) fn state() -> Result<SessionState> {
    let mut config = SessionConfig::new()
        .with_default_catalog_and_schema("dbo", "main")
        .with_information_schema(true)
        .with_target_partitions(usize::MAX);
    // Without a time zone in the session, TIMESTAMPTZ would drop its own.
    config.options_mut().execution.time_zone = Some(dbo_storage::UTC.parse()?);
    // A result that we compute for DataFusion is nullable, whatever the plan around it was told.
    config.options_mut().execution.skip_physical_aggregate_schema_check = true;
    let parser = &mut config.options_mut().sql_parser;
    parser.parse_float_as_decimal = true;
    parser.default_null_ordering = "nulls_last".into();
    parser.enable_subquery_sort_elimination = false;
    parser.collect_spans = true;

    let mut builder = SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_optimizer_rules(optimiser::rules())
        .with_physical_optimizer_rules(optimiser::physical_rules())
        .with_type_planner(Arc::new(planner::Planner));
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(planner::Planner));
    let mut state = builder.build();
    for function in aggregates::widening().into_iter().chain([quantile::discrete()]) {
        state.register_udaf(Arc::new(function))?;
    }
    for function in [distance::function(), calendar::date_trunc()] {
        state.register_udf(Arc::new(function))?;
    }
    Ok(state)
}

/// Narrows the result columns that are 256-bit decimals to the 38 digits of SQL. Wide sums use such
/// decimals inside a plan.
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
