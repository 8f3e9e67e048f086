//! Reading an endless stream of CSV or JSON, a record at a time. Nothing is read ahead, so nothing
//! is guessed from later lines.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};

use csv_core::ReadRecordResult;
use serde_json::value::RawValue;

use super::columns::usable_names;
use super::csv::{DELIMITERS, MAX_FIELDS, Opening, Quoting, Splitter};
use super::json::{self, Framing};
use super::lines::excerpt;
use super::source::{NOT_UTF8, decoded, decompressed, read_problem};
use super::text::{Cell, Notation};
use super::{FileOptions, Format};
use crate::error::{Error, Result};

const MAX_RECORD_BYTES: usize = 64 << 20;

pub struct Stream {
    name: String,
    text: BufReader<Box<dyn Read + Send>>,
    options: FileOptions,
    notation: Notation,
    wanted: Vec<String>,
    /// The header of CSV, once it has been read.
    header: Option<Header>,
    /// The last line that was read.
    line: String,
    /// The number of lines that have been read.
    lines: u64,
    /// Whether the last line ended in a carriage return, so that a line feed may still follow.
    ended_in_return: bool,
    /// The number of the line at which the last record starts.
    start: u64,
    /// The fields of the last record. For JSON, they are just the wanted ones.
    fields: Vec<String>,
}

struct Header {
    splitter: Splitter,
    /// The names of all columns, and the positions of the wanted ones.
    names: Vec<String>,
    positions: Vec<usize>,
    /// The number of fields in a line, which is more than the columns if lines end with a
    /// delimiter.
    fields: usize,
    /// Whether a blank follows every delimiter, and so is no part of the field.
    is_spaced: bool,
    /// How many more records belong to the header.
    remaining: usize,
}

fn is_named(name: &str, wanted: &str) -> bool {
    name == wanted || name.trim().to_lowercase() == wanted.to_lowercase()
}

impl Stream {
    /// Opens a stream, of which the columns with the `wanted` names will be read.
    pub fn new(
        name: &str,
        bytes: impl Read + Send + 'static,
        wanted: Vec<String>,
        options: FileOptions,
    ) -> Result<Self> {
        let text = decompressed(bytes).and_then(|bytes| decoded(bytes, &options));
        let mut text = text.map_err(|error| Error::Invalid(format!("{name}: {error}")))?;
        if options.format != Some(Format::Csv) {
            text = Box::new(Framing::new(text, &options));
        }
        Ok(Self {
            name: name.into(),
            text: BufReader::new(text),
            notation: Notation { decimal_mark: options.decimal_mark, presumes_point: true },
            options,
            wanted,
            header: None,
            line: String::new(),
            lines: 0,
            ended_in_return: false,
            start: 0,
            fields: Vec::new(),
        })
    }

    /// An error that names the line of the last record.
    pub fn error(&self, problem: impl Display) -> Error {
        Error::Invalid(format!("{}, line {}: {problem}", self.name, self.start))
    }

    /// Goes to the next record. Returns false if the stream has ended.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.start = self.lines + 1;
            if !self.read_line()? {
                return Ok(false);
            } else if self.line.trim().is_empty()
                || self.lines <= self.options.skip.unwrap_or(0) as u64
            {
                continue;
            }
            let is_object = self.line.trim_start().starts_with('{');
            let found = if is_object { Format::Json } else { Format::Csv };
            match (*self.options.format.get_or_insert(found), self.header.take()) {
                (Format::Json, _) => return self.read_object().map(|()| true),
                (Format::Csv, None) => self.read_header()?,
                (Format::Csv, Some(mut header)) => {
                    let is_row = self.read_row(&mut header)?;
                    self.header = Some(header);
                    if is_row {
                        return Ok(true);
                    }
                }
                _ => return Err(self.error("a stream must be CSV or JSON")),
            }
        }
    }

    /// Reads the record that begins with the last line. Returns false if it is part of the header,
    /// or empty.
    fn read_row(&mut self, header: &mut Header) -> Result<bool> {
        self.read_fields(&mut header.splitter, header.is_spaced)?;
        let found = self.fields.len();
        if header.is_spaced {
            let fields = self.fields.iter_mut().zip(&header.splitter.openings).skip(1);
            for (field, _) in fields
                .filter(|(field, opening)| **opening == Opening::Plain && field.starts_with(' '))
            {
                field.remove(0);
            }
        }
        if header.remaining > 0 {
            header.remaining -= 1;
            return Ok(false);
        } else if found > 1 && self.fields.iter().all(String::is_empty) {
            // A spreadsheet saves its empty rows too.
            return Ok(false);
        } else if found != header.fields {
            return Err(self.error(format!(
                "it has {found} field(s), but the header has {}: {}",
                header.fields,
                excerpt(self.line.as_bytes())
            )));
        }
        Ok(true)
    }

    /// The text of a wanted column in the last record, and what it means.
    pub fn cell(&mut self, column: usize) -> Result<(&str, Cell<'_>)> {
        let text =
            &self.fields[self.header.as_ref().map_or(column, |header| header.positions[column])];
        match self.notation.read(text, &self.options) {
            Ok(cell) => Ok((text, cell)),
            Err(problem) => Err(self.error(problem)),
        }
    }

    /// The last record as a JSON object.
    pub fn object(&mut self) -> String {
        let Some(Header { names, .. }) = &self.header else {
            return json::with_nonfinite_quoted(self.line.trim());
        };
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        // A copy of the notation is used, so that columns which are only passed through do not
        // settle how numbers are written.
        let mut notation = Notation {
            decimal_mark: self.notation.decimal_mark.or(Some(b'.')),
            presumes_point: true,
        };
        let members = names.iter().zip(&self.fields).map(|(name, text)| {
            let value = match notation.read(text, &self.options) {
                Ok(Cell::Null) if text.is_empty() || self.options.null.is_some() => "null".into(),
                Ok(Cell::Number(number)) if serde_json::from_str::<&RawValue>(&number).is_ok() => {
                    number.into_owned()
                }
                _ => quoted(text),
            };
            [&quoted(name), ":", &value].concat()
        });
        ["{", &members.collect::<Vec<_>>().join(","), "}"].concat()
    }

    /// Reads a line, which ends with either or both of CR and LF. Returns false at the end of the
    /// stream.
    fn read_line(&mut self) -> Result<bool> {
        let mut line = std::mem::take(&mut self.line).into_bytes();
        line.clear();
        loop {
            let bytes = match self.text.fill_buf() {
                Ok([]) if line.is_empty() => return Ok(false),
                Ok(bytes) => bytes,
                Err(error) => return Err(self.error(read_problem(&error))),
            };
            let start =
                usize::from(std::mem::take(&mut self.ended_in_return) && bytes.starts_with(b"\n"));
            let end = memchr::memchr2(b'\r', b'\n', &bytes[start..]).map(|end| start + end);
            line.extend(&bytes[start..end.unwrap_or(bytes.len())]);
            self.ended_in_return = end.is_some_and(|end| bytes[end] == b'\r');
            let used = end.map_or(bytes.len(), |end| end + 1);
            self.text.consume(used);
            self.check_len(line.len())?;
            if end.is_some() || used == 0 {
                break;
            }
        }
        self.lines += 1;
        let text = String::from_utf8(line).ok().filter(|text| !text.contains('\0'));
        self.line = text.ok_or_else(|| self.error(NOT_UTF8))?;
        Ok(true)
    }

    fn check_len(&self, bytes: usize) -> Result<()> {
        match bytes > MAX_RECORD_BYTES {
            true => Err(self
                .error(format!("the record passes the limit of {} MiB", MAX_RECORD_BYTES >> 20))),
            false => Ok(()),
        }
    }

    fn read_header(&mut self) -> Result<()> {
        // Excel names the delimiter in a first line such as `sep=;`.
        if let Some(&[delimiter]) = self.line.strip_prefix("sep=").map(str::as_bytes) {
            self.options.delimiter.get_or_insert(delimiter);
            return Ok(());
        }
        let unquoted = || self.line.split('"').step_by(2).flat_map(str::bytes);
        let commonest = DELIMITERS
            .into_iter()
            .rev()
            .max_by_key(|&own| unquoted().filter(|&byte| byte == own).count());
        let delimiter = self.options.delimiter.or(commonest).unwrap_or(b',');
        let mut splitter = Splitter::new(Quoting::new(delimiter, &self.options));
        self.read_fields(&mut splitter, false)?;
        let named = self.fields.iter().rposition(|name| !name.trim().is_empty());
        let names = &self.fields[..named.map_or(1, |last| last + 1)];
        let is_spaced =
            names.len() > 1
                && names.iter().zip(&splitter.openings).skip(1).all(|(name, &opening)| {
                    name.starts_with(' ') || opening == Opening::PaddedQuote
                });
        let names = usable_names(names.iter().map(|name| name.trim()));
        let position = |wanted: &String| {
            let missing = || {
                self.error(format!(
                    "there is no column {wanted}; the header has {}. If that is a title, give --skip {}",
                    names.join(", "),
 self.lines
                ))
            };
            names.iter().position(|name| is_named(name, wanted)).ok_or_else(missing)
        };
        let positions = self.wanted.iter().map(position).collect::<Result<_>>()?;
        let remaining = self.options.header_lines.unwrap_or(1).saturating_sub(1);
        let fields = self.fields.len();
        self.header = Some(Header { splitter, names, positions, fields, is_spaced, remaining });
        self.notation.presumes_point = delimiter != b';';
        Ok(())
    }

    /// Reads the fields of the record that begins with the last line.
    fn read_fields(&mut self, splitter: &mut Splitter, is_spaced: bool) -> Result<()> {
        let mut record = [&self.line, "\n"].concat();
        loop {
            let mut output = vec![0; record.len()];
            let mut ends = vec![0; record.len().min(MAX_FIELDS)];
            match splitter.split(record.as_bytes(), &mut output, &mut ends) {
                // An open quote after a blank is worth waiting for only if blanks before fields are
                // the rule.
                _ if is_spaced && splitter.may_continue(record.as_bytes()) => {
                    self.extend_to_quote(&mut record)?
                }
                (ReadRecordResult::Record, .., count) => {
                    let spans = [0].iter().chain(&ends).zip(&ends[..count]);
                    let fields =
                        spans.map(|(&from, &to)| String::from_utf8_lossy(&output[from..to]));
                    self.fields = fields.map(String::from).collect();
                    return Ok(());
                }
                (ReadRecordResult::OutputEndsFull, ..) => {
                    return Err(self.error(format!("it passes the limit of {MAX_FIELDS} fields")));
                }
                _ => self.extend_to_quote(&mut record)?,
            }
        }
    }

    /// Adds lines to a `record` that ends within quotes, up to one that could close them.
    fn extend_to_quote(&mut self, record: &mut String) -> Result<()> {
        let quote = self.options.quote.flatten().unwrap_or(b'"');
        while self.read_line()? {
            record.extend([&self.line, "\n"]);
            self.check_len(record.len())?;
            if self.line.as_bytes().contains(&quote) {
                return Ok(());
            }
        }
        Err(self.error("a quote is never closed"))
    }

    fn read_object(&mut self) -> Result<()> {
        let members = json::members(&self.line).map_err(|error| {
            let character = error.column();
            let line = excerpt(self.line.as_bytes());
            self.error(format!("it is not one JSON object, at character {character} of {line}"))
        })?;
        let field = |wanted: &String| {
            let exact = members.iter().rfind(|(name, _)| name == wanted);
            let member = exact.or_else(|| members.iter().find(|(name, _)| is_named(name, wanted)));
            match member.map(|&(_, value)| value) {
                // Later records may leave out what is NULL, but the first must show that the name is right.
                None if self.fields.is_empty() => {
                    Err(self.error(format!("the first object has no member {wanted}")))
                }
                None | Some("null") => Ok(String::new()),
                Some(value) if value.starts_with(['{', '[']) => {
                    Err(self.error(format!("{wanted} is no single value")))
                }
                Some(value) => Ok(serde_json::from_str(value).unwrap_or_else(|_| value.to_owned())),
            }
        };
        self.fields = self.wanted.iter().map(field).collect::<Result<_>>()?;
        self.notation.decimal_mark.get_or_insert(b'.');
        Ok(())
    }
}
