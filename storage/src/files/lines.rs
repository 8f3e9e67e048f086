//! Cutting text into chunks of whole records, so that threads can parse them apart.

use std::io::Read;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr2, memrchr2};

use super::FileOptions;
use super::source::Source;
use crate::error::Result;

/// A chunk is walked once for each column, and so must stay in the cache.
const CHUNK_BYTES: usize = 1 << 18;
/// Types are guessed from this one.
pub(super) const FIRST_CHUNK_BYTES: usize = 1 << 20;
const MAX_RECORD_BYTES: usize = 64 << 20;

/// How line ends can hide within a record.
#[derive(Clone, Copy)]
pub(super) struct Quoting {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

/// It ends with one line end. Unless it is the first, it starts with that of the record before.
pub(super) struct Chunk {
    pub bytes: Vec<u8>,
    pub is_first: bool,
    pub is_last: bool,
    first_line: u64,
}

impl Chunk {
    /// The number in the file, from 1, of the line that holds the byte at `offset`.
    pub fn line_at(&self, offset: usize) -> u64 {
        self.first_line + line_ends(&self.bytes[..offset]) as u64
    }
}

pub(super) fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Old Macs end lines with a bare carriage return.
pub(super) fn line_ends(bytes: &[u8]) -> usize {
    match memchr_iter(b'\n', bytes).count() {
        0 => memchr_iter(b'\r', bytes).count(),
        count => count,
    }
}

pub(super) struct Chunks<'a> {
    source: &'a Source,
    /// `None` after the last chunk, and after an error.
    reader: Option<Box<dyn Read + Send>>,
    quoting: Option<Quoting>,
    next: Chunk,
}

impl<'a> Chunks<'a> {
    /// Empty text has one chunk too.
    pub fn new(
        source: &'a Source,
        quoting: Option<Quoting>,
        options: &FileOptions,
    ) -> Result<Self> {
        let next = Chunk { bytes: Vec::new(), is_first: true, is_last: false, first_line: 1 };
        Ok(Self { source, reader: Some(source.text(options)?), quoting, next })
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
            let is_last = read.map_err(|error| self.source.error(error))? < wanted;
            let (bytes, quoted) = (&self.next.bytes, self.quoted_spans(is_last)?);
            let gap_ends =
                [bytes.len()].into_iter().chain(quoted.iter().rev().map(|span| span.start));
            let mut gaps = quoted.iter().rev().map(|span| span.end).chain([0]).zip(gap_ends);
            let last_line_end = gaps
                .find_map(|(start, end)| Some(start + memrchr2(b'\n', b'\r', &bytes[start..end])?));
            let end = if is_last { bytes.len() } else { last_line_end.unwrap_or(0) };
            let end =
                bytes[..end].iter().rposition(|byte| !is_line_end(byte)).map_or(0, |last| last + 1);
            if end > 0 || is_last {
                let rest = Chunk {
                    first_line: self.next.line_at(end),
                    bytes: self.next.bytes.split_off(end),
                    is_first: false,
                    is_last: false,
                };
                let mut chunk = std::mem::replace(&mut self.next, rest);
                chunk.bytes.push(b'\n');
                chunk.is_last = is_last;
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

    /// The parser makes a value of any bytes, so it is here that bad quotes are refused.
    fn quoted_spans(&self, is_last: bool) -> Result<Vec<Range<usize>>> {
        let (bytes, mut spans, mut place) = (&self.next.bytes[..], Vec::new(), 0);
        let Some(Quoting { delimiter, quote: Some(quote), escape }) = self.quoting else {
            return Ok(spans);
        };
        let ends_field = |byte: &u8| *byte == delimiter || is_line_end(byte);
        let failure = |offset, problem| {
            let advice = "If quotes are ordinary text in this file, give --quote ''; if it writes \\\" within quotes, give --escape '\\'";
            Err(self.source.error_at(self.next.line_at(offset), format!("{problem}. {advice}")))
        };
        while let Some(start) = memchr(quote, &bytes[place..]).map(|distance| place + distance) {
            place = start + 1;
            if start > 0 && !ends_field(&bytes[start - 1]) {
                continue;
            }
            place = loop {
                let found = bytes
                    .get(place..)
                    .and_then(|rest| memchr2(quote, escape.unwrap_or(quote), rest));
                match found.map(|distance| place + distance) {
                    None if is_last => return failure(start, "a quote is never closed"),
                    None => break bytes.len(),
                    Some(end) if bytes[end] == quote && bytes.get(end + 1) != Some(&quote) => {
                        break end + 1;
                    }
                    Some(escaped) => place = escaped + 2,
                }
            };
            if !bytes[place..]
                .iter()
                .find(|&&byte| byte != b' ' || byte == delimiter)
                .is_none_or(ends_field)
            {
                return failure(start, "text follows the closing quote of a field");
            }
            spans.push(start..place);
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
