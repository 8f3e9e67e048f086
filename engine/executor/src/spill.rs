//! Tuples in partitions, on disk if need be. Joins, groups, GApply and backlogs all spill through this.
//!
//! A tuple is only its row numbers, so it takes a few bytes. The values of any computed inputs go with it.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use arrow::array::ArrayRef;
use dbo_common::error::Result;
use dbo_kernels::batch::RowCodec;
use rayon::prelude::*;

use crate::expr::Tuples;
use crate::memory::{Budget, Reservation, lock};

pub(crate) const MAX_PARTITIONS: usize = 4096;
/// A writer holds about this many words before it writes them as one chunk.
const CHUNK_WORDS: usize = 1 << 18;

/// Spreads hashes evenly over so many buckets.
pub(crate) fn bucket_of(hash: u64, buckets: usize) -> usize {
    ((u128::from(hash) * buckets as u128) >> u64::BITS) as usize
}

pub(crate) struct Spill {
    partitions: usize,
    /// The first tuples set it.
    layout: OnceLock<Layout>,
    budget: Budget,
    stored: Mutex<Stored>,
}

/// The words of a tuple are a row number for each stored input. If it has computed values, their length in
/// bytes and then those bytes follow.
struct Layout {
    stored_inputs: Vec<usize>,
    /// Each computed input, with the number of its columns.
    computed_inputs: Vec<(usize, usize)>,
    /// It is present if the computed inputs have any columns.
    codec: Option<RowCodec>,
}

struct Stored {
    /// It is made when the first chunk does not fit in memory.
    file: Option<File>,
    chunks: Vec<Chunk>,
    /// The number of tuples in each partition.
    sizes: Vec<u64>,
    reservation: Reservation,
    max_bytes: usize,
}

/// What one task wrote at one time: its tuples of every partition, end to end.
struct Chunk {
    task: usize,
    location: Location,
    /// Where each partition starts, in words, and the end.
    starts: Vec<u32>,
}

enum Location {
    Memory(Vec<u32>),
    File { offset: u64 },
}

impl Spill {
    /// The first `memory_bytes` of tuples stay in memory, as far as the pool has room for them.
    pub fn new(partitions: usize, budget: &Budget, memory_bytes: usize) -> Self {
        let stored = Stored {
            file: None,
            chunks: Vec::new(),
            sizes: vec![0; partitions],
            reservation: budget.reservation(),
            max_bytes: memory_bytes,
        };
        Self { partitions, layout: OnceLock::new(), budget: budget.clone(), stored: stored.into() }
    }

    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// Tuples are read back in the order of their `task`s, however the threads interleaved them.
    pub fn writer(&self, task: usize) -> Writer<'_> {
        let pending = vec![Vec::new(); self.partitions];
        Writer { spill: self, task, pending, value_words: vec![0; self.partitions], words: 0 }
    }

    /// Has `write` run on each of `tasks`, which are numbered from `first_task`.
    pub fn write_in_parallel<T: Sync>(
        &self,
        tasks: &[T],
        first_task: usize,
        write: impl Fn(&T, &mut Writer) -> Result<()> + Sync,
    ) -> Result<()> {
        tasks.par_iter().enumerate().try_for_each(|(number, task)| {
            let mut writer = self.writer(first_task + number);
            write(task, &mut writer)?;
            writer.flush()
        })
    }

    /// The number of tuples in each partition.
    pub fn sizes(&self) -> Vec<u64> {
        lock(&self.stored).sizes.clone()
    }

    pub fn size(&self, partition: usize) -> u64 {
        lock(&self.stored).sizes[partition]
    }

    /// Hands `visit` the tuples of one partition, `len` at a time.
    pub fn read(
        &self,
        partition: usize,
        len: usize,
        mut visit: impl FnMut(Tuples) -> Result<()>,
    ) -> Result<()> {
        let Some(layout) = self.layout.get() else { return Ok(()) };
        let mut chunks: Vec<_> = {
            let stored = lock(&self.stored);
            let chunks = stored.chunks.iter().enumerate();
            let chunks = chunks.filter(|(_, chunk)| !chunk.words_of(partition).is_empty());
            chunks.map(|(number, chunk)| (chunk.task, number)).collect()
        };
        chunks.sort_unstable();
        let mut words = Vec::new();
        for (_, chunk) in chunks {
            self.append(chunk, partition, &mut words)?;
            let mut start = 0;
            while let Some(batch) = layout.first_tuples(&words[start..], len) {
                start += batch.len();
                visit(layout.decode(batch)?)?;
            }
            words.drain(..start);
        }
        if words.is_empty() { Ok(()) } else { visit(layout.decode(&words)?) }
    }

    /// The tuples of the first partition in the chunk with this number, if there is such a chunk.
    pub fn read_chunk(&self, chunk: usize) -> Result<Option<Tuples>> {
        let is_there = chunk < lock(&self.stored).chunks.len();
        let Some(layout) = self.layout.get().filter(|_| is_there) else { return Ok(None) };
        let mut words = Vec::new();
        self.append(chunk, 0, &mut words)?;
        layout.decode(&words).map(Some)
    }

    /// Appends to `words` what a chunk has of a partition.
    fn append(&self, chunk: usize, partition: usize, words: &mut Vec<u32>) -> Result<()> {
        let Stored { file, chunks, .. } = &mut *lock(&self.stored);
        let range = chunks[chunk].words_of(partition);
        let (offset, file) = match (&chunks[chunk].location, file) {
            (Location::Memory(own), _) => {
                words.extend_from_slice(&own[range]);
                return Ok(());
            }
            (&Location::File { offset }, Some(file)) => (offset, file),
            (Location::File { .. }, None) => {
                unreachable!("the file is made before a chunk goes there")
            }
        };
        let filled = words.len();
        words.resize(filled + range.len(), 0);
        file.seek(SeekFrom::Start(offset + (range.start * size_of::<u32>()) as u64))
            .and_then(|_| file.read_exact(bytemuck::cast_slice_mut(&mut words[filled..])))
            .map_err(|error| self.budget.spill_failure(error))
    }
}

impl Layout {
    fn of(tuples: &Tuples) -> Result<Self> {
        let computed: Vec<_> = tuples.computed_inputs().collect();
        let is_stored = |input: &usize| computed.iter().all(|(other, _)| other != input);
        let columns = computed.iter().flat_map(|(_, columns)| columns.iter());
        let data_types: Vec<_> = columns.map(|values| values.data_type().clone()).collect();
        Ok(Self {
            stored_inputs: tuples.inputs().filter(is_stored).collect(),
            computed_inputs: computed
                .iter()
                .map(|(input, columns)| (*input, columns.len()))
                .collect(),
            codec: (!data_types.is_empty()).then(|| RowCodec::new(data_types)).transpose()?,
        })
    }

    /// The words of the tuple at the start of `words`.
    fn tuple_len(&self, words: &[u32]) -> usize {
        let rows = self.stored_inputs.len();
        match self.codec {
            Some(_) => rows + 1 + (words[rows] as usize).div_ceil(size_of::<u32>()),
            None => rows,
        }
    }

    /// The words of the first `len` tuples, if there are so many.
    fn first_tuples<'a>(&self, words: &'a [u32], len: usize) -> Option<&'a [u32]> {
        if self.codec.is_none() {
            return words.get(..len.saturating_mul(self.stored_inputs.len()));
        }
        let end = (0..len).try_fold(0, |end, _| {
            (end < words.len()).then(|| end + self.tuple_len(&words[end..]))
        })?;
        Some(&words[..end])
    }

    fn decode(&self, words: &[u32]) -> Result<Tuples> {
        let width = self.stored_inputs.len();
        let mut row_numbers = Vec::new();
        let mut words = words;
        let mut columns: Vec<ArrayRef> = Vec::new();
        if let Some(codec) = &self.codec {
            let mut values = Vec::new();
            while !words.is_empty() {
                let (tuple, rest) = words.split_at(self.tuple_len(words));
                row_numbers.extend_from_slice(&tuple[..width]);
                values.push(&bytemuck::cast_slice(&tuple[width + 1..])[..tuple[width] as usize]);
                words = rest;
            }
            columns = codec.decode(values.into_iter())?;
            words = &row_numbers;
        }
        let rows = |position: usize| words[position..].iter().step_by(width).copied().collect();
        let mut tuples = Tuples::list(self.stored_inputs[0], rows(0));
        for (position, &input) in self.stored_inputs.iter().enumerate().skip(1) {
            tuples = tuples.joined(input, rows(position));
        }
        for &(input, count) in &self.computed_inputs {
            tuples = tuples.extended(input, columns.drain(..count).collect());
        }
        Ok(tuples)
    }
}

impl Chunk {
    /// Where the words of a partition are among those of the chunk.
    fn words_of(&self, partition: usize) -> Range<usize> {
        self.starts[partition] as usize..self.starts[partition + 1] as usize
    }
}

pub(crate) struct Writer<'a> {
    spill: &'a Spill,
    task: usize,
    /// The words that each partition has not been given yet.
    pending: Vec<Vec<u32>>,
    /// For each partition, how many of those are not row numbers.
    value_words: Vec<usize>,
    words: usize,
}

impl Writer<'_> {
    /// Adds each tuple to its partition.
    pub fn push(&mut self, tuples: &Tuples, partitions: &[usize]) -> Result<()> {
        if self.spill.layout.get().is_none() {
            let layout = Layout::of(tuples)?;
            self.spill.layout.get_or_init(|| layout);
        }
        let layout = self.spill.layout.wait();
        let rows: Vec<_> =
            layout.stored_inputs.iter().map(|&input| tuples.row_list(input)).collect();
        let pending = &mut self.pending[..];
        match (&rows[..], &layout.codec) {
            ([rows], None) => rows
                .iter()
                .zip(partitions)
                .for_each(|(&row, &partition)| pending[partition].push(row)),
            (_, None) => partitions.iter().enumerate().for_each(|(tuple, &partition)| {
                pending[partition].extend(rows.iter().map(|rows| rows[tuple]))
            }),
            (_, Some(codec)) => {
                let values = codec.encode(&tuples.computed_values()?)?;
                for (tuple, (values, &partition)) in values.iter().zip(partitions).enumerate() {
                    let (words, bytes) = (&mut pending[partition], values.data());
                    words.extend(rows.iter().map(|rows| rows[tuple]).chain([bytes.len() as u32]));
                    let start = words.len();
                    words.resize(start + bytes.len().div_ceil(size_of::<u32>()), 0);
                    bytemuck::cast_slice_mut(&mut words[start..])[..bytes.len()]
                        .copy_from_slice(bytes);
                    self.value_words[partition] += 1 + words.len() - start;
                    self.words += 1 + words.len() - start;
                }
            }
        }
        self.words += tuples.len() * rows.len();
        if self.words >= CHUNK_WORDS { self.flush() } else { Ok(()) }
    }

    /// Writes the tuples that are pending as one chunk.
    pub fn flush(&mut self) -> Result<()> {
        let Spill { layout, budget, stored, partitions } = self.spill;
        let Some(layout) = layout.get().filter(|_| self.words > 0) else { return Ok(()) };
        let mut words = Vec::with_capacity(std::mem::take(&mut self.words));
        let mut starts = vec![0];
        for pending in &mut self.pending {
            words.append(pending);
            pending.shrink_to(2 * CHUNK_WORDS / partitions);
            starts.push(words.len() as u32);
        }

        let stored = &mut *lock(stored);
        for ((size, span), value_words) in
            stored.sizes.iter_mut().zip(starts.windows(2)).zip(&mut self.value_words)
        {
            let row_numbers = (span[1] - span[0]) as usize - std::mem::take(value_words);
            *size += (row_numbers / layout.stored_inputs.len()) as u64;
        }
        let bytes = stored.reservation.bytes() + size_of_val(&words[..]);
        let location = if bytes <= stored.max_bytes && stored.reservation.try_resize(bytes) {
            Location::Memory(words)
        } else {
            let file = match &mut stored.file {
                Some(file) => file,
                none => none.insert(budget.spill_file()?),
            };
            Location::File {
                offset: append_to(file, &words).map_err(|error| budget.spill_failure(error))?,
            }
        };
        stored.chunks.push(Chunk { task: self.task, location, starts });
        Ok(())
    }
}

/// Returns the offset at which the words were written.
fn append_to(file: &mut File, words: &[u32]) -> io::Result<u64> {
    let offset = file.seek(SeekFrom::End(0))?;
    file.write_all(bytemuck::cast_slice(words)).map(|()| offset)
}

type PartitionsOf<'a> = dyn Fn(&Tuples) -> Result<Vec<usize>> + 'a;

/// Writes the tuples that are about to enter one join.
pub(crate) struct Partitioner<'a> {
    pub join: usize,
    writer: Writer<'a>,
    partitions_of: Box<PartitionsOf<'a>>,
}

impl<'a> Partitioner<'a> {
    pub fn new(
        join: usize,
        writer: Writer<'a>,
        partitions_of: impl Fn(&Tuples) -> Result<Vec<usize>> + 'a,
    ) -> Self {
        Self { join, writer, partitions_of: Box::new(partitions_of) }
    }

    pub fn add(&mut self, tuples: &Tuples) -> Result<()> {
        self.writer.push(tuples, &(self.partitions_of)(tuples)?)
    }

    pub fn finish(mut self) -> Result<()> {
        self.writer.flush()
    }
}
