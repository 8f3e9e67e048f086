//! Deciding whether a bound statement can be estimated, and how.
//!
//! DataFusion's optimiser is not used here. It chooses no join order, and all that an estimable
//! query needs of it is to bring every expression down to the stored columns.

mod conjuncts;
mod explain;
mod flatten;
mod joins;
mod outer_joins;
mod outputs;
mod ranges;
mod sets;
mod sieves;
pub(crate) mod statistics;
mod totals;
mod union;
pub(crate) mod windows;

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use dbo_storage::Table;

pub(crate) use flatten::obstacle;
pub(crate) use joins::{JoinKey, JoinStep, Joins};
pub(crate) use outputs::{Certainty, Outputs};
pub(crate) use totals::{Addend, Aggregate, Factor, Pick, Totals};
pub(crate) use union::Union;

use crate::error::Error;
use crate::expr::{Compiler, Inputs};
use crate::online::Grouping;

/// An aggregate over a select-project-join, compiled.
pub(crate) struct Plan {
    pub inputs: Inputs,
    pub joins: Joins,
    pub grouping: Grouping,
    pub totals: Totals,
    pub outputs: Outputs,
    keys: Vec<Expr>,
}

/// Why there is no [`Plan`].
pub(crate) enum Unplanned {
    /// The statement is sound. The text completes "There is no estimate, because ...".
    NoEstimate(String),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Unplanned {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

type Planned<T> = Result<T, Unplanned>;

fn no_estimate<T>(reason: impl ToString) -> Planned<T> {
    Err(Unplanned::NoEstimate(reason.to_string()))
}

impl Plan {
    pub fn new(bound: &LogicalPlan, state: &SessionState, uses_indexes: bool) -> Planned<Self> {
        let top = flatten::top(bound)?;
        let mut body = flatten::body(top.aggregate)?;
        outer_joins::make_inner_where_possible(&mut body);
        let inputs = Inputs::new(std::mem::take(&mut body.inputs))?;
        let simplifier = simplifier(&inputs.schema, state);
        let simplify = |exprs: Vec<Expr>| {
            exprs.into_iter().map(|expr| simplifier.simplify(expr)).collect::<Result<Vec<_>, _>>()
        };
        let mut compiler = Compiler::new(&inputs, state.execution_props());

        let keys = simplify(body.keys)?;
        let grouping = Grouping::new(&keys, body.sets, &mut compiler)?;
        let outer_conditions =
            body.outer_conditions.into_iter().map(simplify).collect::<Result<Vec<_>, _>>()?;
        let conjuncts =
            conjuncts::Conjuncts::new(simplify(body.conditions)?, outer_conditions, &mut compiler)?;
        let joins = Joins::new(conjuncts, uses_indexes, &mut compiler)?;
        let totals = Totals::new(&body.aggregates, joins.streamed, &simplifier, &mut compiler)?;
        let outputs = Outputs::new(top, bound.schema(), &totals.aggregates, state)?;
        Ok(Self { joins, grouping, totals, outputs, keys, inputs })
    }

    pub fn streamed_table(&self) -> &Arc<Table> {
        &self.inputs.list[self.joins.streamed].table
    }

    pub fn table_of(&self, join: usize) -> &Arc<Table> {
        &self.inputs.list[self.joins.steps[join].input].table
    }

    /// Whether lucky tuples can be sought while the inputs of these joins are not whole. An outer
    /// join must know every row to know that none matches.
    pub fn can_search(&self, joins: &[usize]) -> bool {
        joins.len() < joins::MAX_SAMPLED_INPUTS
            && joins.iter().all(|&join| !self.inputs.list[self.joins.steps[join].input].is_optional)
    }

    /// About how many rows of a join's input pass its filter.
    pub fn expected_rows(&self, join: usize) -> f64 {
        f64::from(self.table_of(join).rows())
            * self.joins.filters[self.joins.steps[join].input].selectivity()
    }
}

fn simplifier(schema: &DFSchemaRef, state: &SessionState) -> ExprSimplifier {
    let context = SimplifyContext::builder()
        .with_schema(schema.clone())
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time);
    ExprSimplifier::new(context.build())
}
