//! Writing, from the smallest part up: packed words, chunks, columns, the shuffle, segments, indexes,
//! tables, transactions.

mod budget;
mod chunk;
mod column;
mod dictionary;
mod head;
pub(crate) mod index;
mod loader;
mod measure;
mod packed;
mod scratch;
mod segment;
mod shuffle;
mod transaction;
mod values;

pub use loader::{LoadOptions, Loader, MAX_TABLE_ROWS};
pub use scratch::ScratchTable;
pub use segment::MAX_HEAD_ROWS;
pub use transaction::{MAX_COLUMNS, TableDefinition, Transaction};
