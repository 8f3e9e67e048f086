//! Byte strings compressed with FSST (Boncz, Neumann and Leis, VLDB 2020), each readable alone.

use std::sync::Arc;

use arrow::array::LargeBinaryArray;
use arrow::buffer::OffsetBuffer;
use fsst::{Decompressor, Symbol};

use super::packed::{Packed, Rows};
use crate::error::Result;
use crate::file::{Buffer, MappedFile};
use crate::manifest::HeapEntry;

/// The length of the longest symbol, and so the most bytes that one compressed byte can stand for.
pub(crate) const SYMBOL_BYTES: usize = 8;
const MAX_SYMBOLS: usize = 255;
/// A scattered read prefetches this many strings ahead.
const PREFETCH_DISTANCE: usize = 16;
/// The compression ratio is estimated from this many windows, which are spread over the heap.
const SAMPLED_WINDOWS: usize = 8;
const WINDOW_BYTES: usize = 256;

pub(crate) struct Heap {
    symbols: Box<[Symbol; MAX_SYMBOLS]>,
    symbol_lengths: Box<[u8; MAX_SYMBOLS]>,
    strings: Buffer,
    offsets: Packed,
}

impl Heap {
    pub fn open(file: &Arc<MappedFile>, entry: &HeapEntry) -> Result<Self> {
        let mut heap = Self {
            symbols: Box::new([Symbol::ZERO; MAX_SYMBOLS]),
            symbol_lengths: Box::new([0; MAX_SYMBOLS]),
            strings: Buffer::new(file, entry.strings)?,
            offsets: Packed::open(file, &entry.offsets)?,
        };
        let table = Buffer::new(file, entry.symbols)?;
        let (stored, _) = table.read(0..table.len())?.as_chunks::<{ SYMBOL_BYTES + 1 }>();
        for (code, [symbol @ .., length]) in stored.iter().take(MAX_SYMBOLS).enumerate() {
            heap.symbols[code] = Symbol::from_slice(symbol);
            heap.symbol_lengths[code] = (*length).min(SYMBOL_BYTES as u8);
        }
        Ok(heap)
    }

    /// Estimates the total bytes of the strings once they are decompressed.
    pub fn estimated_bytes(&self) -> Result<usize> {
        let stored_bytes = self.strings.len();
        let mut sampled_bytes = 0;
        let mut decompressed_bytes = 0;
        let step = stored_bytes.div_ceil(SAMPLED_WINDOWS).max(WINDOW_BYTES);
        for start in (0..stored_bytes).step_by(step) {
            let window = self.strings.read(start..stored_bytes.min(start + WINDOW_BYTES))?;
            sampled_bytes += window.len();
            let mut codes = window.iter();
            while let Some(&code) = codes.next() {
                decompressed_bytes += if code == fsst::ESCAPE_CODE {
                    codes.next();
                    1
                } else {
                    usize::from(self.symbol_lengths[usize::from(code)])
                };
            }
        }
        Ok((stored_bytes as f64 * decompressed_bytes as f64 / sampled_bytes.max(1) as f64) as usize)
    }

    /// For each of `rows`, the most bytes that its string can have once it is decompressed.
    pub fn max_lengths(&self, rows: &Rows, first_row: u32) -> Result<impl Iterator<Item = i64>> {
        let (starts, ends) = self.offsets.read_spans(rows, first_row)?;
        let ratio = i64::from(self.symbol_lengths.iter().copied().fold(1, u8::max));
        let lengths = ends.into_iter().zip(starts).map(|(end, start)| end.saturating_sub(start));
        Ok(lengths.map(move |length| length.max(0).saturating_mul(ratio)))
    }

    pub fn read_all(&self) -> Result<LargeBinaryArray> {
        self.read(&Rows::Range(0..self.offsets.len() as u32 - 1), 0)
    }

    /// Appends the strings of `rows` to `bytes` as they are stored, and the end of each to `ends`.
    pub fn read_compressed(
        &self,
        rows: &Rows,
        first_row: u32,
        bytes: &mut Vec<u8>,
        ends: &mut Vec<usize>,
    ) -> Result<()> {
        let (own_starts, own_ends) = self.offsets.read_spans(rows, first_row)?;
        if let (Rows::Range(_), Some(&start), Some(&end)) =
            (rows, own_starts.first(), own_ends.last())
        {
            ends.extend(own_ends.iter().map(|end| bytes.len() + (end - start) as usize));
            bytes.extend_from_slice(self.strings.read(start as usize..end as usize)?);
            return Ok(());
        }
        for (start, end) in own_starts.into_iter().zip(own_ends) {
            bytes.extend_from_slice(self.strings.read(start as usize..end as usize)?);
            ends.push(bytes.len());
        }
        Ok(())
    }

    pub fn read(&self, rows: &Rows, first_row: u32) -> Result<LargeBinaryArray> {
        let (starts, ends) = self.offsets.read_spans(rows, first_row)?;
        let decompressor = Decompressor::new(&self.symbols, &self.symbol_lengths);
        let mut bytes = Vec::new();
        let mut offsets = Vec::with_capacity(rows.len() + 1);
        offsets.push(0);
        let scattered = if matches!(rows, Rows::List(_)) { &starts[..] } else { &[] };
        for (position, (&start, end)) in starts.iter().zip(ends).enumerate() {
            if let Some(&ahead) = scattered.get(position + PREFETCH_DISTANCE) {
                self.strings.prefetch(ahead as usize);
            }
            let compressed = self.strings.read(start as usize..end as usize)?;
            // The decoder takes it for granted that a byte follows each escape.
            if compressed.iter().rev().take_while(|&&code| code == fsst::ESCAPE_CODE).count() % 2
                == 1
            {
                return Err(self.strings.inconsistency());
            }
            bytes.reserve(decompressor.max_decompression_capacity(compressed) + SYMBOL_BYTES);
            let written = decompressor.decompress_into(compressed, bytes.spare_capacity_mut());
            // SAFETY: `decompress_into` has initialised that many bytes of the spare capacity.
            unsafe { bytes.set_len(bytes.len() + written) };
            offsets.push(bytes.len() as i64);
        }
        Ok(LargeBinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)?)
    }
}
