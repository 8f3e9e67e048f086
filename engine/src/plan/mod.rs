//! Deciding whether a bound statement can be estimated, and how.
//!
//! Subqueries are gone by now; see [`crate::nested`]. DataFusion's optimiser is not used here. It chooses no
//! join order, and all that an estimable query needs of it is to bring every expression down to the stored columns.

mod bands;
mod cardinality;
mod conjuncts;
mod explain;
mod flatten;
mod joins;
mod outer_joins;
mod outputs;
mod possible;
mod ranges;
pub(crate) mod recognise;
mod rows;
mod sets;
mod sieves;
mod source;
pub(crate) mod statistics;
mod streamed;
mod substitute;
mod top;
mod totals;
mod union;
pub(crate) mod windows;

use std::sync::Arc;

pub(crate) use bands::Band;
pub(crate) use cardinality::Cardinality;
pub(crate) use conjuncts::{equals_of, join_columns};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::execution::SessionState;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{self, Expr};
use dbo_common::error::Error;
use dbo_common::unplanned::Planned;
use dbo_sql::dialect::Simplifier;
use dbo_storage::Table;
pub(crate) use flatten::{Body, FlatLayer, describe, inputs_in_block, table_for};
pub(crate) use joins::{JoinKey, JoinStep, Joins, MIN_SAMPLED_ROWS, lookup_cost};
pub(crate) use outputs::{Certainty, Outputs};
pub(crate) use possible::{PossibleGroups, sort_bytes};
pub(crate) use ranges::aggregated_range;
pub(crate) use recognise::SliceKey;
pub(crate) use rows::RowPlan;
pub(crate) use source::{Fetch, Groupwise, Layer, Source};
pub(crate) use substitute::parameter;
pub(crate) use top::Top;
pub(crate) use totals::{Addend, Aggregate, Factor, Pick, Totals};
pub(crate) use union::Union;

use self::possible::Lister;
use self::ranges::{Origins, Ranges};
use crate::expr::{Compiler, Inputs};
use crate::grouping::Grouping;

/// An aggregate over a select-project-join, compiled.
pub(crate) struct Plan {
    pub inputs: Inputs,
    /// What makes the tuples that `joins` start from, unless those are a table's rows.
    pub groupwise: Option<Groupwise>,
    pub joins: Joins,
    /// The input of which a sample is read.
    pub sampled: usize,
    pub grouping: Grouping,
    pub totals: Totals,
    pub outputs: Outputs,
    /// Present if the outputs depend on which groups there are, and those can be listed.
    pub possible_groups: Option<PossibleGroups>,
    keys: Vec<Expr>,
    origins: Origins,
    properties: ExecutionProps,
}

impl Plan {
    pub fn new(
        source: &Source,
        top: Top,
        aggregate: &logical_expr::Aggregate,
        result: &DFSchema,
    ) -> Planned<Self> {
        let (body, inputs) = (&source.body, Inputs::new(source.body.inputs.clone())?);
        let simplifier = simplifier(&inputs.schema, source.state);
        let mut compiler = Compiler::new(&inputs, source.state.execution_props());

        let (keys, sets) = sets::keys_and_sets(&aggregate.group_expr)?;
        let keys = body.resolve_all(keys)?;
        let (groupwise, joins) = source.compile(&keys, &simplifier, &mut compiler)?;
        let keys = simplify_all(&keys, &simplifier)?;
        let grouping = Grouping::new(&keys, sets.clone(), &mut compiler)?;
        let sampled = groupwise
            .as_ref()
            .map_or(joins.streamed, |groupwise| groupwise.layers[0].joins.streamed);
        let mut totals =
            Totals::new(&body.resolve_all(&aggregate.aggr_expr)?, &simplifier, &mut compiler)?;
        let outputs = Outputs::new(top, result, &totals.aggregates, source.state)?;

        let layers =
            body.layers.iter().zip(groupwise.iter().flat_map(|groupwise| &groupwise.layers));
        let origins = Origins::new(layers, &joins, &inputs, &simplifier)?;
        let mut ranges = Ranges::new(&origins, &[], &mut compiler);
        totals.derive_ranges(&mut ranges, sampled);
        totals.derive_limits(&mut ranges, sampled);
        let possible_groups = (outputs.is_cut() || !outputs.windows.is_empty())
            .then(|| {
                Lister { ranges, joins: &joins, sampled }.list(&keys, &sets, &outputs.group_schema)
            })
            .flatten();
        let properties = source.state.execution_props().clone();
        Ok(Self {
            groupwise,
            joins,
            sampled,
            grouping,
            totals,
            outputs,
            possible_groups,
            keys,
            origins,
            properties,
            inputs,
        })
    }

    /// Derives the ranges of the totals again, now that the most tuples of a group in each layer are known.
    pub fn limit_groups(&mut self, group_tuples: &[f64]) {
        let mut compiler = Compiler::new(&self.inputs, &self.properties);
        let mut ranges = Ranges::new(&self.origins, group_tuples, &mut compiler);
        self.totals.derive_ranges(&mut ranges, self.sampled);
    }

    pub fn streamed_table(&self) -> &Arc<Table> {
        &self.inputs.list[self.sampled].table
    }

    pub fn is_groupwise(&self) -> bool {
        self.sampled != self.joins.streamed
    }

    /// Whether lucky tuples can be sought while the inputs of these joins are not whole. An outer
    /// join must know every row to know that none matches.
    pub fn can_search(&self, joins: &[usize]) -> bool {
        joins.len() < joins::MAX_SAMPLED_INPUTS
            && joins.iter().all(|&join| !self.joins.steps[join].is_optional)
    }
}

pub(crate) fn simplify_all(exprs: &[Expr], simplifier: &Simplifier) -> Result<Vec<Expr>, Error> {
    exprs.iter().map(|expr| Ok(simplifier.simplify(expr.clone())?)).collect()
}

pub(crate) fn simplifier(schema: &DFSchemaRef, state: &SessionState) -> Simplifier {
    let context = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    Simplifier::new(context.build())
}
