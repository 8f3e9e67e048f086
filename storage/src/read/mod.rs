//! Reading, from the smallest part up: packed words, heaps, chunks, columns, indexes, segments,
//! tables.

mod chunk;
mod column;
mod deletions;
mod heap;
mod index;
mod key_order;
mod packed;
mod segment;
mod table;
mod unpack;
mod zoning;

use std::sync::OnceLock;

pub(crate) use chunk::Chunk;
pub use column::{Column, split_rows};
pub use deletions::Deletions;
pub(crate) use heap::SYMBOL_BYTES;
pub use index::{Index, Matches, is_indexable, text_key};
pub use key_order::KeyOrder;
pub(crate) use packed::Packed;
pub use packed::{Lanes, PackedSlice, Rows};
pub use segment::Segment;
pub use table::{Table, sample_zones};
pub(crate) use unpack::by_width;
pub(crate) use zoning::{Zoning, zone_rows};

use crate::error::Result;

fn get_or_try_init<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}
