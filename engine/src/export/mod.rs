//! Snapshots and files for other programs.

mod csv;
mod file;
mod json;
mod page;

pub use csv::{with_bounds, write_csv};
pub(crate) use file::FileWriter;
pub use json::write_json;
pub use page::{PageRows, write_page};
