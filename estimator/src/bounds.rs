//! Confidence bounds for one cell.
//!
//! The interval is Student's, on the variance of a total under sampling without replacement
//! (Cochran, *Sampling Techniques*, ch. 2 and 9), with two departures that keep it honest while
//! little is known: the pad, which widens it, and the rule of 30 units, which delays it.

use statrs::distribution::{ContinuousCDF, Normal};

use crate::formula::{Linear, Values};
use crate::{Formula, Interval, Layout, RankSample, Sampling, Step};

/// A cell has no bounds until each of its totals has met this many units that changed it.
pub const MIN_CONTRIBUTING_UNITS: u32 = 30;

/// The first cells to reach [`MIN_CONTRIBUTING_UNITS`] are those whose sample ran high. So bounds
/// start wider by this share, which falls to nothing over the next `NEWCOMER_UNITS` units.
const NEWCOMER_WIDENING: f64 = 0.3;
const NEWCOMER_UNITS: f64 = 6.0;

/// The relative error allowed for in sums of products, which cancel when a mean dwarfs its spread.
const ROUNDING_ERROR: f64 = 64.0 * f64::EPSILON;

/// An estimate, with bounds once they can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    pub estimate: f64,
    pub bounds: Option<Interval>,
}

/// The moments and the known values of one group of a query.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    /// For each step, the moments of all groups, end to end. A step lacks the groups that were
    /// first met after it.
    pub states: &'a [Vec<f64>],
    /// The group's position in each of the `states`.
    pub number: usize,
    /// Whether the group is known to have no row outside the sampled table's head.
    pub is_all_head: bool,
    /// The values of [`Formula::Known`].
    pub known: &'a [f64],
    /// For each [`Formula::Over`], the positions of its groups in the list that is given to
    /// [`Estimator::cell`].
    pub frames: &'a [Vec<u32>],
}

impl<'a> Group<'a> {
    pub fn new(states: &'a [Vec<f64>], number: usize) -> Self {
        Self { states, number, is_all_head: false, known: &[], frames: &[] }
    }
}

/// The range of what one tuple can add to a total.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TupleRange {
    /// The range for any tuple.
    pub any: Interval,
    /// The range for a tuple whose row of the streamed table is outside the head.
    pub body: Interval,
}

impl From<Interval> for TupleRange {
    fn from(any: Interval) -> Self {
        Self { any, body: any }
    }
}

/// Estimates the cells of one snapshot.
pub struct Estimator<'a> {
    layout: &'a Layout,
    steps: &'a [Step],
    /// The number and the weight of each step whose weight is above zero.
    weights: Vec<(usize, f64)>,
    ranges: &'a [TupleRange],
    /// The variance of the pad's imagined unit, if its tuples are of the body and each adds 1.
    body_pad_variance: f64,
    /// The variance of that unit if its tuples are of the head. It is 0 once those are all found.
    head_pad_variance: f64,
    /// The number of standard errors from the estimate to a bound.
    critical_value: f64,
    degrees_of_freedom: f64,
    confidence: f64,
    quantile_confidence: f64,
}

/// The groups that the formula of one cell can refer to.
struct Scope<'a> {
    estimator: &'a Estimator<'a>,
    groups: &'a [Group<'a>],
}

impl Values for Scope<'_> {
    fn total(&self, group: usize, total: usize) -> f64 {
        self.estimator.total(self.groups[group], total)
    }

    fn units(&self, group: usize, total: usize) -> f64 {
        self.estimator.units(self.groups[group], total)
    }

    fn known(&self, group: usize, entry: usize) -> f64 {
        self.groups[group].known[entry]
    }

    fn frame(&self, group: usize, frame: usize) -> &[u32] {
        &self.groups[group].frames[frame]
    }
}

impl<'a> Estimator<'a> {
    /// Combines `steps` with `weights`, which add up to 1. There is a range for each total.
    /// `confidence` lies strictly between 0 and 1.
    pub fn new(
        layout: &'a Layout,
        steps: &'a [Step],
        weights: &[f64],
        ranges: &'a [TupleRange],
        confidence: f64,
    ) -> Self {
        let weights: Vec<_> =
            weights.iter().copied().enumerate().filter(|(_, weight)| *weight > 0.0).collect();
        let mut body_pad_variance = 0.0_f64;
        let mut head_pad_variance = 0.0_f64;
        let mut inverse_degrees = 0.0;
        for &(number, weight) in &weights {
            let step = &steps[number];
            body_pad_variance = body_pad_variance.max(weight * weight * step.pad_variance());
            head_pad_variance =
                head_pad_variance.max((weight * step.head_exposure).powi(2) * step.pad_variance());
            // The degrees of freedom are Satterthwaite's, with each step taken to have its weight's
            // share of the variance.
            inverse_degrees += weight * weight / (step.sampling.units() - 1.0);
        }
        let degrees_of_freedom = inverse_degrees.recip();
        let critical_value = student_quantile(confidence, degrees_of_freedom);
        if weights.iter().all(|&(number, _)| steps[number].head_exposure == 0.0) {
            // As in Wilson's interval for a rare event, surer bounds imagine more units. Lucky tuples
            // need no more, as their pad allows for several at once.
            body_pad_variance *= (critical_value * critical_value / 2.0).max(1.0);
        }
        Self {
            layout,
            steps,
            weights,
            ranges,
            body_pad_variance,
            head_pad_variance,
            critical_value,
            degrees_of_freedom,
            confidence,
            quantile_confidence: confidence,
        }
    }

    /// Gives the bounds of quantiles a confidence of their own.
    pub fn with_quantile_confidence(self, quantile_confidence: f64) -> Self {
        Self { quantile_confidence, ..self }
    }

    pub fn critical_value(&self) -> f64 {
        self.critical_value
    }

    /// Describes how the values of quantiles were sampled. Only the last stage of a query collects
    /// them.
    pub fn rank_sample(&self) -> RankSample {
        let last = self.steps.last().filter(|step| matches!(step.sampling, Sampling::Units(_)));
        RankSample {
            probability: last.map_or(1.0, |step| step.sampling.probability()),
            max_fan_out: last
                .filter(|step| step.head_exposure == 0.0)
                .map_or(f64::INFINITY, |step| step.max_fan_out),
            critical_value: student_quantile(self.quantile_confidence, self.degrees_of_freedom),
        }
    }

    /// Bounds the value of `formula` for all the groups that no step has met. Such a group has few
    /// units, which limits a sum but says nothing of a mean.
    pub fn unseen_bounds(&self, formula: &Formula) -> Interval {
        let tuples = self.weights.iter().filter_map(|&(number, _)| {
            let Step { sampling: Sampling::Units(sample), max_fan_out, .. } = &self.steps[number]
            else {
                return None;
            };
            // A group of n units is missed with a probability of at most (1 - share)^n, and there
            // may be as many groups as units.
            let chance = (1.0 - self.confidence) * sample.share() / sample.rows() as f64;
            Some(max_fan_out * chance.ln() / (-sample.share()).ln_1p())
        });
        let tuples = tuples.fold(f64::INFINITY, f64::min);
        let Some((terms, slack)) = formula.as_weighted_sum().filter(|_| tuples.is_finite()) else {
            return Interval::EVERYTHING;
        };
        let each = weighted_range(&terms, |total| self.unread_range(total)).including(0.0);
        Interval { low: tuples * each.low - slack, high: tuples * each.high + slack }
    }

    /// The range of what a tuple that has not been found can add to a total.
    fn unread_range(&self, total: usize) -> Interval {
        if self.has_whole_head() { self.ranges[total].body } else { self.ranges[total].any }
    }

    /// Whether all tuples of the streamed table's head rows have been found.
    pub fn has_whole_head(&self) -> bool {
        self.head_pad_variance == 0.0
    }

    /// The share of the rows that has been read, if the tuples are a simple random sample. That is
    /// so if one input is sampled, and each of its rows makes at most one tuple.
    fn simple_share(&self) -> Option<f64> {
        let [(number, _)] = self.weights[..] else { return None };
        let step = &self.steps[number];
        (self.has_whole_head() && step.max_fan_out == 1.0).then(|| step.sampling.probability())
    }

    /// The Horvitz-Thompson estimate of one total of a group.
    pub fn total(&self, group: Group, total: usize) -> f64 {
        self.states(group)
            .map(|(weight, sampling, state)| {
                weight * self.layout.estimate(state, total, sampling.probability())
            })
            .sum()
    }

    /// Estimates `formula` for the group at `position`. The other `groups` are there for its
    /// frames.
    pub fn cell(&self, formula: &Formula, groups: &[Group], position: usize) -> Cell {
        let mut poles = Vec::new();
        let linear =
            formula.linearise(position, &Scope { estimator: self, groups }, &mut poles).merged();
        let is_clear = |pole: Linear| {
            self.interval(&pole.merged(), groups).is_some_and(|bounds| !bounds.contains(0.0))
        };
        let is_sound =
            linear.units >= f64::from(MIN_CONTRIBUTING_UNITS) && poles.into_iter().all(is_clear);
        let mut bounds = self.interval(&linear, groups).filter(|_| is_sound);
        if let (Formula::Total(total), Some(bounds)) = (formula, &mut bounds) {
            let range = self.unread_range(*total);
            let seen =
                self.states(groups[position]).map(|(_, _, state)| self.layout.seen(state, *total));
            if range.low >= 0.0 {
                bounds.low = seen.fold(bounds.low, f64::max);
            } else if range.high <= 0.0 {
                bounds.high = seen.fold(bounds.high, f64::min);
            }
        }
        Cell { estimate: linear.value, bounds }
    }

    /// Tests quickly whether a formula without frames has met too few units to have bounds.
    pub fn is_thin(&self, formula: &Formula, group: Group) -> bool {
        let mut is_thin = false;
        formula.visit(&mut |part| {
            if let Formula::Total(total) = part {
                is_thin |= self.units(group, *total) < f64::from(MIN_CONTRIBUTING_UNITS);
            }
        });
        is_thin
    }

    /// The weight, the sampling and the group's state for each step that has a weight and has met
    /// the group.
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

    /// Whether no row that is still unread can change a total.
    fn is_certain(&self, group: Group, total: usize) -> bool {
        self.has_whole_head()
            && (group.is_all_head || self.ranges[total].body == Interval { low: 0.0, high: 0.0 })
    }

    fn units(&self, group: Group, total: usize) -> f64 {
        let units =
            self.states(group).map(|(_, _, state)| self.layout.contributing_units(state, total));
        if self.is_certain(group, total) { f64::INFINITY } else { units.sum() }
    }

    fn interval(&self, linear: &Linear, groups: &[Group]) -> Option<Interval> {
        let spare_units = linear.units - f64::from(MIN_CONTRIBUTING_UNITS);
        let widening =
            1.0 + NEWCOMER_WIDENING * (1.0 - spare_units / NEWCOMER_UNITS).clamp(0.0, 1.0);
        // Sums of doubles, and the arithmetic on them, are not quite those of the exact answer.
        let mut magnitude = 0.0;
        let mut variances = 0.0;
        let mut deviations = 0.0;
        let mut pad_variance = 0.0;
        let mut sampled = 0.0;
        let mut squared_sampled = 0.0;
        for slopes in linear.gradient.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let group = groups[slopes[0].0.0];
            magnitude += slopes
                .iter()
                .map(|&((_, total), slope)| (slope * self.total(group, total)).abs())
                .sum::<f64>();
            let slopes: Vec<_> = slopes
                .iter()
                .map(|&((_, total), slope)| (total, slope))
                .filter(|&(total, _)| !self.is_certain(group, total))
                .collect();
            let of_step = |(weight, sampling, state): (f64, _, _)| {
                weight * weight * self.variance(&slopes, sampling, state)
            };
            let variance: f64 = self.states(group).map(of_step).sum();
            variances += variance;
            deviations += variance.sqrt();
            pad_variance = f64::max(pad_variance, self.pad_variance(&slopes));
            for (_, _, state) in self.states(group) {
                let own: f64 = slopes
                    .iter()
                    .map(|&(total, slope)| slope * self.layout.sampled(state, total))
                    .sum();
                sampled += own;
                squared_sampled += own * own;
            }
        }
        let variance = match (self.simple_share(), &self.steps[self.weights.first()?.0].sampling) {
            // A row that is in one group is in no other, and that is all that ties the groups together.
            (Some(share), Sampling::Units(sample)) => {
                let covariances = (squared_sampled - sampled * sampled) / sample.rows() as f64;
                (variances + (1.0 - share) / (share * share) * covariances).abs()
            }
            // At worst, the estimates of all groups err in the same direction.
            _ => deviations * deviations,
        };
        let half_width =
            widening * self.critical_value * (variance + pad_variance).sqrt() + linear.slack;
        let half_width = half_width.max(ROUNDING_ERROR * magnitude);
        let (low, high) = (linear.value - half_width, linear.value + half_width);
        (low.is_finite() && high.is_finite() && (variance + pad_variance).is_finite())
            .then_some(Interval { low, high })
    }

    /// The variance, in one step, of the sum of some totals of one group, each times its slope.
    fn variance(&self, slopes: &[(usize, f64)], sampling: &Sampling, state: &[f64]) -> f64 {
        let mut squares = 0.0;
        let mut magnitude = 0.0;
        for &(a, by_a) in slopes {
            magnitude += by_a * by_a * self.layout.product(state, a, a).abs();
            for &(b, by_b) in slopes {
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

    /// The pad: the variance that one more unit would add to a weighted sum of totals, if that unit
    /// were as large as any can be.
    fn pad_variance(&self, slopes: &[(usize, f64)]) -> f64 {
        let largest = |range_of: fn(&TupleRange) -> Interval| {
            weighted_range(slopes, |total| range_of(&self.ranges[total])).reach_from(0.0)
        };
        if slopes.is_empty() {
            return 0.0;
        }
        let of_head = if self.has_whole_head() {
            0.0
        } else {
            self.head_pad_variance * largest(|range| range.any).powi(2)
        };
        of_head.max(self.body_pad_variance * largest(|range| range.body).powi(2))
    }
}

/// The range of what one tuple can add to the sum of some totals, each times its factor.
fn weighted_range(terms: &[(usize, f64)], range_of: impl Fn(usize) -> Interval) -> Interval {
    let mut sum = Interval { low: 0.0, high: 0.0 };
    for &(total, factor) in terms {
        let range = range_of(total);
        if !range.is_limited() {
            return Interval::EVERYTHING;
        }
        sum.low += f64::min(factor * range.low, factor * range.high);
        sum.high += f64::max(factor * range.low, factor * range.high);
    }
    sum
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
