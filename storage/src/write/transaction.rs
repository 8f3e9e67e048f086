//! The changes of the one writer that a database may have at a time.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use arrow::datatypes::{Schema, SchemaRef};

use super::{LoadOptions, Loader, index};
use crate::catalog::Catalog;
use crate::error::{At, Error, Result};
use crate::file::{FileWriter, file_names, is_data_file_name, sync_directory};
use crate::lock::WriteLock;
use crate::manifest::{ColumnEntry, Constraints, DRAFT_FILE_NAME, Manifest, TableEntry, TypeEntry};
use crate::physical::stored_type;
use crate::read::{Table, is_indexable};

pub const MAX_COLUMNS: usize = 10_000;

pub struct TableDefinition {
    pub name: String,
    pub schema: SchemaRef,
    /// Columns to index, besides the integer columns that look unique.
    pub key_columns: Vec<String>,
    /// A label by which the table's maker can know its own work again.
    pub origin: Option<String>,
}

/// Changes that no reader sees until [`Transaction::commit`]. Dropping it discards them.
pub struct Transaction {
    directory: PathBuf,
    manifest: Manifest,
    _lock: WriteLock,
}

impl Transaction {
    pub(crate) fn begin(directory: &Path, lock: WriteLock) -> Result<Self> {
        let bytes = Manifest::read_bytes(directory)?;
        let manifest = Manifest::parse(directory, bytes.as_deref())?;
        if bytes.is_none() {
            manifest.write(directory)?;
        }
        remove_garbage(directory)?;
        Ok(Self { directory: directory.to_owned(), manifest, _lock: lock })
    }

    /// The database with the changes so far.
    pub fn catalog(&self) -> Catalog {
        Catalog::default().successor(&self.directory, self.manifest.clone())
    }

    /// Starts a table, which replaces any of the same name. Names are kept in lower case.
    pub fn load(
        &mut self,
        definition: TableDefinition,
        options: LoadOptions,
    ) -> Result<Loader<'_>> {
        let name = definition.name.to_lowercase();
        if self.manifest.views.contains_key(&name) || name.is_empty() {
            return Err(Error::Invalid(format!(
                "a table cannot be named \"{name}\", as that is empty or the name of a view"
            )));
        }
        let mut entry = TableEntry {
            origin: definition.origin,
            columns: column_entries(&definition.schema)?,
            ..TableEntry::default()
        };
        for key in &definition.key_columns {
            let position = definition.schema.fields().iter().position(|field| field.name() == key);
            entry.declared_keys.push(
                position.ok_or_else(|| Error::Invalid(format!("{name} has no column {key}")))?,
            );
        }
        let empty = Table::open(&self.directory, &name, &entry)?;
        Loader::new(self, entry, empty, options)
    }

    /// Starts to add, delete and update rows of a table.
    pub fn change(&mut self, name: &str, options: LoadOptions) -> Result<Loader<'_>> {
        let schema = self.entry(name)?.clone().schema(&self.directory)?;
        self.widen(name, &schema, options)
    }

    /// As [`Self::change`], and casts the stored rows to the types of `schema`.
    pub fn widen(
        &mut self,
        name: &str,
        schema: &Schema,
        options: LoadOptions,
    ) -> Result<Loader<'_>> {
        let entry = self.entry(name)?.clone();
        if schema.fields().len() != entry.columns.len() {
            return Err(Error::Invalid(format!("{name} has {} columns", entry.columns.len())));
        }
        let old = Table::open(&self.directory, name, &entry)?;
        Loader::new(self, TableEntry { columns: column_entries(schema)?, ..entry }, old, options)
    }

    /// Sets a table's constraints. Loaders enforce NOT NULL from now on, but the caller must see
    /// that keys stay unique.
    pub fn constrain(&mut self, name: &str, constraints: Constraints) -> Result<()> {
        self.entry(name)?.constraints = constraints;
        Ok(())
    }

    pub fn set_origin(&mut self, name: &str, origin: Option<String>) -> Result<()> {
        self.entry(name)?.origin = origin;
        Ok(())
    }

    /// Indexes each of these columns that has no index yet.
    pub fn create_index(
        &mut self,
        table: &str,
        name: &str,
        columns: &[usize],
        memory_bytes: usize,
    ) -> Result<()> {
        let mut entry = self.entry(table)?.clone();
        let directory = &self.directory;
        let schema = entry.schema(directory)?;
        entry.named_indexes.insert(name.to_owned(), columns.to_vec());
        for &column in columns {
            let field = schema.field(column);
            if !is_indexable(field.data_type()) {
                return Err(Error::Invalid(format!(
                    "only numbers, dates, times and text can be indexed, and {} is none of those",
                    field.name()
                )));
            }
            for position in 0..entry.segments.len() {
                if entry.segments[position].indexes.iter().all(|index| index.column != column) {
                    let part = |segments: &[_]| {
                        Table::open(
                            directory,
                            table,
                            &TableEntry { segments: segments.to_vec(), ..entry.clone() },
                        )
                    };
                    let earlier = part(&entry.segments[..position])?;
                    let segment = part(&entry.segments[position..=position])?;
                    let earlier = earlier.any_index(column)?.map(AsRef::as_ref);
                    let (index, _) = index::build(
                        FileWriter::named(directory)?,
                        &segment,
                        column,
                        &entry.key_columns(),
                        earlier,
                        memory_bytes,
                    )?;
                    entry.segments[position].indexes.push(index);
                }
            }
        }
        self.put(table, entry);
        Ok(())
    }

    /// Drops an index, and returns whether it existed. Its columns stay indexed if they are keys
    /// otherwise.
    pub fn drop_index(&mut self, name: &str) -> bool {
        self.manifest.tables.values_mut().any(|table| {
            let Some(columns) = table.named_indexes.remove(name) else { return false };
            let keys = table.key_columns();
            for segment in &mut table.segments {
                segment.indexes.retain(|index| {
                    !columns.contains(&index.column) || keys.contains(&index.column)
                });
            }
            true
        })
    }

    /// Drops a table, and returns whether it existed.
    pub fn drop_table(&mut self, name: &str) -> bool {
        self.manifest.tables.remove(name).is_some()
    }

    /// Stores a CREATE VIEW statement under a name, and replaces any earlier one.
    pub fn put_view(&mut self, name: &str, sql: String) -> Result<()> {
        if self.manifest.tables.contains_key(name) {
            return Err(Error::Invalid(format!("there is a table named {name}")));
        }
        self.manifest.views.insert(name.to_owned(), sql);
        Ok(())
    }

    /// Drops a view, and returns whether it existed.
    pub fn drop_view(&mut self, name: &str) -> bool {
        self.manifest.views.remove(name).is_some()
    }

    pub fn commit(self) -> Result<()> {
        self.manifest.write(&self.directory)
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn put(&mut self, name: &str, table: TableEntry) {
        self.manifest.tables.insert(name.to_owned(), table);
    }

    fn entry(&mut self, name: &str) -> Result<&mut TableEntry> {
        self.manifest
            .tables
            .get_mut(name)
            .ok_or_else(|| Error::Invalid(format!("there is no table named {name}")))
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // What cannot be removed now is removed when the next transaction begins.
        let _ = remove_garbage(&self.directory);
    }
}

fn column_entries(schema: &Schema) -> Result<Vec<ColumnEntry>> {
    if !(1..=MAX_COLUMNS).contains(&schema.fields().len()) {
        return Err(Error::Invalid(format!(
            "a table needs a column, and the limit is {MAX_COLUMNS} columns"
        )));
    }
    let mut names = HashSet::new();
    let entries = schema.fields().iter().map(|field| {
        let name = field.name();
        let data_type = field.data_type();
        if !names.insert(name.to_lowercase()) {
            return Err(Error::Invalid(format!("there are two columns named {name}")));
        }
        let stored = stored_type(data_type).ok_or_else(|| {
            Error::Invalid(format!(
                "column {name} has the type {data_type}, which cannot be stored"
            ))
        })?;
        Ok(ColumnEntry { name: name.clone(), data_type: TypeEntry::of(&stored) })
    });
    entries.collect()
}

/// Removes the files that the stored manifest does not use. The caller holds the lock.
fn remove_garbage(directory: &Path) -> Result<()> {
    let Some(bytes) = Manifest::read_bytes(directory)? else { return Ok(()) };
    let manifest = Manifest::parse(directory, Some(&bytes))?;
    let in_use: HashSet<&str> = manifest.file_names().collect();
    let garbage = file_names(directory, |name| {
        name == DRAFT_FILE_NAME || is_data_file_name(name) && !in_use.contains(name)
    })?;
    if !garbage.is_empty() {
        // A commit may have failed after its rename, which a power cut could then still undo.
        sync_directory(directory)?;
    }
    garbage
        .into_iter()
        .map(|name| directory.join(name))
        .try_for_each(|path| fs::remove_file(&path).at(&path))
}
