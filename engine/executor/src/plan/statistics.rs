//! Variances, covariances, correlation and regression, as formulas over sums of products.

use dbo_estimator::{Formula, Function};
use dbo_kernels::double_double::DoubleDouble;
use dbo_sql::dialect::{Divisor, MomentStatistic};

/// A difference that is this small beside its terms is their rounding error.
const NOISE: f64 = 1e-26;

/// The formula of a `statistic` of `y` and `x`. Given `[i, j]` with `i + j <= 2`, `total` gives the
/// sum of `y^i * x^j`, where each argument is first reduced by its entry in `shifts`. Each call of
/// `total` has the query keep that sum, so a formula asks only for those that it needs.
pub fn formula(
    statistic: MomentStatistic,
    shifts: [f64; 2],
    total: impl FnMut([u8; 2]) -> Formula,
) -> Formula {
    use MomentStatistic::*;
    let mut sums = PowerSums { total, shifts };
    match statistic {
        Variance(divisor) => sums.centred(Y, Y) / sums.count(divisor),
        Deviation(divisor) => (sums.centred(Y, Y) / sums.count(divisor)).power(0.5),
        Covariance(divisor) => sums.centred(Y, X) / sums.count(divisor),
        Correlation => sums.correlation(),
        RSquared => sums.correlation() * sums.correlation(),
        Slope => sums.slope(),
        Intercept => sums.mean(Y) - sums.slope() * sums.mean(X),
        Pairs => sums.count(Divisor::Population),
        MeanX => sums.mean(X),
        MeanY => sums.mean(Y),
        Sxx => sums.centred(X, X),
        Sxy => sums.centred(Y, X),
        Syy => sums.centred(Y, Y),
    }
}

/// The positions of the two arguments.
const Y: usize = 0;
const X: usize = 1;

struct PowerSums<Total> {
    total: Total,
    shifts: [f64; 2],
}

impl<Total: FnMut([u8; 2]) -> Formula> PowerSums<Total> {
    /// The sum of the product of these arguments.
    fn sum(&mut self, arguments: &[usize]) -> Formula {
        let mut powers = [0, 0];
        arguments.iter().for_each(|&argument| powers[argument] += 1);
        (self.total)(powers)
    }

    fn count(&mut self, divisor: Divisor) -> Formula {
        match divisor {
            Divisor::Sample => self.sum(&[]) - Formula::Constant(1.0),
            Divisor::Population => self.sum(&[]),
        }
    }

    fn mean(&mut self, argument: usize) -> Formula {
        self.sum(&[argument]) / self.sum(&[]) + Formula::Constant(self.shifts[argument])
    }

    /// The sum of the products of two arguments, each less its mean.
    fn centred(&mut self, a: usize, b: usize) -> Formula {
        self.sum(&[a, b]) - self.sum(&[a]) * self.sum(&[b]) / self.sum(&[])
    }

    fn slope(&mut self) -> Formula {
        self.centred(Y, X) / self.centred(X, X)
    }

    fn correlation(&mut self) -> Formula {
        self.centred(Y, X) / (self.centred(Y, Y) * self.centred(X, X)).power(0.5)
    }
}

/// Evaluates the result of [`formula`] on these totals. Returns `None`, for NULL, if it divides by
/// zero. Only arithmetic and powers are known here. A power is taken of the absolute value, so an odd
/// power must be written as a product.
pub fn evaluate(formula: &Formula, total: &impl Fn(usize) -> DoubleDouble) -> Option<DoubleDouble> {
    let of = |part| evaluate(part, total);
    Some(match formula {
        Formula::Total(number) => total(*number),
        Formula::Constant(value) => (*value).into(),
        Formula::Add(a, b) => of(a)? + of(b)?,
        Formula::Subtract(a, b) => {
            let a = of(a)?;
            let difference = a + -of(b)?;
            if difference.high.abs() <= NOISE * a.high.abs() {
                DoubleDouble::default()
            } else {
                difference
            }
        }
        Formula::Multiply(a, b) => of(a)? * of(b)?,
        Formula::Divide(a, b) => of(a)? / of(b).filter(|divisor| divisor.high != 0.0)?,
        // An estimate of zero may have been rounded to just below it.
        Formula::Apply(Function::Power(exponent), inner) => {
            of(inner)?.high.abs().powf(*exponent).into()
        }
        _ => unreachable!("no statistic has any other part"),
    })
}
