//! Points in blocks, so that one is compared with a whole block at once.

use multiversion::multiversion;

pub(crate) const LANES: usize = 16;
/// A bit for each point of a block.
pub(crate) type Mask = u16;

pub(crate) struct Points<K> {
    dimensions: usize,
    /// For each block, one array for each dimension.
    keys: Vec<[K; LANES]>,
    pub ids: Vec<u64>,
    /// For each block, the points that have not been removed.
    pub present: Vec<Mask>,
}

/// The positions of the bits that are set, from the lowest.
#[inline]
pub(crate) fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn compare<K: Ord, const IS_AT_MOST: bool>(block: &[[K; LANES]], point: &[K]) -> Mask {
    let mut holds = [true; LANES];
    for (keys, own) in block.iter().zip(point) {
        for (holds, key) in holds.iter_mut().zip(keys) {
            *holds &= if IS_AT_MOST { key <= own } else { key >= own };
        }
    }
    // The product gathers the low bit of each byte in the highest byte.
    let bytes = holds.map(u8::from);
    bytes.as_chunks().0.iter().rev().fold(0, |mask, bytes| {
        mask << 8 | (u64::from_le_bytes(*bytes).wrapping_mul(0x0102_0408_1020_4080) >> 56) as Mask
    })
}

impl<K: Ord + Clone> Points<K> {
    pub fn new(dimensions: usize) -> Self {
        Self { dimensions, keys: Vec::new(), ids: Vec::new(), present: Vec::new() }
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions
    }

    pub fn push<'a>(&mut self, point: impl IntoIterator<Item = &'a K>, id: u64)
    where
        K: 'a,
    {
        let block = self.ids.len() / LANES;
        let lane = self.ids.len() % LANES;
        if lane == 0 {
            self.keys.extend(point.into_iter().map(|key| std::array::from_fn(|_| key.clone())));
            self.present.push(0);
        } else {
            let keys = self.keys[block * self.dimensions..].iter_mut();
            keys.zip(point).for_each(|(keys, key)| keys[lane] = key.clone());
        }
        self.present[block] |= 1 << lane;
        self.ids.push(id);
    }

    /// Removes the point in `slot`. A slot beyond the last is ignored.
    pub fn remove(&mut self, slot: usize) {
        if let Some(mask) = self.present.get_mut(slot / LANES) {
            *mask &= !(1 << (slot % LANES));
        }
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        self.ids.clear();
        self.present.clear();
    }

    /// The keys of one block. Lanes that are not yet filled repeat the block's first point.
    pub fn block(&self, block: usize) -> &[[K; LANES]] {
        &self.keys[block * self.dimensions..][..self.dimensions]
    }

    pub fn point(&self, slot: usize) -> impl Iterator<Item = &K> {
        self.block(slot / LANES).iter().map(move |keys| &keys[slot % LANES])
    }

    /// The slots of the points that have not been removed.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        let blocks = self.present.iter().enumerate();
        blocks.flat_map(|(block, &mask)| lanes(mask).map(move |lane| block * LANES + lane))
    }

    /// The points of a block that cover `point`.
    pub fn covering(&self, block: usize, point: &[K]) -> Mask {
        self.present[block] & compare::<K, true>(self.block(block), point)
    }

    /// The points of a block that `point` covers.
    pub fn covered(&self, block: usize, point: &[K]) -> Mask {
        self.present[block] & compare::<K, false>(self.block(block), point)
    }

    /// Removes the points of a block that `point` covers and whose ids are at least `least_id`, and
    /// adds those ids to `ids`.
    pub fn remove_covered(&mut self, block: usize, point: &[K], least_id: u64, ids: &mut Vec<u64>) {
        for lane in lanes(self.covered(block, point)) {
            let id = self.ids[block * LANES + lane];
            if id >= least_id {
                self.present[block] &= !(1 << lane);
                ids.push(id);
            }
        }
    }
}
