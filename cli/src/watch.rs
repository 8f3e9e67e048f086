//! Running a query on a thread of its own, while this one prints and keeps the screen up to date.

use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use dbo_engine::display::status;
use dbo_engine::{Comparison, Error, Output, Query, Snapshot, State};

use crate::view::live::LiveView;
use crate::view::plot::Plot;
use crate::{interrupt, stdout};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// The query runs ahead of a slow reader by at most this many snapshots.
const QUEUED_SNAPSHOTS: usize = 16;

/// What becomes of the snapshots before the last.
#[derive(Clone, Copy, PartialEq)]
pub enum Estimates {
    /// They are not even made, which saves time.
    Skipped,
    /// The observer sees them.
    Observed,
    /// The observer sees them, and they are drawn on the terminal as a table.
    Drawn,
}

/// How a query ended.
pub struct Outcome {
    pub last: Snapshot,
    /// The number of rows that came in parts, before those of `last`.
    pub rows_in_parts: usize,
    pub twin: Option<(Snapshot, Comparison)>,
    pub plot: Plot,
}

impl Outcome {
    pub fn twin(&self) -> Option<(&Snapshot, &Comparison)> {
        self.twin.as_ref().map(|(exact, comparison)| (exact, comparison))
    }

    pub fn summary(&self) -> String {
        match self.rows_in_parts {
            0 => status::summary(&self.last, self.twin()),
            earlier => status::summary_of_parts(&self.last, earlier + self.last.rows.num_rows()),
        }
    }
}

/// Runs `query` to its end. `observe` sees every output before the last snapshot: first any
/// estimates, and then any parts. If it fails, the query is cancelled.
pub fn watch(
    query: Query,
    estimates: Estimates,
    mut observe: impl FnMut(&Output) -> Result<()>,
) -> Result<Outcome> {
    let handle = query.handle();
    let only_prints = !query.is_change();
    let mut view = LiveView::new(estimates == Estimates::Drawn, handle.clone());
    let (sender, outputs) = bounded(QUEUED_SNAPSHOTS);
    let (part_sent, part_printed) = bounded(1);
    std::thread::Builder::new().spawn(move || produce(query, estimates, &sender, &part_sent))?;

    let mut last = None;
    let mut twin = None;
    let mut rows_in_parts = 0;
    let consume = || loop {
        let output = match outputs.recv_timeout(REDRAW_INTERVAL) {
            Ok(Ok(output)) => output,
            // Ctrl-C while the twin still runs keeps the estimate.
            Ok(Err(Error::Cancelled)) if last.is_some() => continue,
            Ok(Err(error)) => return Err(error.into()),
            Err(RecvTimeoutError::Disconnected) => return anyhow::Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                if only_prints {
                    stdout::check_open()?;
                }
                view.redraw(handle.progress());
                continue;
            }
        };
        match output {
            Output::Part(ref part) => {
                rows_in_parts += part.rows.num_rows();
                view.show_part(part, rows_in_parts);
                observe(&output)?;
                let _ = part_printed.recv();
            }
            Output::Snapshot(ref snapshot) if snapshot.state == State::Running => {
                observe(&output)?;
                view.show(snapshot.clone());
            }
            Output::Snapshot(exact) if last.is_some() => twin = Some(exact),
            Output::Snapshot(snapshot) => view.show(last.insert(snapshot).clone()),
        }
    };
    interrupt::cancelling(handle.clone(), consume).inspect_err(|_| handle.cancel())?;

    let last = last.context("the query ended without an answer")?;
    let twin = match twin {
        Some(exact) => Some((exact.clone(), Comparison::new(&last, &exact)?)),
        None => None,
    };
    Ok(Outcome { last, rows_in_parts, twin, plot: std::mem::take(&mut view.plot) })
}

/// Sends the outputs of the query, and then the twin's answer, for as long as they are received.
///
/// `part_sent` has room for one message, which is taken out when a part has been printed. So the
/// query computes the next part meanwhile, but no more than that.
fn produce(
    mut query: Query,
    estimates: Estimates,
    sender: &Sender<dbo_engine::Result<Output>>,
    part_sent: &Sender<()>,
) {
    let mut to_the_end = estimates == Estimates::Skipped;
    while let Some(output) = query.next_output(to_the_end) {
        if let Ok(Output::Part(_)) = output {
            // An estimate cannot be printed in the middle of the result.
            to_the_end = true;
            if part_sent.send(()).is_err() {
                return;
            }
        }
        let has_failed = output.is_err();
        if sender.send(output).is_err() || has_failed {
            return;
        }
    }
    if let Some(twin) = query.twin() {
        let _ = sender.send(twin.map(Output::Snapshot));
    }
}
