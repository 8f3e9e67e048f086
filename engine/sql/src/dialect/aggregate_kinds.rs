//! The registry of the aggregate functions that have an estimator.

/// How an aggregate function is computed from a sample. Any other runs only on whole groups.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AggregateKind {
    Count,
    Sum,
    Average,
    Min,
    Max,
    Quantile { is_discrete: bool },
    Statistic(MomentStatistic),
}

/// A formula over sums of products of `y` and `x`. With one argument, that is both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MomentStatistic {
    Variance(Divisor),
    Deviation(Divisor),
    Covariance(Divisor),
    Correlation,
    RSquared,
    Slope,
    Intercept,
    /// The number of pairs with no NULL.
    Pairs,
    MeanX,
    MeanY,
    /// The sums of squares and of products, about the means.
    Sxx,
    Sxy,
    Syy,
}

/// What a sum of squares is divided by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Divisor {
    /// One less than the count.
    Sample,
    /// The count.
    Population,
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
            _ => Self::Statistic(MomentStatistic::of(name)?),
        })
    }
}

impl MomentStatistic {
    /// The statistic with this name, if it is one.
    pub fn of(name: &str) -> Option<Self> {
        Some(match name {
            "var" => Self::Variance(Divisor::Sample),
            "var_pop" => Self::Variance(Divisor::Population),
            "stddev" => Self::Deviation(Divisor::Sample),
            "stddev_pop" => Self::Deviation(Divisor::Population),
            "covar_samp" => Self::Covariance(Divisor::Sample),
            "covar_pop" => Self::Covariance(Divisor::Population),
            "corr" => Self::Correlation,
            "regr_r2" => Self::RSquared,
            "regr_slope" => Self::Slope,
            "regr_intercept" => Self::Intercept,
            "regr_count" => Self::Pairs,
            "regr_avgx" => Self::MeanX,
            "regr_avgy" => Self::MeanY,
            "regr_sxx" => Self::Sxx,
            "regr_sxy" => Self::Sxy,
            "regr_syy" => Self::Syy,
            _ => return None,
        })
    }
}
