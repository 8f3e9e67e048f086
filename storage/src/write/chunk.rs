//! Encoding one column of a segment, a piece at a time and on all threads.

use std::iter::once;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, LargeBinaryArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{max, min};
use arrow::datatypes::Int64Type;
use fsst::Compressor;
use rayon::prelude::*;

use super::dictionary;
use super::packed::{Spill, pack};
use crate::error::Result;
use crate::file::FileWriter;
use crate::manifest::{ChunkEntry, HeapEntry, PackedEntry, ValuesEntry};
use crate::read::{Column, SYMBOL_BYTES};

const PIECES_PER_THREAD: usize = 4;

/// What must be known of a column before its first row is written.
pub(super) struct Encoding {
    has_nulls: bool,
    /// The range of the words or codes. Without one, the pieces are byte strings.
    word_range: Option<(i64, i64)>,
    dictionary: Option<LargeBinaryArray>,
}

impl Encoding {
    /// The encoding for physical `values`, and the values as its pieces must give them.
    pub fn choose(mut values: ArrayRef, allows_dictionary: bool) -> (Self, ArrayRef) {
        let strings = values.as_binary_opt::<i64>().filter(|_| allows_dictionary);
        let dictionary =
            strings.and_then(|strings| dictionary::sorted_dictionary(strings.iter().flatten()));
        if let Some((strings, entries)) = strings.zip(dictionary.as_ref()) {
            values = Arc::new(dictionary::encode(strings, entries));
        }
        let range = |words: &Int64Array| min(words).zip(max(words)).unwrap_or((0, 0));
        let word_range = values.as_primitive_opt().map(range);
        (Self { has_nulls: values.null_count() > 0, word_range, dictionary }, values)
    }

    /// The encoding for pieces that are read from `column`.
    pub fn of(column: &Column) -> Self {
        Self {
            has_nulls: column.has_nulls(),
            word_range: column.word_range().map(|range| range.into_inner()),
            dictionary: column.dictionary_entries().cloned(),
        }
    }

    /// Writes the values that `read` gives for each of `pieces`, in order.
    pub fn write<Piece: Send>(
        &self,
        writer: &mut FileWriter,
        pieces: impl Iterator<Item = Piece>,
        read: impl Fn(&Piece) -> Result<ArrayRef> + Sync,
    ) -> Result<ChunkEntry> {
        let mut nulls = self.has_nulls.then(|| Spill::new(writer.directory()));
        let mut note_nulls = |values: &dyn Array| {
            let Some(nulls) = &mut nulls else { return Ok(()) };
            let valid = values.nulls().cloned().unwrap_or(NullBuffer::new_valid(values.len()));
            valid.iter().try_for_each(|is_valid| nulls.push(i64::from(!is_valid)))
        };
        let values = if let Some((min, max)) = self.word_range {
            let encode =
                |words: &ArrayRef| pack(words.as_primitive::<Int64Type>().values(), min, max);
            let extent = writer.buffer(|writer| {
                in_order(pieces, &read, encode, |words, lanes| {
                    note_nulls(words)?;
                    writer.append(&lanes)
                })
            })?;
            let words = PackedEntry { min, max, extent };
            match &self.dictionary {
                Some(entries) => {
                    let read = |_: &()| Ok(Arc::new(entries.clone()) as ArrayRef);
                    let entries = write_heap(writer, once(()), read, |_| Ok(()))?;
                    ValuesEntry::Dictionary { codes: words, entries }
                }
                None => ValuesEntry::Words(words),
            }
        } else {
            ValuesEntry::Heap(write_heap(writer, pieces, read, note_nulls)?)
        };
        Ok(ChunkEntry { nulls: nulls.map(|nulls| nulls.write(writer)).transpose()?, values })
    }
}

fn write_heap<Piece: Send>(
    writer: &mut FileWriter,
    pieces: impl Iterator<Item = Piece>,
    read: impl Fn(&Piece) -> Result<ArrayRef> + Sync,
    mut note_nulls: impl FnMut(&dyn Array) -> Result<()>,
) -> Result<HeapEntry> {
    // Rows are in random order, so the first piece is a fair sample to train on.
    let mut pieces = pieces.peekable();
    let sample = pieces.peek().map(&read).transpose()?;
    let compressor = Compressor::train(&sample.as_ref().map(strings_of).unwrap_or_default());
    let symbols = writer.buffer(|writer| {
        let table = compressor.symbol_table().iter().zip(compressor.symbol_lengths());
        table.take(compressor.n_symbols()).try_for_each(|(symbol, &length)| {
            let bytes: [u8; SYMBOL_BYTES] = symbol.to_u64().to_le_bytes();
            writer.append(&bytes).and_then(|()| writer.append(&[length]))
        })
    })?;
    let compress = |values: &ArrayRef| {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        compressor.compress_bulk_into::<{ Compressor::DEFAULT_BULK_LANES }>(
            &strings_of(values),
            &mut bytes,
            &mut ends,
        );
        (bytes, ends)
    };
    let mut offsets = Spill::new(writer.directory());
    offsets.push(0)?;
    let strings = writer.buffer(|writer| {
        in_order(pieces, &read, compress, |values, (bytes, ends)| {
            note_nulls(values)?;
            let (_, written) = offsets.range();
            ends.into_iter().try_for_each(|end| offsets.push(written + end as i64))?;
            writer.append(&bytes)
        })
    })?;
    Ok(HeapEntry { symbols, strings, offsets: offsets.write(writer)? })
}

fn strings_of(values: &ArrayRef) -> Vec<&[u8]> {
    values.as_binary::<i64>().iter().map(Option::unwrap_or_default).collect()
}

/// Reads and encodes a few pieces at a time in parallel, and consumes them in order.
fn in_order<Piece: Send, Encoded: Send>(
    mut pieces: impl Iterator<Item = Piece>,
    read: &(impl Fn(&Piece) -> Result<ArrayRef> + Sync),
    encode: impl Fn(&ArrayRef) -> Encoded + Sync,
    mut consume: impl FnMut(&dyn Array, Encoded) -> Result<()>,
) -> Result<()> {
    loop {
        let wave: Vec<_> =
            pieces.by_ref().take(PIECES_PER_THREAD * rayon::current_num_threads()).collect();
        if wave.is_empty() {
            return Ok(());
        }
        let encoded =
            wave.into_par_iter().map(|piece| read(&piece).map(|values| (encode(&values), values)));
        for (encoded, values) in encoded.collect::<Result<Vec<_>>>()? {
            consume(&values, encoded)?;
        }
    }
}
