//! From text to a bound logical plan: tokens, limits, syntax, then DataFusion in our dialect.

mod bind;
mod dialect;
mod limits;
mod mender;
mod rowid;
mod script;
mod using;

pub(crate) use bind::{Explain, bind};
pub(crate) use dialect::{ROUND_TO_EVEN, arithmetic_parts, base_state, narrow_wide_decimals};
pub(crate) use limits::{STACK_BYTES, too_deep};
pub(crate) use script::Command;
pub use script::Statement;
