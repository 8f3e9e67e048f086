//! One column across all the segments of a table.

use std::hash::BuildHasher;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, LargeBinaryArray, UInt32Array, new_empty_array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::{TakeOptions, concat, take};
use arrow::datatypes::DataType;
use hashbrown::{DefaultHashBuilder, HashSet};

use super::chunk::Chunk;
use super::get_or_try_init;
use super::index::text_key;
use super::packed::{PackedSlice, Rows};
use crate::error::Result;
use crate::manifest::{MAX_DICTIONARY_ENTRIES, widest};
use crate::physical::{from_physical, is_word_type};
use crate::zone::ZoneRecord;

/// Texts are checked for repeats in batches of at most this many rows and bytes.
const CHECKED_ROWS: u32 = 2048;
const CHECKED_BYTES: usize = 1 << 20;
/// What Arrow takes for a text or a nested value, besides its contents.
const VIEW_BYTES: usize = 16;

pub struct Column {
    data_type: DataType,
    chunks: Vec<Chunk>,
    /// For each zone of the table, its chunk and its number there.
    zones: Arc<[(usize, usize)]>,
    records: OnceLock<Vec<ZoneRecord>>,
    word_range: Option<RangeInclusive<i64>>,
    dictionary: Option<Dictionary>,
    is_distinct_text: OnceLock<bool>,
    mean_value_bytes: OnceLock<usize>,
}

/// The union of the chunks' dictionaries.
struct Dictionary {
    values: ArrayRef,
    /// For each chunk, a map from its own codes to the table's. It is `None` where the two are the
    /// same.
    recodings: Vec<Option<Vec<i64>>>,
}

impl Column {
    pub(crate) fn new(
        data_type: DataType,
        chunks: Vec<Chunk>,
        zones: Arc<[(usize, usize)]>,
    ) -> Result<Self> {
        let (dictionary, word_range) = if is_word_type(&data_type) {
            let (min, max) =
                widest(chunks.iter().filter_map(Chunk::word_range)).unwrap_or_default();
            (None, Some(min..=max))
        } else {
            let dictionary = Dictionary::merge(&chunks, &data_type)?;
            let codes = dictionary.as_ref().map(|merged| 0..=merged.values.len() as i64 - 1);
            (dictionary, codes)
        };
        Ok(Self {
            data_type,
            chunks,
            zones,
            records: OnceLock::new(),
            word_range,
            dictionary,
            is_distinct_text: OnceLock::new(),
            mean_value_bytes: OnceLock::new(),
        })
    }

    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    pub fn has_nulls(&self) -> bool {
        self.chunks.iter().any(|chunk| chunk.nulls.is_some())
    }

    /// Estimates the mean bytes that a value takes once it is read into Arrow. A value of a
    /// dictionary counts in full for each row. The first call reads a few pages of each segment.
    ///
    /// The longest values lie together in the head, so the mean says little of any one batch.
    /// [`split_rows`] gives batches of a bounded size.
    pub fn mean_value_bytes(&self) -> usize {
        self.fixed_value_bytes().unwrap_or_else(|| {
            *self.mean_value_bytes.get_or_init(|| {
                // Damage is reported when the values are read.
                let totals = self.chunks.iter().map(|chunk| chunk.estimated_bytes().unwrap_or(0));
                let mean = VIEW_BYTES + totals.sum::<usize>().div_ceil(self.rows().max(1) as usize);
                mean.min(self.max_value_bytes().unwrap_or(usize::MAX))
            })
        })
    }

    /// The most bytes that a value takes once it is read into Arrow. `None` if that would take a
    /// scan: for nested values, and for text of format 1 that has no dictionary.
    pub fn max_value_bytes(&self) -> Option<usize> {
        self.fixed_value_bytes().or_else(|| {
            let mut lengths = self.chunks.iter().map(|chunk| chunk.max_length);
            let longest = lengths.try_fold(0, |longest, length| Some(length?.max(longest)))?;
            Some(longest.saturating_add(VIEW_BYTES))
        })
    }

    /// The bytes of each value in Arrow, if the type fixes them.
    fn fixed_value_bytes(&self) -> Option<usize> {
        match self.data_type {
            DataType::Boolean => Some(1),
            DataType::FixedSizeBinary(width) => Some(width as usize),
            ref other => other.primitive_width(),
        }
    }

    fn rows(&self) -> u32 {
        self.chunks.last().map_or(0, |chunk| chunk.rows.end)
    }

    /// A range that holds the word of every row, NULL or not. `None` if the column has no words.
    pub fn word_range(&self) -> Option<RangeInclusive<i64>> {
        self.word_range.clone()
    }

    /// The range of the words outside the head, without NULLs. It is `None` if there is no such
    /// word, or if the words are codes.
    pub fn body_range(&self) -> Option<RangeInclusive<i64>> {
        let ranges = self
            .chunks
            .iter()
            .filter(|_| is_word_type(&self.data_type))
            .filter_map(|chunk| chunk.body.as_ref()?.range);
        widest(ranges).map(|(low, high)| low..=high)
    }

    /// The record of each of the table's [zones](super::Table::zones). The column must have a
    /// [`Self::word_range`].
    pub fn records(&self) -> Result<&[ZoneRecord]> {
        let record = |&(position, number): &(usize, usize)| {
            let chunk = &self.chunks[position];
            let record = chunk.record(number)?;
            match self.recoding(position).zip(chunk.packed()) {
                Some((codes, own)) => record.recoded(codes).ok_or_else(|| own.inconsistency()),
                None => Ok(record),
            }
        };
        Ok(get_or_try_init(&self.records, || self.zones.iter().map(record).collect())?)
    }

    /// Whether the column is known to hold texts that all differ, and no NULL. The first call may
    /// read them all.
    pub fn is_distinct_text(&self) -> Result<bool> {
        if let Some(&known) = self.is_distinct_text.get() {
            return Ok(known);
        }
        let is_distinct = self.data_type == DataType::Utf8View
            && !self.has_nulls()
            && !self.has_repeated_text()?;
        Ok(*self.is_distinct_text.get_or_init(|| is_distinct))
    }

    /// Whether two texts have the same hash.
    fn has_repeated_text(&self) -> Result<bool> {
        let hasher = DefaultHashBuilder::default();
        let mut seen = HashSet::new();
        for start in (0..self.rows()).step_by(CHECKED_ROWS as usize) {
            let rows = Rows::Range(start..self.rows().min(start.saturating_add(CHECKED_ROWS)));
            for batch in split_rows([self], &rows, CHECKED_BYTES)? {
                let texts = self.read(&rows.slice(batch))?;
                if !texts.as_string_view().iter().all(|text| seen.insert(hasher.hash_one(text))) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether every row with this word, or with `None` every NULL, is known to be head.
    pub fn is_only_in_head(&self, word: Option<i64>) -> bool {
        self.chunks.iter().enumerate().all(|(position, chunk)| {
            match (word, self.recoding(position)) {
                (Some(code), Some(recoding)) => !recoding
                    .binary_search(&code)
                    .is_ok_and(|own| chunk.body_could_have(Some(own as i64))),
                _ => !chunk.body_could_have(word),
            }
        })
    }

    /// The sorted values to which the words refer, if they are codes.
    pub fn dictionary(&self) -> Option<&ArrayRef> {
        self.dictionary.as_ref().map(|dictionary| &dictionary.values)
    }

    /// The words of `rows` as they lie in the file, if they can be used without decoding.
    pub fn packed(&self, rows: Range<u32>) -> Result<Option<PackedSlice<'_>>> {
        let position = self.chunk_of(rows.start);
        let Some(chunk) = self.chunks.get(position) else { return Ok(None) };
        let is_direct = rows.end <= chunk.rows.end && self.recoding(position).is_none();
        let start = (rows.start - chunk.rows.start) as usize;
        let packed = chunk.packed().filter(|_| is_direct);
        packed.map_or(Ok(None), |packed| packed.slice(start..start + rows.len()))
    }

    /// Starts to fetch the words of `rows`, which a scan will read next.
    pub fn prefetch(&self, rows: Range<u32>) {
        if let Some(chunk) = self.chunks.get(self.chunk_of(rows.start))
            && let Some(packed) = chunk.packed()
        {
            let start = (rows.start - chunk.rows.start) as usize;
            packed.prefetch(start..start + rows.len());
        }
    }

    /// Fills `words`, which is as long as `rows`. The column must have a [`Self::word_range`].
    pub fn read_words(&self, rows: &Rows, words: &mut [i64]) -> Result<()> {
        self.fill(rows, words, |position, run, words| {
            self.chunks[position].read_words(run, words)?;
            if let Some(recoding) = self.recoding(position) {
                words.iter_mut().for_each(|code| *code = recoding[*code as usize]);
            }
            Ok(())
        })
    }

    /// Fills `is_null`, which is as long as `rows`, with 1 for NULL and 0 otherwise.
    pub fn read_nulls(&self, rows: &Rows, is_null: &mut [i64]) -> Result<()> {
        self.fill(rows, is_null, |position, run, is_null| {
            let chunk = &self.chunks[position];
            match &chunk.nulls {
                Some(nulls) => nulls.read(run, chunk.rows.start, is_null)?,
                None => is_null.fill(0),
            }
            Ok(())
        })
    }

    /// The values of `rows`.
    pub fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let physical = self.read_physical(rows)?;
        match self.dictionary() {
            Some(values) => Ok(take(values, &physical, Some(TakeOptions { check_bounds: true }))?),
            None => from_physical(&physical, &self.data_type),
        }
    }

    /// The keys under which an index lists `rows`: their words, or the hashes of their texts.
    pub fn read_keys(&self, rows: &Rows) -> Result<Int64Array> {
        if is_word_type(&self.data_type) {
            return Ok(self.read_physical(rows)?.as_primitive().clone());
        }
        let mut keys = Vec::with_capacity(rows.len());
        for batch in split_rows([self], rows, CHECKED_BYTES)? {
            let texts = self.read(&rows.slice(batch))?;
            keys.extend(texts.as_string_view().iter().map(|text| text.map(text_key)));
        }
        Ok(keys.into())
    }

    /// Reads words if the column has them, and otherwise byte strings.
    pub(crate) fn read_physical(&self, rows: &Rows) -> Result<ArrayRef> {
        let mut nulls = None;
        if self.has_nulls() {
            let mut is_null = vec![0; rows.len()];
            self.read_nulls(rows, &mut is_null)?;
            nulls = Some(is_null.iter().map(|&flag| flag == 0).collect::<NullBuffer>());
        }
        if self.word_range.is_some() {
            let mut words = vec![0; rows.len()];
            self.read_words(rows, &mut words)?;
            return Ok(Arc::new(Int64Array::new(words.into(), nulls)));
        }
        let mut runs = Vec::new();
        let grouped = self.grouped_by_chunk(rows);
        self.for_each_run(
            &grouped.as_ref().map_or(rows.clone(), |(rows, _)| Rows::List(rows)),
            |position, run, _| {
                runs.push(self.chunks[position].read(run)?);
                Ok(())
            },
        )?;
        if runs.is_empty() {
            return Ok(new_empty_array(&DataType::LargeBinary));
        }
        let mut strings = concat(&runs.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        if let Some((_, positions)) = grouped {
            strings = take(&strings, &UInt32Array::from(positions), None)?;
        }
        let (offsets, bytes, _) = strings.as_binary::<i64>().clone().into_parts();
        Ok(Arc::new(LargeBinaryArray::try_new(offsets, bytes, nulls)?))
    }

    fn chunk_of(&self, row: u32) -> usize {
        self.chunks.partition_point(|chunk| chunk.rows.end <= row)
    }

    fn recoding(&self, chunk: usize) -> Option<&[i64]> {
        self.dictionary.as_ref()?.recodings[chunk].as_deref()
    }

    /// Fills `words` by calling `read` for one chunk at a time.
    fn fill(
        &self,
        rows: &Rows,
        words: &mut [i64],
        read: impl Fn(usize, &Rows, &mut [i64]) -> Result<()>,
    ) -> Result<()> {
        let Some((grouped, positions)) = self.grouped_by_chunk(rows) else {
            return self.for_each_run(rows, |chunk, run, positions| {
                read(chunk, run, &mut words[positions])
            });
        };
        let mut found = vec![0; words.len()];
        self.for_each_run(&Rows::List(&grouped), |chunk, run, positions| {
            read(chunk, run, &mut found[positions])
        })?;
        words
            .iter_mut()
            .zip(positions)
            .for_each(|(word, position)| *word = found[position as usize]);
        Ok(())
    }

    /// Regroups `rows` chunk by chunk, if they hop between chunks. Returns the regrouped rows, and
    /// the position among them of each of the given rows.
    fn grouped_by_chunk(&self, rows: &Rows) -> Option<(Vec<u32>, Vec<u32>)> {
        let (Rows::List(list), [_, _, ..]) = (rows, &self.chunks[..]) else { return None };
        let (least, most) = (list.iter().copied().min()?, list.iter().copied().max()?);
        if self.chunk_of(least) == self.chunk_of(most) || list.is_sorted() {
            return None;
        }
        let chunks: Vec<_> = list.iter().map(|&row| self.chunk_of(row)).collect();
        let mut next = vec![0u32; self.chunks.len() + 1];
        chunks.iter().for_each(|&chunk| next[chunk + 1] += 1);
        (1..next.len()).for_each(|chunk| next[chunk] += next[chunk - 1]);
        let mut grouped = vec![0; list.len()];
        let positions = list.iter().zip(chunks).map(|(&row, chunk)| {
            grouped[next[chunk] as usize] = row;
            next[chunk] += 1;
            next[chunk] - 1
        });
        let positions = positions.collect();
        Some((grouped, positions))
    }

    /// Visits each run of `rows` that lies in one chunk, with the chunk's number, the run, and its
    /// positions in `rows`.
    fn for_each_run(
        &self,
        rows: &Rows,
        mut visit: impl FnMut(usize, &Rows, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < rows.len() {
            let (chunk, run) = match rows {
                _ if self.chunks.len() == 1 => (0, rows.clone()),
                Rows::Range(range) => {
                    let start = range.start + done as u32;
                    let chunk = self.chunk_of(start);
                    (chunk, Rows::Range(start..range.end.min(self.chunks[chunk].rows.end)))
                }
                Rows::List(list) => {
                    let chunk = self.chunk_of(list[done]);
                    let rest = &list[done..];
                    let inside = &self.chunks[chunk].rows;
                    let length = rest.iter().take_while(|row| inside.contains(row)).count();
                    (chunk, Rows::List(&rest[..length]))
                }
            };
            visit(chunk, &run, done..done + run.len())?;
            done += run.len();
        }
        Ok(())
    }
}

/// Cuts `rows` into batches whose values in these `columns` take at most about `max_bytes` in Arrow,
/// unless a batch is a single row. Each batch is a range of positions in `rows`; see [`Rows::slice`].
///
/// It reads nothing if the columns' longest values would fit, and otherwise only offsets and codes.
/// Those bound the length of a compressed string, so a batch may be several times smaller than it
/// need be.
pub fn split_rows<'a>(
    columns: impl IntoIterator<Item = &'a Column> + Clone,
    rows: &Rows,
    max_bytes: usize,
) -> Result<Vec<Range<usize>>> {
    let longest = columns.clone().into_iter().map(|column| column.max_value_bytes());
    let max_row_bytes =
        longest.map(|bytes| bytes.unwrap_or(usize::MAX)).fold(0, usize::saturating_add);
    if max_row_bytes.saturating_mul(rows.len()) <= max_bytes {
        return Ok(Vec::from_iter((!rows.is_empty()).then_some(0..rows.len())));
    }
    let mut fixed_bytes = 0;
    let mut row_bytes = vec![0usize; rows.len()];
    let mut lengths = vec![0; rows.len()];
    for column in columns {
        if let Some(bytes) = column.fixed_value_bytes() {
            fixed_bytes += bytes;
            continue;
        }
        fixed_bytes += VIEW_BYTES;
        column.fill(rows, &mut lengths, |chunk, rows, lengths| {
            column.chunks[chunk].read_max_lengths(rows, lengths)
        })?;
        for (bytes, &length) in row_bytes.iter_mut().zip(&lengths) {
            *bytes = bytes.saturating_add(length as usize);
        }
    }
    let mut batches = Vec::new();
    let mut start = 0;
    let mut batch_bytes = 0usize;
    for (position, bytes) in row_bytes.into_iter().enumerate() {
        let bytes = bytes.saturating_add(fixed_bytes);
        batch_bytes = batch_bytes.saturating_add(bytes);
        if batch_bytes > max_bytes && position > start {
            batches.push(start..position);
            start = position;
            batch_bytes = bytes;
        }
    }
    batches.push(start..rows.len());
    Ok(batches)
}

impl Dictionary {
    fn merge(chunks: &[Chunk], data_type: &DataType) -> Result<Option<Self>> {
        let Some(parts) = chunks.iter().map(Chunk::dictionary).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let entries = match parts[..] {
            [only] => Some(only.clone()),
            _ => {
                let mut entries: Vec<_> =
                    parts.iter().flat_map(|part| part.iter().flatten()).collect();
                entries.sort();
                entries.dedup();
                (1..=MAX_DICTIONARY_ENTRIES)
                    .contains(&entries.len())
                    .then(|| LargeBinaryArray::from_vec(entries))
            }
        };
        let Some(entries) = entries else { return Ok(None) };
        let recode = |part: &&LargeBinaryArray| {
            (part.len() < entries.len()).then(|| {
                // Both lists are sorted, so one pass finds every entry.
                let mut codes = 0..entries.len();
                let mut find = |entry| codes.find(|&code| entries.value(code) == entry);
                part.iter().flatten().filter_map(|entry| Some(find(entry)? as i64)).collect()
            })
        };
        let recodings = parts.iter().map(recode).collect();
        Ok(Some(Self { values: from_physical(&entries, data_type)?, recodings }))
    }
}
