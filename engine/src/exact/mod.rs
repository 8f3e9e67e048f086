//! The conventional engine: DataFusion on our scans. It runs the twin, and every statement that
//! has no estimate.

mod files;
mod run;
mod scan;
mod spill;

pub(crate) use files::file_table;
pub(crate) use run::{Delivery, ExactRun, describe};
pub(crate) use scan::{provider, stored_table};
