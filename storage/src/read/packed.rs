//! Narrow words, read in place from the map.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytemuck::{cast_slice, try_cast_slice};

use super::get_or_try_init;
use super::unpack::{gather, gather_framed, prefetch_all, widen};
use crate::error::{Error, Result};
use crate::file::{Buffer, MappedFile};
use crate::manifest::{Cuts, FRAME_PADDING, Frame, Layout, PackedEntry, Packing};

/// Some rows of a table, by number. Reading a row that the table lacks panics.
#[derive(Clone, Debug)]
pub enum Rows<'a> {
    Range(Range<u32>),
    List(&'a [u32]),
}

impl Rows<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(list) => list.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn to_vec(&self) -> Vec<u32> {
        match self {
            Self::Range(range) => range.clone().collect(),
            Self::List(list) => list.to_vec(),
        }
    }

    /// The rows at these positions among them.
    pub fn slice(&self, positions: Range<usize>) -> Self {
        match self {
            Self::Range(range) => Self::Range(
                range.start + positions.start as u32..range.start + positions.end as u32,
            ),
            Self::List(list) => Self::List(&list[positions]),
        }
    }
}

/// Consecutive words as they are stored. Each word is `base` plus its lane times `step`, with
/// wrapping.
#[derive(Clone, Copy)]
pub struct PackedSlice<'a> {
    pub base: i64,
    pub step: u64,
    pub lanes: Lanes<'a>,
}

/// The distances of words from their base, as unsigned integers of one width.
#[derive(Clone, Copy)]
pub enum Lanes<'a> {
    U8(&'a [u8]),
    U16(&'a [u16]),
    U32(&'a [u32]),
    U64(&'a [u64]),
}

/// Evaluates an expression once for each width of [`Lanes`], with the slice bound to a name.
#[macro_export]
macro_rules! with_lanes {
    ($lanes:expr, |$slice:ident| $body:expr) => {
        match $lanes {
            $crate::Lanes::U8($slice) => $body,
            $crate::Lanes::U16($slice) => $body,
            $crate::Lanes::U32($slice) => $body,
            $crate::Lanes::U64($slice) => $body,
        }
    };
}

pub(crate) struct Packed {
    pub min: i64,
    pub max: i64,
    len: usize,
    step: u64,
    frames: Frames,
    buffer: Buffer,
}

enum Frames {
    One(Frame),
    /// The cell is set once the frames are known to lie within the lanes.
    Many(Cuts, Buffer, OnceLock<()>),
}

impl Packed {
    pub fn open(file: &Arc<MappedFile>, entry: &PackedEntry) -> Result<Self> {
        let &PackedEntry { min, max, extent, .. } = entry;
        let Packing { len, step, layout } = entry.packing();
        let frames = match layout {
            Layout::Flat { width } => Frames::One(Frame::new(min, width, 0, 0)),
            Layout::Framed { cuts, frames } => {
                Frames::Many(cuts, Buffer::new(file, frames)?, OnceLock::new())
            }
        };
        Ok(Self { min, max, len, step, frames, buffer: Buffer::new(file, extent)? })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The error for words that cannot be right.
    pub fn inconsistency(&self) -> Error {
        self.buffer.inconsistency()
    }

    /// The frame of the word at `position`, and the position at which that frame ends.
    #[inline]
    fn frame_at(&self, position: usize) -> Result<(Frame, usize)> {
        let (frame, end) = match &self.frames {
            Frames::One(frame) => (*frame, self.len),
            Frames::Many(cuts, frames, _) => {
                let run = cuts.run_of(position);
                let bytes =
                    frames.read(run * size_of::<Frame>()..(run + 1) * size_of::<Frame>())?;
                (*bytemuck::from_bytes(bytes), cuts.end_of(run).min(self.len))
            }
        };
        if position < end { Ok((frame, end)) } else { Err(self.inconsistency()) }
    }

    #[inline]
    fn lane_bytes(&self, frame: Frame, positions: Range<usize>) -> Result<&[u8]> {
        self.buffer.read(frame.offset_of(positions.start)..frame.offset_of(positions.end))
    }

    /// The words at `positions` as they are stored, if they share a frame and their lanes are
    /// integers of the processor.
    #[inline]
    pub fn slice(&self, positions: Range<usize>) -> Result<Option<PackedSlice<'_>>> {
        if positions.is_empty() {
            return Ok(None);
        }
        let (frame, end) = self.frame_at(positions.start)?;
        if positions.end > end || !frame.width().is_power_of_two() {
            return Ok(None);
        }
        let bytes = self.lane_bytes(frame, positions)?;
        let lanes = match frame.width() {
            1 => Some(Lanes::U8(bytes)),
            2 => try_cast_slice(bytes).ok().map(Lanes::U16),
            4 => try_cast_slice(bytes).ok().map(Lanes::U32),
            _ => try_cast_slice(bytes).ok().map(Lanes::U64),
        };
        Ok(lanes.map(|lanes| PackedSlice { base: frame.base, step: self.step, lanes }))
    }

    /// Starts to fetch the lanes of these `positions`, which a scan will read next.
    #[inline]
    pub fn prefetch(&self, positions: Range<usize>) {
        if let Ok((frame, end)) = self.frame_at(positions.start) {
            let bytes = frame.offset_of(positions.start)..frame.offset_of(positions.end.min(end));
            prefetch_all(self.buffer.unverified().get(bytes).unwrap_or_default());
        }
    }

    /// Fills `words` from `rows`, in whose numbering this buffer starts at `first_row`.
    pub fn read(&self, rows: &Rows, first_row: u32, mut words: &mut [i64]) -> Result<()> {
        let position = |row: &u32| (row - first_row) as usize;
        match (rows, &self.frames) {
            (Rows::Range(range), _) => {
                let mut start = position(&range.start);
                while !words.is_empty() {
                    let (frame, end) = self.frame_at(start)?;
                    let own;
                    (own, words) = words.split_at_mut(words.len().min(end - start));
                    let bytes = self.lane_bytes(frame, start..start + own.len())?;
                    widen(bytes, frame, self.step, own);
                    start += own.len();
                }
            }
            (Rows::List(list), &Frames::One(frame)) => {
                let offsets = list.iter().map(|row| frame.offset_of(position(row)));
                let bytes = self.buffer.read_scattered(offsets, frame.width())?;
                gather(bytes, frame, self.step, list, first_row, words);
            }
            (Rows::List(list), Frames::Many(cuts, frames, is_checked)) => {
                let frames: &[Frame] = cast_slice(frames.read(0..frames.len())?);
                get_or_try_init(is_checked, || self.check_frames(*cuts, frames))?;
                let offset = |position: usize| frames[cuts.run_of(position)].offset_of(position);
                let offsets = list.iter().map(position).map(offset);
                let bytes = self.buffer.read_scattered(offsets, size_of::<u64>())?;
                gather_framed(bytes, (*cuts, frames), self.step, list, first_row, words);
            }
        }
        Ok(())
    }

    /// Checks that a gather can load every lane, as it cannot report an error for each.
    fn check_frames(&self, cuts: Cuts, frames: &[Frame]) -> Result<()> {
        let mut start = 0;
        let fits = frames.iter().enumerate().all(|(run, frame)| {
            let end = cuts.end_of(run).min(self.len);
            let offsets = [std::mem::replace(&mut start, end), end].map(|at| frame.offset_of(at));
            offsets.iter().all(|&offset| offset <= self.buffer.len() - FRAME_PADDING)
        });
        if fits { Ok(()) } else { Err(self.inconsistency()) }
    }

    pub fn read_vec(&self, rows: &Rows, first_row: u32) -> Result<Vec<i64>> {
        let mut words = vec![0; rows.len()];
        self.read(rows, first_row, &mut words)?;
        Ok(words)
    }

    /// All the words, which must be ascending numbers below `end`.
    pub fn read_ascending(&self, end: u32) -> Result<Vec<u32>> {
        let words = self.read_vec(&Rows::Range(0..self.len as u32), 0)?;
        let is_valid = words.is_sorted_by(|a, b| a < b)
            && words
                .first()
                .into_iter()
                .chain(words.last())
                .all(|word| (0..end.into()).contains(word));
        if is_valid {
            Ok(words.into_iter().map(|word| word as u32).collect())
        } else {
            Err(self.inconsistency())
        }
    }

    /// The word at each of `rows`, and the word after each.
    pub fn read_spans(&self, rows: &Rows, first_row: u32) -> Result<(Vec<i64>, Vec<i64>)> {
        let ends = match rows {
            Rows::Range(range) => {
                self.read_vec(&Rows::Range(range.start + 1..range.end + 1), first_row)
            }
            Rows::List(list) => {
                let next: Vec<u32> = list.iter().map(|row| row + 1).collect();
                self.read_vec(&Rows::List(&next), first_row)
            }
        };
        Ok((self.read_vec(rows, first_row)?, ends?))
    }
}
