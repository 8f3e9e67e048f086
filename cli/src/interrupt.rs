//! Ctrl-C: it cancels the running query, and at any other time ends the program, unless that is the shell.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dbo_engine::Handle;

pub const EXIT_STATUS: u8 = 130;

static WAS_PRESSED: AtomicBool = AtomicBool::new(false);
static IS_SHELL: AtomicBool = AtomicBool::new(false);
static RUNNING: Mutex<Option<Handle>> = Mutex::new(None);

pub fn install() -> Result<(), ctrlc::Error> {
    ctrlc::set_handler(|| {
        WAS_PRESSED.store(true, SeqCst);
        match running().take() {
            Some(handle) => handle.cancel(),
            None if IS_SHELL.load(SeqCst) => {}
            // A load is all or nothing, so it may end at any moment.
            None => std::process::exit(EXIT_STATUS.into()),
        }
    })
}

pub fn was_pressed() -> bool {
    WAS_PRESSED.load(SeqCst)
}

/// Forgets an earlier Ctrl-C, and keeps later ones from ending the program. The shell calls this.
pub fn carry_on() {
    IS_SHELL.store(true, SeqCst);
    WAS_PRESSED.store(false, SeqCst);
}

/// Makes Ctrl-C cancel the query of this `handle` while `work` runs.
pub fn cancelling<T>(handle: Handle, work: impl FnOnce() -> T) -> T {
    *running() = Some(handle);
    let result = work();
    *running() = None;
    result
}

fn running() -> MutexGuard<'static, Option<Handle>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}
