//! A database directory: versions for readers, and one transaction at a time for writers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::error::Result;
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
}

impl Catalog {
    pub fn table(&self, name: &str) -> Option<&Arc<Table>> {
        self.tables.get(name)
    }

    /// The tables, by name.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values()
    }

    /// The text of each view's query, by name.
    pub fn views(&self) -> &BTreeMap<String, String> {
        &self.manifest.views
    }

    /// The version with this manifest. Unchanged tables keep their maps and verified pages.
    pub(crate) fn successor(&self, directory: &Path, manifest: Manifest) -> Result<Self> {
        let mut tables = BTreeMap::new();
        for (name, entry) in &manifest.tables {
            let table = match self.table(name) {
                Some(table) if self.manifest.tables[name] == *entry => table.clone(),
                _ => Arc::new(Table::open(directory, name, entry)?),
            };
            tables.insert(name.clone(), table);
        }
        Ok(Self { manifest_bytes: None, manifest, tables })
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
        while bytes != latest.manifest_bytes {
            match latest
                .successor(&self.directory, Manifest::parse(&self.directory, bytes.as_deref())?)
            {
                Ok(catalog) => {
                    *latest = Arc::new(Catalog { manifest_bytes: bytes.clone(), ..catalog })
                }
                Err(error) => {
                    // A commit may have removed the files of the manifest that was just read.
                    let newer = Manifest::read_bytes(&self.directory)?;
                    if newer == std::mem::replace(&mut bytes, newer.clone()) {
                        return Err(error);
                    }
                }
            }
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
