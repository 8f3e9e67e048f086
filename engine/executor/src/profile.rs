//! The rows and the time of each operator, for EXPLAIN ANALYZE.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hashbrown::HashMap;

use crate::memory::lock;
use crate::plan::{Deferred, Plan};

thread_local! {
    /// The time of the operators that the one under way has pushed its tuples to.
    static DOWNSTREAM: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// What a run has measured. The default measures nothing, and costs nothing.
#[derive(Clone, Default)]
pub struct Profile(Option<Arc<Mutex<Records>>>);

/// Nodes are told apart by their addresses, which no other takes while the plans are kept here.
#[derive(Default)]
struct Records {
    meters: HashMap<(usize, Operator), Meter>,
    plans: HashMap<usize, Plan>,
}

/// An operator within a node of the plan.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operator {
    /// The scan or the join of this input, with its filters.
    Input(usize),
    /// The GApply stage whose output is this input.
    Stage(usize),
    /// The operator that gives the rows of the node.
    Sink,
}

/// The meters of one node.
#[derive(Clone, Default)]
pub struct Meters {
    profile: Profile,
    node: usize,
}

#[derive(Clone, Default)]
pub struct Meter(Option<Arc<Counters>>);

#[derive(Default)]
struct Counters {
    rows: AtomicU64,
    nanoseconds: AtomicU64,
}

impl Profile {
    pub fn recording() -> Self {
        Self(Some(Arc::default()))
    }

    pub fn meters<Node>(&self, node: &Arc<Node>) -> Meters {
        Meters { profile: self.clone(), node: Arc::as_ptr(node).addr() }
    }

    pub(crate) fn record_plan(&self, node: &Arc<Deferred>, plan: &Plan) {
        if let Some(records) = &self.0 {
            lock(records).plans.insert(Arc::as_ptr(node).addr(), plan.clone());
        }
    }

    /// The plan that was made for a deferred node, if the run got so far.
    pub fn plan_of(&self, node: &Arc<Deferred>) -> Option<Plan> {
        lock(self.0.as_ref()?).plans.get(&Arc::as_ptr(node).addr()).cloned()
    }
}

impl Meters {
    pub fn of(&self, operator: Operator) -> Meter {
        let Some(records) = &self.profile.0 else { return Meter::default() };
        let meters = &mut lock(records).meters;
        meters.entry((self.node, operator)).or_insert_with(|| Meter(Some(Arc::default()))).clone()
    }
}

impl Meter {
    /// `rows` is called only if they are wanted.
    #[inline]
    pub(crate) fn count(&self, rows: impl FnOnce() -> usize) {
        if let Some(counters) = &self.0 {
            counters.rows.fetch_add(rows() as u64, Relaxed);
        }
    }

    /// Adds the time of `work`, less that of any meters within it.
    #[inline]
    pub(crate) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = self.0.as_ref().map(|counters| (counters, DOWNSTREAM.take(), Instant::now()));
        let outcome = work();
        if let Some((counters, earlier, started)) = started {
            let elapsed = started.elapsed();
            let own = elapsed.saturating_sub(DOWNSTREAM.replace(earlier + elapsed));
            counters.nanoseconds.fetch_add(own.as_nanos() as u64, Relaxed);
        }
        outcome
    }

    /// The rows that the operator gave, and its time summed over the threads.
    pub fn reading(&self) -> Option<(u64, Duration)> {
        let Counters { rows, nanoseconds } = &**self.0.as_ref()?;
        Some((rows.load(Relaxed), Duration::from_nanos(nanoseconds.load(Relaxed))))
    }
}
