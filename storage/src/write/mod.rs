//! Writing, from the smallest part up: packed words, chunks, columns, the shuffle, segments, indexes, tables.

mod chunk;
mod column;
mod dictionary;
mod head;
pub(crate) mod index;
mod loader;
mod packed;
mod scratch;
mod segment;
mod shuffle;
mod values;

pub(crate) use dictionary::MAX_DICTIONARY_ENTRIES;
pub use loader::{LoadOptions, Loader, MAX_TABLE_ROWS};
pub use scratch::ScratchTable;
pub use segment::MAX_HEAD_ROWS;
