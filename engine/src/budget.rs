//! What one query may use of the machine.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use dbo_common::error::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Budget {
    pub memory_bytes: usize,
    pub spill_directory: PathBuf,
}

impl Budget {
    /// For hash tables, and for all that DataFusion counts. It uses about as much again uncounted.
    pub fn table_bytes(&self) -> usize {
        self.memory_bytes / 2
    }

    /// For the partitions that are being joined.
    pub fn partition_bytes(&self) -> usize {
        self.memory_bytes / 4
    }

    /// The file has no name, so the system removes it however the process ends.
    pub fn spill_file(&self) -> Result<File> {
        tempfile::tempfile_in(&self.spill_directory).map_err(|error| self.spill_failure(error))
    }

    pub fn spill_failure(&self, error: io::Error) -> Error {
        let directory = self.spill_directory.display();
        Error::Execution(format!(
            "cannot keep the query's temporary data in {directory}: {error}. Free some space, set TMPDIR, or raise the memory limit"
        ))
    }
}
