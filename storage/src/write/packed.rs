//! Packing words into narrow lanes.

use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use multiversion::multiversion;
use tempfile::SpooledTempFile;

use crate::error::{At, Result};
use crate::file::FileWriter;
use crate::manifest::{PackedEntry, packed_width};

const SPILL_BATCH_WORDS: usize = 1 << 16;
const SPILL_MEMORY_BYTES: usize = 2 << 20;

/// Packs `words` into lanes. A word outside the range, as under a NULL, is clamped to it.
pub(super) fn pack(words: impl Iterator<Item = i64>, min: i64, max: i64) -> Vec<u8> {
    fn narrow<T: Pod>(lanes: impl Iterator<Item = T>) -> Vec<u8> {
        cast_slice(&lanes.collect::<Vec<T>>()).to_vec()
    }
    let offsets = words.map(|word| word.max(min).min(max).wrapping_sub(min) as u64);
    match packed_width(min, max) {
        1 => offsets.map(|offset| offset as u8).collect(),
        2 => narrow(offsets.map(|offset| offset as u16)),
        4 => narrow(offsets.map(|offset| offset as u32)),
        _ => narrow(offsets),
    }
}

/// As [`pack`], for the words at `order`. They are narrowed first, so that gathering stays in the cache.
pub(super) fn pack_in_order(words: &[i64], order: &[u32], min: i64, max: i64) -> Vec<u8> {
    #[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
    fn narrow<const WIDTH: usize>(words: &[i64], min: i64, max: i64) -> Vec<[u8; WIDTH]> {
        let mut lanes = vec![[0; WIDTH]; words.len()];
        for (lane, &word) in lanes.iter_mut().zip(words) {
            lane.copy_from_slice(&word.max(min).min(max).wrapping_sub(min).to_le_bytes()[..WIDTH]);
        }
        lanes
    }
    fn gather<const WIDTH: usize>(lanes: &[[u8; WIDTH]], order: &[u32]) -> Vec<u8> {
        order.iter().map(|&position| lanes[position as usize]).collect::<Vec<_>>().into_flattened()
    }
    match packed_width(min, max) {
        1 => gather(&narrow::<1>(words, min, max), order),
        2 => gather(&narrow::<2>(words, min, max), order),
        4 => gather(&narrow::<4>(words, min, max), order),
        _ => gather(&narrow::<8>(words, min, max), order),
    }
}

/// A queue of words, on disk if they are many. They wait here until their range is known or the
/// file is free.
pub(super) struct Spill {
    directory: PathBuf,
    file: SpooledTempFile,
    spilled_batches: usize,
    batch: Vec<i64>,
    min: i64,
    max: i64,
}

impl Spill {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            file: tempfile::spooled_tempfile_in(SPILL_MEMORY_BYTES, directory),
            spilled_batches: 0,
            batch: Vec::new(),
            min: i64::MAX,
            max: i64::MIN,
        }
    }

    pub fn len(&self) -> usize {
        self.spilled_batches * SPILL_BATCH_WORDS + self.batch.len()
    }

    /// The least and greatest word; zeros if there is none.
    pub fn range(&self) -> (i64, i64) {
        if self.len() == 0 { (0, 0) } else { (self.min, self.max) }
    }

    #[inline]
    pub fn push(&mut self, word: i64) -> Result<()> {
        self.min = self.min.min(word);
        self.max = self.max.max(word);
        self.batch.push(word);
        if self.batch.len() == SPILL_BATCH_WORDS {
            self.file.write_all(cast_slice(&self.batch)).at(&self.directory)?;
            self.spilled_batches += 1;
            self.batch.clear();
        }
        Ok(())
    }

    /// Visits all the words in order. No word may be pushed afterwards.
    pub fn replay(&mut self, mut visit: impl FnMut(&[i64]) -> Result<()>) -> Result<()> {
        self.file.rewind().at(&self.directory)?;
        let mut words = Vec::new();
        for _ in 0..self.spilled_batches {
            words.resize(SPILL_BATCH_WORDS, 0);
            self.file.read_exact(cast_slice_mut(&mut words)).at(&self.directory)?;
            visit(&words)?;
        }
        visit(&self.batch)
    }

    pub fn write(mut self, writer: &mut FileWriter) -> Result<PackedEntry> {
        let (min, max) = self.range();
        let extent = writer.buffer(|writer| {
            self.replay(|words| writer.append(&pack(words.iter().copied(), min, max)))
        })?;
        Ok(PackedEntry { min, max, extent })
    }
}
