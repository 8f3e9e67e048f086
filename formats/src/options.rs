//! The options with which a user overrides what would be detected in a file.

use std::path::Path;

use arrow::datatypes::DataType;
use encoding_rs::Encoding;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Csv,
    /// One object on each line, or an array of objects.
    Json,
    Parquet,
    /// An IPC file or stream.
    Arrow,
}

impl Format {
    /// The format that a word such as `parquet` or `tsv` stands for.
    pub fn named(word: &str) -> Option<Self> {
        Some(match word.to_lowercase().as_str() {
            "csv" | "tsv" | "tab" | "psv" | "tbl" | "txt" => Self::Csv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "parquet" | "parq" | "pq" => Self::Parquet,
            "arrow" | "arrows" | "feather" | "ipc" => Self::Arrow,
            _ => return None,
        })
    }

    /// The delimiter that a word such as `tsv` stands for.
    pub fn delimiter_named(word: &str) -> Option<u8> {
        match word.to_lowercase().as_str() {
            "tsv" | "tab" => Some(b'\t'),
            "psv" | "tbl" => Some(b'|'),
            _ => None,
        }
    }

    /// The format that a file's name announces, under any compression.
    pub fn of_path(path: &Path) -> Option<Self> {
        Self::named(&Self::extension(path)?)
    }

    /// A file's extension under any compression, in lower case.
    pub fn extension(path: &Path) -> Option<String> {
        let extension = path.extension()?.to_str()?.to_lowercase();
        match extension.as_str() {
            "gz" | "zst" | "zstd" | "zip" => Self::extension(path.file_stem()?.as_ref()),
            _ => Some(extension),
        }
    }
}

/// A header must lie among the first records, from which a file's layout is found.
pub const MAX_HEADER_LINES: usize = 50;

#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    /// The quote character. `Some(None)` means that quotes are ordinary characters.
    pub quote: Option<Option<u8>>,
    /// The character that escapes a quote within quotes, if quotes are not doubled.
    pub escape: Option<u8>,
    pub header: Option<bool>,
    /// The number of lines in the header. The first has the names, and the others, such as units,
    /// are dropped.
    pub header_lines: Option<usize>,
    /// The number of lines before the header, or before the first row.
    pub skip: Option<usize>,
    /// Types for the columns with these names.
    pub types: Vec<(String, DataType)>,
    /// The columns of the table that the files are added to. Its text columns stay text, and files
    /// without a header take its names.
    pub table_types: Vec<(String, DataType)>,
    /// Whether all of `table_types` must be kept, as the user declared them.
    pub keeps_table_types: bool,
    /// The only text that means NULL in a column of text. In other columns, an empty cell is NULL
    /// too.
    pub null: Option<String>,
    pub encoding: Option<&'static Encoding>,
    /// The format of dates, as for `strftime`.
    pub date_format: Option<String>,
    /// The decimal mark: `.` or `,`.
    pub decimal_mark: Option<u8>,
}

impl FileOptions {
    /// The type that the user chose for a column, with `--type` or in CREATE TABLE.
    pub(super) fn declared_type(&self, name: &str) -> Option<&DataType> {
        let of_table = self.table_types.iter().filter(|_| self.keeps_table_types);
        type_named(self.types.iter().chain(of_table), name)
    }

    /// The type of a column in the table that the files are added to.
    pub(super) fn table_type(&self, name: &str) -> Option<&DataType> {
        type_named(&self.table_types, name)
    }

    /// The type that a column must have, whatever its values look like.
    pub(super) fn type_of(&self, name: &str) -> Option<&DataType> {
        // Inference from text would never arrive at these types, so the table's type is kept.
        let is_kept = |own: &&DataType| {
            own.is_string() || matches!(own, DataType::BinaryView | DataType::Interval(_))
        };
        self.declared_type(name).or_else(|| self.table_type(name).filter(is_kept))
    }
}

fn type_named<'a>(
    types: impl IntoIterator<Item = &'a (String, DataType)>,
    name: &str,
) -> Option<&'a DataType> {
    let name = name.to_lowercase();
    types.into_iter().find(|(other, _)| other.to_lowercase() == name).map(|(_, own)| own)
}
