//! Tight loops over vectors, which know nothing of SQL. Each is compiled for AVX-512 and AVX2 as
//! well as for the baseline, and the processor picks at run time.

pub mod arithmetic;
pub mod batch;
pub mod canonical;
mod cast;
pub mod compact;
pub mod double_double;
pub mod group_table;
pub mod key_set;
pub mod mask;
pub mod sliding;
pub mod sort;
pub mod sums;
pub mod vector;

pub use cast::doubles;

/// The tuples that move through the pipeline together: few enough to stay in the first cache.
pub const VECTOR_LEN: usize = 1024;
