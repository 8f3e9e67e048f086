//! One column of a segment that is being built.
//!
//! Byte strings are codes until their dictionary is full, and are then compressed as they come. So
//! each is hashed or compressed once, and only words and compressed bytes go through the runs.

use std::borrow::BorrowMut;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, AsArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use fsst::Compressor;

use super::chunk::{Encoding, WordEncoding, compress};
use super::dictionary::Dictionary;
use super::head::{Claim, Words};
use super::packed::{LaneFormat, StepFinder, word_range};
use super::values::{Piece, Strings, Values};
use crate::error::Result;
use crate::file::{FileWriter, MappedFile};
use crate::manifest::{ChunkEntry, ValuesEntry, widest};
use crate::physical::{is_word_type, to_physical, word_as_number};
use crate::read::{Chunk, Rows, Zoning};

/// While zones are written, the runs' pages leave the resident set after each so many pieces.
const PIECES_BETWEEN_RELEASES: usize = 32;
/// Several pieces of long strings are gathered at a time, and each is in memory twice.
const PIECES_PER_WAVE: usize = 4;

#[derive(Default)]
pub(super) struct ColumnBuilder {
    kind: Kind,
    /// The rows that wait for the next run.
    pending: Values,
    /// The bytes of the pending strings before compression.
    pending_length: usize,
    has_nulls: bool,
    /// The greatest length of a byte string before compression.
    max_length: usize,
    runs: Vec<Run>,
}

/// Rows that wait in the column's temporary file, in load order.
struct Run {
    entry: ChunkEntry,
    positions: Range<u32>,
    /// The bytes of its strings before compression.
    length: usize,
}

enum Kind {
    Words(WordStatistics),
    /// The column has byte strings, whose dictionary is still growing.
    Codes(Dictionary),
    /// The dictionary was given up, and strings are compressed as they come. Earlier runs still
    /// hold codes, which refer to these compressed entries.
    Compressed(Box<Compressor>, Strings),
    /// The dictionary is complete. This holds its entries in order, and the rank among them of each
    /// code in the runs.
    Sorted(Strings, Vec<i64>),
}

/// What is known of the words so far, without those under NULLs.
#[derive(Default)]
struct WordStatistics {
    range: Option<(i64, i64)>,
    /// The range of the words that are in no run yet.
    pending_range: Option<(i64, i64)>,
    steps: StepFinder,
    is_unsorted: bool,
}

impl WordStatistics {
    fn add(&mut self, words: &Int64Array) {
        let without_nulls: Option<Vec<i64>> =
            (words.null_count() > 0).then(|| words.iter().flatten().collect());
        let words = without_nulls.as_deref().unwrap_or(words.values());
        let follows = self.range.zip(words.first()).is_none_or(|((_, max), &first)| max <= first);
        self.is_unsorted = self.is_unsorted || !follows || !words.is_sorted();
        self.steps.add(words);
        let range = word_range(words);
        self.pending_range = widest(self.pending_range.into_iter().chain(range));
        self.range = widest(self.range.into_iter().chain(range));
    }
}

impl Default for Kind {
    fn default() -> Self {
        Self::Words(WordStatistics::default())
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
            self.pending_length += strings.lengths().map(|length| length as usize).sum::<usize>();
            self.max_length = self.max_length.max(strings.lengths().max().unwrap_or(0) as usize);
        }
        match (&mut self.kind, values.as_binary_view_opt()) {
            (Kind::Words(statistics), None) => {
                let words = values.as_primitive::<Int64Type>();
                statistics.add(words);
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

    /// The encoding of the pending rows, or of all rows.
    fn encoding(&self, of_pending: bool) -> Encoding<'_> {
        match &self.kind {
            Kind::Words(WordStatistics { range, pending_range, steps, .. }) => {
                let range = pending_range.filter(|_| of_pending).or(*range).unwrap_or_default();
                Encoding::Words(WordEncoding { range, step: steps.step(), cuts: None })
            }
            Kind::Codes(dictionary) => {
                Encoding::Words(WordEncoding::of_codes(dictionary.entries.len()))
            }
            Kind::Compressed(compressor, _) => Encoding::Heap(compressor),
            Kind::Sorted(entries, _) => Encoding::Dictionary(entries),
        }
    }

    fn is_sorted(&self) -> bool {
        matches!(&self.kind, Kind::Words(statistics) if !statistics.is_unsorted && !self.has_nulls)
    }

    /// The chunk of a column of so many `rows` whose words all differ, if they count up from one to
    /// the next. Nothing is written for it.
    pub fn as_sequence(&self, rows: u32) -> Option<ChunkEntry> {
        let (first, last) = self.encoding(false).words()?.range;
        let is_sequence = self.is_sorted() && last.abs_diff(first) == u64::from(rows - 1);
        is_sequence.then(|| ChunkEntry {
            is_sorted: true,
            ..ChunkEntry::of(ValuesEntry::Sequence { first })
        })
    }

    /// Writes the pending rows in load order. Columns do so side by side, and take turns at the file.
    pub fn write_pending(
        &mut self,
        writer: &Mutex<impl BorrowMut<FileWriter>>,
    ) -> Result<ChunkEntry> {
        let mut values = std::mem::take(&mut self.pending);
        let encoding = self.encoding(true);
        let nulls = if values.nulls.is_empty() { Vec::new() } else { values.null_flags(None) };
        let piece = match encoding.words() {
            Some(words) => values.lanes(None, words.flat_format()),
            None => Piece { strings: std::mem::take(&mut values.strings), ..Piece::default() },
        };
        let mut writer = writer.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = encoding.write_serially((*writer).borrow_mut(), [Piece { nulls, ..piece }])?;
        drop(writer);
        values.clear();
        self.pending = values;
        Ok(ChunkEntry { is_sorted: self.is_sorted(), ..entry })
    }

    /// Writes the pending rows, which have these `positions` in load order, as a run.
    pub fn spill_run(&mut self, writer: &Mutex<FileWriter>, positions: Range<u32>) -> Result<()> {
        let entry = self.write_pending(writer)?;
        self.runs.push(Run { entry, positions, length: std::mem::take(&mut self.pending_length) });
        if let Kind::Words(statistics) = &mut self.kind {
            statistics.pending_range = None;
        }
        Ok(())
    }

    /// Opens the runs as chunks, whose rows are numbered by their positions in load order.
    fn open_runs(&self, file: &Arc<MappedFile>) -> Result<Vec<Chunk>> {
        let open = |run: &Run| {
            Chunk::open(file, &run.entry, run.positions.clone(), || {
                unreachable!("a run is no sequence")
            })
        };
        self.runs.iter().map(open).collect()
    }

    /// The rows that the column wants in the head. All its rows must be in the runs in `file`.
    pub fn claims(&self, file: &Arc<MappedFile>, data_type: &DataType) -> Result<Vec<Claim>> {
        let Some(WordEncoding { range: (min, max), .. }) = self.encoding(false).words() else {
            return Ok(Vec::new());
        };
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

    /// Writes the rows of the runs in `file` in the order of `zoning`, about `wave_bytes` at a time.
    pub fn write_zones(
        self,
        writer: &mut FileWriter,
        file: &Arc<MappedFile>,
        zoning: &Zoning,
        data_type: &DataType,
        wave_bytes: usize,
    ) -> Result<ChunkEntry> {
        let runs = self.open_runs(file)?;
        let mut encoding = self.encoding(false);
        if let Encoding::Words(words) = &mut encoding
            && self.gains_from_frames(&runs, zoning, *words)
        {
            words.cuts = Some(zoning.cuts());
        }
        let pieces = self.pieces(zoning, wave_bytes).enumerate().map(|(done, piece)| {
            if done % PIECES_BETWEEN_RELEASES == 0 {
                file.release();
            }
            piece
        });
        let chunk = encoding.write(writer, wave_bytes, pieces, |(rows, is_whole_zone)| {
            let (mut values, order) = self.read_rows(&runs, zoning, rows, is_whole_zone)?;
            let nulls = if self.has_nulls { values.null_flags(Some(&order)) } else { Vec::new() };
            let Some(words) = encoding.words() else {
                let strings = values.strings.take(order.iter().map(|&at| at as usize));
                return Ok(Piece { strings, nulls, ..Piece::default() });
            };
            let record = values.record(words.range, *data_type == DataType::Float64);
            let format = match words.cuts {
                Some(_) => LaneFormat::new(
                    record.range.unwrap_or((words.range.0, words.range.0)),
                    words.step,
                ),
                None => words.flat_format(),
            };
            Ok(Piece { record: Some(record), nulls, ..values.lanes(Some(&order), format) })
        })?;
        Ok(ChunkEntry { is_sorted: self.is_sorted(), ..chunk })
    }

    /// The runs that hold any of these `positions`.
    fn runs_of(&self, positions: &Range<u32>) -> Range<usize> {
        self.runs.partition_point(|run| run.positions.end <= positions.start)
            ..self.runs.partition_point(|run| run.positions.start < positions.end)
    }

    /// Whether a frame for each zone would save half a byte a row, going by the ranges of the runs.
    /// One frame for all is a little faster to gather from.
    fn gains_from_frames(&self, runs: &[Chunk], zoning: &Zoning, words: WordEncoding) -> bool {
        let saved_bytes = |zone: Range<u32>| {
            let own = &runs[self.runs_of(&zoning.positions_within(&zone))];
            let range = widest(own.iter().filter_map(Chunk::word_range)).unwrap_or_default();
            words.flat_format().width.saturating_sub(LaneFormat::new(range, words.step).width)
                * zone.len()
        };
        let rows: usize = zoning.zones().map(|zone| zone.len()).sum();
        2 * zoning.zones().map(saved_bytes).sum::<usize>() > rows
    }

    /// Cuts the rows into the pieces in which they are written: the head, and then each zone. Those
    /// of a heap are cut further if they are large. Each comes with whether it is a whole zone, and
    /// with its bytes.
    fn pieces<'a>(
        &'a self,
        zoning: &'a Zoning,
        wave_bytes: usize,
    ) -> impl Iterator<Item = ((Range<u32>, bool), usize)> + 'a {
        const WORD_BYTES: usize = size_of::<i64>();
        let is_heap = matches!(self.kind, Kind::Compressed(..));
        let zones = zoning.zones().map(|zone| {
            let runs = &self.runs[self.runs_of(&zoning.positions_within(&zone))];
            let length: usize = runs.iter().map(|run| run.length).sum();
            let rows: usize = runs.iter().map(|run| run.positions.len()).sum();
            (zone, length / rows, true)
        });
        // The head may hold all the longest values.
        let head = (0..zoning.head_rows(), self.max_length, false);
        [head].into_iter().chain(zones).flat_map(move |(rows, length, is_zone)| {
            let row_bytes = WORD_BYTES + if is_heap { length } else { 0 };
            let max_rows =
                if is_heap { wave_bytes / PIECES_PER_WAVE / row_bytes } else { usize::MAX };
            let count = rows.len().div_ceil(max_rows.max(1)).max(1);
            let cut = move |piece: usize| rows.start + (rows.len() * piece / count) as u32;
            (0..count).map(move |piece| {
                let own = cut(piece)..cut(piece + 1);
                let bytes = own.len() * row_bytes;
                ((own, is_zone && count == 1), bytes)
            })
        })
    }

    /// Reads the values of some final `rows` in load order. With them comes the position among the
    /// values of each of those rows.
    fn read_rows(
        &self,
        runs: &[Chunk],
        zoning: &Zoning,
        rows: Range<u32>,
        is_whole_zone: bool,
    ) -> Result<(Values, Vec<u32>)> {
        let mut values = Values::default();
        if !matches!(self.kind, Kind::Compressed(..)) {
            values.words.reserve(rows.len());
        }
        if is_whole_zone {
            for stretch in zoning.stretches_of(&rows) {
                for run in &runs[self.runs_of(&stretch)] {
                    let own = stretch.start.max(run.rows.start)..stretch.end.min(run.rows.end);
                    self.read_run(run, &Rows::Range(own), &mut values)?;
                }
            }
            return Ok((values, zoning.order_of(&rows)));
        }
        let mut positions: Vec<u32> = rows.collect();
        zoning.to_positions(&mut positions);
        let mut numbered: Vec<(u32, u32)> = positions.iter().copied().zip(0..).collect();
        numbered.sort_unstable();
        let mut order = vec![0; positions.len()];
        for (rank, (position, row)) in numbered.into_iter().enumerate() {
            positions[rank] = position;
            order[row as usize] = rank as u32;
        }
        let mut left = &positions[..];
        while let Some(&first) = left.first() {
            let run = &runs[self.runs_of(&(first..first + 1)).start];
            let own;
            (own, left) = left.split_at(left.partition_point(|&position| position < run.rows.end));
            self.read_run(run, &Rows::List(own), &mut values)?;
        }
        Ok((values, order))
    }

    fn read_run(&self, run: &Chunk, rows: &Rows, values: &mut Values) -> Result<()> {
        let start = values.len();
        if let Some(nulls) = &run.nulls {
            values.nulls.resize(start, 0);
            let flags = nulls.read_vec(rows, run.rows.start)?;
            values.nulls.extend(flags.into_iter().map(|is_null| is_null as u8));
        }
        match (run.packed(), &self.kind) {
            (None, _) => {
                run.read_compressed(rows, &mut values.strings.bytes, &mut values.strings.bounds)?
            }
            (Some(codes), Kind::Compressed(_, entries)) => {
                push_decoded(
                    &mut values.strings,
                    &codes.read_vec(rows, run.rows.start)?,
                    values.nulls.get(start..).unwrap_or_default(),
                    entries,
                );
            }
            (Some(_), kind) => {
                values.words.resize(start + rows.len(), 0);
                run.read_words(rows, &mut values.words[start..])?;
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
