//! The TPC-H benchmark: its data, keys, queries and published answers, all from `tpchgen`, and
//! the five queries of the DBO demonstration.

mod answers;
mod data;
mod queries;

pub use answers::published_answer;
pub use data::{SCALES, TABLES, TpchTable, foreign_table, load, load_watched, loaded_scale};
pub use queries::{DEMO_QUERIES, QUERY_COUNT, query, query_with};
