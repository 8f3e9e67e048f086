//! Which names in a folder are a database's own.

use std::path::Path;

use crate::file::is_data_file_name;
use crate::lock::FILE_NAME as LOCK_FILE_NAME;
use crate::manifest::{DRAFT_FILE_NAME, FILE_NAME};
use crate::store::Store;

impl Store {
    /// Whether `path` names a file that this database, or another in the same folder, uses or could
    /// use. The folder must be named without links.
    pub fn is_database_file(&self, path: &Path) -> bool {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else { return false };
        // Some file systems ignore case.
        let name = name.to_string_lossy().to_lowercase();
        let is_own_name = [FILE_NAME, DRAFT_FILE_NAME, LOCK_FILE_NAME].contains(&&*name)
            || is_data_file_name(&name);
        let is_database = || {
            self.directory().canonicalize().is_ok_and(|own| own == folder)
                || [FILE_NAME, LOCK_FILE_NAME].iter().all(|own| folder.join(own).exists())
        };
        is_own_name && is_database()
    }
}
