//! Aggregate functions as the executor computes them: totals, each of which adds up one number for
//! each tuple, and order statistics, each of which chooses the value of one tuple.

use datafusion::logical_expr::Expr;
use dbo_estimator::{Formula, TupleRange};

use crate::expr::{Fallback, KeyBytes};
use crate::plan::Scalar;

/// The aggregate functions of a query, and the totals and order statistics that they are made of.
pub struct Totals {
    pub list: Vec<Total>,
    pub order_statistics: Vec<OrderStatistic>,
    /// The functions of the query, in its order.
    pub aggregates: Vec<Aggregate>,
}

impl Totals {
    /// The number of quantiles, each of which keeps many values for each group.
    pub fn quantiles(&self) -> usize {
        self.order_statistics
            .iter()
            .filter(|statistic| matches!(statistic, OrderStatistic::Quantile { .. }))
            .count()
    }

    /// The total that counts tuples. Every query has it: a group exists if it is not zero.
    pub const TUPLES: usize = 0;

    /// Whether the totals cannot fail, and so may be computed on tuples that the query rejects.
    pub fn are_infallible(&self) -> bool {
        self.order_statistics.is_empty() && self.list.iter().all(Total::is_infallible)
    }
}

impl Total {
    /// Whether the addend is a word that cannot fail to be computed.
    pub fn is_infallible(&self) -> bool {
        match &self.addend {
            Addend::One => true,
            Addend::Present(scalar) | Addend::Words(scalar) => scalar.is_infallible(),
            Addend::Decimals(_) | Addend::Product(..) => false,
        }
    }
}

/// A sum over the tuples of a group, which is what the estimator estimates.
pub struct Total {
    pub addend: Addend,
    /// The sum of the addends, divided by this, is the value.
    pub divisor: f64,
    /// What one tuple can add to the value. It has no limits until they are derived.
    pub range: TupleRange,
    /// A tuple adds the product of these expressions, each less a constant. A count has none.
    pub terms: Vec<(Expr, f64)>,
}

/// What a tuple adds to a total. A NULL adds nothing.
pub enum Addend {
    One,
    /// One, unless the scalar is NULL.
    Present(Scalar),
    /// An integer, the digits of a decimal, or a double.
    Words(Scalar),
    /// The digits of a decimal that may outgrow a word.
    Decimals(Fallback),
    /// Two numbers to these powers, which add up to 2 at most, unless one of them is NULL.
    Product([Factor; 2], [u8; 2]),
}

/// An integer, the digits of a decimal, or a double, less a constant that keeps it small.
#[derive(Clone)]
pub struct Factor {
    pub scalar: Scalar,
    /// The word of that constant.
    pub shift: i64,
}

/// An aggregate that chooses a value by its rank: MIN, MAX or a quantile.
pub enum OrderStatistic {
    /// MIN or MAX of words that order as their values do.
    Extreme {
        scalar: Scalar,
        is_max: bool,
        argument: Expr,
        limits: TupleRange,
    },
    /// MIN or MAX of any other values, which are compared by their encoded bytes.
    ExtremeBytes {
        encoding: KeyBytes,
        is_max: bool,
        argument: Expr,
        limits: TupleRange,
    },
    Quantile {
        scalar: Scalar,
        share: f64,
        is_discrete: bool,
    },
}

/// An aggregate function, by the numbers of its totals. With a count of zero, the others are NULL.
pub enum Aggregate {
    Count { count: usize },
    Sum { sum: usize, count: usize },
    Average { sum: usize, count: usize },
    Statistic(Formula),
    OrderStatistic(usize),
}

impl Aggregate {
    /// The aggregate in terms of the totals, or `None` for an order statistic.
    pub fn formula(&self) -> Option<Formula> {
        match *self {
            Self::Count { count: total } | Self::Sum { sum: total, .. } => {
                Some(Formula::Total(total))
            }
            Self::Average { sum, count } => Some(Formula::Total(sum) / Formula::Total(count)),
            Self::Statistic(ref formula) => Some(formula.clone()),
            Self::OrderStatistic(_) => None,
        }
    }
}
