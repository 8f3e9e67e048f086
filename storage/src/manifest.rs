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
    /// There is one chunk for each column, and then one for `rowid`.
    pub chunks: Vec<ChunkEntry>,
    /// The ranges of the segment's measures. A segment that was written in format 1 has none.
    #[serde(default)]
    pub measures: Vec<MeasureEntry>,
    pub indexes: Vec<IndexEntry>,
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

/// Words stored as offsets from `min`, in the fewest of 1, 2, 4 or 8 bytes that reach `max`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct PackedEntry {
    pub min: i64,
    pub max: i64,
    pub extent: Extent,
}

/// One column of one segment.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChunkEntry {
    /// A word for each row, which is 1 for NULL. It is absent if no row is NULL.
    pub nulls: Option<PackedEntry>,
    pub values: ValuesEntry,
    /// A summary of the rows outside the head. It is present if the column has words, and the
    /// segment has both a head and other rows.
    pub body: Option<BodyEntry>,
    /// Two doubles between which all values lie. Only format 1 has them, instead of a measure, for
    /// decimals too wide for words.
    pub limits: Option<(f64, f64)>,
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
    /// The numbers of the rows with a key, by key and then by `rowid`.
    pub rows: PackedEntry,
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
    /// The distinct keys, and the rank at which each bucket of `1 << shift` keys starts.
    Sorted { keys: Words, buckets: Words, shift: u32 },
}

/// The keys that one word of a bitmap directory covers.
pub(crate) const KEYS_PER_BITMAP_WORD: u64 = 32;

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

impl BodyEntry {
    pub fn merge(&mut self, other: Self) {
        self.range = widest(self.range.into_iter().chain(other.range));
        self.has_nulls |= other.has_nulls;
        self.present.resize(other.present.len(), 0);
        self.present.iter_mut().zip(other.present).for_each(|(own, more)| *own |= more);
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
        segments.flat_map(|segment| {
            let indexes = segment.indexes.iter().map(|index| &index.file);
            indexes.chain([&segment.file]).map(|file| file.name.as_str())
        })
    }
}

fn header_for(version: u32, body: &str) -> String {
    format!("dbo {version} {:08x}", crc32fast::hash(body.as_bytes()))
}

/// The number of bytes that each word takes when it is packed in this range.
pub(crate) fn packed_width(min: i64, max: i64) -> usize {
    let bits = u64::BITS - max.abs_diff(min).leading_zeros();
    bits.div_ceil(8).next_power_of_two() as usize
}
