//! The running sums kept for each group.
//!
//! A group's moments are a plain `[f64]`, so that a million groups are one allocation. Every
//! entry is a sum over units: two states merge by adding them entry by entry.

use crate::{Formula, Sample};

/// Σ y over rows that are read for certain.
const CERTAIN: usize = 0;
/// Σ y over sampled units.
const SAMPLED: usize = 1;
/// Σ y · (rows in the unit), which centres units of unequal size.
const WEIGHTED: usize = 2;
/// The number of units with y ≠ 0.
const CONTRIBUTING: usize = 3;
const ENTRIES_PER_TOTAL: usize = 4;

/// Says where each moment stands in a group's state.
#[derive(Clone, Debug)]
pub struct Layout {
    totals: usize,
    /// The sorted pairs of totals whose products are summed, after the entries of the totals.
    pairs: Vec<(usize, usize)>,
}

impl Layout {
    /// Keeps just the covariances that `formulas` need among so many totals.
    pub fn new<'a>(totals: usize, formulas: impl IntoIterator<Item = &'a Formula>) -> Self {
        let mut pairs = Vec::new();
        for formula in formulas {
            let used = formula.totals();
            for (position, &first) in used.iter().enumerate() {
                pairs.extend(used[position..].iter().map(|&second| (first, second)));
            }
        }
        pairs.sort_unstable();
        pairs.dedup();
        Self { totals, pairs }
    }

    /// The length of one group's state, which starts as zeros.
    pub fn state_len(&self) -> usize {
        self.totals * ENTRIES_PER_TOTAL + self.pairs.len()
    }

    /// Adds the totals of rows that every run reads.
    pub fn add_certain(&self, state: &mut [f64], totals: &[f64]) {
        for (entries, total) in state.chunks_exact_mut(ENTRIES_PER_TOTAL).zip(totals) {
            entries[CERTAIN] += total;
        }
    }

    /// Adds all that one sampled unit of `unit_rows` rows gave this group.
    #[inline]
    pub fn add_unit(&self, state: &mut [f64], totals: &[f64], unit_rows: u64) {
        let (sums, products) = state.split_at_mut(self.totals * ENTRIES_PER_TOTAL);
        for (entries, &total) in sums.chunks_exact_mut(ENTRIES_PER_TOTAL).zip(totals) {
            entries[SAMPLED] += total;
            entries[WEIGHTED] += total * unit_rows as f64;
            entries[CONTRIBUTING] += f64::from(total != 0.0);
        }
        for (product, &(first, second)) in products.iter_mut().zip(&self.pairs) {
            *product += totals[first] * totals[second];
        }
    }

    pub(crate) fn seen(&self, state: &[f64], total: usize) -> f64 {
        entry(state, total, CERTAIN) + entry(state, total, SAMPLED)
    }

    pub(crate) fn contributing_units(&self, state: &[f64], total: usize) -> f64 {
        entry(state, total, CONTRIBUTING)
    }

    pub(crate) fn estimate(&self, state: &[f64], total: usize, sample: &Sample) -> f64 {
        let sampled = entry(state, total, SAMPLED);
        let scaled = if sampled == 0.0 { 0.0 } else { sampled / sample.share() };
        entry(state, total, CERTAIN) + scaled
    }

    /// Σ yₐ·y_b over units.
    pub(crate) fn product(&self, state: &[f64], a: usize, b: usize) -> f64 {
        let pair = self.pairs.binary_search(&(a.min(b), a.max(b)));
        state[self.totals * ENTRIES_PER_TOTAL + pair.expect("the layout was made for the formula")]
    }

    /// Σ (yₐ − rows·meanₐ)·(y_b − rows·mean_b) over units, with the means taken per row.
    pub(crate) fn centred_product(
        &self,
        state: &[f64],
        a: usize,
        b: usize,
        sample: &Sample,
    ) -> f64 {
        let mean = |total| entry(state, total, SAMPLED) / sample.rows() as f64;
        self.product(state, a, b)
            - mean(a) * entry(state, b, WEIGHTED)
            - mean(b) * entry(state, a, WEIGHTED)
            + mean(a) * mean(b) * sample.squared_unit_rows()
    }
}

fn entry(state: &[f64], total: usize, which: usize) -> f64 {
    state[total * ENTRIES_PER_TOTAL + which]
}
