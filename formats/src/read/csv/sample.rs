//! The first records of a CSV file, from which its layout is found.

use std::cmp::Reverse;

use csv_core::ReadRecordResult;
use dbo_storage::MAX_COLUMNS;

use super::fields::{Opening, Quoting, Splitter};
use crate::read::lines::{is_line_end, line_ends};

const SAMPLE_RECORDS: usize = 100;
/// A spreadsheet may end its lines with many empty fields, which are no columns.
pub(in crate::read) const MAX_FIELDS: usize = 4 * MAX_COLUMNS;

pub(super) struct Record {
    /// The fields, without blanks around them.
    pub fields: Vec<String>,
    /// Whether some delimiter is followed by a blank.
    pub has_blank_after_delimiter: bool,
    /// Whether some delimiter is followed at once by a value with no quotes.
    pub has_value_after_delimiter: bool,
    /// Whether every field has quotes.
    pub is_quoted: bool,
    /// The offsets in the text of the record's start, and of its line end.
    pub start: usize,
    pub end: usize,
}

impl Record {
    /// The number of fields that are not empty.
    pub fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.is_empty()).count()
    }

    /// The number of fields, without the empty ones at the end.
    pub fn used_width(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether the record starts with `#`. A lone `#` is more likely the name of a column.
    pub fn is_comment(&self) -> bool {
        self.fields[0].starts_with('#') && self.fields[0].len() > 1
    }

    /// The number of its first line in `text`.
    pub fn line(&self, text: &[u8]) -> usize {
        1 + line_ends(&text[..self.start])
    }
}

/// The first records of `text` from `offset` on, without blank ones.
pub(super) fn records(quoting: Quoting, text: &[u8], mut offset: usize) -> Vec<Record> {
    let mut splitter = Splitter::new(quoting);
    let mut records = Vec::new();
    let mut values = vec![0; text.len()];
    let mut ends = vec![0; text.len().min(MAX_FIELDS) + 1];
    while records.len() < SAMPLE_RECORDS
        && let Some(gap) = text[offset..].iter().position(|byte| !is_line_end(byte))
    {
        let start = offset + gap;
        let (outcome, read, _, count) = splitter.split(&text[start..], &mut values, &mut ends);
        if outcome == ReadRecordResult::InputEmpty {
            break;
        }
        offset = start + read;
        let spans = [0].iter().chain(&ends).zip(&ends[..count]);
        let fields: Vec<_> = spans.map(|(&from, &to)| &values[from..to]).collect();
        let mut record = Record {
            fields: fields
                .iter()
                .map(|field| String::from_utf8_lossy(field).trim().into())
                .collect(),
            has_blank_after_delimiter: false,
            has_value_after_delimiter: false,
            is_quoted: !splitter.openings.contains(&Opening::Plain),
            start,
            end: offset - 1,
        };
        for (field, opening) in fields.iter().zip(&splitter.openings).skip(1) {
            match (opening, field) {
                (Opening::PaddedQuote, _) | (Opening::Plain, [b' ', ..]) => {
                    record.has_blank_after_delimiter = true
                }
                (Opening::Plain, [_, ..]) => record.has_value_after_delimiter = true,
                _ => {}
            }
        }
        records.extend((record.fields != [""]).then_some(record));
        if outcome == ReadRecordResult::OutputEndsFull {
            break;
        }
    }
    records
}

/// The values in one column of the records that have it.
pub(super) fn column(records: &[Record], position: usize) -> impl Iterator<Item = &str> {
    records.iter().filter_map(move |record| record.fields.get(position)).map(String::as_str)
}

/// The number of fields that most records have, the earliest among equals, and how many have it.
pub(super) fn usual_width(records: &[Record]) -> (usize, usize) {
    let count = |width| records.iter().filter(|record| record.fields.len() == width).count();
    let widths = records.iter().map(|record| record.fields.len());
    widths
        .map(|width| (width, count(width)))
        .min_by_key(|&(width, count)| (Reverse(count), width == 1))
        .unwrap_or((1, 0))
}
