//! Changing the rows of a table. Rows that are deleted or updated are marked in their segments, and
//! whatever is added goes into one new segment.
//!
//! So that appends do not leave ever more segments, the new one also takes in those that are not
//! much larger than itself, as in a size-tiered log-structured merge. The smallest is thus a buffer
//! of recent rows, which is rewritten by each insert until it outgrows a head. The new segment also
//! takes in what is left of any that has lost many rows, which is called *compacting* that segment.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::deletions::{RowSet, rows_with, with_deleted};
use super::merge::copy_rows;
use super::segment::{MAX_HEAD_ROWS, SegmentBuilder};
use super::transaction::Transaction;
use super::{MERGE_FACTOR, index};
use crate::error::{Error, Result};
use crate::file::FileWriter;
use crate::manifest::TableEntry;
use crate::physical::stored_type;
use crate::read::{Segment, Table, is_indexable};

/// Row numbers take 32 bits, and the last one is left for readers to mean "no row".
pub const MAX_TABLE_ROWS: u32 = u32::MAX - 1;
/// A segment is compacted once it has lost more than one row in this many.
const COMPACTED_DIVISOR: u64 = 4;
/// A change rewrites at most this many times its own rows, or else at most so many rows. It
/// rewrites more only to compact, or if the table has more than so many segments.
const MAX_REWRITE_FACTOR: u64 = 16;
const MAX_QUICK_REWRITE_ROWS: u64 = 1 << 15;
const MAX_SEGMENTS: usize = 12;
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
    /// The `rowid`s of the stored rows that are deleted or updated.
    deleted: RowSet,
    /// Whether all segments are to be merged into one.
    merges_all: bool,
    first_new_rowid: u32,
    options: LoadOptions,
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
            deleted: RowSet::new(entry.next_rowid),
            merges_all: false,
            first_new_rowid: entry.next_rowid,
            options,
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
            if !(0..self.first_new_rowid.into()).contains(&rowid) {
                return Err(Error::Invalid(format!("{} has no rowid {rowid}", self.old.name())));
            }
            self.deleted.insert(rowid as u32);
        }
        Ok(())
    }

    /// Replaces the stored rows that have these `rowid`s by the rows of `batch`. A `rowid` may be
    /// given only once. The new rows keep their load order if the `rowid`s ascend.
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

    /// Has [`Self::finish`] rewrite the table as one segment, with no deleted rows.
    pub fn compact(&mut self) {
        self.merges_all = true;
    }

    /// Puts the changed table in the transaction, and gives the numbers of the rows that were
    /// written. `progress` is told what share of this call's work is done.
    pub fn finish(mut self, mut progress: impl FnMut(f64)) -> Result<Range<u32>> {
        let directory = self.transaction.directory().to_owned();
        let deleted = rows_with(&self.old, &self.deleted)?;
        let mut fields = self.schema.fields().iter().zip(self.old.schema().fields());
        let is_retyped = fields.any(|(new, old)| new.data_type() != old.data_type());
        let fates = fates(&self.old, &deleted, self.builder.rows(), self.merges_all || is_retyped);
        let with_fate = |wanted: Fate| {
            let segments = self.old.segments().iter().zip(&fates);
            segments.filter(move |(_, fate)| **fate == wanted).map(|(segment, _)| segment)
        };
        let indexed: Option<Vec<usize>> = self
            .entry
            .segments
            .first()
            .map(|segment| segment.indexes.iter().map(|index| index.column).collect());
        let kept = with_fate(Fate::Kept).map(|segment| with_deleted(segment, &deleted, &directory));
        self.entry.segments = kept.collect::<Result<_>>()?;

        // Indexes get only half, as the allocator may still hold what the builder has freed.
        let memory_bytes = (self.options.memory_bytes / 2).max(1);
        let empty = Table::empty(self.old.name(), self.schema.clone());
        let merged: Vec<Segment> = with_fate(Fate::Merged).cloned().collect();
        let mut builder = self.builder;
        if !merged.is_empty() {
            let added = builder.finish(FileWriter::temporary, |_| {})?;
            builder = SegmentBuilder::new(&directory, &self.schema, self.options);
            let old_rows: Vec<_> = merged.iter().map(Segment::rows).collect();
            let is_deleted = |row| {
                !deleted.is_empty()
                    && old_row(&old_rows, row).is_some_and(|row| deleted.contains(row))
            };
            let mut copy = |table: Table, is_deleted: &dyn Fn(u32) -> bool| {
                copy_rows(&table, is_deleted, &mut builder, &directory, memory_bytes)
            };
            if is_retyped {
                copy(self.old.with_segments(merged), &is_deleted)?;
                copy(empty.with_segments(added.into_iter().collect()), &|_| false)?;
            } else {
                copy(empty.with_segments(merged.into_iter().chain(added).collect()), &is_deleted)?;
            }
        }
        let mut written = 0..0;
        if let Some(segment) = builder.finish(FileWriter::named, |share| progress(share / 2.0))? {
            let mut new = segment.entry.clone();
            let segment = empty.with_segments(vec![segment]);
            let others = Table::open(&directory, self.old.name(), &self.entry)?;
            let indexed = match indexed.filter(|_| !self.entry.segments.is_empty()) {
                Some(indexed) => indexed,
                None => columns_to_index(&self.entry, &segment)?,
            };
            for (done, &column) in indexed.iter().enumerate() {
                let others = others.any_index(column)?.map(AsRef::as_ref);
                let writer = FileWriter::named(&directory)?;
                let keys = self.entry.key_columns();
                new.indexes
                    .push(index::build(writer, &segment, column, &keys, others, memory_bytes)?.0);
                progress(0.5 + (done + 1) as f64 / indexed.len() as f64 / 2.0);
            }
            let position = self.entry.segments.partition_point(|other| other.rows >= new.rows);
            let start = self.entry.segments[..position].iter().map(|other| other.rows).sum();
            written = start..start + new.rows;
            self.entry.segments.insert(position, new);
        }
        let rows: u64 = self.entry.segments.iter().map(|segment| u64::from(segment.rows)).sum();
        if rows > MAX_TABLE_ROWS.into() {
            return Err(Error::Invalid(format!(
                "{} passes the limit of {MAX_TABLE_ROWS} rows with its deleted ones; run VACUUM first",
                self.old.name()
            )));
        }
        self.transaction.put(self.old.name(), self.entry);
        progress(1.0);
        Ok(written)
    }
}

/// What a change does with a stored segment.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Kept,
    /// Its live rows go into the new segment.
    Merged,
    /// It has no live rows left.
    Dropped,
}

/// The fate of each segment of `table`, when it loses the `deleted` rows and gains `added_rows`.
fn fates(table: &Table, deleted: &RowSet, added_rows: u32, merges_all: bool) -> Vec<Fate> {
    let max_rewritten = match table.segments().len() < MAX_SEGMENTS {
        true => MAX_QUICK_REWRITE_ROWS.max(MAX_REWRITE_FACTOR * u64::from(added_rows)),
        false => u64::MAX,
    };
    let mut new_rows = u64::from(added_rows);
    let fate = |segment: &Segment| {
        let rows = u64::from(segment.entry.rows);
        let lost =
            u64::from(segment.entry.deleted_rows()) + deleted.within(segment.rows()).count() as u64;
        let live = rows - lost;
        let is_small = new_rows > 0
            && (live <= MAX_HEAD_ROWS.into() || live <= MERGE_FACTOR * new_rows)
            && live + new_rows <= max_rewritten;
        if live == 0 {
            Fate::Dropped
        } else if merges_all || is_small || lost * COMPACTED_DIVISOR > rows {
            new_rows += live;
            Fate::Merged
        } else {
            Fate::Kept
        }
    };
    // Segments are listed from the largest to the smallest.
    let mut fates: Vec<_> = table.segments().iter().rev().map(fate).collect();
    fates.reverse();
    fates
}

/// The number that a `row` had before the segments with these `old_rows` were put side by side.
/// There is none for a row after them.
fn old_row(old_rows: &[Range<u32>], mut row: u32) -> Option<u32> {
    for rows in old_rows {
        match row.checked_sub(rows.len() as u32) {
            Some(later) => row = later,
            None => return Some(rows.start + row),
        }
    }
    None
}

/// The columns to index in the only segment of a table: its keys, and the integers that look like
/// keys.
fn columns_to_index(table: &TableEntry, segment: &Table) -> Result<Vec<usize>> {
    let keys = table.key_columns();
    let mut indexed = Vec::new();
    for (position, field) in segment.schema().fields().iter().enumerate() {
        let data_type = field.data_type();
        let is_key = keys.contains(&position) && is_indexable(data_type);
        if is_key || data_type.is_integer() && index::looks_like_key(segment, position)? {
            indexed.push(position);
        }
    }
    Ok(indexed)
}
