//! The plan of a groupwise query: how whole groups are fetched, and the stages that they go
//! through.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::logical_expr::Expr;
use dbo_storage::{Column, Index, KeyOrder, Table};

use crate::expr::Scalar;
use crate::operator::gapply::Operation;
use crate::plan::{Grouping, Inputs, Joins, Values};

/// A nested query that runs on whole groups of one table's rows.
pub struct GApply {
    pub table: Arc<Table>,
    pub key: GApplyKey,
    pub fetch: Fetch,
    pub stages: Vec<Stage>,
    /// About the bytes of text and other long values that the stages read for one tuple.
    pub row_bytes: usize,
}

/// The key of a GApply. All the rows with one value of it are in the same slice.
#[derive(Clone)]
pub struct GApplyKey {
    /// The stored input whose columns `exprs` read.
    pub input: usize,
    /// The expressions of the key. If there are none, all rows are one slice.
    pub exprs: Vec<Expr>,
    /// The `exprs`, and every expression that is equal to one of them.
    pub equals: Vec<Expr>,
    pub index: Option<Indexed>,
    /// If the key is ordered, a way to read the rows in ranges of the first of `exprs`.
    pub order: Option<RowOrder>,
    /// The expected number of groups.
    pub groups: f64,
    /// Whether all tuples are one long vector, whose order begins with `exprs`, and a slice is a
    /// range of it.
    pub is_ordered: bool,
}

impl GApplyKey {
    /// The key that makes one slice of all the rows of an input.
    pub fn of_all_rows(input: usize) -> Self {
        Self {
            input,
            exprs: Vec::new(),
            equals: Vec::new(),
            index: None,
            order: None,
            groups: 1.0,
            is_ordered: false,
        }
    }

    /// Whether an index proves that each group has one row.
    pub fn is_unique(&self) -> bool {
        !self.is_ordered && self.index.as_ref().is_some_and(|(index, _)| index.max_fan_out() <= 1)
    }

    /// Whether `expr` has one value throughout each group.
    pub fn settles(&self, expr: &Expr, inputs: &Inputs) -> bool {
        self.equals.contains(expr)
            || self.is_unique() && inputs.used_by(expr) & !(1 << self.input) == 0
    }
}

/// An index, and the column that it is on.
pub type Indexed = (Arc<Index>, Arc<Column>);

/// How the rows of a table are found for a range of one column's words. The column has no NULLs.
#[derive(Clone)]
pub enum RowOrder {
    /// An index lists the rows in order.
    Index(KeyOrder),
    /// The column is sorted in load order.
    Loaded(KeyOrder),
    /// The column is nearly sorted, so few zones hold any one range. They are scanned for its rows,
    /// which come in no order.
    Zones { input: usize, column: Scalar, table: Arc<Table> },
}

impl RowOrder {
    /// Whether the rows of a range come by the column, and then by `rowid`.
    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Index(order) | Self::Loaded(order) if order.is_one_list())
    }
}

/// How the rows of a group are found.
pub enum Fetch {
    /// Each row is a group.
    Rows,
    /// An index on the key gives the rows of each group.
    Index(Indexed),
    /// One pass partitions the rows by a hash of this key. It reads them in the order that is
    /// given, if any.
    Partitions(Grouping, Option<RowOrder>),
    /// One long vector, or groups that need not be sampled, are read in ranges of a column.
    InOrder { order: RowOrder, is_descending: bool },
    /// One pass partitions the rows of one long vector by ranges of these keys.
    Ranges(Vec<(Values, SortOptions)>),
}

/// One step of a GApply: filters and joins, and then an operation on each group.
pub struct Stage {
    pub joins: Joins,
    pub operation: Operation,
    /// The most tuples that one group can give any one cell after it, if the operation limits them.
    pub max_tuples: Option<f64>,
}
