//! From text to a bound logical plan: tokens, limits, syntax, then DataFusion in our dialect.

mod dialect;
mod limits;
mod rowid;
mod script;
mod syntax;

pub(crate) use dialect::{arithmetic_parts, base_state, narrow_wide_decimals};
pub(crate) use limits::{STACK_BYTES, too_deep};
pub(crate) use script::Command;
pub use script::Statement;
pub(crate) use syntax::{Explain, bind};
