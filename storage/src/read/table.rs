//! A table: segments, and the columns and indexes that span them.

use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, SchemaRef};

use super::key_order::Listing;
use super::{Column, Deletions, Index, KeyOrder, Segment, get_or_try_init};
use crate::error::{Error, Result};
use crate::file::MappedFile;
use crate::manifest::{self, Constraints, TableEntry, widest};
use crate::measure::Measure;
use crate::physical::is_word_type;
use crate::zone::Zone;

/// One version of a table. It stays readable whatever is committed later.
pub struct Table {
    name: String,
    /// The table's entry in the manifest, without its segments.
    definition: TableEntry,
    schema: SchemaRef,
    segments: Vec<Segment>,
    zones: Arc<[Zone]>,
    /// For each zone, its segment and its number there.
    zone_origins: Arc<[(usize, usize)]>,
    /// These are opened on first use, so that a query pays only for what it reads.
    columns: Vec<OnceLock<Arc<Column>>>,
    indexes: Vec<OnceLock<Option<Arc<Index>>>>,
    deletions: OnceLock<Option<Arc<Deletions>>>,
}

impl Table {
    pub(crate) fn open(directory: &Path, name: &str, entry: &TableEntry) -> Result<Self> {
        let schema = entry.schema(directory)?;
        if !entry.is_consistent(&schema) {
            return Err(Error::damaged(
                &directory.join(manifest::FILE_NAME),
                "its sizes do not fit one another",
            ));
        }
        let mut segments = Vec::new();
        for segment in &entry.segments {
            let files = segment.files().map(|file| MappedFile::open(directory, file));
            segments.push(Segment::new(segment.clone(), files.collect::<Result<_>>()?));
        }
        let definition = TableEntry { segments: Vec::new(), ..entry.clone() };
        Ok(Self { definition, ..Self::of_segments(name, schema, segments) })
    }

    /// Makes a table that has no rows, and is in no database.
    pub fn empty(name: &str, schema: SchemaRef) -> Self {
        Self::of_segments(name, schema, Vec::new())
    }

    /// Makes a table that is in no database. It numbers the rows of the `segments` afresh.
    pub(crate) fn of_segments(name: &str, schema: SchemaRef, mut segments: Vec<Segment>) -> Self {
        let mut zones = Vec::new();
        let mut zone_origins = Vec::new();
        let mut end = 0;
        for (position, segment) in segments.iter_mut().enumerate() {
            segment.rows = end..end + segment.entry.rows;
            end = segment.rows.end;
            for (number, rows) in segment.zones().into_iter().enumerate() {
                if !rows.is_empty() {
                    zones.push(Zone { rows, is_head: number == 0 });
                    zone_origins.push((position, number));
                }
            }
        }
        let with_rowid = 0..=schema.fields().len();
        Self {
            name: name.to_owned(),
            definition: TableEntry::default(),
            segments,
            zones: zones.into(),
            zone_origins: zone_origins.into(),
            columns: with_rowid.clone().map(|_| OnceLock::new()).collect(),
            indexes: with_rowid.map(|_| OnceLock::new()).collect(),
            deletions: OnceLock::new(),
            schema,
        }
    }

    /// A table of the same columns, with other `segments`.
    pub(crate) fn with_segments(&self, segments: Vec<Segment>) -> Self {
        Self::of_segments(&self.name, self.schema.clone(), segments)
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

    /// The rows that have numbers. Some of them may be [deleted](Self::deletions).
    pub fn rows(&self) -> u32 {
        self.segments.last().map_or(0, |segment| segment.rows.end)
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The rows that are not deleted.
    pub fn live_rows(&self) -> u32 {
        self.rows() - self.segments.iter().map(|segment| segment.entry.deleted_rows()).sum::<u32>()
    }

    /// Whether [compacting](crate::Loader::compact) the table would gain nothing.
    pub fn is_compact(&self) -> bool {
        self.segments.len() <= 1
            && self.live_rows() == self.rows()
            && self.segments.iter().all(Segment::keeps_load_order)
    }

    /// The deleted rows, if there are any. Indexes leave them out, but a [`Column`] does not.
    pub fn deletions(&self) -> Result<Option<&Arc<Deletions>>> {
        let read = || {
            if self.live_rows() == self.rows() {
                return Ok(None);
            }
            let mut deletions = Deletions::none(&self.zones);
            for segment in &self.segments {
                for list in 0..segment.entry.deletions.len() {
                    let rows = segment.deletion_list(list)?.into_iter();
                    deletions.extend(rows.map(|row| segment.rows.start + row), &self.zones);
                }
            }
            Ok(Some(deletions.into()))
        };
        Ok(get_or_try_init(&self.deletions, read)?.as_ref())
    }

    /// The zones in the order of their rows. None is empty.
    pub fn zones(&self) -> &Arc<[Zone]> {
        &self.zones
    }

    /// About `len` random rows outside the head, or the first rows of a table that is all head. They
    /// are in about so many `stretches`, which are spread evenly over the table.
    pub fn sample(&self, len: u32, stretches: u32) -> Vec<Range<u32>> {
        let bodies = self.zones.iter().filter(|zone| !zone.is_head);
        let sample = sample_zones(bodies.map(|zone| zone.rows.clone()).collect(), len, stretches);
        if sample.is_empty() { std::iter::once(0..self.rows().min(len)).collect() } else { sample }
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
                let mut chunk = segment.chunk(position)?;
                if matches!(data_type, DataType::Utf8View | DataType::BinaryView) {
                    chunk.max_length = chunk.max_length.or_else(|| segment.max_length(position));
                }
                Ok(chunk)
            });
            let chunks = chunks.collect::<Result<_>>()?;
            Ok(Arc::new(Column::new(data_type, chunks, self.zone_origins.clone())?))
        })
    }

    /// Two numbers between which `measure` lies for every row, or with `skips_head` for those outside
    /// the head. They are infinite if a segment has not recorded it. `None` if it is always NULL.
    pub fn range_of(&self, measure: &Measure, skips_head: bool) -> Option<(f64, f64)> {
        widest(self.segments.iter().filter_map(|segment| segment.range_of(measure, skips_head)))
    }

    /// The index on the words of a column, if every segment has one.
    pub fn index(&self, position: usize) -> Result<Option<&Arc<Index>>> {
        if self.has_words(position) { self.any_index(position) } else { Ok(None) }
    }

    /// The index on a column of text, if every segment has one. Its keys are those of
    /// [`text_key`](super::text_key), so it may also find rows with another text.
    pub fn text_index(&self, position: usize) -> Result<Option<&Arc<Index>>> {
        if self.has_words(position) { Ok(None) } else { self.any_index(position) }
    }

    fn has_words(&self, position: usize) -> bool {
        self.schema.fields().get(position).is_none_or(|field| is_word_type(field.data_type()))
    }

    /// The index on a column of any type. Its keys are those of [`Column::read_keys`].
    pub fn any_index(&self, position: usize) -> Result<Option<&Arc<Index>>> {
        let open = || {
            let is_indexed = |segment: &Segment| segment.index(position).is_some();
            if self.segments.is_empty() || !self.segments.iter().all(is_indexed) {
                return Ok(None);
            }
            Ok(Some(Index::open(&self.segments, position, self.deletions()?.cloned())?.into()))
        };
        Ok(get_or_try_init(&self.indexes[position], open)?.as_ref())
    }

    /// The rows by the words of a column, if it has an index.
    pub fn index_order(&self, position: usize) -> Result<Option<KeyOrder>> {
        let listings = self.index(position)?.map(|index| index.listings());
        listings.map(|listings| self.key_order(position, listings)).transpose()
    }

    /// The rows by the words of a column, if each segment was loaded in that order.
    pub fn load_order(&self, position: usize) -> Result<Option<KeyOrder>> {
        let is_sorted = |segment: &Segment| segment.is_sorted_by(position);
        if self.segments.is_empty() || !self.segments.iter().all(is_sorted) {
            return Ok(None);
        }
        let listings = self.segments.iter().map(Segment::load_order).collect::<Result<_>>()?;
        self.key_order(position, listings).map(Some)
    }

    fn key_order(&self, position: usize, listings: Vec<Listing>) -> Result<KeyOrder> {
        let column = self.column(position)?.clone();
        Ok(KeyOrder { listings, column, deletions: self.deletions()?.cloned() })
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
        self.segments.iter().flat_map(|segment| &segment.files)
    }
}

/// About `len` rows of the `zones`, in about so many `stretches` at even distances.
pub fn sample_zones(zones: Vec<Range<u32>>, len: u32, stretches: u32) -> Vec<Range<u32>> {
    let rows: u64 = zones.iter().map(|zone| zone.len() as u64).sum();
    if rows <= len.into() {
        return zones;
    }
    let stretches = u64::from(stretches.clamp(1, len.max(1)));
    let stretch_rows = u64::from(len) / stretches;
    let mut middles =
        (0..stretches).map(|number| (2 * number + 1) * rows / (2 * stretches)).peekable();
    let mut end = 0;
    let mut sample = Vec::new();
    for zone in zones {
        end += zone.len() as u64;
        // Any rows of a zone are a sample of it, so its stretches are taken together.
        let own = std::iter::from_fn(|| middles.next_if(|&middle| middle < end)).count() as u64;
        let taken = (own * stretch_rows).min(zone.len() as u64) as u32;
        sample.extend((taken > 0).then(|| zone.start..zone.start + taken));
    }
    sample
}
