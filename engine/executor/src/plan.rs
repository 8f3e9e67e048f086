//! The physical plan: an immutable tree, which the [driver](crate::driver) runs.
//!
//! Hash tables, groups, the results of subqueries and all runtime filters but those of tiny tables are
//! no part of it. They belong to the state of a run.

mod band;
mod gapply;
mod joins;
mod outputs;
mod possible_groups;
mod refusal;
pub mod statistics;
mod totals;
pub mod windows;

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use dbo_estimator::TupleRange;
use dbo_storage::Table;

pub use self::band::{Band, Coordinate};
pub use self::gapply::{Fetch, GApply, GApplyKey, Indexed, RowOrder, Stage};
pub use self::joins::{
    JoinKey, JoinStep, Joins, MAX_SAMPLED_INPUTS, MIN_SAMPLED_ROWS, RuntimeFilter, lookup_cost,
};
pub use self::outputs::{Certainty, Output, Outputs};
pub use self::possible_groups::{PossibleGroups, key_bytes, sort_bytes};
pub use self::refusal::{PlanError, Planned, unsupported};
pub use self::totals::{Addend, Aggregate, Factor, OrderStatistic, Total, Totals};
use crate::expr::{Inputs, Scalar, Values};
use crate::grouping::Grouping;
use crate::operator::gapply::Aggregates;

/// A query, or a subquery that is run on its own. Every node emits rows.
#[derive(Clone)]
pub enum Plan {
    /// Pushes the tuples of one source through its joins, and emits what its sink makes of them.
    Pipeline(Arc<Pipeline>),
    /// Emits the rows of all its branches.
    Union(Arc<Union>),
    /// Runs the subqueries that a query depends on, and only then has that query planned.
    Deferred(Arc<Deferred>),
    /// Emits what DataFusion gives for a query that our operators cannot run.
    Conventional(Arc<Conventional>),
}

pub struct Pipeline {
    /// The tables, and the outputs of GApply stages, of which a tuple has a row each.
    pub inputs: Arc<Inputs>,
    pub source: Source,
    pub joins: Joins,
    pub sink: Sink,
    /// The columns that the sink reads, each by its input and its position there.
    pub sink_columns: Vec<(usize, usize)>,
    /// About the bytes that those columns take for one tuple. Long rows make for short morsels.
    pub row_bytes: usize,
}

/// Where the tuples of a pipeline come from.
pub enum Source {
    /// The rows of the streamed table. The sampling unit is a morsel of them.
    Table,
    /// What the stages of a groupwise query make of whole groups. The sampling unit is a group.
    Groups(Arc<GApply>),
}

/// What becomes of the tuples that pass all the joins.
pub enum Sink {
    /// Emits a row for each group, and until the source is exhausted can estimate those rows.
    Aggregate(Arc<Aggregation>),
    /// Emits a row for each tuple. Each row is exact as soon as it is found.
    Rows(Arc<RowOutput>),
}

pub struct Aggregation {
    /// The GROUP BY expressions, for EXPLAIN.
    pub keys: Vec<Expr>,
    pub grouping: Grouping,
    pub totals: Totals,
    /// HAVING, windows, ORDER BY, LIMIT and the columns of the result.
    pub outputs: Outputs,
    /// The input of which a sample is read.
    pub sampled: usize,
    /// Present if the outputs depend on which groups there are, and those can be listed.
    pub possible_groups: Option<PossibleGroups>,
    /// For a groupwise query, gives narrower ranges of the totals once the source knows the most tuples
    /// that a group can have in each stage.
    pub ranges_for_groups: Box<RangesForGroups>,
}

pub type RangesForGroups = dyn Fn(&[f64]) -> Vec<TupleRange> + Send + Sync;

pub struct RowOutput {
    /// The columns of the result, and then any that only the order needs.
    pub columns: Vec<Values>,
    /// The schema of all those columns.
    pub column_schema: SchemaRef,
    pub sort: Sort,
    /// The first key of the order, if the streamed rows can be filtered on it once the limit is full.
    /// Its words are then the last column.
    pub threshold_key: Option<Scalar>,
    /// The schema of the result.
    pub schema: SchemaRef,
}

/// ORDER BY, OFFSET and LIMIT. With no keys, rows stay in the order in which they come.
#[derive(Clone, Default)]
pub struct Sort {
    /// Each key is a column, by its position.
    pub keys: Vec<(usize, SortOptions)>,
    pub skip: usize,
    pub fetch: Option<usize>,
}

/// UNION ALL, with any order and limit above it.
pub struct Union {
    pub branches: Vec<Plan>,
    /// The types to which the columns of every branch are cast.
    pub branch_schema: SchemaRef,
    pub sort: Sort,
    /// For each column of the result, its position in a branch.
    pub columns: Vec<usize>,
    pub schema: SchemaRef,
    /// Whether the branches take turns, so that their estimates can be shown together.
    pub is_estimated: bool,
}

/// Planning `query` after its dependencies lets it use their values as constants, and choose its joins
/// by the real sizes and ranges of their tables.
pub struct Deferred {
    pub dependencies: Vec<Dependency>,
    pub query: LogicalPlan,
}

/// Each dependency is run once for a statement, however many queries need it.
#[derive(Clone)]
pub enum Dependency {
    Materialise(Arc<Materialise>),
    Apply(Arc<Apply>),
}

/// Runs an uncorrelated subquery or a shared WITH query to its end, and keeps the rows.
pub struct Materialise {
    /// It is unique among the dependencies of the statement.
    pub id: usize,
    pub name: String,
    pub input: Plan,
    pub form: Form,
}

/// How materialised rows are kept.
pub enum Form {
    /// In a scratch table on disk with the schema of `empty`, and an index on the column at `key`.
    Table { empty: Arc<Table>, key: Option<usize> },
    /// As a list of the values of the first column. The input has a limit that keeps it short.
    Values,
}

/// A correlated subquery. Expressions call it as a function of the outer row, once its hash tables are built.
pub struct Apply {
    /// It is unique among the dependencies of the statement.
    pub id: usize,
    /// The name of that function.
    pub name: String,
    /// The expressions that are equal to values of the outer row, for EXPLAIN.
    pub keys: Vec<Expr>,
    pub strategy: Arc<ApplyStrategy>,
    /// So many lookups cost as much as computing the groups of all keys, if that can be done instead.
    pub break_even_lookups: Option<f64>,
}

/// Joins a vector of outer rows to the inputs of a subquery, and aggregates the tuples of each.
pub struct ApplyStrategy {
    pub inputs: Arc<Inputs>,
    /// They stream the outer rows.
    pub joins: Joins,
    pub aggregates: Aggregates,
    /// The values of the outer row, and then the aggregates.
    pub schema: SchemaRef,
    /// The value of the subquery, in terms of those columns.
    pub result: Arc<dyn PhysicalExpr>,
}

pub struct Conventional {
    pub query: LogicalPlan,
    /// Completes "There is no estimate, because ...". It is `None` if the user chose this engine.
    pub reason: Option<String>,
}

impl Plan {
    /// A plan that is made only when it is run.
    pub fn deferred(dependencies: Vec<Dependency>, query: LogicalPlan) -> Self {
        Self::Deferred(Arc::new(Deferred { dependencies, query }))
    }

    /// Whether it is known to estimate its rows before they are exact.
    pub fn has_estimates(&self) -> bool {
        match self {
            Self::Pipeline(pipeline) => matches!(pipeline.sink, Sink::Aggregate(_)),
            Self::Union(union) => union.is_estimated,
            Self::Deferred(_) | Self::Conventional(_) => false,
        }
    }
}

impl Sort {
    /// The number of first rows from which the result is taken: its top-N candidates.
    pub fn candidates(&self) -> usize {
        self.fetch.map_or(usize::MAX, |fetch| fetch.saturating_add(self.skip))
    }

    /// Whether a row's position in the order decides whether it is in the result.
    pub fn is_cut(&self) -> bool {
        !self.keys.is_empty() && (self.skip > 0 || self.fetch.is_some())
    }
}

impl Dependency {
    pub fn id(&self) -> usize {
        match self {
            Self::Materialise(node) => node.id,
            Self::Apply(node) => node.id,
        }
    }
}

impl Conventional {
    /// The sentence that tells the user why this engine runs the statement.
    pub fn note(&self) -> Option<String> {
        let reason = self.reason.as_ref()?;
        Some(format!("This statement has no estimate and runs exactly, because {reason}."))
    }
}
