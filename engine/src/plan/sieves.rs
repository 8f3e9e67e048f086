//! Sieves: bitmaps of the keys that pass an input's filter, tested on the larger inputs that join
//! it before any lookup is made.
//!
//! An index gives a first estimate at once, but each lookup misses the cache. A sieve costs a scan
//! and then saves most lookups. So it is built, as in the ski-rental problem, once the lookups that
//! it would have saved have cost a part of that scan. It only ever removes tuples that the join
//! would remove, so no estimate depends on when it was built.

use std::sync::Arc;

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::key_set::KeySet;
use dbo_storage::{MAX_HEAD_ROWS, Table};

use super::conjuncts::Conjunct;
use super::joins::{JoinKey, JoinStep, Joins, comparable, lookup_cost};
use crate::expr::{Compiler, Filter, InputSet, Predicate, Scalar, split};

/// The most bits that a sieve may take for each row of its table.
const MAX_BITS_PER_ROW: u128 = 256;
/// A sieve of so few rows, which takes at most so many nanoseconds, is built while the joins are planned.
const MAX_TINY_ROWS: u32 = 1 << 17;
const MAX_TINY_COST: f64 = 250_000.0;
/// The keys of so many rows are held before they are inserted.
const WAVE_ROWS: u32 = 1 << 22;
/// Rough costs in nanoseconds, as shares of a lookup in the same table.
const INSERT_SHARE: f64 = 0.3;
const TEST_SHARE: f64 = 0.12;
/// A sieve is built once the lookups that it would have saved have cost this share of building it.
const RENT_SHARE: f64 = 0.15;
/// A smaller table's sieve is built first if it passes at most this share, to sharpen the larger.
const SHARPENING_SELECTIVITY: f64 = 0.5;

pub(crate) struct Sieve {
    source: usize,
    source_rows: u32,
    key: Scalar,
    /// The inputs to be sieved, each with its table and its side of the equality.
    targets: Vec<(usize, Arc<Table>, Scalar)>,
}

impl Sieve {
    /// One for each key by which a required input joins larger ones.
    pub(super) fn all(
        conjuncts: &[Conjunct],
        streamed: usize,
        own: InputSet,
        compiler: &mut Compiler,
    ) -> Result<Vec<Self>> {
        let inputs = compiler.inputs;
        let rows = |input: usize| inputs.list[input].table.rows();
        let is_required = |input: &usize| own & 1 << input != 0 && !inputs.list[*input].is_optional;
        let mut sieves: Vec<Self> = Vec::new();
        for source in
            (0..inputs.list.len()).filter(|input| *input != streamed && is_required(input))
        {
            for (probe, build) in
                conjuncts.iter().filter_map(|conjunct| conjunct.key_for(source, inputs))
            {
                let used = inputs.used_by(probe);
                let target = used.trailing_zeros() as usize;
                if used.count_ones() > 1
                    || !is_required(&target)
                    || inputs.list[target].is_computed
                    || rows(target) < rows(source)
                {
                    continue;
                }
                let sides = comparable(compiler.infallible(probe)?, compiler.infallible(build)?);
                let fits = |key: &Scalar| {
                    key.range.size()
                        <= MAX_BITS_PER_ROW * u128::from(rows(source).max(MAX_HEAD_ROWS))
                };
                let Some((probe, key)) = sides.filter(|(_, key)| fits(key)) else { continue };
                let target = (target, inputs.list[target].table.clone(), probe);
                match sieves.iter_mut().find(|sieve| sieve.key.is_same(&key)) {
                    Some(sieve) => sieve.targets.push(target),
                    None => sieves.push(Self {
                        source,
                        source_rows: rows(source),
                        key,
                        targets: vec![target],
                    }),
                }
            }
        }
        sieves.sort_by_key(|sieve| sieve.source_rows);
        Ok(sieves)
    }

    fn cost(&self, filters: &[Filter]) -> f64 {
        let filter = &filters[self.source];
        let insert = INSERT_SHARE * lookup_cost(self.source_rows);
        f64::from(self.source_rows) * (filter.cost() + filter.selectivity() * insert)
    }
}

impl Joins {
    /// Sieves of tiny tables cost next to nothing, and tell the join order how selective their
    /// neighbours really are. So does the range of any key that is narrower than theirs.
    pub(super) fn build_tiny_sieves(&mut self) -> Result<()> {
        for Sieve { key, targets, .. } in &self.sieves {
            for (target, table, probe) in targets.iter().filter(|(.., probe)| {
                key.range.intersection(probe.range).size() <= probe.range.size() / 2
            }) {
                self.filters[*target].push(
                    Predicate::Range(probe.clone(), key.range),
                    Some(&Filter::sample(*target, table)),
                );
            }
        }
        let tiny: Vec<_> =
            self.sieves.extract_if(.., |sieve| sieve.source_rows <= MAX_TINY_ROWS).collect();
        for sieve in tiny {
            let (filter, is_whole) =
                (&self.filters[sieve.source], sieve.source_rows <= MAX_HEAD_ROWS);
            if filter.selectivity() < 1.0 && is_whole
                || filter.selectivity() <= SHARPENING_SELECTIVITY
                    && sieve.cost(&self.filters) <= MAX_TINY_COST
            {
                self.build_sieve(&sieve, Interrupt::NEVER)?;
            } else if !is_whole {
                self.sieves.push(sieve);
            }
        }
        self.sieves.sort_by_key(|sieve| sieve.source_rows);
        Ok(())
    }

    /// Builds the sieves that are due after so many streamed rows, with so many still to come.
    pub fn build_due_sieves(
        &mut self,
        rows_read: u64,
        rows_left: u64,
        interrupt: Interrupt,
    ) -> Result<()> {
        let is_due = |sieve: &Sieve| {
            let (saving, cost) = (self.saving_per_row(sieve), sieve.cost(&self.filters));
            saving * rows_read as f64 >= RENT_SHARE * cost && saving * rows_left as f64 > cost
        };
        let Some(due) = self.sieves.iter().position(is_due) else { return Ok(()) };
        let due = self.sieves.remove(due);
        // Each that is built may make the next one selective.
        while let Some(smaller) = self.sieves.iter().position(|sieve| {
            sieve.source_rows < due.source_rows
                && sieve.targets.iter().any(|(target, ..)| *target == due.source)
                && self.filters[sieve.source].selectivity() <= SHARPENING_SELECTIVITY
                && sieve.cost(&self.filters) <= due.cost(&self.filters)
        }) {
            let smaller = self.sieves.remove(smaller);
            self.build_sieve(&smaller, interrupt)?;
        }
        self.build_sieve(&due, interrupt)?;
        self.build_due_sieves(rows_read, rows_left, interrupt)
    }

    /// Builds the sieves of a join's input if it is selective. Beside its hash table they cost little.
    pub fn sieve_before_hashing(&mut self, step: usize, interrupt: Interrupt) -> Result<()> {
        let is_wanted: Vec<_> = self
            .sieves
            .iter()
            .map(|sieve| self.precedes_hashing(sieve, &self.steps[step]))
            .collect();
        let mut is_wanted = is_wanted.into_iter();
        let wanted: Vec<_> =
            self.sieves.extract_if(.., |_| is_wanted.next() == Some(true)).collect();
        wanted.iter().try_for_each(|sieve| self.build_sieve(sieve, interrupt))
    }

    fn precedes_hashing(&self, sieve: &Sieve, step: &JoinStep) -> bool {
        matches!(&step.build, JoinKey::Words(key) if sieve.key.is_same(key))
            && step.index.is_none()
            && self.filters[step.input].selectivity() <= SHARPENING_SELECTIVITY
    }

    /// The share of an input that will pass the sieves which are built before hash tables.
    pub fn selectivity_of_due_sieves(&self, input: usize) -> f64 {
        let is_due = |sieve: &&Sieve| {
            sieve.targets.iter().any(|(target, ..)| *target == input)
                && self.steps.iter().any(|step| self.precedes_hashing(sieve, step))
        };
        self.sieves
            .iter()
            .filter(is_due)
            .map(|sieve| self.filters[sieve.source].selectivity())
            .product()
    }

    /// The nanoseconds of lookups that `sieve` would save for each streamed row.
    fn saving_per_row(&self, sieve: &Sieve) -> f64 {
        let mut reaching = self.filters[self.streamed].selectivity();
        for step in &self.steps {
            let selectivity = self.join_selectivity(step.input);
            if matches!(&step.build, JoinKey::Words(key) if key.is_same(&sieve.key))
                && step.index.is_some()
            {
                return reaching
                    * lookup_cost(sieve.source_rows)
                    * ((1.0 - selectivity) * step.fan_out - TEST_SHARE);
            }
            reaching *= step.fan_out * selectivity * step.residual.selectivity();
        }
        0.0
    }

    fn build_sieve(&mut self, sieve: &Sieve, interrupt: Interrupt) -> Result<()> {
        let (mut keys, filter) = (KeySet::new(sieve.key.range), &self.filters[sieve.source]);
        for wave in split(0..sieve.source_rows, WAVE_ROWS) {
            let passed = filter.scan_in_parallel(
                sieve.source,
                &wave.into(),
                interrupt,
                Vec::new,
                |passed, tuples| {
                    passed.extend_from_slice(&sieve.key.evaluate(&tuples)?.present().0);
                    Ok(())
                },
            )?;
            // One thread's plain stores overlap their cache misses; atomic ones would wait for each.
            passed.iter().for_each(|passed| keys.insert(passed));
        }
        let keys = Arc::new(keys);
        self.sieved |= 1 << sieve.source;
        for (target, table, probe) in &sieve.targets {
            self.filters[*target].push(
                Predicate::Member(probe.clone(), keys.clone()),
                Some(&Filter::sample(*target, table)),
            );
        }
        // A key that is in the sieve has just one row, which is now known to pass. A hash table of the
        // target may be older than the sieve.
        let is_settled = self.steps.iter().any(|step| {
            let (JoinKey::Words(probe), JoinKey::Words(build), Some(index)) =
                (&step.probe, &step.build, &step.index)
            else {
                return false;
            };
            let is_sieved_first = |(target, _, key): &(usize, _, Scalar)| {
                key.is_same(probe)
                    && self.steps.iter().all(|step| step.input != *target || step.index.is_some())
            };
            build.is_same(&sieve.key)
                && index.max_fan_out() <= 1
                && sieve.targets.iter().any(is_sieved_first)
        });
        if is_settled {
            self.filters[sieve.source] = Filter::default();
            self.sieves.retain(|other| other.source != sieve.source);
        }
        Ok(())
    }
}
