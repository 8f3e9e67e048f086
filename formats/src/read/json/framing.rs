//! Turning an array of objects, or objects that span lines, into one record on each line.
//!
//! Each object is followed by a carriage return, and then by the line feeds that it had within it. So
//! records can be cut apart as JSON Lines are, in bounded memory, and keep the numbers of their lines.

use std::io::{self, BufRead, BufReader, Read};

use super::split::StringState;
use crate::FileOptions;

/// Whether text with this start is an object, or an array of them.
pub(in crate::read) fn starts(text: &[u8]) -> bool {
    match text.trim_ascii_start() {
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [b'{' | b']', ..]),
        start => start.starts_with(b"{"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// This many more lines are to be left out.
    Skipping(usize),
    Start,
    /// A first `[` has been read, which may also begin a line of CSV.
    Bracket,
    Framing,
    /// The text is JSON Lines, or no JSON at all, and is left as it is.
    Passing,
}

pub(in crate::read) struct Framing {
    text: BufReader<Box<dyn Read + Send>>,
    scanner: Scanner,
    /// How much of the scanner's output has been handed on.
    handed: usize,
    /// An error that waits for the output before it, so that its line is known.
    failure: Option<&'static str>,
}

struct Scanner {
    state: State,
    is_in_array: bool,
    /// Whether nothing has been seen that JSON Lines would not have.
    may_be_lines: bool,
    follows_return: bool,
    depth: usize,
    strings: StringState,
    line_feeds: usize,
    output: Vec<u8>,
}

impl Framing {
    pub fn new(text: Box<dyn Read + Send>, options: &FileOptions) -> Self {
        let scanner = Scanner {
            state: options.skip.filter(|&lines| lines > 0).map_or(State::Start, State::Skipping),
            is_in_array: false,
            may_be_lines: true,
            follows_return: false,
            depth: 0,
            strings: StringState::default(),
            line_feeds: 0,
            output: Vec::new(),
        };
        Self { text: BufReader::new(text), scanner, handed: 0, failure: None }
    }
}

impl Read for Framing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let scanner = &mut self.scanner;
        while self.handed == scanner.output.len() {
            if let Some(problem) = self.failure {
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            } else if scanner.state == State::Passing {
                return self.text.read(buffer);
            }
            scanner.output.clear();
            self.handed = 0;
            let bytes = self.text.fill_buf()?;
            let used = bytes.len();
            self.failure = match bytes {
                [] if scanner.is_in_array => Some("the file ends before its array is closed"),
                [] => return Ok(0),
                _ => bytes.iter().try_for_each(|&byte| scanner.take(byte)).err(),
            };
            self.text.consume(used);
        }
        let count = (&scanner.output[self.handed..]).read(buffer)?;
        self.handed += count;
        Ok(count)
    }
}

impl Scanner {
    #[inline]
    fn take(&mut self, byte: u8) -> Result<(), &'static str> {
        if self.depth > 0 {
            self.take_in_object(byte);
            return Ok(());
        }
        let follows_return = std::mem::replace(&mut self.follows_return, byte == b'\r');
        match (self.state, byte) {
            (State::Passing, _) => self.output.push(byte),
            (State::Skipping(lines), b'\n' | b'\r') => {
                self.output.push(byte);
                if byte == b'\r' || !follows_return {
                    self.state = if lines > 1 { State::Skipping(lines - 1) } else { State::Start };
                }
            }
            (State::Skipping(_), _) => {}
            (State::Framing, b'\n') if self.may_be_lines => {
                self.state = State::Passing;
                self.output.push(byte);
            }
            (State::Bracket | State::Framing, b' ' | b'\t' | b'\r') => {}
            (_, b' ' | b'\t' | b'\r' | b'\n') => self.output.push(byte),
            (_, b'{') => {
                self.may_be_lines &= self.state == State::Start;
                self.state = State::Framing;
                self.depth = 1;
                self.output.push(byte);
            }
            (State::Start | State::Framing, b'[') if !self.is_in_array => {
                self.state =
                    if self.state == State::Start { State::Bracket } else { State::Framing };
                self.is_in_array = true;
                self.may_be_lines = false;
            }
            (_, b']') if self.is_in_array => {
                (self.state, self.is_in_array) = (State::Framing, false)
            }
            (State::Framing, b',') if self.is_in_array => {}
            (State::Framing, _) => return Err("only objects, each a row, can stand here"),
            (State::Start | State::Bracket, _) => {
                self.output.extend(self.is_in_array.then_some(b'['));
                self.output.push(byte);
                self.state = State::Passing;
                self.is_in_array = false;
            }
        }
        Ok(())
    }

    #[inline]
    fn take_in_object(&mut self, byte: u8) {
        match byte {
            _ if self.strings.holds(byte) => {}
            b'\r' | b'\n' => {
                self.line_feeds += usize::from(byte == b'\n');
                self.may_be_lines = false;
                return self.output.push(b' ');
            }
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        self.output.push(byte);
        if self.depth == 0 {
            self.output.push(b'\r');
            self.output.extend(std::iter::repeat_n(b'\n', std::mem::take(&mut self.line_feeds)));
        }
    }
}
