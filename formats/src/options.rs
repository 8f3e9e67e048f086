//! What a user may say about files, in the place of what would be detected.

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
    /// `Some(None)` for a file in which quotes are ordinary characters.
    pub quote: Option<Option<u8>>,
    /// What stands before a quote within quotes, if it is not doubled.
    pub escape: Option<u8>,
    pub header: Option<bool>,
    /// The lines that the header takes. The first has the names, and the others, such as units, are dropped.
    pub header_lines: Option<usize>,
    /// The lines before the header, or before the first row.
    pub skip: Option<usize>,
    /// Types for the columns with these names.
    pub types: Vec<(String, DataType)>,
    /// The types of a table that the files are added to. Its text stays text, and it has the names of
    /// files without a header.
    pub table_types: Vec<(String, DataType)>,
    /// Whether all of `table_types` must be kept, as the user declared them.
    pub keeps_table_types: bool,
    /// The only text that means NULL in a column of text. In others, an empty cell does too.
    pub null: Option<String>,
    pub encoding: Option<&'static Encoding>,
    /// As for `strftime`.
    pub date_format: Option<String>,
    /// `.` or `,`.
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
        // Text could not tell these types by itself.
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
