//! The kept elements in their order of arrival, each with the windows in whose skylines it is.

use std::ops::{Range, RangeInclusive};

use crate::points::{LANES, Points, lanes};

const FAN_OUT: usize = LANES;
/// The youngest elements have no summaries, as most of them are soon dominated.
const OPEN_ELEMENTS: RangeInclusive<usize> = 32..=64;
pub(crate) const NEVER: u64 = u64::MAX;

pub(crate) struct Element<T> {
    pub arrival: u64,
    /// The youngest older element that dominates it, or 0: the paper's a(e).
    pub blocker: u64,
    /// The oldest younger one, or [`NEVER`]: b(e).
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
            blocker_of_unbeaten: if successor == NEVER { blocker } else { NEVER },
        }
    }
}

/// The least blockers and the latest successor of some consecutive elements.
#[derive(Clone, Copy, PartialEq)]
struct Summary {
    blocker: u64,
    blocker_of_unbeaten: u64,
    successor: u64,
}

impl Summary {
    fn of(parts: impl Iterator<Item = Self>) -> Self {
        parts.fold(
            Self { blocker: NEVER, blocker_of_unbeaten: NEVER, successor: 0 },
            |all, part| Self {
                blocker: all.blocker.min(part.blocker),
                blocker_of_unbeaten: all.blocker_of_unbeaten.min(part.blocker_of_unbeaten),
                successor: all.successor.max(part.successor),
            },
        )
    }
}

pub(crate) struct Intervals<T> {
    pub elements: Vec<Element<T>>,
    /// The first sums up the elements, and each other the level before, in full groups only.
    levels: Vec<Vec<Summary>>,
    /// The blockers of the elements that are summed up, with their arrivals. Only the unbeaten are present.
    blockers: Points<u64>,
    /// The number of elements after they were last all looked at.
    swept_len: usize,
}

impl<T> Intervals<T> {
    pub fn new() -> Self {
        Self { elements: Vec::new(), levels: Vec::new(), blockers: Points::new(1), swept_len: 0 }
    }

    /// That of the first element that did not arrive earlier.
    fn place(&self, arrival: u64) -> usize {
        // No more elements can be younger than have arrived since.
        let younger = self.elements.last().map_or(0, |last| last.arrival.saturating_sub(arrival));
        let start = self.elements.len().saturating_sub((younger as usize).saturating_add(1));
        start + self.elements[start..].partition_point(|element| element.arrival < arrival)
    }

    pub fn get(&self, arrival: u64) -> Option<&Element<T>> {
        self.elements.get(self.place(arrival)).filter(|element| element.arrival == arrival)
    }

    pub fn set_successor(&mut self, arrival: u64, successor: u64) {
        let mut place = self.place(arrival);
        let Some(element) =
            self.elements.get_mut(place).filter(|element| element.arrival == arrival)
        else {
            return;
        };
        element.successor = successor;
        self.blockers.remove(place);
        for level in 0..self.levels.len() {
            place /= FAN_OUT;
            if place >= self.levels[level].len() {
                break;
            }
            let summary = self.summary(level, place);
            if std::mem::replace(&mut self.levels[level][place], summary) == summary {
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

    /// How many items of a level, or for 0 how many elements, the one above sums up.
    fn summed(&self, height: usize) -> usize {
        self.levels.get(height).map_or(0, |level| level.len() * FAN_OUT)
    }

    pub fn is_untidy(&self) -> bool {
        self.elements.len() - self.summed(0) >= *OPEN_ELEMENTS.end()
    }

    /// Drops some of the elements that are not needed, so that at most about half are such.
    pub fn tidy(&mut self, mut is_needed: impl FnMut(&Element<T>) -> bool) {
        let sweeps_all = self.elements.len() > 2 * self.swept_len + OPEN_ELEMENTS.end();
        if sweeps_all {
            self.levels.clear();
            self.blockers.clear();
        }
        self.elements.extract_if(self.summed(0).., |element| !is_needed(element)).for_each(drop);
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
        for place in self.blockers.ids.len()..self.summed(0) {
            let Element { arrival, blocker, successor, .. } = self.elements[place];
            self.blockers.push([&blocker], arrival);
            if successor != NEVER {
                self.blockers.remove(place);
            }
        }
    }

    /// The skyline of a `span`, from the oldest. The arrival comes apart, so that no element need be read.
    pub fn stab<'a>(&'a self, span: Span, visit: &mut impl FnMut(u64, &'a Element<T>)) {
        let places = self.place(span.first)..self.place(span.last + 1);
        for height in (0..=self.levels.len()).rev() {
            let len =
                height.checked_sub(1).map_or(self.elements.len(), |level| self.levels[level].len());
            self.stab_items(height, self.summed(height)..len, &places, span, visit);
        }
    }

    fn stab_items<'a>(
        &'a self,
        height: usize,
        items: Range<usize>,
        places: &Range<usize>,
        span: Span,
        visit: &mut impl FnMut(u64, &'a Element<T>),
    ) {
        let Some(level) = height.checked_sub(1) else {
            return self.elements[items]
                .iter()
                .filter(|element| element.is_in_skyline(span))
                .for_each(|element| visit(element.arrival, element));
        };
        let (width, is_latest) = (FAN_OUT.pow(height as u32), places.end == self.elements.len());
        for item in items.start.max(places.start / width)..items.end.min(places.end.div_ceil(width))
        {
            let Summary { blocker, blocker_of_unbeaten, successor } = self.levels[level][item];
            if (if is_latest { blocker_of_unbeaten } else { blocker }) >= span.first
                || successor <= span.last
            {
                continue;
            } else if level > 0 || !is_latest || item * FAN_OUT < places.start {
                self.stab_items(level, item * FAN_OUT..(item + 1) * FAN_OUT, places, span, visit);
                continue;
            }
            for place in lanes(self.blockers.covering(item, &[span.first - 1]))
                .map(|lane| item * FAN_OUT + lane)
            {
                visit(self.blockers.ids[place], &self.elements[place]);
            }
        }
    }
}
