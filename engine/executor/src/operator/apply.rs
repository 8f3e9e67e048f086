//! Apply: running a correlated subquery for a vector of outer rows at once. They are joined to its
//! inputs, and the tuples of each outer row are one group.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch};
use dbo_common::error::Result;
use dbo_common::handle::{Handle, Interrupt};
use dbo_sql::evaluate::evaluate;

use super::{Joiner, Targets};
use crate::context::QueryContext;
use crate::expr::{Survivors, Tuples};
use crate::plan::{Apply, ApplyStrategy};
use crate::profile::{Meter, Operator};

/// A subquery is decorrelated once its lookups have cost this share of computing all its groups.
const RENT_SHARE: f64 = 0.25;

/// The execution state of a correlated subquery, which all threads share.
pub struct ApplyState {
    pub plan: Arc<Apply>,
    /// The planned strategy, which is used until `decorrelated` is built.
    first: Prepared,
    /// A lookup in the groups of all keys, which takes over once it is built.
    decorrelated: OnceLock<Prepared>,
    is_decorrelation_claimed: AtomicBool,
    /// The number of outer rows for which the subquery has been run.
    lookups: AtomicU64,
    handle: Handle,
    meter: Meter,
}

/// A strategy whose hash tables are built.
struct Prepared {
    strategy: Arc<ApplyStrategy>,
    joiner: Joiner,
}

impl Prepared {
    fn new(
        strategy: Arc<ApplyStrategy>,
        context: &QueryContext,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let mut joiner =
            Joiner::new(&strategy.joins, &context.budget, &context.profile.meters(&strategy));
        joiner.build_all(interrupt)?;
        Ok(Self { strategy, joiner })
    }
}

impl ApplyState {
    pub(crate) fn new(
        plan: &Arc<Apply>,
        context: &QueryContext,
        interrupt: Interrupt,
    ) -> Result<Self> {
        Ok(Self {
            plan: plan.clone(),
            first: Prepared::new(plan.strategy.clone(), context, interrupt)?,
            decorrelated: OnceLock::new(),
            is_decorrelation_claimed: false.into(),
            lookups: 0.into(),
            handle: context.handle.clone(),
            meter: context.profile.meters(plan).of(Operator::Sink),
        })
    }

    /// The most tuples that one outer row can meet.
    pub fn max_tuples(&self) -> f64 {
        self.first.joiner.max_tuples()
    }

    /// The decorrelated strategy, if it has taken over from the planned one.
    pub fn decorrelated_strategy(&self) -> Option<&Arc<ApplyStrategy>> {
        Some(&self.decorrelated.get()?.strategy)
    }

    pub(crate) fn lookups(&self) -> u64 {
        self.lookups.load(Relaxed)
    }

    /// Whether the caller should now decorrelate the subquery, having made `lookups` lookups with
    /// `odds` times as many still to come. At most one call returns true.
    pub(crate) fn claim_decorrelation(&self, lookups: u64, odds: f64) -> bool {
        let lookups = lookups as f64;
        let is_due =
            |break_even: f64| lookups >= RENT_SHARE * break_even && lookups * odds > break_even;
        self.plan.break_even_lookups.is_some_and(is_due)
            && !self.is_decorrelation_claimed.swap(true, Relaxed)
    }

    /// Builds the hash tables of the decorrelated `strategy`, which all later calls then use.
    pub(crate) fn switch_to(
        &self,
        strategy: ApplyStrategy,
        context: &QueryContext,
        interrupt: Interrupt,
    ) -> Result<()> {
        let prepared = Prepared::new(strategy.into(), context, interrupt)?;
        self.decorrelated.get_or_init(|| prepared);
        Ok(())
    }

    /// The value of the subquery for each of `len` outer rows, which have these `parameters`.
    pub fn run(&self, parameters: Vec<ArrayRef>, len: usize) -> Result<ArrayRef> {
        self.lookups.fetch_add(len as u64, Relaxed);
        self.meter.count(|| len);
        let Prepared { strategy, joiner } = self.decorrelated.get().unwrap_or(&self.first);
        self.meter.time(|| {
            let outer = strategy.joins.streamed;
            let mut accumulators = strategy.aggregates.start()?;
            let mut add = |survivors: Survivors| {
                let tuples = survivors.selected();
                self.meter.time(|| accumulators.add(&tuples, &tuples.row_list(outer), len, false))
            };
            let tuples =
                Tuples::range(outer, 0..len as u32).with_columns(outer, parameters.clone());
            joiner.push_tuples(&tuples, Targets::of(&mut add), self.handle.interrupt(None))?;
            let columns = [parameters, accumulators.finish(len)?].concat();
            evaluate(&strategy.result, &RecordBatch::try_new(strategy.schema.clone(), columns)?)
        })
    }
}
