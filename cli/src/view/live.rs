//! The table and progress bar that are redrawn in place while a query runs.

use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use dbo_engine::display::numbers::{duration, percent};
use dbo_engine::display::{printable, status};
use dbo_engine::export::with_exact_rows;
use dbo_engine::{Handle, Snapshot, State};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::plot::Plot;
use super::table;
use crate::stdout;

pub const BAR_STEPS: u64 = 1000;
/// Snapshots that come faster than the eye are not drawn.
const MIN_FRAME_TIME: Duration = Duration::from_millis(30);
/// So many lines of the screen are kept for all but the rows of the table.
const RESERVED_LINES: usize = 7;

/// Draws on standard error, and only if that is a terminal. It clears itself when dropped.
pub struct LiveView {
    bar: ProgressBar,
    shows_table: bool,
    handle: Handle,
    latest: Option<Snapshot>,
    /// The number of rows in the result so far, of which `latest` may hold only the first.
    row_count: usize,
    pub plot: Plot,
    started: Instant,
    drawn: Option<Instant>,
}

impl LiveView {
    pub fn new(shows_table: bool, handle: Handle) -> Self {
        let style = ProgressStyle::with_template("{prefix}{bar:24} {wide_msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::with_draw_target(Some(BAR_STEPS), ProgressDrawTarget::stderr());
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        Self {
            bar,
            shows_table,
            handle,
            latest: None,
            row_count: 0,
            plot: Plot::default(),
            started: Instant::now(),
            drawn: None,
        }
    }

    pub fn show(&mut self, snapshot: Snapshot) {
        let progress = snapshot.progress;
        let is_running = snapshot.state == State::Running;
        if self.shows_table {
            self.plot.add(&snapshot);
        }
        self.row_count = snapshot.rows.num_rows();
        self.latest = Some(snapshot);
        if is_running {
            self.redraw_if_due(progress);
        }
    }

    /// Takes note of a `part` before it is printed. With it, the result has `row_count` rows.
    pub fn show_part(&mut self, part: &Snapshot, row_count: usize) {
        let is_first = row_count == part.rows.num_rows();
        if is_first {
            let running = Snapshot { state: State::Running, ..part.clone() };
            self.latest = Some(with_exact_rows(&running, part.rows.clone()));
            // The rows may reach this terminal, even through a pipe, and the bar would garble them.
            if !self.shows_table && !stdout::is_file() {
                self.bar.finish_and_clear();
            }
        }
        self.row_count = row_count;
        self.redraw_if_due(self.handle.progress());
    }

    fn redraw_if_due(&mut self, progress: f64) {
        if self.drawn.is_none_or(|drawn| drawn.elapsed() >= MIN_FRAME_TIME) {
            self.redraw(progress);
        }
    }

    pub fn redraw(&mut self, progress: f64) {
        if self.bar.is_hidden() || self.bar.is_finished() {
            return;
        }
        let detail = match &self.latest {
            Some(snapshot) if snapshot.state == State::Running => status::quality(snapshot),
            Some(_) => "waiting for the twin".to_owned(),
            None => printable(self.handle.note().unwrap_or_default()),
        };
        self.bar.set_position((progress * BAR_STEPS as f64) as u64);
        self.bar.set_prefix(
            self.latest
                .as_ref()
                .filter(|_| self.shows_table)
                .and_then(|latest| fitted_table(latest, self.row_count, &self.plot))
                .unwrap_or_default(),
        );
        self.bar.set_message(format!(
            "{}  {}  {detail}",
            percent(progress),
            duration(self.started.elapsed())
        ));
        self.bar.force_draw();
        // At the right margin, where the cursor is left, an echoed ^C would start a new line.
        let _ = Term::stderr().write_str("\r");
        self.drawn = Some(Instant::now());
    }
}

/// Gives only as much of the table as fits the screen, since what scrolls away cannot be redrawn.
fn fitted_table(snapshot: &Snapshot, row_count: usize, plot: &Plot) -> Option<String> {
    let (height, width) = Term::stderr().size();
    let steps = status::steps(snapshot);
    let shown = snapshot
        .rows
        .num_rows()
        .min(usize::from(height).saturating_sub(RESERVED_LINES + steps.len()));
    let mut columns = table::columns(snapshot, None, 0..shown).ok()?;
    table::fit(&mut columns, width.into());
    let lines = table::lines(&columns)
        .chain(table::more_rows(row_count - shown))
        .chain(steps)
        .chain(plot.line(width.into()));
    Some(lines.map(|line| format!("{}\n", truncate_str(&line, width.into(), "…"))).collect())
}
