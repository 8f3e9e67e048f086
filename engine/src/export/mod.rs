//! Snapshots and files for other programs.

mod csv;
mod file;
mod json;
mod page;

use arrow::util::display::FormatOptions;

pub use csv::{with_bounds, write_csv};
pub(crate) use file::FileWriter;
pub use json::write_json;
pub use page::{PageRows, write_page};

/// How values are written as text everywhere: ISO 8601 for dates and times, and every digit.
pub const TEXT_FORMAT: FormatOptions<'static> = FormatOptions::new();
