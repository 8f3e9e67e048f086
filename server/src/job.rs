//! One script under way, and the lines that wait for its client.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dbo_engine::export::{PageRows, write_page};
use dbo_engine::{
    Comparison, Database, Error, Handle, Options, Query, Result, Snapshot, State, Statement,
};
use serde_json::json;
use tokio::sync::Notify;

/// A client that is further behind skips to the newest estimate.
const MAX_WAITING_ESTIMATES: usize = 16;
/// The last lines of statements are never skipped, so the job fails once so much is waiting.
const MAX_WAITING_BYTES: usize = 256 << 20;

/// The last snapshot of a statement.
pub(crate) struct Answer {
    pub statement: usize,
    pub last: Snapshot,
    pub twin: Option<(Snapshot, Comparison)>,
    pub has_stop_rule: bool,
}

impl Answer {
    pub fn page(&self, rows: PageRows) -> Result<Vec<u8>> {
        write_page(
            self.statement,
            &self.last,
            self.twin.as_ref().map(|(exact, comparison)| (exact, comparison)),
            rows,
        )
    }

    pub fn bytes(&self) -> usize {
        self.twin
            .iter()
            .map(|(exact, _)| exact)
            .chain([&self.last])
            .map(|own| own.rows.get_array_memory_size())
            .sum()
    }
}

#[derive(Default)]
pub(crate) struct Job {
    state: Mutex<JobState>,
    has_news: Notify,
}

#[derive(Default)]
pub(crate) struct JobState {
    /// Each with whether it is a running estimate.
    lines: VecDeque<(Vec<u8>, bool)>,
    waiting_bytes: usize,
    is_stopped: bool,
    pub has_ended: bool,
    /// That of the statement under way.
    pub handle: Handle,
    /// That of the last statement that had columns.
    pub answer: Option<Arc<Answer>>,
}

impl Job {
    pub fn state(&self) -> MutexGuard<'_, JobState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stop(&self) {
        let mut state = self.state();
        state.is_stopped = true;
        state.handle.cancel();
    }

    /// `None` after the last.
    pub async fn next_line(&self) -> Option<Vec<u8>> {
        loop {
            {
                let mut state = self.state();
                if let Some((line, _)) = state.lines.pop_front() {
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
        (state.lines, state.waiting_bytes) = (VecDeque::new(), 0);
    }

    fn post(&self, line: Vec<u8>, is_estimate: bool) {
        let state = &mut *self.state();
        if state.lines.iter().rev().take_while(|(_, is_estimate)| *is_estimate).count()
            >= MAX_WAITING_ESTIMATES
        {
            while let Some((skipped, _)) = state.lines.pop_back_if(|(_, is_estimate)| *is_estimate)
            {
                state.waiting_bytes -= skipped.len();
            }
        }
        state.waiting_bytes += line.len();
        state.lines.push_back((line, is_estimate));
        self.has_news.notify_one();
    }

    /// Runs the script, and posts these `rows` of each snapshot.
    pub fn run(
        &self,
        database: &Database,
        sql: &str,
        mut options: Options,
        rows: PageRows,
        is_read_only: bool,
    ) {
        let mut script = || {
            for (statement, number) in Statement::split(sql)?
                .iter()
                .zip(1..)
                .take_while(|(_, number)| *number == 1 || !self.state().is_stopped)
            {
                if self.state().waiting_bytes > MAX_WAITING_BYTES {
                    return Err(Error::Execution(
                        "the client has left too many results unread".into(),
                    ));
                }
                match database.execute(statement, &mut options)? {
                    Some(query) if is_read_only && query.is_change() => {
                        let message = "this request is read-only, and the statement writes";
                        return Err(Error::refused(message));
                    }
                    Some(query) => self.follow(query, number, rows)?,
                    None => {}
                }
            }
            Ok(())
        };
        if let Err(error) = script() {
            let place = if let Error::Sql { location, .. } = &error { *location } else { None };
            let line = json!({ "error": error.to_string(), "line": place.map(|at| at.line), "column": place.map(|at| at.column) });
            self.post(format!("{line}\n").into_bytes(), false);
        }
    }

    pub fn end(&self) {
        self.state().has_ended = true;
        self.has_news.notify_one();
    }

    fn follow(&self, mut query: Query, statement: usize, rows: PageRows) -> Result<()> {
        self.state().handle = query.handle();
        if self.state().is_stopped {
            self.stop();
        }
        let has_stop_rule = query.options().has_stop_rule();
        let publish = |last: &Snapshot, twin| {
            let answer = Arc::new(Answer { statement, last: last.clone(), twin, has_stop_rule });
            let line = answer.page(rows)?;
            if last.rows.num_columns() > 0 {
                self.state().answer = Some(answer);
            }
            self.post(line, false);
            Ok(())
        };
        while let Some(snapshot) = query.next().transpose()? {
            if snapshot.state == State::Running {
                self.post(write_page(statement, &snapshot, None, rows)?, true);
                continue;
            }
            publish(&snapshot, None)?;
            return match query.twin() {
                None | Some(Err(Error::Cancelled)) => Ok(()),
                Some(Ok(exact)) => {
                    publish(&snapshot, Some((exact.clone(), Comparison::new(&snapshot, &exact)?)))
                }
                Some(Err(error)) => Err(error),
            };
        }
        Ok(())
    }
}
