//! The spatial index of the elements that no younger one dominates.
//!
//! The paper has an R-tree. Here the elements are in tiers by age: the youngest in a plain list, and older
//! ones in trees that are merged as they grow (Bentley and Saxe, 1980). A new element goes back through
//! them to the first that covers it. Whatever it dominates beyond that, the cover has removed already.
//! So most elements meet only a few of the youngest, and are gone before they are put in any tree.

use crate::points::{LANES, Points};
use crate::tree::Tree;

/// When the list has so many places, its gaps are closed and all but a few elements may go to a tree.
const LIST_PLACES: usize = 256;
const LISTED_AFTER_MOVE: usize = 32;
/// A tier has more than so many times the elements of the next younger one.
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
    /// From the oldest, each with the number of its elements.
    tiers: Vec<(Tree<K>, usize)>,
    replaces_equal: bool,
}

impl<K: Ord + Clone + Sync> Frontier<K> {
    pub fn new(dimensions: usize, replaces_equal: bool) -> Self {
        let [list, spare_list] = [(); 2].map(|()| Points::new(dimensions));
        Self { list, spare_list, tiers: Vec::new(), replaces_equal }
    }

    /// Lists the elements that it removes as `beaten`. Arrivals before the `horizon` may be forgotten.
    pub fn insert(
        &mut self,
        point: &[K],
        arrival: u64,
        horizon: u64,
        beaten: &mut Vec<u64>,
    ) -> Option<Cover> {
        let cover = self.remove_dominated(point, beaten);
        if self.list.ids.len() == LIST_PLACES {
            self.make_room(horizon);
        }
        self.list.push(point, arrival);
        cover
    }

    fn remove_dominated(&mut self, point: &[K], beaten: &mut Vec<u64>) -> Option<Cover> {
        let cover_at = |points: &Points<K>, place: usize| Cover {
            arrival: points.ids[place],
            is_equal: points.point(place).eq(point),
        };
        let first_beaten = |cover: Option<Cover>| {
            cover.map_or(0, |cover| {
                cover.arrival + u64::from(!(cover.is_equal && self.replaces_equal))
            })
        };
        for block in (0..self.list.present.len()).rev() {
            let last_lane = self.list.covering(block, point).checked_ilog2();
            let cover = last_lane.map(|lane| cover_at(&self.list, block * LANES + lane as usize));
            self.list.remove_covered(block, point, first_beaten(cover), beaten);
            if cover.is_some() {
                return cover;
            }
        }
        self.tiers.iter_mut().rev().find_map(|(tree, len)| {
            let (cover, known) =
                (tree.last_cover(point).map(|place| cover_at(&tree.points, place)), beaten.len());
            tree.remove_covered(point, first_beaten(cover), beaten);
            *len -= beaten.len() - known;
            cover
        })
    }

    fn make_room(&mut self, horizon: u64) {
        let (list, dimensions) = (&self.list, self.list.dimensions());
        let places: Vec<_> = list.places().filter(|&place| list.ids[place] >= horizon).collect();
        let (moved, listed) = places.split_at(if places.len() > LIST_PLACES / 2 {
            places.len() - LISTED_AFTER_MOVE
        } else {
            0
        });
        self.spare_list.clear();
        listed.iter().for_each(|&place| self.spare_list.push(list.point(place), list.ids[place]));

        let (mut keys, mut arrivals) = (Vec::new(), Vec::new());
        let mut add = |points: &Points<K>, place: usize| {
            if points.ids[place] >= horizon {
                keys.extend(points.point(place).cloned());
                arrivals.push(points.ids[place]);
            }
        };
        moved.iter().for_each(|&place| add(list, place));
        let mut merged = moved.len();
        while let Some((tree, len)) = self.tiers.pop_if(|(_, len)| *len <= TIER_RATIO * merged) {
            tree.points.places().for_each(|place| add(&tree.points, place));
            merged += len;
        }
        if !arrivals.is_empty() {
            let all = (0..arrivals.len() as u32).collect();
            self.tiers
                .push((Tree::new(&keys, dimensions, all, |place| arrivals[place]), arrivals.len()));
        }
        std::mem::swap(&mut self.list, &mut self.spare_list);
    }
}
