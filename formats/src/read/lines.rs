//! Cutting text into chunks of whole records, so that threads can parse them independently.

use std::io::Read;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2, memrchr2};

use super::csv::{MAX_PADDED_QUOTE_BYTES, Quoting};
use super::source::{Source, read_problem};
use crate::error::Result;

/// A chunk is walked once for each column, and so must stay in the cache.
const CHUNK_BYTES: usize = 1 << 18;
/// The first chunk is larger, because types are guessed from it.
pub(super) const FIRST_CHUNK_BYTES: usize = 1 << 20;
const MAX_RECORD_BYTES: usize = 64 << 20;

/// The longest start of a line that a message quotes.
const MAX_QUOTED_CHARACTERS: usize = 40;

#[derive(Clone, Copy)]
pub(super) enum Syntax {
    /// A line end within quotes ends no record. Quotes mean nothing in the first `title_bytes`.
    Csv { quoting: Quoting, title_bytes: usize },
    /// A carriage return ends a record, but only a line feed ends a line.
    Json,
}

/// Some whole records. A chunk ends with one line end. Unless it is the first, it also starts with
/// the line end of the record before it.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub is_first: bool,
    pub is_last: bool,
    /// Whether its last line end was added, as the file has none.
    pub is_unended: bool,
    first_line: u64,
    syntax: Syntax,
}

impl Chunk {
    fn new(bytes: Vec<u8>, first_line: u64, syntax: Syntax) -> Self {
        Self { bytes, is_first: false, is_last: false, is_unended: false, first_line, syntax }
    }

    /// The number in the file, from 1, of the line that holds the byte at `offset`.
    pub fn line_at(&self, offset: usize) -> u64 {
        let before = &self.bytes[..offset];
        self.first_line
            + match self.syntax {
                Syntax::Csv { .. } => line_ends(before),
                Syntax::Json => memchr_iter(b'\n', before).count(),
            } as u64
    }
}

/// The start of the first line of `text`, in quotes, for a message.
pub(super) fn excerpt(text: &[u8]) -> String {
    let line = text.split(is_line_end).next().unwrap_or_default();
    let line = String::from_utf8_lossy(&line[..line.len().min(4 * MAX_QUOTED_CHARACTERS + 1)]);
    let mut characters = line.chars();
    let start: String = characters.by_ref().take(MAX_QUOTED_CHARACTERS).collect();
    format!("'{start}{}'", if characters.next().is_some() { "…" } else { "" })
}

pub(super) fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Counts line feeds, or carriage returns if there is no line feed, as old Macs end lines with
/// those.
pub(super) fn line_ends(bytes: &[u8]) -> usize {
    match memchr_iter(b'\n', bytes).count() {
        0 => memchr_iter(b'\r', bytes).count(),
        count => count,
    }
}

pub(super) struct Chunks<'a> {
    source: &'a Source,
    /// The rest of the text. It is `None` after the last chunk, and after an error.
    reader: Option<Box<dyn Read + Send>>,
    next: Chunk,
}

impl<'a> Chunks<'a> {
    /// Starts to cut `text`. Even empty text has one chunk.
    pub fn new(source: &'a Source, text: Box<dyn Read + Send>, syntax: Syntax) -> Self {
        let next = Chunk { is_first: true, ..Chunk::new(Vec::new(), 1, syntax) };
        Self { source, reader: Some(text), next }
    }

    fn cut(&mut self, mut reader: Box<dyn Read + Send>) -> Result<Chunk> {
        loop {
            let wanted = self.next.bytes.len().max(if self.next.is_first {
                FIRST_CHUNK_BYTES
            } else {
                CHUNK_BYTES
            });
            self.next.bytes.reserve(wanted + 1);
            let read = reader.by_ref().take(wanted as u64).read_to_end(&mut self.next.bytes);
            let line = || self.next.line_at(self.next.bytes.len());
            let read = read.map_err(|error| self.source.error_at(line(), read_problem(&error)))?;
            let is_last = read < wanted;
            let bytes = &self.next.bytes;
            let quoted = self.quoted_spans(is_last)?;
            let gap_ends =
                [bytes.len()].into_iter().chain(quoted.iter().rev().map(|span| span.start));
            let mut gaps = quoted.iter().rev().map(|span| span.end).chain([0]).zip(gap_ends);
            let last_line_end = gaps
                .find_map(|(start, end)| Some(start + memrchr2(b'\n', b'\r', &bytes[start..end])?));
            let end = match last_line_end {
                _ if is_last => bytes.len(),
                Some(end) => self.before_bare_rows(end),
                None => 0,
            };
            let end =
                bytes[..end].iter().rposition(|byte| !is_line_end(byte)).map_or(0, |last| last + 1);
            if end > 0 || is_last {
                let first_line = self.next.line_at(end);
                let rest = Chunk::new(self.next.bytes.split_off(end), first_line, self.next.syntax);
                let mut chunk = std::mem::replace(&mut self.next, rest);
                chunk.bytes.push(b'\n');
                chunk.is_last = is_last;
                chunk.is_unended = self.next.bytes.is_empty();
                self.reader = (!is_last).then_some(reader);
                return Ok(chunk);
            } else if bytes.len() > MAX_RECORD_BYTES {
                let start = bytes.iter().position(|byte| !is_line_end(byte)).unwrap_or(0);
                let problem = format!(
                    "the record passes the limit of {} MiB, or a quote is never closed",
                    MAX_RECORD_BYTES >> 20
                );
                return Err(self.source.error_at(self.next.line_at(start), problem));
            }
        }
    }

    /// Moves the `end` of a chunk back to before any rows of bare delimiters. Such rows are dropped
    /// if they end the file, so the last chunk must have them all.
    fn before_bare_rows(&self, end: usize) -> usize {
        let bytes = &self.next.bytes;
        match self.next.syntax {
            Syntax::Csv { quoting, .. } if bytes.len() <= MAX_RECORD_BYTES => {
                let last_value = bytes[..end].iter().rposition(|byte| !quoting.ends_field(byte));
                last_value
                    .and_then(|at| Some(at + memchr2(b'\n', b'\r', &bytes[at..])?))
                    .unwrap_or(0)
            }
            _ => end,
        }
    }

    /// Finds the quoted fields of the next chunk. The parser makes a value of any bytes, so it is
    /// here that bad quotes are refused.
    fn quoted_spans(&self, is_last: bool) -> Result<Vec<Range<usize>>> {
        let bytes = &self.next.bytes[..];
        let mut spans = Vec::new();
        let Syntax::Csv { quoting: quoting @ Quoting { quote: Some(quote), .. }, title_bytes } =
            self.next.syntax
        else {
            return Ok(spans);
        };
        let mut offset = if self.next.is_first { title_bytes.min(bytes.len()) } else { 0 };
        let failure = |offset, problem| {
            let advice = "If quotes are ordinary text in this file, give --quote ''; if it writes \\\" within quotes, give --escape '\\'";
            Err(self.source.error_at(self.next.line_at(offset), format!("{problem}. {advice}")))
        };
        while let Some(start) = memchr(quote, &bytes[offset..]).map(|distance| offset + distance) {
            offset = start + 1;
            let Some(padding) = quoting.opening_padding(&bytes[..start]) else { continue };
            let is_padded = padding > 0;
            let rest = &bytes[start..];
            let len =
                if is_padded { quoting.padded_quoted_len(rest) } else { quoting.quoted_len(rest) };
            offset = match len {
                Some(len) if quoting.is_at_field_end(&rest[len..]) => start + len,
                Some(_) => return failure(start, "text follows the closing quote of a field"),
                None if is_padded && (is_last || rest.len() >= MAX_PADDED_QUOTE_BYTES) => continue,
                None if is_last => return failure(start, "a quote is never closed"),
                None => bytes.len(),
            };
            spans.push(start..offset);
        }
        Ok(spans)
    }
}

impl Iterator for Chunks<'_> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        let reader = self.reader.take()?;
        Some(self.cut(reader))
    }
}
