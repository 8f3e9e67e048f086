//! Running the statements of a request, and posting a line to its job for each snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use dbo_engine::export::{PageRows, with_exact_rows, write_page};
use dbo_engine::{Comparison, Error, Options, Output, Query, Result, Snapshot, State, Statement};
use serde_json::json;

use crate::Shared;
use crate::answer::{Answer, Kind, spooled_page};
use crate::job::{Job, Line};
use crate::spool::Spool;

/// While parts are being spooled, the client is told this often how many rows there are.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) struct Script<'a> {
    pub shared: &'a Shared,
    pub job: &'a Job,
    /// The rows of each snapshot that its line shows.
    pub rows: PageRows,
    pub is_read_only: bool,
}

impl Script<'_> {
    /// Runs `sql` up to its end, its first failure, or a stop. A failure becomes the last line.
    pub fn run(&self, sql: &str, options: Options) {
        if let Err(error) = self.run_statements(sql, options) {
            let location = if let Error::Sql { location, .. } = &error { *location } else { None };
            let line = json!({
                "error": error.to_string(),
                "line": location.map(|at| at.line),
                "column": location.map(|at| at.column),
            });
            self.job.post(Line::Final(format!("{line}\n").into_bytes()));
        }
    }

    fn run_statements(&self, sql: &str, mut options: Options) -> Result<()> {
        for (statement, number) in Statement::split(sql)?.iter().zip(1..) {
            // The first statement is begun even after a stop, so that the response has a line.
            if number > 1 && self.job.is_stopped() {
                break;
            }
            let handle = self.job.begin_statement()?;
            match self.shared.database.execute_with(statement, &mut options, handle)? {
                Some(query) if self.is_read_only && query.is_change() => {
                    return Err(Error::refused(
                        "this request is read-only, and the statement writes",
                    ));
                }
                Some(query) => self.follow(query, number)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Posts the estimates of a query, and then its answer.
    fn follow(&self, mut query: Query, statement: usize) -> Result<()> {
        let has_stop_rule = query.options().has_stop_rule();
        let publish = |last, kind| self.publish(Answer { statement, last, has_stop_rule, kind });
        let last = loop {
            match query.next_output(false).ok_or_else(Error::internal)?? {
                Output::Snapshot(running) if running.state == State::Running => {
                    self.job.post(Line::Running(write_page(statement, &running, None, self.rows)?));
                }
                Output::Snapshot(last) => break last,
                Output::Part(first) => {
                    let (last, spool) = self.spool(query, statement, first)?;
                    return publish(last, Kind::Spooled(spool));
                }
            }
        };
        publish(last.clone(), Kind::Whole)?;
        match query.twin() {
            None | Some(Err(Error::Cancelled)) => Ok(()),
            Some(Ok(exact)) => {
                let comparison = Comparison::new(&last, &exact)?;
                publish(last, Kind::Compared(exact.into(), comparison))
            }
            Some(Err(error)) => Err(error),
        }
    }

    /// Writes a result to disk, from its first `part` on. Gives its last snapshot, without rows.
    fn spool(
        &self,
        mut query: Query,
        statement: usize,
        mut part: Snapshot,
    ) -> Result<(Snapshot, Spool)> {
        let evict = || self.shared.jobs.forget_oldest_spooled();
        let no_rows = RecordBatch::new_empty(part.rows.schema());
        let mut spool = Spool::new(self.shared.disk.clone(), part.rows.schema())?;
        let mut next_report = Instant::now();
        let last = loop {
            spool.append(&part.rows, evict)?;
            if Instant::now() >= next_report {
                let progress = query.handle().progress();
                let running = Snapshot { state: State::Running, progress, ..part };
                self.job.post(Line::Running(spooled_page(statement, &running, &spool, self.rows)?));
                next_report = Instant::now() + REPORT_INTERVAL;
            }
            match query.next_output(true).ok_or_else(Error::internal)?? {
                Output::Part(next) => part = next,
                Output::Snapshot(last) => break last,
            }
        };
        spool.append(&last.rows, evict)?;
        let is_estimated = last.is_estimated.clone();
        Ok((Snapshot { is_estimated, ..with_exact_rows(&last, no_rows) }, spool))
    }

    /// Posts the line of an answer, and keeps the answer for paging if it has columns.
    fn publish(&self, answer: Answer) -> Result<()> {
        let line = answer.page(self.rows)?;
        if answer.last.rows.num_columns() > 0 {
            self.job.state().answer = Some(Arc::new(answer));
        }
        self.job.post(Line::Final(line));
        Ok(())
    }
}
