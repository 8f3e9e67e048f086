//! How DataFusion's operators go to disk: when their memory is refused, and into which files.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::Stream;

use crate::memory::{Budget, Reservation, lock};

const READ_BYTES: u64 = 128 << 10;

/// Merging sorted runs takes about this much under any limit.
pub(super) const MIN_SPILLING_BYTES: usize = 24 << 20;

/// One of DataFusion's pools, whose memory counts in the pool of the database too.
#[derive(Debug)]
pub(super) struct SharedPool<Pool> {
    own: Pool,
    /// An operator may always hold this much.
    min_operator_bytes: usize,
    shared: Mutex<Reservation>,
}

impl<Pool: MemoryPool> SharedPool<Pool> {
    pub fn new(own: Pool, min_operator_bytes: usize, budget: &Budget) -> Self {
        Self { own, min_operator_bytes, shared: Mutex::new(budget.reservation()) }
    }

    /// DataFusion uses about as much again as it counts.
    fn shared_bytes(&self) -> usize {
        2 * self.own.reserved()
    }
}

impl<Pool: MemoryPool> fmt::Display for SharedPool<Pool> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.own, out)
    }
}

impl<Pool: MemoryPool> MemoryPool for SharedPool<Pool> {
    fn name(&self) -> &str {
        self.own.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.own.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.own.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.own.grow(reservation, additional);
        lock(&self.shared).resize(self.shared_bytes());
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.own.shrink(reservation, shrink);
        lock(&self.shared).resize(self.shared_bytes());
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if reservation.size() + additional > self.min_operator_bytes {
            let has_room = lock(&self.shared).try_resize(self.shared_bytes() + 2 * additional);
            if !has_room && self.own.reserved() + additional > MIN_SPILLING_BYTES {
                return Err(DataFusionError::ResourcesExhausted("the memory pool is full".into()));
            }
            let outcome = self.own.try_grow(reservation, additional);
            lock(&self.shared).resize(self.shared_bytes());
            return outcome;
        }
        self.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.own.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.own.memory_limit()
    }
}

/// DataFusion's own files have names, and would outlive a killed process.
impl TempFileFactory for Budget {
    fn create_temp_file(&self, _description: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(UnnamedFile {
            file: Arc::new(Mutex::new(self.spill_file()?)),
            budget: self.clone(),
        }))
    }
}

/// A spill file without a name, which the system deletes once it is closed.
#[derive(Clone)]
struct UnnamedFile {
    file: Arc<Mutex<File>>,
    budget: Budget,
}

impl UnnamedFile {
    /// Seeks and then calls `access` under one lock, as readers and the writer share the file's
    /// cursor.
    fn at<T>(
        &self,
        position: SeekFrom,
        access: impl FnOnce(&File) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut file = lock(&self.file);
        let outcome = file.seek(position).and_then(|_| access(&file));
        outcome.map_err(|error| io::Error::other(self.budget.spill_failure(error)))
    }
}

impl SpillFile for UnnamedFile {
    fn size(&self) -> Option<u64> {
        self.at(SeekFrom::End(0), |mut file| file.stream_position()).ok()
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        Ok(Box::pin(futures::stream::try_unfold((self.clone(), 0), async |(spill, offset)| {
            let mut bytes = Vec::with_capacity(READ_BYTES as usize);
            let len = spill.at(SeekFrom::Start(offset), |file| {
                file.take(READ_BYTES).read_to_end(&mut bytes)
            })?;
            Ok((len > 0).then(|| (bytes.into(), (spill, offset + len as u64))))
        })))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for UnnamedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.at(SeekFrom::End(0), |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for UnnamedFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
