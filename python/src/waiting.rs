//! Waiting for the engine, in a way that lets other threads run and a KeyboardInterrupt through.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use dbo_engine::Handle;
use pyo3::prelude::*;

const SIGNAL_POLL: Duration = Duration::from_millis(20);

/// Runs `work` on another thread, while this one handles Python's signals. If a handler raises an
/// exception, the `handle` is cancelled. Gives the outcome of the work, and any such exception.
pub(crate) fn wait<T: Send>(
    py: Python,
    handle: &Handle,
    work: impl FnOnce() -> T + Send,
) -> (T, PyResult<()>) {
    py.detach(|| {
        std::thread::scope(|scope| {
            // Nothing is sent: the receiver learns that the work has ended when the sender is dropped.
            let (running, ended) = channel::<()>();
            let mut signal = Ok(());
            let thread = scope.spawn(move || {
                let _running = running;
                work()
            });
            while signal.is_ok()
                && ended.recv_timeout(SIGNAL_POLL) == Err(RecvTimeoutError::Timeout)
            {
                signal = Python::attach(|py| py.check_signals()).inspect_err(|_| handle.cancel());
            }
            (thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), signal)
        })
    })
}
