//! Confidence bounds for one cell.
//!
//! The interval is Student's, on the variance of a total under sampling without replacement
//! (Cochran, *Sampling Techniques*, ch. 2 and 9), with two departures that keep it honest while
//! little is known: the pad, which widens it, and the rule of 30 units, which delays it.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::formula::Linear;
use crate::{Formula, Layout, Sample};

/// A cell has no bounds until each of its totals has met this many units that changed it.
pub const MIN_CONTRIBUTING_UNITS: u32 = 30;

/// The relative error allowed for in sums of products, which cancel when a mean dwarfs its spread.
const ROUNDING_ERROR: f64 = 64.0 * f64::EPSILON;

/// A closed range of values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// Holds nothing, and is what [`Interval::including`] starts from.
    pub const EMPTY: Self = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };
    pub const EVERYTHING: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };

    pub fn including(self, value: f64) -> Self {
        self.hull(Self { low: value, high: value })
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    pub fn contains(&self, value: f64) -> bool {
        self.low <= value && value <= self.high
    }

    /// The distance from `value` to the farther end.
    pub fn reach_from(&self, value: f64) -> f64 {
        (value - self.low).max(self.high - value)
    }
}

/// An estimate, with bounds once they can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    pub estimate: f64,
    pub bounds: Option<Interval>,
}

/// Estimates the cells of one snapshot.
pub struct Estimator<'a> {
    layout: &'a Layout,
    sample: &'a Sample,
    row_ranges: &'a [Interval],
    /// Standard errors from the estimate to a bound. NaN while there are too few units.
    critical_value: f64,
}

impl<'a> Estimator<'a> {
    /// `row_ranges` holds, for each total, what one row that reaches a group can add to it.
    /// `confidence` lies strictly between 0 and 1.
    pub fn new(
        layout: &'a Layout,
        sample: &'a Sample,
        row_ranges: &'a [Interval],
        confidence: f64,
    ) -> Self {
        let critical_value = StudentsT::new(0.0, 1.0, sample.effective_units() - 1.0)
            .map_or(f64::NAN, |student| student.inverse_cdf(0.5 + confidence / 2.0));
        Self { layout, sample, row_ranges, critical_value }
    }

    /// The Horvitz-Thompson estimate of one total of the group with these moments.
    pub fn total(&self, state: &[f64], total: usize) -> f64 {
        self.layout.estimate(state, total, self.sample)
    }

    /// Estimates `formula` for the group with these moments and exactly `known` values.
    pub fn cell(&self, formula: &Formula, state: &[f64], known: &[f64]) -> Cell {
        let linearise = |part: &Formula| part.linearise(&|total| self.total(state, total), known);
        // A quotient is not nearly linear, nor even bounded, while its divisor could be zero.
        let mut divisors_are_clear = true;
        formula.visit(&mut |part| {
            if let Formula::Divide(_, divisor) = part {
                let bounds = self.interval(&linearise(divisor), state);
                divisors_are_clear &= bounds.is_some_and(|bounds| !bounds.contains(0.0));
            }
        });
        let linear = linearise(formula);
        let mut bounds = self.interval(&linear, state).filter(|_| divisors_are_clear);
        if let (Formula::Total(total), Some(bounds)) = (formula, &mut bounds) {
            let (range, seen) = (self.row_ranges[*total], self.layout.seen(state, *total));
            if range.low >= 0.0 {
                bounds.low = bounds.low.max(seen);
            } else if range.high <= 0.0 {
                bounds.high = bounds.high.min(seen);
            }
        }
        Cell { estimate: linear.value, bounds }
    }

    fn interval(&self, linear: &Linear, state: &[f64]) -> Option<Interval> {
        let is_thin = |&(total, _): &(usize, f64)| {
            self.layout.contributing_units(state, total) < f64::from(MIN_CONTRIBUTING_UNITS)
        };
        if linear.gradient.iter().any(is_thin) {
            return None;
        }
        let reach = self.critical_value * self.variance(linear, state).sqrt() + linear.slack;
        let (low, high) = (linear.value - reach, linear.value + reach);
        (low.is_finite() && high.is_finite()).then_some(Interval { low, high })
    }

    fn variance(&self, linear: &Linear, state: &[f64]) -> f64 {
        let (mut squares, mut magnitude) = (0.0, 0.0);
        for &(a, by_a) in &linear.gradient {
            magnitude += by_a * by_a * self.layout.product(state, a, a);
            for &(b, by_b) in &linear.gradient {
                squares += by_a * by_b * self.layout.centred_product(state, a, b, self.sample);
            }
        }
        let units = self.sample.effective_units();
        let squares = (squares.abs() + ROUNDING_ERROR * magnitude) * units / (units - 1.0);
        let share = self.sample.share();
        (1.0 - share) / (share * share) * (squares + self.pad(linear).powi(2))
    }

    /// The most that one row not yet seen could move the linearised cell.
    fn pad(&self, linear: &Linear) -> f64 {
        let (mut low, mut high) = (0.0, 0.0);
        for &(total, slope) in &linear.gradient {
            let range = self.row_ranges[total];
            low += f64::min(slope * range.low, slope * range.high);
            high += f64::max(slope * range.low, slope * range.high);
        }
        f64::max(-low, high)
    }
}
