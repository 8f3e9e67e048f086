//! Guessing how many groups some keys make, from an index or from a sample.

use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_executor::expr::{Compiler, Filter, members};
use dbo_executor::grouping::Grouping;

const SAMPLE_ROWS: u32 = 8192;

/// An estimate of the number and size of the groups that some keys make.
#[derive(Clone, Copy)]
pub(crate) struct Cardinality {
    pub groups: f64,
    /// The number of rows in the group of a typical row.
    pub typical_rows: f64,
}

impl Cardinality {
    /// Estimates the groups of `keys` that use only this `input`.
    pub fn of(keys: &[Expr], input: usize, compiler: &mut Compiler) -> Result<Self> {
        let table = &compiler.inputs.list[input].table;
        let rows = f64::from(table.rows());
        for position in keys.iter().filter_map(|key| compiler.inputs.position_of(key)) {
            let Some(index) = table.index(position)? else { continue };
            let groups = index.distinct_keys() as f64;
            let largest = index.max_fan_out() as f64;
            if largest <= 1.0 || keys.len() == 1 && largest <= 4.0 * rows / groups {
                return Ok(Self { groups, typical_rows: rows / groups.max(1.0) });
            }
        }
        // A key that fails here may be guarded by a filter.
        let sample = Filter::sample_of(input, table, SAMPLE_ROWS);
        let mut words =
            Grouping::new(keys, Vec::new(), compiler)?.words(&sample, 0).unwrap_or_default();
        words.sort_unstable();
        let sizes: Vec<f64> = words.chunk_by(i64::eq).map(|run| run.len() as f64).collect();
        let [once, twice] =
            [1.0, 2.0].map(|times| sizes.iter().filter(|&&size| size == times).count() as f64);
        let pairs = |rows: &f64| rows * (rows - 1.0);
        Ok(Self {
            // This is Chao's estimator (1984) of the number of distinct values.
            groups: (sizes.len() as f64 + pairs(&once) / (2.0 * (twice + 1.0))).min(rows),
            typical_rows: 1.0
                + rows * sizes.iter().map(pairs).sum::<f64>()
                    / pairs(&(words.len() as f64)).max(1.0),
        })
    }

    /// Estimates the groups that keys on any inputs make among the rows of the largest input. The
    /// inputs are taken to be independent.
    pub fn of_all(keys: &[Expr], compiler: &mut Compiler) -> Result<Self> {
        let inputs = compiler.inputs;
        let rows = f64::from(inputs.list.iter().map(|input| input.table.rows()).max().unwrap_or(0));
        let mut all = Self { groups: 1.0, typical_rows: rows };
        for input in members(keys.iter().fold(0, |set, key| set | inputs.used_by(key))) {
            let own: Vec<_> =
                keys.iter().filter(|key| inputs.used_by(key) == 1 << input).cloned().collect();
            let own_rows = f64::from(inputs.list[input].table.rows());
            if !own.is_empty() && own_rows > 0.0 {
                let own = Self::of(&own, input, compiler)?;
                all = Self {
                    groups: rows.min(all.groups * own.groups),
                    typical_rows: all.typical_rows * own.typical_rows / own_rows,
                };
            }
        }
        Ok(all)
    }
}
