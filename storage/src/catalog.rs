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
    /// Why each of the other tables cannot be opened. That must not stand in the way of the rest.
    pub(crate) failures: BTreeMap<String, String>,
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

    /// The CREATE VIEW statement of each view, by name.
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
