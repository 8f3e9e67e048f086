//! A database directory: versions for readers, and one transaction at a time for writers.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::lock::WriteLock;
use crate::manifest::Manifest;
use crate::write::Transaction;

/// How long a writer waits for another.
const WRITER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Store {
    directory: PathBuf,
    latest: Mutex<Arc<Catalog>>,
}

impl Store {
    /// A store in `directory`, which is made by the first write.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), latest: Mutex::default() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The latest committed version. It is the same `Arc` for as long as nothing is committed.
    pub fn catalog(&self) -> Result<Arc<Catalog>> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let mut bytes = Manifest::read_bytes(&self.directory)?;
        let mut is_stale = bytes != latest.manifest_bytes || !latest.failures.is_empty();
        while is_stale {
            let mut catalog = latest
                .successor(&self.directory, Manifest::parse(&self.directory, bytes.as_deref())?);
            catalog.manifest_bytes = bytes.clone();
            *latest = Arc::new(catalog);
            // A commit may have removed the files of the manifest that was just read.
            if !latest.failures.is_empty() {
                bytes = Manifest::read_bytes(&self.directory)?;
            }
            is_stale = bytes != latest.manifest_bytes;
        }
        Ok(latest.clone())
    }

    /// Starts the one transaction that a directory may have at a time. It waits a while for another.
    pub fn begin(&self) -> Result<Transaction> {
        self.begin_within(WRITER_TIMEOUT)
    }

    pub fn begin_within(&self, timeout: Duration) -> Result<Transaction> {
        let lock = WriteLock::acquire(&self.directory, timeout, || Ok::<_, Error>(()))?;
        Transaction::begin(&self.directory, lock)
    }

    /// As [`Self::begin`]. While it waits it keeps calling `on_wait`, whose error ends the wait.
    pub fn begin_watched<E: From<Error>>(
        &self,
        on_wait: impl FnMut() -> Result<(), E>,
    ) -> Result<Transaction, E> {
        let lock = WriteLock::acquire(&self.directory, WRITER_TIMEOUT, on_wait)?;
        Ok(Transaction::begin(&self.directory, lock)?)
    }
}
