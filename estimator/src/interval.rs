//! Ranges of values.

use serde::{Deserialize, Serialize};

/// A closed range of values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// The interval that holds nothing, from which [`Interval::including`] starts.
    pub const EMPTY: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };
    pub const EVERYTHING: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    pub fn including(self, value: f64) -> Self {
        self.hull(Self { low: value, high: value })
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub fn intersection(self, other: Self) -> Self {
        let common = Self { low: self.low.max(other.low), high: self.high.min(other.high) };
        if common.is_empty() { Self::EMPTY } else { common }
    }

    pub fn is_empty(&self) -> bool {
        self.low > self.high
    }

    /// Whether the interval has an end on both sides. An empty interval counts as limited.
    pub fn is_limited(&self) -> bool {
        self.low > f64::NEG_INFINITY && self.high < f64::INFINITY
    }

    pub fn contains(&self, value: f64) -> bool {
        self.low <= value && value <= self.high
    }

    /// The distance from `value` to the farther end.
    pub fn reach_from(&self, value: f64) -> f64 {
        (value - self.low).max(self.high - value)
    }
}
