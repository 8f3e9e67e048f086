//! A database directory: versions for readers, and one transaction at a time for writers.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::error::{At, Error, Result};
use crate::file::is_data_file_name;
use crate::manifest::{Manifest, TableEntry};
use crate::read::Table;
use crate::write::{LoadOptions, Loader, TableDefinition};

const LOCK_FILE_NAME: &str = "lock";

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

    /// The version with this manifest. Unchanged tables keep their maps and verified pages.
    fn successor(&self, directory: &Path, manifest_bytes: Option<Vec<u8>>) -> Result<Self> {
        let manifest = Manifest::parse(directory, manifest_bytes.as_deref())?;
        let mut tables = BTreeMap::new();
        for (name, entry) in &manifest.tables {
            let table = match self.table(name) {
                Some(table) if self.manifest.tables[name] == *entry => table.clone(),
                _ => Arc::new(Table::open(directory, name, entry)?),
            };
            tables.insert(name.clone(), table);
        }
        Ok(Self { manifest_bytes, manifest, tables })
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
            match latest.successor(&self.directory, bytes.clone()) {
                Ok(catalog) => *latest = Arc::new(catalog),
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

    /// Starts the one transaction that a directory may have at a time.
    pub fn begin(&self) -> Result<Transaction> {
        let directory = self.directory.clone();
        fs::create_dir_all(&directory).at(&directory)?;
        let path = directory.join(LOCK_FILE_NAME);
        let lock = File::options().create(true).append(true).open(&path).at(&path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Error::Locked(directory)),
            Err(TryLockError::Error(cause)) => return Err(Error::Io { path, cause }),
            Ok(()) => {}
        }
        let bytes = Manifest::read_bytes(&directory)?;
        let manifest = Manifest::parse(&directory, bytes.as_deref())?;
        if bytes.is_none() {
            // Data files are only ever made beside a manifest. Without one, they are all that is
            // left of a database, and must not be taken for garbage.
            if !data_files(&directory)?.is_empty() {
                return Err(Error::damaged(&directory, "it has data files but no manifest"));
            }
            manifest.write(&directory)?;
        }
        remove_garbage(&directory)?;
        Ok(Transaction { directory, manifest, _lock: lock })
    }
}

/// Changes that no reader sees until [`Transaction::commit`]. Dropping it discards them.
pub struct Transaction {
    directory: PathBuf,
    manifest: Manifest,
    _lock: File,
}

impl Transaction {
    /// Starts a table, which replaces any of the same name.
    pub fn load(
        &mut self,
        definition: TableDefinition,
        options: LoadOptions,
    ) -> Result<Loader<'_>> {
        Loader::new(self, definition, options)
    }

    pub fn commit(self) -> Result<()> {
        self.manifest.write(&self.directory)
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn put(&mut self, name: String, table: TableEntry) {
        self.manifest.tables.insert(name, table);
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // What cannot be removed now is removed when the next transaction begins.
        let _ = remove_garbage(&self.directory);
    }
}

/// Removes the data files that the stored manifest does not use. The caller holds the lock.
fn remove_garbage(directory: &Path) -> Result<()> {
    let Some(bytes) = Manifest::read_bytes(directory)? else { return Ok(()) };
    let manifest = Manifest::parse(directory, Some(&bytes))?;
    let in_use: HashSet<&str> = manifest.file_names().collect();
    for name in data_files(directory)? {
        if !in_use.contains(name.as_str()) {
            let path = directory.join(name);
            fs::remove_file(&path).at(&path)?;
        }
    }
    Ok(())
}

fn data_files(directory: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(directory).at(directory)? {
        let name = entry.at(directory)?.file_name().into_string();
        names.extend(name.ok().filter(|name| is_data_file_name(name)));
    }
    Ok(names)
}
