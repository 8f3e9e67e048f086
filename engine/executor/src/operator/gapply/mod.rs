//! Nested queries that can run group by group, after Chatziantoniou and Ross, *Groupwise processing
//! of relational queries* (VLDB 1997).
//!
//! If every inner GROUP BY and window partition of a query contains some key, the query gives the
//! same on all rows as on any slices of them that keep each key's rows together. The planner finds
//! that key. An [`Operation`] then runs on thousands of groups at once, and a random slice is a
//! valid sample.
//!
//! A slice stays tuples of row numbers throughout. An aggregate keeps one tuple of each group, from
//! which its keys can be read, so a column that only the result needs is read only for the result.
//!
//! A slice that does not fit in memory is spilled (`buffer`) and cut into ranges of its keys
//! (`pieces`). A group that is still too large is read piece by piece (`large`), and window
//! functions keep their state between its pieces (`carry`). Where all tuples are one partition, the
//! source hands out ranges of its order, and the stages take those in turn (`stream`).

mod aggregates;
mod arrangement;
mod buffer;
mod by_value;
mod carry;
mod frames;
mod large;
mod operation;
mod pieces;
mod programs;
mod state;
mod stream;
mod window;
mod words;

pub use aggregates::Aggregates;
pub use arrangement::{Order, is_rowid, within};
pub(crate) use frames::evaluate_partitions;
pub use frames::with_growing_frames;
pub use operation::{Operation, StageKind, order_of};
pub(crate) use state::GApplyState;
pub use window::as_aggregate;
