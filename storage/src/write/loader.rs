//! Loading a table: batches to shuffled runs, runs to one segment, and then its indexes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, concat};
use arrow::datatypes::{Field, Schema, SchemaRef};
use rand::prelude::*;
use rayon::prelude::*;

use super::chunk::Encoding;
use super::{index, shuffle};
use crate::error::{Error, Result};
use crate::file::{FileWriter, MappedFile};
use crate::manifest::{ChunkEntry, ColumnEntry, SegmentEntry, TableEntry};
use crate::physical::{is_word_type, stored_type, to_physical};
use crate::read::Table;
use crate::store::Transaction;

/// Row numbers take 32 bits, and the last one is left for readers to mean "no row".
pub const MAX_TABLE_ROWS: u32 = u32::MAX - 1;
/// A table of at most this many rows is all head: kept in load order, and never sampled.
pub const MAX_HEAD_ROWS: u32 = 4096;
/// Larger runs shuffle more slowly, as they outgrow the cache, and gain nothing.
const MAX_RUN_BYTES: usize = 192 << 20;
const MAX_INDEX_PASS_BYTES: usize = 512 << 20;

pub struct TableDefinition {
    pub name: String,
    pub schema: SchemaRef,
    /// Columns to index, besides the integer columns that look unique.
    pub key_columns: Vec<String>,
    /// What made the table, for a maker that wants to know its own work again.
    pub origin: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct LoadOptions {
    /// Picks the shuffle.
    pub seed: u64,
    /// Roughly the most memory that the load may use.
    pub memory_bytes: usize,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { seed: rand::random(), memory_bytes: MAX_INDEX_PASS_BYTES }
    }
}

/// Takes the rows of a new table. Dropping it unfinished leaves the transaction as it was.
pub struct Loader<'a> {
    transaction: &'a mut Transaction,
    definition: TableDefinition,
    key_columns: Vec<usize>,
    memory_bytes: usize,
    random: StdRng,
    runs: Table,
    /// For each column, the physical arrays that wait for the next run.
    pending: Vec<Vec<ArrayRef>>,
    pending_rows: u32,
    pending_bytes: usize,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(
        transaction: &'a mut Transaction,
        definition: TableDefinition,
        options: LoadOptions,
    ) -> Result<Self> {
        let schema = stored_schema(&definition.schema)?;
        let key_columns =
            definition.key_columns.iter().map(|name| match schema.column_with_name(name) {
                Some((position, field)) if is_word_type(field.data_type()) => Ok(position),
                _ => Err(Error::Invalid(format!("the key {name} is not a numeric or date column"))),
            });
        Ok(Self {
            transaction,
            key_columns: key_columns.collect::<Result<_>>()?,
            memory_bytes: options.memory_bytes.max(1),
            random: StdRng::seed_from_u64(options.seed),
            pending: vec![Vec::new(); schema.fields().len()],
            pending_rows: 0,
            pending_bytes: 0,
            runs: Table::empty(&definition.name, schema),
            definition,
        })
    }

    /// Adds rows, whose columns have the types of the definition.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let name = &self.definition.name;
        let defined = self.definition.schema.fields().iter().map(|field| field.data_type());
        if !defined.eq(batch.columns().iter().map(|values| values.data_type())) {
            return Err(Error::Invalid(format!("a batch does not have the columns of {name}")));
        }
        if batch.num_rows() > (MAX_TABLE_ROWS - self.runs.rows() - self.pending_rows) as usize {
            return Err(Error::Invalid(format!(
                "{name} passes the limit of {MAX_TABLE_ROWS} rows"
            )));
        }
        // A run is held twice while its arrays are joined.
        let is_full = self.pending_bytes > (self.memory_bytes / 2).min(MAX_RUN_BYTES);
        if is_full && self.pending_rows > MAX_HEAD_ROWS {
            self.spill_run()?;
        }
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let fields = self.runs.schema().fields();
        let columns = batch.columns().par_iter().zip(&fields[..]).map(|(values, field)| {
            to_physical(&cast_with_options(values, field.data_type(), &strict)?)
        });
        for (pending, values) in self.pending.iter_mut().zip(columns.collect::<Result<Vec<_>>>()?) {
            self.pending_bytes += values.to_data().get_slice_memory_size()?;
            pending.push(values);
        }
        self.pending_rows += batch.num_rows() as u32;
        Ok(())
    }

    /// Puts the table in the transaction, replacing any of its name. `progress` is told what
    /// share of this call's work is done.
    pub fn finish(mut self, mut progress: impl FnMut(f64)) -> Result<()> {
        let mut segments = Vec::new();
        if self.runs.rows() + self.pending_rows > 0 {
            let (mut entry, file) = self.write_segment(|share| progress(share / 2.0))?;
            let mut segment = Table::empty(self.runs.name(), self.runs.schema().clone());
            segment.push(entry.clone(), file, Vec::new());
            let indexed = self.columns_to_index(&segment)?;
            for (done, &column) in indexed.iter().enumerate() {
                let memory_bytes = self.memory_bytes.min(MAX_INDEX_PASS_BYTES);
                let directory = self.transaction.directory();
                entry.indexes.push(index::build(
                    directory,
                    &segment,
                    column,
                    &self.key_columns,
                    memory_bytes,
                )?);
                progress(0.5 + (done + 1) as f64 / indexed.len() as f64 / 2.0);
            }
            segments.push(entry);
        }
        let columns = self.runs.schema().fields().iter().map(|field| ColumnEntry {
            name: field.name().clone(),
            data_type: field.data_type().to_string(),
        });
        let entry =
            TableEntry { origin: self.definition.origin, columns: columns.collect(), segments };
        self.transaction.put(self.definition.name, entry);
        progress(1.0);
        Ok(())
    }

    fn columns_to_index(&self, segment: &Table) -> Result<Vec<usize>> {
        let mut indexed = Vec::new();
        for (position, field) in segment.schema().fields().iter().enumerate() {
            if self.key_columns.contains(&position)
                || field.data_type().is_integer() && index::looks_unique(segment, position)?
            {
                indexed.push(position);
            }
        }
        Ok(indexed)
    }

    fn write_segment(
        &mut self,
        mut progress: impl FnMut(f64),
    ) -> Result<(SegmentEntry, Arc<MappedFile>)> {
        let mut writer = FileWriter::named(self.transaction.directory())?;
        if self.runs.rows() == 0 {
            return self.write_run(writer);
        }
        self.spill_run()?;
        let merged = Table::empty(self.runs.name(), self.runs.schema().clone());
        let runs = std::mem::replace(&mut self.runs, merged);
        let (seed, columns) = (self.random.random(), runs.rowid_position() + 1);
        let mut chunks = Vec::new();
        for position in 0..columns {
            chunks.push(shuffle::write_merged_column(&mut writer, &runs, position, seed)?);
            progress(chunks.len() as f64 / columns as f64);
        }
        finish_segment(writer, runs.rows(), chunks)
    }

    fn spill_run(&mut self) -> Result<()> {
        if self.pending_rows > 0 {
            let (entry, file) =
                self.write_run(FileWriter::temporary(self.transaction.directory())?)?;
            self.runs.push(entry, file, Vec::new());
        }
        Ok(())
    }

    fn write_run(&mut self, mut writer: FileWriter) -> Result<(SegmentEntry, Arc<MappedFile>)> {
        let (first, rows) = (self.runs.rows(), std::mem::take(&mut self.pending_rows));
        self.pending_bytes = 0;
        let columns = self.pending.par_iter_mut().map(|pending| {
            let parts = std::mem::take(pending);
            Ok(Encoding::choose(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))
        });
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        let rowids = Int64Array::from_iter_values((first..first + rows).map(i64::from));
        columns.push(Encoding::choose(Arc::new(rowids)));
        let order = if first + rows <= MAX_HEAD_ROWS {
            UInt32Array::from_iter_values(0..rows)
        } else {
            shuffle::permutation(rows as usize, self.random.random())
        };
        let chunks =
            columns.iter().map(|column| shuffle::write_run_column(&mut writer, column, &order));
        let chunks = chunks.collect::<Result<_>>()?;
        finish_segment(writer, rows, chunks)
    }
}

fn finish_segment(
    writer: FileWriter,
    rows: u32,
    chunks: Vec<ChunkEntry>,
) -> Result<(SegmentEntry, Arc<MappedFile>)> {
    let (file, mapped) = writer.finish()?;
    let is_head = rows <= MAX_HEAD_ROWS;
    Ok((SegmentEntry { file, rows, is_head, chunks, indexes: Vec::new() }, mapped))
}

fn stored_schema(schema: &Schema) -> Result<SchemaRef> {
    let mut names = hashbrown::HashSet::new();
    let fields = schema.fields().iter().map(|field| {
        let (name, data_type) = (field.name(), field.data_type());
        if !names.insert(name) {
            return Err(Error::Invalid(format!("there are two columns named {name}")));
        }
        let stored = stored_type(data_type).ok_or_else(|| {
            Error::Invalid(format!(
                "column {name} has the type {data_type}, which cannot be stored"
            ))
        })?;
        Ok(Field::new(name, stored, true))
    });
    Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
}
