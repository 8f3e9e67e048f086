//! The SQL front end: from text to a bound logical plan, which is DataFusion's `LogicalPlan`.
//!
//! A statement goes through one folder for each stage:
//!
//! 1. `parse/` splits a script into [`Statement`]s, checks their limits, and [`parse`]s each into a
//!    syntax tree.
//! 2. `rewrite/` changes that tree into SQL that DataFusion binds as we mean it. It folds names to
//!    lower case, spells out USING, and refuses what would be ignored in silence.
//! 3. `bind/` has the [`Binder`], which finds the tables, views and files, runs the rewrites, and
//!    has DataFusion resolve names and types. Start reading at [`Binder::bind`]; its result is a
//!    [`Bound`].
//! 4. [`dialect`] is what DataFusion calls back while it binds, optimises and evaluates: our types,
//!    operators and functions, wherever they differ from its own.
//!
//! `clauses/` takes dbo's own clauses (`gapply`, SUCH THAT, ASSUMING ORDER, FLATTEN and SKYLINE OF)
//! through all those stages, and leaves ordinary windows, aggregates and joins. The functions that
//! these call are in [`ordered`] and [`skylines`].
//!
//! [`exprs`], [`inspect`] and [`evaluate`] are helpers for bound expressions, which the planner and
//! the executor share.

mod bind;
mod clauses;
pub mod dialect;
pub mod evaluate;
pub mod exprs;
pub mod inspect;
pub mod ordered;
mod parse;
mod rewrite;
pub mod skylines;

pub use bind::{Binder, Bound, base_state, tables};
pub use parse::lexemes::{KEYWORDS, Lexeme, lexemes};
pub use parse::parameters::{Parameter, Parameters};
pub use parse::script::{Command, Statement};
pub use parse::{Explain, data_type, parse, parse_text, table_name};
pub use rewrite::build::select_from;
pub use rewrite::{build, summarize, views};
