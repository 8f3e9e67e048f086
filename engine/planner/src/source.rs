//! Compiling the tuples of a query: the joins of each block, and the operations between them.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_executor::expr::{Compiler, InputSet, Inputs, Values};
use dbo_executor::grouping::Grouping;
use dbo_executor::operator::gapply::{Operation, StageKind, is_rowid, within};
use dbo_executor::plan::{
    Dependency, Fetch, GApply, GApplyKey, Joins, Pipeline, PlanError, Planned, RowOrder, Sink,
    Source, Stage,
};
use dbo_sql::dialect::Simplifier;

use crate::flatten::{Block, Body, simplify_all};
use crate::gapply_key::{MIN_SLICED_GROUPS, row_order};
use crate::joins::conjuncts::Conjuncts;
use crate::joins::{Scope, order_joins};

/// If a filter passes a smaller share of the rows, scanning for them costs less than fetching all
/// rows by the index.
const MIN_INDEXED_SELECTIVITY: f64 = 0.1;

/// What the source and the joins of a pipeline are compiled from.
pub(crate) struct SourceSpec<'a> {
    pub body: Body<'a>,
    /// The key of the groups. It is present exactly when the body has stages.
    pub key: Option<GApplyKey>,
    pub state: &'a SessionState,
    pub uses_indexes: bool,
    pub interrupt: Interrupt<'a>,
    /// Whether the sink is an aggregate, which is estimated from a sample of the source.
    pub is_aggregated: bool,
    /// The subqueries that have not been materialised yet. Empty tables stand for them in the body.
    pub pending: Vec<Dependency>,
}

impl SourceSpec<'_> {
    /// Returns `compiled`, or asks for the pending subqueries if there are any. What was compiled
    /// on their empty tables only shows that the executor can run the query, and must be compiled
    /// again.
    pub fn if_ready<T>(&self, compiled: T) -> Planned<T> {
        self.interrupt.check()?;
        if self.pending.is_empty() {
            Ok(compiled)
        } else {
            Err(PlanError::Needs(self.pending.clone()))
        }
    }

    /// Compiles the GApply stages, if there are any, and the joins of the last block. `result_keys`
    /// are the keys by which the sink will aggregate the tuples.
    pub fn compile(
        &self,
        result_keys: &[Expr],
        simplifier: &Simplifier,
        compiler: &mut Compiler,
    ) -> Planned<(Option<GApply>, Joins)> {
        let body = &self.body;
        let has_parameters = body.stages.is_empty() && body.inputs[0].is_computed;
        let mut streamed = self.key.as_ref().map(|key| key.input).or(has_parameters.then_some(0));
        let mut stages = Vec::new();
        let mut earlier = 0;
        for (number, stage) in body.stages.iter().enumerate() {
            let joins = self.joins(&stage.block, streamed, earlier, simplifier, compiler)?;
            let next = body.stages.get(number + 1).map_or(&body.block, |next| &next.block);
            let [keys, calls, later] = [&stage.keys, &stage.calls, &next.conditions]
                .map(|exprs| simplify_all(exprs, simplifier));
            let order = stage
                .order
                .iter()
                .map(|(key, options)| Ok((simplifier.simplify(key.clone())?, *options)))
                .collect::<Planned<_>>()?;
            let mut operation = Operation::new(
                stage.kind,
                &keys?,
                &calls?,
                &order,
                stage.output,
                &later?,
                compiler,
            )?;
            // A window leaves its tuples in its order, and a filter keeps that.
            let before = number
                .checked_sub(1)
                .map(|before| &body.stages[before])
                .filter(|before| before.kind == StageKind::Window && joins.steps.is_empty());
            if before.is_some_and(|before| {
                before.keys.iter().all(|key| stage.keys.contains(key))
                    && within(&before.order, &stage.keys)
                        .starts_with(&within(&stage.order, &stage.keys))
            }) {
                operation.skip_sort();
            }
            let mut before = body.stages.iter().zip(&stages);
            operation.grouped_as = before
                .find(|(other, compiled): &(_, &Stage)| {
                    other.keys == stage.keys && compiled.operation.has_row_per_group()
                })
                .map(|(other, _)| other.output);
            let is_fixed =
                |key: &Expr| self.key.as_ref().is_some_and(|own| own.settles(key, compiler.inputs));
            let max_tuples = operation.max_tuples().and_then(|most| match &stage.keys {
                keys if keys.iter().all(is_fixed) => Some(most),
                // A limit above 1 also signals that one group may contribute to several cells.
                keys => keys
                    .iter()
                    .all(|key| is_fixed(key) || result_keys.contains(key))
                    .then_some(most.max(2.0)),
            });
            stages.push(Stage { joins, operation, max_tuples });
            streamed = Some(stage.output);
            earlier |= stage.block.inputs;
        }
        let joins = self.joins(&body.block, streamed, earlier, simplifier, compiler)?;
        let Some(mut key) = self.key.clone() else { return Ok((None, joins)) };
        if key.is_ordered && !stages.iter().all(|stage| stage.operation.can_stream()) {
            key = GApplyKey::of_all_rows(key.input);
        }
        let fetch = self.fetch(&key, &mut stages[0], simplifier, compiler)?;
        let exprs = body.stages.iter().flat_map(|stage| {
            stage.keys.iter().chain(&stage.calls).chain(stage.order.iter().map(|(key, _)| key))
        });
        let row_bytes = compiler.inputs.row_bytes(&compiler.inputs.columns_of(exprs))?;
        let table = body.inputs[key.input].table.clone();
        Ok((Some(GApply { table, key, fetch, stages, row_bytes }), joins))
    }

    /// Chooses how the rows of each group are fetched. If they will arrive in order, it has the
    /// `first` stage skip its sort.
    fn fetch(
        &self,
        key: &GApplyKey,
        first: &mut Stage,
        simplifier: &Simplifier,
        compiler: &mut Compiler,
    ) -> Planned<Fetch> {
        let inputs = compiler.inputs;
        let exprs = simplify_all(&key.exprs, simplifier)?;
        let is_dense = first.joins.filters[key.input].selectivity() >= MIN_INDEXED_SELECTIVITY;
        let order = within(&self.body.stages[0].order, &self.body.stages[0].keys);
        let needs_all_rows = first.operation.top_n().is_none();
        // An index lists the rows of one segment by key, and then in load order.
        let is_listed = |(key, options): &(Expr, SortOptions), rest: &[(Expr, SortOptions)]| {
            !options.descending
                && inputs.used_by(key) == 1 << first.joins.streamed
                && rest.iter().all(|(key, options)| !options.descending && is_rowid(key, inputs))
        };
        let is_plain = is_dense && first.joins.steps.is_empty();
        let listing = match order
            .split_first()
            .filter(|(key, rest)| is_plain && needs_all_rows && is_listed(key, rest))
        {
            Some(((key, _), _)) => {
                row_order(key, self.uses_indexes, compiler)?.filter(RowOrder::is_exact)
            }
            None => None,
        };
        // Ranges of a key are unlike one another, so they serve only a query that reads them all.
        let mut by_ranges = key.order.clone();
        if !key.is_ordered
            && !self.is_aggregated
            && key.index.is_none()
            && key.groups >= MIN_SLICED_GROUPS
        {
            for expr in &exprs {
                by_ranges = by_ranges.or(row_order(expr, self.uses_indexes, compiler)?);
            }
        }
        let fetch = match key.index.clone() {
            _ if is_dense && let Some(ranges) = by_ranges => Fetch::InOrder {
                order: ranges,
                is_descending: key.is_ordered && order[0].1.descending,
            },
            _ if key.is_ordered => Fetch::Ranges(
                exprs
                    .iter()
                    .zip(&order)
                    .map(|(key, (_, options))| Ok((Values::for_sorting(key, compiler)?, *options)))
                    .collect::<Planned<_>>()?,
            ),
            _ if key.is_unique() => Fetch::Rows,
            Some(index) if is_dense && (needs_all_rows || key.groups >= MIN_SLICED_GROUPS) => {
                Fetch::Index(index)
            }
            _ => Fetch::Partitions(Grouping::new(&exprs, Vec::new(), compiler)?, listing.clone()),
        };
        let keeps_listing = match fetch {
            Fetch::InOrder { .. } => key.is_ordered,
            Fetch::Partitions(..) => true,
            _ => false,
        };
        if listing.is_some() && keeps_listing {
            first.operation.skip_sort();
        }
        Ok(fetch)
    }

    /// Orders the joins of one `block`. Its streamed tuples already have rows of the `earlier`
    /// inputs.
    fn joins(
        &self,
        block: &Block,
        streamed: Option<usize>,
        earlier: InputSet,
        simplifier: &Simplifier,
        compiler: &mut Compiler,
    ) -> Planned<Joins> {
        let outer = self.body.outer_conditions.iter().enumerate();
        let outer = outer.map(|(input, exprs)| {
            simplify_all(if block.inputs & 1 << input == 0 { &[] } else { exprs }, simplifier)
        });
        let conjuncts = Conjuncts::new(
            simplify_all(&block.conditions, simplifier)?,
            outer.collect::<Result<_, _>>()?,
            compiler,
        )?;
        order_joins(
            conjuncts,
            Scope { streamed, own: block.inputs, earlier },
            self.uses_indexes,
            compiler,
        )
    }
}

/// Puts a pipeline together. Its sink reads these `sink_columns`.
pub(crate) fn pipeline(
    inputs: Arc<Inputs>,
    gapply: Option<GApply>,
    joins: Joins,
    sink: Sink,
    sink_columns: Vec<(usize, usize)>,
) -> Result<Pipeline> {
    let source = gapply.map_or(Source::Table, |gapply| Source::Groups(gapply.into()));
    Ok(Pipeline {
        row_bytes: inputs.row_bytes(&sink_columns)?,
        inputs,
        source,
        joins,
        sink,
        sink_columns,
    })
}
