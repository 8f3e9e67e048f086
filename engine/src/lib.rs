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
//! This query is the one whose plan `docs/architecture.md` draws:
//!
//! ```sql
//! SELECT n_name, sum(o_totalprice) AS revenue
//! FROM orders JOIN customer ON o_custkey = c_custkey JOIN nation ON c_nationkey = n_nationkey
//! WHERE o_totalprice > (SELECT avg(o_totalprice) FROM orders) GROUP BY 1
//! ```
//!
//! 1. **Binding**, in [`dbo_sql`]. [`Statement::split`] makes tokens, and `Statement::command`
//!    takes off clauses such as `ERROR WITHIN 1%`. `Binder::bind` has DataFusion resolve the names
//!    and types of the rest. [`Database::execute`] returns a [`Query`], which has not begun.
//! 2. **Starting.** When the first snapshot is asked for, `Launch::start` gives a `Driver` of
//!    [`dbo_executor`] the bound plan, deferred so that the stop rules also apply to planning.
//! 3. **Planning**, in [`dbo_planner`]. `QueryContext::resolve` calls `Planner::plan`, which finds the
//!    subquery and defers again. `resolve` runs the subquery, and calls the planner once more. Now
//!    `Planner::pipeline` flattens the query to three inputs and their conditions, `order_joins`
//!    streams `orders` and reaches the others by their indexes, and `TotalsBuilder` reduces the sum
//!    to a total. A query of no such shape would get a plan that runs it on DataFusion.
//! 4. **Reading.** `AggregateTask::advance` would begin with a ripple join if a large input had no
//!    index. Here `SampledScan::read_to` at once takes waves of morsels from the seed's `Schedule`.
//!    `Stream::run_wave` filters and joins each, and `AggregateSink` adds up its totals for each
//!    nation.
//! 5. **Merging.** `Groups::merge` folds those totals into moments, each morsel being one sampling
//!    unit.
//! 6. **Bounding.** At a checkpoint, `snapshot::estimate` scales the totals up, has
//!    [`dbo_estimator`] bound them, and makes a [`Snapshot`]. `StopRules` say whether it is the last.
//! 7. **Ending.** After the last morsel the totals are exact, and `ExactRows` makes the result.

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
