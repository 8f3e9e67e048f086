//! The spatial index of the elements that no younger one dominates.
//!
//! Lin and others use an R-tree. Here the elements are in tiers by age: the youngest in a plain
//! list, and older ones in trees that are merged as they grow (Bentley and Saxe, 1980). A new
//! element searches back through the tiers to the first element that covers it. Any older element
//! that it dominates has been removed by that cover already. So most elements meet only a few of
//! the youngest, and are gone before they are put in any tree.

use crate::points::{LANES, Points};
use crate::tree::Tree;

/// When the list has used this many slots, its gaps are closed, and all but a few elements may move
/// to a tree.
const LIST_SLOTS: usize = 256;
const LISTED_AFTER_MOVE: usize = 32;
/// A tier has more than this many times the elements of the next younger one.
const TIER_RATIO: usize = 4;

/// The youngest element that covers a new one.
#[derive(Clone, Copy)]
pub(crate) struct Cover {
    pub arrival: u64,
    pub is_equal: bool,
}

pub(crate) struct Frontier<K> {
    list: Points<K>,
    spare_list: Points<K>,
    /// The trees, from the oldest, each with the number of its elements.
    tiers: Vec<(Tree<K>, usize)>,
    replaces_equal: bool,
}

impl<K: Ord + Clone + Sync> Frontier<K> {
    pub fn new(dimensions: usize, replaces_equal: bool) -> Self {
        let [list, spare_list] = [(); 2].map(|()| Points::new(dimensions));
        Self { list, spare_list, tiers: Vec::new(), replaces_equal }
    }

    /// Inserts a point, removes the elements that it dominates, and adds their arrivals to
    /// `dominated`. Elements that arrived before the `horizon` may be forgotten.
    pub fn insert(
        &mut self,
        point: &[K],
        arrival: u64,
        horizon: u64,
        dominated: &mut Vec<u64>,
    ) -> Option<Cover> {
        let cover = self.remove_dominated(point, dominated);
        if self.list.ids.len() == LIST_SLOTS {
            self.make_room(horizon);
        }
        self.list.push(point, arrival);
        cover
    }

    fn remove_dominated(&mut self, point: &[K], dominated: &mut Vec<u64>) -> Option<Cover> {
        let cover_at = |points: &Points<K>, slot: usize| Cover {
            arrival: points.ids[slot],
            is_equal: points.point(slot).eq(point),
        };
        let first_dominated = |cover: Option<Cover>| {
            cover.map_or(0, |cover| {
                cover.arrival + u64::from(!(cover.is_equal && self.replaces_equal))
            })
        };
        for block in (0..self.list.present.len()).rev() {
            let last_lane = self.list.covering(block, point).checked_ilog2();
            let cover = last_lane.map(|lane| cover_at(&self.list, block * LANES + lane as usize));
            self.list.remove_covered(block, point, first_dominated(cover), dominated);
            if cover.is_some() {
                return cover;
            }
        }
        self.tiers.iter_mut().rev().find_map(|(tree, len)| {
            let cover = tree.last_cover(point).map(|slot| cover_at(&tree.points, slot));
            let listed_before = dominated.len();
            tree.remove_covered(point, first_dominated(cover), dominated);
            *len -= dominated.len() - listed_before;
            cover
        })
    }

    fn make_room(&mut self, horizon: u64) {
        let list = &self.list;
        let dimensions = self.list.dimensions();
        let slots: Vec<_> = list.slots().filter(|&slot| list.ids[slot] >= horizon).collect();
        let (moved, listed) = slots.split_at(if slots.len() > LIST_SLOTS / 2 {
            slots.len() - LISTED_AFTER_MOVE
        } else {
            0
        });
        self.spare_list.clear();
        for &slot in listed {
            self.spare_list.push(list.point(slot), list.ids[slot]);
        }

        let mut keys = Vec::new();
        let mut arrivals = Vec::new();
        let mut add = |points: &Points<K>, slot: usize| {
            if points.ids[slot] >= horizon {
                keys.extend(points.point(slot).cloned());
                arrivals.push(points.ids[slot]);
            }
        };
        moved.iter().for_each(|&slot| add(list, slot));
        let mut merged = moved.len();
        while let Some((tree, len)) = self.tiers.pop_if(|(_, len)| *len <= TIER_RATIO * merged) {
            tree.points.slots().for_each(|slot| add(&tree.points, slot));
            merged += len;
        }
        if !arrivals.is_empty() {
            let all = (0..arrivals.len() as u32).collect();
            self.tiers
                .push((Tree::new(&keys, dimensions, all, |slot| arrivals[slot]), arrivals.len()));
        }
        std::mem::swap(&mut self.list, &mut self.spare_list);
    }
}
