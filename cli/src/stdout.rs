//! What standard output is connected to. Only Unix can tell.

use std::io;

/// Whether output goes to a regular file, and so cannot show on the terminal.
#[cfg(unix)]
pub fn is_file() -> bool {
    use std::os::fd::AsFd;
    let file = io::stdout().as_fd().try_clone_to_owned().map(std::fs::File::from);
    file.and_then(|file| file.metadata()).is_ok_and(|metadata| metadata.is_file())
}

/// Fails as a write would if the reader of a pipe has gone. A query may have nothing to write for
/// long, and must not work on for nobody.
#[cfg(unix)]
pub fn check_open() -> io::Result<()> {
    use std::os::fd::AsFd;

    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    let stdout = io::stdout();
    let mut watched = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
    let events = poll(&mut watched, PollTimeout::ZERO).ok().and_then(|_| watched[0].revents());
    match events {
        Some(events) if events.intersects(PollFlags::POLLERR | PollFlags::POLLHUP) => {
            Err(io::ErrorKind::BrokenPipe.into())
        }
        _ => Ok(()),
    }
}

#[cfg(not(unix))]
pub fn is_file() -> bool {
    false
}

#[cfg(not(unix))]
pub fn check_open() -> io::Result<()> {
    Ok(())
}
