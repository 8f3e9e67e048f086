//! The rules by which a user ends a query before it is exact.

use std::time::{Duration, Instant};

use dbo_common::options::Options;

use crate::snapshot::{Snapshot, State};

/// A shorter time limit waits for the first estimate, but only until the query is this old.
const MAX_WAIT_FOR_ESTIMATE: Duration = Duration::from_secs(1);

pub struct StopRules {
    pub(super) error: Option<f64>,
    pub(super) fraction: Option<f64>,
    /// The start of the query, and its time limit.
    time: Option<(Instant, Duration)>,
}

impl StopRules {
    pub(super) const NONE: Self = Self { error: None, fraction: None, time: None };

    pub fn new(options: &Options, started: Instant) -> Self {
        let time = options.time.map(|limit| (started, limit));
        Self { error: options.error, fraction: options.fraction, time }
    }

    /// The time rule alone, for a plan that has neither estimates nor progress.
    pub(super) fn of_time(&self) -> Self {
        Self { time: self.time, ..Self::NONE }
    }

    pub(super) fn are_set(&self) -> bool {
        self.error.is_some() || self.fraction.is_some() || self.has_time_limit()
    }

    pub(super) fn has_time_limit(&self) -> bool {
        self.time.is_some()
    }

    /// When the time rule interrupts the query.
    pub fn deadline(&self, has_something_to_show: bool) -> Option<Instant> {
        let (started, limit) = self.time?;
        let wait = if has_something_to_show { Duration::ZERO } else { MAX_WAIT_FOR_ESTIMATE };
        started.checked_add(limit.max(wait))
    }

    /// The share of the work after which the fraction rule stops the query.
    pub(super) fn last_share(&self) -> f64 {
        self.fraction.unwrap_or(1.0)
    }

    pub(super) fn has_read_enough(&self, progress: f64) -> bool {
        self.fraction.is_some_and(|fraction| progress >= fraction)
    }

    /// The state of an `estimate`. `is_decided` says that HAVING and LIMIT are settled for every group.
    pub(super) fn state_of(&self, estimate: &Snapshot, is_decided: bool) -> State {
        let is_within = |error| estimate.relative_error().is_some_and(|worst| worst <= error);
        if is_decided && self.error.is_some_and(is_within)
            || self.has_read_enough(estimate.progress)
        {
            State::Stopped
        } else {
            State::Running
        }
    }

    /// The note of a snapshot that has `shown` of the rows that were `found`.
    pub(super) fn note_on_rows(&self, shown: usize, found: usize) -> String {
        let rows = match shown < found {
            true => format!("the first {shown} of the {found} rows"),
            false => "the rows".to_owned(),
        };
        let rule =
            if self.error.is_some() { " The error rule cannot stop such a query." } else { "" };
        format!("These are {rows} found so far. Each is exact, and there may be more.{rule}")
    }
}
