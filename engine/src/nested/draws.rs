//! A part of a plan that calls `random()` gives the same rows however often it is read.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use dbo_common::error::Result;
use dbo_common::unplanned::{Planned, Unplanned};
use dbo_sql::dialect::draws_values;

use super::Planner;
use super::rewrites::project_as;
use super::tables::scan;
use crate::plan::table_for;

/// A node at or below which values are drawn.
struct Part {
    plan: LogicalPlan,
    /// Its position among the parts.
    parent: Option<usize>,
    is_in_subquery: bool,
    is_correlated: bool,
}

/// Adds the parts of `plan`, each before those below it.
fn collect(
    plan: &LogicalPlan,
    parent: Option<usize>,
    is_in_subquery: bool,
    parts: &mut Vec<Part>,
) -> Result<()> {
    if !draws_values(plan)? {
        return Ok(());
    }
    let own = Some(parts.len());
    parts.push(Part {
        plan: plan.clone(),
        parent,
        is_in_subquery,
        is_correlated: !plan.all_out_ref_exprs().is_empty(),
    });
    plan.apply_subqueries(|subquery| {
        if let LogicalPlan::Subquery(subquery) = subquery {
            collect(&subquery.subquery, own, true, parts)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    plan.inputs().into_iter().try_for_each(|input| collect(input, own, is_in_subquery, parts))
}

impl Planner {
    /// Computes each such part that could be read twice, and puts scans of its result in its place.
    pub fn with_draws_shared(self: &Arc<Self>, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut parts = Vec::new();
        collect(&plan, None, false, &mut parts)?;
        let uses = |part: &Part| parts.iter().filter(|other| other.plan == part.plan).count();
        let is_shared = |part: &&Part| {
            let Some(parent) = part.parent.map(|parent| &parts[parent]) else { return false };
            // A subquery may be run for each batch of the outer rows, or once for each way of joining it.
            let is_rerun = part.is_in_subquery && (!parent.is_in_subquery || parent.is_correlated);
            !part.is_correlated && (is_rerun || uses(part) > uses(parent))
        };
        // The innermost comes first, as it may be used outside the others too.
        let Some(Part { plan: shared, .. }) = parts.iter().rfind(is_shared) else {
            return Ok(plan);
        };
        let computed = self.computed("draws", shared).map_err(Unplanned::into_error)?;
        let replace = |node: LogicalPlan| {
            Ok(if node == *shared {
                Transformed::yes(computed.clone())
            } else {
                Transformed::no(node)
            })
        };
        self.with_draws_shared(plan.transform_up_with_subqueries(replace).data()?)
    }

    /// Runs `query` now, and gives a plan with the same columns that scans its rows. `label` names their table.
    pub fn computed(self: &Arc<Self>, label: &str, query: &LogicalPlan) -> Planned<LogicalPlan> {
        let name = format!("{label} {}", self.made().tables.len() + 1);
        let (rows, columns) = scan(&self.table(query, &table_for(&name, query)?, None)?, query)?;
        Ok(project_as(rows.into(), columns.into_iter(), query)?)
    }
}
