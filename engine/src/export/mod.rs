//! Snapshots and files for other programs.

mod csv;
mod draft;
mod file;
mod json;
mod page;
mod portable;

pub use csv::{VERBATIM_CSV, formula_note, with_bounds, write_csv, write_verbatim_csv};
pub(crate) use file::FileWriter;
pub use json::write_json;
pub use page::{PageRows, write_page};
