//! What the thread that runs a script shares with the requests about it: the lines that wait for
//! the client, the means to stop it, and its answer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dbo_engine::{Error, Handle, Result};
use tokio::sync::Notify;

use crate::answer::Answer;

/// A client that is further behind skips to the newest estimate.
const MAX_WAITING_ESTIMATES: usize = 16;
/// Final lines are never skipped, so a script fails once so much is waiting.
const MAX_WAITING_BYTES: usize = 256 << 20;

/// A line of JSON for the client.
pub(crate) enum Line {
    /// A running snapshot, which a later one may replace.
    Running(Vec<u8>),
    /// The last snapshot of a statement, or a failure.
    Final(Vec<u8>),
}

impl Line {
    fn is_running(&self) -> bool {
        matches!(self, Self::Running(_))
    }

    fn len(&self) -> usize {
        let (Self::Running(bytes) | Self::Final(bytes)) = self;
        bytes.len()
    }
}

#[derive(Default)]
pub(crate) struct Job {
    state: Mutex<JobState>,
    has_news: Notify,
}

#[derive(Default)]
pub(crate) struct JobState {
    lines: VecDeque<Line>,
    /// The total length of `lines`.
    waiting_bytes: usize,
    is_stopped: bool,
    pub has_ended: bool,
    /// The handle of the statement under way.
    pub handle: Handle,
    /// The answer of the last statement that had columns.
    pub answer: Option<Arc<Answer>>,
}

impl Job {
    pub fn state(&self) -> MutexGuard<'_, JobState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Cancels the statement under way, in whichever phase it is, and the rest of the script.
    pub fn stop(&self) {
        let mut state = self.state();
        state.is_stopped = true;
        state.handle.cancel();
    }

    pub fn is_stopped(&self) -> bool {
        self.state().is_stopped
    }

    /// Gives the handle for the next statement, which [`Self::stop`] cancels from now on.
    pub fn begin_statement(&self) -> Result<Handle> {
        let mut state = self.state();
        if state.waiting_bytes > MAX_WAITING_BYTES {
            return Err(Error::Execution("the client has left too many results unread".into()));
        }
        state.handle = Handle::default();
        if state.is_stopped {
            state.handle.cancel();
        }
        Ok(state.handle.clone())
    }

    pub fn post(&self, line: Line) {
        let state = &mut *self.state();
        let estimates = state.lines.iter().rev().take_while(|line| line.is_running()).count();
        if estimates >= MAX_WAITING_ESTIMATES {
            while let Some(skipped) = state.lines.pop_back_if(|line| line.is_running()) {
                state.waiting_bytes -= skipped.len();
            }
        }
        state.waiting_bytes += line.len();
        state.lines.push_back(line);
        self.has_news.notify_one();
    }

    pub fn end(&self) {
        self.state().has_ended = true;
        self.has_news.notify_one();
    }

    /// Waits for the next line. Gives `None` once the script has ended and all lines are taken.
    pub async fn next_line(&self) -> Option<Vec<u8>> {
        loop {
            {
                let mut state = self.state();
                if let Some(Line::Running(line) | Line::Final(line)) = state.lines.pop_front() {
                    state.waiting_bytes -= line.len();
                    return Some(line);
                } else if state.has_ended {
                    return None;
                }
            }
            self.has_news.notified().await;
        }
    }

    pub fn discard_lines(&self) {
        let mut state = self.state();
        state.lines = VecDeque::new();
        state.waiting_bytes = 0;
    }
}
