//! Narrow words, read in place from the map.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice;

use super::unpack::{gather, prefetch_after, widen};
use crate::error::Result;
use crate::file::{Buffer, MappedFile};
use crate::manifest::{PackedEntry, packed_width};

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

/// Consecutive words as they are stored. Each word is `base` plus its lane, with wrapping.
#[derive(Clone, Copy)]
pub struct PackedSlice<'a> {
    pub base: i64,
    pub lanes: Lanes<'a>,
}

/// The offsets of words from their base, as unsigned integers of one width.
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
    width: usize,
    buffer: Buffer,
}

impl Packed {
    pub fn open(
        file: &Arc<MappedFile>,
        &PackedEntry { min, max, extent }: &PackedEntry,
    ) -> Result<Self> {
        Ok(Self { min, max, width: packed_width(min, max), buffer: Buffer::new(file, extent)? })
    }

    pub fn len(&self) -> usize {
        self.buffer.len() / self.width
    }

    /// Checks that `positions` are below `end`. They were read from a file, and so cannot be
    /// trusted as indexes into a buffer.
    #[inline]
    pub fn check_below(&self, positions: &[u32], end: usize) -> Result<()> {
        let end = u32::try_from(end).unwrap_or(u32::MAX);
        if positions.iter().fold(false, |is_past, &position| is_past | (position >= end)) {
            Err(self.buffer.inconsistency())
        } else {
            Ok(())
        }
    }

    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Result<PackedSlice<'_>> {
        let bytes = self
            .buffer
            .read(range.start.saturating_mul(self.width)..range.end.saturating_mul(self.width))?;
        Ok(PackedSlice { base: self.min, lanes: self.lanes(bytes) })
    }

    /// Fills `words` from `rows`, in whose numbering this buffer starts at `first_row`.
    pub fn read(&self, rows: &Rows, first_row: u32, words: &mut [i64]) -> Result<()> {
        match rows {
            Rows::Range(range) => {
                let start = (range.start - first_row) as usize;
                with_lanes!(self.scan(start..start + range.len())?.lanes, |lanes| {
                    widen(lanes, self.min, words)
                })
            }
            Rows::List(list) => {
                let offsets = list.iter().map(|row| (row - first_row) as usize * self.width);
                with_lanes!(self.lanes(self.buffer.read_scattered(offsets)?), |lanes| {
                    gather(lanes, self.min, list, first_row, words)
                })
            }
        }
        Ok(())
    }

    pub fn read_vec(&self, rows: &Rows, first_row: u32) -> Result<Vec<i64>> {
        let mut words = vec![0; rows.len()];
        self.read(rows, first_row, &mut words)?;
        Ok(words)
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

    /// As [`Self::slice`], for a scan that will next read as many words again.
    #[inline]
    pub fn scan(&self, range: Range<usize>) -> Result<PackedSlice<'_>> {
        let bytes = self.buffer.read(range.start * self.width..range.end * self.width)?;
        prefetch_after(bytes);
        Ok(PackedSlice { base: self.min, lanes: self.lanes(bytes) })
    }

    #[inline]
    fn lanes<'a>(&self, bytes: &'a [u8]) -> Lanes<'a> {
        match self.width {
            1 => Lanes::U8(bytes),
            2 => Lanes::U16(cast_slice(bytes)),
            4 => Lanes::U32(cast_slice(bytes)),
            _ => Lanes::U64(cast_slice(bytes)),
        }
    }
}
