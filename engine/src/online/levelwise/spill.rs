//! Tuples in partitions, on disk if need be. A tuple is only its row numbers, so it takes a few bytes.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dbo_common::error::Result;
use rayon::prelude::*;

use crate::budget::Budget;
use crate::expr::Tuples;

pub(in crate::online) const MAX_PARTITIONS: usize = 4096;
/// A writer holds about this many row numbers before it writes them as one chunk.
const CHUNK_WORDS: usize = 1 << 18;

/// Spreads hashes evenly over so many buckets.
pub(in crate::online) fn bucket_of(hash: u64, buckets: usize) -> usize {
    ((u128::from(hash) * buckets as u128) >> u64::BITS) as usize
}

pub(in crate::online) struct Spill {
    /// The inputs of which each tuple has a row.
    inputs: Vec<usize>,
    partitions: usize,
    budget: Budget,
    stored: Mutex<Stored>,
}

struct Stored {
    /// Made when the first chunk does not fit in `free_bytes`.
    file: Option<File>,
    free_bytes: usize,
    chunks: Vec<Chunk>,
}

/// What one task wrote at one time: its tuples of every partition, end to end.
struct Chunk {
    task: usize,
    /// Unless they are in the file, at this offset.
    words: Option<Vec<u32>>,
    offset: u64,
    /// Where each partition starts, in row numbers, and the end.
    starts: Vec<u32>,
}

impl Spill {
    /// The first `memory_bytes` of tuples stay in memory.
    pub fn new(
        inputs: Vec<usize>,
        partitions: usize,
        budget: &Budget,
        memory_bytes: usize,
    ) -> Self {
        Self {
            inputs,
            partitions,
            budget: budget.clone(),
            stored: Mutex::new(Stored { file: None, free_bytes: memory_bytes, chunks: Vec::new() }),
        }
    }

    /// Tuples are read back in the order of their `task`s, however the threads interleaved them.
    pub fn writer(&self, task: usize) -> Writer<'_> {
        Writer { spill: self, task, pending: vec![Vec::new(); self.partitions], words: 0 }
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

    pub fn sizes(&self) -> Vec<u64> {
        (0..self.partitions).map(|partition| self.size(partition)).collect()
    }

    /// The number of tuples in a partition.
    pub fn size(&self, partition: usize) -> u64 {
        let words: u64 =
            self.stored().chunks.iter().map(|chunk| chunk.place(partition).len() as u64).sum();
        words / self.inputs.len() as u64
    }

    /// Hands `visit` the tuples of one partition, `len` at a time.
    pub fn read(
        &self,
        partition: usize,
        len: usize,
        mut visit: impl FnMut(Tuples) -> Result<()>,
    ) -> Result<()> {
        let mut chunks: Vec<_> = self
            .stored()
            .chunks
            .iter()
            .enumerate()
            .filter(|(_, chunk)| !chunk.place(partition).is_empty())
            .map(|(number, chunk)| (chunk.task, number))
            .collect();
        chunks.sort_unstable();
        let (mut words, batch_words) = (Vec::new(), len.saturating_mul(self.inputs.len()));
        for (_, chunk) in chunks {
            self.stored()
                .append(chunk, partition, &mut words)
                .map_err(|error| self.budget.spill_failure(error))?;
            let whole = words.len() / batch_words * batch_words;
            words[..whole].chunks(batch_words).try_for_each(|batch| visit(self.tuples(batch)))?;
            words.drain(..whole);
        }
        if words.is_empty() { Ok(()) } else { visit(self.tuples(&words)) }
    }

    fn tuples(&self, words: &[u32]) -> Tuples {
        let rows = |position: usize| {
            words[position..].iter().step_by(self.inputs.len()).copied().collect()
        };
        let others = self.inputs.iter().enumerate().skip(1);
        others.fold(Tuples::list(self.inputs[0], rows(0)), |tuples, (position, &input)| {
            tuples.joined(input, rows(position))
        })
    }

    fn stored(&self) -> MutexGuard<'_, Stored> {
        self.stored.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Chunk {
    /// Where a partition's row numbers are among its own.
    fn place(&self, partition: usize) -> Range<usize> {
        self.starts[partition] as usize..self.starts[partition + 1] as usize
    }
}

impl Stored {
    /// Appends to `words` what a chunk has of a partition.
    fn append(
        &mut self,
        chunk: usize,
        partition: usize,
        words: &mut Vec<u32>,
    ) -> std::io::Result<()> {
        let (chunk, filled) = (&self.chunks[chunk], words.len());
        let (place, None, Some(file)) = (chunk.place(partition), &chunk.words, &mut self.file)
        else {
            words.extend_from_slice(
                chunk.words.as_ref().map_or(&[], |own| &own[chunk.place(partition)]),
            );
            return Ok(());
        };
        words.resize(filled + place.len(), 0);
        file.seek(SeekFrom::Start(chunk.offset + (place.start * size_of::<u32>()) as u64))?;
        file.read_exact(bytemuck::cast_slice_mut(&mut words[filled..]))
    }
}

pub(in crate::online) struct Writer<'a> {
    spill: &'a Spill,
    task: usize,
    pending: Vec<Vec<u32>>,
    words: usize,
}

impl Writer<'_> {
    /// Adds each tuple to its partition.
    pub fn push(&mut self, tuples: &Tuples, partitions: &[usize]) -> Result<()> {
        let rows: Vec<_> = self.spill.inputs.iter().map(|&input| tuples.row_list(input)).collect();
        match (&rows[..], &mut self.pending[..]) {
            ([rows], pending) => rows
                .iter()
                .zip(partitions)
                .for_each(|(&row, &partition)| pending[partition].push(row)),
            (_, pending) => partitions.iter().enumerate().for_each(|(tuple, &partition)| {
                pending[partition].extend(rows.iter().map(|rows| rows[tuple]))
            }),
        }
        self.words += tuples.len() * rows.len();
        if self.words >= CHUNK_WORDS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.words == 0 {
            return Ok(());
        }
        let (mut words, mut starts) =
            (Vec::with_capacity(std::mem::take(&mut self.words)), vec![0]);
        for pending in &mut self.pending {
            words.append(pending);
            pending.shrink_to(2 * CHUNK_WORDS / self.spill.partitions);
            starts.push(words.len() as u32);
        }
        let (Stored { file, free_bytes, chunks }, budget) =
            (&mut *self.spill.stored(), &self.spill.budget);
        if let Some(left) = free_bytes.checked_sub(size_of_val(&words[..])) {
            *free_bytes = left;
            chunks.push(Chunk { task: self.task, words: Some(words), offset: 0, starts });
            return Ok(());
        }
        let file = match file {
            Some(file) => file,
            none => none.insert(budget.spill_file()?),
        };
        let offset = file
            .seek(SeekFrom::End(0))
            .and_then(|offset| file.write_all(bytemuck::cast_slice(&words)).map(|()| offset));
        chunks.push(Chunk {
            task: self.task,
            words: None,
            offset: offset.map_err(|error| budget.spill_failure(error))?,
            starts,
        });
        Ok(())
    }
}

type PartitionsOf<'a> = dyn Fn(&Tuples) -> Result<Vec<usize>> + 'a;

/// Writes the tuples that reach one place in the pipeline.
pub(in crate::online) struct Partitioner<'a> {
    /// The join that they are about to enter, or the number of joins for the aggregate.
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
