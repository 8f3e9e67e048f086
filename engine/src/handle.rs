//! Watching and cancelling a query from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::error::{Error, Result};

/// A cheap, shareable view of a running [`crate::Query`].
#[derive(Clone, Debug, Default)]
pub struct Handle(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_cancelled: AtomicBool,
    progress_bits: AtomicU64,
}

impl Handle {
    /// Stops the query at once. It ends on its last estimate, or with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Relaxed)
    }

    /// The share of the work that is done, which moves on between snapshots.
    pub fn progress(&self) -> f64 {
        f64::from_bits(self.0.progress_bits.load(Relaxed))
    }

    pub(crate) fn set_progress(&self, share: f64) {
        self.0.progress_bits.store(share.to_bits(), Relaxed);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
