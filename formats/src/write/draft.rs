//! A file that replaces another whole or not at all.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

/// At most this many symbolic links are followed, as on Linux.
const MAX_LINKS: usize = 40;

pub(super) struct Draft {
    target: PathBuf,
    file: File,
    /// Where the system allows, a draft has no name until it is whole, so a killed process leaves none.
    name: Option<TempPath>,
}

/// The file that writing to `path` would change, with no symbolic link left in its path. The file
/// need not exist.
pub(super) fn resolved(path: &Path) -> io::Result<PathBuf> {
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let name = path.file_name().filter(|_| !path.to_string_lossy().ends_with('/'));
        let (folder, name) = path.parent().zip(name).ok_or(ErrorKind::IsADirectory)?;
        let folder = folder.canonicalize().map_err(|error| match error.kind() {
            ErrorKind::NotFound => io::Error::other("its folder does not exist"),
            _ => error,
        })?;
        match path.read_link() {
            Ok(next) => path = folder.join(next),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

impl Draft {
    /// Starts a draft beside `target`, which must be [`resolved`].
    pub fn create(target: PathBuf) -> io::Result<Self> {
        let replaced = target.metadata().ok();
        if replaced.is_some() {
            // A rename would replace even a write-protected file, so check that the target may be
            // written.
            File::options().write(true).open(&target)?;
        }
        let mut options = File::options();
        options.write(true);
        // Until it has the rights of the file that it replaces, a draft is for its owner alone.
        #[cfg(unix)]
        options.mode(if replaced.is_some() { 0o600 } else { 0o666 });
        let folder = folder_of(&target);
        let (file, name) = match nameless::create(folder, options.clone()) {
            Some(file) => (file, None),
            None => {
                let create = |path: &Path| options.create_new(true).open(path);
                let (file, name) = under_draft_name(folder, create)?.into_parts();
                (file, Some(name))
            }
        };
        if let Some(replaced) = &replaced {
            inherit_access(&file, replaced)?;
        }
        Ok(Self { target, file, name })
    }

    pub fn writer(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Renames the draft to its target, and syncs both it and its folder so that it survives a
    /// power cut.
    pub fn publish(self) -> io::Result<()> {
        let folder = folder_of(&self.target);
        self.file.sync_all()?;
        let name = match self.name {
            Some(name) => name,
            None => {
                under_draft_name(folder, |path| nameless::link(&self.file, path))?.into_temp_path()
            }
        };
        name.persist(&self.target)?;
        match File::open(folder) {
            // A folder that may be written to but not read cannot be opened to sync it.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            folder => folder?.sync_all(),
        }
    }
}

fn folder_of(target: &Path) -> &Path {
    target.parent().expect("a resolved path has a folder")
}

fn under_draft_name<T>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    // The library's message would name the draft, which means nothing to the user.
    let made = tempfile::Builder::new().prefix(".dbo-draft").make_in(folder, make);
    made.map_err(|error| error.kind().into())
}

/// Lets nobody read `file` who could not read the one that it replaces.
#[cfg(unix)]
fn inherit_access(file: &File, replaced: &Metadata) -> io::Result<()> {
    const GROUP_BITS: u32 = 0o070;
    let group = Some(replaced.gid());
    let has_group =
        fchown(file, Some(replaced.uid()), group).or_else(|_| fchown(file, None, group));
    let mode = replaced.mode() & 0o777 & if has_group.is_ok() { u32::MAX } else { !GROUP_BITS };
    file.set_permissions(PermissionsExt::from_mode(mode))
}

#[cfg(not(unix))]
fn inherit_access(file: &File, replaced: &Metadata) -> io::Result<()> {
    file.set_permissions(replaced.permissions())
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};

    use super::*;

    fn descriptor_path(file: &File) -> PathBuf {
        format!("/proc/self/fd/{}", file.as_raw_fd()).into()
    }

    /// Creates a file with no name. Returns `None` if the file system cannot, or if the file could
    /// not be given a name later.
    pub fn create(folder: &Path, mut options: OpenOptions) -> Option<File> {
        let file = options.custom_flags(OFlag::O_TMPFILE.bits()).open(folder).ok()?;
        descriptor_path(&file).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let follow = AtFlags::AT_SYMLINK_FOLLOW;
        Ok(nix::unistd::linkat(AT_FDCWD, &descriptor_path(file), AT_FDCWD, name, follow)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::*;

    pub fn create(_: &Path, _: OpenOptions) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
