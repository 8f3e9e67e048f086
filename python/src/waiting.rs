//! Waiting for the engine, in a way that lets other threads run and a KeyboardInterrupt through.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use dbo_engine::Handle;
use pyo3::prelude::*;

const SIGNAL_POLL: Duration = Duration::from_millis(20);

/// An exception from a signal cancels the `handle`, and is given with what `work` then ends on.
pub(crate) fn wait<T: Send>(
    py: Python,
    handle: &Handle,
    work: impl FnOnce() -> T + Send,
) -> (T, PyResult<()>) {
    py.detach(|| {
        std::thread::scope(|scope| {
            let ((running, ended), mut signal) = (channel::<()>(), Ok(()));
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
