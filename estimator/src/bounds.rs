//! Confidence bounds for one cell.
//!
//! The interval is Student's, on the variance of a total under sampling without replacement
//! (Cochran, *Sampling Techniques*, ch. 2 and 9), with two departures that keep it honest while
//! little is known: the pad, which widens it, and the rule of 30 units, which delays it.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal};

use crate::formula::Linear;
use crate::{Formula, Layout, Sampling, Step};

/// A cell has no bounds until each of its totals has met this many units that changed it.
pub const MIN_CONTRIBUTING_UNITS: u32 = 30;

/// The first cells to pass that rule are those whose sample ran high. So bounds start wider by this
/// share, which falls to nothing over so many more units.
const NEWCOMER_WIDENING: f64 = 0.3;
const NEWCOMER_UNITS: f64 = 6.0;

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

/// The moments of one group.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    /// For each step, the states of the groups end to end. A step lacks those that came after it.
    pub states: &'a [Vec<f64>],
    pub number: usize,
}

/// Estimates the cells of one snapshot.
pub struct Estimator<'a> {
    layout: &'a Layout,
    steps: &'a [Step],
    /// The number and the weight of each step that has any.
    weights: Vec<(usize, f64)>,
    tuple_ranges: &'a [Interval],
    /// The variance of the one imagined unit, were each of its tuples to add 1.
    pad_variance: f64,
    /// Standard errors from the estimate to a bound.
    critical_value: f64,
}

impl<'a> Estimator<'a> {
    /// Combines `steps` with `weights`, which add up to 1. `tuple_ranges` holds, for each total,
    /// what one tuple can add to it. `confidence` lies strictly between 0 and 1.
    pub fn new(
        layout: &'a Layout,
        steps: &'a [Step],
        weights: &[f64],
        tuple_ranges: &'a [Interval],
        confidence: f64,
    ) -> Self {
        let weights: Vec<_> =
            weights.iter().copied().enumerate().filter(|(_, weight)| *weight > 0.0).collect();
        let (mut pad_variance, mut vagueness) = (0.0, 0.0);
        for &(step, weight) in &weights {
            pad_variance = f64::max(pad_variance, weight * weight * steps[step].pad_variance());
            // Satterthwaite's degrees of freedom, as each step has its weight's share of the variance.
            vagueness += weight * weight / (steps[step].sampling.units() - 1.0);
        }
        let critical_value = student_quantile(confidence, vagueness.recip());
        Self { layout, steps, weights, tuple_ranges, pad_variance, critical_value }
    }

    /// The Horvitz-Thompson estimate of one total of a group.
    pub fn total(&self, group: Group, total: usize) -> f64 {
        self.states(group)
            .map(|(weight, sampling, state)| {
                weight * self.layout.estimate(state, total, sampling.probability())
            })
            .sum()
    }

    /// Estimates `formula` for a group with these exactly `known` values.
    pub fn cell(&self, formula: &Formula, group: Group, known: &[f64]) -> Cell {
        let linearise = |part: &Formula| part.linearise(&|total| self.total(group, total), known);
        // A quotient is not nearly linear, nor even bounded, while its divisor could be zero.
        let mut divisors_are_clear = true;
        formula.visit(&mut |part| {
            if let Formula::Divide(_, divisor) | Formula::Provided(_, divisor) = part {
                let bounds = self.interval(&linearise(divisor), group);
                divisors_are_clear &= bounds.is_some_and(|bounds| !bounds.contains(0.0));
            }
        });
        let linear = linearise(formula);
        let mut bounds = self
            .interval(&linear, group)
            .filter(|_| divisors_are_clear && !self.is_thin(formula, group));
        if let (Formula::Total(total), Some(bounds)) = (formula, &mut bounds) {
            let range = self.tuple_ranges[*total];
            let seen = self.states(group).map(|(_, _, state)| self.layout.seen(state, *total));
            if range.low >= 0.0 {
                bounds.low = seen.fold(bounds.low, f64::max);
            } else if range.high <= 0.0 {
                bounds.high = seen.fold(bounds.high, f64::min);
            }
        }
        Cell { estimate: linear.value, bounds }
    }

    /// Whether some total of `formula` has met too few units for the cell to have bounds.
    pub fn is_thin(&self, formula: &Formula, group: Group) -> bool {
        let mut is_thin = false;
        formula.visit(&mut |part| {
            if let Formula::Total(total) = part {
                is_thin |=
                    self.contributing_units(group, *total) < f64::from(MIN_CONTRIBUTING_UNITS);
            }
        });
        is_thin
    }

    /// The group's state in each step that has a weight, unless it came after that step.
    fn states<'b>(
        &'b self,
        group: Group<'b>,
    ) -> impl Iterator<Item = (f64, &'b Sampling, &'b [f64])> {
        self.weights.iter().filter_map(move |&(step, weight)| {
            let sampling = &self.steps[step].sampling;
            let len = sampling.state_len(self.layout);
            Some((
                weight,
                sampling,
                group.states[step].get(group.number * len..(group.number + 1) * len)?,
            ))
        })
    }

    fn contributing_units(&self, group: Group, total: usize) -> f64 {
        self.states(group).map(|(_, _, state)| self.layout.contributing_units(state, total)).sum()
    }

    fn interval(&self, linear: &Linear, group: Group) -> Option<Interval> {
        let units = linear.gradient.iter().map(|&(total, _)| self.contributing_units(group, total));
        let spare_units = units.fold(f64::INFINITY, f64::min) - f64::from(MIN_CONTRIBUTING_UNITS);
        let widening =
            1.0 + NEWCOMER_WIDENING * (1.0 - spare_units / NEWCOMER_UNITS).clamp(0.0, 1.0);
        let variances = self.states(group).map(|(weight, sampling, state)| {
            weight * weight * self.variance(linear, sampling, state)
        });
        let variance = variances.sum::<f64>() + self.pad_variance * self.pad(linear).powi(2);
        let reach = widening * self.critical_value * variance.sqrt() + linear.slack;
        let (low, high) = (linear.value - reach, linear.value + reach);
        (low.is_finite() && high.is_finite()).then_some(Interval { low, high })
    }

    fn variance(&self, linear: &Linear, sampling: &Sampling, state: &[f64]) -> f64 {
        let (mut squares, mut magnitude) = (0.0, 0.0);
        for &(a, by_a) in &linear.gradient {
            magnitude += by_a * by_a * self.layout.product(state, a, a).abs();
            for &(b, by_b) in &linear.gradient {
                squares += by_a
                    * by_b
                    * match sampling {
                        Sampling::Units(sample) => self.layout.centred_product(state, a, b, sample),
                        Sampling::Lucky { .. } => self.layout.product(state, a, b),
                    };
            }
        }
        let probability = sampling.probability();
        let weight = match sampling {
            Sampling::Units(sample) => {
                (1.0 - probability) / (1.0 - sample.effective_units().recip())
            }
            // The products were weighted as they were added.
            Sampling::Lucky { .. } => 1.0,
        };
        weight * (squares.abs() + ROUNDING_ERROR * magnitude) / (probability * probability)
    }

    /// The most that one tuple not yet seen could move the linearised cell.
    fn pad(&self, linear: &Linear) -> f64 {
        let (mut low, mut high) = (0.0, 0.0);
        for &(total, slope) in &linear.gradient {
            let range = self.tuple_ranges[total];
            if range == Interval::EVERYTHING {
                return f64::INFINITY;
            }
            low += f64::min(slope * range.low, slope * range.high);
            high += f64::max(slope * range.low, slope * range.high);
        }
        f64::max(-low, high)
    }
}

/// The two-sided quantile of Student's t, by the series of Abramowitz and Stegun (26.7.5). It is
/// good to five digits from the 30 units that bounds need. The iteration in statrs never ends when
/// there are millions.
fn student_quantile(confidence: f64, degrees_of_freedom: f64) -> f64 {
    const TERMS: [(&[f64], f64); 4] = [
        (&[1.0, 1.0], 4.0),
        (&[5.0, 16.0, 3.0], 96.0),
        (&[3.0, 19.0, 17.0, -15.0], 384.0),
        (&[79.0, 776.0, 1482.0, -1920.0, -945.0], 92160.0),
    ];
    let normal = -Normal::standard().inverse_cdf((1.0 - confidence) / 2.0);
    let correction = TERMS.iter().rev().fold(0.0, |later, (coefficients, divisor)| {
        let polynomial = coefficients.iter().fold(0.0, |sum, next| sum * normal * normal + next);
        (later + polynomial / divisor) / degrees_of_freedom
    });
    normal * (1.0 + correction)
}
