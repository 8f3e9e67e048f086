//! Planning a correlated subquery as an Apply: a function of the outer row.

use std::sync::Arc;

use arrow::datatypes::{Field, Metadata};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable};
use dbo_common::error::{Error, Result};
use dbo_executor::context::Resolved;
use dbo_executor::expr::{Compiler, Inputs, SUBQUERY};
use dbo_executor::operator::gapply::Aggregates;
use dbo_executor::plan::{
    Apply, ApplyStrategy, Dependency, Joins, MIN_SAMPLED_ROWS, PlanError, Planned, lookup_cost,
    unsupported,
};
use dbo_sql::dialect::physical;
use dbo_sql::exprs::inline;

use super::function::{call, placeholder};
use super::reduction::{Reduction, call_name};
use crate::Planner;
use crate::flatten::{Body, parameter, simplifier, simplify_all};
use crate::ranges::aggregated_range;

/// With more tuples than this for each outer row, the groups of all keys are computed at once if
/// they can be.
const MAX_LOOKUP_TUPLES: f64 = 256.0;
/// Rough costs in nanoseconds of adding a tuple to its group, and of storing a group.
const TUPLE_COST: f64 = 15.0;
const GROUP_COST: f64 = 60.0;

/// What the planner remembers of a correlated subquery.
pub(crate) struct PlannedApply {
    node: Arc<Apply>,
    /// The subquery's references to the outer query, which are the arguments of its function.
    references: Vec<Expr>,
    /// The subquery's value in terms of the inputs of its strategy. Its range is derived from this.
    value: Expr,
    /// The same subquery as a lookup in the groups of all keys, if that could take over.
    decorrelated: Option<Reduction>,
}

impl Planner {
    /// Returns a call of the subquery's function, whose arguments are still outer references.
    pub(super) fn apply(&self, reduction: Reduction) -> Planned<Expr> {
        let known = self.cache().applies.get(&reduction).cloned();
        let planned = match known {
            Some(known) => known,
            None => {
                let planned = Arc::new(self.plan_apply(&reduction)?);
                self.cache().applies.insert(reduction, planned.clone());
                planned
            }
        };
        let Apply { id, name, strategy, .. } = &*planned.node;
        let data_type = strategy.result.data_type(&strategy.schema)?;
        let arguments = planned.references.clone();
        match self.results.get(*id) {
            Some(Resolved::Apply(state)) => {
                let mut compiler = Compiler::new(&strategy.inputs, self.session.execution_props());
                let range = aggregated_range(&planned.value, state.max_tuples(), &mut compiler);
                Ok(call(name.clone(), data_type, arguments, Some(state), range))
            }
            Some(_) => Ok(placeholder(name.clone(), data_type, arguments)),
            None => Err(PlanError::Needs(vec![Dependency::Apply(planned.node.clone())])),
        }
    }

    fn plan_apply(&self, reduction: &Reduction) -> Planned<PlannedApply> {
        let references = reduction.references()?;
        let mut decorrelated = reduction.decorrelated()?;
        let (strategy, value) = match self.strategy(reduction, &references, decorrelated.is_some())
        {
            Err(PlanError::Unsupported(_)) if let Some(all_groups) = decorrelated.take() => {
                self.strategy(&all_groups, &references, false)?
            }
            outcome => outcome?,
        };
        let id = self.next_id();
        let node = Apply {
            id,
            name: format!("{SUBQUERY}{id}"),
            keys: reduction.keys(),
            break_even_lookups: decorrelated.as_ref().map(|_| break_even_lookups(&strategy.joins)),
            strategy: strategy.into(),
        };
        Ok(PlannedApply { node: node.into(), references, value, decorrelated })
    }

    /// Plans the strategy that takes over from `apply`'s lookups: it computes the groups of all
    /// keys once.
    pub(crate) fn decorrelated_strategy(&self, apply: &Apply) -> Planned<ApplyStrategy> {
        let planned =
            self.cache().applies.values().find(|planned| planned.node.id == apply.id).cloned();
        let planned = planned.ok_or_else(Error::internal)?;
        let all_groups = planned.decorrelated.as_ref().ok_or_else(Error::internal)?;
        Ok(self.strategy(all_groups, &planned.references, false)?.0)
    }

    /// Compiles a strategy, and the value of the subquery in terms of its inputs. With
    /// `can_decorrelate`, it refuses a strategy whose lookups are too costly.
    fn strategy(
        &self,
        reduction: &Reduction,
        references: &[Expr],
        can_decorrelate: bool,
    ) -> Planned<(ApplyStrategy, Expr)> {
        let source =
            self.source(Body::with_parameters(&reduction.rows, references)?, None, true)?;
        let inputs = Arc::new(Inputs::new(source.body.inputs.clone())?);
        let simplifier = simplifier(&inputs.schema, &self.session);
        let properties = self.session.execution_props();
        let mut compiler = Compiler::new(&inputs, properties);
        let (_, joins) = source.compile(&[], &simplifier, &mut compiler)?;
        // To hash one table is as much work as to compute its groups, but less than to join it
        // first.
        let is_costly = joins.steps.iter().any(|step| {
            let is_hashed = step.index.is_none() && step.table.rows() > MIN_SAMPLED_ROWS;
            step.fan_out > if is_hashed && joins.steps.len() == 1 { 2.0 } else { MAX_LOOKUP_TUPLES }
        });
        if can_decorrelate && is_costly {
            return unsupported("its lookups would be too costly");
        }
        let calls = simplify_all(&source.body.resolve_all(&reduction.calls)?, &simplifier)?;

        let parameters = inputs
            .schema
            .iter()
            .take(references.len())
            .map(|(qualifier, field)| Ok((qualifier.cloned(), field.clone())));
        let results = calls.iter().enumerate().map(|(number, call)| {
            Ok((None, Field::new(call_name(number), call.get_type(&inputs.schema)?, true).into()))
        });
        let schema = Arc::new(DFSchema::new_with_metadata(
            parameters.chain(results).collect::<Result<_>>()?,
            Metadata::default(),
        )?);
        let result = reduction.result.clone().transform_up(|part| match part {
            Expr::OuterReferenceColumn(_, name) => {
                Ok(Transformed::yes(Expr::Column(parameter(&name))))
            }
            other => Ok(Transformed::no(other)),
        });
        let formula =
            crate::flatten::simplifier(&schema, &self.session).simplify(result.data()?)?;
        let result = physical(&formula, &schema, properties)?;

        let aggregates = Aggregates::new(&calls, &mut compiler)?;
        let operands: Vec<_> =
            schema.iter().take(references.len()).map(Expr::from).chain(calls).collect();
        let value = inline(&formula, &schema, &operands)?;
        let schema = schema.inner().clone();
        source.if_ready((
            ApplyStrategy { inputs: inputs.clone(), joins, aggregates, schema, result },
            value,
        ))
    }
}

/// How many lookups through these `joins` cost as much as computing all groups.
fn break_even_lookups(joins: &Joins) -> f64 {
    let Some(step) = joins.steps.first() else { return f64::INFINITY };
    let filter = &joins.filters[step.input];
    let rows = f64::from(step.table.rows());
    let later_fan_out: f64 = joins.steps[1..].iter().map(|step| step.fan_out.max(1.0)).product();
    let all_groups_cost = rows
        * (filter.cost()
            + filter.selectivity() * later_fan_out * TUPLE_COST
            + filter.selectivity().min(step.fan_out.recip()) * GROUP_COST);
    all_groups_cost
        / (lookup_cost(step.table.rows()) * (1.0 + step.fan_out) / 2.0
            + step.fan_out * (filter.cost() + (later_fan_out - 1.0) * TUPLE_COST))
}
