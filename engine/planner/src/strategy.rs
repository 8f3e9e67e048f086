//! Choosing how one query runs: as an estimated aggregate or as exact rows, and on which source.
//!
//! Sampling the rows under a window or an inner GROUP BY would bias the answer. So such a nested
//! query never sees only some of its rows. If it is groupwise on the largest table, it becomes a
//! stage of GApply, which runs on whole groups. Otherwise it is materialised first.

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use dbo_executor::grouping::MAX_QUICK_GROUPS;
use dbo_executor::memory::MIN_OPERATOR_BYTES;
use dbo_executor::operator::expected_partitioned_joins;
use dbo_executor::plan::{
    GApplyKey, Pipeline, PlanError, Planned, RowOrder, Sink, Source, Stage, unsupported,
};
use dbo_sql::skylines::Skyline;

use crate::Planner;
use crate::aggregation::{aggregate_pipeline, keys_and_sets};
use crate::flatten::{Body, Top, describe};
use crate::gapply_key::{MIN_SLICED_GROUPS, cardinality, gapply_key, inestimable, nested_queries};
use crate::rows::row_pipeline;
use crate::source::SourceSpec;

/// A group with fewer tuples than this never has the sampling units that bounds need.
const MAX_TINY_GROUP_TUPLES: f64 = dbo_estimator::MIN_CONTRIBUTING_UNITS as f64;
/// If joins leave less of a table than this, reading all its groups whole would cost more than the
/// query.
const MIN_JOINED_SHARE: f64 = 0.1;
/// A limit of up to this share of the tuples is found sooner by an index than by a scan.
const MAX_INDEXED_SHARE: f64 = 0.05;
/// With fewer tuples than this, one sort is better than cutting them into ranges first.
const MIN_RANGED_TUPLES: f64 = 200_000.0;
/// About what a key or an aggregate of one group takes while windows are computed over it.
const WINDOWED_CELL_BYTES: f64 = 96.0;

impl Planner {
    /// Plans a query that has no subqueries left. `result` has the names of its columns.
    pub(crate) fn pipeline(&self, plan: &LogicalPlan, result: &DFSchema) -> Planned<Pipeline> {
        let Some((top, aggregate)) = Top::of_aggregate(plan) else {
            return self.rows(plan, result);
        };
        let (body, key) = self.flatten(&aggregate.input)?;
        let without_estimator = inestimable(aggregate);
        if (key.is_some() || without_estimator.is_some())
            && self.has_whole_groups(plan, top.base, false)?
        {
            return self.rows(plan, result);
        }
        if let Some(function) = without_estimator {
            return unsupported(format!("{function} has no estimator"));
        }
        if !top.windows.is_empty() && self.outgrows_memory(aggregate)? {
            // The windows of an aggregate hold all its groups, whereas those of a row query spill.
            return self.rows(plan, result);
        }
        let is_flat = key.is_none();
        let source = self.source(body, key, true)?;
        let estimated = source.if_ready(aggregate_pipeline(&source, top, aggregate, result)?)?;
        if is_flat && self.has_tiny_groups(plan, aggregate, &estimated)? {
            let exact = self.rows(plan, result)?;
            // Only an estimated query joins partition by partition, which beats a hash table on
            // disk.
            let mut half = self.budget.clone();
            half.memory_bytes /= 2;
            let fits = |stage: &Stage| expected_partitioned_joins(&stage.joins, &half).is_empty();
            if !matches!(&exact.source, Source::Groups(gapply) if !gapply.stages.iter().all(fits)) {
                return Ok(exact);
            }
        }
        Ok(estimated)
    }

    /// Plans a row query. It reads the rows in the order of the result where that pays.
    fn rows(&self, plan: &LogicalPlan, result: &DFSchema) -> Planned<Pipeline> {
        let top = Top::of_rows(plan)?;
        let flattened = || -> Planned<_> {
            let (mut body, key) = self.flatten(top.base)?;
            body.block.conditions.extend(body.resolve_all(&top.having)?);
            Ok((body, key))
        };
        let compile = |body, key| {
            let source = self.source(body, key, false)?;
            source.if_ready(row_pipeline(&source, &top, result)?)
        };
        let (body, key) = flattened()?;
        let plain = compile(body, key)?;
        let (Source::Table, Sink::Rows(output)) = (&plain.source, &plain.sink) else {
            return Ok(plain);
        };
        if output.sort.keys.is_empty() {
            return Ok(plain);
        }
        // Rows that are read in order need no sort at the end, and a limit then stops the reading.
        let (mut body, _) = flattened()?;
        body.sort(top.order_in(&body)?)?;
        let tuples =
            f64::from(plain.joins.streamed_table().rows()) * plain.joins.final_tuples_per_row();
        // A top-N reads the best zone first, and unlike a walk in load order it skips by the filter.
        let skips_zones =
            output.threshold_key.is_some() && !plain.joins.filters[plain.joins.streamed].is_empty();
        let is_worthwhile = |key: &GApplyKey| match (output.sort.candidates() as f64, &key.order) {
            (candidates, Some(RowOrder::Loaded(_))) if skips_zones && candidates < tuples => false,
            (candidates, Some(RowOrder::Index(_) | RowOrder::Loaded(_)))
                if top.fetch.is_some() && candidates < MAX_INDEXED_SHARE * tuples =>
            {
                true
            }
            (candidates, order) => {
                candidates >= tuples && (order.is_some() || tuples >= MIN_RANGED_TUPLES)
            }
        };
        let Some(key) = gapply_key(&body, self.uses_indexes, &self.session)?.filter(is_worthwhile)
        else {
            return Ok(plain);
        };
        compile(body, Some(key))
    }

    /// Flattens `plan`. Its nested queries become stages if they have a GApply key in common, and
    /// are materialised otherwise.
    fn flatten<'a>(&self, plan: &'a LogicalPlan) -> Planned<(Body<'a>, Option<GApplyKey>)> {
        self.check_interrupt()?;
        let nested = nested_queries(plan, &self.session)?;
        let body = Body::new(plan, &nested)?;
        let key = gapply_key(&body, self.uses_indexes, &self.session)?;
        if key.is_some() || nested.is_empty() {
            return Ok((body, key));
        }
        // A window over all rows can be materialised, and the stages above it then run on groups of
        // its result.
        let is_of_all_rows = |node: &&&LogicalPlan| {
            matches!(node, LogicalPlan::Window(window)
            if !window.window_expr.iter().any(has_partition_keys))
        };
        let grouped = nested.len() - nested.iter().rev().take_while(is_of_all_rows).count();
        // A skyline, one long vector or the outermost window can run on any rows, once those are
        // materialised.
        let takes_any_rows = |node: &&LogicalPlan| match node {
            LogicalPlan::Window(window) => Skyline::of(&window.window_expr[0]).is_some(),
            LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
            _ => false,
        };
        let to_any_rows = nested.iter().rposition(takes_any_rows).map(|position| position + 1);
        for stages in Some(grouped)
            .filter(|grouped| (1..nested.len()).contains(grouped))
            .into_iter()
            .chain(to_any_rows)
            .chain(matches!(nested[0], LogicalPlan::Window(_)).then_some(1))
        {
            let mut body = Body::new(plan, &nested[..stages])?;
            let pending = self.fill(&mut body)?;
            if let key @ Some(_) = gapply_key(&body, self.uses_indexes, &self.session)? {
                return if pending.is_empty() {
                    Ok((body, key))
                } else {
                    Err(PlanError::Needs(pending))
                };
            }
        }
        Ok((Body::new(plan, &[])?, None))
    }

    /// Whether slices can hold whole groups of `aggregate`, which is at the top of `plan`. With
    /// `needs_many`, there must also be enough groups to sample.
    fn has_whole_groups(
        &self,
        plan: &LogicalPlan,
        aggregate: &LogicalPlan,
        needs_many: bool,
    ) -> Planned<bool> {
        let Ok(top) = Top::of_rows(plan) else { return Ok(false) };
        let is_stage = nested_queries(top.base, &self.session)?
            .iter()
            .any(|nested| std::ptr::eq(*nested, aggregate));
        Ok(is_stage
            && self
                .flatten(top.base)?
                .1
                .is_some_and(|key| !needs_many || key.groups >= MIN_SLICED_GROUPS))
    }

    /// Whether the groups of `aggregate` are expected to be too many to hold at once.
    fn outgrows_memory(&self, aggregate: &Aggregate) -> Planned<bool> {
        let (keys, _) = keys_and_sets(&aggregate.group_expr)?;
        let keys: Vec<Expr> = keys.into_iter().cloned().collect();
        let groups = cardinality(&keys, &aggregate.input, &self.session)?.groups;
        let bytes = groups * aggregate.schema.fields().len() as f64 * WINDOWED_CELL_BYTES;
        Ok(bytes > self.budget.table_bytes().max(MIN_OPERATOR_BYTES) as f64)
    }

    /// Whether exact groups, as they are found, serve better than estimates that never get bounds.
    fn has_tiny_groups(
        &self,
        plan: &LogicalPlan,
        aggregate: &Aggregate,
        estimated: &Pipeline,
    ) -> Planned<bool> {
        let could_be_many =
            matches!(&estimated.sink, Sink::Aggregate(sink) if sink.grouping.could_be_many());
        let Some((top, _)) = Top::of_aggregate(plan).filter(|_| could_be_many) else {
            return Ok(false);
        };
        if !self.has_whole_groups(plan, top.base, true)? {
            return Ok(false);
        }
        let joins = &estimated.joins;
        let groups = cardinality(&aggregate.group_expr, &aggregate.input, &self.session)?;
        let key = self.flatten(Top::of_rows(plan)?.base)?.1;
        let joined_share = joins.final_tuples_per_row() / joins.tuples_per_row()[0];
        let is_cheap = key.is_some_and(|key| key.is_unique())
            || joins.steps.is_empty()
            || joined_share.min(joins.final_tuples_per_row()) >= MIN_JOINED_SHARE;
        Ok(is_cheap
            && groups.groups > MAX_QUICK_GROUPS as f64
            && groups.typical_rows * joins.final_tuples_per_row() < MAX_TINY_GROUP_TUPLES)
    }

    /// Gives `body` the tables of its materialised inputs, and gathers what its source is compiled
    /// from.
    pub(crate) fn source<'a>(
        &'a self,
        mut body: Body<'a>,
        key: Option<GApplyKey>,
        is_aggregated: bool,
    ) -> Planned<SourceSpec<'a>> {
        // If the only input is a subquery that DataFusion must run, the executor would merely read
        // its result. DataFusion then gets the entire query.
        let is_ours = |subquery: &LogicalPlan| match subquery {
            LogicalPlan::Union(_) => true,
            _ => {
                is_aggregated
                    && Top::of_aggregate(subquery).is_some_and(|(top, _)| top.windows.is_empty())
            }
        };
        if let ([_], [(_, subquery)]) = (&body.inputs[..], &body.materialised[..])
            && !is_ours(subquery)
        {
            return unsupported(format!("it has {}", describe(subquery)));
        }
        let pending = self.fill(&mut body)?;
        Ok(SourceSpec {
            body,
            key,
            state: &self.session,
            uses_indexes: self.uses_indexes,
            interrupt: self.handle.interrupt(self.deadline),
            is_aggregated,
            pending,
        })
    }
}

fn has_partition_keys(call: &Expr) -> bool {
    let call = call.clone().unalias_nested().data;
    matches!(call, Expr::WindowFunction(call) if !call.params.partition_by.is_empty())
}
