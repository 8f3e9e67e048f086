//! The online pipeline: morsels of the streamed table in, snapshots out.

mod branches;
mod cells;
mod directory;
mod estimate;
mod finding;
mod flow;
mod gathering;
mod groups;
mod join_table;
mod levelwise;
mod notes;
mod overflow;
mod partial;
mod picks;
mod pipeline;
mod places;
mod probe;
mod ranges;
mod report;
mod run;
mod schedule;
mod slicer;
mod stream;
mod summary;
mod undecided;
mod unseen;
mod work;

pub(crate) use branches::Branches;
pub(crate) use finding::Finding;
pub(crate) use pipeline::expected_partitioned_joins;
pub(crate) use probe::Probe;
pub(crate) use run::OnlineRun;
pub(crate) use work::Conditions;
