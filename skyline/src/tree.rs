//! A tree of bounding boxes over points. Points can be removed, but not added.
//!
//! Points are partitioned around median pivots as in a k-d tree, but a node has a whole block of children.

use crate::points::{LANES, Points, lanes};

const MIN_PARALLEL_POINTS: usize = 1 << 14;

pub(crate) struct Tree<K> {
    pub points: Points<K>,
    /// The levels, from the lowest. Each has a box for each block of the level below, and the
    /// highest has one block.
    levels: Vec<Boxes<K>>,
}

/// The corners of boxes, each with the greatest id in it. An emptied box is removed.
struct Boxes<K> {
    lows: Points<K>,
    highs: Points<K>,
}

fn partition<K: Ord + Sync>(positions: &mut [u32], keys: &[K], dimensions: usize, depth: usize) {
    if positions.len() <= LANES {
        return;
    }
    // Splitting at a power of two makes every part start with a whole block, on every level.
    let middle = positions.len().next_power_of_two() / 2;
    let is_large = positions.len() >= MIN_PARALLEL_POINTS;
    let of_dimension = &keys[depth % dimensions..];
    positions.select_nth_unstable_by_key(middle, |&position| {
        (&of_dimension[position as usize * dimensions], position)
    });
    let (lower, upper) = positions.split_at_mut(middle);
    let half = |positions: &mut [u32]| partition(positions, keys, dimensions, depth + 1);
    if is_large && rayon::current_thread_index().is_some() {
        rayon::join(|| half(lower), || half(upper));
    } else {
        half(lower);
        half(upper);
    }
}

impl<K: Ord + Clone + Sync> Tree<K> {
    /// Builds a tree of the points at these `positions` in `keys`, which holds points end to end.
    pub fn new(
        keys: &[K],
        dimensions: usize,
        mut positions: Vec<u32>,
        id: impl Fn(usize) -> u64,
    ) -> Self {
        partition(&mut positions, keys, dimensions, 0);
        let mut tree = Self { points: Points::new(dimensions), levels: Vec::new() };
        for position in positions.into_iter().map(|position| position as usize) {
            tree.points.push(&keys[position * dimensions..][..dimensions], id(position));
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

    /// Whether some point of the tree dominates `point`. It takes long if many points equal
    /// `point`.
    pub fn dominates(&self, point: &[K]) -> bool {
        !self.points.ids.is_empty() && self.dominates_below(self.levels.len(), 0, point)
    }

    fn dominates_below(&self, height: usize, block: usize, point: &[K]) -> bool {
        lanes(self.lows(height).covering(block, point)).map(|lane| block * LANES + lane).any(
            |slot| match height {
                0 => !self.points.point(slot).eq(point),
                _ => self.dominates_below(height - 1, slot, point),
            },
        )
    }

    /// The slot of the point with the greatest id among those that cover `point`.
    pub fn last_cover(&self, point: &[K]) -> Option<usize> {
        let mut best = None;
        self.seek_cover(self.levels.len(), 0, point, &mut best);
        best
    }

    fn seek_cover(&self, height: usize, block: usize, point: &[K], best: &mut Option<usize>) {
        let lows = self.lows(height);
        let mut open = lows.covering(block, point);
        let ids = &lows.ids[block * LANES..];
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

    /// Removes the points that `point` covers and whose ids are at least `least_id`, and adds those
    /// ids to `ids`.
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
