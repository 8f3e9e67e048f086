//! Building one segment: batches to shuffled runs, and the runs to one shuffled file.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, SchemaRef};
use rand::prelude::*;
use rayon::prelude::*;

use super::LoadOptions;
use super::column::ColumnBuilder;
use super::head;
use super::measure::MeasureBuilder;
use super::shuffle::{Deal, permutation};
use crate::error::Result;
use crate::file::{FileWriter, MappedFile};
use crate::manifest::SegmentEntry;
use crate::physical::is_opaque;
use crate::read::{Rows, Segment, Table};
use crate::types::convert;

/// A segment of at most this many rows is all head: kept in load order, and never sampled.
pub const MAX_HEAD_ROWS: u32 = 4096;
/// Small runs are shuffled within the cache. They grow with their number, so that they never become
/// so many that a hand has only a few rows of each.
const RUN_ROWS: usize = 1 << 17;
const RUNS_PER_GROWTH: usize = 32;
/// Each is removed once its columns are merged, so a load needs little more disk than it ends with.
const MAX_RUN_FILES: usize = 32;
/// The rows of a stored segment are copied so many at a time.
const COPIED_ROWS: u32 = 1 << 15;

pub(super) struct SegmentBuilder {
    directory: PathBuf,
    /// The columns, and then `rowid`.
    fields: Vec<Field>,
    max_run_bytes: usize,
    random: StdRng,
    columns: Vec<ColumnBuilder>,
    measures: Vec<MeasureBuilder>,
    /// The rows of each run, and the temporary files that the columns share.
    runs: Vec<u32>,
    run_files: Vec<Mutex<FileWriter>>,
    rows: u32,
    pending_rows: u32,
}

impl SegmentBuilder {
    pub fn new(directory: &Path, schema: &SchemaRef, options: LoadOptions) -> Self {
        let rowid = Field::new("rowid", DataType::Int64, false);
        let fields: Vec<_> =
            schema.fields().iter().map(|field| field.as_ref().clone()).chain([rowid]).collect();
        // Vectors grow by doubling, a run is copied as it is written, and the input needs room too.
        let max_run_bytes = options.memory_bytes / 8;
        Self {
            directory: directory.to_owned(),
            columns: fields.iter().map(|_| ColumnBuilder::default()).collect(),
            measures: MeasureBuilder::all(schema, max_run_bytes),
            max_run_bytes,
            random: StdRng::seed_from_u64(options.seed),
            runs: Vec::new(),
            run_files: Vec::new(),
            rows: 0,
            pending_rows: 0,
            fields,
        }
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// The last of `columns` holds the `rowid`s.
    pub fn push(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let is_full = self.pending_rows as usize
            >= RUN_ROWS * (1 + self.runs.len() / RUNS_PER_GROWTH)
            || self.columns.iter().map(ColumnBuilder::pending_bytes).sum::<usize>()
                > self.max_run_bytes;
        if is_full && self.rows > MAX_HEAD_ROWS {
            self.spill_run()?;
        }
        let stored = |position: usize| convert(&columns[position], &self.fields[position]);
        let first = (self.runs.len() as u32, self.pending_rows);
        let builders = self.columns.par_iter_mut().with_max_len(1).enumerate();
        let measures = self.measures.par_iter_mut();
        let (stored_all, measured_all) = rayon::join(
            || builders.try_for_each(|(position, column)| column.push(&stored(position)?)),
            || measures.try_for_each(|measure| measure.push(stored, first)),
        );
        stored_all.and(measured_all)?;
        (self.rows, self.pending_rows) =
            (self.rows + columns[0].len() as u32, self.pending_rows + columns[0].len() as u32);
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
        new_file: impl FnOnce(&Path) -> Result<FileWriter>,
        mut progress: impl FnMut(f64),
    ) -> Result<Option<(SegmentEntry, Arc<MappedFile>)>> {
        if self.rows() == 0 {
            return Ok(None);
        }
        if self.rows > MAX_HEAD_ROWS {
            self.spill_run()?;
        }
        self.columns
            .par_iter_mut()
            .zip(&self.fields)
            .for_each(|(column, field)| column.seal(!is_opaque(field.data_type())));
        let (mut writer, mut chunks) = (new_file(&self.directory)?, Vec::new());
        let (mut head_rows, mut head) = (self.rows, Vec::new());
        if self.runs.is_empty() {
            let (order, shared) = (self.pending_order(), Mutex::new(writer));
            chunks = self
                .columns
                .par_iter_mut()
                .with_max_len(1)
                .map(|column| column.write_pending(&shared, &order))
                .collect::<Result<_>>()?;
            writer = shared.into_inner().unwrap_or_else(PoisonError::into_inner);
        } else {
            let per_file = self.fields.len().div_ceil(MAX_RUN_FILES);
            let files = self.run_files.into_iter().map(|runs| {
                Ok(runs.into_inner().unwrap_or_else(PoisonError::into_inner).finish()?.1)
            });
            let files = files.collect::<Result<Vec<_>>>()?;
            let with_fields = self
                .columns
                .par_iter()
                .zip(&self.fields[..self.fields.len() - 1])
                .with_max_len(1)
                .enumerate();
            let claims = with_fields.map(|(position, (column, field))| {
                column.claims(&files[position / per_file], field.data_type())
            });
            let mut claims: Vec<_> =
                claims.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
            claims.extend(self.measures.iter().flat_map(MeasureBuilder::claims));
            head = head::grant(&claims, self.rows as usize);
            let deal = Deal::new(self.runs, head.clone(), self.random.random(), &self.directory)?;
            let mut columns = self.columns.into_iter();
            head_rows = deal.head_rows();
            for runs in files {
                for column in columns.by_ref().take(per_file) {
                    chunks.push(column.write_merged(&mut writer, &runs, &deal)?);
                    progress(chunks.len() as f64 / self.fields.len() as f64);
                }
                // Removing a large file takes a while.
                rayon::spawn(|| drop(runs));
            }
        }
        let ((file, mapped), rows) = (writer.finish()?, self.rows);
        let measures = self.measures.into_iter().map(|measure| measure.finish(&head)).collect();
        Ok(Some((
            SegmentEntry { file, rows, head_rows, chunks, measures, indexes: Vec::new() },
            mapped,
        )))
    }

    fn spill_run(&mut self) -> Result<()> {
        let (order, per_file) = (self.pending_order(), self.fields.len().div_ceil(MAX_RUN_FILES));
        while self.run_files.len() * per_file < self.fields.len() {
            self.run_files.push(FileWriter::temporary(&self.directory)?.into());
        }
        MeasureBuilder::follow_shuffle(&mut self.measures, self.runs.len() as u32, &order);
        self.runs.push(order.len() as u32);
        let columns = self.columns.par_iter_mut().with_max_len(1).enumerate();
        columns.try_for_each(|(position, column)| {
            column.spill_run(&self.run_files[position / per_file], &order)
        })
    }

    /// The order in which to write the pending rows, which then no longer count as such.
    fn pending_order(&mut self) -> Vec<u32> {
        let mut order =
            permutation(std::mem::take(&mut self.pending_rows) as usize, self.random.random());
        if let Some(rowids) = self.columns.last().filter(|_| self.rows <= MAX_HEAD_ROWS) {
            order.sort_unstable_by_key(|&row| rowids.pending_words()[row as usize]);
        }
        order
    }
}
