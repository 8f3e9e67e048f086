//! Tuples on disk, in partitions. A tuple is only its row numbers, so it takes a few bytes.
//!
//! The file has no name, so the system removes it however the process ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};
use crate::expr::Tuples;

/// A writer holds about this many row numbers before it writes them as one chunk.
const CHUNK_WORDS: usize = 1 << 18;

pub(super) struct Spill {
    /// The inputs of which each tuple has a row.
    inputs: Vec<usize>,
    partitions: usize,
    directory: PathBuf,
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
    pub fn new(inputs: Vec<usize>, partitions: usize, directory: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(directory).map_err(|error| failure(directory, error))?;
        Ok(Self {
            inputs,
            partitions,
            directory: directory.to_owned(),
            stored: Mutex::new(Stored { file, chunks: Vec::new() }),
        })
    }

    pub fn partitions(&self) -> usize {
        self.partitions
    }

    /// Tuples are read back in the order of their `task`s, however the threads interleaved them.
    pub fn writer(&self, task: usize) -> Writer<'_> {
        Writer { spill: self, task, pending: vec![Vec::new(); self.partitions], words: 0 }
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
            read.map_err(|error| failure(&self.directory, error))?;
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

pub(super) struct Writer<'a> {
    spill: &'a Spill,
    task: usize,
    pending: Vec<Vec<u32>>,
    words: usize,
}

impl Writer<'_> {
    /// Adds each tuple to its partition.
    pub fn push(&mut self, tuples: &Tuples, partitions: impl Iterator<Item = usize>) -> Result<()> {
        let rows: Vec<_> = self.spill.inputs.iter().map(|&input| tuples.row_list(input)).collect();
        for (tuple, partition) in partitions.enumerate() {
            rows.iter().for_each(|rows| self.pending[partition].push(rows[tuple]));
        }
        self.words += tuples.len() * rows.len();
        if self.words >= CHUNK_WORDS { self.flush() } else { Ok(()) }
    }

    /// Must be called after the last tuple.
    pub fn flush(&mut self) -> Result<()> {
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
        let offset = write().map_err(|error| failure(&self.spill.directory, error))?;
        stored.chunks.push(Chunk { task: self.task, offset, starts });
        Ok(())
    }
}

fn failure(directory: &Path, error: io::Error) -> Error {
    let directory = directory.display();
    Error::Execution(format!(
        "cannot keep the query's temporary data in {directory}: {error}. Free some space, set TMPDIR, or raise the memory limit"
    ))
}
