//! The elements that are kept, in their order of arrival, with a tree of summaries over them.
//!
//! An element is in the skyline of a window that holds it, but holds neither its *blocker* nor its
//! *successor*. The summaries let a query skip the stretches in which no element is such.

use std::ops::{Range, RangeInclusive};

use crate::points::{LANES, Points, lanes};

const FAN_OUT: usize = LANES;
/// The youngest elements have no summaries, as most of them are soon dominated.
const OPEN_ELEMENTS: RangeInclusive<usize> = 32..=64;
pub(crate) const NEVER: u64 = u64::MAX;

pub(crate) struct Element<T> {
    pub arrival: u64,
    /// The arrival of the youngest older element that dominates this one, or 0. It is a(e) in the
    /// paper.
    pub blocker: u64,
    /// The arrival of the oldest younger element that dominates this one, or [`NEVER`]. It is b(e)
    /// in the paper.
    pub successor: u64,
    pub time: i128,
    pub row: T,
}

/// The first and the last arrival in a window.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub first: u64,
    pub last: u64,
}

impl<T> Element<T> {
    pub fn is_in_skyline(&self, Span { first, last }: Span) -> bool {
        (self.blocker < first)
            & (first <= self.arrival)
            & (self.arrival <= last)
            & (last < self.successor)
    }

    fn summary(&self) -> Summary {
        let Self { blocker, successor, .. } = *self;
        Summary {
            blocker,
            successor,
            blocker_without_successor: if successor == NEVER { blocker } else { NEVER },
        }
    }
}

/// The earliest blocker and the latest successor of some consecutive elements.
#[derive(Clone, Copy, PartialEq)]
struct Summary {
    blocker: u64,
    /// The earliest blocker among the elements that have no successor.
    blocker_without_successor: u64,
    successor: u64,
}

impl Summary {
    fn of(parts: impl Iterator<Item = Self>) -> Self {
        parts.fold(
            Self { blocker: NEVER, blocker_without_successor: NEVER, successor: 0 },
            |all, part| Self {
                blocker: all.blocker.min(part.blocker),
                blocker_without_successor: all
                    .blocker_without_successor
                    .min(part.blocker_without_successor),
                successor: all.successor.max(part.successor),
            },
        )
    }
}

pub(crate) struct Intervals<T> {
    pub elements: Vec<Element<T>>,
    /// The first level summarises the elements, and each later one the level before it. Only full
    /// groups of [`FAN_OUT`] have a summary.
    levels: Vec<Vec<Summary>>,
    /// The blockers of the summarised elements, with those elements' arrivals as ids. An element is
    /// removed from here once it has a successor.
    blockers: Points<u64>,
    /// The number of elements that were left by the last full sweep.
    swept_len: usize,
}

impl<T> Intervals<T> {
    pub fn new() -> Self {
        Self { elements: Vec::new(), levels: Vec::new(), blockers: Points::new(1), swept_len: 0 }
    }

    /// The position of the first element that did not arrive before `arrival`.
    fn position(&self, arrival: u64) -> usize {
        // No more elements can be younger than have arrived since.
        let younger = self.elements.last().map_or(0, |last| last.arrival.saturating_sub(arrival));
        let start = self.elements.len().saturating_sub((younger as usize).saturating_add(1));
        start + self.elements[start..].partition_point(|element| element.arrival < arrival)
    }

    pub fn get(&self, arrival: u64) -> Option<&Element<T>> {
        self.elements.get(self.position(arrival)).filter(|element| element.arrival == arrival)
    }

    pub fn set_successor(&mut self, arrival: u64, successor: u64) {
        let mut position = self.position(arrival);
        let Some(element) =
            self.elements.get_mut(position).filter(|element| element.arrival == arrival)
        else {
            return;
        };
        element.successor = successor;
        self.blockers.remove(position);
        for level in 0..self.levels.len() {
            position /= FAN_OUT;
            if position >= self.levels[level].len() {
                break;
            }
            let summary = self.summary(level, position);
            if std::mem::replace(&mut self.levels[level][position], summary) == summary {
                break;
            }
        }
    }

    fn summary(&self, level: usize, group: usize) -> Summary {
        let parts = group * FAN_OUT..(group + 1) * FAN_OUT;
        match level.checked_sub(1) {
            None => Summary::of(self.elements[parts].iter().map(Element::summary)),
            Some(below) => Summary::of(self.levels[below][parts].iter().copied()),
        }
    }

    /// The number of items at `height` that the level above summarises. Height 0 is the elements.
    fn summarised(&self, height: usize) -> usize {
        self.levels.get(height).map_or(0, |level| level.len() * FAN_OUT)
    }

    pub fn needs_compaction(&self) -> bool {
        self.elements.len() - self.summarised(0) >= *OPEN_ELEMENTS.end()
    }

    /// Drops enough of the elements that are not needed to leave at most about half unneeded, and
    /// extends the summaries.
    pub fn compact(&mut self, mut is_needed: impl FnMut(&Element<T>) -> bool) {
        let sweeps_all = self.elements.len() > 2 * self.swept_len + OPEN_ELEMENTS.end();
        if sweeps_all {
            self.levels.clear();
            self.blockers.clear();
        }
        self.elements
            .extract_if(self.summarised(0).., |element| !is_needed(element))
            .for_each(drop);
        if sweeps_all {
            self.swept_len = self.elements.len();
        }
        let mut parts = self.elements.len().saturating_sub(*OPEN_ELEMENTS.start());
        for level in 0.. {
            parts /= FAN_OUT;
            if parts == 0 {
                break;
            } else if level == self.levels.len() {
                self.levels.push(Vec::new());
            }
            for group in self.levels[level].len()..parts {
                let summary = self.summary(level, group);
                self.levels[level].push(summary);
            }
        }
        for position in self.blockers.ids.len()..self.summarised(0) {
            let Element { arrival, blocker, successor, .. } = self.elements[position];
            self.blockers.push([&blocker], arrival);
            if successor != NEVER {
                self.blockers.remove(position);
            }
        }
    }

    /// Visits the skyline of a `span`, from the oldest element. The arrival is passed separately,
    /// so that `visit` need not read the element.
    pub fn stab<'a>(&'a self, span: Span, visit: &mut impl FnMut(u64, &'a Element<T>)) {
        let positions = self.position(span.first)..self.position(span.last + 1);
        for height in (0..=self.levels.len()).rev() {
            let len =
                height.checked_sub(1).map_or(self.elements.len(), |level| self.levels[level].len());
            self.stab_items(height, self.summarised(height)..len, &positions, span, visit);
        }
    }

    fn stab_items<'a>(
        &'a self,
        height: usize,
        items: Range<usize>,
        positions: &Range<usize>,
        span: Span,
        visit: &mut impl FnMut(u64, &'a Element<T>),
    ) {
        let Some(level) = height.checked_sub(1) else {
            return self.elements[items]
                .iter()
                .filter(|element| element.is_in_skyline(span))
                .for_each(|element| visit(element.arrival, element));
        };
        let width = FAN_OUT.pow(height as u32);
        let is_latest = positions.end == self.elements.len();
        for item in
            items.start.max(positions.start / width)..items.end.min(positions.end.div_ceil(width))
        {
            let Summary { blocker, blocker_without_successor, successor } =
                self.levels[level][item];
            if (if is_latest { blocker_without_successor } else { blocker }) >= span.first
                || successor <= span.last
            {
                continue;
            } else if level > 0 || !is_latest || item * FAN_OUT < positions.start {
                self.stab_items(
                    level,
                    item * FAN_OUT..(item + 1) * FAN_OUT,
                    positions,
                    span,
                    visit,
                );
                continue;
            }
            for position in lanes(self.blockers.covering(item, &[span.first - 1]))
                .map(|lane| item * FAN_OUT + lane)
            {
                visit(self.blockers.ids[position], &self.elements[position]);
            }
        }
    }
}
