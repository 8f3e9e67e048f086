//! Immutable data files: buffers, then one CRC-32 for each page of them.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{Builder, JoinHandle};

use memmap2::Mmap;
use rayon::prelude::*;

use crate::error::{At, Error, Result};
use crate::manifest::{Extent, FileEntry};
use crate::prefetch::prefetch;

const PAGE_BYTES: usize = 4096;
const CHECKSUM_BYTES: usize = size_of::<u32>();
/// Buffers start on a cache line, which also aligns every lane type.
const BUFFER_ALIGNMENT: usize = 64;
/// Large aligned writes let the kernel cache the file in large folios, which map faster.
const WRITE_BYTES: usize = 2 << 20;
const TEMPORARY_WRITE_BYTES: usize = 256 << 10;
/// A background sync starts after each this many pages, so that little is left for the last sync.
const PAGES_BETWEEN_SYNCS: usize = 1 << 15;
const SHORT_STRING_BYTES: usize = 32;
const NAME_DIGITS: usize = 32;
const NAME_SUFFIX: &str = ".dbo";

/// Whether [`FileWriter::named`] could have chosen this name. No other file is ever removed.
pub(crate) fn is_data_file_name(name: &str) -> bool {
    name.strip_suffix(NAME_SUFFIX).is_some_and(|stem| {
        stem.len() == NAME_DIGITS && stem.bytes().all(|digit| digit.is_ascii_hexdigit())
    })
}

/// The names of the directory's files that are `wanted`. A missing directory has none.
pub(crate) fn file_names(directory: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.at(directory)?,
    };
    let mut names = Vec::new();
    for entry in entries {
        names.extend(
            entry.at(directory)?.file_name().into_string().ok().filter(|name| wanted(name)),
        );
    }
    Ok(names)
}

/// Makes the names in a directory durable.
pub(crate) fn sync_directory(directory: &Path) -> Result<()> {
    File::open(directory).at(directory)?.sync_all().at(directory)
}

/// Appends buffers to a new file.
pub(crate) struct FileWriter {
    file: File,
    directory: PathBuf,
    name: String,
    pending: Vec<u8>,
    checksums: Vec<u32>,
    early_sync: Option<JoinHandle<std::io::Result<()>>>,
}

impl FileWriter {
    /// Creates a file with a fresh name. It is garbage until a manifest refers to it.
    pub fn named(directory: &Path) -> Result<Self> {
        let name = format!("{:0NAME_DIGITS$x}{NAME_SUFFIX}", rand::random::<u128>());
        let path = directory.join(&name);
        Ok(Self::new(File::create_new(&path).at(&path)?, directory, name))
    }

    /// Creates a file with no name, which disappears with its map, even after a crash.
    pub fn temporary(directory: &Path) -> Result<Self> {
        Ok(Self::new(tempfile::tempfile_in(directory).at(directory)?, directory, String::new()))
    }

    fn new(file: File, directory: &Path, name: String) -> Self {
        let directory = directory.to_owned();
        Self { file, directory, name, pending: Vec::new(), checksums: Vec::new(), early_sync: None }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Makes one buffer of all that `fill` appends.
    pub fn buffer(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<Extent> {
        self.pad_to(BUFFER_ALIGNMENT);
        let offset = self.position();
        fill(self)?;
        Ok(Extent { offset, bytes: self.position() - offset })
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        let write_bytes = if self.name.is_empty() { TEMPORARY_WRITE_BYTES } else { WRITE_BYTES };
        while let Some((filling, rest)) =
            bytes.split_at_checked(write_bytes.saturating_sub(self.pending.len()))
        {
            self.pending.extend_from_slice(filling);
            self.flush(write_bytes)?;
            bytes = rest;
        }
        self.pending.extend_from_slice(bytes);
        Ok(())
    }

    /// Completes the file, syncs it if it has a name, and maps it.
    pub fn finish(mut self) -> Result<(FileEntry, Arc<MappedFile>)> {
        self.pad_to(PAGE_BYTES);
        self.flush(self.pending.len())?;
        let path = self.directory.join(&self.name);
        self.file.write_all(bytemuck::cast_slice(&self.checksums)).at(&path)?;
        if !self.name.is_empty() {
            self.end_early_sync()?;
            self.file.sync_all().at(&path)?;
        }
        let entry = FileEntry { name: self.name, pages: self.checksums.len() };
        let mapped = MappedFile::map(&self.file, path, entry.pages)?;
        Ok((entry, mapped))
    }

    fn position(&self) -> usize {
        self.checksums.len() * PAGE_BYTES + self.pending.len()
    }

    fn pad_to(&mut self, multiple: usize) {
        self.pending.resize(self.pending.len().next_multiple_of(multiple), 0);
    }

    fn flush(&mut self, bytes: usize) -> Result<()> {
        if bytes > 0 {
            let pages = &self.pending[..bytes];
            self.checksums.extend(pages.chunks(PAGE_BYTES).map(crc32fast::hash));
            self.file.write_all(pages).at(&self.directory)?;
            self.pending.drain(..bytes);
            if !self.name.is_empty()
                && self.checksums.len().is_multiple_of(PAGES_BETWEEN_SYNCS)
                && self.early_sync.as_ref().is_none_or(JoinHandle::is_finished)
            {
                self.end_early_sync()?;
                let sync = self
                    .file
                    .try_clone()
                    .and_then(|file| Builder::new().spawn(move || file.sync_data()));
                self.early_sync = Some(sync.at(&self.directory)?);
            }
        }
        Ok(())
    }

    /// Waits for the background sync. The system reports a failure only once, so the last sync
    /// would not tell of it.
    fn end_early_sync(&mut self) -> Result<()> {
        self.early_sync
            .take()
            .map_or(Ok(()), |sync| sync.join().expect("a sync does not panic").at(&self.directory))
    }
}

pub(crate) struct MappedFile {
    path: PathBuf,
    map: Mmap,
    pages: usize,
}

impl MappedFile {
    pub fn open(directory: &Path, entry: &FileEntry) -> Result<Arc<Self>> {
        let path = directory.join(&entry.name);
        let file = match File::open(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Err(Error::damaged(&path, "it is missing"));
            }
            file => file.at(&path)?,
        };
        Self::map(&file, path, entry.pages)
    }

    fn map(file: &File, path: PathBuf, pages: usize) -> Result<Arc<Self>> {
        // SAFETY: a data file is never written or truncated after `FileWriter::finish`. It is only
        // ever unlinked, which leaves the map intact.
        let map = unsafe { Mmap::map(file) }.at(&path)?;
        // Scans and lookups miss the TLB far less with huge pages. A refusal does no harm.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let expected = pages.saturating_mul(PAGE_BYTES + CHECKSUM_BYTES);
        if map.len() != expected {
            return Err(Error::damaged(&path, format!("it has {} of {expected} bytes", map.len())));
        }
        Ok(Arc::new(Self { path, map, pages }))
    }

    /// The error for contents that pass their checksums, and yet cannot be right.
    pub fn inconsistency(&self) -> Error {
        Error::damaged(&self.path, "its contents do not fit the manifest")
    }

    pub fn bytes(&self) -> usize {
        self.map.len()
    }

    /// Takes the pages read so far out of the process's resident set.
    pub fn release(&self) {
        // SAFETY: the map is a shared, read-only view of an immutable file, so a page that is
        // dropped comes back with the same bytes. A refusal of this hint does no harm.
        #[cfg(unix)]
        let _ = unsafe { self.map.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }

    pub fn verify(&self) -> Result<()> {
        (0..self.pages).into_par_iter().try_for_each(|page| self.verify_page(page))
    }

    fn verify_page(&self, page: usize) -> Result<()> {
        let checksum = crc32fast::hash(&self.map[page * PAGE_BYTES..][..PAGE_BYTES]);
        let stored = &self.map[self.pages * PAGE_BYTES + page * CHECKSUM_BYTES..][..CHECKSUM_BYTES];
        if checksum.to_le_bytes() != stored {
            return Err(Error::damaged(&self.path, format!("page {page} fails its checksum")));
        }
        Ok(())
    }
}

/// A part of a file that remembers which of its pages have been verified.
pub(crate) struct Buffer {
    file: Arc<MappedFile>,
    extent: Extent,
    is_verified: Box<[AtomicBool]>,
    unverified_pages: AtomicUsize,
}

impl Buffer {
    pub fn new(file: &Arc<MappedFile>, extent: Extent) -> Result<Self> {
        let end = extent.offset.saturating_add(extent.bytes);
        if end > file.pages * PAGE_BYTES || !extent.offset.is_multiple_of(BUFFER_ALIGNMENT) {
            return Err(Error::damaged(&file.path, "the manifest misplaces one of its buffers"));
        }
        let pages = end.div_ceil(PAGE_BYTES) - extent.offset / PAGE_BYTES;
        let is_verified = (0..pages).map(|_| AtomicBool::new(false)).collect();
        Ok(Self { file: file.clone(), extent, is_verified, unverified_pages: pages.into() })
    }

    pub fn len(&self) -> usize {
        self.extent.bytes
    }

    /// The bytes in `range`, once their pages have been verified.
    #[inline]
    pub fn read(&self, range: Range<usize>) -> Result<&[u8]> {
        let bytes = self.unverified().get(range.clone()).ok_or_else(|| self.inconsistency())?;
        if self.unverified_pages.load(Relaxed) > 0 && !range.is_empty() {
            (self.page_of(range.start)..=self.page_of(range.end - 1))
                .try_for_each(|page| self.verify(page))?;
        }
        Ok(bytes)
    }

    #[cold]
    pub fn inconsistency(&self) -> Error {
        self.file.inconsistency()
    }

    /// Returns the whole buffer, but verifies only the `len` bytes at each of `offsets`. The caller
    /// may use no others.
    #[inline]
    pub fn read_scattered(
        &self,
        offsets: impl Iterator<Item = usize>,
        len: usize,
    ) -> Result<&[u8]> {
        if self.unverified_pages.load(Relaxed) > 0 && len > 0 {
            for offset in offsets {
                let (first, last) = (self.page_of(offset), self.page_of(offset + len - 1));
                self.verify(first)?;
                if last != first {
                    self.verify(last)?;
                }
            }
        }
        Ok(self.unverified())
    }

    /// Prefetches a short string at `offset`, which will soon be read.
    #[inline]
    pub fn prefetch(&self, offset: usize) {
        let start = self.file.map.as_ptr().wrapping_add(self.extent.offset).wrapping_add(offset);
        [start, start.wrapping_add(SHORT_STRING_BYTES)].into_iter().for_each(prefetch::<_, false>);
    }

    /// The bytes as they are, which may only be prefetched.
    #[inline]
    pub fn unverified(&self) -> &[u8] {
        &self.file.map[self.extent.offset..][..self.extent.bytes]
    }

    #[inline]
    fn page_of(&self, offset: usize) -> usize {
        (self.extent.offset % PAGE_BYTES + offset) / PAGE_BYTES
    }

    #[inline]
    fn verify(&self, page: usize) -> Result<()> {
        if self.is_verified[page].load(Relaxed) { Ok(()) } else { self.verify_first_touch(page) }
    }

    #[cold]
    fn verify_first_touch(&self, page: usize) -> Result<()> {
        self.file.verify_page(self.extent.offset / PAGE_BYTES + page)?;
        if !self.is_verified[page].swap(true, Relaxed) {
            self.unverified_pages.fetch_sub(1, Relaxed);
        }
        Ok(())
    }
}
