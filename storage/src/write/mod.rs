//! Writing, from the smallest part up: packed words, chunks, the shuffle, indexes, whole tables.

mod chunk;
mod dictionary;
mod index;
mod loader;
mod packed;
mod shuffle;

pub(crate) use dictionary::sorted_dictionary;
pub use loader::{LoadOptions, Loader, MAX_HEAD_ROWS, MAX_TABLE_ROWS, TableDefinition};
