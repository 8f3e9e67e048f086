//! Building one segment: batches to shuffled runs, and the runs to one shuffled file.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, SchemaRef};
use rand::prelude::*;
use rayon::prelude::*;

use super::budget::Budget;
use super::column::ColumnBuilder;
use super::measure::MeasureBuilder;
use super::shuffle::{MergePlan, RunRow, permutation};
use super::{LoadOptions, head};
use crate::batch_size;
use crate::error::Result;
use crate::file::{FileWriter, MappedFile};
use crate::manifest::{ChunkEntry, SegmentEntry};
use crate::physical::is_opaque;
use crate::read::{Rows, Segment, Table, split_rows};
use crate::types::convert;

/// A segment of at most this many rows is all head: kept in load order, and never sampled.
pub const MAX_HEAD_ROWS: u32 = 4096;
/// Small runs are shuffled within the cache. They grow with their number, so that they never become
/// so many that a bucket has only a few rows of each.
const RUN_ROWS: usize = 1 << 17;
const RUNS_PER_GROWTH: usize = 32;
/// The columns share at most this many temporary files. Each file is removed once its columns are
/// merged, so a load needs little more disk than it ends with.
const MAX_RUN_FILES: usize = 32;
/// The rows of a stored segment are copied at most this many at a time.
const COPIED_ROWS: u32 = 1 << 15;

pub(super) struct SegmentBuilder {
    directory: PathBuf,
    /// The columns, and then `rowid`.
    fields: Vec<Field>,
    budget: Budget,
    random: StdRng,
    columns: Vec<ColumnBuilder>,
    measures: Vec<MeasureBuilder>,
    /// The number of rows in each run that has been written.
    run_lengths: Vec<u32>,
    run_files: Vec<Mutex<FileWriter>>,
    rows: u32,
    /// The rows that are in no run yet.
    pending_rows: u32,
    /// The bytes of the pending rows before encoding. Codes take less, but they become strings again
    /// if their dictionary is given up.
    pending_plain_bytes: usize,
}

impl SegmentBuilder {
    pub fn new(directory: &Path, schema: &SchemaRef, options: LoadOptions) -> Self {
        let rowid = Field::new("rowid", DataType::Int64, false);
        let fields: Vec<_> =
            schema.fields().iter().map(|field| field.as_ref().clone()).chain([rowid]).collect();
        let budget = Budget::new(options.memory_bytes);
        Self {
            directory: directory.to_owned(),
            columns: fields.iter().map(|_| ColumnBuilder::default()).collect(),
            measures: MeasureBuilder::all(schema, budget.measure_bytes),
            budget,
            random: StdRng::seed_from_u64(options.seed),
            run_lengths: Vec::new(),
            run_files: Vec::new(),
            rows: 0,
            pending_rows: 0,
            pending_plain_bytes: 0,
            fields,
        }
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// Adds a batch of any size. The last of `columns` holds the `rowid`s.
    pub fn push(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for (rows, bytes) in batch_size::pieces(columns, columns[0].len(), self.budget.piece_bytes)
        {
            if self.is_run_full() {
                self.spill_run()?;
            }
            self.push_piece(&batch_size::slice(columns, rows)?)?;
            self.pending_plain_bytes += bytes;
            self.limit_dictionaries();
        }
        Ok(())
    }

    fn is_run_full(&self) -> bool {
        let max_rows = RUN_ROWS * (1 + self.run_lengths.len() / RUNS_PER_GROWTH);
        let encoded_bytes: usize = self.columns.iter().map(ColumnBuilder::pending_bytes).sum();
        self.pending_rows as usize >= max_rows
            || encoded_bytes.max(self.pending_plain_bytes) > self.budget.run_bytes
    }

    fn push_piece(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let stored = |position: usize| convert(&columns[position], &self.fields[position]);
        let first_row = (self.run_lengths.len() as u32, self.pending_rows);
        let builders = self.columns.par_iter_mut().with_max_len(1).enumerate();
        let measures = self.measures.par_iter_mut();
        let (stored_all, measured_all) = rayon::join(
            || builders.try_for_each(|(position, column)| column.push(&stored(position)?)),
            || measures.try_for_each(|measure| measure.push(stored, first_row)),
        );
        stored_all.and(measured_all)?;
        self.rows += columns[0].len() as u32;
        self.pending_rows += columns[0].len() as u32;
        Ok(())
    }

    /// Gives up the largest dictionaries while all together are over their budget. A dictionary within
    /// its even share is always kept, as the columns with the fewest values gain the most from one.
    fn limit_dictionaries(&mut self) {
        let even_share = self.budget.dictionary_bytes / self.columns.len();
        while self.columns.iter().map(ColumnBuilder::dictionary_bytes).sum::<usize>()
            > self.budget.dictionary_bytes
        {
            let growing = self.columns.iter_mut().filter(|column| column.has_open_dictionary());
            match growing.max_by_key(|column| column.dictionary_bytes()) {
                Some(largest) if largest.dictionary_bytes() > even_share => largest.seal(false),
                _ => break,
            }
        }
    }

    /// Adds those rows of a stored segment whose `rowid` is to be kept.
    pub fn copy(
        &mut self,
        table: &Table,
        segment: &Segment,
        keeps: impl Fn(i64) -> bool,
    ) -> Result<()> {
        let columns = (0..self.fields.len())
            .into_par_iter()
            .map(|position| table.column(position).map(Arc::as_ref))
            .collect::<Result<Vec<_>>>()?;
        for start in segment.rows().step_by(COPIED_ROWS as usize) {
            let rows = start..segment.rows().end.min(start.saturating_add(COPIED_ROWS));
            let mut rowids = vec![0; rows.len()];
            columns[table.rowid_position()].read_words(&Rows::Range(rows.clone()), &mut rowids)?;
            let kept: Vec<u32> =
                rows.zip(rowids).filter(|&(_, rowid)| keeps(rowid)).map(|(row, _)| row).collect();
            let kept = Rows::List(&kept);
            for piece in split_rows(columns.iter().copied(), &kept, self.budget.piece_bytes)? {
                let rows = kept.slice(piece);
                let values = columns.par_iter().map(|column| column.read(&rows));
                self.push(&values.collect::<Result<Vec<_>>>()?)?;
            }
        }
        table.release();
        Ok(())
    }

    /// Writes the segment to the file that `new_file` makes, unless there are no rows. `progress` is
    /// told the share of this call's work that is done.
    pub fn finish(
        mut self,
        new_file: impl FnOnce(&Path) -> Result<FileWriter>,
        progress: impl FnMut(f64),
    ) -> Result<Option<(SegmentEntry, Arc<MappedFile>)>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let is_all_head = self.rows <= MAX_HEAD_ROWS;
        if !is_all_head || !self.run_lengths.is_empty() {
            self.spill_run()?;
            self.columns.iter_mut().for_each(ColumnBuilder::free_pending);
        }
        self.columns
            .par_iter_mut()
            .zip(&self.fields)
            .for_each(|(column, field)| column.seal(!is_opaque(field.data_type())));

        let run_files = std::mem::take(&mut self.run_files)
            .into_iter()
            .map(|file| Ok(file.into_inner().unwrap_or_else(PoisonError::into_inner).finish()?.1))
            .collect::<Result<Vec<_>>>()?;
        let head = if is_all_head { Vec::new() } else { self.choose_head(&run_files)? };
        let mut writer = new_file(&self.directory)?;
        let chunks = match self.merge_plan(&run_files, &head)? {
            Some(plan) => self.merge_runs(&mut writer, run_files, &plan, progress)?,
            None => self.write_in_load_order(&mut writer)?,
        };
        let (file, mapped) = writer.finish()?;
        let entry = SegmentEntry {
            file,
            rows: self.rows,
            head_rows: if is_all_head { self.rows } else { head.len() as u32 },
            chunks,
            measures: self.measures.into_iter().map(|measure| measure.finish(&head)).collect(),
            indexes: Vec::new(),
        };
        Ok(Some((entry, mapped)))
    }

    fn columns_per_run_file(&self) -> usize {
        self.fields.len().div_ceil(MAX_RUN_FILES)
    }

    /// Shuffles the pending rows, and writes them out as a run.
    fn spill_run(&mut self) -> Result<()> {
        let order = permutation(self.pending_rows as usize, self.random.random());
        self.pending_rows = 0;
        self.pending_plain_bytes = 0;
        let per_file = self.columns_per_run_file();
        while self.run_files.len() * per_file < self.fields.len() {
            self.run_files.push(FileWriter::temporary(&self.directory)?.into());
        }
        MeasureBuilder::follow_shuffle(&mut self.measures, self.run_lengths.len() as u32, &order);
        self.run_lengths.push(order.len() as u32);
        let columns = self.columns.par_iter_mut().with_max_len(1).enumerate();
        columns.try_for_each(|(position, column)| {
            column.spill_run(&self.run_files[position / per_file], &order)
        })
    }

    /// Weighs the claims of all columns but `rowid`, and of all measures.
    fn choose_head(&self, run_files: &[Arc<MappedFile>]) -> Result<Vec<RunRow>> {
        let without_rowid = &self.fields[..self.fields.len() - 1];
        let columns = self.columns.par_iter().zip(without_rowid).with_max_len(1).enumerate();
        let claims = columns.map(|(position, (column, field))| {
            column.claims(&run_files[position / self.columns_per_run_file()], field.data_type())
        });
        let mut claims: Vec<_> =
            claims.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        claims.extend(self.measures.iter().flat_map(MeasureBuilder::claims));
        Ok(head::grant(&claims, self.rows as usize))
    }

    /// Plans the merge of the runs. There is none if all rows are still in memory.
    fn merge_plan(
        &mut self,
        run_files: &[Arc<MappedFile>],
        head: &[RunRow],
    ) -> Result<Option<MergePlan>> {
        let Some(rowid_file) = run_files.last() else { return Ok(None) };
        if self.rows <= MAX_HEAD_ROWS {
            // The rows are few, but too long for memory. Their `rowid`s restore the load order.
            let rows = self.rowids().rows_by_word(rowid_file)?;
            return MergePlan::all_head(rows, &self.directory).map(Some);
        }
        let run_lengths = self.run_lengths.clone();
        MergePlan::shuffled(run_lengths, head.to_vec(), self.random.random(), &self.directory)
            .map(Some)
    }

    /// Writes one column after another, and frees each as it goes.
    fn merge_runs(
        &mut self,
        writer: &mut FileWriter,
        run_files: Vec<Arc<MappedFile>>,
        plan: &MergePlan,
        mut progress: impl FnMut(f64),
    ) -> Result<Vec<ChunkEntry>> {
        let mut columns = std::mem::take(&mut self.columns).into_iter();
        let mut chunks = Vec::new();
        for file in run_files {
            for column in columns.by_ref().take(self.columns_per_run_file()) {
                chunks.push(column.write_merged(writer, &file, plan, self.budget.wave_bytes)?);
                progress(chunks.len() as f64 / self.fields.len() as f64);
            }
            // Removing a large file takes a while.
            rayon::spawn(|| drop(file));
        }
        Ok(chunks)
    }

    /// Writes a segment that is all head, and all in memory.
    fn write_in_load_order(&mut self, writer: &mut FileWriter) -> Result<Vec<ChunkEntry>> {
        let mut order: Vec<u32> = (0..self.rows).collect();
        order.sort_unstable_by_key(|&row| self.rowids().pending_words()[row as usize]);
        let writer = Mutex::new(writer);
        let columns = self.columns.par_iter_mut().with_max_len(1);
        columns.map(|column| column.write_pending(&writer, &order)).collect()
    }

    fn rowids(&self) -> &ColumnBuilder {
        self.columns.last().expect("the last column is `rowid`")
    }
}
