//! The skyline of a fixed set.
//!
//! The skyline of a sample, which is found recursively, rules out most points. The rest are sorted
//! to unite equal ones, and put in a [`Tree`], in which each looks for a dominator. In the scan of
//! sorted points by Chomicki and others (ICDE 2003), each test waits for those before it. Here none
//! does, so all run in parallel.

use rayon::prelude::*;

use crate::tree::Tree;

/// Up to this many points are compared pair by pair.
const MAX_PAIRED_POINTS: usize = 32;
const SAMPLE_STEP: usize = 8;
const TASK_POINTS: usize = 4096;

type Check<'a, E> = &'a (dyn Fn() -> Result<(), E> + Sync);

struct Set<'a, K, E> {
    keys: &'a [K],
    dimensions: usize,
    check: Check<'a, E>,
}

/// Sets the `marks` of the points that no other dominates. `keys` holds the points end to end, one
/// for each mark, and less is better. With `is_distinct`, only the last of equal points is marked.
/// `check` is called often, and its error ends the search.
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
    for position in set.skyline((0..len).collect(), is_distinct)? {
        marks[position as usize] = true;
    }
    Ok(())
}

impl<K: Ord + Clone + Send + Sync, E: Send> Set<'_, K, E> {
    fn point(&self, position: u32) -> &[K] {
        &self.keys[position as usize * self.dimensions..][..self.dimensions]
    }

    fn tree(&self, positions: Vec<u32>) -> Tree<K> {
        Tree::new(self.keys, self.dimensions, positions, |position| position as u64)
    }

    fn skyline(&self, mut positions: Vec<u32>, is_distinct: bool) -> Result<Vec<u32>, E> {
        if positions.len() > MAX_PAIRED_POINTS {
            let sample: Vec<_> = positions.iter().copied().step_by(SAMPLE_STEP).collect();
            let sampled = sample.len();
            let best = self.skyline(sample, true)?;
            // If most of the sample is in its skyline, that would rule out too few points to be
            // worth a pass.
            if best.len() <= sampled / 2 {
                positions = self.undominated(&positions, &self.tree(best))?;
            }
        }
        positions.par_sort_unstable_by_key(|&position| (self.point(position), position));
        let runs = || positions.chunk_by(|&a, &b| self.point(a) == self.point(b));
        let tree = self.tree(runs().map(|run| run[run.len() - 1]).collect());
        // The points are tested in the tree's order, as neighbours look at the same nodes.
        let unique: Vec<_> = tree.points.ids.iter().map(|&position| position as u32).collect();
        let mut best = self.undominated(&unique, &tree)?;
        if !is_distinct && unique.len() < positions.len() {
            best.sort_unstable();
            best = runs()
                .filter(|run| best.binary_search(&run[run.len() - 1]).is_ok())
                .flatten()
                .copied()
                .collect();
        }
        Ok(best)
    }

    fn undominated(&self, positions: &[u32], tree: &Tree<K>) -> Result<Vec<u32>, E> {
        let task = |positions: &[u32]| {
            (self.check)()?;
            Ok(positions
                .iter()
                .copied()
                .filter(|&position| !tree.dominates(self.point(position)))
                .collect())
        };
        if positions.len() <= TASK_POINTS {
            return task(positions);
        }
        Ok(positions
            .par_chunks(TASK_POINTS)
            .map(task)
            .collect::<Result<Vec<Vec<_>>, E>>()?
            .concat())
    }
}
