//! Finding a CSV file's delimiter, title lines and header, from its first records.

use std::path::Path;

use dbo_storage::MAX_COLUMNS;

use super::fields::Quoting;
use super::header::{is_data, is_word_above_text, title_records};
use super::notes::{RowObservations, sample_notes};
use super::sample::{MAX_FIELDS, Record, records, usual_width};
use crate::error::Result;
use crate::read::columns::usable_names;
use crate::read::lines::{FIRST_CHUNK_BYTES, is_line_end};
use crate::read::source::Source;
use crate::read::text::Kinds;
use crate::{FileOptions, Format, MAX_HEADER_LINES};

/// The delimiters that are detected.
pub const DELIMITERS: [u8; 4] = *b",;\t|";
/// The sample is as large as the first chunk, so that chunk has all of the header.
const SAMPLE_BYTES: u64 = FIRST_CHUNK_BYTES as u64;
const SNIFFED_BYTES: usize = 1 << 14;

/// The layout of one CSV file.
pub(in crate::read) struct Dialect {
    pub names: Vec<String>,
    pub(super) quoting: Quoting,
    /// The length of any titles, without their last line end.
    pub(super) title_bytes: usize,
    /// The length of the titles and the header, without their last line end.
    pub(super) preamble_bytes: usize,
    /// The number of fields in a line, which is more than the columns if lines end with a
    /// delimiter.
    pub(super) fields: usize,
    /// Whether a blank follows every delimiter, and so is no part of the field.
    pub(super) is_spaced: bool,
    /// Whether fields have quotes that they do not need, so that quotes do not tell text from NULL.
    pub(super) quotes_all: bool,
    pub(super) observations: RowObservations,
}

impl Dialect {
    pub fn sniff(source: &Source, options: &FileOptions, notes: &mut Vec<String>) -> Result<Self> {
        let mut text = source.first_text(options, SAMPLE_BYTES)?;
        let is_whole = (text.len() as u64) < SAMPLE_BYTES;
        if text
            .split(is_line_end)
            .find(|line| !line.is_empty())
            .is_some_and(|line| line.contains(&0))
        {
            return Err(source.error("it holds NUL bytes, so it is not CSV, JSON, Parquet or Arrow. If it is UTF-16 text, give --encoding utf-16le"));
        }
        let line_end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
        text.extend(is_whole.then_some(line_end));
        let skipped_lines =
            text.split_inclusive(|&byte| byte == line_end).take(options.skip.unwrap_or(0));
        let start: usize = skipped_lines.map(<[u8]>::len).sum();
        let detected = || {
            let extension = Format::extension(Path::new(&*source.name()));
            delimiter(
                &text[start..],
                extension.and_then(|own| Format::delimiter_named(&own)),
                options,
            )
        };
        let quoting = Quoting::new(options.delimiter.unwrap_or_else(detected), options);

        let all = records(quoting, &text, start);
        if all.iter().any(|record| record.fields.len() > MAX_FIELDS) {
            return Err(source.error(format!("it passes the limit of {MAX_COLUMNS} columns")));
        }
        let kinds = Kinds::in_csv(quoting.delimiter, options);
        let may_have_titles = options.skip.is_none() && options.header != Some(false);
        let titles = if may_have_titles { title_records(&all, kinds, options) } else { 0 };
        if titles > 0 {
            notes.push(format!(
                "{}: skipped {titles} title line(s). To read them, give --skip 0.",
                source.name()
            ));
        }
        let before =
            text[..start].iter().rposition(|byte| !is_line_end(byte)).map_or(0, |last| last + 1);
        let end_of = |count: usize| all[..count].last().map_or(before, |record| record.end);
        let mut dialect = Self {
            names: Vec::new(),
            quoting,
            title_bytes: end_of(titles),
            preamble_bytes: start,
            fields: 0,
            is_spaced: false,
            quotes_all: false,
            observations: RowObservations::new(source.name(), 0),
        };
        let Some((first, rest)) = all[titles..].split_first() else {
            // Without a header, a column of nothing but NULLs and empty text looks like blank lines.
            if let ([(name, _)], Some(false)) = (&options.table_types[..], options.header) {
                dialect.names = vec![name.clone()];
                dialect.fields = 1;
                dialect.preamble_bytes = before;
                dialect.observations = RowObservations::new(source.name(), 1);
            }
            let problem = format!("its first line passes the limit of {} KiB", SAMPLE_BYTES >> 10);
            return if is_whole { Ok(dialect) } else { Err(source.error(problem)) };
        };
        let used_widths = all[titles..].iter().map(Record::used_width);
        let width = used_widths.max().unwrap_or(0).clamp(1, first.fields.len());
        let names_the_table =
            first.fields[..width].iter().all(|name| options.table_type(name).is_some());
        let has_header = options.header.unwrap_or_else(|| {
            options.header_lines.is_some()
                || names_the_table
                || !is_data(first, rest, kinds, options)
        });
        if !has_header && options.header.is_none() {
            notes.push(format!(
                "{}: the first line looks like data, not a header. If it is one, give --header.",
                source.name()
            ));
        }
        dialect.names = match has_header {
            true => usable_names(first.fields[..width].iter().map(String::as_str)),
            false if (width..=first.fields.len()).contains(&options.table_types.len()) => {
                options.table_types.iter().map(|(name, _)| name.clone()).collect()
            }
            false => usable_names(std::iter::repeat_n("", width)),
        };
        let header_lines = if has_header { options.header_lines.unwrap_or(1) } else { 0 };
        if has_header && !(1..=MAX_HEADER_LINES).contains(&header_lines) {
            return Err(source.error(format!("a header takes 1 to {MAX_HEADER_LINES} lines")));
        }
        let preamble = (titles + header_lines).min(all.len());
        let header = has_header.then_some(first);
        let rows = &all[preamble..];
        notes.extend(sample_notes(source, &text, header, rows, &dialect.names, kinds, options));

        let needs_no_quotes = |field: &String| {
            field.starts_with(char::is_alphanumeric)
                && !field.bytes().any(|byte| {
                    quoting.ends_field(&byte) || byte == b'"' || DELIMITERS.contains(&byte)
                })
                && options.null.as_ref() != Some(field)
        };
        Ok(Self {
            preamble_bytes: end_of(preamble),
            fields: fields_of_a_line(first, rows).max(dialect.names.len()),
            is_spaced: first.filled() > 1
                && first.has_blank_after_delimiter
                && !all[titles..].iter().any(|record| record.has_value_after_delimiter),
            // In a file of one column, pandas quotes NULL to avoid a blank line. Writers that mean
            // empty text by `""` quote all text.
            quotes_all: match first.fields.len() {
                1 => !first.is_quoted,
                _ => first.is_quoted && first.fields.iter().any(needs_no_quotes),
            },
            observations: RowObservations::new(source.name(), dialect.names.len()),
            ..dialect
        })
    }
}

/// The number of fields in a line. It is that of the `first` record, unless the `rows` agree on
/// more or fewer delimiters at their ends.
fn fields_of_a_line(first: &Record, rows: &[Record]) -> usize {
    let own = first.fields.len();
    let filled = || rows.iter().filter(|row| row.filled() > 0);
    if filled().any(|row| row.fields.len() == own && row.used_width() == own) {
        return own;
    }
    let count = |width| filled().filter(|row| row.fields.len() == width).count();
    let widths = filled().map(|row| row.fields.len());
    widths.max_by_key(|&width| (count(width), width == own)).unwrap_or(own)
}

/// Finds the delimiter that cuts the most records into the same number of fields. Ties go to the
/// delimiter that the file is `named` after, and then to the sniffer, which weighs the values too
/// but would also take a blank or a slash.
fn delimiter(text: &[u8], named: Option<u8>, options: &FileOptions) -> u8 {
    let agreements = DELIMITERS.map(|delimiter| {
        let records = records(Quoting::new(delimiter, options), text, 0);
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
    named.into_iter().chain(sniffed).find(|delimiter| tied.contains(delimiter)).unwrap_or(tied[0])
}
