//! The online pipeline: morsels of the streamed table in, snapshots out.

mod directory;
mod estimate;
mod flow;
mod grouping;
mod groups;
mod join_table;
mod levels;
mod partial;
mod pipeline;
mod report;
mod ripple;
mod run;
mod schedule;
mod spill;
mod stream;
mod summary;
mod undecided;

pub(crate) use grouping::Grouping;
pub(crate) use levels::Budget;
pub(crate) use run::OnlineRun;
