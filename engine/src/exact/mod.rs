//! The conventional engine: DataFusion on our scans. It runs the twin, and every statement that
//! has no estimate.

mod run;
mod scan;
mod spill;

pub(crate) use run::{Delivery, ExactRun, describe};
