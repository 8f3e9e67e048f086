//! One version of a database.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::manifest::Manifest;
use crate::read::Table;

/// The tables of one committed version.
#[derive(Default)]
pub struct Catalog {
    pub(crate) manifest_bytes: Option<Vec<u8>>,
    manifest: Manifest,
    tables: BTreeMap<String, Arc<Table>>,
    /// The reason why each table that is missing from `tables` cannot be opened. One damaged table
    /// must not make the others unreadable.
    pub(crate) failures: BTreeMap<String, String>,
}

impl Catalog {
    pub fn table(&self, name: &str) -> Option<&Arc<Table>> {
        self.tables.get(name)
    }

    /// As [`Self::table`], but a table that exists and cannot be opened is an error.
    pub fn find(&self, name: &str) -> Result<Option<&Arc<Table>>> {
        match self.failures.get(name) {
            Some(failure) => {
                Err(Error::Invalid(format!("the table {name} cannot be opened: {failure}")))
            }
            None => Ok(self.table(name)),
        }
    }

    /// The names of all tables, including those that cannot be opened.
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

    /// The CREATE VIEW statement of each view, by name.
    pub fn views(&self) -> &BTreeMap<String, String> {
        &self.manifest.views
    }

    /// Opens the version with this manifest. Unchanged tables keep their maps and their verified
    /// pages.
    pub(crate) fn successor(&self, directory: &Path, manifest: Manifest) -> Self {
        let mut tables = BTreeMap::new();
        let mut failures = BTreeMap::new();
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
