//! Snapshots for other programs: CSV, JSON, and pages of JSON for the web page.
//!
//! A large result arrives as [`Output::Part`](crate::Output::Part)s before its last snapshot.
//! [`CsvOutput`] and [`JsonOutput`] write each part at once, and so never hold the whole result.

mod csv;
mod json;
mod page;
mod parts;

pub use csv::{CsvOutput, VERBATIM_CSV, formula_note, with_bounds, write_csv};
pub use json::{JsonOutput, write_json};
pub use page::{PageRows, write_page, write_page_of_parts};
pub use parts::{as_part, compacted, with_exact_rows};
