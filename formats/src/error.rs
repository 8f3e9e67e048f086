//! What can go wrong with a user's file.
//!
//! Reading fails with the errors of storage, as the two share their rules for types and conversions.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

pub(crate) use dbo_storage::{Error, Result};

/// A file could not be written. Any file that had its name is unchanged.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {}: {problem}", path.display())]
pub struct WriteError {
    path: PathBuf,
    problem: String,
}

impl WriteError {
    pub(crate) fn new(path: &Path, problem: impl Display) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause })
    }
}
