//! How DataFusion's operators go to disk: when their memory is refused, and into which files.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::Stream;

use crate::budget::Budget;

const READ_BYTES: u64 = 128 << 10;

/// An operator may always hold this much, which is enough for a batch.
const MIN_OPERATOR_BYTES: usize = 4 << 20;

/// A fair pool in which nobody starves. A merge takes all the memory that it finds, and a sort that
/// starts after it would otherwise fail for want of room for its first batch.
#[derive(Debug)]
pub(super) struct SpillingPool(pub FairSpillPool);

impl fmt::Display for SpillingPool {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl MemoryPool for SpillingPool {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.0.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.0.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.0.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.0.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if reservation.size() + additional > MIN_OPERATOR_BYTES {
            return self.0.try_grow(reservation, additional);
        }
        self.0.grow(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.0.memory_limit()
    }
}

/// DataFusion's own files have names, and would outlive a killed process.
impl TempFileFactory for Budget {
    fn create_temp_file(&self, _description: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Nameless {
            file: Arc::new(Mutex::new(self.spill_file()?)),
            budget: self.clone(),
        }))
    }
}

#[derive(Clone)]
struct Nameless {
    file: Arc<Mutex<File>>,
    budget: Budget,
}

impl Nameless {
    fn at<T>(&self, place: SeekFrom, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = file.seek(place).and_then(|_| work(&file));
        outcome.map_err(|error| io::Error::other(self.budget.spill_failure(error)))
    }
}

impl SpillFile for Nameless {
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

impl Write for Nameless {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.at(SeekFrom::End(0), |mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Nameless {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
