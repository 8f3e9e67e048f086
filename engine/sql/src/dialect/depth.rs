//! Keeping deep expressions cheap for DataFusion.
//!
//! It keeps neither the name nor the type of a part, and works both out from the leaves each time that it needs them.
//! Binding and coercion need them for every part, which takes cubic time in the depth. So every few levels an operand
//! gets a *digest*, an alias with a short name, and then a cast to its own type. Both are gone after coercion.

use std::hash::{DefaultHasher, Hash, Hasher};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, lit};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::pass::rewrite_expressions;

/// This starts the name of each digest. Its first character takes no room where a name is shown.
const DIGEST: &str = "\u{2061}...";
const LEVELS_PER_DIGEST: usize = 16;
/// So many projections with CASE may lie above one another before [`HideConditions`] steps in.
const MAX_STACKED_CASES: usize = 6;

fn is_digest(alias: &Alias) -> bool {
    alias.name.starts_with(DIGEST)
}

/// Whether `expr` goes down so many `levels` without a digest.
fn is_deep(expr: &Expr, levels: usize) -> bool {
    if matches!(expr, Expr::Alias(alias) if is_digest(alias)) {
        return false;
    }
    let stop_if_deep = |operand: &Expr| match is_deep(operand, levels - 1) {
        true => Ok(TreeNodeRecursion::Stop),
        false => Ok(TreeNodeRecursion::Continue),
    };
    levels == 0 || matches!(expr.apply_children(stop_if_deep), Ok(TreeNodeRecursion::Stop))
}

/// Gives a deep operand a digest while it is bound. Equal operands get equal names.
pub(super) fn add_digest(operand: &mut Expr) {
    if is_deep(operand, LEVELS_PER_DIGEST) {
        let mut hasher = DefaultHasher::new();
        operand.schema_name().to_string().hash(&mut hasher);
        *operand = std::mem::take(operand).alias(format!("{DIGEST}{:x}", hasher.finish()));
    }
}

/// Casts a chain of operators under a digest to its own type, where coercion can then read that off.
pub(super) fn note_type(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::Alias(alias) = &mut expr
        && is_digest(alias)
        && matches!(*alias.expr, Expr::BinaryExpr(_))
        && let Ok(data_type) = alias.expr.get_type(schema)
    {
        *alias.expr = cast(std::mem::take(&mut *alias.expr), data_type);
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

/// Takes off a digest, and the cast of [`note_type`] under it.
pub(super) fn remove_digest(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::Alias(alias) if is_digest(&alias) => Transformed::yes(match *alias.expr {
            Expr::Cast(own) if own.expr.get_type(schema)? == *own.field.data_type() => *own.expr,
            other => other,
        }),
        other => Transformed::no(other),
    })
}

/// An optimiser rule that turns `CASE WHEN c` into `CASE TRUE WHEN c` high up in a stack of projections with CASE.
///
/// Later rules merge the projections, and so nest each CASE in the conditions of the one above. To tell whether the
/// first form can be NULL, DataFusion walks each condition several times, which compounds at each level.
#[derive(Debug)]
pub(super) struct HideConditions;

impl OptimizerRule for HideConditions {
    fn name(&self) -> &str {
        "hide_conditions"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        hide_conditions(plan, &mut 0)
    }
}

/// Raises `stacked` to the most projections with CASE that lie above one another in `plan`.
fn hide_conditions(plan: LogicalPlan, stacked: &mut usize) -> Result<Transformed<LogicalPlan>> {
    let mut own = 0;
    let plan = plan.map_subqueries(|subquery| hide_conditions(subquery, &mut 0))?;
    let plan =
        plan.transform_data(|plan| plan.map_children(|input| hide_conditions(input, &mut own)))?;
    let has_case =
        |expr: &Expr| expr.exists(|part| Ok(matches!(part, Expr::Case(_)))).unwrap_or(false);
    let is_stacked =
        matches!(&plan.data, LogicalPlan::Projection(select) if select.expr.iter().any(has_case));
    own += usize::from(is_stacked);
    *stacked = own.max(*stacked);
    if !is_stacked || own <= MAX_STACKED_CASES {
        return Ok(plan);
    }
    let compare_with_true = |mut part| match &mut part {
        Expr::Case(case) if case.expr.is_none() => {
            case.expr = Some(lit(true).into());
            Ok(Transformed::yes(part))
        }
        _ => Ok(Transformed::no(part)),
    };
    plan.transform_data(|node| {
        rewrite_expressions(node, |expr| expr.transform_up(compare_with_true))
    })
}
