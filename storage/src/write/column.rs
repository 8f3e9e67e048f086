//! One column of a segment that is being built.
//!
//! Byte strings are codes until their dictionary is full, and are then compressed as they come. So
//! each is hashed or compressed once, and the shuffle moves only words and compressed bytes.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, AsArray};
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Int64Type};
use fsst::Compressor;

use super::chunk::{Encoding, compress};
use super::dictionary::Dictionary;
use super::head::{Claim, Words};
use super::shuffle::Deal;
use super::values::{Strings, Values};
use crate::error::Result;
use crate::file::{FileWriter, MappedFile};
use crate::manifest::{BodyEntry, ChunkEntry, widest};
use crate::physical::{is_word_type, to_physical, word_as_number};
use crate::read::{Chunk, Rows};

#[derive(Default)]
pub(super) struct ColumnBuilder {
    kind: Kind,
    /// The rows that wait for the next run.
    pending: Values,
    has_nulls: bool,
    /// Where each run is in the column's temporary file, and its rows.
    runs: Vec<(ChunkEntry, u32)>,
}

enum Kind {
    /// With their range, once there is one that is not NULL.
    Words(Option<(i64, i64)>),
    Codes(Dictionary),
    /// Runs from before the dictionary was full still hold codes, of these compressed entries.
    Compressed(Box<Compressor>, Strings),
    /// When all rows are in: the entries in order, and the place among them of each code.
    Sorted(Strings, Vec<i64>),
}

impl Default for Kind {
    fn default() -> Self {
        Self::Words(None)
    }
}

impl ColumnBuilder {
    pub fn pending_bytes(&self) -> usize {
        self.pending.bytes()
    }

    /// The values of a word column that are in no run yet.
    pub fn pending_words(&self) -> &[i64] {
        &self.pending.words
    }

    /// Takes values of a stored type, the same each time.
    pub fn push(&mut self, values: &dyn Array) -> Result<()> {
        to_physical(values).map(|physical| self.push_physical(&physical))
    }

    fn push_physical(&mut self, values: &dyn Array) {
        let pending = &mut self.pending;
        if let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) {
            pending.nulls.resize(pending.len(), 0);
            pending.nulls.extend(nulls.iter().map(|is_valid| u8::from(!is_valid)));
            self.has_nulls = true;
        }
        match (&mut self.kind, values.as_binary_view_opt()) {
            (Kind::Words(range), None) => {
                let words = values.as_primitive::<Int64Type>();
                *range = widest(min(words).zip(max(words)).into_iter().chain(*range));
                pending.words.extend_from_slice(words.values());
            }
            (Kind::Words(_), Some(strings)) => {
                let mut dictionary = Dictionary::default();
                dictionary.encode(strings, &mut pending.words);
                self.kind = Kind::Codes(dictionary);
            }
            (Kind::Codes(dictionary), Some(strings)) => {
                dictionary.encode(strings, &mut pending.words)
            }
            (Kind::Compressed(compressor, _), Some(strings)) => {
                pending.strings.push_compressed(
                    &strings.iter().map(Option::unwrap_or_default).collect::<Vec<_>>(),
                    compressor,
                );
            }
            _ => {
                unreachable!("a column has one physical kind, and takes no rows once it is sealed")
            }
        }
        if matches!(&self.kind, Kind::Codes(dictionary) if dictionary.is_full()) {
            self.seal(false);
        }
    }

    /// Ends the growth of a dictionary, which is kept if that is allowed.
    pub fn seal(&mut self, allows_dictionary: bool) {
        let Kind::Codes(dictionary) = &mut self.kind else { return };
        let is_kept = allows_dictionary && dictionary.is_worth_keeping();
        let entries = std::mem::take(dictionary).into_entries();
        if is_kept {
            let (mut order, mut places): (Vec<_>, _) =
                ((0..entries.len()).collect(), vec![0; entries.len()]);
            order.sort_unstable_by_key(|&code| entries.get(code));
            order.iter().zip(0..).for_each(|(&code, place)| places[code] = place);
            self.pending.words.iter_mut().for_each(|code| *code = places[*code as usize]);
            self.kind = Kind::Sorted(entries.take(order.into_iter()), places);
        } else {
            let (compressor, entries) = compress(&entries);
            let codes = std::mem::take(&mut self.pending.words);
            push_decoded(&mut self.pending.strings, &codes, &self.pending.nulls, &entries);
            self.kind = Kind::Compressed(compressor.into(), entries);
        }
    }

    fn encoding(&self) -> Encoding<'_> {
        match &self.kind {
            Kind::Words(range) => {
                range.map_or(Encoding::Words(0, 0), |(min, max)| Encoding::Words(min, max))
            }
            Kind::Codes(dictionary) => Encoding::Words(0, dictionary.entries.len() as i64),
            Kind::Compressed(compressor, _) => Encoding::Heap(compressor),
            Kind::Sorted(entries, _) => Encoding::Dictionary(entries),
        }
    }

    /// Writes the pending rows in this `order`. Columns do so side by side, and take turns at the file.
    pub fn write_pending(
        &mut self,
        writer: &Mutex<FileWriter>,
        order: &[u32],
    ) -> Result<ChunkEntry> {
        let encoding = self.encoding();
        let piece =
            self.pending.arranged(order, encoding.word_range(), !self.pending.nulls.is_empty());
        let entry =
            encoding.write_one(&mut writer.lock().unwrap_or_else(PoisonError::into_inner), piece);
        self.pending.clear();
        entry
    }

    pub fn spill_run(&mut self, writer: &Mutex<FileWriter>, order: &[u32]) -> Result<()> {
        self.write_pending(writer, order).map(|entry| self.runs.push((entry, order.len() as u32)))
    }

    fn open_runs(&self, file: &Arc<MappedFile>) -> Result<Vec<Chunk>> {
        self.runs.iter().map(|(entry, rows)| Chunk::open(file, entry, 0..*rows)).collect()
    }

    /// The rows that it wants in the head, once they are all in the runs in `file`.
    pub fn claims(&self, file: &Arc<MappedFile>, data_type: &DataType) -> Result<Vec<Claim>> {
        let Some((min, max)) = self.encoding().word_range() else { return Ok(Vec::new()) };
        let (runs, mut claims) = (self.open_runs(file)?, Vec::new());
        let words = Words { runs: &runs, min, max };
        if is_word_type(data_type) && *data_type != DataType::Boolean {
            claims = words.tails(|word| word_as_number(word, data_type))?;
        }
        claims.extend(words.rare_values()?);
        file.release();
        Ok(claims)
    }

    /// Writes the rows of all runs, which are in `file`, as they were dealt.
    pub fn write_merged(
        self,
        writer: &mut FileWriter,
        file: &Arc<MappedFile>,
        deal: &Deal,
    ) -> Result<ChunkEntry> {
        let (runs, encoding) = (self.open_runs(file)?, self.encoding());
        let range = encoding.word_range().filter(|_| deal.head_rows() > 0);
        let body = Mutex::new(BodyEntry::default());
        let chunk = encoding.write(writer, deal.hands(file), |hand| {
            let (mut values, order) = (Values::default(), deal.order(&hand)?);
            for (run, rows) in &hand.stretches {
                self.read_run(&runs[*run], rows.clone(), &mut values)?;
            }
            if let Some(range) = range.filter(|_| hand.number > 0) {
                let more = values.describe(order, range);
                body.lock().unwrap_or_else(PoisonError::into_inner).merge(more);
            }
            Ok(values.arranged(order, encoding.word_range(), self.has_nulls))
        })?;
        Ok(ChunkEntry {
            body: range.map(|_| body.into_inner().unwrap_or_else(PoisonError::into_inner)),
            ..chunk
        })
    }

    fn read_run(&self, run: &Chunk, rows: Range<u32>, values: &mut Values) -> Result<()> {
        let (start, rows) = (values.len(), Rows::Range(rows));
        if let Some(nulls) = &run.nulls {
            values.nulls.resize(start, 0);
            values.nulls.extend(nulls.read_vec(&rows, 0)?.into_iter().map(|is_null| is_null as u8));
        }
        match (run.packed(), &self.kind) {
            (None, _) => {
                let (bytes, ends) = run.compressed(&rows)?;
                values.strings.bounds.extend(ends.map(|end| values.strings.bytes.len() + end));
                values.strings.bytes.extend_from_slice(bytes);
            }
            (Some(codes), Kind::Compressed(_, entries)) => {
                push_decoded(
                    &mut values.strings,
                    &codes.read_vec(&rows, 0)?,
                    values.nulls.get(start..).unwrap_or_default(),
                    entries,
                );
            }
            (Some(words), kind) => {
                values.words.resize(start + rows.len(), 0);
                words.read(&rows, 0, &mut values.words[start..])?;
                if let Kind::Sorted(_, places) = kind {
                    values.words[start..]
                        .iter_mut()
                        .for_each(|code| *code = places[*code as usize]);
                }
            }
        }
        Ok(())
    }
}

fn push_decoded(strings: &mut Strings, codes: &[i64], nulls: &[u8], entries: &Strings) {
    for (row, &code) in codes.iter().enumerate() {
        strings.push(if nulls.get(row) == Some(&1) { b"" } else { entries.get(code as usize) });
    }
}
