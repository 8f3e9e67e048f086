//! The online pipeline: morsels of the streamed table in, snapshots out.

mod branches;
mod cells;
mod directory;
mod estimate;
mod flow;
mod grouping;
mod groups;
mod join_table;
mod levelwise;
mod overflow;
mod partial;
mod picks;
mod pipeline;
mod report;
mod run;
mod schedule;
mod stream;
mod summary;
mod undecided;
mod work;

pub(crate) use branches::Branches;
pub(crate) use grouping::Grouping;
pub(crate) use pipeline::expected_partitioned_joins;
pub(crate) use run::OnlineRun;
