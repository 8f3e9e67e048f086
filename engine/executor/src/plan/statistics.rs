//! Variances, covariances, correlation and regression, as formulas over sums of products.

use dbo_estimator::{Formula, Function};
use dbo_kernels::double_double::DoubleDouble;

/// A difference that is this small beside its terms is their rounding error.
const NOISE: f64 = 1e-26;

/// The formula of the aggregate `name`, or `None` if it is no such statistic. Its arguments are `y`
/// and `x`, or just `y`. Given `[i, j]`, `total` gives the sum of `y^i * x^j`, where each argument
/// is first reduced by its entry in `shifts`.
pub fn formula(
    name: &str,
    shifts: [f64; 2],
    mut total: impl FnMut([u8; 2]) -> Formula,
) -> Option<Formula> {
    const Y: [u8; 2] = [1, 0];
    const X: [u8; 2] = [0, 1];
    let mut centred = |a: [u8; 2], b: [u8; 2]| {
        total([a[0] + b[0], a[1] + b[1]]) - total(a) * total(b) / total([0, 0])
    };
    let spread = match name {
        "var" | "var_pop" | "stddev" | "stddev_pop" | "regr_syy" => centred(Y, Y),
        "regr_sxx" => centred(X, X),
        "covar_samp" | "covar_pop" | "regr_sxy" => centred(Y, X),
        "regr_slope" | "regr_intercept" => centred(Y, X) / centred(X, X),
        "corr" | "regr_r2" => centred(Y, X) / (centred(Y, Y) * centred(X, X)).power(0.5),
        "regr_count" => return Some(total([0, 0])),
        "regr_avgy" | "regr_avgx" => Formula::Constant(0.0),
        _ => return None,
    };
    let count = total([0, 0]);
    let mut mean =
        |side: usize| total([Y, X][side]) / count.clone() + Formula::Constant(shifts[side]);
    Some(match name {
        "var_pop" | "covar_pop" => spread / count,
        "var" | "covar_samp" => spread / (count - Formula::Constant(1.0)),
        "stddev_pop" => (spread / count).power(0.5),
        "stddev" => (spread / (count - Formula::Constant(1.0))).power(0.5),
        "regr_r2" => spread.clone() * spread,
        "regr_intercept" => mean(0) - spread * mean(1),
        "regr_avgy" => mean(0),
        "regr_avgx" => mean(1),
        _ => spread,
    })
}

/// Evaluates the result of [`formula`] on these totals. Returns `None`, for NULL, if it divides by
/// zero.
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
