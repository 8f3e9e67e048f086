//! A continuous query: the skyline of one window, kept up to date by triggers.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::Window;
use crate::intervals::{Element, Intervals, NEVER, Span};

pub(crate) struct Subscription {
    pub window: Window,
    span: Span,
    /// By arrival, which is the order in which they expire.
    members: BTreeSet<u64>,
    /// The successors of members, each with its member, until they reach the window.
    successors: BinaryHeap<Reverse<(u64, u64)>>,
    /// What the last arrival changed: whether an element was added, and which.
    pub changes: Vec<(bool, u64)>,
}

impl Subscription {
    pub fn new<T>(window: Window, span: Span, intervals: &Intervals<T>) -> Self {
        let mut own = Self {
            window,
            span,
            members: BTreeSet::new(),
            successors: BinaryHeap::new(),
            changes: Vec::new(),
        };
        intervals.stab(span, &mut |_, element| own.admit(element));
        own.changes.clear();
        own
    }

    fn admit<T>(&mut self, element: &Element<T>) {
        if element.is_in_skyline(self.span) && self.members.insert(element.arrival) {
            self.changes.push((true, element.arrival));
            if element.successor != NEVER {
                self.successors.push(Reverse((element.successor, element.arrival)));
            }
        }
    }

    /// After the `arrival` that has `beaten` some elements. `blocked` has each blocker with what it blocks.
    pub fn advance<T>(
        &mut self,
        span: Span,
        (arrival, beaten): (u64, &[u64]),
        intervals: &Intervals<T>,
        blocked: &BTreeSet<(u64, u64)>,
    ) {
        let before = std::mem::replace(&mut self.span, span);
        self.changes.clear();
        while self.members.first().is_some_and(|&oldest| oldest < span.first) {
            self.changes.extend(self.members.pop_first().map(|member| (false, member)));
        }
        // The oldest of a chain of blockers is a member, so none is lifted unless one has expired.
        let lifted =
            (!self.changes.is_empty()).then(|| blocked.range((before.first, 0)..(span.first, 0)));

        let beaten = beaten.iter().filter(|element| self.members.contains(element));
        self.successors.extend(beaten.map(|&member| Reverse((arrival, member))));
        while let Some(&Reverse((successor, member))) = self.successors.peek()
            && successor <= span.last
        {
            self.successors.pop();
            self.changes.extend(self.members.take(&member).map(|member| (false, member)));
        }
        let candidates =
            lifted.into_iter().flatten().map(|&(_, element)| element).chain([span.last]);
        candidates
            .filter_map(|arrival| intervals.get(arrival))
            .for_each(|element| self.admit(element));
        self.changes.sort_unstable();
    }
}
