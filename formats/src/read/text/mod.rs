//! From text to typed values, for CSV, JSON and the names of folders.
//!
//! [`Evidence`] collects what the values of a column could all be, and then chooses a [`Converter`].

mod binary;
mod cell;
mod converter;
mod evidence;
mod moment;
mod number;
mod profile;

pub use binary::escaped_bytes;
pub use cell::Cell;
pub(super) use cell::Notation;
pub(super) use converter::Converter;
pub(super) use evidence::{Evidence, Kinds, MISSING, is_null};
pub(super) use moment::Precision;
pub(super) use profile::{Profile, ReadPlan, Shape};
