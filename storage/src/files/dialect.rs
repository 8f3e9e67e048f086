//! Finding a CSV file's delimiter, title lines and header, from its first records.

use std::cmp::Reverse;
use std::io::Read;

use csv_core::ReadRecordResult;

use super::FileOptions;
use super::columns::usable_names;
use super::lines::{FIRST_CHUNK_BYTES, Quoting, is_line_end};
use super::source::Source;
use super::text::{Evidence, Kinds};
use crate::MAX_COLUMNS;
use crate::error::Result;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The first chunk then has all of the header.
const SAMPLE_BYTES: u64 = FIRST_CHUNK_BYTES as u64;
const SAMPLE_RECORDS: usize = 100;
/// A spreadsheet may end its lines with many empty fields, which are no columns.
const MAX_FIELDS: usize = 4 * MAX_COLUMNS;
const SNIFFED_BYTES: usize = 1 << 14;
/// Columns are often named after years that follow one another.
const YEARS: std::ops::Range<u16> = 1900..2100;
const MAX_TITLE_RECORDS: usize = 20;

pub(super) struct Dialect {
    pub quoting: Quoting,
    /// The bytes of any titles and the header, without the last line end.
    pub preamble_bytes: usize,
    /// Whether a blank follows every delimiter, and so is no part of the field.
    pub is_spaced: bool,
    pub names: Vec<String>,
    pub notes: Vec<String>,
}

struct Record {
    fields: Vec<String>,
    is_spaced: bool,
    /// Where it ends in the text, before its line end.
    end: usize,
}

impl Record {
    fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.is_empty()).count()
    }
}

impl Quoting {
    pub fn parser(self) -> csv_core::Reader {
        let mut builder = csv_core::ReaderBuilder::new();
        builder.delimiter(self.delimiter).escape(self.escape).quoting(self.quote.is_some());
        builder.quote(self.quote.unwrap_or(b'"')).build()
    }

    /// The first records of `text` from `start` on. Blank ones do not count.
    fn records(self, text: &[u8], mut start: usize) -> Vec<Record> {
        let (mut parser, mut records) = (self.parser(), Vec::new());
        let (mut values, mut ends) = (vec![0; text.len()], vec![0; text.len().min(MAX_FIELDS) + 1]);
        while records.len() < SAMPLE_RECORDS && start < text.len() {
            let (outcome, read, _, count) =
                parser.read_record(&text[start..], &mut values, &mut ends);
            if !matches!(outcome, ReadRecordResult::Record | ReadRecordResult::OutputEndsFull) {
                break;
            }
            start += read;
            let spans = [0].iter().chain(&ends).zip(&ends[..count]);
            let fields: Vec<_> = spans
                .map(|(&from, &to)| String::from_utf8_lossy(&values[from..to]).trim().to_owned())
                .collect();
            let is_spaced = count > 1
                && ends[..count].windows(2).all(|span| {
                    values[span[0]..span[1]].first().is_none_or(|&first| first == b' ')
                });
            records.extend((fields != [""]).then_some(Record {
                fields,
                is_spaced,
                end: start - 1,
            }));
            if outcome == ReadRecordResult::OutputEndsFull {
                break;
            }
        }
        records
    }
}

impl Dialect {
    pub fn sniff(source: &Source, options: &FileOptions) -> Result<Self> {
        let mut text = Vec::new();
        source
            .text(options)?
            .take(SAMPLE_BYTES)
            .read_to_end(&mut text)
            .map_err(|error| source.error(error))?;
        if text.contains(&0) {
            return Err(source.error("it holds NUL bytes, so it is not CSV, JSON Lines, Parquet or Arrow. If it is UTF-16 text, give --encoding utf-16le"));
        } else if (text.len() as u64) < SAMPLE_BYTES {
            text.push(b'\n');
        }
        let skipped_lines =
            text.split_inclusive(|&byte| byte == b'\n').take(options.skip.unwrap_or(0));
        let start: usize = skipped_lines.map(<[u8]>::len).sum();
        let quoting = |delimiter| Quoting {
            delimiter,
            quote: options.quote.unwrap_or(Some(b'"')),
            escape: options.escape,
        };
        let quoting = quoting(
            options.delimiter.unwrap_or_else(|| delimiter(&text[start..], quoting, options)),
        );

        let (all, mut notes) = (quoting.records(&text, start), Vec::new());
        if all.iter().any(|record| record.fields.len() > MAX_FIELDS) {
            return Err(source.error(format!("it passes the limit of {MAX_COLUMNS} columns")));
        }
        let kinds = Kinds::in_csv(quoting.delimiter, options);
        let titles = if options.skip.is_some() { 0 } else { title_records(&all, kinds, options) };
        if titles > 0 {
            notes.push(format!(
                "{}: skipped {titles} title line(s). To read them, give --skip 0.",
                source.name()
            ));
        }
        let Some((first, rest)) = all[titles..].split_first() else {
            if text.len() as u64 == SAMPLE_BYTES {
                return Err(source.error(format!(
                    "its first line passes the limit of {} KiB",
                    SAMPLE_BYTES >> 10
                )));
            }
            return Ok(Self {
                quoting,
                preamble_bytes: start,
                is_spaced: false,
                names: Vec::new(),
                notes,
            });
        };
        let is_filled = |column: &usize| {
            all[titles..]
                .iter()
                .any(|record| record.fields.get(*column).is_some_and(|field| !field.is_empty()))
        };
        let width = (0..first.fields.len()).rfind(is_filled).map_or(1, |last| last + 1);
        let has_header = options.header.unwrap_or_else(|| !is_data(first, rest, kinds, options));
        if !has_header && options.header.is_none() {
            notes.push(format!(
                "{}: the first line looks like data, not a header. If it is one, give --header.",
                source.name()
            ));
        }
        let names = match has_header {
            true => usable_names(first.fields[..width].iter().map(String::as_str)),
            false if (width..=first.fields.len()).contains(&options.table_types.len()) => {
                options.table_types.iter().map(|(name, _)| name.clone()).collect()
            }
            false => usable_names(std::iter::repeat_n("", width)),
        };
        let preamble = all[..titles + usize::from(has_header)].last();
        let before =
            text[..start].iter().rposition(|byte| !is_line_end(byte)).map_or(0, |last| last + 1);
        Ok(Self {
            quoting,
            preamble_bytes: preamble.map_or(before, |record| record.end),
            is_spaced: first.filled() > 1 && all[titles..].iter().all(|record| record.is_spaced),
            names,
            notes,
        })
    }
}

/// The number of fields that most records have, the earliest among equals, and how many have it.
fn usual_width(records: &[Record]) -> (usize, usize) {
    let count = |width| records.iter().filter(|record| record.fields.len() == width).count();
    let widths = records.iter().map(|record| record.fields.len());
    widths
        .map(|width| (width, count(width)))
        .min_by_key(|&(width, count)| (Reverse(count), width == 1))
        .unwrap_or((1, 0))
}

/// The one that cuts the most records into the same number of fields. The sniffer weighs the values
/// too, but would also take a blank or a slash, so it only breaks ties.
fn delimiter(text: &[u8], quoting: impl Fn(u8) -> Quoting, options: &FileOptions) -> u8 {
    let agreements = DELIMITERS.map(|delimiter| {
        let records = quoting(delimiter).records(text, 0);
        let (width, count) = usual_width(&records);
        // One stray delimiter does not make a second column.
        let is_in_header = records.first().is_some_and(|first| first.fields.len() > 1);
        if width > 1
            && (count > 1
                && !is_word_above_text(&records, Kinds::in_csv(delimiter, options), options)
                || is_in_header)
        {
            count
        } else {
            0
        }
    });
    let best = agreements.into_iter().max().unwrap_or(0);
    let tied: Vec<u8> = DELIMITERS
        .into_iter()
        .zip(agreements)
        .filter(|&(_, count)| count == best)
        .map(|(delimiter, _)| delimiter)
        .collect();
    let sniff =
        || csv_nose::Sniffer::new().sniff_bytes(&text[..text.len().min(SNIFFED_BYTES)]).ok();
    let sniffed =
        (best > 0 && tied.len() > 1).then(sniff).flatten().map(|found| found.dialect.delimiter);
    sniffed.filter(|delimiter| tied.contains(delimiter)).unwrap_or(tied[0])
}

/// Records above the header that have too few fields, or one value and then padding.
fn title_records(records: &[Record], kinds: Kinds, options: &FileOptions) -> usize {
    let (width, _) = usual_width(records);
    let is_title = |record: &&Record| {
        let is_padded = record.filled() <= usize::from(!record.fields[0].is_empty());
        width > 1 && (is_padded || record.fields.len() + 1 < width)
    };
    let titles = records.iter().take(MAX_TITLE_RECORDS).take_while(is_title).count();
    let is_name = |field: &String| !Evidence::of([field.as_str()], kinds, options).is_typed();
    let is_header =
        |record: &Record| match records[..titles].iter().all(|title| title.fields.len() < width) {
            true => {
                is_name(&record.fields[0])
                    && !is_data(record, &records[titles + 1..], kinds, options)
            }
            false => record.fields.iter().all(is_name),
        };
    if records.get(titles).is_some_and(is_header) && !is_word_above_text(records, kinds, options) {
        titles
    } else {
        0
    }
}

/// One word above nothing but text is as likely the name of the only column as a title.
fn is_word_above_text(records: &[Record], kinds: Kinds, options: &FileOptions) -> bool {
    let [first, second, rest @ ..] = records else { return false };
    let is_typed = |column| {
        Evidence::of(
            rest.iter().filter_map(|record: &Record| record.fields.get(column)).map(String::as_str),
            kinds,
            options,
        )
        .is_typed()
    };
    matches!(&first.fields[..], [word] if !word.contains([' ', '=']))
        && second.fields.len() > 1
        && !(0..second.fields.len()).any(is_typed)
}

/// Whether some columns have a type other than text, and the first record keeps to all of those.
fn is_data(first: &Record, rest: &[Record], kinds: Kinds, options: &FileOptions) -> bool {
    let years: Vec<u16> = first
        .fields
        .iter()
        .filter_map(|field| field.parse().ok())
        .filter(|year| YEARS.contains(year))
        .collect();
    if years.len() > 1
        && years.is_sorted_by(|a, b| a + 1 == *b)
        && rest.first().is_some_and(|next| {
            !next.fields.iter().any(|field| field.parse().is_ok_and(|year| YEARS.contains(&year)))
        })
    {
        return false;
    }
    let mut is_any_typed = false;
    for (column, field) in first.fields.iter().enumerate() {
        let below =
            || rest.iter().filter_map(|record| record.fields.get(column)).map(String::as_str);
        if rest.is_empty() {
            is_any_typed |= Evidence::of([field.as_str()], kinds, options).is_typed();
        } else if Evidence::of(below(), kinds, options).is_typed() {
            if !Evidence::of(below().chain([field.as_str()]), kinds, options).is_typed() {
                return false;
            }
            is_any_typed |= Evidence::of([field.as_str()], kinds, options).is_typed();
        }
    }
    is_any_typed
}
