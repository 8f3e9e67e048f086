//! One quantile of one group: its estimate, its bounds, and in the end its exact value.
//!
//! Bounds come from those of the share of the values below it (Woodruff, JASA 1952). The exact value
//! would need all values kept. But a random sample soon tells between which two it must lie, and
//! those outside are then only counted, as in Floyd and Rivest's selection (CACM 1975). That keeps
//! about eight times the square root of their number. The odds that it is ever outside are below one
//! in 10¹², and it would then be known to be.

use crate::MIN_CONTRIBUTING_UNITS;

/// By Hoeffding's bound, a sample's ranks are off by more than this times its root once in 10¹³.
const BRACKET_DEVIATIONS: f64 = 4.0;
const MIN_PRUNED_LEN: usize = 512;

/// How the sampled values of a quantile were drawn, and how sure its bounds must be.
#[derive(Clone, Copy, Debug)]
pub struct RankSample {
    /// The probability that a given value has been read.
    pub probability: f64,
    /// The most values that are drawn together. If it is infinite, there are no bounds.
    pub max_fan_out: f64,
    pub critical_value: f64,
}

/// Values are any integers that order as they should.
#[derive(Clone, Debug, Default)]
pub struct Ranks {
    /// Those that every run reads. They must all come first.
    certain: Vec<i64>,
    /// The sampled ones that lie strictly within the bracket, if there is one.
    inner: Vec<i64>,
    bracket: Option<Box<Bracket>>,
    /// The length of `inner` after it was last pruned.
    pruned_len: usize,
}

#[derive(Clone, Debug)]
struct Bracket {
    low: i64,
    high: i64,
    /// The sampled values below `low`, up to it, above `high`, and from it on.
    below: u64,
    up_to_low: u64,
    above: u64,
    from_high: u64,
}

impl Ranks {
    pub fn add_certain(&mut self, value: i64) {
        self.certain.push(value);
    }

    #[inline]
    pub fn add_sampled(&mut self, value: i64) {
        if let Some(bracket) = &mut self.bracket {
            // Which side a value is on cannot be predicted, so nothing branches on that.
            let (is_low, is_high) =
                (value <= bracket.low, (value >= bracket.high) & (value > bracket.low));
            bracket.below += u64::from(value < bracket.low);
            bracket.up_to_low += u64::from(is_low);
            bracket.above += u64::from(value > bracket.high);
            bracket.from_high += u64::from(is_high);
            if is_low | is_high {
                return;
            }
        }
        self.inner.push(value);
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.certain[..]) + size_of_val(&self.inner[..])
    }

    fn sampled(&self) -> u64 {
        self.inner.len() as u64
            + self.bracket.as_ref().map_or(0, |bracket| bracket.up_to_low + bracket.from_high)
    }

    pub fn count(&self) -> u64 {
        self.sampled() + self.certain.len() as u64
    }

    /// Forgets values that cannot be the quantile at `share`. The sampled ones so far must be a simple
    /// random sample of all that will come.
    pub fn prune(&mut self, share: f64) {
        if self.inner.len() < MIN_PRUNED_LEN.max(2 * self.pruned_len) {
            return;
        }
        self.inner.sort_unstable();
        let sampled = self.sampled() as f64;
        let reach = BRACKET_DEVIATIONS * sampled.sqrt() + self.certain.len() as f64 + 2.0;
        let at = |rank: f64| {
            let place = rank.floor()
                - self.bracket.as_ref().map_or(0.0, |bracket| bracket.up_to_low as f64);
            self.inner.get(place as usize).copied().filter(|_| place >= 0.0)
        };
        let wide = Bracket {
            low: i64::MIN,
            high: i64::MAX,
            below: 0,
            up_to_low: 0,
            above: 0,
            from_high: 0,
        };
        let (low, high) = (at(share * sampled - reach), at(share * sampled + reach));
        let bracket = self.bracket.get_or_insert(wide.into());
        if let Some(low) = low {
            (bracket.low, bracket.below) = (low, bracket.up_to_low);
        }
        if let Some(high) = high {
            (bracket.high, bracket.above) = (high, bracket.from_high);
        }
        std::mem::take(&mut self.inner).into_iter().for_each(|value| self.add_sampled(value));
        self.pruned_len = self.inner.len();
    }

    /// The values that were kept, in order, each with the weight of all up to it. A sampled one
    /// weighs `weight`. `None` stands for those outside the bracket.
    fn cumulative(&self, weight: f64) -> Vec<(Option<i64>, f64)> {
        let mut values: Vec<_> = self
            .inner
            .iter()
            .map(|&value| (value, weight))
            .chain(self.certain.iter().map(|&value| (value, 1.0)))
            .collect();
        let (mut low, mut high) = (i64::MIN, i64::MAX);
        if let Some(bracket) = &self.bracket {
            (low, high) = (bracket.low, bracket.high);
            let counts = [
                bracket.below,
                bracket.up_to_low - bracket.below,
                bracket.from_high - bracket.above,
                bracket.above,
            ];
            let ends =
                [low.saturating_sub(1), low, high, high.saturating_add(1)].into_iter().zip(counts);
            values.extend(
                ends.filter(|&(_, count)| count > 0)
                    .map(|(value, count)| (value, count as f64 * weight)),
            );
        }
        values.sort_unstable_by_key(|&(value, _)| value);
        let mut sum = 0.0;
        let add = |(value, weight): (i64, f64)| {
            sum += weight;
            ((low..=high).contains(&value).then_some(value), sum)
        };
        values.into_iter().map(add).collect()
    }

    /// Once all values are in, those at these ranks from 0.
    pub fn exact<const N: usize>(&self, ranks: [u64; N]) -> [Option<i64>; N] {
        if self.bracket.is_none() {
            let mut values = [&self.certain[..], &self.inner].concat();
            return ranks.map(|rank| {
                (rank < values.len() as u64).then(|| *values.select_nth_unstable(rank as usize).1)
            });
        }
        let cumulative = self.cumulative(1.0);
        ranks.map(|rank| value_past(&cumulative, rank as f64))
    }

    /// The estimate of the quantile at `share`, and its bounds if it has any yet.
    pub fn estimate(
        &self,
        share: f64,
        RankSample { probability, max_fan_out, critical_value }: RankSample,
    ) -> (Option<i64>, Option<(i64, i64)>) {
        let (cumulative, sampled) = (self.cumulative(probability.recip()), self.sampled() as f64);
        let Some(&(_, whole)) = cumulative.last() else { return (None, None) };
        let (target, certain_share) =
            (share * whole, self.certain.len() as f64 * probability / sampled);
        // The share of the sampled values below it differs from `share` by the head's part at most.
        let spread = |below: f64| below * (1.0 - share).powi(2) + (1.0 - below) * share * share;
        let spread =
            spread((share - certain_share).max(0.0)).max(spread((share + certain_share).min(1.0)));
        // At worst, values that are drawn together all lie on one side. As for any total, there is
        // one imagined unit more.
        let variance = (1.0 - probability) * max_fan_out * (sampled * spread + max_fan_out);
        let reach = (critical_value * variance.sqrt() + max_fan_out) / probability;
        let has_units = sampled >= max_fan_out * f64::from(MIN_CONTRIBUTING_UNITS);
        let bounds = value_past(&cumulative, target - reach)
            .zip(value_past(&cumulative, target + reach))
            .filter(|_| has_units && target >= reach);
        (value_past(&cumulative, target.min(whole - 0.5)), bounds)
    }
}

fn value_past(cumulative: &[(Option<i64>, f64)], weight: f64) -> Option<i64> {
    cumulative.get(cumulative.partition_point(|&(_, sum)| sum <= weight))?.0
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn pruning_keeps_the_exact_quantile_and_few_values() {
        let mut random = StdRng::seed_from_u64(1);
        for (spread, share) in [1, 3, 1000, i64::MAX]
            .into_iter()
            .flat_map(|spread| [0.0, 0.01, 0.5, 0.9, 1.0].map(|share| (spread, share)))
        {
            let mut values: Vec<i64> =
                (0..100_000).map(|_| random.random_range(-spread..spread)).collect();
            values.extend([i64::MIN, i64::MAX].repeat(20));
            values.shuffle(&mut random);
            let mut ranks = Ranks::default();
            values[..50].iter().for_each(|&value| ranks.add_certain(value));
            for part in values[50..].chunks(700) {
                part.iter().for_each(|&value| ranks.add_sampled(value));
                ranks.prune(share);
            }
            values.sort_unstable();
            let rank = (share * (values.len() - 1) as f64) as u64;
            assert_eq!(
                (ranks.exact([rank]), ranks.count()),
                ([Some(values[rank as usize])], values.len() as u64)
            );
            assert!(ranks.inner.len() < 8000, "{}", ranks.inner.len());
        }
    }
}
