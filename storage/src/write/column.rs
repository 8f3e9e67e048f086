//! One column of a segment that is being built.
//!
//! Byte strings are codes until their dictionary is full, and are then compressed as they come. So
//! each is hashed or compressed once, and the shuffle moves only words and compressed bytes.

use std::borrow::BorrowMut;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, AsArray};
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Int64Type};
use fsst::Compressor;

use super::chunk::{Encoding, compress};
use super::dictionary::Dictionary;
use super::head::{Claim, Words};
use super::shuffle::{BUCKETS_PER_RUN, Bucket, MergePlan, RunRow};
use super::values::{Strings, Values};
use crate::error::Result;
use crate::file::{FileWriter, MappedFile};
use crate::manifest::{BodyEntry, ChunkEntry, widest};
use crate::physical::{is_word_type, to_physical, word_as_number};
use crate::read::{Chunk, Rows};

/// The strings of a run are put in order and written about this many bytes at a time.
const GATHERED_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(super) struct ColumnBuilder {
    kind: Kind,
    /// The rows that wait for the next run.
    pending: Values,
    has_nulls: bool,
    /// The total and the greatest length of its byte strings before compression.
    total_length: usize,
    max_length: usize,
    /// The location of each run in the column's temporary file, and its number of rows.
    runs: Vec<(ChunkEntry, u32)>,
}

enum Kind {
    /// The column has words. Their range is known once there is one that is not NULL.
    Words(Option<(i64, i64)>),
    /// The column has byte strings, whose dictionary is still growing.
    Codes(Dictionary),
    /// The dictionary was given up, and strings are compressed as they come. Earlier runs still
    /// hold codes, which refer to these compressed entries.
    Compressed(Box<Compressor>, Strings),
    /// The dictionary is complete. This holds its entries in order, and the rank among them of each
    /// code in the runs.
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

    pub fn free_pending(&mut self) {
        self.pending = Values::default();
    }

    pub fn has_open_dictionary(&self) -> bool {
        matches!(self.kind, Kind::Codes(_))
    }

    /// The memory of its dictionary, or of the entries that earlier runs still refer to.
    pub fn dictionary_bytes(&self) -> usize {
        match &self.kind {
            Kind::Words(_) => 0,
            Kind::Codes(dictionary) => dictionary.memory_bytes(),
            Kind::Compressed(_, entries) | Kind::Sorted(entries, _) => entries.memory_bytes(),
        }
    }

    /// The values of a word column that are in no run yet.
    pub fn pending_words(&self) -> &[i64] {
        &self.pending.words
    }

    /// Adds values, which must have the same stored type each time.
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
        if let Some(strings) = values.as_binary_view_opt() {
            self.total_length += strings.lengths().map(|length| length as usize).sum::<usize>();
            self.max_length = self.max_length.max(strings.lengths().max().unwrap_or(0) as usize);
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

    /// Ends the growth of a dictionary. It is kept if that is allowed and worthwhile, and otherwise
    /// the column becomes a heap.
    pub fn seal(&mut self, allows_dictionary: bool) {
        let Kind::Codes(dictionary) = &mut self.kind else { return };
        let is_kept = allows_dictionary && dictionary.is_worth_keeping();
        let entries = std::mem::take(dictionary).into_entries();
        if is_kept {
            let (mut order, mut ranks): (Vec<_>, _) =
                ((0..entries.len()).collect(), vec![0; entries.len()]);
            order.sort_unstable_by_key(|&code| entries.get(code));
            order.iter().zip(0..).for_each(|(&code, rank)| ranks[code] = rank);
            self.pending.words.iter_mut().for_each(|code| *code = ranks[*code as usize]);
            self.kind = Kind::Sorted(entries.take(order.into_iter()), ranks);
        } else {
            let (compressor, entries) = compress(&entries);
            let codes = std::mem::take(&mut self.pending.words);
            push_decoded(&mut self.pending.strings, &codes, &self.pending.nulls, &entries);
            let entries = if self.runs.is_empty() { Strings::default() } else { entries };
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
        writer: &Mutex<impl BorrowMut<FileWriter>>,
        order: &[u32],
    ) -> Result<ChunkEntry> {
        let encoding = self.encoding();
        let range = encoding.word_range();
        let has_nulls = !self.pending.nulls.is_empty();
        // Strings are gathered a part at a time, so that the run is not in memory twice.
        let parts = self.pending.strings.bytes.len().div_ceil(GATHERED_BYTES).max(1);
        let parts = order.chunks(order.len().div_ceil(parts).max(1));
        let mut pieces = parts.map(|part| self.pending.arranged(part, range, has_nulls));
        // The first piece is made before the lock is taken. For words it is the only one.
        let pieces = pieces.next().into_iter().chain(pieces);
        let mut writer = writer.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = encoding.write_serially((*writer).borrow_mut(), pieces);
        drop(writer);
        self.pending.clear();
        entry
    }

    pub fn spill_run(&mut self, writer: &Mutex<FileWriter>, order: &[u32]) -> Result<()> {
        self.write_pending(writer, order).map(|entry| self.runs.push((entry, order.len() as u32)))
    }

    fn open_runs(&self, file: &Arc<MappedFile>) -> Result<Vec<Chunk>> {
        self.runs.iter().map(|(entry, rows)| Chunk::open(file, entry, 0..*rows)).collect()
    }

    /// The rows that the column wants in the head. All its rows must be in the runs in `file`.
    pub fn claims(&self, file: &Arc<MappedFile>, data_type: &DataType) -> Result<Vec<Claim>> {
        let Some((min, max)) = self.encoding().word_range() else { return Ok(Vec::new()) };
        let runs = self.open_runs(file)?;
        let mut claims = Vec::new();
        let words = Words { runs: &runs, min, max };
        if is_word_type(data_type) && *data_type != DataType::Boolean {
            claims = words.tails(|word| word_as_number(word, data_type))?;
        }
        claims.extend(words.rare_values()?);
        file.release();
        Ok(claims)
    }

    /// The rows of the runs in `file`, sorted by their words.
    pub fn rows_by_word(&self, file: &Arc<MappedFile>) -> Result<Vec<RunRow>> {
        let mut rows = Vec::new();
        for (run, number) in self.open_runs(file)?.iter().zip(0..) {
            let mut values = Values::default();
            self.read_run(run, run.rows.clone(), &mut values)?;
            rows.extend(values.words.into_iter().zip(0..).map(|(word, row)| (word, (number, row))));
        }
        rows.sort_unstable();
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }

    /// Writes the rows of the runs in `file` in the order of `plan`, about `wave_bytes` at a time.
    pub fn write_merged(
        self,
        writer: &mut FileWriter,
        file: &Arc<MappedFile>,
        plan: &MergePlan,
        wave_bytes: usize,
    ) -> Result<ChunkEntry> {
        let runs = self.open_runs(file)?;
        let encoding = self.encoding();
        let (mean_bytes, max_bytes) = self.mean_and_max_row_bytes();
        // A bucket is a random sample, but the head may hold all the longest values.
        let head_part_rows = (wave_bytes / BUCKETS_PER_RUN / max_bytes).max(1);
        let with_bytes = |bucket: Bucket| {
            let bytes = bucket.rows() * if bucket.is_head() { max_bytes } else { mean_bytes };
            (bucket, bytes)
        };
        let buckets = plan.buckets(file, head_part_rows).map(with_bytes);
        let described_range = encoding.word_range().filter(|_| plan.has_head_and_body());
        let body = Mutex::new(BodyEntry::default());
        let chunk = encoding.write(writer, wave_bytes, buckets, |bucket| {
            let order = plan.order(&bucket)?;
            let mut values = Values::default();
            for (run, rows) in &bucket.stretches {
                self.read_run(&runs[*run], rows.clone(), &mut values)?;
            }
            if let Some(range) = described_range.filter(|_| !bucket.is_head()) {
                let more = values.describe(order, range);
                body.lock().unwrap_or_else(PoisonError::into_inner).merge(more);
            }
            Ok(values.arranged(order, encoding.word_range(), self.has_nulls))
        })?;
        let body = body.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(ChunkEntry { body: described_range.map(|_| body), ..chunk })
    }

    /// The memory that a row takes while the runs are merged: a word or an offset, and any string.
    fn mean_and_max_row_bytes(&self) -> (usize, usize) {
        const WORD_BYTES: usize = size_of::<i64>();
        let Kind::Compressed(..) = self.kind else { return (WORD_BYTES, WORD_BYTES) };
        let rows: usize = self.runs.iter().map(|&(_, rows)| rows as usize).sum();
        (WORD_BYTES + self.total_length / rows.max(1), WORD_BYTES + self.max_length)
    }

    fn read_run(&self, run: &Chunk, rows: Range<u32>, values: &mut Values) -> Result<()> {
        let start = values.len();
        let rows = Rows::Range(rows);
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
                if let Kind::Sorted(_, ranks) = kind {
                    values.words[start..].iter_mut().for_each(|code| *code = ranks[*code as usize]);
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
