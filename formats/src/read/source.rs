//! The bytes of one input, which can be read any number of times.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_rw::{DecodingReader, MalformedError};

use super::lines::line_ends;
use super::{FileOptions, Format, json};
use crate::error::{At, Error, Result};

const GZIP: &[u8] = &[0x1f, 0x8b];
pub(super) const ARROW_FILE: &[u8] = b"ARROW1";
const ARROW_STREAM: &[u8] = &[0xff; 4];
const PARQUET: &[u8] = b"PAR1";
pub(super) const NOT_UTF8: &str =
    "it is not UTF-8 text. Name its encoding, as in --encoding windows-1252";
const PEEKED_BYTES: u64 = 256;

pub(super) struct Source {
    name: Arc<str>,
    location: Location,
    len: u64,
    /// The offset that its latest reader has reached, which shows the progress.
    position: Arc<AtomicU64>,
}

enum Location {
    Path(PathBuf),
    /// A copy of an input that could be read only once: the file of a [`Spool`], and the offset of
    /// the copy in it.
    Copy(Arc<Mutex<File>>, u64),
}

/// One temporary file for any number of copies, as a process may keep only so many files open. It has
/// no name on disk, so the system removes it however the process ends.
#[derive(Default)]
pub(super) struct Spool(Option<Arc<Mutex<File>>>);

impl Spool {
    pub fn copy(&mut self, name: &str, mut bytes: impl Read) -> Result<Source> {
        let mut append = || -> io::Result<Source> {
            let shared = match &self.0 {
                Some(file) => file,
                None => self.0.insert(Arc::new(tempfile::tempfile()?.into())),
            };
            let mut file = shared.lock().unwrap_or_else(PoisonError::into_inner);
            let start = file.seek(SeekFrom::End(0))?;
            let len = io::copy(&mut bytes, &mut *file)?;
            let location = Location::Copy(shared.clone(), start);
            Ok(Source { name: name.into(), location, len, position: Arc::default() })
        };
        append().map_err(|error| {
            let directory = std::env::temp_dir();
            Error::Invalid(format!(
                "{name} could not be copied to {}: {error}",
                directory.display()
            ))
        })
    }
}

/// A reader with an offset of its own, so that threads can share one open file.
#[derive(Clone)]
pub(super) struct Cursor {
    file: Arc<Mutex<File>>,
    /// Where the input starts in the file. `offset` counts from there.
    start: u64,
    pub offset: u64,
    pub len: u64,
    position: Arc<AtomicU64>,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.start.saturating_add(self.offset)))?;
        let read = (&*file).take(self.len.saturating_sub(self.offset)).read(buffer)?;
        self.offset += read as u64;
        self.position.store(self.offset, Relaxed);
        Ok(read)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let offset = match target {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.len.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.offset.checked_add_signed(distance),
        };
        self.offset = offset.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.offset)
    }
}

/// `pzstd` begins with a skippable frame, which has a magic number of its own.
fn is_zstd(start: &[u8]) -> bool {
    matches!(start, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..])
}

pub(super) fn decompressed(bytes: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut bytes = BufReader::new(bytes);
    Ok(match bytes.fill_buf()? {
        start if start.starts_with(GZIP) => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        start if is_zstd(start) => Box::new(zstd::Decoder::with_buffer(bytes)?),
        _ => Box::new(bytes),
    })
}

/// Decodes text to UTF-8. Reading fails at a byte that another encoding does not allow. UTF-8
/// itself is left for the parsers to check, which do so in parallel.
pub(super) fn decoded(
    bytes: Box<dyn Read + Send>,
    options: &FileOptions,
) -> io::Result<Box<dyn Read + Send>> {
    let mut bytes = BufReader::new(bytes);
    let (encoding, mark) =
        Encoding::for_bom(bytes.fill_buf()?).unwrap_or((options.encoding.unwrap_or(UTF_8), 0));
    bytes.consume(mark);
    Ok(match encoding == UTF_8 {
        true => Box::new(bytes),
        false => Box::new(DecodingReader::new(bytes, encoding.new_decoder_without_bom_handling())),
    })
}

/// The message for a user whose text could not be read.
pub(super) fn read_problem(error: &io::Error) -> String {
    match MalformedError::wrapped_in(error) {
        Some(_) => {
            "it has bytes that its encoding does not allow. Mend them, or give another --encoding"
                .into()
        }
        None => error.to_string(),
    }
}

impl Source {
    pub fn of_path(path: &Path, spool: &mut Spool) -> Result<Self> {
        let name = path.display().to_string();
        let metadata = path.metadata().at(path)?;
        // The files of `/proc` claim to be empty.
        if !metadata.is_file() || metadata.len() == 0 {
            return spool.copy(&name, File::open(path).at(path)?);
        }
        Ok(Self {
            name: name.into(),
            location: Location::Path(path.to_owned()),
            len: metadata.len(),
            position: Arc::default(),
        })
    }

    pub fn name(&self) -> Arc<str> {
        self.name.clone()
    }

    pub fn is_copy(&self) -> bool {
        matches!(self.location, Location::Copy(..))
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn position(&self) -> u64 {
        self.position.load(Relaxed)
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::Invalid(format!("{}: {problem}", self.name))
    }

    pub fn error_at(&self, line: u64, problem: impl Display) -> Error {
        Error::Invalid(format!("{}, line {line}: {problem}", self.name))
    }

    pub fn stored(&self) -> Result<Cursor> {
        let (file, start) = match &self.location {
            Location::Path(path) => (Arc::new(File::open(path).at(path)?.into()), 0),
            Location::Copy(file, start) => (file.clone(), *start),
        };
        Ok(Cursor { file, start, offset: 0, len: self.len, position: self.position.clone() })
    }

    pub fn first_bytes(&self, reader: impl Read) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        reader.take(PEEKED_BYTES).read_to_end(&mut bytes).map_err(|error| self.error(error))?;
        Ok(bytes)
    }

    pub fn is_compressed(&self) -> Result<bool> {
        let start = self.first_bytes(self.stored()?)?;
        Ok(start.starts_with(GZIP) || is_zstd(&start))
    }

    pub fn decompressed(&self) -> Result<Box<dyn Read + Send>> {
        decompressed(self.stored()?).map_err(|error| self.error(error))
    }

    pub fn text(&self, options: &FileOptions) -> Result<Box<dyn Read + Send>> {
        decoded(self.decompressed()?, options).map_err(|error| self.error(error))
    }

    /// The start of the text, up to this many `bytes`.
    pub fn first_text(&self, options: &FileOptions, bytes: u64) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        match self.text(options)?.take(bytes).read_to_end(&mut text) {
            Ok(_) => Ok(text),
            Err(error) => Err(self.error_at(1 + line_ends(&text) as u64, read_problem(&error))),
        }
    }

    pub fn format(&self, options: &FileOptions) -> Result<Format> {
        let start = self.first_bytes(self.decompressed()?)?;
        let by_name = Format::of_path(Path::new(&*self.name));
        Ok(match by_name {
            _ if start.starts_with(PARQUET)
                && (by_name != Some(Format::Csv) || start.contains(&0)) =>
            {
                Format::Parquet
            }
            _ if start.starts_with(ARROW_FILE) && start.contains(&0)
                || start.starts_with(ARROW_STREAM) =>
            {
                Format::Arrow
            }
            Some(format) => format,
            None if json::starts(&self.first_text(options, PEEKED_BYTES)?) => Format::Json,
            None => Format::Csv,
        })
    }
}
