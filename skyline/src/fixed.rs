//! The skyline of a fixed set.
//!
//! The skyline of a sample, found the same way, rules out most points. The rest are sorted to unite equal
//! ones, and put in a [`Tree`], in which each looks for a dominator. Unlike in the scans of sorted points
//! after Chomicki and others (ICDE 2003), no test waits for another, so all run in parallel.

use rayon::prelude::*;

use crate::tree::Tree;

/// So few points are compared pair by pair.
const MAX_PAIRED_POINTS: usize = 32;
const SAMPLE_STEP: usize = 8;
const TASK_POINTS: usize = 4096;

type Check<'a, E> = &'a (dyn Fn() -> Result<(), E> + Sync);

struct Set<'a, K, E> {
    keys: &'a [K],
    dimensions: usize,
    check: Check<'a, E>,
}

/// Sets the `marks` of the points that none dominates. Each mark has as many `keys`, and less is better.
/// With `is_distinct`, only the last of equal points is marked. `check` is called often, and may end it.
pub fn mark_skyline<K: Ord + Clone + Send + Sync, E: Send>(
    keys: &[K],
    is_distinct: bool,
    marks: &mut [bool],
    check: Check<E>,
) -> Result<(), E> {
    let set = Set { keys, dimensions: keys.len() / marks.len().max(1), check };
    let len = u32::try_from(marks.len()).expect("points are numbered in 32 bits");
    if marks.len() <= MAX_PAIRED_POINTS {
        for (mark, own) in marks.iter_mut().zip(0..) {
            *mark = !(0..len).any(|other| {
                let (theirs, ours) = (set.point(other), set.point(own));
                theirs.iter().zip(ours).fold(true, |covers, (a, b)| covers & (a <= b))
                    && (theirs != ours || is_distinct && other > own)
            });
        }
        return Ok(());
    }
    marks.fill(false);
    set.skyline((0..len).collect(), is_distinct)?
        .into_iter()
        .for_each(|place| marks[place as usize] = true);
    Ok(())
}

impl<K: Ord + Clone + Send + Sync, E: Send> Set<'_, K, E> {
    fn point(&self, place: u32) -> &[K] {
        &self.keys[place as usize * self.dimensions..][..self.dimensions]
    }

    fn tree(&self, places: Vec<u32>) -> Tree<K> {
        Tree::new(self.keys, self.dimensions, places, |place| place as u64)
    }

    fn skyline(&self, mut places: Vec<u32>, is_distinct: bool) -> Result<Vec<u32>, E> {
        if places.len() > MAX_PAIRED_POINTS {
            let sample: Vec<_> = places.iter().copied().step_by(SAMPLE_STEP).collect();
            let (sampled, best) = (sample.len(), self.skyline(sample, true)?);
            // Otherwise it would rule out too few to be worth a pass.
            if best.len() <= sampled / 2 {
                places = self.undominated(&places, &self.tree(best))?;
            }
        }
        places.par_sort_unstable_by_key(|&place| (self.point(place), place));
        let runs = || places.chunk_by(|&a, &b| self.point(a) == self.point(b));
        let tree = self.tree(runs().map(|run| run[run.len() - 1]).collect());
        // Neighbours in the tree look at the same nodes.
        let unique: Vec<_> = tree.points.ids.iter().map(|&place| place as u32).collect();
        let mut best = self.undominated(&unique, &tree)?;
        if !is_distinct && unique.len() < places.len() {
            best.sort_unstable();
            best = runs()
                .filter(|run| best.binary_search(&run[run.len() - 1]).is_ok())
                .flatten()
                .copied()
                .collect();
        }
        Ok(best)
    }

    fn undominated(&self, places: &[u32], tree: &Tree<K>) -> Result<Vec<u32>, E> {
        let task = |places: &[u32]| {
            (self.check)()?;
            Ok(places.iter().copied().filter(|&place| !tree.dominates(self.point(place))).collect())
        };
        if places.len() <= TASK_POINTS {
            return task(places);
        }
        Ok(places.par_chunks(TASK_POINTS).map(task).collect::<Result<Vec<Vec<_>>, E>>()?.concat())
    }
}
