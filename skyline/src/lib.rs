//! Skylines. One element *dominates* another if it is at least as good in every dimension, and
//! better in one. The skyline of a set is the elements that no other dominates.
//!
//! [`mark_skyline`] finds the skyline of a fixed set. A [`SlidingSkyline`] finds the skyline of any
//! recent part of a stream:
//!
//! ```
//! use dbo_skyline::{Criteria, SlidingSkyline, Window};
//!
//! let criteria: Criteria = "price MIN, volume MAX".parse()?;
//! let mut deals = SlidingSkyline::new(&criteria, &[Window::Last(1000)])?;
//! deals.subscribe(Window::Last(2))?;
//! for (name, price, volume) in [("a", 5.0, 70.0), ("b", 6.0, 20.0), ("c", 9.0, 90.0)] {
//!     deals.push(&[price, volume], name)?;
//! }
//! // As "a" has left the last two, "b" is no longer dominated there.
//! let changes: Vec<_> = deals.changes().map(|change| (change.is_added, *change.row)).collect();
//! assert_eq!(changes, [(false, "a"), (true, "b"), (true, "c")]);
//! assert_eq!(deals.skyline(Window::Last(3))?, [(1, &"a"), (3, &"c")]);
//! # Ok::<(), dbo_skyline::Error>(())
//! ```
//!
//! Inside the crate, a *point* has one key for each dimension, and less is better. It *covers*
//! another if it is nowhere worse, and so dominates it unless the two are equal. An element's
//! *arrival* is its number in the stream, from 1.

mod criteria;
mod fixed;
mod frontier;
mod intervals;
mod points;
mod sliding;
mod subscription;
mod tree;
mod value;

pub use criteria::{Criteria, Goal, MAX_DIMENSIONS, Window};
pub use fixed::mark_skyline;
pub use sliding::{Change, SlidingSkyline};
pub use value::{Scalar, Value};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The criteria or a window must be written differently.
    #[error("{0}")]
    Setting(String),
    /// An element was refused, and has changed nothing.
    #[error("{0}")]
    Element(String),
}
