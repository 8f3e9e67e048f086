//! Snapshots as text for other programs.

mod csv;
mod json;

use arrow::util::display::FormatOptions;

pub use csv::write_csv;
pub use json::write_json;

/// How values are written as text everywhere: ISO 8601 for dates and times, and every digit.
pub const TEXT_FORMAT: FormatOptions<'static> = FormatOptions::new();
