//! The registry of the aggregate functions that have an estimator.

/// How an aggregate function is computed from a sample. Any other runs only on whole groups.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregateKind {
    Count,
    Sum,
    Average,
    Min,
    Max,
    Quantile {
        is_discrete: bool,
    },
    /// A formula over sums of products, such as a variance or a regression line.
    Statistic,
}

impl AggregateKind {
    /// The kind of the function with this name, if it has an estimator.
    pub fn of(name: &str) -> Option<Self> {
        Some(match name {
            "count" => Self::Count,
            "sum" => Self::Sum,
            "avg" => Self::Average,
            "min" => Self::Min,
            "max" => Self::Max,
            "median" | "percentile_cont" => Self::Quantile { is_discrete: false },
            "percentile_disc" => Self::Quantile { is_discrete: true },
            "var" | "var_pop" | "stddev" | "stddev_pop" | "covar_samp" | "covar_pop" | "corr"
            | "regr_avgx" | "regr_avgy" | "regr_count" | "regr_intercept" | "regr_r2"
            | "regr_slope" | "regr_sxx" | "regr_sxy" | "regr_syy" => Self::Statistic,
            _ => return None,
        })
    }
}
