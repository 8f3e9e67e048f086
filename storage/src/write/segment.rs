//! Building one segment: batches to shuffled runs, and the runs to one shuffled file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{concat, sort_to_indices};
use arrow::datatypes::{DataType, Field, SchemaRef};
use rand::prelude::*;
use rayon::prelude::*;

use super::chunk::Encoding;
use super::{LoadOptions, shuffle};
use crate::error::Result;
use crate::file::{FileWriter, MappedFile};
use crate::manifest::{ChunkEntry, SegmentEntry};
use crate::physical::{is_opaque, to_physical};
use crate::read::{Rows, Segment, Table};
use crate::types::convert;

/// A segment of at most this many rows is all head: kept in load order, and never sampled.
pub const MAX_HEAD_ROWS: u32 = 4096;
/// Larger runs shuffle more slowly, as they outgrow the cache, and gain nothing.
const MAX_RUN_BYTES: usize = 192 << 20;
/// The rows of a stored segment are copied so many at a time.
const COPIED_ROWS: u32 = 1 << 15;

pub(super) struct SegmentBuilder {
    directory: PathBuf,
    /// The columns, and then `rowid`.
    fields: Vec<Field>,
    max_run_bytes: usize,
    random: StdRng,
    runs: Table,
    /// For each of those, the physical arrays that wait for the next run.
    pending: Vec<Vec<ArrayRef>>,
    pending_rows: u32,
    pending_bytes: usize,
}

impl SegmentBuilder {
    pub fn new(directory: &Path, schema: &SchemaRef, options: LoadOptions) -> Self {
        let rowid = Field::new("rowid", DataType::Int64, false);
        let fields: Vec<_> =
            schema.fields().iter().map(|field| field.as_ref().clone()).chain([rowid]).collect();
        Self {
            directory: directory.to_owned(),
            pending: vec![Vec::new(); fields.len()],
            // A run is held twice while its arrays are joined, and the input needs room too.
            max_run_bytes: (options.memory_bytes / 4).min(MAX_RUN_BYTES),
            random: StdRng::seed_from_u64(options.seed),
            runs: Table::empty("", schema.clone()),
            pending_rows: 0,
            pending_bytes: 0,
            fields,
        }
    }

    pub fn rows(&self) -> u32 {
        self.runs.rows() + self.pending_rows
    }

    /// The last of `columns` holds the `rowid`s.
    pub fn push(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if self.pending_bytes > self.max_run_bytes && self.pending_rows > MAX_HEAD_ROWS {
            self.spill_run()?;
        }
        let physical = columns
            .par_iter()
            .zip(&self.fields)
            .map(|(values, field)| to_physical(&convert(values, field)?));
        for (pending, values) in self.pending.iter_mut().zip(physical.collect::<Result<Vec<_>>>()?)
        {
            self.pending_bytes += values.to_data().get_slice_memory_size()?;
            pending.push(values);
        }
        self.pending_rows += columns[0].len() as u32;
        Ok(())
    }

    /// Adds those rows of a stored segment whose `rowid` is to be kept.
    pub fn copy(
        &mut self,
        table: &Table,
        segment: &Segment,
        keeps: impl Fn(i64) -> bool,
    ) -> Result<()> {
        let rowids = table.column(table.rowid_position())?;
        for start in segment.rows().step_by(COPIED_ROWS as usize) {
            let rows = start..segment.rows().end.min(start.saturating_add(COPIED_ROWS));
            let mut words = vec![0; rows.len()];
            rowids.read_words(&Rows::Range(rows.clone()), &mut words)?;
            let kept: Vec<u32> =
                rows.zip(words).filter(|&(_, rowid)| keeps(rowid)).map(|(row, _)| row).collect();
            let columns = (0..self.fields.len())
                .into_par_iter()
                .map(|position| table.column(position)?.read(&Rows::List(&kept)));
            self.push(&columns.collect::<Result<Vec<_>>>()?)?;
        }
        table.release();
        Ok(())
    }

    /// `None` if there are no rows. `progress` is told the share of this call's work that is done.
    pub fn finish(
        mut self,
        mut progress: impl FnMut(f64),
    ) -> Result<Option<(SegmentEntry, Arc<MappedFile>)>> {
        if self.rows() == 0 {
            return Ok(None);
        }
        let mut writer = FileWriter::named(&self.directory)?;
        if self.runs.rows() == 0 {
            return self.write_run(writer).map(Some);
        }
        self.spill_run()?;
        let (seed, mut chunks) = (self.random.random(), Vec::new());
        for position in 0..self.fields.len() {
            chunks.push(shuffle::write_merged_column(&mut writer, &self.runs, position, seed)?);
            progress(chunks.len() as f64 / self.fields.len() as f64);
        }
        finish_file(writer, self.runs.rows(), chunks).map(Some)
    }

    fn spill_run(&mut self) -> Result<()> {
        if self.pending_rows > 0 {
            let (entry, file) = self.write_run(FileWriter::temporary(&self.directory)?)?;
            self.runs.push(entry, file, Vec::new());
        }
        Ok(())
    }

    fn write_run(&mut self, mut writer: FileWriter) -> Result<(SegmentEntry, Arc<MappedFile>)> {
        let (is_head, rows) =
            (self.rows() <= MAX_HEAD_ROWS, std::mem::take(&mut self.pending_rows));
        self.pending_bytes = 0;
        let columns = self.pending.par_iter_mut().zip(&self.fields).map(|(pending, field)| {
            let parts = std::mem::take(pending);
            let values = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            Ok(Encoding::choose(values, !is_opaque(field.data_type())))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let order: UInt32Array = match columns.last().filter(|_| is_head) {
            Some((_, rowids)) => sort_to_indices(rowids, None, None)?,
            None => shuffle::permutation(rows as usize, self.random.random()),
        };
        let chunks =
            columns.iter().map(|column| shuffle::write_run_column(&mut writer, column, &order));
        let chunks = chunks.collect::<Result<_>>()?;
        finish_file(writer, rows, chunks)
    }
}

fn finish_file(
    writer: FileWriter,
    rows: u32,
    chunks: Vec<ChunkEntry>,
) -> Result<(SegmentEntry, Arc<MappedFile>)> {
    let (file, mapped) = writer.finish()?;
    let head_rows = if rows <= MAX_HEAD_ROWS { rows } else { 0 };
    Ok((SegmentEntry { file, rows, head_rows, chunks, indexes: Vec::new() }, mapped))
}
