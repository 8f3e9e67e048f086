//! The rows of a CSV file.
//!
//! `csv-core` splits the fields. Arrow's reader, which is built on it, fixes its types beforehand,
//! takes `02139` for a number, and knows neither decimal commas nor the line of a bad value.

use std::sync::Arc;

use csv_core::ReadRecordResult;

use super::dialect::Dialect;
use super::lines::{Chunk, Chunks, is_line_end, line_ends};
use super::source::Source;
use super::text::{Evidence, Form, Kinds, Profile, Shape, is_null};
use super::{FileOptions, Job, Jobs};
use crate::error::Result;

/// Empty fields past the last column do no harm, up to so many.
const MAX_SPARE_FIELDS: usize = 1 << 14;

struct Records {
    chunk: Chunk,
    /// All fields, without their quotes, end to end.
    text: String,
    /// 0, and then where each field ends in `text`.
    bounds: Vec<u32>,
    /// Where each record starts in the chunk.
    starts: Vec<u32>,
    width: usize,
}

impl Records {
    fn parse(chunk: Chunk, source: &Source, dialect: &Dialect) -> Result<Self> {
        let (bytes, width) = (&chunk.bytes[..], dialect.names.len());
        let (mut parser, mut text, mut ends) =
            (dialect.quoting.parser(), vec![0; bytes.len()], vec![0; width + MAX_SPARE_FIELDS]);
        let (mut bounds, mut starts, mut written) = (vec![0], Vec::new(), 0);
        let mut place = if chunk.is_first { dialect.preamble_bytes.min(bytes.len()) } else { 0 };
        while let Some(gap) = bytes[place..].iter().position(|byte| !is_line_end(byte)) {
            // With one column, a blank line is an empty cell.
            if width == 1 && (place > 0 || !chunk.is_first) {
                let blanks = line_ends(&bytes[place..place + gap]).saturating_sub(1);
                bounds.extend(std::iter::repeat_n(written as u32, blanks));
                starts.extend(std::iter::repeat_n(place as u32, blanks));
            }
            let start = place + gap;
            let (outcome, read, length, count) =
                parser.read_record(&bytes[start..], &mut text[written..], &mut ends);
            place = start + read - 1;
            if outcome == ReadRecordResult::Record && count >= width && ends[width - 1] == length {
                if dialect.is_spaced {
                    drop_first_blanks(&mut text[written..], &mut ends[..width]);
                }
                bounds.extend(ends[..width].iter().map(|&end| (written + end) as u32));
                starts.push(start as u32);
                written += ends[width - 1];
            } else if outcome != ReadRecordResult::Record
                || !text[written..][..length].trim_ascii().is_empty()
            {
                let delimiter = char::from(dialect.quoting.delimiter);
                let problem = format!(
                    "it has {count} field(s), where {width} were expected with the delimiter {delimiter:?}. Mend the line, or give --delimiter or --skip"
                );
                return Err(source.error_at(chunk.line_at(start), problem));
            }
        }
        // Spreadsheets end with the delimiters of rows that once had something in them.
        while chunk.is_last
            && width > 1
            && bounds.len() > width
            && bounds[bounds.len() - 1 - width] == written as u32
        {
            bounds.truncate(bounds.len() - width);
            starts.pop();
        }
        text.truncate(written);
        if let Err(error) = str::from_utf8(bytes) {
            let problem = "it is not UTF-8 text. Name its encoding, as in --encoding windows-1252";
            return Err(source.error_at(chunk.line_at(error.valid_up_to()), problem));
        }
        let text = String::from_utf8(text).map_err(|error| source.error(error))?;
        Ok(Self { chunk, text, bounds, starts, width })
    }

    fn column(&self, position: usize) -> impl ExactSizeIterator<Item = &str> {
        let spans = self.bounds[position.min(self.bounds.len())..].windows(2).step_by(self.width);
        spans.map(|span| &self.text[span[0] as usize..span[1] as usize])
    }

    fn line_of(&self, row: usize) -> u64 {
        self.chunk.line_at(self.starts[row] as usize)
    }
}

/// Takes a blank off the start of each field but the first.
fn drop_first_blanks(record: &mut [u8], ends: &mut [usize]) {
    let (mut start, mut kept) = (ends[0], ends[0]);
    for end in &mut ends[1..] {
        let field = start + usize::from(start < *end && record[start] == b' ')..*end;
        record.copy_within(field.clone(), kept);
        (start, kept) = (*end, kept + field.len());
        *end = kept;
    }
}

fn jobs<'a, T>(
    source: &'a Source,
    dialect: &'a Dialect,
    options: &FileOptions,
    work: impl Fn(Records) -> Result<T> + Send + Sync + 'a,
) -> Result<Jobs<'a, T>> {
    let work = Arc::new(work);
    let chunks = Chunks::new(source, Some(dialect.quoting), options)?
        .take_while(|_| !dialect.names.is_empty());
    Ok(Box::new(chunks.map(move |chunk| {
        let (chunk, work) = (chunk?, work.clone());
        Ok(Box::new(move || work(Records::parse(chunk, source, dialect)?)) as Job<T>)
    })))
}

pub(super) fn profiles<'a>(
    source: &'a Source,
    dialect: &'a Dialect,
    options: &'a FileOptions,
) -> Result<Jobs<'a, Profile>> {
    let kinds = Kinds::in_csv(dialect.quoting.delimiter, options);
    jobs(source, dialect, options, move |records| {
        let shape = |position| {
            let mut evidence = Evidence::default();
            for (row, value) in
                records.column(position).enumerate().filter(|(_, value)| !is_null(value, options))
            {
                evidence.add(value, kinds, options, || (source.name(), records.line_of(row)));
                if evidence.is_text() {
                    break;
                }
            }
            Shape::Scalar(evidence.into())
        };
        Ok(dialect.names.iter().cloned().zip((0..records.width).map(shape)).collect())
    })
}

/// Each of `wanted` is a column's position, name and form.
pub(super) fn columns<'a>(
    source: &'a Source,
    dialect: &'a Dialect,
    wanted: Vec<(usize, &'a str, &'a Form)>,
    options: &'a FileOptions,
) -> Result<Jobs<'a>> {
    jobs(source, dialect, options, move |records| {
        let columns = wanted.iter().map(|&(position, name, form)| {
            let Form::Scalar(reading) = form else {
                return Err(source.error(format!("{name} is nested in another file")));
            };
            let values = records
                .column(position)
                .map(|value| (!reading.is_null(value, options)).then_some(value));
            reading.convert(values, options).map_err(|row| {
                let value = records.column(position).nth(row).unwrap_or_default();
                reading.mismatch(name, value, source, records.line_of(row))
            })
        });
        Ok((records.starts.len(), columns.collect::<Result<_>>()?))
    })
}
