//! Parts of a statement that are computed once however often it reads them: WITH queries and views,
//! for speed, and whatever calls `random()`, so that every reading gives the same rows.

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, TableReference};
use datafusion::logical_expr::LogicalPlan;
use dbo_common::error::Result;
use dbo_executor::plan::Planned;
use dbo_sql::dialect::draws_values;
use dbo_sql::exprs::rewriting;
use dbo_storage::stored_type;
use hashbrown::HashMap;

use super::Planner;
use crate::materialise::scan;
use crate::rewrite::project_as;

/// Many different subqueries can have one alias, so each is compared with at most this many of the
/// others.
const MAX_COMPARED_USES: usize = 16;

/// A node at or below which `random()` or `uuid()` is called.
struct Part {
    plan: LogicalPlan,
    /// The position of the parent node in the list of parts.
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
    /// Materialises each part of `plan` that draws random values and could be read twice, and
    /// replaces it by a scan.
    pub fn with_draws_shared(&self, plan: LogicalPlan) -> Planned<LogicalPlan> {
        let mut parts = Vec::new();
        collect(&plan, None, false, &mut parts)?;
        let uses = |part: &Part| parts.iter().filter(|other| other.plan == part.plan).count();
        let is_shared = |part: &&Part| {
            let Some(parent) = part.parent.map(|parent| &parts[parent]) else { return false };
            // A subquery may be run for each batch of the outer rows, or once for each way of
            // joining it.
            let is_rerun = part.is_in_subquery && (!parent.is_in_subquery || parent.is_correlated);
            !part.is_correlated && (is_rerun || uses(part) > uses(parent))
        };
        // The innermost comes first, as it may be used outside the others too.
        let Some(Part { plan: shared, .. }) = parts.iter().rfind(is_shared) else {
            return Ok(plan);
        };
        let computed = self.materialised("draws", shared)?;
        let replace = |node: LogicalPlan| {
            Ok(if node == *shared {
                Transformed::yes(computed.clone())
            } else {
                Transformed::no(node)
            })
        };
        self.with_draws_shared(plan.transform_up_with_subqueries(replace).data()?)
    }

    /// Materialises each costly WITH query or view that is read twice, and replaces it by a scan. A
    /// plain selection or join is better run again, with the filters of each reader.
    pub(crate) fn with_shared_queries(&self, plan: LogicalPlan) -> Planned<LogicalPlan> {
        let mut uses: HashMap<TableReference, Vec<LogicalPlan>> = HashMap::new();
        plan.apply_with_subqueries(|node| {
            let LogicalPlan::SubqueryAlias(named) = node else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let earlier = uses.entry(named.alias.clone()).or_default();
            if earlier.iter().rev().take(MAX_COMPARED_USES).all(|other| other != node)
                || !is_worth_sharing(node)?
            {
                earlier.push(node.clone());
                return Ok(TreeNodeRecursion::Continue);
            }
            self.cache().shared.insert(node.clone());
            // The nodes within a shared query run once, however often that query is read.
            Ok(TreeNodeRecursion::Jump)
        })?;
        if self.cache().shared.is_empty() {
            return Ok(plan);
        }
        let of_node = |node: LogicalPlan| {
            let is_shared = |node| self.cache().shared.contains(node);
            let named = match &node {
                LogicalPlan::SubqueryAlias(named) if is_shared(&node) => named,
                _ => return Ok(Transformed::no(node)),
            };
            let (rows, columns) =
                scan(&self.table(&named.input, named.alias.table(), None)?, &node)?;
            Ok(Transformed::new(
                project_as(rows.into(), columns.into_iter(), &node)?,
                true,
                TreeNodeRecursion::Jump,
            ))
        };
        rewriting(of_node, |of_node| plan.transform_down_with_subqueries(of_node).data())
    }
}

fn is_worth_sharing(query: &LogicalPlan) -> Result<bool, DataFusionError> {
    use LogicalPlan::{Aggregate, Distinct, Limit, Window};
    let is_costly = query
        .exists(|node| Ok(matches!(node, Aggregate(_) | Distinct(_) | Limit(_) | Window(_))))?;
    let is_storable =
        |field: &FieldRef| stored_type(field.data_type()).is_some() && !field.data_type().is_null();
    let fields = query.schema().fields();
    Ok(is_costly
        && !fields.is_empty()
        && fields.iter().all(is_storable)
        && query.all_out_ref_exprs().is_empty())
}
