//! The manifest: every table's schema and the location of every buffer, as checksummed JSON.
//!
//! These types are the stored format. A change to them needs a new [`FORMAT_VERSION`].

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::error::{At, Error, Result};
use crate::file::{file_names, is_data_file_name, sync_directory};
use crate::measure::Measure;
use crate::migration::view_statement;
use crate::physical::{map_type, stored_type};

const FORMAT_VERSION: u32 = 2;
pub(crate) const FILE_NAME: &str = "manifest";
pub(crate) const DRAFT_FILE_NAME: &str = "manifest.draft";
pub(crate) const MAX_DICTIONARY_ENTRIES: usize = 1 << 18;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub tables: BTreeMap<String, TableEntry>,
    /// The CREATE VIEW statement of each view, as it was written.
    pub views: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableEntry {
    pub origin: Option<String>,
    pub columns: Vec<ColumnEntry>,
    /// The columns of primary and foreign keys.
    pub declared_keys: Vec<usize>,
    /// The columns of each CREATE INDEX, by the index's name.
    pub named_indexes: BTreeMap<String, Vec<usize>>,
    pub constraints: Constraints,
    pub next_rowid: u32,
    /// The segments, from the largest to the smallest.
    pub segments: Vec<SegmentEntry>,
}

/// The rules that every row of a table obeys. Columns are given by position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Constraints {
    pub not_null: Vec<usize>,
    /// The unique keys. No two rows agree in all the columns of one, unless one of those values is
    /// NULL.
    pub unique: Vec<Vec<usize>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ColumnEntry {
    pub name: String,
    pub data_type: TypeEntry,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TypeEntry {
    /// An Arrow type, as Arrow prints it.
    Flat(String),
    List(Box<TypeEntry>),
    Struct(Vec<ColumnEntry>),
    Map(Box<TypeEntry>, Box<TypeEntry>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SegmentEntry {
    pub file: FileEntry,
    pub rows: u32,
    /// The number of rows at the segment's start that are its head, and so no random sample.
    pub head_rows: u32,
    /// How the rows after the head are cut into zones. Without it they are one zone with no
    /// records, as in format 1, or there are none.
    #[serde(default)]
    pub zoning: Option<ZoningEntry>,
    /// There is one chunk for each column, and then one for `rowid`.
    pub chunks: Vec<ChunkEntry>,
    /// The ranges of the segment's measures. A segment that was written in format 1 has none.
    #[serde(default)]
    pub measures: Vec<MeasureEntry>,
    pub indexes: Vec<IndexEntry>,
    /// The lists of deleted rows, from the longest to the shortest. No row is in two of them.
    #[serde(default)]
    pub deletions: Vec<DeletionEntry>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct ZoningEntry {
    /// Each zone but the last has `1 << shift` rows.
    pub shift: u32,
    /// The key of the [shuffle](crate::shuffle::Shuffle) within the zones.
    pub key: u64,
    /// The position in load order of each row of the head, ascending.
    pub head_positions: PackedEntry,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeletionEntry {
    pub file: FileEntry,
    /// The numbers of the rows in their segment, ascending.
    pub rows: PackedEntry,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileEntry {
    pub name: String,
    pub pages: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub offset: usize,
    pub bytes: usize,
}

/// Words from `min` to `max`, each stored as a *lane*: its distance from a base, in steps.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct PackedEntry {
    pub min: i64,
    pub max: i64,
    pub extent: Extent,
    /// The directories of indexes have none, and nothing of format 1 has; see [`Self::packing`].
    #[serde(default)]
    pub packing: Option<Packing>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Packing {
    pub len: usize,
    /// All words differ by multiples of the step.
    pub step: u64,
    pub layout: Layout,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Layout {
    /// The base is the least word, and each lane has this many bytes, from 0 to 8.
    Flat { width: usize },
    /// Each run of words has a base and a width of its own, which a [`Frame`] in this extent gives.
    /// The lanes are followed by [`FRAME_PADDING`] bytes.
    Framed { cuts: Cuts, frames: Extent },
}

/// Cuts positions into runs of `1 << shift`, of which the first is shorter by `bias`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cuts {
    pub shift: u32,
    pub bias: u32,
}

/// The frame of reference of one run of words.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Frame {
    pub base: i64,
    /// The low four bits are the width of a lane. The others are the byte offset that the lane of
    /// position 0 would have, which may be negative.
    origin_and_width: i64,
}

/// With these bytes after the last lane, any lane can be loaded as 8 bytes.
pub(crate) const FRAME_PADDING: usize = size_of::<u64>();

/// One column of one segment.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChunkEntry {
    /// A word for each row, which is 1 for NULL. It is absent if no row is NULL.
    pub nulls: Option<PackedEntry>,
    pub values: ValuesEntry,
    /// A summary of the rows outside the head. It is absent if the column has no words. In
    /// format 1 it is also absent if the segment has no head.
    pub body: Option<BodyEntry>,
    /// Two doubles between which all values lie. Only format 1 has them, instead of a measure, for
    /// decimals too wide for words.
    pub limits: Option<(f64, f64)>,
    /// The records of the head and then of each zone, if the chunk has words and zones.
    #[serde(default)]
    pub records: Option<Extent>,
    /// Whether no value is NULL, and none is less than the one before it in load order.
    #[serde(default)]
    pub is_sorted: bool,
}

/// The range of a measure, as the words of two doubles. It is absent where there are only NULLs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct MeasureEntry {
    pub measure: Measure,
    pub range: Option<(i64, i64)>,
    /// The range of the rows outside the head.
    pub body: Option<(i64, i64)>,
}

/// The smallest range that holds all the `ranges`.
pub(crate) fn widest<T: PartialOrd>(ranges: impl Iterator<Item = (T, T)>) -> Option<(T, T)> {
    ranges.reduce(|a, b| (if b.0 < a.0 { b.0 } else { a.0 }, if b.1 > a.1 { b.1 } else { a.1 }))
}

/// A summary of the words or codes of the *body*: the rows outside the head.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct BodyEntry {
    /// The least and the greatest word. It is absent if the body is all NULL.
    pub range: Option<(i64, i64)>,
    pub has_nulls: bool,
    /// A bit for each word from the chunk's least, which is set if the word occurs. It is empty if
    /// the chunk's range is wide.
    pub present: Vec<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ValuesEntry {
    Words(PackedEntry),
    /// Each word is `first` plus the row's position in load order, as an unbroken `rowid` is.
    Sequence {
        first: i64,
    },
    /// Each row has a code, which is a position in the sorted list of the distinct values.
    Dictionary {
        codes: PackedEntry,
        entries: HeapEntry,
    },
    Heap(HeapEntry),
}

/// FSST-compressed byte strings. String `i` lies between offsets `i` and `i + 1`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeapEntry {
    /// For each symbol, its eight bytes and then its length.
    pub symbols: Extent,
    pub strings: Extent,
    pub offsets: PackedEntry,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexEntry {
    pub column: usize,
    pub file: FileEntry,
    pub min_key: i64,
    pub max_key: i64,
    pub distinct_keys: u32,
    /// The most rows that one of its keys has, in this segment and in those that the table had
    /// before it.
    pub max_fan_out: u32,
    /// The other key columns in which no two rows with the same key are equal.
    pub unique_with: Vec<usize>,
    /// The numbers of the rows with a key, by key and then by `rowid`. It is absent if that is the
    /// segment's load order.
    pub rows: Option<PackedEntry>,
    /// The position in `rows` at which each distinct key starts, and then the end. It is absent if
    /// keys are unique.
    pub starts: Option<PackedEntry>,
    pub directory: DirectoryEntry<PackedEntry>,
}

/// Finds a key's rank among the distinct keys.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DirectoryEntry<Words> {
    /// Every key of the range is present.
    Dense,
    /// Each 32 keys of the range have a word. Its high half is the rank of the first key, and its
    /// low half has a bit for each key.
    Bitmap(Words),
    /// The distinct keys, and the rank at which each bucket of `1 << shift` keys starts. The keys
    /// are searched in place, and so have the default packing.
    Sorted { keys: Words, buckets: Words, shift: u32 },
}

/// The keys that one word of a bitmap directory covers.
pub(crate) const KEYS_PER_BITMAP_WORD: u64 = 32;

impl PackedEntry {
    /// By default the step is 1, and lanes have the fewest of 1, 2, 4 or 8 bytes that reach `max`.
    pub fn packing(&self) -> Packing {
        self.packing.unwrap_or_else(|| {
            let width = lane_width(self.max.abs_diff(self.min)).next_power_of_two();
            Packing { len: self.extent.bytes / width, step: 1, layout: Layout::Flat { width } }
        })
    }
}

impl Cuts {
    #[inline]
    pub fn run_of(self, position: usize) -> usize {
        (position + self.bias as usize) >> self.shift
    }

    /// The position after the last of this run.
    #[inline]
    pub fn end_of(self, run: usize) -> usize {
        ((run + 1) << self.shift) - self.bias as usize
    }
}

impl Frame {
    const WIDTH_BITS: u32 = 4;

    /// The frame of a run whose `first` position has its lane at this byte `offset`.
    pub fn new(base: i64, width: usize, first: usize, offset: usize) -> Self {
        let origin = offset as i64 - (first * width) as i64;
        Self { base, origin_and_width: origin << Self::WIDTH_BITS | width as i64 }
    }

    #[inline]
    pub fn width(self) -> usize {
        ((self.origin_and_width & ((1 << Self::WIDTH_BITS) - 1)) as usize).min(size_of::<u64>())
    }

    /// The byte offset of a position's lane.
    #[inline]
    pub fn offset_of(self, position: usize) -> usize {
        ((self.origin_and_width >> Self::WIDTH_BITS) as usize).wrapping_add(position * self.width())
    }
}

impl ChunkEntry {
    /// A chunk with no NULLs, of which nothing is recorded.
    pub fn of(values: ValuesEntry) -> Self {
        Self { nulls: None, values, body: None, limits: None, records: None, is_sorted: false }
    }
}

impl SegmentEntry {
    pub fn deleted_rows(&self) -> u32 {
        self.deletions.iter().map(|list| list.rows.packing().len as u32).sum()
    }

    /// The files of its indexes, then those of its deletions, and then that of its columns.
    pub fn files(&self) -> impl Iterator<Item = &FileEntry> {
        let indexes = self.indexes.iter().map(|index| &index.file);
        indexes.chain(self.deletions.iter().map(|list| &list.file)).chain([&self.file])
    }
}

impl TableEntry {
    /// The table's schema, in which a column is nullable if it holds a NULL.
    pub fn schema(&self, directory: &Path) -> Result<SchemaRef> {
        let fields = self.columns.iter().enumerate().map(|(position, column)| {
            let has_nulls = self.segments.iter().any(|segment| {
                segment.chunks.get(position).is_some_and(|chunk| chunk.nulls.is_some())
            });
            // Format 1 kept the zone that a timestamp came with.
            let written = column.data_type.parse()?;
            Ok(Field::new(&column.name, stored_type(&written).unwrap_or(written), has_nulls))
        });
        let fields = fields.collect::<Result<Vec<_>, ArrowError>>();
        Ok(Arc::new(Schema::new(
            fields.map_err(|error| Error::damaged(&directory.join(FILE_NAME), error))?,
        )))
    }

    pub fn key_columns(&self) -> Vec<usize> {
        let mut keys: Vec<_> = self
            .declared_keys
            .iter()
            .chain(self.named_indexes.values().flatten())
            .copied()
            .collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}

impl TypeEntry {
    pub fn of(stored: &DataType) -> Self {
        let of = |field: &Field| Self::of(field.data_type());
        match stored {
            DataType::List(item) => Self::List(of(item).into()),
            DataType::Struct(fields) => Self::Struct(
                fields
                    .iter()
                    .map(|field| ColumnEntry { name: field.name().clone(), data_type: of(field) })
                    .collect(),
            ),
            DataType::Map(entry, _) if let DataType::Struct(sides) = entry.data_type() => {
                Self::Map(of(&sides[0]).into(), of(&sides[1]).into())
            }
            flat => Self::Flat(flat.to_string()),
        }
    }

    fn parse(&self) -> Result<DataType, ArrowError> {
        Ok(match self {
            Self::Flat(text) => text.parse()?,
            Self::List(item) => DataType::new_list(item.parse()?, true),
            Self::Struct(members) => {
                let fields = members
                    .iter()
                    .map(|member| Ok(Field::new(&member.name, member.data_type.parse()?, true)));
                DataType::Struct(fields.collect::<Result<_, ArrowError>>()?)
            }
            Self::Map(key, value) => map_type(key.parse()?, value.parse()?),
        })
    }
}

impl Manifest {
    /// The stored bytes of the current manifest; `None` before the first commit.
    pub fn read_bytes(directory: &Path) -> Result<Option<Vec<u8>>> {
        let path = directory.join(FILE_NAME);
        let read = || match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => bytes.map(Some).at(&path),
        };
        match read()? {
            // Data files are only ever made beside a manifest, so read again in case a first writer
            // has just made both. Data files without a manifest are all that is left of a database,
            // and must not pass for garbage.
            None if !file_names(directory, is_data_file_name)?.is_empty() => read()?
                .ok_or_else(|| Error::damaged(directory, "it has data files but no manifest"))
                .map(Some),
            bytes => Ok(bytes),
        }
    }

    /// Checks and parses the stored bytes. An older format is migrated in memory, so that reading
    /// it needs no write.
    pub fn parse(directory: &Path, bytes: Option<&[u8]>) -> Result<Self> {
        let Some(bytes) = bytes else { return Ok(Self::default()) };
        let path = directory.join(FILE_NAME);
        let text = std::str::from_utf8(bytes).map_err(|error| Error::damaged(&path, error))?;
        let (header, body) = text.split_once('\n').unwrap_or_default();
        let version = header.strip_prefix("dbo ").and_then(|rest| rest.split(' ').next());
        let version = version.and_then(|version| version.parse().ok()).unwrap_or(FORMAT_VERSION);
        if version > FORMAT_VERSION {
            return Err(Error::NewerFormat { path, found: version });
        } else if header != header_for(version.max(1), body) {
            return Err(Error::damaged(&path, "it fails its checksum"));
        }
        let mut manifest: Self =
            serde_json::from_str(body).map_err(|error| Error::damaged(&path, error))?;
        if version == 1 {
            for (name, view) in &mut manifest.views {
                *view = view_statement(name, view);
            }
        }
        Ok(manifest)
    }

    /// Replaces the stored manifest, atomically and durably.
    pub fn write(&self, directory: &Path) -> Result<()> {
        let draft = directory.join(DRAFT_FILE_NAME);
        let body = serde_json::to_string(self).map_err(Into::into).at(&draft)?;
        let mut file = File::create(&draft).at(&draft)?;
        file.write_all(format!("{}\n{body}", header_for(FORMAT_VERSION, &body)).as_bytes())
            .at(&draft)?;
        file.sync_all().at(&draft)?;
        // The names of new data files must be durable before a manifest that refers to them.
        sync_directory(directory)?;
        fs::rename(&draft, directory.join(FILE_NAME)).at(&draft)?;
        sync_directory(directory)
    }

    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        let segments = self.tables.values().flat_map(|table| &table.segments);
        segments.flat_map(SegmentEntry::files).map(|file| file.name.as_str())
    }
}

fn header_for(version: u32, body: &str) -> String {
    format!("dbo {version} {:08x}", crc32fast::hash(body.as_bytes()))
}

/// The fewest bytes that hold a lane of up to `max_lane`.
pub(crate) fn lane_width(max_lane: u64) -> usize {
    (u64::BITS - max_lane.leading_zeros()).div_ceil(8) as usize
}
