//! The running sums kept for each group.
//!
//! A group's moments are a plain `[f64]`, so that a million groups are one allocation. Every
//! entry is a sum over units: two states merge by adding them entry by entry.

use crate::{Formula, Sample};

/// Σ y over rows that are read for certain.
pub(crate) const CERTAIN: usize = 0;
/// Σ y over sampled units.
pub(crate) const SAMPLED: usize = 1;
/// Σ y · (rows in the unit), which centres units of unequal size. Only a bounded total has it.
const WEIGHTED: usize = 2;
/// The number of units with y ≠ 0. Only a bounded total has it.
pub(crate) const CONTRIBUTING: usize = 3;

/// Says where each moment stands in a group's state.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The offset in a state of each total's entries, and last the offset of the products.
    starts: Vec<usize>,
    /// The sorted pairs of totals whose products are summed.
    pairs: Vec<(usize, usize)>,
}

impl Layout {
    /// Lays out the moments of this many `totals`, and keeps just those that bounds on `formulas`
    /// need.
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
        let mut starts = vec![0];
        for total in 0..totals {
            let last = if pairs.contains(&(total, total)) { CONTRIBUTING } else { SAMPLED };
            starts.push(starts[total] + last + 1);
        }
        Self { starts, pairs }
    }

    /// The length of one group's state, which starts as zeros.
    pub fn state_len(&self) -> usize {
        self.products_start() + self.pairs.len()
    }

    /// The length of one group's state for lucky tuples. After the products, such a state holds how
    /// much each product falls with every further round.
    pub fn lucky_state_len(&self) -> usize {
        self.state_len() + self.pairs.len()
    }

    /// Adds the totals of rows that every run reads, laid out as for [`Self::add_units`].
    pub fn add_certain(&self, states: &mut [f64], groups: &[u32], totals: &[Vec<f64>]) {
        self.add_entries(states, self.state_len(), CERTAIN, groups, totals);
    }

    /// Adds what sampled units of `unit_rows` rows each gave to some groups. `states` holds the
    /// groups' states end to end. `totals[t][i]` is all that one unit added to total `t` of group
    /// `groups[i]`.
    pub fn add_units(
        &self,
        states: &mut [f64],
        groups: &[u32],
        totals: &[Vec<f64>],
        unit_rows: u64,
    ) {
        let len = self.state_len();
        let unit_rows = unit_rows as f64;
        let offsets = || groups.iter().map(|&group| group as usize * len);
        for (ends, values) in self.starts.windows(2).zip(totals) {
            if ends[1] - ends[0] <= WEIGHTED {
                offsets()
                    .zip(values)
                    .for_each(|(offset, value)| states[offset + ends[0] + SAMPLED] += value);
                continue;
            }
            for (offset, &value) in offsets().zip(values) {
                let entries = &mut states[offset + ends[0]..][..=CONTRIBUTING];
                entries[SAMPLED] += value;
                entries[WEIGHTED] += value * unit_rows;
                entries[CONTRIBUTING] += f64::from(value != 0.0);
            }
        }
        self.add_products(states, len, self.products_start(), groups, totals, 1.0);
    }

    /// Adds to one `moment` of each total that has it, in states of length `len`.
    pub(crate) fn add_entries(
        &self,
        states: &mut [f64],
        len: usize,
        moment: usize,
        groups: &[u32],
        totals: &[Vec<f64>],
    ) {
        for (ends, values) in
            self.starts.windows(2).zip(totals).filter(|(ends, _)| ends[0] + moment < ends[1])
        {
            for (&group, value) in groups.iter().zip(values) {
                states[group as usize * len + ends[0] + moment] += value;
            }
        }
    }

    /// Adds the products of each pair of totals to the entries from `start` on.
    pub(crate) fn add_products(
        &self,
        states: &mut [f64],
        len: usize,
        start: usize,
        groups: &[u32],
        totals: &[Vec<f64>],
        weight: f64,
    ) {
        for (position, &(first, second)) in (start..).zip(&self.pairs) {
            for (&group, (a, b)) in groups.iter().zip(totals[first].iter().zip(&totals[second])) {
                states[group as usize * len + position] += weight * a * b;
            }
        }
    }

    pub(crate) fn products_start(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    fn entry(&self, state: &[f64], total: usize, moment: usize) -> f64 {
        state[self.starts[total] + moment]
    }

    pub(crate) fn seen(&self, state: &[f64], total: usize) -> f64 {
        self.entry(state, total, CERTAIN) + self.entry(state, total, SAMPLED)
    }

    pub(crate) fn sampled(&self, state: &[f64], total: usize) -> f64 {
        self.entry(state, total, SAMPLED)
    }

    pub(crate) fn contributing_units(&self, state: &[f64], total: usize) -> f64 {
        self.entry(state, total, CONTRIBUTING)
    }

    pub(crate) fn estimate(&self, state: &[f64], total: usize, probability: f64) -> f64 {
        let sampled = self.entry(state, total, SAMPLED);
        let scaled = if sampled == 0.0 { 0.0 } else { sampled / probability };
        self.entry(state, total, CERTAIN) + scaled
    }

    /// Σ yₐ·y_b over units.
    pub(crate) fn product(&self, state: &[f64], a: usize, b: usize) -> f64 {
        let pair = self.pairs.binary_search(&(a.min(b), a.max(b)));
        state[self.products_start() + pair.expect("the layout was made for the formula")]
    }

    /// Σ (yₐ − rows·meanₐ)·(y_b − rows·mean_b) over units, with the means taken per row.
    pub(crate) fn centred_product(
        &self,
        state: &[f64],
        a: usize,
        b: usize,
        sample: &Sample,
    ) -> f64 {
        let mean = |total| self.entry(state, total, SAMPLED) / sample.rows() as f64;
        self.product(state, a, b)
            - mean(a) * self.entry(state, b, WEIGHTED)
            - mean(b) * self.entry(state, a, WEIGHTED)
            + mean(a) * mean(b) * sample.squared_unit_rows()
    }
}
