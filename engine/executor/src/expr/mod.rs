//! Expressions over tuples of row numbers.
//!
//! [`Compiler`] turns DataFusion's expressions into [`Scalar`]s and [`Predicate`]s on words,
//! wherever the ranges of the columns prove that safe. What it cannot turn is left to DataFusion,
//! as a [`Fallback`].

mod access;
mod compile;
mod compile_predicate;
mod fallback;
mod filter;
mod inputs;
mod inspect;
mod lookup;
mod periods;
mod predicate;
mod scalar;
mod selection;
mod tuples;
mod zones;

pub use access::AccessPath;
pub use compile::{Compiler, decimal_scale};
pub use fallback::{Columns, Fallback, KeyBytes, SUBQUERY, Values, calls_subquery};
pub use filter::{Filter, Survivors};
pub use inputs::{Input, InputSet, Inputs, members};
pub use inspect::without_widening;
pub use predicate::Predicate;
pub use scalar::{Frame, Scalar, Words};
pub use selection::{Selection, split};
pub use tuples::{NO_ROW, Tuples};
pub use zones::Verdict;
