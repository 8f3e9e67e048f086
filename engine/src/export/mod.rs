//! Snapshots and files for other programs.

mod csv;
mod file;
mod json;

use arrow::util::display::FormatOptions;

pub(crate) use csv::with_bounds;
pub use csv::write_csv;
pub(crate) use file::FileWriter;
pub use json::write_json;

/// How values are written as text everywhere: ISO 8601 for dates and times, and every digit.
pub const TEXT_FORMAT: FormatOptions<'static> = FormatOptions::new();
