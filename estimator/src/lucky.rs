//! Moments of *lucky tuples*: those of a join whose parts happen to be in memory together, as in the
//! ripple join of Haas and Hellerstein (SIGMOD 1999) and in DBO (Jermaine et al., SIGMOD 2007).
//!
//! Each of `R` rounds joins a fresh slice of every sampled input, a share `p_i` of its units, and
//! that input's head. A tuple is found with the probability `π = R · Π p_i`, over its parts outside
//! the heads. Tuples that share a unit are found together more often than by chance, and the
//! Horvitz-Thompson estimate of the variance of `Σ y / π` sums over all such pairs:
//!
//! ```text
//! Σ_S (−1)^(|S|+1) · (1 − R · (1 − Π_{i in S} (1 − p_i))) · Y_S     over non-empty sets S of inputs
//! ```
//!
//! `Y_S` groups the tuples by their units in `S`, adds up `y / π` in each, and sums the squares.
//! This is unbiased if units are drawn independently. Where slices have a fixed size, `Y_{i}` is
//! taken about its mean, which leaves an error of the order of one part in that size.

use crate::Layout;
use crate::moments::{CERTAIN, CONTRIBUTING, SAMPLED};

/// The unit number of a head row, which every round reads.
pub const HEAD_UNIT: u32 = u32::MAX;

/// One sampled input's part in the tuples of a round.
#[derive(Clone, Copy)]
pub struct SampledInput<'a> {
    /// The probability that a given unit is in the round's slice.
    pub share: f64,
    /// The number of units in a slice, if that is fixed beforehand.
    pub slice_units: Option<u64>,
    /// The unit of each tuple.
    pub units: &'a [u32],
}

impl Layout {
    /// Adds the lucky tuples of the round with this number, from 1, to states of
    /// [`Layout::lucky_state_len`]. The other arguments are as for [`Layout::add_units`], with an
    /// entry for each tuple. The work doubles with each input.
    pub fn add_round(
        &self,
        states: &mut [f64],
        round: u32,
        groups: &[u32],
        mut totals: Vec<Vec<f64>>,
        inputs: &[SampledInput],
    ) {
        let len = self.lucky_state_len();
        let products = self.products_start();
        let decreases = self.state_len();
        for state in states.chunks_mut(len) {
            let (products, decreases) = state[products..].split_at_mut(decreases - products);
            products
                .iter_mut()
                .zip(decreases)
                .for_each(|(product, decrease)| *product -= *decrease);
        }
        self.weigh_heads(states, round, groups, &mut totals, inputs);
        self.add_entries(states, len, SAMPLED, groups, &totals);

        let by_group = Clusters::by(groups);
        let (cluster_groups, tuple_counts) = by_group.counts(groups, &totals);
        let mut fewest_units = tuple_counts.clone();
        // Each entry is a set of inputs that is being extended: the tuples clustered by group and
        // then by their units in the set, the first input that may be added, the set's sign in the
        // formula, and the product of `1 − p_i` over it.
        let mut pending = vec![(by_group, 0, -1.0, 1.0)];
        while let Some((coarser, first_input, sign, missed)) = pending.pop() {
            for (number, input) in inputs.iter().enumerate().skip(first_input) {
                let clusters = coarser.split_by(input.units);
                let sign = -sign;
                let missed = missed * (1.0 - input.share);
                let mut add = |Sums { cluster_groups, totals }: &Sums, weight: f64| {
                    let now = 1.0 - f64::from(round) * (1.0 - missed);
                    let decrease = 1.0 - missed;
                    self.add_products(states, len, products, cluster_groups, totals, weight * now);
                    self.add_products(
                        states,
                        len,
                        decreases,
                        cluster_groups,
                        totals,
                        weight * decrease,
                    );
                };
                let sums = clusters.sums(groups, &totals);
                match input.slice_units.filter(|&units| first_input == 0 && units > 1) {
                    Some(units) => {
                        add(&sums, units as f64 / (units - 1) as f64);
                        add(&sums.by_group(), -1.0 / (units - 1) as f64);
                    }
                    None => add(&sums, sign),
                }
                if first_input == 0 {
                    // Head rows do not vary between samples, so each of their tuples counts as a
                    // unit of its own.
                    let mut units = tuple_counts.clone();
                    clusters.discount_repeats(&mut units, &cluster_groups, groups, &totals);
                    for (fewest, units) in
                        fewest_units.iter_mut().flatten().zip(units.iter().flatten())
                    {
                        *fewest = fewest.min(*units);
                    }
                }
                pending.push((clusters, number + 1, sign, missed));
            }
        }
        self.add_entries(states, len, CONTRIBUTING, &cluster_groups, &fewest_units);
    }

    /// Scales down each tuple by the shares of its head parts, so that all have the same divisor. A
    /// tuple of nothing but head parts is in every round, and is counted once, for certain.
    fn weigh_heads(
        &self,
        states: &mut [f64],
        round: u32,
        groups: &[u32],
        totals: &mut [Vec<f64>],
        inputs: &[SampledInput],
    ) {
        for (tuple, &group) in groups.iter().enumerate() {
            let heads = || inputs.iter().filter(|input| input.units[tuple] == HEAD_UNIT);
            let weight = match heads().count() {
                0 => continue,
                all if all == inputs.len() => 0.0,
                _ => heads().map(|input| input.share).product(),
            };
            if weight == 0.0 && round == 1 {
                let own: Vec<_> = totals.iter().map(|values| vec![values[tuple]]).collect();
                self.add_entries(states, self.lucky_state_len(), CERTAIN, &[group], &own);
            }
            totals.iter_mut().for_each(|values| values[tuple] *= weight);
        }
    }
}

/// A partition of the tuples into clusters. The order keeps each cluster together, and the groups
/// ascending.
struct Clusters {
    tuples: Vec<u32>,
    ends: Vec<usize>,
}

/// The group of each cluster, and for each total its sum in each.
struct Sums {
    cluster_groups: Vec<u32>,
    totals: Vec<Vec<f64>>,
}

impl Clusters {
    fn by(keys: &[u32]) -> Self {
        Self { tuples: (0..keys.len() as u32).collect(), ends: vec![keys.len()] }.split_by(keys)
    }

    fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.tuples[start..end])
    }

    /// Splits each cluster by `keys`, and leaves out the tuples whose key is [`HEAD_UNIT`].
    fn split_by(&self, keys: &[u32]) -> Self {
        let mut finer = Self { tuples: Vec::with_capacity(keys.len()), ends: Vec::new() };
        let mut keyed = Vec::new();
        for cluster in self.iter() {
            keyed.clear();
            let sampled = cluster.iter().filter(|&&tuple| keys[tuple as usize] != HEAD_UNIT);
            keyed.extend(
                sampled.map(|&tuple| u64::from(keys[tuple as usize]) << 32 | u64::from(tuple)),
            );
            keyed.sort_unstable();
            for run in keyed.chunk_by(|a, b| a >> 32 == b >> 32) {
                finer.tuples.extend(run.iter().map(|&keyed| keyed as u32));
                finer.ends.push(finer.tuples.len());
            }
        }
        finer
    }

    fn sums(&self, groups: &[u32], totals: &[Vec<f64>]) -> Sums {
        let sums = |values: &Vec<f64>| {
            self.iter()
                .map(|cluster| cluster.iter().map(|&tuple| values[tuple as usize]).sum())
                .collect()
        };
        Sums {
            cluster_groups: self.iter().map(|cluster| groups[cluster[0] as usize]).collect(),
            totals: totals.iter().map(sums).collect(),
        }
    }

    /// The group of each cluster, and for each total the number of its tuples that change it.
    fn counts(&self, groups: &[u32], totals: &[Vec<f64>]) -> (Vec<u32>, Vec<Vec<f64>>) {
        let counts =
            |values: &Vec<f64>| self.iter().map(|cluster| changes(cluster, values)).collect();
        (
            self.iter().map(|cluster| groups[cluster[0] as usize]).collect(),
            totals.iter().map(counts).collect(),
        )
    }

    /// Makes the tuples of each cluster count as one. `counts` has, for each total, an entry for
    /// each of `cluster_groups`.
    fn discount_repeats(
        &self,
        counts: &mut [Vec<f64>],
        cluster_groups: &[u32],
        groups: &[u32],
        totals: &[Vec<f64>],
    ) {
        for cluster in self.iter().filter(|cluster| cluster.len() > 1) {
            let position =
                cluster_groups.partition_point(|&group| group < groups[cluster[0] as usize]);
            for (counts, values) in counts.iter_mut().zip(totals) {
                counts[position] -= (changes(cluster, values) - 1.0).max(0.0);
            }
        }
    }
}

/// The number of tuples in a cluster that add something to a total.
fn changes(cluster: &[u32], values: &[f64]) -> f64 {
    cluster.iter().filter(|&&tuple| values[tuple as usize] != 0.0).count() as f64
}

impl Sums {
    fn by_group(&self) -> Self {
        let runs = || self.cluster_groups.chunk_by(u32::eq);
        let sums = |values: &Vec<f64>| {
            let mut values = values.iter();
            runs().map(|run| values.by_ref().take(run.len()).sum()).collect()
        };
        Self {
            cluster_groups: runs().map(|run| run[0]).collect(),
            totals: self.totals.iter().map(sums).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Formula;

    const TUPLES: [([u32; 3], f64); 9] = [
        ([0, 0, 0], 5.0),
        ([0, 0, 1], 2.0),
        ([0, 1, 0], 1.0),
        ([1, 0, 0], 7.0),
        ([1, 2, 1], -3.0),
        ([2, 2, 1], 4.0),
        ([HEAD_UNIT, 2, 1], 30.0),
        ([1, HEAD_UNIT, HEAD_UNIT], 11.0),
        ([HEAD_UNIT; 3], 100.0),
    ];
    /// Where the units of each input start among those of all three.
    const STARTS: [usize; 4] = [0, 3, 6, 8];

    /// The error of the estimate and its estimated variance, given the round of each unit.
    fn estimate(
        rounds_of_units: &[u32],
        rounds: u32,
        shares: [f64; 3],
        slice_units: Option<u64>,
    ) -> (f64, f64) {
        let layout = Layout::new(1, [&Formula::Total(0)]);
        let mut state = vec![0.0; layout.lucky_state_len()];
        for round in 1..=rounds {
            let is_read = |(input, &unit): (usize, &u32)| {
                unit == HEAD_UNIT || rounds_of_units[STARTS[input] + unit as usize] == round
            };
            let lucky =
                TUPLES.into_iter().filter(|(units, _)| units.iter().enumerate().all(is_read));
            let (units, values): (Vec<_>, Vec<_>) = lucky.unzip();
            let units =
                [0, 1, 2].map(|input| units.iter().map(|units| units[input]).collect::<Vec<_>>());
            let inputs =
                [0, 1, 2].map(|i| SampledInput { share: shares[i], slice_units, units: &units[i] });
            layout.add_round(&mut state, round, &vec![0; values.len()], vec![values], &inputs);
        }
        let probability = f64::from(rounds) * shares.iter().product::<f64>();
        let truth: f64 = TUPLES.iter().map(|(_, value)| value).sum();
        (
            layout.estimate(&state, 0, probability) - truth,
            layout.product(&state, 0, 0) / probability.powi(2),
        )
    }

    /// Lists every way to assign each unit to one of the `rounds`, or to 0 for none.
    fn assignments(rounds: u32) -> impl Iterator<Item = Vec<u32>> {
        let choices = rounds + 1;
        (0..choices.pow(8))
            .map(move |code| (0..8).map(|unit| code / choices.pow(unit) % choices).collect())
    }

    #[test]
    fn over_every_independent_draw_the_estimate_and_its_variance_are_unbiased() {
        let shares = [0.25, 0.3, 0.1];
        for rounds in 1..=3 {
            let mut bias = 0.0;
            let mut observed = 0.0;
            let mut reported = 0.0;
            for drawn in assignments(rounds) {
                let chance_of = |input: usize| {
                    let share = shares[input];
                    let units = &drawn[STARTS[input]..STARTS[input + 1]];
                    units
                        .iter()
                        .map(
                            |&round| {
                                if round == 0 { 1.0 - f64::from(rounds) * share } else { share }
                            },
                        )
                        .product::<f64>()
                };
                let chance: f64 = (0..3).map(chance_of).product();
                let (error, variance) = estimate(&drawn, rounds, shares, None);
                bias += chance * error;
                observed += chance * error * error;
                reported += chance * variance;
            }
            assert!(
                bias.abs() < 1e-9 && (reported / observed - 1.0).abs() < 1e-9,
                "{bias}; {reported} for {observed}"
            );
        }
    }

    #[test]
    fn over_all_slices_of_fixed_size_the_estimate_is_unbiased() {
        let has_one_unit_a_round = |drawn: &Vec<u32>| {
            let mut inputs = STARTS.windows(2).map(|ends| &drawn[ends[0]..ends[1]]);
            inputs.all(|units| {
                (1..=2).all(|round| units.iter().filter(|&&of| of == round).count() == 1)
            })
        };
        let draws = assignments(2).filter(has_one_unit_a_round);
        let errors: Vec<_> = draws
            .map(|drawn| estimate(&drawn, 2, [1.0 / 3.0, 1.0 / 3.0, 0.5], Some(1)).0)
            .collect();
        assert!(errors.len() == 72 && errors.iter().sum::<f64>().abs() < 1e-9);
    }
}
