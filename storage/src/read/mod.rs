//! Reading, from the smallest part up: packed words, heaps, chunks, columns, indexes, tables.

mod chunk;
mod column;
mod heap;
mod index;
mod packed;
mod table;
mod unpack;

pub(crate) use chunk::Chunk;
pub use column::{Column, split_rows};
pub(crate) use heap::SYMBOL_BYTES;
pub use index::{Index, Matches};
pub use packed::{Lanes, PackedSlice, Rows};
pub use table::{Segment, Table};
