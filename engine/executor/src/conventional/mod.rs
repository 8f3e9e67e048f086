//! The conventional engine: DataFusion on our scans. It runs the twin, and every query that our own
//! operators cannot.

mod run;
mod scan;
mod spill;

pub use run::{ConventionalRun, Polled, describe};
