//! SQL in, a stream of ever better snapshots out.
//!
//! ```no_run
//! use dbo_engine::{Database, Load, LoadMode, Loaded, Options};
//!
//! let database = Database::open("dbo-data")?;
//! let options = Options { error: Some(0.01), ..Options::default() };
//! let query = database.query("SELECT l_shipmode, avg(l_tax) FROM lineitem GROUP BY 1", &options)?;
//! let handle = query.handle(); // `handle.cancel()` stops it from any thread
//! for snapshot in query {
//!     let snapshot = snapshot?;
//!     println!("{:.1}% read: {:?}", 100.0 * snapshot.progress, snapshot.cell_bounds(0, 1));
//! }
//! # Ok::<(), dbo_engine::Error>(())
//! ```
//!
//! # The way of one query
//!
//! The second demo query sums the revenue of returned `lineitem`s for each `nation`, through
//! `orders` of one quarter and their `customer`.
//!
//! 1. [`Statement::split`] makes tokens, and `Statement::command` takes off clauses such as
//!    `ERROR WITHIN 1%`. `sql::bind` has DataFusion parse and type the rest, in our `dialect`.
//! 2. `Launch` hands it to `nested::Planner`, which finds no subquery or inner aggregate to deal with.
//!    `Plan::new` flattens it to four inputs, a list of conditions and one total. Had it no such
//!    shape, `ExactRun` would run it on DataFusion instead. `Joins::new` streams `lineitem` and
//!    reaches the others by their indexes. `Compiler` turns the expressions into operations on
//!    64-bit words.
//! 3. `OnlineRun::advance` would begin with a `Ripple` join if a large input had no index. Here its
//!    `Stream` at once takes morsels from the seed's `Schedule`. On each, `Pipeline::push`
//!    filters, joins, and adds up exact totals for each nation.
//! 4. `Groups::merge` folds those into moments, each morsel being one sampling unit.
//! 5. At a checkpoint, `report` scales the totals up, has [`dbo_estimator`] bound them, and makes a
//!    [`Snapshot`]. Once lookups in `orders` have cost enough, `Joins::build_due_sieves` replaces
//!    most of them by a bitmap.
//! 6. After the last morsel the totals are the exact answer.

mod database;
mod describe;
pub mod display;
pub mod export;
mod query;
mod resources;
mod twin;

pub use database::{Database, Load, LoadMode, Loaded};
pub use dbo_common::error::{Error, Location, Result, SqlErrorKind};
pub use dbo_common::handle::Handle;
pub use dbo_common::options::Options;
pub use dbo_estimator::{Cell, Interval};
pub use dbo_executor::driver::Output;
pub use dbo_executor::snapshot::{Bounds, Engine, Snapshot, State, StepEstimate};
pub use dbo_formats as formats;
pub use dbo_skyline as skyline;
pub use dbo_sql::{KEYWORDS, Lexeme, Parameter, Parameters, Statement, lexemes};
pub use dbo_storage as storage;
pub use query::{Batches, Query};
pub use resources::{MAX_THREADS, MIN_MEMORY_BYTES, Resources};
pub use twin::{ComparedCell, Comparison};
