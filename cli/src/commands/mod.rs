//! One file for each command.

pub mod check;
pub mod demo;
pub mod load;
pub mod query;
pub mod tpch;
