//! Vector expressions, after Lerner and Shasha, *AQuery: query language for ordered data* (VLDB 2003).
//!
//! An expression with vector functions in it is a [`Program`]. It runs a column at a time on many
//! vectors that lie end to end, whatever their lengths. To the rest of the engine a program is just a
//! [function](udfs): a window function where each row gets a value, an aggregate where each group does,
//! and a scalar function in EACH. So ordered queries compose as any others, and are groupwise as they are.
//!
//! The paper's optimiser moves sorts about in a plan. Here no plan has one: rows are put in order a slice
//! at a time, only when a function needs that and no index or earlier stage has done it.

mod backlog;
mod compiled;
mod functions;
mod neighbours;
mod pieces;
mod positions;
mod program;
mod running;
pub mod udfs;
mod vectors;

pub use backlog::{Backlog, Shift};
pub use compiled::Compiled;
pub use functions::{Call, Function, Statistic};
pub use neighbours::reach_in_words;
pub use pieces::{Carry, Piece};
pub use positions::shifted;
pub use program::{Analysis, Program, Shape, shape_of};
pub use vectors::{Starts, Value, element_type, groups_of, spans};

/// The start of the names of the columns that our clauses add to a plan.
pub const HIDDEN: &str = "hidden ";

/// Whether one of our own clauses made this node, whose lists are then known to be equally long.
pub fn is_flatten(unnest: &datafusion::logical_expr::Unnest) -> bool {
    unnest.exec_columns.iter().any(|column| column.name.starts_with(HIDDEN))
}
