//! CSV or JSON Lines without an end, a record at a time. Nothing is read ahead, so nothing is guessed
//! from later lines.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};

use csv_core::{ReadFieldResult, ReaderBuilder};
use serde_json::value::RawValue;

use super::columns::usable_names;
use super::source::{decoded, decompressed};
use super::text::{Cell, Notation};
use super::{FileOptions, Format};
use crate::error::{Error, Result};

const MAX_RECORD_BYTES: usize = 64 << 20;
const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Stream {
    name: String,
    text: BufReader<Box<dyn Read + Send>>,
    options: FileOptions,
    notation: Notation,
    wanted: Vec<String>,
    /// For CSV: its parser, the names of all its columns, and the positions of the wanted ones.
    csv: Option<(csv_core::Reader, Vec<String>, Vec<usize>)>,
    /// The last line, with how many have been read and whether it ended in a carriage return.
    line: String,
    lines: u64,
    ended_in_return: bool,
    /// The line at which the last record starts, and its fields: for JSON, just the wanted ones.
    start: u64,
    fields: Vec<String>,
}

fn is_named(name: &str, wanted: &str) -> bool {
    name == wanted || name.trim().to_lowercase() == wanted.to_lowercase()
}

impl Stream {
    /// For the columns with the `wanted` names.
    pub fn new(
        name: &str,
        bytes: impl Read + Send + 'static,
        wanted: Vec<String>,
        options: FileOptions,
    ) -> Result<Self> {
        let bytes =
            decompressed(bytes).map_err(|error| Error::Invalid(format!("{name}: {error}")))?;
        Ok(Self {
            name: name.into(),
            text: BufReader::new(decoded(bytes, &options)),
            notation: Notation { decimal_mark: options.decimal_mark, presumes_point: true },
            options,
            wanted,
            csv: None,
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

    /// Goes to the next record, unless the stream has ended.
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
            let is_object = self.line.trim_start().starts_with(['{', '[']);
            match (
                *self.options.format.get_or_insert(if is_object {
                    Format::Json
                } else {
                    Format::Csv
                }),
                self.csv.take(),
            ) {
                (Format::Json, _) => return self.read_object().map(|()| true),
                (Format::Csv, None) => self.read_header()?,
                (Format::Csv, Some((mut parser, names, positions))) => {
                    self.read_fields(&mut parser)?;
                    let (found, expected) = (self.fields.len(), names.len());
                    self.csv = Some((parser, names, positions));
                    // A spreadsheet saves its empty rows too.
                    if found > 1 && self.fields.iter().all(String::is_empty) {
                        continue;
                    } else if found != expected {
                        return Err(self.error(format!(
                            "it has {found} field(s), but the header has {expected}"
                        )));
                    }
                    return Ok(true);
                }
                _ => return Err(self.error("a stream must be CSV or JSON Lines")),
            }
        }
    }

    /// The text of a wanted column in the last record, and what it means.
    pub fn cell(&mut self, column: usize) -> Result<(&str, Cell<'_>)> {
        let text =
            &self.fields[self.csv.as_ref().map_or(column, |(.., positions)| positions[column])];
        match self.notation.read(text, &self.options) {
            Ok(cell) => Ok((text, cell)),
            Err(problem) => Err(self.error(problem)),
        }
    }

    /// The last record as a JSON object.
    pub fn object(&mut self) -> String {
        let Some((_, names, _)) = &self.csv else { return self.line.trim().to_owned() };
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        // Columns that nothing compares say nothing of how numbers are written.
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

    /// False at the end. A line ends with either or both of CR and LF.
    fn read_line(&mut self) -> Result<bool> {
        let mut line = std::mem::take(&mut self.line).into_bytes();
        line.clear();
        loop {
            let bytes = match self.text.fill_buf() {
                Ok([]) if line.is_empty() => return Ok(false),
                Ok(bytes) => bytes,
                Err(error) => return Err(self.error(error)),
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
        self.line = text
            .ok_or_else(|| self.error("it is not UTF-8 text; name its encoding with --encoding"))?;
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
        // Excel's line for the delimiter.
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
        let quote = self.options.quote.unwrap_or(Some(b'"'));
        let mut parser = ReaderBuilder::new()
            .delimiter(delimiter)
            .quoting(quote.is_some())
            .quote(quote.unwrap_or(b'"'))
            .escape(self.options.escape)
            .build();
        self.read_fields(&mut parser)?;
        let names = usable_names(self.fields.iter().map(|name| name.trim()));
        let position = |wanted: &String| {
            let missing = || {
                self.error(format!(
                    "there is no column {wanted}; the header has {}",
                    names.join(", ")
                ))
            };
            names.iter().position(|name| is_named(name, wanted)).ok_or_else(missing)
        };
        let positions = self.wanted.iter().map(position).collect::<Result<_>>()?;
        (self.csv, self.notation.presumes_point) =
            (Some((parser, names, positions)), delimiter != b';');
        Ok(())
    }

    /// Those of the record that begins with the last line.
    fn read_fields(&mut self, parser: &mut csv_core::Reader) -> Result<()> {
        let (mut field, mut len) = (Vec::new(), 0);
        self.fields.clear();
        loop {
            self.line.push('\n');
            let (mut rest, mut output) = (self.line.as_bytes(), vec![0; self.line.len()]);
            while !rest.is_empty() {
                let (outcome, read, written) = parser.read_field(rest, &mut output);
                rest = &rest[read..];
                field.extend(&output[..written]);
                if let ReadFieldResult::Field { record_end } = outcome {
                    self.fields.push(String::from_utf8_lossy(&field).into_owned());
                    field.clear();
                    if record_end {
                        return Ok(());
                    }
                }
            }
            len += self.line.len();
            self.check_len(len)?;
            if !self.read_line()? {
                return Err(self.error("a quote is never closed"));
            }
        }
    }

    fn read_object(&mut self) -> Result<()> {
        let members: HashMap<String, &RawValue> =
            serde_json::from_str(&self.line).map_err(|error| {
                self.error(format!("it is not one JSON object, at character {}", error.column()))
            })?;
        let field = |wanted: &String| {
            let value = members.get(wanted).or_else(|| {
                members.iter().find(|(name, _)| is_named(name, wanted)).map(|(_, value)| value)
            });
            match value.map(|value| value.get()) {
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
