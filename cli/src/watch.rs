//! Running a query on a thread of its own, while this one keeps the screen up to date.

use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::RecvTimeoutError;
use dbo_engine::{Comparison, Query, Snapshot, State};

use crate::interrupt;
use crate::view::live::LiveView;
use crate::view::plot::Plot;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// The query runs ahead of a slow reader by at most this many snapshots.
const QUEUED_SNAPSHOTS: usize = 16;

type Observer<'a> = &'a mut dyn FnMut(&Snapshot) -> Result<()>;

pub struct Outcome {
    pub last: Snapshot,
    pub twin: Option<(Snapshot, Comparison)>,
    pub plot: Plot,
}

impl Outcome {
    pub fn twin(&self) -> Option<(&Snapshot, &Comparison)> {
        self.twin.as_ref().map(|(exact, comparison)| (exact, comparison))
    }
}

/// Runs `query` to its end. `on_running` sees each snapshot before the last. Without it and without
/// a table to redraw, they are not even made.
pub fn watch(
    mut query: Query,
    shows_table: bool,
    mut on_running: Option<Observer>,
) -> Result<Outcome> {
    let handle = query.handle();
    let mut view = LiveView::new(shows_table, handle.clone());
    let wants_each = shows_table || on_running.is_some();
    let (sender, receiver) = crossbeam_channel::bounded(QUEUED_SNAPSHOTS);
    let produce = move || {
        while let Some(snapshot) = if wants_each { query.next() } else { query.next_final() } {
            let has_failed = snapshot.is_err();
            if sender.send(snapshot).is_err() || has_failed {
                return;
            }
        }
        if let Some(twin) = query.twin() {
            let _ = sender.send(twin);
        }
    };
    // The last snapshot, and after it the twin's.
    let mut finals = Vec::new();
    let mut consume = || loop {
        match receiver.recv_timeout(REDRAW_INTERVAL) {
            Ok(Ok(snapshot)) if snapshot.state == State::Running => {
                on_running.iter_mut().try_for_each(|see| see(&snapshot))?;
                view.show(snapshot);
            }
            Ok(Ok(snapshot)) => {
                if finals.is_empty() {
                    view.show(snapshot.clone());
                }
                finals.push(snapshot);
            }
            // Ctrl-C while the twin still runs keeps the estimate.
            Ok(Err(dbo_engine::Error::Cancelled)) if !finals.is_empty() => {}
            Ok(Err(error)) => return Err(error.into()),
            Err(RecvTimeoutError::Timeout) => view.redraw(handle.progress()),
            Err(RecvTimeoutError::Disconnected) => return anyhow::Ok(()),
        }
    };
    std::thread::Builder::new().spawn(produce)?;
    interrupt::cancelling(handle.clone(), &mut consume).inspect_err(|_| handle.cancel())?;

    let mut finals = finals.into_iter();
    let last = finals.next().context("the query ended without an answer")?;
    let twin = finals
        .next()
        .map(|exact| Comparison::new(&last, &exact).map(|comparison| (exact, comparison)));
    Ok(Outcome { twin: twin.transpose()?, last, plot: std::mem::take(&mut view.plot) })
}
