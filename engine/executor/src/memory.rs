//! The memory that queries share, and the temporary files that take what does not fit.
//!
//! An operator holds a [`Reservation`] for its state. If that cannot grow, the operator spills.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dbo_common::error::{Error, Result};

/// An operator may always hold this much, so that no query starves while others fill the pool.
pub const MIN_OPERATOR_BYTES: usize = 8 << 20;

/// About the most bytes of values that one thread reads at a time.
pub(crate) const MORSEL_BYTES: usize = 2 << 20;

/// The most rows of this size whose values one thread should read at a time.
pub(crate) fn morsel_rows(row_bytes: usize) -> usize {
    (MORSEL_BYTES / row_bytes.max(1)).max(1)
}

/// The memory of all the queries of one database.
#[derive(Debug)]
pub struct MemoryPool {
    limit: usize,
    reserved: Mutex<usize>,
}

/// What one query may use of the machine.
#[derive(Clone, Debug)]
pub struct Budget {
    /// The most that the query takes if it runs alone.
    pub memory_bytes: usize,
    pub spill_directory: PathBuf,
    account: Arc<Account>,
}

#[derive(Debug)]
struct Account {
    pool: Arc<MemoryPool>,
    /// What the query has reserved, or `None` once it has ended.
    reserved: Mutex<Option<usize>>,
}

/// Memory that one operator holds. Dropping the reservation gives it back.
#[derive(Debug)]
pub struct Reservation {
    account: Arc<Account>,
    bytes: usize,
}

/// No lock here guards an invariant that a panic could break.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MemoryPool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, reserved: Mutex::new(0) })
    }

    /// A budget for each of so many engines that run one statement side by side.
    pub fn budget(self: &Arc<Self>, engines: usize) -> Budget {
        Budget {
            memory_bytes: self.limit / engines,
            spill_directory: std::env::temp_dir(),
            account: Arc::new(Account { pool: self.clone(), reserved: Mutex::new(Some(0)) }),
        }
    }
}

impl Budget {
    /// The share for hash tables, and for all that DataFusion counts. It uses about as much again uncounted.
    pub fn table_bytes(&self) -> usize {
        self.memory_bytes / 2
    }

    /// The share for the partitions that are being written or joined.
    pub fn partition_bytes(&self) -> usize {
        self.memory_bytes / 4
    }

    /// An empty reservation.
    pub fn reservation(&self) -> Reservation {
        Reservation { account: self.account.clone(), bytes: 0 }
    }

    /// The bytes that the query could still reserve before it holds `share` bytes in all.
    pub(crate) fn room_within(&self, share: usize) -> usize {
        let Account { pool, reserved } = &*self.account;
        let own = lock(reserved).unwrap_or(0);
        let free = pool.limit.saturating_sub(*lock(&pool.reserved));
        share.saturating_sub(own).min(free.max(MIN_OPERATOR_BYTES))
    }

    /// Gives back all that the query holds. Its state may be freed later, in the background, and the
    /// plan of the next query must not depend on when.
    pub fn close(&self) {
        if let Some(bytes) = lock(&self.account.reserved).take() {
            *lock(&self.account.pool.reserved) -= bytes;
        }
    }

    /// The file has no name, so the system removes it however the process ends.
    pub fn spill_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.spill_directory).map_err(|error| self.spill_failure(error))
    }

    pub fn spill_failure(&self, error: io::Error) -> Error {
        let directory = self.spill_directory.display();
        Error::Execution(format!(
            "cannot keep the query's temporary data in {directory}: {error}. Free some space, set TMPDIR, or raise the memory limit"
        ))
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns false, and stays as it is, if the pool has no room for so many `bytes`.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        self.resize_if(bytes, |available| bytes <= available.max(MIN_OPERATOR_BYTES))
    }

    /// Records memory that is in use whether or not the pool has room.
    pub fn resize(&mut self, bytes: usize) {
        self.resize_if(bytes, |_| true);
    }

    /// `fits` is told the most bytes that the pool could give this reservation.
    fn resize_if(&mut self, bytes: usize, fits: impl FnOnce(usize) -> bool) -> bool {
        let Account { pool, reserved } = &*self.account;
        let Some(of_query) = &mut *lock(reserved) else { return true };
        let of_pool = &mut *lock(&pool.reserved);
        if !fits(self.bytes + pool.limit.saturating_sub(*of_pool)) {
            return false;
        }
        *of_query = *of_query - self.bytes + bytes;
        *of_pool = *of_pool - self.bytes + bytes;
        self.bytes = bytes;
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::{MIN_OPERATOR_BYTES, MemoryPool};

    const LIMIT: usize = 10 * MIN_OPERATOR_BYTES;

    #[test]
    fn queries_share_the_pool_and_each_keeps_a_minimum() {
        let pool = MemoryPool::new(LIMIT);
        let mut heavy = pool.budget(1).reservation();
        let mut light = pool.budget(1).reservation();
        assert!(heavy.try_resize(LIMIT));
        assert!(!light.try_resize(2 * MIN_OPERATOR_BYTES));
        assert!(light.try_resize(MIN_OPERATOR_BYTES));
        drop(heavy);
        assert!(light.try_resize(LIMIT));
        assert!(!light.try_resize(LIMIT + 1));
    }

    #[test]
    fn a_closed_budget_gives_its_memory_back_once() {
        let pool = MemoryPool::new(LIMIT);
        let budget = pool.budget(1);
        let mut late = budget.reservation();
        assert!(late.try_resize(LIMIT));
        budget.close();
        let mut next = pool.budget(1).reservation();
        assert!(next.try_resize(LIMIT));
        drop(late);
        assert!(!pool.budget(1).reservation().try_resize(LIMIT));
    }
}
