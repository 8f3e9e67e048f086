//! Lowering, the last step for any bound expression or plan that DataFusion is to evaluate.
//!
//! Here comparisons and keys are made [canonical](dbo_kernels::canonical), and window aggregates
//! get frames that never subtract. Until then a plan has neither, so our planner sees it as it was
//! written.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, lit};
use datafusion::optimizer::optimizer::ApplyOrder;
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyExpressions};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::aggregate::{AggregateFunctionExpr, LoweredAggregateBuilder};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::create_window_expr;
use dbo_common::error::unsupported_correlation;
use dbo_kernels::canonical::{canonical, has_leaf, has_several_forms};

use super::analyser::check_subqueries;
use super::coercion::is_comparison;
use super::naming::show_cast;
use super::optimiser::{handle_of, optimise};
use super::pass::{Pass, rewrite_expressions};
use super::repeated_operands::evaluate_once;
use super::{continuous, extremes, frames, functions, internal};

const CANONICAL: &str = "canonical";

/// Scalar functions and aggregates that compare their arguments, and give some of them back.
const COMPARING_FUNCTIONS: [&str; 23] = [
    "nullif",
    "greatest",
    "least",
    "min",
    "max",
    "median",
    "percentile_cont",
    "approx_distinct",
    "array_has",
    "array_has_all",
    "array_has_any",
    "array_position",
    "array_positions",
    "array_sort",
    "array_distinct",
    "array_min",
    "array_max",
    "array_remove",
    "array_remove_n",
    "array_remove_all",
    "array_union",
    "array_intersect",
    "array_except",
];

const LOWERING: Pass = Pass {
    exprs: &[
        refuse_correlation,
        compare_canonically,
        call_canonically,
        continuous::replace,
        extremes::replace,
        frames::never_subtract,
        functions::never_fail,
    ],
    nodes: &[refuse_lateral, key_canonically],
};

/// Lowers an expression of the columns of `schema`.
pub fn physical(
    expr: &Expr,
    schema: &DFSchema,
    properties: &ExecutionProps,
) -> Result<Arc<dyn PhysicalExpr>> {
    let expr = LOWERING.apply_to(expr.clone(), schema)?.data;
    create_physical_expr(&expr, schema, properties, &PhysicalPlanningContext::default())
}

/// Lowers the call of a window function.
pub fn physical_window(
    call: &Expr,
    schema: &DFSchema,
    properties: &ExecutionProps,
) -> Result<Arc<dyn WindowExpr>> {
    let call = LOWERING.apply_to(call.clone(), schema)?.data;
    create_window_expr(&call, schema, properties, &PhysicalPlanningContext::default())
}

/// The aggregate, and the expressions whose values its accumulators take: the arguments, and then
/// any keys of its order.
pub fn physical_aggregate(
    call: &Expr,
    schema: &DFSchema,
    properties: &ExecutionProps,
) -> Result<(Arc<AggregateFunctionExpr>, Vec<Expr>)> {
    let call = call_canonically(call.clone(), schema)?.data;
    let call = continuous::replace(call, schema)?.data;
    let call = extremes::replace(call, schema)?.data;
    let context = PhysicalPlanningContext::default();
    let builder = LoweredAggregateBuilder::new(&call, schema, schema.inner(), properties, &context);
    let function = builder.build()?.aggregate;
    let Expr::AggregateFunction(call) = call else { return Ok((function, Vec::new())) };
    let order = call.params.order_by.into_iter().take(function.order_bys().len());
    Ok((function, call.params.args.into_iter().chain(order.map(|key| key.expr)).collect()))
}

/// Optimises and lowers an analysed plan. It is not analysed again, as a second coercion would undo
/// the dialect's.
pub async fn physical_plan(
    plan: LogicalPlan,
    state: &SessionState,
) -> Result<Arc<dyn ExecutionPlan>> {
    let optimised = optimise(plan, &state.optimizer().rules, state)?;
    check_subqueries(&optimised)?;
    let lowered = LOWERING.apply(optimised, handle_of(state).interrupt(None))?;
    state.query_planner().create_physical_plan(&lowered, state).await
}

/// DataFusion evaluates no subquery but an uncorrelated scalar one. Any other is left here only if
/// the optimiser could not make a join of it.
fn refuse_correlation(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    match &expr {
        Expr::OuterReferenceColumn(..) | Expr::Exists(_) | Expr::InSubquery(_) => {
            Err(unsupported_correlation().into())
        }
        _ => Ok(Transformed::no(expr)),
    }
}

/// Refuses a LATERAL subquery that the optimiser could not make a join of.
fn refuse_lateral(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if node.inputs().iter().any(|input| matches!(input, LogicalPlan::Subquery(_))) {
        return Err(unsupported_correlation().into());
    }
    Ok(Transformed::no(node))
}

/// DataFusion's simplifier. It evaluates constants, so comparisons are canonical while it runs.
pub struct Simplifier {
    inner: ExprSimplifier,
    schema: DFSchemaRef,
}

impl Simplifier {
    pub fn new(context: SimplifyContext) -> Self {
        Self { schema: context.schema().clone(), inner: ExprSimplifier::new(context) }
    }

    pub fn simplify(&self, expr: Expr) -> Result<Expr> {
        // Substituting columns can nest expressions more deeply than they were when the plan was
        // analysed.
        self.expand(expr.transform_up(|part| evaluate_once(part, &self.schema)).data()?)
    }

    /// Simplifies an expression however much that makes it grow.
    pub(super) fn expand(&self, expr: Expr) -> Result<Expr> {
        let expr = expr.transform_up(|part| compare_canonically(part, &self.schema)).data()?;
        self.inner.simplify(expr)?.transform_up(as_written).data()
    }
}

/// The same as [`Simplifier`], as a rule of DataFusion's optimiser.
#[derive(Debug, Default)]
pub(super) struct SimplifyRule(SimplifyExpressions);

impl OptimizerRule for SimplifyRule {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(
        &self,
        node: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let schema = merge_schema(&node.inputs());
        let node = rewrite_expressions(node, |expr| {
            expr.transform_up(|part| {
                seek_in_nothing(part)?
                    .transform_data(|part| evaluate_once(part, &schema))?
                    .transform_data(|part| compare_canonically(part, &schema))
            })
        })?;
        if !node.transformed {
            return self.0.rewrite(node.data, config);
        }
        self.0
            .rewrite(node.data, config)?
            .map_data(|node| rewrite_expressions(node, |expr| expr.transform_up(as_written)).data())
    }
}

/// Answers an IN whose subquery is known to be empty, on which the rule that makes a join of it
/// would fail.
fn seek_in_nothing(expr: Expr) -> Result<Transformed<Expr>> {
    Ok(match &expr {
        Expr::InSubquery(test) if test.subquery.subquery.max_rows() == Some(0) => {
            Transformed::yes(lit(test.negated))
        }
        _ => Transformed::no(expr),
    })
}

fn canonical_value(value: &ScalarValue) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&canonical(&value.to_array()?), 0)
}

fn canonical_call(operand: Expr) -> Expr {
    internal::call(CANONICAL, None, |values| Ok(canonical(&values[0])), vec![operand])
}

fn is_canonical_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == CANONICAL)
}

/// Takes off a call that [`wrap`] has added.
fn as_written(mut expr: Expr) -> Result<Transformed<Expr>> {
    match &mut expr {
        Expr::ScalarFunction(call) if call.name() == CANONICAL => {
            Ok(Transformed::yes(call.args.remove(0)))
        }
        _ => Ok(Transformed::no(expr)),
    }
}

/// Makes each of the `operands` canonical whose type passes `test`, and says whether there was one.
fn wrap<'a>(
    operands: impl IntoIterator<Item = &'a mut Expr>,
    test: fn(&DataType) -> bool,
    schema: &DFSchema,
) -> bool {
    let mut has_changed = false;
    for operand in operands {
        if is_canonical_call(operand) || !operand.get_type(schema).is_ok_and(|own| test(&own)) {
            continue;
        }
        *operand = match std::mem::take(operand).unalias() {
            // A scan compares its words only with a plain literal.
            Expr::Literal(value, metadata) if let Ok(value) = canonical_value(&value) => {
                Expr::Literal(value, metadata)
            }
            other => canonical_call(other),
        };
        has_changed = true;
    }
    has_changed
}

/// Whether a type holds floats. A function may return the canonical form of a float for the float
/// itself, but not so for an interval.
fn has_floats(data_type: &DataType) -> bool {
    has_leaf(data_type, DataType::is_floating)
}

/// Makes the operands of a comparison canonical.
fn compare_canonically(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let has_changed = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
            wrap([&mut **left, &mut **right], has_several_forms, schema)
        }
        Expr::Between(range) => {
            wrap([&mut *range.expr, &mut *range.low, &mut *range.high], has_several_forms, schema)
        }
        Expr::InList(test) => {
            wrap([&mut *test.expr].into_iter().chain(&mut test.list), has_several_forms, schema)
        }
        Expr::Case(case) if case.expr.is_some() => {
            let tests = case.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
            wrap(tests.chain(case.expr.as_deref_mut()), has_several_forms, schema)
        }
        Expr::ScalarFunction(call) if COMPARING_FUNCTIONS.contains(&call.name()) => {
            wrap(&mut call.args, has_floats, schema)
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, has_changed))
}

/// Makes canonical the arguments and keys that an aggregate or a window function compares.
fn call_canonically(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (name, arguments, is_distinct, order, partition) = match &mut expr {
        Expr::AggregateFunction(call) => {
            let params = &mut call.params;
            (call.func.name(), &mut params.args, params.distinct, &mut params.order_by, None)
        }
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let partition = Some(&mut params.partition_by);
            (call.fun.name(), &mut params.args, params.distinct, &mut params.order_by, partition)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    // The further arguments of a quantile must stay literals.
    let has_wrapped = if is_distinct && !COMPARING_FUNCTIONS.contains(&name) {
        wrap(arguments, has_several_forms, schema)
    } else {
        COMPARING_FUNCTIONS.contains(&name) && wrap(arguments.first_mut(), has_floats, schema)
    };
    let keys = order.iter_mut().map(|key| &mut key.expr).chain(partition.into_iter().flatten());
    let has_changed = has_wrapped | wrap(keys, has_several_forms, schema);
    Ok(Transformed::new_transformed(expr, has_changed))
}

/// Makes the keys of a sort, an aggregate or a join canonical.
fn key_canonically(mut node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_changed = match &mut node {
        LogicalPlan::Sort(sort) => wrap(
            sort.expr.iter_mut().map(|key| &mut key.expr),
            has_several_forms,
            sort.input.schema(),
        ),
        LogicalPlan::Join(join) => {
            let mut has_changed = false;
            for (left, right) in &mut join.on {
                for (key, side) in [(left, &join.left), (right, &join.right)] {
                    if key.get_type(side.schema()).is_ok_and(|own| has_several_forms(&own)) {
                        // Keys become columns, which must differ in name where the keys differ in a
                        // cast.
                        *key = canonical_call(show_cast(std::mem::take(key)));
                        has_changed = true;
                    }
                }
            }
            has_changed
        }
        LogicalPlan::Aggregate(aggregate) => {
            let schema = aggregate.input.schema().clone();
            return rewrite_expressions(node, |mut expr| {
                let is_key = !expr.exists(|part| Ok(matches!(part, Expr::AggregateFunction(_))))?;
                let has_changed = is_key && wrap([&mut expr], has_several_forms, &schema);
                Ok(Transformed::new_transformed(expr, has_changed))
            });
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(node, has_changed))
}
