//! Watching and cancelling a query from another thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::error::{Error, Result};

/// A cheap, shareable view of a running `Query`.
#[derive(Clone, Debug, Default)]
pub struct Handle(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    is_cancelled: AtomicBool,
    progress_bits: AtomicU64,
    note: OnceLock<String>,
}

/// Handles are equal if they belong to the same query.
impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Handle {}

impl std::hash::Hash for Handle {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl Handle {
    /// Stops the query at once. It ends on its last estimate, or with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Relaxed)
    }

    /// The share of the work that is done. It also advances between snapshots.
    pub fn progress(&self) -> f64 {
        f64::from_bits(self.0.progress_bits.load(Relaxed))
    }

    /// The note that says why the query has no estimate, once it has fallen back to running
    /// exactly.
    pub fn note(&self) -> Option<&str> {
        self.0.note.get().map(String::as_str)
    }

    /// Sets the note, unless the query already has one.
    pub fn set_note(&self, note: String) {
        self.0.note.get_or_init(|| note);
    }

    pub fn set_progress(&self, share: f64) {
        self.0.progress_bits.store(share.to_bits(), Relaxed);
    }

    pub fn interrupt(&self, deadline: Option<Instant>) -> Interrupt<'_> {
        Interrupt { handle: Some(self), deadline }
    }
}

/// A test for cancellation and for a deadline. Loops check it once for each vector, so that none
/// outlasts either.
#[derive(Clone, Copy)]
pub struct Interrupt<'a> {
    handle: Option<&'a Handle>,
    deadline: Option<Instant>,
}

impl Interrupt<'_> {
    pub const NEVER: Self = Self { handle: None, deadline: None };

    /// Fails with [`Error::Cancelled`] if the query is cancelled or the deadline has passed.
    pub fn check(self) -> Result<()> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if is_late || self.handle.is_some_and(Handle::is_cancelled) {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }
}
