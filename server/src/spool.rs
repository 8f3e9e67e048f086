//! Keeping the rows of a large answer on disk, so that they can be paged and downloaded.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytesize::ByteSize;
use dbo_engine::export::compacted;
use dbo_engine::{Error, Result};

/// The disk space that all spools of a server share.
pub(crate) struct Disk {
    limit: u64,
    used: AtomicU64,
}

impl Disk {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: AtomicU64::new(0) }
    }

    fn try_reserve(&self, bytes: u64) -> bool {
        let grown = |used: u64| used.checked_add(bytes).filter(|&total| total <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, grown).is_ok()
    }
}

/// The parts of one answer, in a file without a name, which no ending of the process leaves behind.
pub(crate) struct Spool {
    disk: Arc<Disk>,
    schema: SchemaRef,
    /// The lock covers a seek and the read or write after it.
    file: Mutex<File>,
    /// The space that is reserved on `disk`, and given back on drop.
    reserved: u64,
    parts: Vec<StoredPart>,
}

/// Each part is an Arrow IPC stream of its own, so that it can be read without the others.
struct StoredPart {
    rows: Range<usize>,
    bytes: Range<u64>,
}

impl Spool {
    pub fn new(disk: Arc<Disk>, schema: SchemaRef) -> Result<Self> {
        let file = Mutex::new(tempfile::tempfile().map_err(failure)?);
        Ok(Self { disk, schema, file, reserved: 0, parts: Vec::new() })
    }

    pub fn row_count(&self) -> usize {
        self.parts.last().map_or(0, |part| part.rows.end)
    }

    /// Adds `rows` at the end. While the disk limit leaves no room, it calls `evict`, which drops
    /// some other spool, or gives false if there is none.
    pub fn append(&mut self, rows: &RecordBatch, mut evict: impl FnMut() -> bool) -> Result<()> {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
        writer.write(&compacted(rows)?)?;
        let encoded = writer.into_inner()?;
        let len = encoded.len() as u64;
        while !self.disk.try_reserve(len) {
            if !evict() {
                return Err(Error::Execution(format!(
                    "the answer does not fit in the server's {} of disk; ask for fewer rows, raise `dbo serve --disk`, or use `dbo query`",
                    ByteSize(self.disk.limit)
                )));
            }
        }
        let bytes = self.reserved..self.reserved + len;
        self.reserved = bytes.end;
        let file = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(bytes.start))
            .and_then(|_| file.write_all(&encoded))
            .map_err(failure)?;
        let first = self.row_count();
        self.parts.push(StoredPart { rows: first..first + rows.num_rows(), bytes });
        Ok(())
    }

    /// Reads the parts, one at a time.
    pub fn parts(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.parts.iter().map(|part| self.read(part))
    }

    /// Reads the rows with these numbers, which ascend. It holds one part at a time.
    pub fn take(&self, mut rows: &[usize]) -> Result<RecordBatch> {
        let mut taken = Vec::new();
        for part in &self.parts {
            let (in_part, later) = rows.split_at(rows.partition_point(|&row| row < part.rows.end));
            rows = later;
            if !in_part.is_empty() {
                let indices = in_part.iter().map(|&row| (row - part.rows.start) as u64);
                let indices = UInt64Array::from_iter_values(indices);
                taken.push(compacted(&take_record_batch(&self.read(part)?, &indices)?)?);
            }
        }
        Ok(concat_batches(&self.schema, &taken)?)
    }

    fn read(&self, part: &StoredPart) -> Result<RecordBatch> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(part.bytes.start)).map_err(failure)?;
        let encoded = Read::by_ref(&mut *file).take(part.bytes.end - part.bytes.start);
        Ok(StreamReader::try_new(encoded, None)?.next().ok_or_else(Error::internal)??)
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.disk.used.fetch_sub(self.reserved, Relaxed);
    }
}

fn failure(error: io::Error) -> Error {
    Error::Execution(format!(
        "cannot keep the answer in {}: {error}. Free some space, or set TMPDIR",
        std::env::temp_dir().display()
    ))
}
