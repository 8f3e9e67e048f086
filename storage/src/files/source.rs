//! The bytes of one input, which can be read any number of times.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::{FileOptions, Format};
use crate::error::{At, Error, Result};

const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
pub(super) const ARROW_FILE: &[u8] = b"ARROW1";
const ARROW_STREAM: &[u8] = &[0xff; 4];
const PARQUET: &[u8] = b"PAR1";
const PEEKED_BYTES: u64 = 256;

pub(super) struct Source {
    name: Arc<str>,
    place: Place,
    len: u64,
    /// How far its latest reader has come.
    position: Arc<AtomicU64>,
}

enum Place {
    Path(PathBuf),
    /// A copy of what could be read only once.
    Copy(Arc<Mutex<File>>),
}

/// Reads at a place of its own, so that threads can share one open file.
#[derive(Clone)]
pub(super) struct Cursor {
    file: Arc<Mutex<File>>,
    pub offset: u64,
    pub len: u64,
    position: Arc<AtomicU64>,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.offset))?;
        let read = file.read(buffer)?;
        self.offset += read as u64;
        self.position.store(self.offset, Relaxed);
        Ok(read)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, place: SeekFrom) -> io::Result<u64> {
        let offset = match place {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.len.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.offset.checked_add_signed(distance),
        };
        self.offset = offset.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.offset)
    }
}

pub(super) fn decompressed(bytes: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut bytes = BufReader::new(bytes);
    Ok(match bytes.fill_buf()? {
        start if start.starts_with(GZIP) => Box::new(flate2::bufread::MultiGzDecoder::new(bytes)),
        start if start.starts_with(ZSTD) => Box::new(zstd::Decoder::with_buffer(bytes)?),
        _ => Box::new(bytes),
    })
}

/// As UTF-8, which is not yet checked.
pub(super) fn decoded(bytes: Box<dyn Read + Send>, options: &FileOptions) -> Box<dyn Read + Send> {
    let encoding = options.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
    let mut builder = DecodeReaderBytesBuilder::new();
    builder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
    Box::new(builder.build(bytes))
}

impl Source {
    pub fn of_path(path: &Path) -> Result<Self> {
        let (name, metadata) = (path.display().to_string(), path.metadata().at(path)?);
        if !metadata.is_file() {
            return Self::copy_of(&name, File::open(path).at(path)?);
        }
        Ok(Self {
            name: name.into(),
            place: Place::Path(path.to_owned()),
            len: metadata.len(),
            position: Arc::default(),
        })
    }

    /// The copy has no name on disk, so the system removes it however the process ends.
    pub fn copy_of(name: &str, mut bytes: impl Read) -> Result<Self> {
        let failure = |error| {
            let directory = std::env::temp_dir();
            Error::Invalid(format!(
                "{name} could not be copied to {}: {error}",
                directory.display()
            ))
        };
        let mut file = tempfile::tempfile().map_err(failure)?;
        let len = io::copy(&mut bytes, &mut file).map_err(failure)?;
        Ok(Self {
            name: name.into(),
            place: Place::Copy(Arc::new(file.into())),
            len,
            position: Arc::default(),
        })
    }

    pub fn name(&self) -> Arc<str> {
        self.name.clone()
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
        let file = match &self.place {
            Place::Path(path) => Arc::new(File::open(path).at(path)?.into()),
            Place::Copy(file) => file.clone(),
        };
        Ok(Cursor { file, offset: 0, len: self.len, position: self.position.clone() })
    }

    pub fn first_bytes(&self, reader: impl Read) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        reader.take(PEEKED_BYTES).read_to_end(&mut bytes).map_err(|error| self.error(error))?;
        Ok(bytes)
    }

    pub fn is_compressed(&self) -> Result<bool> {
        let start = self.first_bytes(self.stored()?)?;
        Ok(start.starts_with(GZIP) || start.starts_with(ZSTD))
    }

    pub fn decompressed(&self) -> Result<Box<dyn Read + Send>> {
        decompressed(self.stored()?).map_err(|error| self.error(error))
    }

    pub fn text(&self, options: &FileOptions) -> Result<Box<dyn Read + Send>> {
        Ok(decoded(self.decompressed()?, options))
    }

    pub fn format(&self, options: &FileOptions) -> Result<Format> {
        let (start, by_name) =
            (self.first_bytes(self.decompressed()?)?, Format::of_path(Path::new(&*self.name)));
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
            None if self.first_bytes(self.text(options)?)?.trim_ascii_start().starts_with(b"{") => {
                Format::Json
            }
            None => Format::Csv,
        })
    }
}
