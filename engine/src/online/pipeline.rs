//! What each join of a plan looks its keys up in, and running a morsel through them all.

use std::sync::Arc;

use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;
use dbo_kernels::VECTOR_LEN;
use dbo_storage::Index;

use super::flow::{Flow, Lookup, Sink};
use super::join_table::{BUILDING_BYTES_PER_ROW, BYTES_PER_ROW, JoinTable};
use super::levelwise::Level;
use super::schedule::Part;
use crate::budget::Budget;
use crate::expr::{Selection, Tuples};
use crate::plan::{Band, JoinStep, Joins};

pub(super) struct Pipeline {
    sources: Vec<Source>,
    /// What hash tables may take in all.
    max_table_bytes: usize,
}

/// The joins that should not fit in memory, going by the selectivities known before the query runs.
pub(crate) fn expected_partitioned_joins(joins: &Joins, budget: &Budget) -> Vec<usize> {
    let mut hashed: Vec<_> =
        (0..joins.steps.len()).filter(|&join| joins.steps[join].index.is_none()).collect();
    hashed.sort_by_key(|&join| joins.steps[join].table.rows());
    let mut free_bytes = budget.table_bytes() as f64;
    hashed.retain(|&join| {
        let rows =
            joins.expected_rows(join) * joins.selectivity_of_due_sieves(joins.steps[join].input);
        let fits = rows * BUILDING_BYTES_PER_ROW as f64 <= free_bytes;
        free_bytes -= if fits { rows * BYTES_PER_ROW as f64 } else { 0.0 };
        !fits
    });
    hashed.sort_unstable();
    hashed
}

enum Source {
    Index(Arc<Index>),
    Table(JoinTable),
    /// Some rows of an input that is not whole. If it never is, it is joined partition by partition.
    Sample(JoinTable),
}

impl Source {
    fn lookup(&self) -> Lookup<'_> {
        match self {
            Self::Index(index) => Lookup::Index(index),
            Self::Table(table) => Lookup::Table(table),
            Self::Sample(table) => Lookup::Sample(table),
        }
    }
}

impl Pipeline {
    /// A pipeline with indexes, and for the other inputs empty samples.
    pub fn new(joins: &Joins, max_table_bytes: usize) -> Self {
        let source = |step: &JoinStep| {
            step.index.clone().map_or(Source::Sample(JoinTable::default()), Source::Index)
        };
        Self { sources: joins.steps.iter().map(source).collect(), max_table_bytes }
    }

    /// One in which every input is whole. Its hash tables are taken from `free_bytes`.
    pub fn whole(joins: &mut Joins, free_bytes: &mut usize, interrupt: Interrupt) -> Result<Self> {
        let mut pipeline = Self::new(joins, *free_bytes);
        let mut hashed: Vec<_> = pipeline.sampled_joins().collect();
        hashed.sort_by_key(|&join| joins.steps[join].table.rows());
        for join in hashed {
            if !pipeline.complete(joins, join, interrupt)? {
                return Err(Error::OutOfMemory(format!(
                    "{} does not fit in a hash table",
                    joins.steps[join].table.name()
                )));
            }
        }
        *free_bytes = free_bytes.saturating_sub(pipeline.table_bytes());
        Ok(pipeline)
    }

    /// The joins whose inputs are not whole.
    pub fn sampled_joins(&self) -> impl Iterator<Item = usize> {
        (0..self.sources.len()).filter(|&join| matches!(self.sources[join], Source::Sample(_)))
    }

    /// What the hash tables of whole inputs take.
    pub fn table_bytes(&self) -> usize {
        let bytes =
            |source: &Source| if let Source::Table(table) = source { table.bytes() } else { 0 };
        self.sources.iter().map(bytes).sum()
    }

    /// The most rows that new hash tables can hold in all.
    pub fn free_rows(&self) -> usize {
        self.max_table_bytes.saturating_sub(self.table_bytes()) / BUILDING_BYTES_PER_ROW
    }

    pub fn drop_samples(&mut self) {
        for source in self.sources.iter_mut().filter(|source| matches!(source, Source::Sample(_))) {
            *source = Source::Sample(JoinTable::default());
        }
    }

    /// Reads these rows of a join's input, in the place of its earlier sample.
    pub fn sample(
        &mut self,
        joins: &Joins,
        join: usize,
        rows: &Selection,
        interrupt: Interrupt,
    ) -> Result<()> {
        self.sources[join] = Source::Sample(JoinTable::default());
        self.sources[join] = Source::Sample(
            JoinTable::build(joins, join, rows, usize::MAX, interrupt)?.unwrap_or_default(),
        );
        Ok(())
    }

    /// Drops all samples, and reads a join's input whole into a hash table. False if that does not fit.
    pub fn complete(
        &mut self,
        joins: &mut Joins,
        join: usize,
        interrupt: Interrupt,
    ) -> Result<bool> {
        self.drop_samples();
        joins.sieve_before_hashing(join, interrupt)?;
        if joins.expected_rows(join) > self.free_rows() as f64 {
            return Ok(false);
        }
        let rows = Selection::all(joins.steps[join].table.rows());
        let table = JoinTable::build(joins, join, &rows, self.free_rows(), interrupt)?;
        Ok(table.map(|table| self.sources[join] = Source::Table(table)).is_some())
    }

    /// The most tuples that one tuple becomes in a join, unless its key is one of `except`.
    pub fn max_fan_out(&self, joins: &Joins, join: usize, except: &[i64]) -> f64 {
        let rows = match &self.sources[join] {
            _ if joins.steps[join].is_unique => 1,
            Source::Index(index) => index.max_fan_out(),
            Source::Table(table) | Source::Sample(table) => table.max_fan_out(except),
        };
        (rows * joins.steps[join].band.as_ref().map_or(1, |_| Band::MAX_BUCKETS)).max(1) as f64
    }

    /// The most tuples that one tuple becomes in all the joins.
    pub fn max_tuples(&self, joins: &Joins) -> f64 {
        (0..joins.steps.len()).map(|join| self.max_fan_out(joins, join, &[])).product()
    }

    fn lookups(&self) -> Vec<Lookup<'_>> {
        self.sources.iter().map(Source::lookup).collect()
    }

    /// Runs tuples that were computed, and not read from a table, through the joins.
    pub fn push_tuples(
        &self,
        joins: &Joins,
        tuples: &Tuples,
        mut sink: Sink,
        interrupt: Interrupt,
    ) -> Result<()> {
        let mut flow = Flow { joins, lookups: &self.lookups(), sink: &mut sink, interrupt };
        tuples.chunks(2 * VECTOR_LEN).try_for_each(|tuples| {
            flow.push(0, joins.filters[joins.streamed].apply(tuples)?.into())
        })
    }

    /// Runs a part of the streamed table, or a partition of `level`, through the joins.
    pub fn push(
        &self,
        joins: &Joins,
        part: &Part,
        level: Option<&Level>,
        mut sink: Sink,
        interrupt: Interrupt,
    ) -> Result<()> {
        match (part, level) {
            (Part::Rows(rows), _) => {
                let (streamed, mut flow) = (
                    joins.streamed,
                    Flow { joins, lookups: &self.lookups(), sink: &mut sink, interrupt },
                );
                joins.filters[streamed].scan(streamed, rows, |survivors| flow.push(0, survivors))
            }
            (Part::Partition(share), Some(level)) => {
                level.merge(share, joins, interrupt, |table, tuples, unmatched| {
                    let mut lookups = self.lookups();
                    lookups[level.join()] = Lookup::Table(table);
                    Flow { joins, lookups: &lookups, sink: &mut sink, interrupt }.join_any(
                        level.join(),
                        tuples,
                        unmatched,
                    )
                })
            }
            (Part::Partition(_), None) => unreachable!("partitions come with their level"),
        }
    }
}
