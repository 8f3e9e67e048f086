//! The baseline for sliding skylines: the method of *Stabbing the sky* as it is written, on an R*-tree.

use std::collections::{BTreeMap, BTreeSet};

use rstar::primitives::GeomWithData;
use rstar::{AABB, RTree};

type Element<const D: usize> = GeomWithData<[f64; D], u64>;

/// A sliding skyline of distinct points in the unit cube.
#[derive(Default)]
pub struct Baseline<const D: usize> {
    tree: RTree<Element<D>>,
    /// The points that a window may need, by arrival, each with the arrival of its youngest older dominator.
    kept: BTreeMap<u64, ([f64; D], u64)>,
    /// For each kept point, the interval from its dominator's arrival to its own.
    intervals: BTreeSet<(u64, u64)>,
    arrivals: u64,
}

impl<const D: usize> Baseline<D> {
    pub fn push(&mut self, point: [f64; D], window: u64) {
        self.arrivals += 1;
        let expired = self.arrivals.saturating_sub(window);
        if let Some((old, dominator)) = self.kept.remove(&expired) {
            self.tree.remove(&Element::new(old, expired));
            self.intervals.remove(&(dominator, expired));
        }
        for dominated in self.tree.drain_in_envelope(AABB::from_corners(point, [1.0; D])) {
            if let Some((_, dominator)) = self.kept.remove(&dominated.data) {
                self.intervals.remove(&(dominator, dominated.data));
            }
        }
        let dominators = self.tree.locate_in_envelope(AABB::from_corners([0.0; D], point));
        let dominator = dominators.map(|element| element.data).max().unwrap_or(0);
        self.tree.insert(Element::new(point, self.arrivals));
        self.kept.insert(self.arrivals, (point, dominator));
        self.intervals.insert((dominator, self.arrivals));
    }

    /// Gives the arrivals in the skyline of the last `n` points, from the oldest.
    pub fn skyline(&self, n: u64) -> Vec<u64> {
        let first = self.arrivals.saturating_sub(n) + 1;
        let stabbed = self.intervals.range(..(first, 0)).map(|&(_, arrival)| arrival);
        stabbed.filter(|&arrival| arrival >= first).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
