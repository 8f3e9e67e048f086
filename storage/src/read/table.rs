//! A table: segments, and the columns and indexes that span them.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, SchemaRef};

use super::{Chunk, Column, Index};
use crate::error::{Error, Result};
use crate::file::MappedFile;
use crate::manifest::{self, Constraints, SegmentEntry, TableEntry, widest};
use crate::measure::{FieldPath, Measure};
use crate::physical::float_from_word;

/// One version of a table. It stays readable whatever is committed later.
pub struct Table {
    name: String,
    /// The table's entry in the manifest, without its segments.
    definition: TableEntry,
    schema: SchemaRef,
    segments: Vec<Segment>,
    /// Columns and indexes are opened on first use, so that a query pays only for what it reads.
    columns: Vec<OnceLock<Arc<Column>>>,
    indexes: Vec<OnceLock<Option<Arc<Index>>>>,
}

/// Rows that were shuffled together.
pub struct Segment {
    rows: Range<u32>,
    entry: SegmentEntry,
    file: Arc<MappedFile>,
    index_files: Vec<Arc<MappedFile>>,
}

impl Segment {
    /// The numbers of its rows in the table.
    pub fn rows(&self) -> Range<u32> {
        self.rows.clone()
    }

    /// The rows that are no random sample, and must be read whole before any estimate.
    pub fn head(&self) -> Range<u32> {
        self.rows.start..self.rows.start + self.entry.head_rows
    }

    /// The rows after the head, which are in uniformly random order.
    pub fn shuffled(&self) -> Range<u32> {
        self.head().end..self.rows.end
    }

    /// The range of a measure in this segment; see [`Table::range_of`].
    fn range_of(&self, measure: &Measure, skips_head: bool) -> Option<(f64, f64)> {
        const UNKNOWN: (f64, f64) = (f64::NEG_INFINITY, f64::INFINITY);
        if skips_head && self.shuffled().is_empty() {
            return None;
        }
        match (self.entry.measures.iter().find(|entry| entry.measure == *measure), measure) {
            (Some(entry), _) => {
                let (low, high) = if skips_head { entry.body? } else { entry.range? };
                let (low, high) = (float_from_word(low), float_from_word(high));
                // The comparison fails for NaN.
                Some(if low <= high { (low, high) } else { UNKNOWN })
            }
            (None, Measure::Value(path)) => {
                self.entry.chunks.get(path.column).and_then(|chunk| chunk.limits).or(Some(UNKNOWN))
            }
            (None, _) => Some(UNKNOWN),
        }
    }

    /// The greatest [`Measure::Length`] in a column, if the segment has recorded it.
    fn max_length(&self, column: usize) -> Option<usize> {
        let length = Measure::Length(FieldPath { column, fields: Vec::new() });
        let (_, longest) = self.range_of(&length, false).unwrap_or_default();
        longest.is_finite().then_some(longest as usize)
    }

    fn files(&self) -> impl Iterator<Item = &Arc<MappedFile>> {
        self.index_files.iter().chain([&self.file])
    }
}

impl Table {
    pub(crate) fn open(directory: &Path, name: &str, entry: &TableEntry) -> Result<Self> {
        let mut table = Self::empty(name, entry.schema(directory)?);
        if !entry.is_consistent(&table.schema) {
            return Err(Error::damaged(
                &directory.join(manifest::FILE_NAME),
                "its sizes do not fit one another",
            ));
        }
        table.definition = TableEntry { segments: Vec::new(), ..entry.clone() };
        for segment in &entry.segments {
            let open = |file| MappedFile::open(directory, file);
            let index_files = segment.indexes.iter().map(|index| open(&index.file));
            table.push(segment.clone(), open(&segment.file)?, index_files.collect::<Result<_>>()?);
        }
        Ok(table)
    }

    /// Makes a table that has no rows, and is in no database.
    pub fn empty(name: &str, schema: SchemaRef) -> Self {
        let with_rowid = 0..=schema.fields().len();
        Self {
            name: name.to_owned(),
            definition: TableEntry::default(),
            segments: Vec::new(),
            columns: with_rowid.clone().map(|_| OnceLock::new()).collect(),
            indexes: with_rowid.map(|_| OnceLock::new()).collect(),
            schema,
        }
    }

    /// Adds a segment to a table of which nothing has been read yet.
    pub(crate) fn push(
        &mut self,
        entry: SegmentEntry,
        file: Arc<MappedFile>,
        index_files: Vec<Arc<MappedFile>>,
    ) {
        let rows = self.rows()..self.rows() + entry.rows;
        self.segments.push(Segment { rows, entry, file, index_files });
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The label that the table's maker gave it, such as the scale of TPC-H data.
    pub fn origin(&self) -> Option<&str> {
        self.definition.origin.as_deref()
    }

    pub fn constraints(&self) -> &Constraints {
        &self.definition.constraints
    }

    pub fn has_index_named(&self, name: &str) -> bool {
        self.definition.named_indexes.contains_key(name)
    }

    /// The columns, without `rowid`. A column is nullable if it holds a NULL.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> u32 {
        self.segments.last().map_or(0, |segment| segment.rows.end)
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The size of its files, indexes included.
    pub fn bytes(&self) -> u64 {
        self.files().map(|file| file.bytes() as u64).sum()
    }

    /// The position of the `rowid` column, which numbers the rows in load order. It comes after all
    /// other columns.
    pub fn rowid_position(&self) -> usize {
        self.schema.fields().len()
    }

    pub fn column(&self, position: usize) -> Result<&Arc<Column>> {
        get_or_try_init(&self.columns[position], || {
            let field = self.schema.fields().get(position);
            let data_type = field.map_or(DataType::Int64, |field| field.data_type().clone());
            let chunks = self.segments.iter().map(|segment| {
                let mut chunk =
                    Chunk::open(&segment.file, &segment.entry.chunks[position], segment.rows())?;
                chunk.body.take_if(|_| segment.shuffled().is_empty());
                if matches!(data_type, DataType::Utf8View | DataType::BinaryView) {
                    chunk.max_length = chunk.max_length.or_else(|| segment.max_length(position));
                }
                Ok(chunk)
            });
            let chunks = chunks.collect::<Result<_>>()?;
            Ok(Arc::new(Column::new(data_type, chunks)?))
        })
    }

    /// Two numbers between which `measure` lies for every row, or with `skips_head` for those outside
    /// the head. They are infinite if a segment has not recorded it. `None` if it is always NULL.
    pub fn range_of(&self, measure: &Measure, skips_head: bool) -> Option<(f64, f64)> {
        widest(self.segments.iter().filter_map(|segment| segment.range_of(measure, skips_head)))
    }

    /// The index on a column, if every segment has one.
    pub fn index(&self, position: usize) -> Result<Option<&Arc<Index>>> {
        let index = get_or_try_init(&self.indexes[position], || {
            let parts = self.segments.iter().map(|segment| {
                let mut indexes = segment.index_files.iter().zip(&segment.entry.indexes);
                let (file, entry) = indexes.find(|(_, entry)| entry.column == position)?;
                Some((file, entry, segment.rows.start))
            });
            let parts = parts.collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty());
            parts.map(|parts| Index::open(&parts).map(Arc::new)).transpose()
        });
        Ok(index?.as_ref())
    }

    /// Checks every stored byte against its checksum.
    pub fn verify(&self) -> Result<()> {
        self.files().try_for_each(|file| file.verify().map(|()| file.release()))
    }

    /// Takes the pages read so far out of the process's resident set.
    pub(crate) fn release(&self) {
        self.files().for_each(|file| file.release());
    }

    fn files(&self) -> impl Iterator<Item = &Arc<MappedFile>> {
        self.segments.iter().flat_map(Segment::files)
    }
}

fn get_or_try_init<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}
