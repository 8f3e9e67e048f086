//! What every layer of the engine shares: errors, options, and the handle that cancels a query.

pub mod error;
pub mod handle;
pub mod options;
