//! The online pipeline: morsels of the streamed table in, snapshots out.

mod directory;
mod estimate;
mod grouping;
mod groups;
mod join_table;
mod partial;
mod pipeline;
mod report;
mod ripple;
mod run;
mod schedule;
mod stream;
mod summary;
mod undecided;

pub(crate) use grouping::Grouping;
pub(crate) use run::OnlineRun;
