//! From text to a bound logical plan: tokens, limits, syntax, then DataFusion in our dialect.

mod bind;
mod clauses;
pub mod dialect;
pub mod evaluate;
pub mod exprs;
mod files;
mod in_lists;
pub mod inspect;
mod lexemes;
mod limits;
mod mender;
mod misreadings;
mod names;
pub mod ordered;
mod parameters;
mod parse;
mod rows;
mod scope;
mod script;
pub mod skylines;
mod sorts;
pub mod summarize;
pub mod tables;
mod templates;
mod values;
pub mod views;

pub use bind::{Binder, Bound, base_state};
pub use lexemes::{KEYWORDS, Lexeme, lexemes};
pub use parameters::{Parameter, Parameters};
pub use parse::{Explain, data_type, parse, parse_text, query_of, quoted, table_name};
pub use script::{Command, Statement};
pub use templates::select_from;
