//! Nested queries that are computed whole, into scratch tables.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    self, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit,
};
use dbo_common::error::Result;
use dbo_common::unplanned::{Planned, Unplanned, rewriting};
use dbo_sql::tables::provider;
use dbo_storage::{LoadOptions, ScratchTable, Table, is_word_type};

use super::Planner;
use super::rewrites::project_as;
use crate::expr::Inputs;
use crate::plan::{Body, describe, equals_of, join_columns, simplifier, simplify_all, table_for};

type Consumer<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// A scan of a `table` that holds the rows of `plan`, and its columns with the types that they had there.
pub(super) fn scan(table: &Arc<Table>, plan: &LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
    let rows = LogicalPlanBuilder::scan(
        TableReference::bare(table.name()),
        provider_as_source(provider(table, false)),
        None,
    )?
    .build()?;
    let columns = rows.schema().iter().zip(plan.schema().fields());
    let columns = columns
        .map(|(column, field)| logical_expr::cast(column.into(), field.data_type().clone()))
        .collect();
    Ok((rows, columns))
}

/// The `plan` of an optional input, with just the rows that have any constants which its join asks for.
fn narrowed(
    plan: &LogicalPlan,
    input: usize,
    body: &Body,
    inputs: &Inputs,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let (mut rows, matching) =
        (LogicalPlanBuilder::from(plan.clone()), &body.outer_conditions[input]);
    if matching.is_empty() {
        return Ok(plan.clone());
    }
    // Later blocks may come after a window, which must see all rows.
    let first = body.layers.first().map_or(&body.block, |layer| &layer.block);
    let conditions = simplify_all(
        &[&first.conditions[..], matching].concat(),
        &simplifier(&inputs.schema, state),
    )?;
    let columns = matching.iter().flat_map(Expr::column_refs).cloned().map(Expr::Column);
    for column in columns.filter(|column| inputs.used_by(column) == 1 << input) {
        let is_constant = |equal: &Expr| !equal.any_column_refs();
        let constant = equals_of(&column, &conditions, inputs).into_iter().find(is_constant);
        if let Some((position, constant)) = inputs.position_of(&column).zip(constant) {
            // The constant has the type under which the column is stored.
            let (table, field) = plan.schema().qualified_field(position);
            let constant = constant.cast_to(field.data_type(), plan.schema())?;
            rows = rows.filter(Expr::from((table, field)).eq(constant))?;
        }
    }
    Ok(rows.build()?)
}

impl Planner {
    /// Computes the inputs that are results of nested queries.
    pub(super) fn fill(self: &Arc<Self>, body: &mut Body) -> Result<()> {
        let inputs = Inputs::new(body.inputs.clone())?;
        for (input, plan) in std::mem::take(&mut body.wholes) {
            let blocks = body.layers.iter().map(|layer| &layer.block).chain([&body.block]);
            let conditions =
                blocks.flat_map(|block| &block.conditions).chain(&body.outer_conditions[input]);
            let empty = &inputs.list[input].table;
            let key = join_columns(input, conditions, &inputs)
                .into_iter()
                .find(|&column| is_word_type(empty.schema().field(column).data_type()));
            let mut plan = narrowed(plan, input, body, &inputs, &self.state)?;
            if plan.schema().fields().is_empty() {
                plan = LogicalPlanBuilder::from(plan).project([lit(true)])?.build()?;
            }
            body.inputs[input].table = self.table(&plan, empty, key)?;
        }
        Ok(())
    }

    /// For the exact engine: the same plan, with scans in the place of the aggregates that we can compute.
    pub fn with_aggregates_computed(self: &Arc<Self>, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let is_aggregate = |node: &LogicalPlan| {
            matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::All(_)))
        };
        if !plan
            .inputs()
            .iter()
            .any(|input| input.exists(|node| Ok(is_aggregate(node))).unwrap_or(false))
        {
            return Ok(plan.clone());
        }
        let of_node = |node: LogicalPlan| {
            let is_plain = || {
                node.schema()
                    .fields()
                    .iter()
                    .all(|field| !field.data_type().is_nested() && !field.data_type().is_null())
            };
            let name = format!("aggregate {}", self.made().tables.len() + 1);
            let is_wanted =
                is_aggregate(&node) && is_plain() && node.all_out_ref_exprs().is_empty();
            let Some(empty) = is_wanted.then(|| table_for(&name, &node).ok()).flatten() else {
                return Ok(Transformed::no(node));
            };
            match self.table_of(&node, &empty, None, |consume| self.run_online(&node, consume)) {
                Ok(table) => {
                    let (rows, columns) = scan(&table, &node)?;
                    Ok(Transformed::new(
                        project_as(rows.into(), columns.into_iter(), &node)?,
                        true,
                        TreeNodeRecursion::Jump,
                    ))
                }
                Err(refusal) if refusal.is_for_exact_engine() => Ok(Transformed::no(node)),
                Err(failure) => Err(failure),
            }
        };
        let pruned = self.pruned(plan.clone())?;
        rewriting(of_node, |of_node| {
            pruned.map_children(|input| input.transform_down(&mut *of_node)).data()
        })
        .map_err(Unplanned::into_error)
    }

    /// The rows of `plan` in a table like `empty`, with an index on the column at `key`.
    pub(super) fn table(
        self: &Arc<Self>,
        plan: &LogicalPlan,
        empty: &Table,
        key: Option<usize>,
    ) -> Result<Arc<Table>> {
        self.table_of(plan, empty, key, |consume| Ok(self.for_each_branch(plan, consume)?))
            .map_err(Unplanned::into_error)
    }

    fn for_each_branch(self: &Arc<Self>, plan: &LogicalPlan, consume: Consumer) -> Result<()> {
        match plan {
            LogicalPlan::Union(union) => {
                union.inputs.iter().try_for_each(|branch| self.for_each_branch(branch, consume))
            }
            _ => self.for_each_batch(plan, consume),
        }
    }

    fn table_of(
        &self,
        plan: &LogicalPlan,
        empty: &Table,
        key: Option<usize>,
        produce: impl FnOnce(Consumer) -> Planned<()>,
    ) -> Planned<Arc<Table>> {
        if let Some((_, table)) = self.made().tables.iter().find(|(known, _)| known == plan) {
            return Ok(table.clone());
        }
        let (schema, options) =
            (empty.schema(), LoadOptions { seed: 0, memory_bytes: self.budget.partition_bytes() });
        let mut table = ScratchTable::new(&self.budget.spill_directory, schema.clone(), options);
        produce(&mut |batch| {
            let columns = batch
                .columns()
                .iter()
                .zip(schema.fields())
                .map(|(values, field)| cast(values, field.data_type()));
            let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(table.push(&RecordBatch::try_new_with_options(
                schema.clone(),
                columns.collect::<Result<_, _>>()?,
                &rows,
            )?)?)
        })?;
        let (table, mut made) =
            (Arc::new(table.finish(empty.name(), key.filter(|_| self.uses_indexes))?), self.made());
        made.lines.push(format!(
            "{} is {}, computed whole beforehand",
            table.name(),
            describe(plan)
        ));
        made.tables.push((plan.clone(), table.clone()));
        Ok(table)
    }
}
