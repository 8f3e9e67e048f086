//! A database directory: versions for readers, and one transaction at a time for writers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::manifest::Manifest;
use crate::read::Table;
use crate::transaction::Transaction;

/// How long a writer waits for another.
const WRITER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Store {
    directory: PathBuf,
    latest: Mutex<Arc<Catalog>>,
}

/// The tables of one committed version.
#[derive(Default)]
pub struct Catalog {
    manifest_bytes: Option<Vec<u8>>,
    manifest: Manifest,
    tables: BTreeMap<String, Arc<Table>>,
    /// Why each of the other tables cannot be opened. That must not stand in the way of the rest.
    failures: BTreeMap<String, String>,
}

impl Catalog {
    pub fn table(&self, name: &str) -> Option<&Arc<Table>> {
        self.tables.get(name)
    }

    /// As [`Self::table`], but one that cannot be opened is an error.
    pub fn find(&self, name: &str) -> Result<Option<&Arc<Table>>> {
        match self.failures.get(name) {
            Some(failure) => {
                Err(Error::Invalid(format!("the table {name} cannot be opened: {failure}")))
            }
            None => Ok(self.table(name)),
        }
    }

    /// Those that cannot be opened count too.
    pub fn table_names(&self) -> impl Iterator<Item = &String> {
        self.manifest.tables.keys()
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.manifest.tables.contains_key(name)
    }

    /// The tables that can be opened, by name.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    /// The text of each view's query, by name.
    pub fn views(&self) -> &BTreeMap<String, String> {
        &self.manifest.views
    }

    /// The version with this manifest. Unchanged tables keep their maps and verified pages.
    pub(crate) fn successor(&self, directory: &Path, manifest: Manifest) -> Self {
        let (mut tables, mut failures) = (BTreeMap::new(), BTreeMap::new());
        for (name, entry) in &manifest.tables {
            let unchanged =
                self.table(name).filter(|_| self.manifest.tables[name] == *entry).cloned();
            match unchanged.map_or_else(|| Table::open(directory, name, entry).map(Arc::new), Ok) {
                Ok(table) => _ = tables.insert(name.clone(), table),
                Err(error) => _ = failures.insert(name.clone(), error.to_string()),
            }
        }
        Self { manifest_bytes: None, manifest, tables, failures }
    }
}

impl Store {
    /// A store in `directory`, which is made by the first write.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self { directory: directory.into(), latest: Mutex::default() }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The latest committed version: the same `Arc` for as long as nothing is committed.
    pub fn catalog(&self) -> Result<Arc<Catalog>> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        let mut bytes = Manifest::read_bytes(&self.directory)?;
        let mut is_stale = bytes != latest.manifest_bytes || !latest.failures.is_empty();
        while is_stale {
            let catalog = latest
                .successor(&self.directory, Manifest::parse(&self.directory, bytes.as_deref())?);
            *latest = Arc::new(Catalog { manifest_bytes: bytes.clone(), ..catalog });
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
        self.begin_within(WRITER_PATIENCE)
    }

    pub fn begin_within(&self, patience: Duration) -> Result<Transaction> {
        Transaction::begin(&self.directory, patience)
    }
}
