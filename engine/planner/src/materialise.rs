//! Planning the nested queries that are run to their end beforehand, into scratch tables or
//! constants.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    self, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit,
};
use dbo_common::error::Result;
use dbo_executor::context::{Planning, Resolved};
use dbo_executor::expr::{Inputs, SUBQUERY};
use dbo_executor::plan::{Dependency, Form, Materialise, Plan, PlanError, Planned};
use dbo_sql::exprs::rewriting;
use dbo_sql::tables::provider;
use dbo_storage::{Table, is_word_type};

use super::Planner;
use crate::flatten::{Body, simplifier, simplify_all, table_for};
use crate::joins::conjuncts::{equals_of, join_columns};
use crate::rewrite::project_as;

/// Returns a scan of a `table` that holds the rows of `plan`, and its columns cast back to the
/// types that they have in `plan`.
pub(crate) fn scan(table: &Arc<Table>, plan: &LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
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

/// Filters the `plan` of an optional input on each join column that must equal a constant, so that
/// fewer rows are materialised.
fn narrowed(
    plan: &LogicalPlan,
    input: usize,
    body: &Body,
    inputs: &Inputs,
    state: &SessionState,
) -> Result<LogicalPlan> {
    let mut rows = LogicalPlanBuilder::from(plan.clone());
    let matching = &body.outer_conditions[input];
    if matching.is_empty() {
        return Ok(plan.clone());
    }
    // Later blocks may come after a window, which must see all rows.
    let first = body.stages.first().map_or(&body.block, |stage| &stage.block);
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
    /// Gives the `body` the tables of its nested queries, and returns those that have not been run
    /// yet.
    pub(crate) fn fill(&self, body: &mut Body) -> Planned<Vec<Dependency>> {
        let mut pending = Vec::new();
        let inputs = Inputs::new(body.inputs.clone())?;
        for (input, plan) in std::mem::take(&mut body.materialised) {
            let blocks = body.stages.iter().map(|stage| &stage.block).chain([&body.block]);
            let conditions =
                blocks.flat_map(|block| &block.conditions).chain(&body.outer_conditions[input]);
            let empty = &inputs.list[input].table;
            let key = join_columns(input, conditions, &inputs)
                .into_iter()
                .find(|&column| is_word_type(empty.schema().field(column).data_type()));
            let plan = narrowed(plan, input, body, &inputs, &self.session)?;
            match self.table(&plan, empty.name(), key) {
                Ok(table) => body.inputs[input].table = table,
                Err(PlanError::Needs(dependencies)) => pending.extend(dependencies),
                Err(failure) => return Err(failure),
            }
        }
        Ok(pending)
    }

    /// Prepares `plan` for DataFusion: each inner aggregate that our executor can compute is
    /// replaced by a scan of its materialised rows.
    pub(crate) fn with_aggregates_materialised(&self, plan: &LogicalPlan) -> Planned<LogicalPlan> {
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
            let is_wanted = is_aggregate(&node)
                && is_plain()
                && node.all_out_ref_exprs().is_empty()
                && table_for("", &node).is_ok()
                && self.can_run(&node)?;
            if !is_wanted {
                return Ok(Transformed::no(node));
            }
            Ok(Transformed::new(
                self.materialised("aggregate", &node)?,
                true,
                TreeNodeRecursion::Jump,
            ))
        };
        let pruned = self.pruned(plan.clone())?;
        rewriting(of_node, |of_node| {
            pruned.map_children(|input| input.transform_down(&mut *of_node)).data()
        })
    }

    /// Whether our executor runs the `query`, as far as can be told before its dependencies are
    /// run.
    fn can_run(&self, query: &LogicalPlan) -> Planned<bool> {
        if let Some(known) = self.cache().materialised.get(&(query.clone(), true)) {
            return Ok(!matches!(known.input, Plan::Conventional(_)));
        }
        match self.plan_or_refuse(&mut query.clone()) {
            Err(PlanError::Unsupported(_)) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Returns a plan with the columns of `query` that scans its materialised rows. `label` names
    /// their table.
    pub fn materialised(&self, label: &str, query: &LogicalPlan) -> Planned<LogicalPlan> {
        let (rows, columns) = scan(&self.table(query, label, None)?, query)?;
        Ok(project_as(rows.into(), columns.into_iter(), query)?)
    }

    /// Returns the rows of `query` in a table with an index on the column at `key`, or asks for
    /// them to be materialised. The table is named by the `label` and the id of the dependency,
    /// which is needed because logical scans compare by name.
    pub(crate) fn table(
        &self,
        query: &LogicalPlan,
        label: &str,
        key: Option<usize>,
    ) -> Planned<Arc<Table>> {
        // A table needs a column, even if only the number of its rows matters.
        if query.schema().fields().is_empty() {
            let rows = LogicalPlanBuilder::from(query.clone()).project([lit(true)])?.build()?;
            return self.table(&rows, label, key);
        }
        let node = self.materialise(query, true, |id| {
            let name = format!("{label} {id}");
            let empty = table_for(&name, query)?.into();
            Ok((name, Form::Table { empty, key: key.filter(|_| self.uses_indexes) }))
        })?;
        match (self.result_of(&node)?, &node.form) {
            (Resolved::Table(table), _) => Ok(table),
            (_, Form::Table { empty, .. }) => Ok(empty.clone()),
            (_, Form::Values) => unreachable!("it was planned as a table"),
        }
    }

    /// Returns at most `count` values of the first column of `query`, or asks for them to be
    /// materialised.
    pub(crate) fn first_values(&self, query: &LogicalPlan, count: usize) -> Planned<FirstValues> {
        let mut first = query.clone();
        if query.max_rows().is_none_or(|rows| rows > count) {
            first = LogicalPlanBuilder::from(first).limit(0, Some(count))?.build()?;
        }
        let node =
            self.materialise(&first, false, |id| Ok((format!("{SUBQUERY}{id}"), Form::Values)))?;
        Ok(match self.result_of(&node)? {
            Resolved::Values(values) => FirstValues::Known(values),
            _ => FirstValues::NotRun { name: node.name.clone() },
        })
    }

    /// Returns the statement's one node that materialises `query`. If the node is new, `describe`
    /// gives its name and form.
    fn materialise(
        &self,
        query: &LogicalPlan,
        is_table: bool,
        describe: impl FnOnce(usize) -> Planned<(String, Form)>,
    ) -> Planned<Arc<Materialise>> {
        let key = (query.clone(), is_table);
        if let Some(known) = self.cache().materialised.get(&key) {
            return Ok(known.clone());
        }
        let id = self.next_id();
        let (name, form) = describe(id)?;
        let node = Arc::new(Materialise { id, name, form, input: self.plan(query)? });
        self.cache().materialised.insert(key, node.clone());
        Ok(node)
    }

    /// Returns the result of `node`, or asks for the node to be run.
    fn result_of(&self, node: &Arc<Materialise>) -> Planned<Resolved> {
        self.results
            .get(node.id)
            .ok_or_else(|| PlanError::Needs(vec![Dependency::Materialise(node.clone())]))
    }
}

/// The first values of an uncorrelated subquery.
pub(crate) enum FirstValues {
    Known(Vec<ScalarValue>),
    /// Under EXPLAIN, only the name of the subquery is known.
    NotRun {
        name: String,
    },
}
