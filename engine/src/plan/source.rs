//! Compiling the tuples of a query: the joins of each block, and the operations between them.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use dbo_common::unplanned::{Planned, no_estimate};
use dbo_sql::dialect::Simplifier;
use dbo_storage::Table;

use super::conjuncts::Conjuncts;
use super::flatten::Block;
use super::joins::Scope;
use super::recognise::{Indexed, MIN_SLICED_GROUPS, index_on};
use super::{Body, Joins, SliceKey, simplify_all};
use crate::expr::{Compiler, InputSet, Values};
use crate::grouping::Grouping;
use crate::groupwise::{LayerKind, Operation, is_rowid, within};

/// With a filter that passes less, a scan for its rows costs less than fetching all by the index.
const MIN_INDEXED_SELECTIVITY: f64 = 0.1;

/// A body whose inputs all have their rows.
pub(crate) struct Source<'a> {
    pub body: Body<'a>,
    /// There is one just if the body has layers.
    pub key: Option<SliceKey>,
    pub state: &'a SessionState,
    pub uses_indexes: bool,
}

/// A nested query that runs on whole groups of one table's rows.
pub(crate) struct Groupwise {
    pub table: Arc<Table>,
    pub key: SliceKey,
    pub fetch: Fetch,
    pub layers: Vec<Layer>,
}

/// How the rows of a group are found.
pub(crate) enum Fetch {
    /// Each row is a group.
    Rows,
    Index(Indexed),
    /// After one pass that partitions the rows by a hash of this key, and takes them in the order of any index.
    Partitions(Grouping, Option<Indexed>),
    /// For one long vector: ranges of an index, from its end if the order descends.
    IndexOrder(Indexed, bool),
    /// For one long vector: after one pass that partitions the rows by ranges of these keys.
    Ranges(Vec<(Values, SortOptions)>),
}

pub(crate) struct Layer {
    pub joins: Joins,
    pub operation: Operation,
    /// The most tuples that one group can give any one cell after it, if the operation limits them.
    pub max_tuples: Option<f64>,
}

impl Source<'_> {
    /// `result_keys` are those by which the tuples will be aggregated.
    pub fn compile(
        &self,
        result_keys: &[Expr],
        simplifier: &Simplifier,
        compiler: &mut Compiler,
    ) -> Planned<(Option<Groupwise>, Joins)> {
        let body = &self.body;
        let has_parameters = body.layers.is_empty() && body.inputs[0].is_computed;
        let mut streamed = self.key.as_ref().map(|key| key.input).or(has_parameters.then_some(0));
        let (mut layers, mut earlier) = (Vec::new(), 0);
        for (number, layer) in body.layers.iter().enumerate() {
            let joins = self.joins(&layer.block, streamed, earlier, simplifier, compiler)?;
            let next = body.layers.get(number + 1).map_or(&body.block, |next| &next.block);
            let [keys, calls, later] = [&layer.keys, &layer.calls, &next.conditions]
                .map(|exprs| simplify_all(exprs, simplifier));
            let order = layer
                .order
                .iter()
                .map(|(key, options)| Ok((simplifier.simplify(key.clone())?, *options)))
                .collect::<Planned<_>>()?;
            let mut operation = Operation::new(
                layer.kind,
                &keys?,
                &calls?,
                &order,
                layer.output,
                &later?,
                compiler,
            )?;
            if self.key.as_ref().is_some_and(|key| key.is_ordered) && !operation.is_causal() {
                return no_estimate("a function needs all rows at once");
            }
            // A window leaves its tuples in its order, and a filter keeps that.
            let before = number
                .checked_sub(1)
                .map(|before| &body.layers[before])
                .filter(|before| before.kind == LayerKind::Window && joins.steps.is_empty());
            if before.is_some_and(|before| {
                before.keys.iter().all(|key| layer.keys.contains(key))
                    && within(&before.order, &layer.keys)
                        .starts_with(&within(&layer.order, &layer.keys))
            }) {
                operation.skip_sort();
            }
            let mut before = body.layers.iter().zip(&layers);
            operation.grouped_as = before
                .find(|(other, compiled): &(_, &Layer)| {
                    other.keys == layer.keys && compiled.operation.has_row_per_group()
                })
                .map(|(other, _)| other.output);
            let is_fixed =
                |key: &Expr| self.key.as_ref().is_some_and(|own| own.settles(key, compiler.inputs));
            let max_tuples = operation.max_tuples().and_then(|most| match &layer.keys {
                keys if keys.iter().all(is_fixed) => Some(most),
                // More than 1 also says that a group may be in several cells.
                keys => keys
                    .iter()
                    .all(|key| is_fixed(key) || result_keys.contains(key))
                    .then_some(most.max(2.0)),
            });
            layers.push(Layer { joins, operation, max_tuples });
            (streamed, earlier) = (Some(layer.output), earlier | layer.block.inputs);
        }
        let joins = self.joins(&body.block, streamed, earlier, simplifier, compiler)?;
        let Some(key) = self.key.clone() else { return Ok((None, joins)) };
        let fetch = self.fetch(&key, &mut layers[0], simplifier, compiler)?;
        Ok((
            Some(Groupwise { table: body.inputs[key.input].table.clone(), key, fetch, layers }),
            joins,
        ))
    }

    /// It tells the `first` layer if its groups will come in order.
    fn fetch(
        &self,
        key: &SliceKey,
        first: &mut Layer,
        simplifier: &Simplifier,
        compiler: &mut Compiler,
    ) -> Planned<Fetch> {
        let (inputs, exprs) = (compiler.inputs, simplify_all(&key.exprs, simplifier)?);
        let is_dense = first.joins.filters[key.input].selectivity() >= MIN_INDEXED_SELECTIVITY;
        let (order, is_all) = (
            within(&self.body.layers[0].order, &self.body.layers[0].keys),
            first.operation.leaders().is_none(),
        );
        // An index lists the rows of one segment by key, and then in load order.
        let is_listed = |(key, options): &(Expr, SortOptions), rest: &[(Expr, SortOptions)]| {
            !options.descending
                && inputs.used_by(key) == 1 << first.joins.streamed
                && rest.iter().all(|(key, options)| !options.descending && is_rowid(key, inputs))
        };
        let is_plain = is_dense
            && self.uses_indexes
            && first.joins.steps.is_empty()
            && inputs.list[key.input].table.segments().len() == 1;
        let listing = match order
            .split_first()
            .filter(|(key, rest)| is_plain && is_all && is_listed(key, rest))
        {
            Some(((key, _), _)) => index_on(key, inputs)?,
            None => None,
        };
        let fetch = match key.index.clone() {
            Some(index) if key.is_ordered && is_dense => {
                Fetch::IndexOrder(index, order[0].1.descending)
            }
            _ if key.is_ordered => Fetch::Ranges(
                exprs
                    .iter()
                    .zip(&order)
                    .map(|(key, (_, options))| Ok((Values::for_sorting(key, compiler)?, *options)))
                    .collect::<Planned<_>>()?,
            ),
            _ if key.is_unique() => Fetch::Rows,
            Some(index) if is_dense && (is_all || key.groups >= MIN_SLICED_GROUPS) => {
                Fetch::Index(index)
            }
            _ => Fetch::Partitions(Grouping::new(&exprs, Vec::new(), compiler)?, listing.clone()),
        };
        if listing.is_some() && matches!(fetch, Fetch::IndexOrder(..) | Fetch::Partitions(..)) {
            first.operation.skip_sort();
        }
        Ok(fetch)
    }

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
        Joins::new(
            conjuncts,
            Scope { streamed, own: block.inputs, earlier },
            self.uses_indexes,
            compiler,
        )
    }
}
