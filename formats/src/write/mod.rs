//! Writing record batches as CSV, JSON Lines, Parquet or Arrow.

mod csv;
mod draft;
mod file;
mod json;
mod portable;

use arrow::util::display::FormatOptions;

pub use self::csv::{CsvStyle, CsvWriter};
pub use self::file::FileWriter;
pub use self::json::{JsonColumn, JsonValue, write_json_lines};

/// How values are written as text everywhere: ISO 8601 for dates and times, and every digit.
pub const TEXT_FORMAT: FormatOptions<'static> = FormatOptions::new();

/// Text is gathered up to this size before it is passed on to the output.
const BYTES_PER_WRITE: usize = 1 << 16;
