//! The independent steps of a query, and their weights in its estimate (Jermaine, Arumugam, Pol and
//! Dobra, *Scalable approximate query processing with the DBO engine*, SIGMOD 2007).
//!
//! The paper weighs each step by its estimated variance. A step that has found nothing would then
//! claim to be certain, so here the weights rest only on how the steps sample.

use serde::{Deserialize, Serialize};

use crate::{Layout, MIN_CONTRIBUTING_UNITS, Sample};

/// How the moments of a step are gathered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sampling {
    /// The step samples units of one input.
    Units(Sample),
    /// The step samples the lucky tuples of several inputs. Each round finds this `share` of the
    /// tuples.
    Lucky { rounds: u32, share: f64 },
}

impl Sampling {
    /// The probability that a given tuple has been found.
    pub fn probability(&self) -> f64 {
        match self {
            Self::Units(sample) => sample.share(),
            Self::Lucky { rounds, share } => f64::from(*rounds) * share,
        }
    }

    /// The length of one group's state.
    pub fn state_len(&self, layout: &Layout) -> usize {
        match self {
            Self::Units(_) => layout.state_len(),
            Self::Lucky { .. } => layout.lucky_state_len(),
        }
    }

    /// The number of units on which the variance rests. Lucky tuples count as just the fewest that
    /// bounds need.
    pub(crate) fn units(&self) -> f64 {
        match self {
            Self::Units(sample) => sample.effective_units(),
            Self::Lucky { .. } => MIN_CONTRIBUTING_UNITS.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// Steps of one level may read the same rows, so only one of them counts.
    pub level: usize,
    pub sampling: Sampling,
    /// How many tuples a typical tuple is found with, itself included.
    pub tuples_per_unit: f64,
    /// The most tuples that one more unit could bring. Infinite if that is not known.
    pub max_fan_out: f64,
    /// The weight, relative to any other tuple, of an unseen tuple of one of the streamed table's
    /// head rows. It is 0 if all such tuples have been found.
    pub head_exposure: f64,
}

impl Step {
    pub fn new(level: usize, sampling: Sampling, tuples_per_unit: f64) -> Self {
        Self { level, sampling, tuples_per_unit, max_fan_out: 1.0, head_exposure: 1.0 }
    }

    /// The weight of each step. They add up to 1, unless no step has read anything.
    pub fn weights(steps: &[Self]) -> Vec<f64> {
        // A step that cannot tell its variance or its pad would leave the others without bounds.
        let is_ready = |step: &Self| {
            step.sampling.units() >= f64::from(MIN_CONTRIBUTING_UNITS)
                && step.max_fan_out.is_finite()
                && step.precision() > 0.0
        };
        let is_any_ready = steps.iter().any(is_ready);
        let precision =
            |step: &Self| if is_any_ready && !is_ready(step) { 0.0 } else { step.precision() };
        let mut weights = vec![0.0; steps.len()];
        let numbered: Vec<_> = steps.iter().enumerate().collect();
        for level in numbered.chunk_by(|(_, a), (_, b)| a.level == b.level) {
            let best = level.iter().max_by(|(_, a), (_, b)| precision(a).total_cmp(&precision(b)));
            if let Some(&(number, step)) = best {
                weights[number] = precision(step);
            }
        }
        let sum = weights.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        weights.iter().map(|weight| weight / sum).collect()
    }

    /// Approximates the inverse of the step's variance, on a scale that all steps share.
    fn precision(&self) -> f64 {
        let probability = self.sampling.probability();
        probability / ((1.0 - probability).max(f64::EPSILON) * self.tuples_per_unit)
    }

    /// The variance that one more unit would add, if it had the most tuples possible and each added
    /// 1.
    pub(crate) fn pad_variance(&self) -> f64 {
        let probability = self.sampling.probability();
        (1.0 - probability) * (self.max_fan_out / probability).powi(2)
    }
}
