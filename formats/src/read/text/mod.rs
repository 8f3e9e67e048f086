//! From text to typed values, for CSV, JSON and the names of folders.
//!
//! [`Evidence`] collects what the values of a column could all be, and then chooses a [`Reading`].

mod binary;
mod cell;
mod evidence;
mod moment;
mod number;
mod profile;
mod reading;

pub use binary::escaped_bytes;
pub use cell::Cell;
pub(super) use cell::Notation;
pub(super) use evidence::{Evidence, Kinds, MISSING, is_null};
pub(super) use moment::Precision;
pub(super) use profile::{Form, Profile, Shape};
pub(super) use reading::Reading;
