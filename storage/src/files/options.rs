//! What a user may say about files, in the place of what would be detected.

use std::path::Path;

use arrow::datatypes::DataType;
use encoding_rs::Encoding;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Csv,
    /// One object on each line.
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

    /// The format that a file's name announces, under any compression.
    pub fn of_path(path: &Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_lowercase();
        match extension.as_str() {
            "gz" | "zst" | "zstd" | "zip" => Self::of_path(path.file_stem()?.as_ref()),
            _ => Self::named(&extension),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    pub format: Option<Format>,
    pub delimiter: Option<u8>,
    /// `Some(None)` for a file in which quotes are ordinary characters.
    pub quote: Option<Option<u8>>,
    /// What stands before a quote within quotes, if it is not doubled.
    pub escape: Option<u8>,
    pub header: Option<bool>,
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
    /// The type that a column must have, whatever its values look like.
    pub(super) fn type_of(&self, name: &str) -> Option<&DataType> {
        let is_named =
            |(other, _): &&(String, DataType)| other.to_lowercase() == name.to_lowercase();
        let texts = self
            .table_types
            .iter()
            .filter(|(_, data_type)| self.keeps_table_types || data_type.is_string());
        self.types.iter().chain(texts).find(is_named).map(|(_, data_type)| data_type)
    }
}
