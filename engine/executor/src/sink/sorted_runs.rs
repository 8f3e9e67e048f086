//! The sorted runs of an external merge sort, in temporary files.
//!
//! A record is the bytes of a row's keys and then those of its columns, so records compare as rows do.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::batch::{RowCodec, batch_bytes, batch_of};
use dbo_kernels::group_table::KeyList;

use crate::memory::Budget;
use crate::plan::sort_bytes;

/// So many runs of one size are merged into a longer one, which limits the open files.
const MERGED_RUNS: usize = 32;
const BUFFER_BYTES: usize = 64 << 10;
/// Rows are encoded and decoded about so many bytes at a time.
const BLOCK_BYTES: usize = 1 << 20;

pub(super) struct SortedRuns {
    keys: Vec<(usize, SortOptions)>,
    schema: SchemaRef,
    codec: RowCodec,
    budget: Budget,
    /// Each run, with the number of merges that made it. The longest come first.
    runs: Vec<(File, u32)>,
    /// The last merge, once it has begun.
    merge: Option<Merge>,
}

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    bytes: Vec<u8>,
    /// The columns start here.
    key_len: usize,
}

struct Merge {
    readers: Vec<BufReader<File>>,
    /// The next record of each run that has any left, with the number of its reader.
    heads: BinaryHeap<Reverse<(Record, usize)>>,
}

impl SortedRuns {
    pub fn new(keys: &[(usize, SortOptions)], schema: &SchemaRef, budget: &Budget) -> Result<Self> {
        Ok(Self {
            keys: keys.to_vec(),
            codec: RowCodec::new(
                schema.fields().iter().map(|field| field.data_type().clone()).collect(),
            )?,
            schema: schema.clone(),
            budget: budget.clone(),
            runs: Vec::new(),
            merge: None,
        })
    }

    /// Adds a run of rows that are in order.
    pub fn write(&mut self, sorted: &RecordBatch, interrupt: Interrupt) -> Result<()> {
        let failure = |error| self.budget.spill_failure(error);
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, self.budget.spill_file()?);
        let len = sorted.num_rows();
        let block_rows = (len * BLOCK_BYTES / batch_bytes(sorted).max(1)).max(1);
        for start in (0..len).step_by(block_rows) {
            interrupt.check()?;
            let block = sorted.slice(start, block_rows.min(len - start));
            let keys = sort_bytes(
                self.keys.iter().map(|&(key, options)| (block.column(key).clone(), options)),
            )?;
            for (key, columns) in keys.iter().zip(&self.codec.encode(block.columns())?) {
                write_record(&mut out, key.data(), columns.data()).map_err(failure)?;
            }
        }
        self.runs.push((rewound(out).map_err(failure)?, 0));

        while let Some(first) = self.runs.len().checked_sub(MERGED_RUNS)
            && let merges = self.runs[first].1
            && self.runs[first..].iter().all(|&(_, other)| other == merges)
        {
            let mut merge = Merge::new(self.runs.split_off(first)).map_err(failure)?;
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, self.budget.spill_file()?);
            while merge
                .visit_block(|key, columns| write_record(&mut out, key, columns))
                .map_err(failure)?
            {
                interrupt.check()?;
            }
            self.runs.push((rewound(out).map_err(failure)?, merges + 1));
        }
        Ok(())
    }

    /// The next rows of all the runs, in order. No run may be written after the first call.
    pub fn next(&mut self, interrupt: Interrupt) -> Result<Option<RecordBatch>> {
        interrupt.check()?;
        let failure = |error| self.budget.spill_failure(error);
        let merge = match &mut self.merge {
            Some(merge) => merge,
            none => none.insert(Merge::new(std::mem::take(&mut self.runs)).map_err(failure)?),
        };
        let mut rows = KeyList::default();
        let keep = |_: &[u8], columns: &[u8]| {
            rows.push(columns);
            Ok(())
        };
        if !merge.visit_block(keep).map_err(failure)? {
            return Ok(None);
        }
        Ok(Some(batch_of(&self.schema, self.codec.decode(rows.iter())?, rows.len())?))
    }
}

impl Merge {
    fn new(runs: Vec<(File, u32)>) -> io::Result<Self> {
        let readers =
            runs.into_iter().map(|(file, _)| BufReader::with_capacity(BUFFER_BYTES, file));
        let mut merge = Self { readers: readers.collect(), heads: BinaryHeap::new() };
        for (number, reader) in merge.readers.iter_mut().enumerate() {
            let mut record = Record::default();
            if record.read(reader)? {
                merge.heads.push(Reverse((record, number)));
            }
        }
        Ok(merge)
    }

    /// Hands `visit` the key and the columns of each record of the next block. Returns false at the end.
    fn visit_block(
        &mut self,
        mut visit: impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut bytes = 0;
        while bytes < BLOCK_BYTES
            && let Some(mut head) = self.heads.peek_mut()
        {
            let Reverse((record, reader)) = &mut *head;
            let (key, columns) = record.bytes.split_at(record.key_len);
            visit(key, columns)?;
            bytes += size_of::<usize>() + record.bytes.len();
            if !record.read(&mut self.readers[*reader])? {
                PeekMut::pop(head);
            }
        }
        Ok(bytes > 0)
    }
}

impl Record {
    /// Returns false at the end of the run.
    fn read(&mut self, reader: &mut BufReader<File>) -> io::Result<bool> {
        if reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut lengths = [0u32; 2];
        reader.read_exact(bytemuck::cast_slice_mut(&mut lengths))?;
        self.key_len = lengths[0] as usize;
        self.bytes.resize(self.key_len + lengths[1] as usize, 0);
        reader.read_exact(&mut self.bytes).map(|()| true)
    }
}

fn write_record(out: &mut BufWriter<File>, key: &[u8], columns: &[u8]) -> io::Result<()> {
    let length = |bytes: &[u8]| u32::try_from(bytes.len()).map_err(io::Error::other);
    out.write_all(bytemuck::cast_slice(&[length(key)?, length(columns)?]))?;
    out.write_all(key)?;
    out.write_all(columns)
}

fn rewound(out: BufWriter<File>) -> io::Result<File> {
    let mut file = out.into_inner()?;
    file.rewind().map(|()| file)
}
