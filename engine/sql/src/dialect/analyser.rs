//! The analyser, which gives every expression of a freshly bound plan its final type and meaning.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Subquery, check_subquery_expr};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use dbo_common::error::unsupported_correlation;
use dbo_common::handle::Interrupt;

use super::nested_cases::hide_stacked_cases;
use super::pass::Pass;
use super::{
    aggregates, arithmetic, calendar, casts, coercion, depth, functions, intervals, lookups,
    naming, repeated_operands, rounding,
};

/// The rules that run before DataFusion's coercion, while every cast is still the user's own.
const BEFORE_COERCION: Pass = Pass {
    exprs: &[
        naming::take_off,
        functions::follow_duckdb,
        calendar::replace_date_part,
        calendar::replace_time_zone,
        coercion::unify_operands,
        lookups::aggregate,
        depth::note_type,
    ],
    nodes: &[coercion::unify_branches],
};

/// The rules that run after it, when every operand has the type that its operator takes.
const AFTER_COERCION: Pass = Pass {
    exprs: &[
        depth::remove_digest,
        casts::replace,
        arithmetic::check_overflow,
        rounding::on_arrays,
        aggregates::unwrap,
        intervals::choose_by_length,
        repeated_operands::evaluate_once,
    ],
    nodes: &[intervals::represent_groups, coercion::keep_types_of_values],
};

/// Coerces the types of a plan, and replaces what DataFusion would compute otherwise than our
/// dialect.
///
/// This stands in for DataFusion's `Analyzer`, which cannot be interrupted, and whose check of the
/// result takes time exponential in the depth of subqueries.
pub(crate) fn analyse(
    plan: LogicalPlan,
    options: &ConfigOptions,
    interrupt: Interrupt,
) -> Result<LogicalPlan> {
    plan.schema().check_names()?;
    // GROUPING finds its arguments among the keys, so those must still be as they were written.
    let plan = ResolveGroupingFunction::new().analyze(plan, options)?;
    let plan = BEFORE_COERCION.apply(plan, interrupt)?;
    let plan = TypeCoercion::new().analyze(plan, options)?;
    let plan = AFTER_COERCION.apply(plan, interrupt)?;
    let plan = hide_stacked_cases(plan)?.data;
    check_subqueries(&plan)?;
    Ok(plan)
}

/// Checks the shape and the place of each subquery, once.
///
/// DataFusion's check of a subquery also checks all those inside it, twice over. So this walks a
/// copy of the plan from the leaves up, and empties each subquery that has passed.
pub(super) fn check_subqueries(plan: &LogicalPlan) -> Result<()> {
    let check_and_empty = |node: LogicalPlan| {
        node.apply_expressions(|expr| expr.apply(|part| check_subquery(&node, part)))?;
        node.map_subqueries(|subquery| {
            let schema = subquery.schema().clone();
            let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema });
            Ok(Transformed::yes(LogicalPlan::Subquery(Subquery {
                subquery: Arc::new(rows),
                outer_ref_columns: Vec::new(),
                spans: Default::default(),
            })))
        })
    };
    plan.clone().transform_up_with_subqueries(check_and_empty).map(drop)
}

fn check_subquery(node: &LogicalPlan, part: &Expr) -> Result<TreeNodeRecursion> {
    if let Some(Subquery { subquery, outer_ref_columns, .. }) = subquery_in(part) {
        let is_correlated_value = matches!(part, Expr::ScalarSubquery(_))
            && !outer_ref_columns.is_empty()
            && subquery.schema().fields().len() == 1;
        match check_subquery_expr(node, subquery, part) {
            Err(_) if is_correlated_value => return Err(unsupported_correlation().into()),
            outcome => outcome?,
        }
    }
    Ok(TreeNodeRecursion::Continue)
}

fn subquery_in(part: &Expr) -> Option<&Subquery> {
    match part {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(test) => Some(&test.subquery),
        Expr::InSubquery(test) => Some(&test.subquery),
        Expr::SetComparison(test) => Some(&test.subquery),
        _ => None,
    }
}
