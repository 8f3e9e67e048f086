//! Numbers of about 32 digits, as the sum of two doubles (Dekker, 1971). A variance is the small
//! difference of two large sums, which plain doubles would lose.

use std::ops::{Add, AddAssign, Div, Mul, Neg};

/// The number `high + low`, in which `low` holds what rounding took from `high`.
#[derive(Clone, Copy, Debug, Default)]
pub struct DoubleDouble {
    pub high: f64,
    low: f64,
}

impl From<f64> for DoubleDouble {
    fn from(high: f64) -> Self {
        Self { high, low: 0.0 }
    }
}

impl DoubleDouble {
    /// The product of two doubles, without rounding.
    #[inline(always)]
    pub fn product(a: f64, b: f64) -> Self {
        Self { high: a * b, low: a.mul_add(b, -(a * b)) }
    }

    /// The sum of two doubles, without rounding.
    #[inline(always)]
    fn sum(a: f64, b: f64) -> Self {
        let high = a + b;
        let from_b = high - a;
        Self { high, low: (a - (high - from_b)) + (b - from_b) }
    }
}

/// `+=` is quicker than `+`, as it lets the low part grow.
impl AddAssign for DoubleDouble {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        let sum = Self::sum(self.high, other.high);
        *self = Self { high: sum.high, low: self.low + (other.low + sum.low) };
    }
}

impl Add for DoubleDouble {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self += other;
        Self::sum(self.high, self.low)
    }
}

impl Neg for DoubleDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self { high: -self.high, low: -self.low }
    }
}

impl Mul for DoubleDouble {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::product(self.high, other.high)
            + Self::from(self.high * other.low + self.low * other.high)
    }
}

impl Div for DoubleDouble {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let first = self.high / other.high;
        let rest = self + -(other * Self::from(first));
        Self::sum(first, rest.high / other.high)
    }
}
