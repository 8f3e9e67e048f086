//! Rewrites of the syntax tree, which run between parsing and binding.
//!
//! They turn the SQL that dbo accepts into the subset that DataFusion binds as we mean it. A query
//! passes through [`names`], [`scope`] and [`normaliser`], in that order. [`views`] and
//! [`summarize`] expand into ordinary queries, and [`build`] makes the nodes that all of these
//! need.

pub mod build;
pub(crate) mod growth;
mod misreadings;
pub(crate) mod names;
pub(crate) mod normaliser;
mod row_comparisons;
pub(crate) mod scope;
pub mod summarize;
pub mod views;
