//! Operators: what the tuples of a morsel go through between the source and the sink.

mod apply;
pub mod gapply;
mod hash_table;
mod join;
mod push;
mod runtime_filter;

pub use apply::ApplyState;
pub(crate) use hash_table::{BUILDING_BYTES_PER_ROW, HashTable};
pub(crate) use join::Joiner;
pub use join::expected_partitioned_joins;
pub(crate) use push::{Consumer, Targets, Unmatched};
