//! Writing one column of a segment, a piece at a time and on all threads.

use fsst::Compressor;

use super::packed::Spill;
use super::values::{Piece, Strings};
use crate::error::Result;
use crate::file::FileWriter;
use crate::manifest::{ChunkEntry, HeapEntry, PackedEntry, ValuesEntry};
use crate::read::SYMBOL_BYTES;
use crate::waves::in_order_within;

/// How a column is encoded, which must be known before its first row is written.
#[derive(Clone, Copy)]
pub(super) enum Encoding<'a> {
    /// Words between this least and this greatest one.
    Words(i64, i64),
    /// Codes into these entries, which are in order.
    Dictionary(&'a Strings),
    /// Byte strings that were compressed with this compressor.
    Heap(&'a Compressor),
}

impl Encoding<'_> {
    pub fn word_range(self) -> Option<(i64, i64)> {
        match self {
            Self::Words(min, max) => Some((min, max)),
            Self::Dictionary(entries) => Some((0, entries.len() as i64 - 1)),
            Self::Heap(_) => None,
        }
    }

    /// Writes the piece that `make` gives for each of `items`, in order. Each item comes with its
    /// size, and about `wave_bytes` of them are made at a time.
    pub fn write<Item: Send>(
        self,
        writer: &mut FileWriter,
        wave_bytes: usize,
        items: impl Iterator<Item = (Item, usize)> + Send,
        make: impl Fn(Item) -> Result<Piece> + Sync,
    ) -> Result<ChunkEntry> {
        self.write_with(writer, |add| in_order_within(wave_bytes, items, make, |piece| add(piece?)))
    }

    /// Writes `pieces` in order. It starts no parallel work, and so may run under a lock.
    pub fn write_serially(
        self,
        writer: &mut FileWriter,
        pieces: impl IntoIterator<Item = Piece>,
    ) -> Result<ChunkEntry> {
        self.write_with(writer, |add| pieces.into_iter().try_for_each(add))
    }

    fn write_with(
        self,
        writer: &mut FileWriter,
        add_all: impl FnOnce(&mut (dyn FnMut(Piece) -> Result<()> + Send)) -> Result<()>,
    ) -> Result<ChunkEntry> {
        let mut nulls = Spill::new(writer.directory());
        let mut offsets = Spill::new(writer.directory());
        offsets.push(0)?;
        let extent = writer.buffer(|writer| {
            add_all(&mut |piece| {
                let (_, written) = offsets.range();
                piece.nulls.iter().try_for_each(|&is_null| nulls.push(is_null.into()))?;
                piece.strings.bounds[1..]
                    .iter()
                    .try_for_each(|&end| offsets.push(written + end as i64))?;
                writer.append(&piece.lanes)?;
                writer.append(&piece.strings.bytes)
            })
        })?;
        let (min, max) = self.word_range().unwrap_or_default();
        let values = match self {
            Self::Words(..) => ValuesEntry::Words(PackedEntry { min, max, extent }),
            Self::Dictionary(entries) => ValuesEntry::Dictionary {
                codes: PackedEntry { min, max, extent },
                entries: write_entries(writer, entries)?,
            },
            Self::Heap(compressor) => {
                let symbols = writer.buffer(|writer| {
                    let table = compressor.symbol_table().iter().zip(compressor.symbol_lengths());
                    table.take(compressor.n_symbols()).try_for_each(|(symbol, &length)| {
                        let bytes: [u8; SYMBOL_BYTES] = symbol.to_u64().to_le_bytes();
                        writer.append(&bytes).and_then(|()| writer.append(&[length]))
                    })
                })?;
                ValuesEntry::Heap(HeapEntry {
                    symbols,
                    strings: extent,
                    offsets: offsets.write(writer)?,
                })
            }
        };
        Ok(ChunkEntry {
            nulls: (nulls.len() > 0).then(|| nulls.write(writer)).transpose()?,
            values,
            body: None,
            limits: None,
        })
    }
}

/// Trains a compressor on the strings, and returns it with the compressed strings.
pub(super) fn compress(strings: &Strings) -> (Compressor, Strings) {
    let (plain, mut compressed): (Vec<_>, _) = (strings.iter().collect(), Strings::default());
    let compressor = Compressor::train(&plain);
    compressed.push_compressed(&plain, &compressor);
    (compressor, compressed)
}

fn write_entries(writer: &mut FileWriter, entries: &Strings) -> Result<HeapEntry> {
    let (compressor, strings) = compress(entries);
    let chunk = Encoding::Heap(&compressor)
        .write_serially(writer, [Piece { lanes: Vec::new(), strings, nulls: Vec::new() }])?;
    let ValuesEntry::Heap(heap) = chunk.values else { unreachable!("it was written as a heap") };
    Ok(heap)
}
