//! One file for each command.

pub mod check;
pub mod demo;
pub mod load;
pub mod query;
pub mod serve;
pub mod skyline;
pub mod tpch;
