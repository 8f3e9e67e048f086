//! Moments in, estimates and confidence bounds out. No Arrow, no I/O, no SQL.
//!
//! A query adds up a few *totals* for each group, such as a count and a sum. It reads a table in
//! random order and reports the totals of one *unit* of rows at a time:
//!
//! 1. [`Sample::add_unit`] counts the unit, once for all groups.
//! 2. [`Layout::add_units`] folds the unit's totals into the moments of each group that it touched.
//! 3. [`Estimator::cell`] turns a group's moments into the Horvitz-Thompson estimate of a
//!    [`Formula`] over the totals, with bounds.
//!
//! If several inputs of a join are sampled, [`Layout::add_round`] stands for the first two. A join
//! that does not fit in memory takes several [`Step`]s, each with moments of its own, and the
//! estimator combines them.
//!
//! `docs/statistics.md` derives the variance and says what a bound promises.

mod bounds;
mod formula;
mod interval;
mod lucky;
mod moments;
mod ranks;
mod sample;
mod step;

pub use bounds::{Cell, Estimator, Group, MIN_CONTRIBUTING_UNITS, TupleRange};
pub use formula::{Formula, Function};
pub use interval::Interval;
pub use lucky::{HEAD_UNIT, SampledInput};
pub use moments::Layout;
pub use ranks::{RankSample, Ranks};
pub use sample::Sample;
pub use step::{Sampling, Step};
