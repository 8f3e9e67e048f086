//! The engine through its public interface.

mod coverage;
mod export;
mod levelwise;
mod limits;
mod random_queries;
mod stopping;
mod support;
mod tpch;
mod transcripts;
