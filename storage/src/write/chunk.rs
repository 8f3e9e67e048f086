//! Writing one column of a segment, a piece at a time and on all threads.

use fsst::Compressor;

use super::packed::{FrameList, FramedSpill, LaneFormat};
use super::values::{Piece, Strings};
use crate::error::Result;
use crate::file::FileWriter;
use crate::manifest::{
    BodyEntry, ChunkEntry, Cuts, Extent, FRAME_PADDING, HeapEntry, ValuesEntry, widest,
};
use crate::read::SYMBOL_BYTES;
use crate::waves::in_order_within;
use crate::zone::ZoneRecord;

/// How a column is encoded, which must be known before its first row is written.
#[derive(Clone, Copy)]
pub(super) enum Encoding<'a> {
    Words(WordEncoding),
    /// Codes into these entries, which are in order.
    Dictionary(&'a Strings),
    /// Byte strings that were compressed with this compressor.
    Heap(&'a Compressor),
}

#[derive(Clone, Copy)]
pub(super) struct WordEncoding {
    /// The least and the greatest word.
    pub range: (i64, i64),
    pub step: u64,
    /// With cuts, each piece is a frame with a base and a width of its own.
    pub cuts: Option<Cuts>,
}

impl WordEncoding {
    /// The encoding of the codes of a dictionary with so many `entries`.
    pub fn of_codes(entries: usize) -> Self {
        Self { range: (0, entries.saturating_sub(1) as i64), step: 1, cuts: None }
    }

    /// The format that serves all the words.
    pub fn flat_format(self) -> LaneFormat {
        LaneFormat::new(self.range, self.step)
    }
}

impl Encoding<'_> {
    pub fn words(self) -> Option<WordEncoding> {
        match self {
            Self::Words(words) => Some(words),
            Self::Dictionary(entries) => Some(WordEncoding::of_codes(entries.len())),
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
        let mut nulls = FramedSpill::new(writer.directory());
        let mut offsets = FramedSpill::new(writer.directory());
        offsets.extend([0].into_iter())?;
        let mut frames = self.words().and_then(|words| words.cuts).map(FrameList::new);
        let mut records = Vec::new();
        let mut len = 0;
        let mut string_bytes = 0;
        let extent = writer.buffer(|writer| {
            add_all(&mut |piece| {
                len += piece.len;
                records.extend(piece.record);
                nulls.extend(piece.nulls.into_iter().map(i64::from))?;
                if let Some((format, mut lanes)) = piece.lanes {
                    frames.iter_mut().for_each(|frames| frames.push(format, piece.len, &mut lanes));
                    return writer.append(&lanes);
                }
                let ends = piece.strings.bounds[1..].iter();
                offsets.extend(ends.map(|end| (string_bytes + end) as i64))?;
                string_bytes += piece.strings.bytes.len();
                writer.append(&piece.strings.bytes)
            })?;
            writer.append(if frames.is_some() { &[0; FRAME_PADDING] } else { &[] })
        })?;
        let packed = |writer: &mut FileWriter, words: WordEncoding| match frames {
            Some(frames) => frames.write(writer, words.range, words.step, extent),
            None => Ok(words.flat_format().entry(words.range.1, len, extent)),
        };
        let values = match self {
            Self::Words(words) => ValuesEntry::Words(packed(writer, words)?),
            Self::Dictionary(entries) => ValuesEntry::Dictionary {
                codes: packed(writer, WordEncoding::of_codes(entries.len()))?,
                entries: write_entries(writer, entries)?,
            },
            Self::Heap(compressor) => ValuesEntry::Heap(HeapEntry {
                symbols: write_symbols(writer, compressor)?,
                strings: extent,
                offsets: offsets.write(writer)?,
            }),
        };
        Ok(ChunkEntry {
            nulls: (!nulls.is_empty()).then(|| nulls.write(writer)).transpose()?,
            body: records.get(1..).map(summary),
            records: (!records.is_empty()).then(|| write_records(writer, &records)).transpose()?,
            ..ChunkEntry::of(values)
        })
    }
}

/// Sums up the records of all the zones of a chunk.
fn summary(records: &[ZoneRecord]) -> BodyEntry {
    let mut present: Vec<u64> = Vec::new();
    for (_, bits) in records.iter().filter_map(|record| record.present.as_ref()) {
        present.resize(bits.len(), 0);
        present.iter_mut().zip(bits).for_each(|(all, own)| *all |= own);
    }
    BodyEntry {
        range: widest(records.iter().filter_map(|record| record.range)),
        has_nulls: records.iter().any(|record| record.may_have_nulls),
        present,
    }
}

fn write_records(writer: &mut FileWriter, records: &[ZoneRecord]) -> Result<Extent> {
    let mut words = Vec::new();
    records.iter().for_each(|record| record.store(&mut words));
    writer.buffer(|writer| writer.append(bytemuck::cast_slice(&words)))
}

fn write_symbols(writer: &mut FileWriter, compressor: &Compressor) -> Result<Extent> {
    writer.buffer(|writer| {
        let table = compressor.symbol_table().iter().zip(compressor.symbol_lengths());
        table.take(compressor.n_symbols()).try_for_each(|(symbol, &length)| {
            let bytes: [u8; SYMBOL_BYTES] = symbol.to_u64().to_le_bytes();
            writer.append(&bytes).and_then(|()| writer.append(&[length]))
        })
    })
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
        .write_serially(writer, [Piece { strings, ..Piece::default() }])?;
    let ValuesEntry::Heap(heap) = chunk.values else { unreachable!("it was written as a heap") };
    Ok(heap)
}
