//! A continuous query: the skyline of one window, kept up to date by triggers.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::Window;
use crate::intervals::{Element, Intervals, NEVER, Span};

pub(crate) struct Subscription {
    pub window: Window,
    span: Span,
    /// The arrivals of the elements in the skyline. They expire in this order.
    members: BTreeSet<u64>,
    /// The successors of members, each with its member, until they reach the window.
    successors: BinaryHeap<Reverse<(u64, u64)>>,
    /// The changes of the last arrival: whether an element was added or removed, and its arrival.
    pub changes: Vec<(bool, u64)>,
}

impl Subscription {
    pub fn new<T>(window: Window, span: Span, intervals: &Intervals<T>) -> Self {
        let mut subscription = Self {
            window,
            span,
            members: BTreeSet::new(),
            successors: BinaryHeap::new(),
            changes: Vec::new(),
        };
        intervals.stab(span, &mut |_, element| subscription.admit(element));
        subscription.changes.clear();
        subscription
    }

    fn admit<T>(&mut self, element: &Element<T>) {
        if element.is_in_skyline(self.span) && self.members.insert(element.arrival) {
            self.changes.push((true, element.arrival));
            if element.successor != NEVER {
                self.successors.push(Reverse((element.successor, element.arrival)));
            }
        }
    }

    /// Moves the window to `span` after an `arrival` that has `dominated` some elements. `blocked`
    /// pairs each blocker with the elements that it blocks.
    pub fn advance<T>(
        &mut self,
        span: Span,
        arrival: u64,
        dominated: &[u64],
        intervals: &Intervals<T>,
        blocked: &BTreeSet<(u64, u64)>,
    ) {
        let before = std::mem::replace(&mut self.span, span);
        self.changes.clear();
        while self.members.first().is_some_and(|&oldest| oldest < span.first) {
            self.changes.extend(self.members.pop_first().map(|member| (false, member)));
        }
        // The oldest of a chain of blockers is a member, so no element is unblocked unless a member
        // has expired.
        let unblocked =
            (!self.changes.is_empty()).then(|| blocked.range((before.first, 0)..(span.first, 0)));

        let dominated = dominated.iter().filter(|element| self.members.contains(element));
        self.successors.extend(dominated.map(|&member| Reverse((arrival, member))));
        while let Some(&Reverse((successor, member))) = self.successors.peek()
            && successor <= span.last
        {
            self.successors.pop();
            self.changes.extend(self.members.take(&member).map(|member| (false, member)));
        }
        let candidates =
            unblocked.into_iter().flatten().map(|&(_, element)| element).chain([span.last]);
        candidates
            .filter_map(|arrival| intervals.get(arrival))
            .for_each(|element| self.admit(element));
        self.changes.sort_unstable();
    }
}
