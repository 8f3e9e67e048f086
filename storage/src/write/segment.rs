//! Building one segment in two passes. The first encodes the rows as they come, into *runs* in
//! temporary files. Only then are the dictionaries, the ranges, the head and the size of a zone
//! known. The second pass writes each column zone by zone, and shuffles each zone in memory.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, SchemaRef};
use rayon::prelude::*;

use super::budget::Budget;
use super::column::ColumnBuilder;
use super::measure::MeasureBuilder;
use super::packed::write_words;
use super::{LoadOptions, head};
use crate::batch_size;
use crate::error::Result;
use crate::file::{FileWriter, MappedFile};
use crate::manifest::{ChunkEntry, SegmentEntry, ZoningEntry};
use crate::physical::is_opaque;
use crate::read::{Segment, Zoning};
use crate::types::convert;

/// A segment of at most this many rows is all head: kept in load order, and never sampled.
pub const MAX_HEAD_ROWS: u32 = 4096;
/// No zone has fewer than 32,768 rows, but for the last of a segment. No head has more.
pub(crate) const MIN_ZONE_SHIFT: u32 = 15;
/// A zone has at least this many times the square root of its segment's rows. Smaller zones would
/// skip more, but every morsel reads a stretch of each, and short stretches are slow.
const ZONE_ROWS_PER_ROOT: u32 = 64;
/// The words of a run stay in the cache until they are packed.
const RUN_ROWS: u32 = 1 << 16;
/// The columns share at most this many temporary files. Each file is removed once its columns are
/// written, so a load needs little more disk than it ends with.
const MAX_RUN_FILES: usize = 32;

pub(super) struct SegmentBuilder {
    directory: PathBuf,
    /// The columns, and then `rowid`.
    fields: Vec<Field>,
    budget: Budget,
    /// The key of the shuffle.
    seed: u64,
    columns: Vec<ColumnBuilder>,
    measures: Vec<MeasureBuilder>,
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
            seed: options.seed,
            run_files: Vec::new(),
            rows: 0,
            pending_rows: 0,
            pending_plain_bytes: 0,
            fields,
        }
    }

    pub fn budget(&self) -> Budget {
        self.budget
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
        let encoded_bytes: usize = self.columns.iter().map(ColumnBuilder::pending_bytes).sum();
        self.pending_rows >= RUN_ROWS
            || encoded_bytes.max(self.pending_plain_bytes) > self.budget.run_bytes
    }

    fn push_piece(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let stored = |position: usize| convert(&columns[position], &self.fields[position]);
        let first_row = self.rows;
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

    /// Writes the segment to the file that `new_file` makes, unless there are no rows. `progress` is
    /// told the share of this call's work that is done.
    pub fn finish(
        mut self,
        new_file: impl FnOnce(&Path) -> Result<FileWriter>,
        progress: impl FnMut(f64),
    ) -> Result<Option<Segment>> {
        if self.rows == 0 {
            return Ok(None);
        }
        let is_all_head = self.rows <= MAX_HEAD_ROWS;
        if !is_all_head || !self.run_files.is_empty() {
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
        let head =
            if is_all_head { (0..self.rows).collect() } else { self.choose_head(&run_files)? };
        let shift = self.zone_shift();
        let zoning = Zoning::new(self.rows, shift, self.seed, head);
        let head = zoning.head_positions();
        let rowids = self.columns.last().and_then(|rowids| rowids.as_sequence(self.rows));
        self.columns.truncate(self.fields.len() - usize::from(rowids.is_some()));

        let mut writer = new_file(&self.directory)?;
        let mut chunks = match run_files.is_empty() {
            true => self.write_pending(&mut writer)?,
            false => self.write_zones(&mut writer, run_files, &zoning, progress)?,
        };
        chunks.extend(rowids);
        let zoning = (!is_all_head).then(|| -> Result<_> {
            let positions: Vec<i64> = head.iter().map(|&position| position.into()).collect();
            Ok(ZoningEntry {
                shift,
                key: self.seed,
                head_positions: write_words(&mut writer, &positions)?,
            })
        });
        let zoning = zoning.transpose()?;
        let (file, mapped) = writer.finish()?;
        let entry = SegmentEntry {
            file,
            rows: self.rows,
            head_rows: head.len() as u32,
            zoning,
            chunks,
            measures: self.measures.into_iter().map(|measure| measure.finish(head)).collect(),
            indexes: Vec::new(),
            deletions: Vec::new(),
        };
        Ok(Some(Segment::new(entry, vec![mapped])))
    }

    /// The rows of a zone, as a power of two.
    fn zone_shift(&self) -> u32 {
        let wanted = (ZONE_ROWS_PER_ROOT * self.rows.isqrt()).next_power_of_two();
        wanted.ilog2().min(self.budget.zone_rows.ilog2()).max(MIN_ZONE_SHIFT)
    }

    fn columns_per_run_file(&self) -> usize {
        self.fields.len().div_ceil(MAX_RUN_FILES)
    }

    /// Writes the pending rows out as a run.
    fn spill_run(&mut self) -> Result<()> {
        let positions = self.rows - std::mem::take(&mut self.pending_rows)..self.rows;
        self.pending_plain_bytes = 0;
        let per_file = self.columns_per_run_file();
        while self.run_files.len() * per_file < self.fields.len() {
            self.run_files.push(FileWriter::temporary(&self.directory)?.into());
        }
        let columns = self.columns.par_iter_mut().with_max_len(1).enumerate();
        columns.try_for_each(|(position, column)| {
            column.spill_run(&self.run_files[position / per_file], positions.clone())
        })
    }

    /// Weighs the claims of all columns but `rowid`, and of all measures.
    fn choose_head(&self, run_files: &[Arc<MappedFile>]) -> Result<Vec<u32>> {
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

    /// Writes one column after another, and frees each as it goes.
    fn write_zones(
        &mut self,
        writer: &mut FileWriter,
        run_files: Vec<Arc<MappedFile>>,
        zoning: &Zoning,
        mut progress: impl FnMut(f64),
    ) -> Result<Vec<ChunkEntry>> {
        let mut columns = std::mem::take(&mut self.columns).into_iter().zip(&self.fields);
        let wave_bytes = self.budget.wave_bytes;
        let mut chunks = Vec::new();
        for file in run_files {
            for (column, field) in columns.by_ref().take(self.columns_per_run_file()) {
                chunks.push(column.write_zones(
                    writer,
                    &file,
                    zoning,
                    field.data_type(),
                    wave_bytes,
                )?);
                progress(chunks.len() as f64 / self.fields.len() as f64);
            }
            // Removing a large file takes a while.
            rayon::spawn(|| drop(file));
        }
        Ok(chunks)
    }

    /// Writes a segment that is all head, and all in memory.
    fn write_pending(&mut self, writer: &mut FileWriter) -> Result<Vec<ChunkEntry>> {
        let writer = Mutex::new(writer);
        let columns = self.columns.par_iter_mut().with_max_len(1);
        columns.map(|column| column.write_pending(&writer)).collect()
    }
}
