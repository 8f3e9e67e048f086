//! The conventional engine: DataFusion on our scans. It runs the twin, and every statement that
//! has no estimate.

mod run;
mod scan;
mod spill;

pub(crate) use run::{ExactRun, describe};
pub(crate) use scan::{register_tables, stored_table};
