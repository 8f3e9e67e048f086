//! Rewriting the nodes and expressions of a plan without changing the names of its columns.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, MaterializedCteId, MaterializedCtePlan,
    MaterializedCteScan, cast,
};
use dbo_common::handle::Interrupt;

pub(super) type NodeRule = fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>;
/// A rule for one part of an expression, whose operands have been rewritten already.
pub(super) type ExprRule = fn(Expr, &DFSchema) -> Result<Transformed<Expr>>;

/// One pass over a plan from the leaves up. At each node it applies `exprs` and then `nodes`, in
/// order.
pub(super) struct Pass {
    pub exprs: &'static [ExprRule],
    pub nodes: &'static [NodeRule],
}

impl Pass {
    pub fn apply(&self, plan: LogicalPlan, interrupt: Interrupt) -> Result<LogicalPlan> {
        Walk { pass: self, interrupt, materialised: HashMap::new() }.visit(plan, &[]).data()
    }

    pub fn apply_to(&self, expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        expr.transform_up(|part| {
            self.exprs.iter().try_fold(Transformed::no(part), |part, rule| {
                part.transform_data(|part| rule(part, schema))
            })
        })
    }
}

/// The state of a [`Pass`] on its way over one plan.
struct Walk<'a> {
    pass: &'a Pass,
    interrupt: Interrupt<'a>,
    /// The columns of the materialised WITH queries that the pass has rewritten.
    materialised: HashMap<MaterializedCteId, DFSchemaRef>,
}

impl Walk<'_> {
    /// `outer` has the columns of the queries around `plan`, the innermost last.
    fn visit(
        &mut self,
        plan: LogicalPlan,
        outer: &[DFSchemaRef],
    ) -> Result<Transformed<LogicalPlan>> {
        let node = self.visit_inputs(plan, outer)?;
        self.interrupt.check()?;
        let schema = Arc::new(merge_schema(&node.data.inputs()));
        let around = [outer, std::slice::from_ref(&schema)].concat();
        let mut node = node
            .transform_data(|node| node.map_subqueries(|subquery| self.visit(subquery, &around)))?
            .transform_data(|node| {
                rewrite_expressions(node, |expr| {
                    self.interrupt.check()?;
                    retype_outer_references(expr, outer)?
                        .transform_data(|expr| self.pass.apply_to(expr, &schema))
                })
            })?;
        for rule in self.pass.nodes {
            node = node.transform_data(rule)?;
        }
        if node.transformed { node.map_data(LogicalPlan::recompute_schema) } else { Ok(node) }
    }

    fn visit_inputs(
        &mut self,
        plan: LogicalPlan,
        outer: &[DFSchemaRef],
    ) -> Result<Transformed<LogicalPlan>> {
        let mut definition = match plan {
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan)) => {
                return self.retype(scan);
            }
            LogicalPlan::MaterializedCte(MaterializedCtePlan::Cte(ref with)) => Some(with.id),
            _ => None,
        };
        let is_join = matches!(plan, LogicalPlan::Join(_));
        let mut around = outer.to_vec();
        plan.map_children(|input| {
            let input = self.visit(input, &around)?;
            // The right side of a join may be a LATERAL subquery, which sees the left side.
            around.extend(is_join.then(|| input.data.schema().clone()));
            // A WITH query is the first input, and the query that uses it the second.
            if let Some(id) = definition.take() {
                self.materialised.insert(id, input.data.schema().clone());
            }
            Ok(input)
        })
    }

    /// Gives a use of a materialised WITH query the types that the query has now.
    fn retype(&self, mut scan: MaterializedCteScan) -> Result<Transformed<LogicalPlan>> {
        let changed =
            self.materialised.get(&scan.id).filter(|now| now.inner() != scan.schema.inner());
        if let Some(now) = changed {
            let tables = scan.schema.iter().map(|(table, _)| table.cloned()).collect();
            scan.schema =
                DFSchema::from_field_specific_qualified_schema(tables, now.inner())?.into();
        }
        let scan = LogicalPlan::MaterializedCte(MaterializedCtePlan::Scan(scan));
        Ok(Transformed::new_transformed(scan, changed.is_some()))
    }
}

/// Updates the types of references to outer queries. Each has the type that its column was bound
/// with, which a UNION of several types changes.
fn retype_outer_references(expr: Expr, outer: &[DFSchemaRef]) -> Result<Transformed<Expr>> {
    if outer.is_empty() {
        return Ok(Transformed::no(expr));
    }
    expr.transform_up(|part| match &part {
        Expr::OuterReferenceColumn(bound, name)
            if let Some(field) = outer
                .iter()
                .rev()
                .find_map(|schema| Some(schema.qualified_field_from_column(name).ok()?.1))
                && field.data_type() != bound.data_type() =>
        {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field.clone(), name.clone())))
        }
        _ => Ok(Transformed::no(part)),
    })
}

/// Applies `rewrite` to each whole expression of one node. A column that the expression names keeps
/// its name.
pub fn rewrite_expressions(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    let is_named = !matches!(node, LogicalPlan::Sort(_) | LogicalPlan::Values(_));
    let mut keeping_name = |expr: Expr| {
        let name = is_named.then(|| names.save(&expr));
        let expr = rewrite(expr)?;
        Ok(match name.filter(|_| expr.transformed) {
            Some(name) => expr.update_data(|expr| name.restore(expr)),
            None => expr,
        })
    };
    // Under an alias, a grouping set would be taken for one key.
    node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut keeping_name),
        _ => keeping_name(expr),
    })
}

/// Replaces each column for which `replacement`, given its position, the column and its type, has
/// another expression.
pub(super) fn replace_columns(
    plan: Arc<LogicalPlan>,
    replacement: impl Fn(usize, Expr, &DataType) -> Option<Expr>,
) -> Result<Transformed<Arc<LogicalPlan>>> {
    let mut has_changed = false;
    let columns = plan.schema().iter().enumerate().map(|(position, (qualifier, field))| {
        let column = Expr::from((qualifier, field));
        replacement(position, column.clone(), field.data_type()).map_or(column, |replaced| {
            has_changed = true;
            replaced.alias_qualified(qualifier.cloned(), field.name())
        })
    });
    let columns: Vec<_> = columns.collect();
    if !has_changed {
        return Ok(Transformed::no(plan));
    }
    Ok(Transformed::yes(Arc::new(LogicalPlanBuilder::from(plan).project(columns)?.build()?)))
}

/// Casts each column for which `target`, given its position and type, has another type.
pub(super) fn cast_columns(
    plan: Arc<LogicalPlan>,
    target: impl Fn(usize, &DataType) -> Option<DataType>,
) -> Result<Transformed<Arc<LogicalPlan>>> {
    replace_columns(plan, |position, column, data_type| {
        Some(cast(column, target(position, data_type).filter(|target| target != data_type)?))
    })
}
