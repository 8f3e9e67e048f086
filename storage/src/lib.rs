//! Memory-mapped columns in shuffled zones, with key indexes, under one atomically replaced manifest.
//!
//! **Writing.** [`Store::begin`] takes the write lock. A [`Loader`] accepts record batches,
//! encodes each column, cuts the rows into [`Zone`]s and shuffles each, and builds key indexes. It
//! also appends, deletes and updates. [`Transaction::commit`] then publishes the new tables all at once.
//!
//! **Reading.** [`Store::catalog`] maps the files of the current version. A [`Table`] is a list of
//! segments whose rows are numbered consecutively. A [`Column`] reads any [`Rows`] as an Arrow
//! array or, much faster, as *words*: 64-bit integers that order as the values do. An [`Index`]
//! finds the rows with given keys, and a [`ZoneRecord`] tells which zones need not be read.
//! Every page is checked against its checksum on first touch.
//!
//! `docs/storage.md` describes the files and what is assumed of the disk.

#[cfg(target_endian = "big")]
compile_error!("stored integers are little-endian and are read in place");

mod batch_size;
mod catalog;
mod consistency;
mod error;
#[cfg(test)]
mod faults;
mod file;
mod lock;
mod manifest;
mod measure;
mod migration;
mod physical;
mod prefetch;
mod read;
mod reserved;
mod shuffle;
mod store;
mod types;
mod waves;
mod write;
mod zone;

pub use batch_size::{split_batch, value_bytes};
pub use catalog::Catalog;
pub use error::{Error, Result};
pub use manifest::Constraints;
pub use measure::{FieldPath, Measure, SECONDS_PER_DAY, as_numbers, words_per_second};
pub use migration::OLD_KEY_ORDER;
pub use physical::{
    UTC, WORD_DIGITS, array_to_words, float_from_word, float_word, is_word_type, stored_type,
    words_to_array,
};
pub use read::{
    Column, Deletions, Index, KeyOrder, Lanes, Matches, PackedSlice, Rows, Segment, Table,
    is_indexable, sample_zones, split_rows, text_key,
};
pub use store::Store;
pub use types::{cannot_become, convert, convert_by, convert_flat, supertype, type_name};
pub use waves::{in_order, in_order_within};
pub use write::{
    LoadOptions, Loader, MAX_COLUMNS, MAX_HEAD_ROWS, MAX_TABLE_ROWS, ScratchTable, TableDefinition,
    Transaction,
};
pub use zone::{Zone, ZoneRecord, ZoneTotals};
