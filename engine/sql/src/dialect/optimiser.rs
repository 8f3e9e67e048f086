//! DataFusion's optimiser, with replacements for the rules that go wrong.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, assert_expected_schema};
use datafusion::optimizer::decorrelate_lateral_join::DecorrelateLateralJoin;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::optimizer::ApplyOrder;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{Optimizer, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use dbo_common::handle::{Handle, Interrupt};
use foldhash::quality::RandomState;

use super::lowering::SimplifyRule;
use super::nested_cases::HideStackedCases;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

/// Applies the `rules` to a plan until it changes no more, or for as many passes as the session
/// allows.
///
/// This stands in for DataFusion's `Optimizer`, which cannot be interrupted, and whose checks of
/// the plan take time exponential in the depth of subqueries.
pub(super) fn optimise(
    mut plan: LogicalPlan,
    rules: &[Rule],
    state: &SessionState,
) -> Result<LogicalPlan> {
    let handle = handle_of(state);
    let schema = plan.schema().clone();
    let hasher = RandomState::default();
    let mut seen = HashSet::from([hasher.hash_one(&plan)]);
    for _ in 0..state.config_options().optimizer.max_passes {
        for rule in rules {
            plan = apply(rule.as_ref(), plan, state, handle.interrupt(None))?.data;
        }
        if !seen.insert(hasher.hash_one(&plan)) {
            break;
        }
    }
    let plan = with_qualifiers_of(&schema, plan)?;
    assert_expected_schema(&schema, &plan)?;
    Ok(plan)
}

/// Gives the columns of `plan` the qualifiers that they have in `schema`. DataFusion can drop the
/// alias of `t.c AS c`, and the column then has its table's qualifier again.
fn with_qualifiers_of(schema: &DFSchema, plan: LogicalPlan) -> Result<LogicalPlan> {
    let names = |schema: &DFSchema| schema.columns().into_iter().map(|column| column.name);
    let own = plan.schema().clone();
    if own.columns() == schema.columns() || !names(&own).eq(names(schema)) {
        return Ok(plan);
    }
    let pairs = own.columns().into_iter().zip(schema.columns());
    let columns =
        pairs.map(|(own, wanted)| Expr::Column(own).alias_qualified(wanted.relation, wanted.name));
    Ok(LogicalPlan::Projection(Projection::try_new(columns.collect(), plan.into())?))
}

/// Drops the rows and columns of nested queries that the queries around them do not need.
pub fn prune(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let rules: [Rule; _] = [
        Arc::new(HideStackedCases),
        Arc::new(OptimizeUnions::new()),
        Arc::new(PushDownRule::default()),
        Arc::new(OptimizeProjections::new()),
    ];
    optimise(plan, &rules, state)
}

/// The handle of the statement that `state` was made for, which the binder has left there.
pub(super) fn handle_of(state: &SessionState) -> Arc<Handle> {
    state.config().get_extension().unwrap_or_default()
}

/// Applies a rule to each node of a plan and of its subqueries, in the order that the rule asks
/// for.
fn apply(
    rule: &dyn OptimizerRule,
    plan: LogicalPlan,
    state: &SessionState,
    interrupt: Interrupt,
) -> Result<Transformed<LogicalPlan>> {
    interrupt.check()?;
    let rewrite = |node| {
        let rewritten = rule.rewrite(node, state)?;
        // A rule must not end the walk over the other nodes.
        Ok(Transformed::new_transformed(rewritten.data, rewritten.transformed))
    };
    let descend = |node: LogicalPlan| {
        let mut has_new_columns = false;
        let node = node.map_subqueries(|subquery| apply(rule, subquery, state, interrupt))?;
        let node = node.transform_data(|node| {
            node.map_children(|input| {
                let columns = input.schema().clone();
                let input = apply(rule, input, state, interrupt)?;
                has_new_columns |= input.transformed && *input.data.schema() != columns;
                Ok(input)
            })
        })?;
        if has_new_columns { node.map_data(LogicalPlan::recompute_schema) } else { Ok(node) }
    };
    match rule.apply_order() {
        Some(ApplyOrder::TopDown) => rewrite(plan)?.transform_data(descend),
        Some(ApplyOrder::BottomUp) => descend(plan)?.transform_data(rewrite),
        None => rewrite(plan),
    }
}

/// The rules for a logical plan, in their order.
pub(super) fn rules() -> Vec<Rule> {
    let replacements: [Rule; 2] =
        [Arc::new(SimplifyRule::default()), Arc::new(PushDownRule::default())];
    let mut rules = Vec::new();
    for rule in Optimizer::new().rules {
        let is_lateral = rule.name() == DecorrelateLateralJoin::new().name();
        let is_simplifier = rule.name() == replacements[0].name();
        rules.push(
            replacements.iter().find(|own| own.name() == rule.name()).cloned().unwrap_or(rule),
        );
        rules.extend(is_simplifier.then(|| Arc::new(HideStackedCases) as Rule));
        rules.extend(is_lateral.then(|| Arc::new(AfterLateral) as Rule));
    }
    rules
}

/// The rules for a physical plan, in their order.
pub(super) fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    // Our scans take their filters from the logical plan. These rules would only copy conditions
    // through projections, where they can double at each level.
    let pushdowns = [FilterPushdown::new(), FilterPushdown::new_post_optimization()];
    rules.retain(|rule| pushdowns.iter().all(|pushdown| pushdown.name() != rule.name()));
    let replacement = Arc::new(AnswersFromStatistics::default());
    rules
        .iter_mut()
        .filter(|rule| rule.name() == replacement.name())
        .for_each(|rule| *rule = replacement.clone());
    rules.push(Arc::new(SortBeforeMerge));
    rules
}

/// Sorts the input of a merge whose order is in doubt. DataFusion sorts each branch of a UNION
/// without the keys that are constant there, and then refuses its own plan.
#[derive(Debug)]
struct SortBeforeMerge;

impl PhysicalOptimizerRule for SortBeforeMerge {
    fn name(&self) -> &str {
        "sort_before_merge"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let sorted = plan.transform_up(|node| {
            let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>() else {
                return Ok(Transformed::no(node));
            };
            let keys = merge.expr().clone();
            let input = merge.input().clone();
            if input.equivalence_properties().ordering_satisfy(keys.clone())? {
                return Ok(Transformed::no(node));
            }
            let sort = SortExec::new(keys.clone(), input).with_preserve_partitioning(true);
            let merge =
                SortPreservingMergeExec::new(keys, Arc::new(sort)).with_fetch(merge.fetch());
            Ok(Transformed::yes(Arc::new(merge) as Arc<dyn ExecutionPlan>))
        })?;
        Ok(sorted.data)
    }
}

/// DataFusion's rule that answers COUNT, MIN and MAX of a whole table at once, except in a plan
/// with a FILTER. The rule looks past an aggregate that has one, and would give it the answer of
/// the aggregate below.
#[derive(Debug, Default)]
struct AnswersFromStatistics(AggregateStatistics);

impl PhysicalOptimizerRule for AnswersFromStatistics {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let has_filter = |node: &Arc<dyn ExecutionPlan>| {
            Ok(node
                .downcast_ref::<AggregateExec>()
                .is_some_and(|own| own.filter_expr().iter().any(Option::is_some)))
        };
        if plan.exists(has_filter)? { Ok(plan) } else { self.0.optimize(plan, config) }
    }
}

/// Finishes the rule that makes a join of a LATERAL subquery. That rule leaves a subquery alone if
/// its correlation was simplified away, and adds columns without telling the joins and windows
/// above.
#[derive(Debug)]
struct AfterLateral;

impl OptimizerRule for AfterLateral {
    fn name(&self) -> &str {
        "after_lateral"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        node: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !matches!(
            node,
            LogicalPlan::Join(_) | LogicalPlan::Window(_) | LogicalPlan::SubqueryAlias(_)
        ) {
            return Ok(Transformed::no(node));
        }
        let width = node.schema().fields().len();
        let plain = node.map_children(|input| match input {
            LogicalPlan::Subquery(lateral) if lateral.subquery.all_out_ref_exprs().is_empty() => {
                Ok(Transformed::yes(Arc::unwrap_or_clone(lateral.subquery)))
            }
            other => Ok(Transformed::no(other)),
        })?;
        let node = plain.data.recompute_schema()?;
        let has_changed = plain.transformed || node.schema().fields().len() != width;
        Ok(Transformed::new_transformed(node, has_changed))
    }
}

/// Moves filters towards the scans, unless `must_stay` holds them.
#[derive(Debug, Default)]
struct PushDownRule(PushDownFilter);

impl OptimizerRule for PushDownRule {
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
        let mut conditions = Vec::new();
        let mut input = &node;
        while let LogicalPlan::Filter(filter) = input {
            conditions.splice(..0, split_conjunction(&filter.predicate));
            input = &filter.input;
        }
        let (held, free): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| must_stay(condition, input));
        let Some(held) = conjunction(held.into_iter().cloned()) else {
            return self.0.rewrite(node, config);
        };
        // The optimiser comes to the lower filter next.
        let mut rows = input.clone();
        for condition in conjunction(free.into_iter().cloned()).into_iter().chain([held]) {
            rows = LogicalPlan::Filter(Filter::try_new(condition, Arc::new(rows))?);
        }
        Ok(Transformed::yes(rows))
    }
}

/// Whether moving `condition` below `input` would be wrong, or would do harm.
fn must_stay(condition: &Expr, input: &LogicalPlan) -> bool {
    // An aggregate with no keys gives its row even if a filter below it passes nothing.
    let is_on_groups = matches!(input, LogicalPlan::Aggregate(_)) && !condition.any_column_refs();
    // The rule renames the columns of a condition as it moves it, but not those in its subqueries.
    // And a column that has lost its table's name is ambiguous in the join that a subquery becomes.
    let needs_join = |part: &Expr| {
        Ok(match part {
            Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
            other => {
                matches!(other, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_))
            }
        })
    };
    // A subquery becomes a join only while its correlation is near its top.
    is_on_groups
        || condition.contains_outer()
        || condition.exists(needs_join).unwrap_or(true)
        || would_multiply(condition, input)
}

/// Whether moving `condition` below a projection would copy too much of that. A condition gets a
/// copy of a column's expression for each use of the column, so it can double at each level of a
/// query.
fn would_multiply(condition: &Expr, input: &LogicalPlan) -> bool {
    const MAX_COPIED_NODES: usize = 64;
    let LogicalPlan::Projection(projection) = input else { return false };
    let copied_nodes = condition.column_refs_counts().into_iter().filter_map(|(column, uses)| {
        let definition = &projection.expr[projection.schema.maybe_index_of_column(column)?];
        let mut operators = 0;
        let counted = definition.apply(|part| {
            operators += usize::from(!matches!(part, Expr::Alias(_) | Expr::Column(_)));
            Ok(TreeNodeRecursion::Continue)
        });
        counted.ok().map(|_| (uses - 1) * operators)
    });
    copied_nodes.sum::<usize>() > MAX_COPIED_NODES
}
