//! Reading and writing users' files: CSV, JSON, Parquet and Arrow.
//!
//! **Reading.** [`Files`] reads any number of files as one table of record batches, and infers the
//! types of text. [`Batches`] gives the same names and types to batches from another program.
//! [`Stream`] reads CSV or JSON row by row, as it arrives.
//!
//! **Writing.** [`FileWriter`] takes batch after batch, and makes a file that appears whole or not
//! at all. [`CsvWriter`] and [`write_json_lines`] write to any stream.
//!
//! `docs/data.md` describes what is detected in a file, and how to override it.

mod error;
mod leaves;
mod options;
mod read;
mod write;

pub use error::WriteError;
pub use options::{FileOptions, Format, MAX_HEADER_LINES};
pub use read::{Batches, Cell, Files, Outcome, Stream};
pub use write::{
    CsvStyle, CsvWriter, FileWriter, JsonColumn, JsonValue, TEXT_FORMAT, write_json_lines,
};
