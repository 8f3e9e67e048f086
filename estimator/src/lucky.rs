//! Moments of *lucky tuples*: those of a join whose parts all lie in independent samples of its
//! inputs, as in the ripple join of Haas and Hellerstein (SIGMOD 1999).
//!
//! Two tuples that share a row are found together more often than by chance, and two that do not,
//! a little less often. The Horvitz-Thompson estimate of the variance of `Σ y / π` sums over all
//! pairs of tuples, and regrouped by the inputs in which they share a row it is
//!
//! ```text
//! ( Y_∅ − Σ_S Π_{i in S} (p_i − d_i) · Π_{i not in S} d_i · Y_S ) / π²     over all sets S of inputs
//! ```
//!
//! Here `n_i` rows, a share `p_i`, are read of input `i`; `π = Π p_i`; `d_i = (n_i − p_i) / (n_i − 1)`;
//! and `Y_S` groups the tuples by their rows in `S`, adds up `y` in each, and sums the squares.

use crate::Layout;

/// The rows of one sampled input behind some tuples.
#[derive(Clone, Copy)]
pub struct SampledInput<'a> {
    /// The probability that a given row is in the sample.
    pub share: f64,
    /// The size of the sample, which is fixed beforehand and at least 2.
    pub sample_rows: u64,
    /// The row of each tuple.
    pub rows: &'a [u32],
}

impl SampledInput<'_> {
    /// How much less likely two given rows are to be both in the sample than if drawn independently.
    fn crowding(&self) -> f64 {
        (self.sample_rows as f64 - self.share) / (self.sample_rows as f64 - 1.0)
    }
}

impl Layout {
    /// Adds all the lucky tuples of some groups, whose states must be fresh. The arguments are as
    /// for [`Layout::add_units`], with one entry for each tuple. The work doubles with each input.
    pub fn add_lucky_tuples(
        &self,
        states: &mut [f64],
        groups: &[u32],
        totals: &[Vec<f64>],
        inputs: &[SampledInput],
    ) {
        let mut fewest_units: Vec<Vec<f64>> =
            vec![vec![f64::INFINITY; states.len() / self.state_len()]; totals.len()];
        let (by_group, crowding) =
            (Clusters::by(groups), inputs.iter().map(SampledInput::crowding).product::<f64>());
        let (owners, sums) = by_group.sums(groups, totals);
        self.add_products(states, &owners, &sums, 1.0 - crowding);
        // The tuples by group and then by their rows in a set, for each set that is being extended.
        let mut pending = vec![(by_group, 0, -crowding, true)];
        while let Some((coarser, first_input, weight, is_empty_set)) = pending.pop() {
            for (number, input) in inputs.iter().enumerate().skip(first_input) {
                let (clusters, weight) = (
                    coarser.split_by(input.rows),
                    -weight * (1.0 - input.share / input.crowding()),
                );
                let (owners, sums) = clusters.sums(groups, totals);
                self.add_products(states, &owners, &sums, weight);
                if is_empty_set {
                    count_units(&mut fewest_units, &owners, &sums);
                }
                pending.push((clusters, number + 1, weight, false));
            }
        }
        self.set_lucky_totals(states, groups, totals, &fewest_units);
    }
}

/// Lowers each group's count to the number of these clusters that changed each total.
fn count_units(fewest: &mut [Vec<f64>], owners: &[u32], sums: &[Vec<f64>]) {
    for (fewest, sums) in fewest.iter_mut().zip(sums) {
        let mut units = vec![0.0; fewest.len()];
        owners
            .iter()
            .zip(sums)
            .for_each(|(&group, &sum)| units[group as usize] += f64::from(sum != 0.0));
        fewest.iter_mut().zip(units).for_each(|(fewest, units)| *fewest = fewest.min(units));
    }
}

/// The tuples in an order that keeps each cluster together.
struct Clusters {
    tuples: Vec<u32>,
    ends: Vec<usize>,
}

impl Clusters {
    fn by(keys: &[u32]) -> Self {
        Self { tuples: (0..keys.len() as u32).collect(), ends: vec![keys.len()] }.split_by(keys)
    }

    fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.tuples[start..end])
    }

    fn split_by(&self, keys: &[u32]) -> Self {
        let (mut finer, mut keyed) =
            (Self { tuples: Vec::with_capacity(keys.len()), ends: Vec::new() }, Vec::new());
        for cluster in self.iter() {
            keyed.clear();
            keyed.extend(
                cluster
                    .iter()
                    .map(|&tuple| u64::from(keys[tuple as usize]) << 32 | u64::from(tuple)),
            );
            keyed.sort_unstable();
            for run in keyed.chunk_by(|a, b| a >> 32 == b >> 32) {
                finer.tuples.extend(run.iter().map(|&keyed| keyed as u32));
                finer.ends.push(finer.tuples.len());
            }
        }
        finer
    }

    /// The group of each cluster, and for each total its sum in each.
    fn sums(&self, groups: &[u32], totals: &[Vec<f64>]) -> (Vec<u32>, Vec<Vec<f64>>) {
        let sums = |values: &Vec<f64>| {
            self.iter()
                .map(|cluster| cluster.iter().map(|&tuple| values[tuple as usize]).sum())
                .collect()
        };
        (
            self.iter().map(|cluster| groups[cluster[0] as usize]).collect(),
            totals.iter().map(sums).collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Formula;

    #[test]
    fn over_every_sample_of_a_join_the_estimate_and_its_variance_are_unbiased() {
        const SIZES: [(u32, u32); 3] = [(3, 2), (5, 2), (4, 3)];
        let tuples = [
            ([0, 0, 0], 5.0),
            ([0, 0, 1], 2.0),
            ([0, 1, 0], 1.0),
            ([1, 0, 0], 7.0),
            ([1, 4, 3], -3.0),
            ([2, 4, 3], 4.0),
        ];
        let truth: f64 = tuples.iter().map(|(_, value)| value).sum();
        let samples = SIZES
            .map(|(rows, drawn)| (0u32..1 << rows).filter(move |set| set.count_ones() == drawn));
        let shares = SIZES.map(|(rows, drawn)| f64::from(drawn) / f64::from(rows));
        let (layout, probability) = (Layout::new(1, [&Formula::Total(0)]), shares.iter().product());

        let (mut count, mut errors, mut squared_errors, mut variances) = (0.0, 0.0, 0.0, 0.0);
        for a in samples[0].clone() {
            for (b, c) in samples[1].clone().flat_map(|b| samples[2].clone().map(move |c| (b, c))) {
                let is_lucky = |rows: &[u32; 3]| {
                    [a, b, c].iter().zip(rows).all(|(set, row)| set & 1 << row != 0)
                };
                let (rows, values): (Vec<_>, Vec<_>) =
                    tuples.into_iter().filter(|(rows, _)| is_lucky(rows)).unzip();
                let rows =
                    [0, 1, 2].map(|input| rows.iter().map(|rows| rows[input]).collect::<Vec<_>>());
                let inputs = [0, 1, 2].map(|i| SampledInput {
                    share: shares[i],
                    sample_rows: SIZES[i].1.into(),
                    rows: &rows[i],
                });
                let mut state = vec![0.0; layout.state_len()];
                layout.add_lucky_tuples(&mut state, &vec![0; values.len()], &[values], &inputs);
                let error = layout.estimate(&state, 0, probability) - truth;
                (count, errors, squared_errors) =
                    (count + 1.0, errors + error, squared_errors + error * error);
                variances += layout.product(&state, 0, 0) / (probability * probability);
            }
        }
        assert!(count == 120.0 && (errors / count).abs() < 1e-9, "{errors}");
        assert!(
            (variances / squared_errors - 1.0).abs() < 1e-9,
            "{variances} for {squared_errors}"
        );
    }
}
