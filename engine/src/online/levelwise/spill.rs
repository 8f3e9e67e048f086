//! Tuples on disk, in partitions. A tuple is only its row numbers, so it takes a few bytes.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use crate::budget::Budget;
use crate::error::Result;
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
    file: File,
    chunks: Vec<Chunk>,
}

/// What one task wrote at one time: its tuples of every partition, end to end.
struct Chunk {
    task: usize,
    offset: u64,
    /// Where each partition starts, in row numbers, and the end.
    starts: Vec<u32>,
}

impl Spill {
    pub fn new(inputs: Vec<usize>, partitions: usize, budget: &Budget) -> Result<Self> {
        let file = budget.spill_file()?;
        Ok(Self {
            inputs,
            partitions,
            budget: budget.clone(),
            stored: Mutex::new(Stored { file, chunks: Vec::new() }),
        })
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
            self.stored().chunks.iter().map(|chunk| chunk.place(partition).1 as u64).sum();
        words / self.inputs.len() as u64
    }

    /// Hands `visit` the tuples of one partition, `len` at a time.
    pub fn read(
        &self,
        partition: usize,
        len: usize,
        mut visit: impl FnMut(Tuples) -> Result<()>,
    ) -> Result<()> {
        let mut places: Vec<_> =
            self.stored().chunks.iter().map(|chunk| (chunk.task, chunk.place(partition))).collect();
        places.sort_unstable();
        let (mut words, batch_words) = (Vec::new(), len.saturating_mul(self.inputs.len()));
        for (_, (offset, count)) in places.into_iter().filter(|(_, (_, count))| *count > 0) {
            let (filled, mut stored) = (words.len(), self.stored());
            words.resize(filled + count, 0u32);
            let read = stored.file.seek(SeekFrom::Start(offset)).and_then(|_| {
                stored.file.read_exact(bytemuck::cast_slice_mut(&mut words[filled..]))
            });
            drop(stored);
            read.map_err(|error| self.budget.spill_failure(error))?;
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
    /// The offset in the file of a partition's row numbers, and how many they are.
    fn place(&self, partition: usize) -> (u64, usize) {
        let (start, end) = (self.starts[partition], self.starts[partition + 1]);
        (self.offset + u64::from(start) * size_of::<u32>() as u64, (end - start) as usize)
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
        for (tuple, &partition) in partitions.iter().enumerate() {
            rows.iter().for_each(|rows| self.pending[partition].push(rows[tuple]));
        }
        self.words += tuples.len() * rows.len();
        if self.words >= CHUNK_WORDS { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.words) == 0 {
            return Ok(());
        }
        let (mut words, mut starts) = (Vec::new(), vec![0]);
        for pending in &mut self.pending {
            words.extend(std::mem::take(pending));
            starts.push(words.len() as u32);
        }
        let mut stored = self.spill.stored();
        let mut write = || {
            let offset = stored.file.seek(SeekFrom::End(0))?;
            stored.file.write_all(bytemuck::cast_slice(&words)).map(|()| offset)
        };
        let offset = write().map_err(|error| self.spill.budget.spill_failure(error))?;
        stored.chunks.push(Chunk { task: self.task, offset, starts });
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
