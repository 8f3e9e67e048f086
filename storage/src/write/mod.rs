//! Writing, from the smallest part up: packed words, chunks, columns, segments, indexes,
//! deletions, tables, transactions.

mod budget;
mod chunk;
mod column;
mod deletions;
mod dictionary;
mod head;
pub(crate) mod index;
mod loader;
mod measure;
mod merge;
mod packed;
mod scratch;
mod segment;
mod transaction;
mod values;

pub use loader::{LoadOptions, Loader, MAX_TABLE_ROWS};
pub use scratch::ScratchTable;
pub use segment::MAX_HEAD_ROWS;
pub(crate) use segment::MIN_ZONE_SHIFT;
pub use transaction::{MAX_COLUMNS, TableDefinition, Transaction};

/// A segment, or a list of deleted rows, is merged into a new one unless it is more than this many
/// times as large.
const MERGE_FACTOR: u64 = 3;
