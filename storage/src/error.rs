//! What can go wrong in storage, sorted by remedy.

use std::io;
use std::path::{Path, PathBuf};

use arrow::error::ArrowError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },

    #[error("{} is damaged: {problem}. Restore it from a backup, or load the data again", path.display())]
    Damaged { path: PathBuf, problem: String },

    #[error("{} has format version {found}, which only a newer dbo can read", path.display())]
    NewerFormat { path: PathBuf, found: u32 },

    #[error("another process is writing to {}; try again when it has finished", .0.display())]
    Locked(PathBuf),

    /// The data or the table definition cannot be stored.
    #[error("{0}")]
    Invalid(String),

    /// A value in a user's file is not of its column's type.
    #[error("{0}")]
    Mistyped(String),

    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Error {
    pub(crate) fn damaged(path: &Path, problem: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// Names the file in an I/O error. Every I/O call passes through here, so tests can make each one
/// fail.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        let name = |cause| Error::Io { path: path.to_owned(), cause };
        #[cfg(test)]
        crate::faults::inject(path).map_err(name)?;
        self.map_err(name)
    }
}
