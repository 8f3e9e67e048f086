//! Packing words into narrow lanes.

use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};

use bytemuck::{cast_slice, cast_slice_mut};
use multiversion::multiversion;
use tempfile::SpooledTempFile;

use crate::error::{At, Result};
use crate::file::FileWriter;
use crate::manifest::{
    Cuts, Extent, FRAME_PADDING, Frame, Layout, PackedEntry, Packing, lane_width, widest,
};
use crate::read::by_width;

const SPILL_BATCH_WORDS: usize = 1 << 16;
const SPILL_MEMORY_BYTES: usize = 2 << 20;
/// The offsets of 2,048 strings of up to 32 compressed bytes take two bytes each.
const SPILL_FRAME_SHIFT: u32 = 11;

/// Divides multiples of one number exactly, by a shift and a multiplication (Granlund and
/// Montgomery, 1994).
#[derive(Clone, Copy)]
struct Divisor {
    shift: u32,
    inverse: u64,
    max_quotient: u64,
}

impl Divisor {
    fn new(divisor: u64) -> Self {
        let shift = divisor.trailing_zeros();
        let odd = divisor >> shift;
        // An odd number is its own inverse in three bits, and each of Newton's steps doubles those.
        let improve =
            |inverse: u64, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse)));
        Self { shift, inverse: (0..5).fold(odd, improve), max_quotient: u64::MAX / divisor }
    }

    /// The result is above `max_quotient` just if `number` is no multiple.
    #[inline(always)]
    fn quotient(self, number: u64) -> u64 {
        number.wrapping_mul(self.inverse).rotate_right(self.shift)
    }
}

/// Finds the greatest common divisor of the differences between words.
#[derive(Clone, Copy, Default)]
pub(super) struct StepFinder {
    first: Option<i64>,
    /// It is 0 while all words are equal.
    step: u64,
}

impl StepFinder {
    pub fn step(self) -> u64 {
        self.step.max(1)
    }

    pub fn is_settled(self) -> bool {
        self.step == 1
    }

    pub fn add(&mut self, words: &[i64]) {
        #[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        fn are_multiples(words: &[i64], first: i64, divisor: Divisor) -> bool {
            let quotients = words.iter().map(|word| divisor.quotient(word.abs_diff(first)));
            quotients.fold(0, u64::max) <= divisor.max_quotient
        }
        let Some(first) = self.first.or(words.first().copied()) else { return };
        self.first = Some(first);
        for block in words.chunks(256) {
            if self.is_settled()
                || self.step > 0 && are_multiples(block, first, Divisor::new(self.step))
            {
                continue;
            }
            for word in block {
                let mut rest = word.abs_diff(first);
                while rest != 0 {
                    (self.step, rest) = (rest, self.step % rest);
                }
            }
        }
    }
}

/// How words become lanes.
#[derive(Clone, Copy)]
pub(super) struct LaneFormat {
    pub base: i64,
    pub step: u64,
    pub width: usize,
}

impl LaneFormat {
    /// The narrowest format for words from `min` to `max`, which differ by multiples of `step`.
    pub fn new((min, max): (i64, i64), step: u64) -> Self {
        Self { base: min, step, width: lane_width(max.abs_diff(min) / step) }
    }

    /// Packs `words`, which must all fit. With an `order`, it gives the lanes at those positions.
    pub fn pack(self, words: &[i64], order: Option<&[u32]>) -> Vec<u8> {
        #[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
        fn narrow<const WIDTH: usize>(words: &[i64], format: LaneFormat) -> Vec<[u8; WIDTH]> {
            let divisor = Divisor::new(format.step);
            let lane =
                |number: u64| *number.to_le_bytes().first_chunk().expect("a word has 8 bytes");
            let offsets = words.iter().map(|word| word.wrapping_sub(format.base) as u64);
            match format.step {
                1 => offsets.map(lane).collect(),
                _ => offsets.map(|offset| lane(divisor.quotient(offset))).collect(),
            }
        }
        /// Words are narrowed first, so that gathering them stays in the cache.
        fn of_width<const WIDTH: usize>(
            words: &[i64],
            order: Option<&[u32]>,
            format: LaneFormat,
        ) -> Vec<u8> {
            let lanes = narrow::<WIDTH>(words, format);
            let gather = |order: &[u32]| order.iter().map(|&at| lanes[at as usize]).collect();
            order.map(gather).unwrap_or(lanes).into_flattened()
        }
        by_width!(self.width, Vec::new(), of_width(words, order, self))
    }

    /// The entry of `len` words of up to `max`, which lie in `extent` in this format.
    pub fn entry(self, max: i64, len: usize, extent: Extent) -> PackedEntry {
        let packing = Packing { len, step: self.step, layout: Layout::Flat { width: self.width } };
        PackedEntry { min: self.base, max, extent, packing: Some(packing) }
    }
}

/// Writes `words` in one frame.
pub(super) fn write_words(writer: &mut FileWriter, words: &[i64]) -> Result<PackedEntry> {
    let (min, max) = word_range(words).unwrap_or_default();
    let format = LaneFormat::new((min, max), 1);
    let extent = writer.buffer(|writer| writer.append(&format.pack(words, None)))?;
    Ok(format.entry(max, words.len(), extent))
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn word_range(words: &[i64]) -> Option<(i64, i64)> {
    let widen = |(min, max): (i64, i64), &word: &i64| (min.min(word), max.max(word));
    (!words.is_empty()).then(|| words.iter().fold((i64::MAX, i64::MIN), widen))
}

/// The frames of a buffer whose lanes are being written.
pub(super) struct FrameList {
    cuts: Cuts,
    frames: Vec<Frame>,
    len: usize,
    bytes: usize,
}

impl FrameList {
    pub fn new(cuts: Cuts) -> Self {
        Self { cuts, frames: Vec::new(), len: 0, bytes: 0 }
    }

    /// Adds the next frame, and pads its `lanes` so that those of the frame after it are aligned.
    pub fn push(&mut self, format: LaneFormat, len: usize, lanes: &mut Vec<u8>) {
        self.frames.push(Frame::new(format.base, format.width, self.len, self.bytes));
        lanes.resize(lanes.len().next_multiple_of(size_of::<u64>()), 0);
        self.len += len;
        self.bytes += lanes.len();
    }

    /// Writes the frames of the lanes in `extent`, which must end with [`FRAME_PADDING`] bytes.
    pub fn write(
        self,
        writer: &mut FileWriter,
        (min, max): (i64, i64),
        step: u64,
        extent: Extent,
    ) -> Result<PackedEntry> {
        let frames = writer.buffer(|writer| writer.append(cast_slice(&self.frames)))?;
        let layout = Layout::Framed { cuts: self.cuts, frames };
        Ok(PackedEntry { min, max, extent, packing: Some(Packing { len: self.len, step, layout }) })
    }
}

/// Words that lie close to their neighbours, such as offsets. They are packed in small frames as
/// they come, and wait, on disk if they are many, until the file is free.
pub(super) struct FramedSpill {
    directory: PathBuf,
    lanes: SpooledTempFile,
    frames: FrameList,
    pending: Vec<i64>,
    range: Option<(i64, i64)>,
}

impl FramedSpill {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            lanes: tempfile::spooled_tempfile_in(SPILL_MEMORY_BYTES, directory),
            frames: FrameList::new(Cuts { shift: SPILL_FRAME_SHIFT, bias: 0 }),
            pending: Vec::new(),
            range: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn extend(&mut self, mut words: impl ExactSizeIterator<Item = i64>) -> Result<()> {
        while words.len() > 0 {
            if self.pending.len() == 1 << SPILL_FRAME_SHIFT {
                self.pack_pending()?;
            }
            let room = (1 << SPILL_FRAME_SHIFT) - self.pending.len();
            self.pending.extend(words.by_ref().take(room));
        }
        Ok(())
    }

    fn pack_pending(&mut self) -> Result<()> {
        let range = word_range(&self.pending).unwrap_or_default();
        let format = LaneFormat::new(range, 1);
        let mut lanes = format.pack(&self.pending, None);
        self.frames.push(format, self.pending.len(), &mut lanes);
        self.range = widest(self.range.into_iter().chain([range]));
        self.pending.clear();
        self.lanes.write_all(&lanes).at(&self.directory)
    }

    pub fn write(mut self, writer: &mut FileWriter) -> Result<PackedEntry> {
        if self.range.is_none() {
            return write_words(writer, &self.pending);
        }
        self.pack_pending()?;
        self.lanes.rewind().at(&self.directory)?;
        let mut block = vec![0; SPILL_BATCH_WORDS];
        let extent = writer.buffer(|writer| {
            while let len @ 1.. = self.lanes.read(&mut block).at(&self.directory)? {
                writer.append(&block[..len])?;
            }
            writer.append(&[0; FRAME_PADDING])
        })?;
        self.frames.write(writer, self.range.unwrap_or_default(), 1, extent)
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

    /// Writes the words in one frame, whose lanes are integers of the processor.
    pub fn write(mut self, writer: &mut FileWriter) -> Result<PackedEntry> {
        let (min, max) = self.range();
        let narrowest = LaneFormat::new((min, max), 1);
        let format = LaneFormat { width: narrowest.width.next_power_of_two(), ..narrowest };
        let extent = writer
            .buffer(|writer| self.replay(|words| writer.append(&format.pack(words, None))))?;
        Ok(PackedEntry { min, max, extent, packing: None })
    }
}
