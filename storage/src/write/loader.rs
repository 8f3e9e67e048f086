//! Changing the rows of a table. Whatever is added, and what is left of each segment that loses
//! rows, goes into one new segment.
//!
//! So that appends do not leave ever more segments, the new one also takes in those that are not
//! much larger than itself, as in a size-tiered log-structured merge. The smallest is thus a buffer
//! of recent rows, which is rewritten by each insert until it outgrows a head.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};

use super::index;
use super::segment::{MAX_HEAD_ROWS, SegmentBuilder};
use super::transaction::Transaction;
use crate::error::{Error, Result};
use crate::file::FileWriter;
use crate::manifest::{SegmentEntry, TableEntry};
use crate::physical::stored_type;
use crate::read::{Rows, Segment, Table};

/// Row numbers take 32 bits, and the last one is left for readers to mean "no row".
pub const MAX_TABLE_ROWS: u32 = u32::MAX - 1;
/// A segment is merged into a new one unless it is more than this many times as large.
const MERGE_FACTOR: u64 = 3;
const DEFAULT_MEMORY_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub struct LoadOptions {
    /// The seed of the shuffle.
    pub seed: u64,
    /// Roughly the most memory that the load may use.
    pub memory_bytes: usize,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { seed: rand::random(), memory_bytes: DEFAULT_MEMORY_BYTES }
    }
}

/// Takes changes to the rows of a table. Dropping it unfinished leaves the transaction as it was.
pub struct Loader<'a> {
    transaction: &'a mut Transaction,
    /// The table as it will be, but still with the segments of `old`.
    entry: TableEntry,
    schema: SchemaRef,
    old: Table,
    builder: SegmentBuilder,
    /// A bit for each `rowid` up to the last that is deleted.
    deleted: BooleanBufferBuilder,
    memory_bytes: usize,
}

impl<'a> Loader<'a> {
    /// Starts to change `old`. The columns of `entry` may have wider types than those of `old`.
    pub(crate) fn new(
        transaction: &'a mut Transaction,
        entry: TableEntry,
        old: Table,
        options: LoadOptions,
    ) -> Result<Self> {
        let schema = entry.schema(transaction.directory())?;
        // Two appends with one seed must not be shuffled alike.
        let options = LoadOptions {
            seed: options.seed.wrapping_add(u64::from(entry.next_rowid) << 32),
            ..options
        };
        Ok(Self {
            builder: SegmentBuilder::new(transaction.directory(), &schema, options),
            deleted: BooleanBufferBuilder::new(0),
            // Indexes get only half, as the allocator may still hold what the shuffle has freed.
            memory_bytes: (options.memory_bytes / 2).max(1),
            transaction,
            entry,
            schema,
            old,
        })
    }

    /// Adds rows, whose columns have the types of the table.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let first = self.entry.next_rowid;
        let end = u32::try_from(first as usize + batch.num_rows())
            .ok()
            .filter(|&end| end <= MAX_TABLE_ROWS);
        let end = end.ok_or_else(|| {
            Error::Invalid(format!("{} passes the limit of {MAX_TABLE_ROWS} rows", self.old.name()))
        })?;
        self.add(batch, &Int64Array::from_iter_values(first.into()..end.into()))?;
        self.entry.next_rowid = end;
        Ok(())
    }

    /// Removes the stored rows with these `rowid`s.
    pub fn delete(&mut self, rowids: &Int64Array) -> Result<()> {
        for &rowid in rowids.values() {
            if !(0..self.entry.next_rowid.into()).contains(&rowid) {
                return Err(Error::Invalid(format!("{} has no rowid {rowid}", self.old.name())));
            }
            self.deleted.append_n((rowid as usize + 1).saturating_sub(self.deleted.len()), false);
            self.deleted.set_bit(rowid as usize, true);
        }
        Ok(())
    }

    /// Replaces the stored rows that have these `rowid`s by the rows of `batch`. A `rowid` may be
    /// given only once.
    pub fn update(&mut self, batch: &RecordBatch, rowids: &Int64Array) -> Result<()> {
        self.delete(rowids)?;
        self.add(batch, rowids)
    }

    fn add(&mut self, batch: &RecordBatch, rowids: &Int64Array) -> Result<()> {
        let name = self.old.name();
        let fields = self.schema.fields();
        let types = batch.columns().iter().map(|values| stored_type(values.data_type()));
        if !types.eq(fields.iter().map(|field| Some(field.data_type().clone())))
            || rowids.len() != batch.num_rows()
        {
            return Err(Error::Invalid(format!("a batch does not have the columns of {name}")));
        }
        if let Some(&column) = self
            .entry
            .constraints
            .not_null
            .iter()
            .find(|&&column| batch.column(column).logical_null_count() > 0)
        {
            return Err(Error::Invalid(format!(
                "the column {} of {name} must not be NULL",
                fields[column].name()
            )));
        }
        let rowids: ArrayRef = Arc::new(rowids.clone());
        self.builder.push(&[batch.columns(), &[rowids]].concat())
    }

    /// Puts the changed table in the transaction. `progress` is told what share of this call's work
    /// is done.
    pub fn finish(mut self, mut progress: impl FnMut(f64)) -> Result<()> {
        let is_deleted = |rowid: i64| {
            (rowid as usize) < self.deleted.len() && self.deleted.get_bit(rowid as usize)
        };
        let mut fields = self.schema.fields().iter().zip(self.old.schema().fields());
        let is_retyped = fields.any(|(new, old)| new.data_type() != old.data_type());
        let mut kept = Vec::new();
        // Segments are listed from the largest to the smallest.
        for (segment, entry) in self.old.segments().iter().zip(&self.entry.segments).rev() {
            let new_rows = u64::from(self.builder.rows());
            let is_small = new_rows > 0
                && (entry.rows <= MAX_HEAD_ROWS
                    || u64::from(entry.rows) <= MERGE_FACTOR * new_rows);
            if is_small
                || is_retyped
                || !self.deleted.is_empty() && has_deleted_row(&self.old, segment, is_deleted)?
            {
                self.builder.copy(&self.old, segment, |rowid| !is_deleted(rowid))?;
            } else {
                kept.insert(0, entry.clone());
            }
        }
        self.entry.segments = kept;

        let directory = self.transaction.directory();
        if let Some((mut new, file)) =
            self.builder.finish(FileWriter::named, |share| progress(share / 2.0))?
        {
            let mut segment = Table::empty(self.old.name(), self.schema.clone());
            segment.push(new.clone(), file, Vec::new());
            let others = Table::open(directory, self.old.name(), &self.entry)?;
            let indexed = columns_to_index(&self.entry, &segment)?;
            for (done, &column) in indexed.iter().enumerate() {
                let others = others.index(column)?.map(AsRef::as_ref);
                let writer = FileWriter::named(directory)?;
                let keys = self.entry.key_columns();
                let (index, _) =
                    index::build(writer, &segment, column, &keys, others, self.memory_bytes)?;
                new.indexes.push(index);
                progress(0.5 + (done + 1) as f64 / indexed.len() as f64 / 2.0);
            }
            self.entry.segments.push(new);
            self.entry
                .segments
                .sort_by_key(|segment: &SegmentEntry| std::cmp::Reverse(segment.rows));
        }
        self.transaction.put(self.old.name(), self.entry);
        progress(1.0);
        Ok(())
    }
}

fn has_deleted_row(
    table: &Table,
    segment: &Segment,
    is_deleted: impl Fn(i64) -> bool,
) -> Result<bool> {
    const STEP: u32 = 1 << 14;
    let mut words = Vec::new();
    for start in segment.rows().step_by(STEP as usize) {
        let rows = start..segment.rows().end.min(start.saturating_add(STEP));
        words.resize(rows.len(), 0);
        table.column(table.rowid_position())?.read_words(&Rows::Range(rows), &mut words)?;
        if words.iter().copied().any(&is_deleted) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The columns to index in a new segment: the same as in the table's other segments. A first
/// segment indexes the keys, and the integers that look unique.
fn columns_to_index(table: &TableEntry, segment: &Table) -> Result<Vec<usize>> {
    if let Some(other) = table.segments.first() {
        return Ok(other.indexes.iter().map(|index| index.column).collect());
    }
    let keys = table.key_columns();
    let mut indexed = Vec::new();
    for (position, field) in segment.schema().fields().iter().enumerate() {
        let data_type: &DataType = field.data_type();
        let is_key = keys.contains(&position) && crate::is_word_type(data_type);
        if is_key || data_type.is_integer() && index::looks_unique(segment, position)? {
            indexed.push(position);
        }
    }
    Ok(indexed)
}
