//! The lock that lets one writer at a time into a database's directory.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::error::{At, Error, Result};
use crate::file::sync_directory;

pub(crate) const FILE_NAME: &str = "lock";
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The exclusive right to write, which lasts until this is dropped.
pub(crate) struct WriteLock(File);

impl WriteLock {
    /// Makes the directory if it is missing. While another writer has the lock, `on_wait` is called
    /// every few milliseconds, and may end the wait with an error.
    pub fn acquire<E: From<Error>>(
        directory: &Path,
        timeout: Duration,
        mut on_wait: impl FnMut() -> Result<(), E>,
    ) -> Result<Self, E> {
        create_durably(directory)?;
        let path = directory.join(FILE_NAME);
        let started = Instant::now();
        let file = File::options().create(true).append(true).open(&path);
        let file = file
            .map_err(|error| {
                io::Error::new(error.kind(), format!("the database cannot be changed: {error}"))
            })
            .at(directory)?;
        while let Err(error) = file.try_lock() {
            match error {
                TryLockError::WouldBlock if started.elapsed() < timeout => {
                    on_wait()?;
                    std::thread::sleep(POLL_INTERVAL)
                }
                TryLockError::WouldBlock => return Err(Error::Locked(directory.to_owned()).into()),
                TryLockError::Error(cause) => return Err(Error::Io { path, cause }.into()),
            }
        }
        Ok(Self(file))
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        // Closing the file is not enough, as a child that was forked meanwhile has it open too.
        let _ = self.0.unlock();
    }
}

/// Creates a directory and syncs its parents. A directory's name is in its parent, so a power cut
/// could otherwise lose it whole.
fn create_durably(directory: &Path) -> Result<()> {
    let directory = std::path::absolute(directory).at(directory)?;
    let missing = directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(&directory).at(&directory)?;
    directory.ancestors().skip(1).take(missing).try_for_each(sync_directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_ends_though_a_copy_of_its_file_stays_open() {
        let directory = tempfile::tempdir().unwrap();
        let acquire =
            || WriteLock::acquire(directory.path(), Duration::ZERO, || Ok::<_, Error>(()));
        let lock = acquire().unwrap();
        // A forked child has just such a copy.
        let _inherited = lock.0.try_clone().unwrap();
        assert!(matches!(acquire(), Err(Error::Locked(_))));
        drop(lock);
        assert!(acquire().is_ok());
    }
}
