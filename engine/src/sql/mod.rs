//! From text to a bound logical plan: tokens, limits, syntax, then DataFusion in our dialect.

mod bind;
mod clauses;
mod in_lists;
mod lexemes;
mod limits;
mod mender;
mod misreadings;
mod names;
mod parameters;
mod parse;
mod rows;
mod scope;
mod script;
mod sorts;
pub(crate) mod summarize;
mod templates;
mod values;
pub(crate) mod views;

pub(crate) use bind::{Binder, Bound, base_state};
pub use lexemes::{KEYWORDS, Lexeme, lexemes};
pub use parameters::{Parameter, Parameters};
pub(crate) use parse::{Explain, data_type, parse, parse_text, query_of, quoted, table_name};
pub(crate) use script::Command;
pub use script::Statement;
pub(crate) use templates::select_from;
