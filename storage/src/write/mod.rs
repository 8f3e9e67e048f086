//! Writing, from the smallest part up: packed words, chunks, the shuffle, segments, indexes, tables.

mod chunk;
mod dictionary;
pub(crate) mod index;
mod loader;
mod packed;
mod segment;
mod shuffle;

pub(crate) use dictionary::sorted_dictionary;
pub use loader::{LoadOptions, Loader, MAX_TABLE_ROWS};
pub use segment::MAX_HEAD_ROWS;
