//! Snapshots for other programs.

mod csv;
mod json;
mod page;

pub use csv::{VERBATIM_CSV, formula_note, with_bounds, write_csv, write_verbatim_csv};
pub use json::write_json;
pub use page::{PageRows, write_page};
