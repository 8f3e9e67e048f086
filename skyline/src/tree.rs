//! A tree of boxes over points, which can be removed but not added.
//!
//! Points are partitioned around median pivots as in a k-d tree, but a node has a whole block of children.

use crate::points::{LANES, Points, lanes};

const MIN_PARALLEL_POINTS: usize = 1 << 14;

pub(crate) struct Tree<K> {
    pub points: Points<K>,
    /// From the lowest. Each has a box for each block of the level below, and the highest has one block.
    levels: Vec<Boxes<K>>,
}

/// The corners of boxes, each with the greatest id in it. An emptied box is removed.
struct Boxes<K> {
    lows: Points<K>,
    highs: Points<K>,
}

fn partition<K: Ord + Sync>(places: &mut [u32], keys: &[K], dimensions: usize, depth: usize) {
    if places.len() <= LANES {
        return;
    }
    // So every part starts with a block, on every level.
    let (middle, is_large) =
        (places.len().next_power_of_two() / 2, places.len() >= MIN_PARALLEL_POINTS);
    let of_dimension = &keys[depth % dimensions..];
    places.select_nth_unstable_by_key(middle, |&place| {
        (&of_dimension[place as usize * dimensions], place)
    });
    let (lower, upper) = places.split_at_mut(middle);
    let half = |places: &mut [u32]| partition(places, keys, dimensions, depth + 1);
    if is_large && rayon::current_thread_index().is_some() {
        rayon::join(|| half(lower), || half(upper));
    } else {
        half(lower);
        half(upper);
    }
}

impl<K: Ord + Clone + Sync> Tree<K> {
    /// Of some `places` among the points that follow one another in `keys`.
    pub fn new(
        keys: &[K],
        dimensions: usize,
        mut places: Vec<u32>,
        id: impl Fn(usize) -> u64,
    ) -> Self {
        partition(&mut places, keys, dimensions, 0);
        let mut tree = Self { points: Points::new(dimensions), levels: Vec::new() };
        for place in places.into_iter().map(|place| place as usize) {
            tree.points.push(&keys[place * dimensions..][..dimensions], id(place));
        }
        while tree.lows(tree.levels.len()).present.len() > 1 {
            let lows = tree.lows(tree.levels.len());
            let highs = tree.levels.last().map_or(lows, |boxes| &boxes.highs);
            let mut boxes = Boxes { lows: Points::new(dimensions), highs: Points::new(dimensions) };
            for (block, ids) in lows.ids.chunks(LANES).enumerate() {
                let id = ids.iter().copied().fold(0, u64::max);
                boxes.lows.push(lows.block(block).iter().filter_map(|keys| keys.iter().min()), id);
                boxes
                    .highs
                    .push(highs.block(block).iter().filter_map(|keys| keys.iter().max()), id);
            }
            tree.levels.push(boxes);
        }
        tree
    }

    fn lows(&self, height: usize) -> &Points<K> {
        height.checked_sub(1).map_or(&self.points, |level| &self.levels[level].lows)
    }

    /// This takes long if the tree has many points that equal `point`.
    pub fn dominates(&self, point: &[K]) -> bool {
        !self.points.ids.is_empty() && self.dominates_below(self.levels.len(), 0, point)
    }

    fn dominates_below(&self, height: usize, block: usize, point: &[K]) -> bool {
        lanes(self.lows(height).covering(block, point)).map(|lane| block * LANES + lane).any(
            |place| match height {
                0 => !self.points.point(place).eq(point),
                _ => self.dominates_below(height - 1, place, point),
            },
        )
    }

    /// The place of the point with the greatest id among those that cover `point`.
    pub fn last_cover(&self, point: &[K]) -> Option<usize> {
        let mut best = None;
        self.seek_cover(self.levels.len(), 0, point, &mut best);
        best
    }

    fn seek_cover(&self, height: usize, block: usize, point: &[K], best: &mut Option<usize>) {
        let lows = self.lows(height);
        let (mut open, ids) = (lows.covering(block, point), &lows.ids[block * LANES..]);
        while let Some(lane) = lanes(open).max_by_key(|&lane| ids[lane])
            && best.is_none_or(|best| ids[lane] > self.points.ids[best])
        {
            open &= !(1 << lane);
            match height {
                0 => *best = Some(block * LANES + lane),
                _ => self.seek_cover(height - 1, block * LANES + lane, point, best),
            }
        }
    }

    /// Removes the points that `point` covers and whose ids are from `least_id`, and lists those.
    pub fn remove_covered(&mut self, point: &[K], least_id: u64, ids: &mut Vec<u64>) {
        self.remove_below(self.levels.len(), 0, point, least_id, ids);
    }

    fn remove_below(
        &mut self,
        height: usize,
        block: usize,
        point: &[K],
        least_id: u64,
        ids: &mut Vec<u64>,
    ) {
        let Some(level) = height.checked_sub(1) else {
            return self.points.remove_covered(block, point, least_id, ids);
        };
        for lane in lanes(self.levels[level].highs.covered(block, point)) {
            let child = block * LANES + lane;
            if self.levels[level].highs.ids[child] >= least_id {
                self.remove_below(level, child, point, least_id, ids);
                if self.lows(level).present[child] == 0 {
                    let Boxes { lows, highs } = &mut self.levels[level];
                    lows.present[block] &= !(1 << lane);
                    highs.present[block] &= !(1 << lane);
                }
            }
        }
    }
}
