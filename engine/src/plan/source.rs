//! Compiling the tuples of a query: the joins of each block, and the operations between them.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use dbo_storage::{Column, Index, Table};

use super::conjuncts::Conjuncts;
use super::flatten::Block;
use super::joins::Scope;
use super::{Body, Joins, Planned, simplify_all};
use crate::expr::{Compiler, InputSet};
use crate::groupwise::recognise::MIN_SLICED_GROUPS;
use crate::groupwise::{Operation, SliceKey};
use crate::online::Grouping;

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
    Index(Arc<Index>, Arc<Column>),
    /// After one pass that partitions the rows by a hash of this key.
    Partitions(Grouping),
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
        simplifier: &ExprSimplifier,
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
            let mut operation = Operation::new(
                &keys?,
                &calls?,
                layer.is_aggregate,
                layer.output,
                &later?,
                compiler,
            )?;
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
        let table = body.inputs[key.input].table.clone();
        let fetch = match &key.index {
            Some((index, _)) if index.max_fan_out() <= 1 => Fetch::Rows,
            Some((index, column))
                if (key.groups >= MIN_SLICED_GROUPS || layers[0].operation.kept().is_none())
                    && layers[0].joins.filters[key.input].selectivity()
                        >= MIN_INDEXED_SELECTIVITY =>
            {
                Fetch::Index(index.clone(), column.clone())
            }
            _ => Fetch::Partitions(Grouping::new(
                &simplify_all(&key.exprs, simplifier)?,
                Vec::new(),
                compiler,
            )?),
        };
        Ok((Some(Groupwise { table, key, fetch, layers }), joins))
    }

    fn joins(
        &self,
        block: &Block,
        streamed: Option<usize>,
        earlier: InputSet,
        simplifier: &ExprSimplifier,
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
