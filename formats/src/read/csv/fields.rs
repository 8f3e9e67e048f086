//! Splitting a CSV record into fields.
//!
//! `csv-core` does the splitting. It neither allows blanks around quotes, as in `1, "Oak, red", 5`, nor
//! tells which fields had quotes, so where either matters it is led from field to field.

use csv_core::{ReadFieldResult, ReadRecordResult};
use memchr::{memchr_iter, memchr2};

use crate::FileOptions;
use crate::read::lines::is_line_end;

/// A quote after a blank is ordinary text unless it is closed within this many bytes.
pub(in crate::read) const MAX_PADDED_QUOTE_BYTES: usize = 1 << 16;

/// The characters that separate and enclose fields.
#[derive(Clone, Copy)]
pub(in crate::read) struct Quoting {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
}

impl Quoting {
    pub fn new(delimiter: u8, options: &FileOptions) -> Self {
        Self { delimiter, quote: options.quote.unwrap_or(Some(b'"')), escape: options.escape }
    }

    pub fn ends_field(self, byte: &u8) -> bool {
        *byte == self.delimiter || is_line_end(byte)
    }

    /// The number of blanks with which `bytes` start. A blank that is the delimiter is none.
    pub fn padding<'a>(self, bytes: impl IntoIterator<Item = &'a u8>) -> usize {
        bytes.into_iter().take_while(|&&byte| byte == b' ' && byte != self.delimiter).count()
    }

    /// If a quote after these bytes would open a field, the number of blanks that it follows.
    pub fn opening_padding(self, before: &[u8]) -> Option<usize> {
        let padding = self.padding(before.iter().rev());
        let previous = before[..before.len() - padding].last();
        previous.is_none_or(|byte| self.ends_field(byte)).then_some(padding)
    }

    /// The length of the quoted text with which `bytes` start, quotes included, if it is closed.
    pub fn quoted_len(self, bytes: &[u8]) -> Option<usize> {
        let quote = self.quote.filter(|quote| bytes.first() == Some(quote))?;
        let mut offset = 1;
        loop {
            offset += memchr2(quote, self.escape.unwrap_or(quote), bytes.get(offset..)?)?;
            if bytes[offset] == quote && bytes.get(offset + 1) != Some(&quote) {
                return Some(offset + 1);
            }
            offset += 2;
        }
    }

    /// Whether nothing but blanks is left of the field that `bytes` continue.
    pub fn is_at_field_end(self, bytes: &[u8]) -> bool {
        bytes.get(self.padding(bytes)).is_none_or(|byte| self.ends_field(byte))
    }

    /// As [`Self::quoted_len`] for a quote after blanks, which counts only if it encloses the whole field.
    pub fn padded_quoted_len(self, bytes: &[u8]) -> Option<usize> {
        let len = self.quoted_len(&bytes[..bytes.len().min(MAX_PADDED_QUOTE_BYTES)])?;
        self.is_at_field_end(&bytes[len..]).then_some(len)
    }
}

/// How a field begins.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::read) enum Opening {
    Plain,
    Quote,
    PaddedQuote,
}

/// What `csv-core` returns for a record: the outcome, the bytes read, the bytes written and the
/// number of fields.
type Split = (ReadRecordResult, usize, usize, usize);

pub(in crate::read) struct Splitter {
    quoting: Quoting,
    parser: csv_core::Reader,
    /// How each field of the last record that [`Self::split`] took begins.
    pub openings: Vec<Opening>,
}

impl Splitter {
    pub fn new(quoting: Quoting) -> Self {
        let mut builder = csv_core::ReaderBuilder::new();
        builder.delimiter(quoting.delimiter).escape(quoting.escape);
        builder.quoting(quoting.quote.is_some()).quote(quoting.quote.unwrap_or(b'"'));
        Self { quoting, parser: builder.build(), openings: Vec::new() }
    }

    /// Whether the record that is all of `input` has a quote after a blank that more text could close.
    pub fn may_continue(&self, input: &[u8]) -> bool {
        let quoting = self.quoting;
        let quotes = || quoting.quote.into_iter().flat_map(|quote| memchr_iter(quote, input));
        let is_open = |at: usize| {
            quoting.opening_padding(&input[..at]).is_some_and(|padding| padding > 0)
                && input.len() - at < MAX_PADDED_QUOTE_BYTES
                && quoting.quoted_len(&input[at..]).is_none()
        };
        quotes().count() % 2 == 1 && quotes().any(is_open)
    }

    /// A faster [`Self::split`], for text with no blank beside a quote. It records no `openings`.
    pub fn split_plain(&mut self, input: &[u8], output: &mut [u8], ends: &mut [usize]) -> Split {
        self.parser.read_record(input, output, ends)
    }

    /// Writes the fields of the record with which `input` starts to `output`, and where each ends to `ends`.
    pub fn split(&mut self, input: &[u8], output: &mut [u8], ends: &mut [usize]) -> Split {
        let quoting = self.quoting;
        let mut read = 0;
        let mut written = 0;
        let mut outcome = ReadRecordResult::OutputEndsFull;
        self.openings.clear();
        for end in ends {
            let padding = quoting.padding(&input[read..]);
            let (opening, quoted_len) = match padding {
                0 => (Opening::Quote, quoting.quoted_len(&input[read..])),
                _ => (Opening::PaddedQuote, quoting.padded_quoted_len(&input[read + padding..])),
            };
            let mut blanks_after = 0;
            if let Some(len) = quoted_len {
                read += padding;
                let after = &input[read + len..];
                blanks_after =
                    if quoting.is_at_field_end(after) { quoting.padding(after) } else { 0 };
            }
            // To the parser, empty input would be the end of the file.
            let field = (read < input.len())
                .then(|| self.parser.read_field(&input[read..], &mut output[written..]));
            let Some((ReadFieldResult::Field { record_end }, used, length)) = field else {
                self.parser.reset();
                return (ReadRecordResult::InputEmpty, input.len(), written, self.openings.len());
            };
            read += used;
            written += length.saturating_sub(blanks_after);
            *end = written;
            self.openings.push(if quoted_len.is_some() { opening } else { Opening::Plain });
            if record_end {
                outcome = ReadRecordResult::Record;
                break;
            }
        }
        (outcome, read, written, self.openings.len())
    }
}
