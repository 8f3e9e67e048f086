//! The engine through its public interface.

mod appends;
mod coverage;
mod draws;
mod export;
mod files;
mod format1;
mod fuzz;
mod gapply;
mod levelwise;
mod limits;
mod nested;
mod ordered;
mod plans;
mod random_queries;
mod ranges;
mod rare;
mod rare_cases;
mod skewed;
mod skyline;
mod stopping;
mod support;
mod texts;
mod tpch;
mod transcripts;
mod twin;
mod writers;
