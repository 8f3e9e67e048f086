//! The engine through its public interface.

mod coverage;
mod export;
mod limits;
mod random_queries;
mod ripple;
mod stopping;
mod support;
mod tpch;
mod transcripts;
