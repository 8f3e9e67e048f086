//! Joins of inputs that are not whole, after Jermaine, Arumugam, Pol and Dobra, *Scalable
//! approximate query processing with the DBO engine* (SIGMOD 2007).
//!
//! A [`Ripple`] join gives the first estimates. Each join whose hash table then does not fit in
//! memory adds a level. Its [`ScanPhase`] writes both sides to the partitions of a [`Level`], and
//! meanwhile runs a [`Search`](search::Search) for lucky tuples of the whole query. The join of
//! those partitions, in random order, feeds the next scan phase, or at last the aggregate.
//!
//! Departures from the paper:
//! - Plans are left-deep, so a level has one partitioned join, besides any number with whole
//!   inputs. Two large tables that could be joined apart from the rest take a level each.
//! - Partitions are hashed, not sorted, and hold only row numbers.
//! - A search hashes at most about a quarter of each input, as it would otherwise cost as much as
//!   the join itself. Its estimate has four times the variance for each input that is thus spared.

mod level;
mod ripple;
mod scan_phase;
mod search;
mod skew;
mod slices;

pub(crate) use level::{Level, MAX_ROUNDS, PARTITIONS_AT_ONCE, PartitionShare};
pub(crate) use ripple::Ripple;
pub(crate) use scan_phase::ScanPhase;
pub(crate) use search::{Lineage, Tracer};
pub(crate) use skew::Skew;
pub(crate) use slices::scramble;
