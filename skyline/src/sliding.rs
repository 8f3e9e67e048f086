//! Skylines of the recent parts of a stream, after Lin, Yuan, Wang and Lu, *Stabbing the sky* (ICDE 2005).
//!
//! An element that a younger one dominates is in no later skyline of the last n, and is dropped.
//! Any other element is in that skyline exactly if the window starts after the element's youngest
//! dominator, and not after the element itself. A query stabs those [`Intervals`] with the start of
//! its window. The paper keeps them in an interval tree. As their ends come in order, minima over a
//! list serve here, at the cost of a logarithm for each part of the answer.

use std::collections::BTreeSet;

use crate::frontier::Frontier;
use crate::intervals::{Element, Intervals, NEVER, Span};
use crate::subscription::Subscription;
use crate::{Criteria, Error, Goal, Result, Value, Window};

/// The skylines of a stream whose elements have values of `V`. It keeps a row of `T` with each
/// element for as long as that could be needed.
pub struct SlidingSkyline<V: Value, T> {
    goals: Vec<Goal>,
    widest_windows: Vec<Window>,
    arrivals: u64,
    /// No window starts before this arrival.
    horizon: u64,
    frontier: Frontier<V::Key>,
    intervals: Intervals<T>,
    subscriptions: Vec<Subscription>,
    /// The pairs of a blocker and an element that it blocks. They are kept only while there are
    /// subscriptions.
    blocked: BTreeSet<(u64, u64)>,
    /// The keys of the latest element.
    point: Vec<V::Key>,
    /// The arrivals of the elements that the latest one removed from the frontier.
    dominated: Vec<u64>,
}

/// An element has come into the skyline of a window, or has left it.
#[derive(Debug, PartialEq)]
pub struct Change<'a, T> {
    /// The number that [`SlidingSkyline::subscribe`] returned for the window.
    pub subscription: usize,
    pub is_added: bool,
    /// The element's own arrival, from 1.
    pub element: u64,
    pub row: &'a T,
}

impl<V: Value, T> SlidingSkyline<V, T> {
    /// Makes a skyline that can answer for the `widest_windows`, and for any smaller one of the
    /// same kind. [`Window::Between`] makes it keep dominated elements too, and allows any window
    /// of as many rows.
    pub fn new(criteria: &Criteria, widest_windows: &[Window]) -> Result<Self> {
        criteria.validate()?;
        widest_windows.iter().try_for_each(|window| window.validate())?;
        let keys = criteria.goals().map(|goal| if goal == Goal::Diff { 2 } else { 1 }).sum();
        Ok(Self {
            goals: criteria.goals().collect(),
            widest_windows: widest_windows.to_vec(),
            arrivals: 0,
            horizon: 1,
            frontier: Frontier::new(keys, criteria.is_distinct),
            intervals: Intervals::new(),
            subscriptions: Vec::new(),
            blocked: BTreeSet::new(),
            point: Vec::new(),
            dominated: Vec::new(),
        })
    }

    /// Adds an element, with a value for each dimension.
    pub fn push(&mut self, values: &[V], row: T) -> Result<()> {
        if self.widest_windows.iter().any(|window| matches!(window, Window::Within(_))) {
            return Err(Error::Element("a window of time needs the time of each element".into()));
        }
        self.push_at(self.latest_time(), values, row)
    }

    /// Adds an element with its time, which is in the unit of [`Window::Within`].
    pub fn push_at(&mut self, time: i128, values: &[V], row: T) -> Result<()> {
        if values.len() != self.goals.len() {
            let wanted = self.goals.len();
            let given = values.len();
            return Err(Error::Element(format!("expected {wanted} values, but there are {given}")));
        } else if time < self.latest_time() {
            return Err(Error::Element("the time goes back".into()));
        } else if self.intervals.needs_compaction() {
            self.compact();
        }
        self.point.clear();
        for (value, &goal) in values.iter().zip(&self.goals) {
            self.point.push(value.key(goal == Goal::Max));
            // DIFF becomes two keys of opposite directions, as only an equal value is no worse in
            // both.
            self.point.extend((goal == Goal::Diff).then(|| value.ordered(true)));
        }
        self.arrivals += 1;
        self.dominated.clear();
        let arrival = self.arrivals;
        let blocker =
            match self.frontier.insert(&self.point, arrival, self.horizon, &mut self.dominated) {
                Some(cover) if cover.is_equal => {
                    self.intervals.get(cover.arrival).map_or(0, |equal| equal.blocker)
                }
                cover => cover.map_or(0, |cover| cover.arrival),
            };
        for &element in &self.dominated {
            self.intervals.set_successor(element, arrival);
        }
        self.intervals.elements.push(Element { arrival, blocker, successor: NEVER, time, row });
        if !self.subscriptions.is_empty() {
            self.blocked.insert((blocker, arrival));
        }
        for number in 0..self.subscriptions.len() {
            let span = self.span(self.subscriptions[number].window);
            self.subscriptions[number].advance(
                span,
                arrival,
                &self.dominated,
                &self.intervals,
                &self.blocked,
            );
        }
        Ok(())
    }

    /// The elements of a window that no other in it dominates, from the oldest, each with its arrival.
    pub fn skyline(&self, window: Window) -> Result<Vec<(u64, &T)>> {
        let mut rows = Vec::new();
        self.intervals.stab(self.checked_span(window)?, &mut |arrival, element| {
            rows.push((arrival, &element.row))
        });
        Ok(rows)
    }

    /// Makes [`Self::changes`] report on this window too, and returns the subscription's number,
    /// from 0.
    pub fn subscribe(&mut self, window: Window) -> Result<usize> {
        let span = self.checked_span(window)?;
        if self.subscriptions.is_empty() {
            self.blocked = self
                .intervals
                .elements
                .iter()
                .map(|element| (element.blocker, element.arrival))
                .collect();
        }
        self.subscriptions.push(Subscription::new(window, span, &self.intervals));
        Ok(self.subscriptions.len() - 1)
    }

    /// The net changes that the last element made: by subscription, removals first, and then from the oldest.
    pub fn changes(&self) -> impl Iterator<Item = Change<'_, T>> {
        self.subscriptions.iter().enumerate().flat_map(move |(subscription, own)| {
            own.changes.iter().map(move |&(is_added, element)| {
                let row =
                    &self.intervals.get(element).expect("it stays until the next arrival").row;
                Change { subscription, is_added, element, row }
            })
        })
    }

    /// How many elements have been pushed.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// Counts the elements that a window could still need. At most about twice as many are held.
    pub fn kept(&self) -> usize {
        self.kept_arrivals().count()
    }

    /// The arrivals of the elements that a window could still need, from the oldest. No other
    /// element can be part of a later change.
    pub fn kept_arrivals(&self) -> impl Iterator<Item = u64> {
        let (_, is_needed) = self.retention();
        let kept = self.intervals.elements.iter().filter(move |element| is_needed(element));
        kept.map(|element| element.arrival)
    }

    fn latest_time(&self) -> i128 {
        self.intervals.elements.last().map_or(i128::MIN, |element| element.time)
    }

    fn checked_span(&self, window: Window) -> Result<Span> {
        window.validate()?;
        if !self.widest_windows.iter().any(|own| own.serves(window)) {
            return Err(Error::Setting(
                "this window is beyond those that the skyline was made for".into(),
            ));
        }
        Ok(self.span(window))
    }

    fn span(&self, window: Window) -> Span {
        let back = |rows: u64| (self.arrivals + 1).saturating_sub(rows);
        let (first, last) = match window {
            Window::Last(rows) => (back(rows), self.arrivals),
            Window::Between(n1, n2) => (back(n2), back(n1)),
            // What has been dropped blocks nothing, so the first that is kept can stand for the start.
            Window::Within(duration) => {
                let elements = &self.intervals.elements;
                let start = self.latest_time().saturating_sub_unsigned(duration);
                let first = elements.get(elements.partition_point(|element| element.time < start));
                (first.map_or(1, |element| element.arrival), self.arrivals)
            }
        };
        Span { first: first.max(1), last }
    }

    /// The earliest arrival in any window, and a test of whether an element must be kept.
    fn retention(&self) -> (u64, impl Fn(&Element<T>) -> bool + use<V, T>) {
        let mut start_if_undominated = self.arrivals;
        let mut start_for_all = NEVER;
        for &window in &self.widest_windows {
            let start = if matches!(window, Window::Between(..)) {
                &mut start_for_all
            } else {
                &mut start_if_undominated
            };
            *start = self.span(window).first.min(*start);
        }
        (start_if_undominated.min(start_for_all), move |element: &Element<T>| {
            (element.arrival >= start_for_all)
                | (element.arrival >= start_if_undominated) & (element.successor == NEVER)
        })
    }

    fn compact(&mut self) {
        let is_needed;
        (self.horizon, is_needed) = self.retention();
        self.intervals.compact(|element| {
            let stays = is_needed(element);
            if !self.subscriptions.is_empty() && !stays {
                self.blocked.remove(&(element.blocker, element.arrival));
            }
            stays
        });
    }
}
