//! The state of the joins of one pipeline: what each looks its keys up in, and the runtime filters
//! so far.

use std::sync::Arc;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::VECTOR_LEN;
use dbo_storage::Index;

use super::hash_table::{BUILDING_BYTES_PER_ROW, BYTES_PER_ROW, HashTable};
use super::push::{Lookup, Push, Targets};
use crate::expr::{Predicate, Selection, Tuples};
use crate::levelwise::Level;
use crate::memory::{Budget, Reservation};
use crate::plan::{Band, JoinStep, Joins};
use crate::profile::{Meter, Meters, Operator};
use crate::source::Part;

/// Builds the hash tables of a chain of joins, and pushes tuples through those joins.
pub(crate) struct Joiner {
    /// A copy of the plan's joins, whose filters gain the runtime filters.
    pub joins: Joins,
    build_sides: Vec<BuildSide>,
    budget: Budget,
    /// The memory of the hash tables of whole inputs.
    reservation: Reservation,
    /// The meter of the scan, and then that of each join.
    meters: Vec<Meter>,
}

/// The joins whose hash tables are not expected to fit in memory, going by the selectivities known
/// before the query runs.
pub fn expected_partitioned_joins(joins: &Joins, budget: &Budget) -> Vec<usize> {
    let mut hashed: Vec<_> =
        (0..joins.steps.len()).filter(|&join| joins.steps[join].index.is_none()).collect();
    hashed.sort_by_key(|&join| joins.steps[join].table.rows());
    let mut free_bytes = budget.table_bytes() as f64;
    hashed.retain(|&join| {
        let rows = joins.expected_rows(join)
            * joins.selectivity_of_due_runtime_filters(joins.steps[join].input);
        let fits = rows * BUILDING_BYTES_PER_ROW as f64 <= free_bytes;
        free_bytes -= if fits { rows * BYTES_PER_ROW as f64 } else { 0.0 };
        !fits
    });
    hashed.sort_unstable();
    hashed
}

/// What a join looks its keys up in.
enum BuildSide {
    Index(Arc<Index>),
    Table(HashTable),
    /// A sample of an input that has not been read in full. An input that never fits in memory is
    /// joined partition by partition.
    Sample(HashTable),
}

impl BuildSide {
    fn lookup(&self) -> Lookup<'_> {
        match self {
            Self::Index(index) => Lookup::Index(index),
            Self::Table(table) => Lookup::Table(table),
            Self::Sample(table) => Lookup::Sample(table),
        }
    }
}

impl Joiner {
    /// Builds nothing yet. Joins that have an index are ready, and the others start with an empty
    /// sample of their input.
    pub fn new(joins: &Joins, budget: &Budget, meters: &Meters) -> Self {
        let build_side = |step: &JoinStep| {
            step.index.clone().map_or(BuildSide::Sample(HashTable::default()), BuildSide::Index)
        };
        let inputs = joins.inputs_before(joins.steps.len()).into_iter();
        Self {
            joins: joins.clone(),
            build_sides: joins.steps.iter().map(build_side).collect(),
            budget: budget.clone(),
            reservation: budget.reservation(),
            meters: inputs.map(|input| meters.of(Operator::Input(input))).collect(),
        }
    }

    /// Builds the hash table of every input that has no index. One that does not fit in memory is
    /// built in a mapped file, and is then probed as a stored index is.
    pub fn build_all(&mut self, interrupt: Interrupt) -> Result<()> {
        let mut hashed: Vec<_> = self.sampled_joins().collect();
        hashed.sort_by_key(|&join| self.joins.steps[join].table.rows());
        for join in hashed {
            if !self.complete(join, interrupt)? {
                let build = || HashTable::build_on_disk(&self.joins, join, &self.budget, interrupt);
                self.build_sides[join] = BuildSide::Table(self.meters[join + 1].time(build)?);
            }
        }
        Ok(())
    }

    /// Builds the runtime filters that are due, given how many streamed rows are read and left.
    pub fn build_due_runtime_filters(
        &mut self,
        rows_read: u64,
        rows_left: u64,
        interrupt: Interrupt,
    ) -> Result<()> {
        self.meters[0]
            .time(|| self.joins.build_due_runtime_filters(rows_read, rows_left, interrupt))
    }

    /// Adds a condition on the streamed rows.
    pub fn filter_streamed(&mut self, condition: Predicate) -> Result<()> {
        self.joins.filters[self.joins.streamed].push(condition)
    }

    /// The joins that have only a sample of their input so far.
    pub fn sampled_joins(&self) -> impl Iterator<Item = usize> {
        (0..self.build_sides.len())
            .filter(|&join| matches!(self.build_sides[join], BuildSide::Sample(_)))
    }

    /// The most rows that new hash tables can hold in all.
    pub fn free_rows(&self) -> usize {
        self.budget.room_within(self.budget.table_bytes()) / BUILDING_BYTES_PER_ROW
    }

    pub fn drop_samples(&mut self) {
        for side in self.build_sides.iter_mut().filter(|side| matches!(side, BuildSide::Sample(_)))
        {
            *side = BuildSide::Sample(HashTable::default());
        }
    }

    /// Replaces the sample of a join's input with these `rows`.
    pub fn sample(&mut self, join: usize, rows: &Selection, interrupt: Interrupt) -> Result<()> {
        self.build_sides[join] = BuildSide::Sample(HashTable::default());
        let table = self.meters[join + 1]
            .time(|| HashTable::build(&self.joins, join, rows, usize::MAX, interrupt))?;
        self.build_sides[join] = BuildSide::Sample(table.unwrap_or_default());
        Ok(())
    }

    /// Drops all samples, and reads a join's input whole into a hash table. Returns false if that
    /// does not fit in memory.
    pub fn complete(&mut self, join: usize, interrupt: Interrupt) -> Result<bool> {
        self.drop_samples();
        let meter = &self.meters[join + 1];
        meter.time(|| self.joins.build_filters_before_hashing(join, interrupt))?;
        let max_rows = self.free_rows();
        let expected_rows = self.joins.expected_rows(join);
        let held = self.reservation.bytes();
        // Reserving ahead keeps two queries from building into the same free memory.
        if expected_rows > max_rows as f64
            || !self.reservation.try_resize(held + expected_rows as usize * BUILDING_BYTES_PER_ROW)
        {
            return Ok(false);
        }
        let rows = Selection::all(self.joins.steps[join].table.rows());
        let table =
            meter.time(|| HashTable::build(&self.joins, join, &rows, max_rows, interrupt))?;
        self.reservation.resize(held + table.as_ref().map_or(0, HashTable::bytes));
        Ok(table.map(|table| self.build_sides[join] = BuildSide::Table(table)).is_some())
    }

    /// The most tuples that one tuple becomes in a join, unless its key is one of `except`.
    pub fn max_fan_out(&self, join: usize, except: &[i64]) -> f64 {
        let joins = &self.joins;
        let rows = match &self.build_sides[join] {
            _ if joins.steps[join].is_unique => 1,
            BuildSide::Index(index) => index.max_fan_out(),
            BuildSide::Table(table) | BuildSide::Sample(table) => table.max_fan_out(except),
        };
        (rows * joins.steps[join].band.as_ref().map_or(1, |_| Band::MAX_BUCKETS)).max(1) as f64
    }

    /// The most tuples that one tuple becomes in all the joins.
    pub fn max_tuples(&self) -> f64 {
        (0..self.joins.steps.len()).map(|join| self.max_fan_out(join, &[])).product()
    }

    fn lookups(&self) -> Vec<Lookup<'_>> {
        self.build_sides.iter().map(BuildSide::lookup).collect()
    }

    /// Runs tuples that were computed, and not read from a table, through the joins.
    pub fn push_tuples(
        &self,
        tuples: &Tuples,
        mut targets: Targets,
        interrupt: Interrupt,
    ) -> Result<()> {
        let Self { joins, meters, .. } = self;
        let mut push =
            Push { joins, lookups: &self.lookups(), meters, targets: &mut targets, interrupt };
        meters[0].time(|| {
            tuples.chunks(2 * VECTOR_LEN).try_for_each(|tuples| {
                push.push(0, joins.filters[joins.streamed].apply(tuples)?.into())
            })
        })
    }

    /// Runs a part of the streamed table, or a partition of `level`, through the joins.
    pub fn push(
        &self,
        part: &Part,
        level: Option<&Level>,
        mut targets: Targets,
        interrupt: Interrupt,
    ) -> Result<()> {
        let Self { joins, meters, .. } = self;
        match (part, level) {
            (Part::Rows(rows), _) => {
                let mut push = Push {
                    joins,
                    lookups: &self.lookups(),
                    meters,
                    targets: &mut targets,
                    interrupt,
                };
                meters[0].time(|| {
                    joins.filters[joins.streamed]
                        .scan(joins.streamed, rows, |survivors| push.push(0, survivors))
                })
            }
            (Part::Partition(share), Some(level)) => meters[level.join() + 1].time(|| {
                level.merge(share, joins, interrupt, |table, tuples, unmatched| {
                    let mut lookups = self.lookups();
                    lookups[level.join()] = Lookup::Table(table);
                    let mut push =
                        Push { joins, lookups: &lookups, meters, targets: &mut targets, interrupt };
                    push.join_any(level.join(), tuples, unmatched)
                })
            }),
            (Part::Partition(_), None) => unreachable!("partitions come with their level"),
            (Part::Records(_), _) => unreachable!("only a sink reads the records of zones"),
        }
    }
}
