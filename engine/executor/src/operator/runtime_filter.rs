//! Runtime filters: bitmaps of the keys that pass an input's filter, tested on the larger inputs
//! that join it before any lookup is made.
//!
//! An index gives a first estimate at once, but each lookup misses the cache. A runtime filter
//! costs a scan and then saves most lookups. So it is built, as in the ski-rental problem, once the
//! lookups that it would have saved have cost a part of that scan. It only ever removes tuples that
//! the join would remove, so no estimate depends on when it was built.

use std::sync::Arc;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::key_set::KeySet;
use dbo_storage::MAX_HEAD_ROWS;

use crate::expr::{Filter, Predicate, Scalar, split};
use crate::plan::{JoinKey, JoinStep, Joins, RuntimeFilter, lookup_cost};

/// A runtime filter is built during planning only if its table has at most this many rows.
const MAX_TINY_ROWS: u32 = 1 << 17;
/// The most nanoseconds that such a filter may cost, unless its table is small enough to be all
/// head.
const MAX_TINY_COST: f64 = 250_000.0;
/// The number of rows whose keys are collected in parallel before they are inserted.
const WAVE_ROWS: u32 = 1 << 22;
/// Rough costs in nanoseconds, as shares of a lookup in the same table.
const INSERT_SHARE: f64 = 0.3;
const TEST_SHARE: f64 = 0.12;
/// A runtime filter is built once the lookups that it would have saved have cost this share of
/// building it.
const RENT_SHARE: f64 = 0.15;
/// A smaller table's runtime filter is built first if it passes at most this share, to sharpen the
/// larger.
const SHARPENING_SELECTIVITY: f64 = 0.5;

impl RuntimeFilter {
    /// The expected nanoseconds that it takes to build the filter.
    fn cost(&self, filters: &[Filter]) -> f64 {
        let filter = &filters[self.source];
        let insert = INSERT_SHARE * lookup_cost(self.source_rows);
        f64::from(self.source_rows) * (filter.cost() + filter.selectivity() * insert)
    }
}

impl Joins {
    /// Builds the runtime filters of tiny tables, which cost next to nothing and tell the join
    /// order how selective their neighbours really are. A target whose key has a much wider range
    /// than the source's also gets a range condition.
    pub fn build_tiny_runtime_filters(&mut self) -> Result<()> {
        for RuntimeFilter { key, targets, .. } in &self.runtime_filters {
            for (target, probe) in targets.iter().filter(|(.., probe)| {
                key.range.intersection(probe.range).size() <= probe.range.size() / 2
            }) {
                self.filters[*target].push(Predicate::Range(probe.clone(), key.range))?;
            }
        }
        let tiny: Vec<_> = self
            .runtime_filters
            .extract_if(.., |runtime_filter| runtime_filter.source_rows <= MAX_TINY_ROWS)
            .collect();
        for runtime_filter in tiny {
            let filter = &self.filters[runtime_filter.source];
            let is_all_head = runtime_filter.source_rows <= MAX_HEAD_ROWS;
            if filter.selectivity() < 1.0 && is_all_head
                || filter.selectivity() <= SHARPENING_SELECTIVITY
                    && runtime_filter.cost(&self.filters) <= MAX_TINY_COST
            {
                self.build_runtime_filter(&runtime_filter, Interrupt::NEVER)?;
            } else if !is_all_head {
                self.runtime_filters.push(runtime_filter);
            }
        }
        self.runtime_filters.sort_by_key(|runtime_filter| runtime_filter.source_rows);
        Ok(())
    }

    /// Builds the runtime filters that are due, given how many streamed rows are read and left.
    pub(crate) fn build_due_runtime_filters(
        &mut self,
        rows_read: u64,
        rows_left: u64,
        interrupt: Interrupt,
    ) -> Result<()> {
        let is_due = |runtime_filter: &RuntimeFilter| {
            let saving = self.saving_per_row(runtime_filter);
            let cost = runtime_filter.cost(&self.filters);
            saving * rows_read as f64 >= RENT_SHARE * cost && saving * rows_left as f64 > cost
        };
        let Some(due) = self.runtime_filters.iter().position(is_due) else { return Ok(()) };
        let due = self.runtime_filters.remove(due);
        // Build the smaller filters on its source first. Each one may make the next selective.
        while let Some(smaller) = self.runtime_filters.iter().position(|runtime_filter| {
            runtime_filter.source_rows < due.source_rows
                && runtime_filter.targets.iter().any(|(target, ..)| *target == due.source)
                && self.filters[runtime_filter.source].selectivity() <= SHARPENING_SELECTIVITY
                && runtime_filter.cost(&self.filters) <= due.cost(&self.filters)
        }) {
            let smaller = self.runtime_filters.remove(smaller);
            self.build_runtime_filter(&smaller, interrupt)?;
        }
        self.build_runtime_filter(&due, interrupt)?;
        self.build_due_runtime_filters(rows_read, rows_left, interrupt)
    }

    /// Builds the runtime filters of a join's input if that input is selective, as they cost little
    /// beside its hash table.
    pub(crate) fn build_filters_before_hashing(
        &mut self,
        step: usize,
        interrupt: Interrupt,
    ) -> Result<()> {
        let is_wanted: Vec<_> = self
            .runtime_filters
            .iter()
            .map(|runtime_filter| self.precedes_hashing(runtime_filter, &self.steps[step]))
            .collect();
        let mut is_wanted = is_wanted.into_iter();
        let wanted: Vec<_> =
            self.runtime_filters.extract_if(.., |_| is_wanted.next() == Some(true)).collect();
        wanted
            .iter()
            .try_for_each(|runtime_filter| self.build_runtime_filter(runtime_filter, interrupt))
    }

    fn precedes_hashing(&self, runtime_filter: &RuntimeFilter, step: &JoinStep) -> bool {
        matches!(&step.build, JoinKey::Words(key) if runtime_filter.key.is_same(key))
            && step.index.is_none()
            && self.filters[step.input].selectivity() <= SHARPENING_SELECTIVITY
    }

    /// The share of an input that will pass the runtime filters which are built before hash tables.
    pub fn selectivity_of_due_runtime_filters(&self, input: usize) -> f64 {
        let is_due = |runtime_filter: &&RuntimeFilter| {
            runtime_filter.targets.iter().any(|(target, ..)| *target == input)
                && self.steps.iter().any(|step| self.precedes_hashing(runtime_filter, step))
        };
        self.runtime_filters
            .iter()
            .filter(is_due)
            .map(|runtime_filter| self.filters[runtime_filter.source].selectivity())
            .product()
    }

    /// The nanoseconds of lookups that `runtime_filter` would save for each streamed row.
    fn saving_per_row(&self, runtime_filter: &RuntimeFilter) -> f64 {
        let mut reaching = self.filters[self.streamed].selectivity();
        for step in &self.steps {
            let selectivity = self.join_selectivity(step.input);
            if matches!(&step.build, JoinKey::Words(key) if key.is_same(&runtime_filter.key))
                && step.index.is_some()
            {
                return reaching
                    * lookup_cost(runtime_filter.source_rows)
                    * ((1.0 - selectivity) * step.fan_out - TEST_SHARE);
            }
            reaching *= step.fan_out * selectivity * step.residual.selectivity();
        }
        0.0
    }

    fn build_runtime_filter(
        &mut self,
        runtime_filter: &RuntimeFilter,
        interrupt: Interrupt,
    ) -> Result<()> {
        let mut keys = KeySet::new(runtime_filter.key.range);
        let filter = &self.filters[runtime_filter.source];
        for wave in split(0..runtime_filter.source_rows, WAVE_ROWS) {
            let passed = filter.scan_in_parallel(
                runtime_filter.source,
                &wave.into(),
                interrupt,
                Vec::new,
                |passed, tuples| {
                    passed.extend_from_slice(&runtime_filter.key.evaluate(&tuples)?.present().0);
                    Ok(())
                },
            )?;
            // One thread's plain stores overlap their cache misses; atomic ones would wait for
            // each.
            passed.iter().for_each(|passed| keys.insert(passed));
        }
        let keys = Arc::new(keys);
        self.prefiltered |= 1 << runtime_filter.source;
        for (target, probe) in &runtime_filter.targets {
            self.filters[*target].push(Predicate::Member(probe.clone(), keys.clone()))?;
        }
        // If each key has just one row, a key in the bitmap is known to pass, so the source's own
        // filter can go. That does not hold for a hashed target, whose table may be older than the
        // bitmap.
        let is_settled = self.steps.iter().any(|step| {
            let (JoinKey::Words(probe), JoinKey::Words(build), Some(index)) =
                (&step.probe, &step.build, &step.index)
            else {
                return false;
            };
            let is_filtered_first = |(target, key): &(usize, Scalar)| {
                key.is_same(probe)
                    && self.steps.iter().all(|step| step.input != *target || step.index.is_some())
            };
            build.is_same(&runtime_filter.key)
                && index.max_fan_out() <= 1
                && runtime_filter.targets.iter().any(is_filtered_first)
        });
        if is_settled {
            let source = runtime_filter.source;
            self.filters[source] = Filter::of_table(source, &self.tables[source])?;
            self.runtime_filters.retain(|other| other.source != runtime_filter.source);
        }
        Ok(())
    }
}
