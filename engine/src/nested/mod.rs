//! Planning a whole statement, whatever is nested in it.
//!
//! Sampling the rows under a subquery, a window or an inner GROUP BY would bias the answer. So each
//! nested part is made one of three things, none of which ever sees only some of its rows:
//!
//! - An uncorrelated one is run first, exactly, and becomes a constant or a scratch table.
//! - A correlated one becomes a function of the outer row, which looks up that row's whole group.
//! - One that is [groupwise](crate::groupwise) on the largest table is run on slices of whole groups.

mod correlated;
mod draws;
mod partitions;
mod reduction;
mod rewrites;
mod subqueries;
mod tables;
mod unions;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Aggregate, LogicalPlan};
use dbo_common::error::Result;
use dbo_common::handle::Handle;
use dbo_common::options::Options;
use dbo_common::unplanned::{Planned, Unplanned, no_estimate};
use dbo_sql::ordered::udfs::VectorFunction;
use dbo_sql::skylines::Skyline;
use dbo_sql::tables::stored_table;
use dbo_storage::Table;

use self::correlated::Correlated;
use crate::budget::Budget;
use crate::exact::{Delivery, ExactRun};
use crate::grouping::MAX_QUICK_GROUPS;
use crate::online::{Conditions, Finding, OnlineRun, expected_partitioned_joins};
use crate::plan::recognise::{
    MIN_SLICED_GROUPS, cardinality, inestimable, nested_queries, slice_key,
};
use crate::plan::{Body, Layer, Plan, RowPlan, SliceKey, Source, Top, describe};
use crate::workers::Workers;

/// Smaller groups never have the units that bounds need.
const MAX_TINY_GROUP_TUPLES: f64 = dbo_estimator::MIN_CONTRIBUTING_UNITS as f64;
/// If joins leave less of a table than this, reading all its groups whole would cost more than the query.
const MIN_JOINED_SHARE: f64 = 0.1;
/// A limit of up to this share of the tuples is found sooner by an index than by a scan.
const MAX_INDEXED_SHARE: f64 = 0.05;
/// Fewer tuples are sorted at once.
const MIN_RANGED_TUPLES: f64 = 200_000.0;

/// How a statement runs on our own pipeline.
pub(crate) enum Online {
    Estimated(Box<Plan>),
    Found(Box<RowPlan>),
}

/// That of one statement.
pub(crate) struct Planner {
    state: Arc<SessionState>,
    budget: Budget,
    workers: Arc<Workers>,
    handle: Handle,
    uses_indexes: bool,
    made: Mutex<Made>,
}

#[derive(Default)]
struct Made {
    subqueries: Vec<Arc<Correlated>>,
    tables: Vec<(LogicalPlan, Arc<Table>)>,
    /// What the subqueries' hash tables take.
    bytes: usize,
    /// For EXPLAIN.
    lines: Vec<String>,
}

impl Planner {
    pub fn new(
        state: Arc<SessionState>,
        budget: Budget,
        workers: Arc<Workers>,
        handle: Handle,
        uses_indexes: bool,
    ) -> Arc<Self> {
        Arc::new(Self { state, budget, workers, handle, uses_indexes, made: Mutex::default() })
    }

    /// It runs the nested parts that must be whole.
    pub fn plan(self: &Arc<Self>, bound: &LogicalPlan) -> Planned<Online> {
        check_tables(bound)?;
        let plan = self.rewritten(self.without_subqueries(bound.clone())?)?;
        let Some((top, aggregate)) = Top::of_aggregate(&plan) else {
            return self.rows(&plan, bound).map(Online::Found);
        };
        let (body, key) = self.flatten(&aggregate.input)?;
        let without_estimator = inestimable(aggregate);
        if (key.is_some() || without_estimator.is_some())
            && self.has_whole_groups(&plan, top.base, false)?
        {
            return self.rows(&plan, bound).map(Online::Found);
        }
        if let Some(function) = without_estimator {
            return no_estimate(format!("{function} has no estimator"));
        }
        let is_flat = key.is_none();
        let estimated = Plan::new(&self.source(body, key, true)?, top, aggregate, bound.schema())?;
        if is_flat && self.has_tiny_groups(&plan, aggregate, &estimated)? {
            let (found, half) = (
                self.rows(&plan, bound)?,
                Budget { memory_bytes: self.budget.memory_bytes / 2, ..self.budget.clone() },
            );
            // Only an estimated query can take its joins to disk.
            let fits = |layer: &Layer| expected_partitioned_joins(&layer.joins, &half).is_empty();
            if found.groupwise.iter().flat_map(|groupwise| &groupwise.layers).all(fits) {
                return Ok(Online::Found(found));
            }
        }
        Ok(Online::Estimated(estimated.into()))
    }

    /// What the nested parts do, for EXPLAIN.
    pub fn explain(&self) -> Vec<String> {
        self.made().lines.clone()
    }

    /// For one of so many runs that share the memory.
    pub fn conditions(
        self: &Arc<Self>,
        options: Options,
        seed: u64,
        started: Instant,
        runs: usize,
    ) -> Conditions {
        let (planner, made) = (self.clone(), self.made());
        let subqueries: Vec<_> =
            made.subqueries.iter().map(|subquery| (subquery.clone(), subquery.lookups())).collect();
        Conditions {
            budget: Budget {
                memory_bytes: (self.budget.memory_bytes - made.bytes) / runs,
                ..self.budget.clone()
            },
            on_checkpoint: Box::new(move |done, left| {
                subqueries.iter().try_for_each(|(subquery, before)| {
                    subquery.make_whole_if_due(subquery.lookups() - before, left / done, &planner)
                })
            }),
            is_watched: true,
            options,
            seed,
            started,
        }
    }

    /// Hands `consume` the exact rows of `plan`, in batches that are not empty.
    pub fn for_each_batch(
        self: &Arc<Self>,
        plan: &LogicalPlan,
        mut consume: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut has_rows = false;
        let online = self.run_online(plan, &mut |batch| {
            has_rows |= batch.num_rows() > 0;
            if batch.num_rows() > 0 { consume(batch) } else { Ok(()) }
        });
        let plan = match online {
            Err(error) if has_rows || !error.is_for_exact_engine() => {
                return Err(error.into_error());
            }
            Err(Unplanned::NoEstimate(_)) => {
                self.workers.pool.install(|| self.with_aggregates_computed(plan))?
            }
            Err(_) => plan.clone(),
            Ok(()) => return Ok(()),
        };
        let mut run = ExactRun::start(
            plan,
            (*self.state).clone(),
            self.budget.clone(),
            self.workers.clone(),
            Delivery::Batches,
        )?;
        while let Some((batch, _)) = run.next(&self.handle)? {
            (batch.num_rows() > 0).then(|| consume(batch)).transpose()?;
        }
        Ok(())
    }

    fn run_online(
        self: &Arc<Self>,
        plan: &LogicalPlan,
        consume: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Planned<()> {
        let (pool, handle, interrupt) =
            (&self.workers.pool, &self.handle, self.handle.interrupt(None));
        let online = pool.install(|| self.plan(plan))?;
        let conditions = Conditions {
            is_watched: false,
            ..self.conditions(Options::default(), 0, Instant::now(), 1)
        };
        let last = match online {
            Online::Found(plan) if Finding::can_stream(&plan) => {
                let mut finding = pool.install(|| Finding::new(*plan, conditions, interrupt))?;
                while let Some(batches) = pool.install(|| finding.next_batches(handle))? {
                    batches.into_iter().try_for_each(&mut *consume)?;
                }
                return Ok(());
            }
            Online::Found(plan) => {
                pool.install(|| Finding::new(*plan, conditions, interrupt)?.advance(handle, true))?
            }
            Online::Estimated(plan) => pool
                .install(|| OnlineRun::new(*plan, conditions, interrupt)?.advance(handle, true))?,
        };
        // Only a cancellation stops it early.
        interrupt.check()?;
        Ok(consume(last.rows)?)
    }

    fn made(&self) -> MutexGuard<'_, Made> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn rows(self: &Arc<Self>, plan: &LogicalPlan, bound: &LogicalPlan) -> Planned<Box<RowPlan>> {
        let top = Top::of_rows(plan)?;
        let flattened = || -> Planned<_> {
            let (mut body, key) = self.flatten(top.base)?;
            body.block.conditions.extend(body.resolve_all(&top.having)?);
            Ok((body, key))
        };
        let (body, key) = flattened()?;
        let plain = RowPlan::new(&self.source(body, key, false)?, &top, bound.schema())?;
        if plain.groupwise.is_some() || plain.order.is_empty() {
            return Ok(plain.into());
        }
        // Rows that are read in order need no sort at the end, and a limit then stops the reading.
        let (mut body, _) = flattened()?;
        body.sort(top.order_in(&body)?)?;
        let tuples = f64::from(plain.inputs.list[plain.joins.streamed].table.rows())
            * plain.joins.final_tuples_per_row();
        let is_worthwhile = |key: &SliceKey| match (plain.leaders() as f64, &key.index) {
            (leaders, Some(_)) if top.fetch.is_some() && leaders < MAX_INDEXED_SHARE * tuples => {
                true
            }
            (leaders, index) => {
                leaders >= tuples && (index.is_some() || tuples >= MIN_RANGED_TUPLES)
            }
        };
        let Some(key) = slice_key(&body, self.uses_indexes, &self.state)?.filter(is_worthwhile)
        else {
            return Ok(plain.into());
        };
        Ok(RowPlan::new(&self.source(body, Some(key), false)?, &top, bound.schema())?.into())
    }

    /// With layers if they have a key in common, and otherwise with every nested query whole.
    fn flatten<'a>(
        self: &Arc<Self>,
        plan: &'a LogicalPlan,
    ) -> Planned<(Body<'a>, Option<SliceKey>)> {
        let nested = nested_queries(plan, &self.state)?;
        let body = Body::new(plan, &nested)?;
        let key = slice_key(&body, self.uses_indexes, &self.state)?;
        if key.is_some() || nested.is_empty() {
            return Ok((body, key));
        }
        // Groups can be taken from what one long vector gives, once that is whole.
        let is_of_all_rows = |node: &&&LogicalPlan| {
            matches!(node, LogicalPlan::Window(window) if window.window_expr.iter().all(|call| VectorFunction::of(call).is_some()))
                && body.layers[0].keys.is_empty()
        };
        let grouped = nested.len() - nested.iter().rev().take_while(is_of_all_rows).count();
        // A skyline can be taken from any rows, once they are whole.
        let is_skyline = |node: &&LogicalPlan| matches!(node, LogicalPlan::Window(window) if Skyline::of(&window.window_expr[0]).is_some());
        let to_skyline = nested.iter().rposition(is_skyline).map(|place| place + 1);
        for layers in Some(grouped)
            .filter(|grouped| (1..nested.len()).contains(grouped))
            .into_iter()
            .chain(to_skyline)
        {
            let mut body = Body::new(plan, &nested[..layers])?;
            self.fill(&mut body)?;
            if let key @ Some(_) = slice_key(&body, self.uses_indexes, &self.state)? {
                return Ok((body, key));
            }
        }
        Ok((Body::new(plan, &[])?, None))
    }

    /// Whether slices can hold whole groups of `aggregate`, which is at the top of `plan`.
    fn has_whole_groups(
        self: &Arc<Self>,
        plan: &LogicalPlan,
        aggregate: &LogicalPlan,
        needs_many: bool,
    ) -> Planned<bool> {
        let Ok(top) = Top::of_rows(plan) else { return Ok(false) };
        let is_layer = nested_queries(top.base, &self.state)?
            .iter()
            .any(|nested| std::ptr::eq(*nested, aggregate));
        Ok(is_layer
            && self
                .flatten(top.base)?
                .1
                .is_some_and(|key| !needs_many || key.groups >= MIN_SLICED_GROUPS))
    }

    /// Whether exact groups, as they are found, serve better than estimates that never get bounds.
    fn has_tiny_groups(
        self: &Arc<Self>,
        plan: &LogicalPlan,
        aggregate: &Aggregate,
        estimated: &Plan,
    ) -> Planned<bool> {
        let Some((top, _)) = Top::of_aggregate(plan).filter(|_| estimated.grouping.could_be_many())
        else {
            return Ok(false);
        };
        if !self.has_whole_groups(plan, top.base, true)? {
            return Ok(false);
        }
        let (joins, groups) =
            (&estimated.joins, cardinality(&aggregate.group_expr, &aggregate.input, &self.state)?);
        let key = self.flatten(Top::of_rows(plan)?.base)?.1;
        let joined_share = joins.final_tuples_per_row() / joins.tuples_per_row()[0];
        let is_cheap = key.is_some_and(|key| key.is_unique())
            || joins.steps.is_empty()
            || joined_share.min(joins.final_tuples_per_row()) >= MIN_JOINED_SHARE;
        Ok(is_cheap
            && groups.groups > MAX_QUICK_GROUPS as f64
            && groups.typical_rows * joins.final_tuples_per_row() < MAX_TINY_GROUP_TUPLES)
    }

    fn source<'a>(
        self: &'a Arc<Self>,
        mut body: Body<'a>,
        key: Option<SliceKey>,
        is_aggregated: bool,
    ) -> Planned<Source<'a>> {
        // Nothing would be left for us but to read what the exact engine has written.
        if let ([_], [(_, whole)]) = (&body.inputs[..], &body.wholes[..])
            && !(is_aggregated
                && (matches!(whole, LogicalPlan::Union(_))
                    || Top::of_aggregate(whole).is_some_and(|(top, _)| top.windows.is_empty())))
        {
            return no_estimate(format!("it has {}", describe(whole)));
        }
        self.fill(&mut body)?;
        Ok(Source { body, key, state: &self.state, uses_indexes: self.uses_indexes })
    }
}

fn check_tables(plan: &LogicalPlan) -> Planned<()> {
    let (mut has_table, mut other) = (false, None);
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan) if stored_table(scan).is_some() => has_table = true,
            LogicalPlan::TableScan(scan) => other = Some(scan.table_name.clone()),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    match other {
        Some(name) => no_estimate(format!("{name} is not a stored table")),
        None if has_table => Ok(()),
        None => Err(Unplanned::NoEstimate("it reads no table".into())),
    }
}
