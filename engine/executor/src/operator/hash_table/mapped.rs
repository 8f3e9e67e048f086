//! Building a hash table that does not fit in memory, in a mapped temporary file.
//!
//! The rows go to disk by partition first, so each partition is then built within its own stretch
//! of the file. The system pages the table in and out as it does a stored index.

use std::io::{self, Read};
use std::ops::Range;

use arrow::buffer::{Buffer, ScalarBuffer};
use bytes::Bytes;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::VECTOR_LEN;
use memmap2::MmapMut;
use rayon::prelude::*;

use super::{
    Entry, HashTable, MARKS_PER_ENTRY, Partition, ROWS_PER_PARTITION, bucket_of, entries,
    max_fan_out, partition_of, set_marks,
};
use crate::expr::{Selection, Tuples};
use crate::memory::Budget;
use crate::plan::Joins;
use crate::spill::{MAX_PARTITIONS, Spill};

/// The rows that one task partitions, enough to fill its chunks.
const TASK_ROWS: u32 = 1 << 20;

/// Where the buffers of a partition lie within its stretch of the file.
struct Extents {
    entries: Range<usize>,
    starts: Range<usize>,
    marks: Range<usize>,
    /// The length of the stretch, which keeps the next one aligned.
    len: usize,
}

impl Extents {
    fn new(rows: usize) -> Self {
        let buckets = rows.max(1);
        let entries = 0..rows * size_of::<Entry>();
        let starts = entries.end..entries.end + (buckets + 1) * size_of::<u32>();
        let marks = starts.end..starts.end + buckets * MARKS_PER_ENTRY / 8;
        Self { len: marks.end.next_multiple_of(size_of::<Entry>()), entries, starts, marks }
    }
}

impl HashTable {
    /// A table of all the rows of a join's input that pass its filter.
    pub fn build_on_disk(
        joins: &Joins,
        join: usize,
        budget: &Budget,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let step = &joins.steps[join];
        let partitions =
            (joins.expected_rows(join) as usize / ROWS_PER_PARTITION).clamp(1, MAX_PARTITIONS);
        let spill = Spill::new(partitions, budget, 0);
        spill.write_in_parallel(
            &Selection::all(step.table.rows()).split(TASK_ROWS),
            0,
            |rows, writer| {
                joins.filters[step.input].scan(step.input, rows, |survivors| {
                    interrupt.check()?;
                    let entries = entries(step, &survivors.selected())?;
                    let (rows, targets): (_, Vec<_>) = entries
                        .map(|entry| (entry.row, partition_of(entry.code, partitions)))
                        .unzip();
                    writer.push(&Tuples::list(step.input, rows), &targets)
                })
            },
        )?;

        let extents: Vec<_> =
            spill.sizes().into_iter().map(|rows| Extents::new(rows as usize)).collect();
        let mut map = zeroed_map(extents.iter().map(|extents| extents.len).sum(), budget)?;
        let mut rest = &mut map[..];
        let stretches: Vec<_> =
            extents.iter().filter_map(|extents| rest.split_off_mut(..extents.len)).collect();
        let fill = |(number, (stretch, extents)): (usize, (&mut [u8], &Extents))| {
            let (own, rest) = stretch.split_at_mut(extents.entries.end);
            let (starts, marks) = rest.split_at_mut(extents.starts.len());
            let own: &mut [Entry] = bytemuck::cast_slice_mut(own);
            let mut vacant = own.iter_mut();
            spill.read(number, VECTOR_LEN, |rows| {
                entries(step, &rows)?.zip(&mut vacant).for_each(|(entry, vacant)| *vacant = entry);
                interrupt.check()
            })?;
            // A heavy key can make a partition of any size, so it is sorted where it lies.
            own.sort_unstable_by_key(|entry| (entry.code, entry.row));
            set_starts(own, bytemuck::cast_slice_mut(starts));
            set_marks(own, &mut marks[..extents.marks.len()]);
            Ok(max_fan_out(own, &[]))
        };
        let fan_outs = stretches
            .into_par_iter()
            .zip(&extents)
            .enumerate()
            .map(fill)
            .collect::<Result<Vec<_>>>()?;

        let mut rest = Buffer::from(Bytes::from_owner(map));
        let partitions = extents.into_iter().zip(fan_outs).map(|(extents, max_fan_out)| {
            let buffer = |extent: Range<usize>| rest.slice_with_length(extent.start, extent.len());
            let partition = Partition {
                entries: ScalarBuffer::from(buffer(extents.entries)),
                starts: ScalarBuffer::from(buffer(extents.starts)),
                marks: ScalarBuffer::from(buffer(extents.marks)),
                max_fan_out,
            };
            rest.advance(extents.len);
            partition
        });
        Ok(Self { partitions: partitions.collect() })
    }
}

/// Records where each bucket starts. `starts` must be zeroed, and have one more element than there
/// are buckets.
fn set_starts(sorted: &[Entry], starts: &mut [u32]) {
    let buckets = starts.len() - 1;
    sorted.iter().for_each(|entry| starts[bucket_of(entry.code, buckets) + 1] += 1);
    (1..=buckets).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
}

fn zeroed_map(len: usize, budget: &Budget) -> Result<MmapMut> {
    let mut file = budget.spill_file()?;
    // Writing the zeros makes a full disk an error here, and not a signal when a page is first
    // touched.
    let mut zeros = io::BufReader::with_capacity(1 << 20, io::repeat(0).take(len as u64));
    let map = io::copy(&mut zeros, &mut file).and_then(|_| {
        // SAFETY: The file has no name and this is its only handle, so nothing else can change or
        // shorten it.
        unsafe { MmapMut::map_mut(&file) }
    });
    map.map_err(|error| budget.spill_failure(error))
}
