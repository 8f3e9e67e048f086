//! Choosing the order and method of the joins.
//!
//! The other inputs follow the streamed one greedily, by the rank of Ibaraki and Kameda
//! (TODS 1984): the tuples that a join removes for each nanosecond that it costs. Selectivities are
//! measured on the first rows of each table, which are a random sample.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_common::unplanned::Planned;
use dbo_kernels::mask;
use dbo_kernels::vector::Vector;
use dbo_storage::{Index, Table};
use foldhash::fast::FixedState;

use super::Band;
use super::conjuncts::{Conjunct, Conjuncts};
use super::sieves::Sieve;
use super::streamed::choose_streamed;
use crate::expr::{Compiler, Filter, Input, InputSet, KeyBytes, Scalar, Tuples, Words, members};

/// With more rows than this for a part of a composite key, a table on the whole key is better.
const MAX_PARTIAL_KEY_FAN_OUT: f64 = 16.0;
/// In a nested query few tuples may ask, and nothing is shown while a table is being built.
const MAX_NESTED_PARTIAL_KEY_FAN_OUT: f64 = 128.0;

/// A smaller table is built into a hash table in about the time of a first snapshot.
pub(crate) const MIN_SAMPLED_ROWS: u32 = 1 << 15;
/// The variance has a term for each set of sampled inputs.
pub(super) const MAX_SAMPLED_INPUTS: usize = 6;

/// Which of a query's inputs are to be joined.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    /// Unless it is free to be chosen.
    pub streamed: Option<usize>,
    pub own: InputSet,
    /// Those that the streamed tuples have already.
    pub earlier: InputSet,
}

pub(crate) struct Joins {
    pub streamed: usize,
    /// For each input, the conditions on it alone.
    pub filters: Vec<Filter>,
    pub steps: Vec<JoinStep>,
    /// Those that are not built yet, smallest table first.
    pub sieves: Vec<Sieve>,
    /// The inputs whose sieves are built.
    pub(super) sieved: InputSet,
    pub(super) filter_exprs: Vec<Vec<Expr>>,
}

/// Joins one more input to the tuples.
pub(crate) struct JoinStep {
    pub input: usize,
    pub table: Arc<Table>,
    pub is_optional: bool,
    /// The key on the tuples so far, and on the new input.
    pub probe: JoinKey,
    pub build: JoinKey,
    /// With constant keys, it may yet tell which rows are near enough to match.
    pub band: Option<Band>,
    /// The input on which the probe key rests, if that is just one.
    pub probe_input: Option<usize>,
    /// Without one, the input is read whole into a hash table.
    pub index: Option<Arc<Index>>,
    /// What a pair of rows with equal keys must pass as well.
    pub residual: Filter,
    /// What its tuples must pass, whether or not an outer join found a row.
    pub after: Filter,
    /// The expected rows for each key, before any filter.
    pub fan_out: f64,
    /// Whether the key and the residual filter are known to leave one row at most.
    pub is_unique: bool,
    pub(super) conditions: Vec<Expr>,
}

pub(crate) enum JoinKey {
    Words(Scalar),
    /// Equal hashes only make candidates, which the residual filter confirms.
    Hash(KeyBytes),
    /// With no equality, every row is a candidate.
    Constant,
}

impl JoinKey {
    /// The position in its table of the column that is the key.
    pub fn column_position(&self) -> Option<usize> {
        match self {
            Self::Words(scalar) => scalar.column_position(),
            _ => None,
        }
    }

    /// The keys and the rows of those tuples of one input whose key is not NULL.
    pub fn present_rows(&self, input: usize, tuples: &Tuples) -> Result<(Vector, Vec<u32>)> {
        Ok(present_rows(self.words(tuples)?, tuples.row_list(input)))
    }

    pub fn words(&self, tuples: &Tuples) -> Result<Words> {
        match self {
            Self::Words(scalar) => scalar.evaluate(tuples),
            Self::Hash(key) => {
                let (rows, parts) = key.encode(tuples)?;
                let values = Vector::from_words(
                    rows.iter().map(|row| FixedState::default().hash_one(row.data()) as i64),
                );
                let nulls = parts.iter().filter_map(|part| part.logical_nulls());
                let masks = nulls.map(|nulls| nulls.iter().map(u8::from).collect::<Vec<_>>());
                Ok(masks.fold(Words { values, valid: None }, |words, valid| {
                    words.null_unless(Some(&valid))
                }))
            }
            Self::Constant => Ok(Words { values: Vector::filled(0, tuples.len()), valid: None }),
        }
    }
}

fn present_rows(keys: Words, rows: Vec<u32>) -> (Vector, Vec<u32>) {
    let (keys, positions) = keys.present();
    (keys, positions.map(|positions| mask::gather(&rows, &positions)).unwrap_or(rows))
}

impl JoinStep {
    /// What a hash table holds of some `rows` of its input: each key, and its row.
    pub fn entries(&self, rows: &Tuples) -> Result<(Vector, Vec<u32>)> {
        Ok(present_rows(
            self.band.as_ref().map_or_else(|| self.build.words(rows), |band| band.buckets(rows))?,
            rows.row_list(self.input),
        ))
    }

    /// The keys that `tuples` look up and, unless each has just one, whose they are.
    pub fn sought(&self, tuples: &Tuples) -> Result<(Vector, Option<Vec<u32>>)> {
        match &self.band {
            Some(band) => band.sought(tuples).map(|(keys, positions)| (keys, Some(positions))),
            None => Ok(self.probe.words(tuples)?.present()),
        }
    }
}

impl Joins {
    pub(super) fn new(
        mut conjuncts: Conjuncts,
        Scope { streamed, own, earlier }: Scope,
        uses_indexes: bool,
        compiler: &mut Compiler,
    ) -> Planned<Self> {
        let inputs = &compiler.inputs.list;
        let streamed = streamed
            .map_or_else(|| choose_streamed(&conjuncts, compiler.inputs, uses_indexes), Ok)?;
        let mut joined: InputSet = earlier | 1 << streamed;
        let (mut filters, mut filter_exprs) = (Vec::new(), Vec::new());
        for (number, input) in inputs.iter().enumerate() {
            let source =
                if input.is_optional { &mut conjuncts.outer[number] } else { &mut conjuncts.inner };
            let is_own = |conjunct: &mut Conjunct| {
                if number == streamed {
                    conjunct.inputs & !joined == 0
                } else {
                    conjunct.inputs == 1 << number && own & 1 << number != 0
                }
            };
            let own: Vec<_> = source.extract_if(.., is_own).collect();
            filters.push(filter(&own, Some(&Filter::sample(number, &input.table)), compiler)?);
            filter_exprs.push(own.into_iter().map(|conjunct| conjunct.expr).collect());
        }
        let sieves = Sieve::all(&conjuncts.inner, streamed, own, compiler)?;
        let mut joins =
            Self { streamed, filters, steps: Vec::new(), sieves, sieved: 0, filter_exprs };
        joins.build_tiny_sieves()?;

        while own & !joined != 0 {
            let mut candidates = Vec::new();
            for input in members(own & !joined) {
                let on_keys = Candidate::new(input, joined, &conjuncts, uses_indexes, compiler)?;
                candidates.extend(
                    on_keys
                        .map(|on_keys| on_keys.or_band(joined, &conjuncts, compiler))
                        .transpose()?,
                );
            }
            let rank = |candidate: &Candidate| {
                let input = &inputs[candidate.input];
                let growth = joins.growth(candidate.input, candidate.fan_out, input.is_optional);
                // A join with no equality waits until a key can no longer turn up for it.
                let is_product =
                    matches!(candidate.probe, JoinKey::Constant) && candidate.band.is_none();
                (
                    is_product,
                    (growth - 1.0) / (lookup_cost(input.table.rows()) * candidate.fan_out.max(1.0)),
                )
            };
            let best = candidates.into_iter().min_by(|a, b| {
                let (a, b) = (rank(a), rank(b));
                a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
            });
            let best = best.expect("an outer join depends only on inputs written before it");
            joined |= 1 << best.input;
            joins.steps.push(best.into_step(joined, &mut conjuncts, compiler)?);
        }
        conjuncts
            .costly
            .iter()
            .try_for_each(|conjunct| joins.place(conjunct, earlier, compiler))?;
        Ok(joins)
    }

    /// Has a condition tested where the fewest tuples are expected.
    fn place(
        &mut self,
        conjunct: &Conjunct,
        earlier: InputSet,
        compiler: &mut Compiler,
    ) -> Result<()> {
        let is_ready = |&(done, _): &(usize, f64)| {
            conjunct.inputs
                & !self.inputs_before(done).iter().fold(earlier, |set, input| set | 1 << input)
                == 0
        };
        let fewest = self
            .tuples_per_row()
            .into_iter()
            .enumerate()
            .filter(is_ready)
            .min_by(|a, b| a.1.total_cmp(&b.1));
        let (filter, exprs) = match fewest
            .and_then(|(done, _)| done.checked_sub(1))
            .map(|last| &mut self.steps[last])
        {
            Some(step) => (&mut step.after, &mut step.conditions),
            None => (&mut self.filters[self.streamed], &mut self.filter_exprs[self.streamed]),
        };
        filter.push(compiler.predicate(&conjunct.expr)?, None);
        exprs.push(conjunct.expr.clone());
        Ok(())
    }

    fn growth(&self, input: usize, fan_out: f64, is_optional: bool) -> f64 {
        (fan_out * self.join_selectivity(input)).max(is_optional.into())
    }

    /// The tuples that a streamed row is expected to have become before each join, and after the last.
    pub fn tuples_per_row(&self) -> Vec<f64> {
        let mut tuples = vec![self.filters[self.streamed].selectivity()];
        for step in &self.steps {
            tuples.push(
                tuples[tuples.len() - 1]
                    * self.growth(step.input, step.fan_out, step.is_optional)
                    * step.residual.selectivity(),
            );
        }
        tuples
    }

    pub fn final_tuples_per_row(&self) -> f64 {
        self.tuples_per_row()[self.steps.len()]
    }

    /// About how many rows of a join's input pass its filter.
    pub fn expected_rows(&self, join: usize) -> f64 {
        f64::from(self.steps[join].table.rows())
            * self.filters[self.steps[join].input].selectivity()
    }

    /// Whether the input of `step` is sampled until its hash table is worth building.
    ///
    /// An outer join must know every row to know that none matches.
    pub fn is_sampled_at_first(&self, step: usize) -> bool {
        let is_candidate = |step: &&JoinStep| {
            step.index.is_none() && !step.is_optional && step.table.rows() >= MIN_SAMPLED_ROWS
        };
        is_candidate(&&self.steps[step])
            && self.steps[..=step].iter().filter(is_candidate).count() < MAX_SAMPLED_INPUTS
    }

    /// The inputs of the tuples that reach a join.
    pub fn inputs_before(&self, step: usize) -> Vec<usize> {
        [self.streamed]
            .into_iter()
            .chain(self.steps[..step].iter().map(|step| step.input))
            .collect()
    }

    /// The share of the rows found in `input` that pass its filter. A sieve has seen to that before.
    pub(super) fn join_selectivity(&self, input: usize) -> f64 {
        if self.sieved & 1 << input == 0 { self.filters[input].selectivity() } else { 1.0 }
    }
}

/// About how many nanoseconds it takes to find a row in a table of this size and test it.
pub(crate) fn lookup_cost(table_rows: u32) -> f64 {
    match table_rows {
        0..200_000 => 4.0,
        200_000..4_000_000 => 10.0,
        _ => 25.0,
    }
}

fn filter(
    conjuncts: &[Conjunct],
    sample: Option<&Tuples>,
    compiler: &mut Compiler,
) -> Result<Filter> {
    let mut filter = Filter::default();
    for conjunct in conjuncts {
        filter.push(compiler.predicate(&conjunct.expr)?, sample);
    }
    Ok(filter)
}

/// The best way to join one input next.
struct Candidate {
    input: usize,
    probe: JoinKey,
    build: JoinKey,
    band: Option<Band>,
    probe_inputs: InputSet,
    index: Option<Arc<Index>>,
    fan_out: f64,
    is_unique: bool,
    /// The equality that a match of keys settles.
    settled: Option<Expr>,
}

impl Candidate {
    fn new(
        input: usize,
        joined: InputSet,
        conjuncts: &Conjuncts,
        uses_indexes: bool,
        compiler: &mut Compiler,
    ) -> Result<Option<Self>> {
        let inputs = compiler.inputs;
        let table = &inputs.list[input].table;
        let Some(ready) = conjuncts.ready_for(input, joined, inputs) else { return Ok(None) };
        let mut keys: Vec<(&Conjunct, (&Expr, &Expr))> = Vec::new();
        for (conjunct, sides) in
            ready.filter_map(|conjunct| Some((conjunct, conjunct.key_for(input, inputs)?)))
        {
            // A second equality with the same column finds no fewer rows.
            if keys.iter().all(|(_, (_, build))| *build != sides.1) {
                keys.push((conjunct, sides));
            }
        }

        let mut on_words = Vec::new();
        for &(conjunct, (probe, build)) in &keys {
            let probe_inputs = inputs.used_by(probe);
            let Some((probe, build)) = comparable(compiler.scalar(probe)?, compiler.scalar(build)?)
            else {
                continue;
            };
            let index = build
                .column_position()
                .filter(|_| uses_indexes)
                .map(|position| table.index(position))
                .transpose()?
                .flatten()
                .cloned();
            let (probe, build) = (JoinKey::Words(probe), JoinKey::Words(build));
            let fan_out = match &index {
                Some(index) => f64::from(table.rows()) / index.distinct_keys().max(1) as f64,
                None => sampled_fan_out(&build, input, table),
            };
            on_words.push(Self {
                input,
                probe,
                build,
                probe_inputs,
                index,
                fan_out,
                is_unique: false,
                band: None,
                settled: Some(conjunct.expr.clone()),
            });
        }
        // An index gives the first estimate sooner than a table that must first be built.
        let is_nested = members(joined).any(|input| inputs.list[input].is_computed);
        let max_fan_out =
            if is_nested { MAX_NESTED_PARTIAL_KEY_FAN_OUT } else { MAX_PARTIAL_KEY_FAN_OUT };
        let is_selective = |key: &Self| keys.len() == 1 || key.fan_out <= max_fan_out;
        let preference = |a: &Self, b: &Self| {
            b.index.is_some().cmp(&a.index.is_some()).then(a.fan_out.total_cmp(&b.fan_out))
        };
        let columns: Vec<_> =
            on_words.iter().filter_map(|key| key.build.column_position()).collect();
        if let Some(mut best) = on_words.into_iter().filter(is_selective).min_by(preference) {
            best.is_unique = best
                .index
                .as_ref()
                .is_some_and(|index| columns.iter().any(|&column| index.is_unique_with(column)));
            return Ok(Some(best));
        }
        let (probe, build) = if keys.is_empty() {
            (JoinKey::Constant, JoinKey::Constant)
        } else {
            let (probes, builds): (Vec<_>, Vec<_>) = keys.iter().map(|(_, sides)| *sides).unzip();
            (
                JoinKey::Hash(KeyBytes::new(probes, compiler)?),
                JoinKey::Hash(KeyBytes::new(builds, compiler)?),
            )
        };
        let fan_out = sampled_fan_out(&build, input, table);
        Ok(Some(Self {
            input,
            probe,
            build,
            probe_inputs: keys.iter().fold(0, |set, (_, (probe, _))| set | inputs.used_by(probe)),
            index: None,
            fan_out,
            is_unique: false,
            settled: None,
            band: None,
        }))
    }

    /// Takes a band in the place of the keys if that finds far fewer rows.
    fn or_band(
        self,
        joined: InputSet,
        conjuncts: &Conjuncts,
        compiler: &mut Compiler,
    ) -> Result<Self> {
        let ready = conjuncts
            .ready_for(self.input, joined, compiler.inputs)
            .filter(|_| self.fan_out > MAX_PARTIAL_KEY_FAN_OUT);
        let band = Band::find(
            self.input,
            ready.into_iter().flatten().map(|conjunct| &conjunct.expr),
            compiler,
        )?;
        Ok(match band.filter(|band| 2.0 * band.fan_out < self.fan_out) {
            Some(band) => Self {
                probe: JoinKey::Constant,
                build: JoinKey::Constant,
                probe_inputs: 0,
                index: None,
                fan_out: band.fan_out,
                is_unique: false,
                settled: None,
                band: Some(band),
                ..self
            },
            None => self,
        })
    }

    /// Takes from `conjuncts` all that can be tested once the inputs of `joined` are there.
    fn into_step(
        self,
        joined: InputSet,
        conjuncts: &mut Conjuncts,
        compiler: &mut Compiler,
    ) -> Result<JoinStep> {
        let Self { input, probe, build, band, probe_inputs, index, fan_out, is_unique, settled } =
            self;
        let probe_input =
            probe_inputs.is_power_of_two().then_some(probe_inputs.trailing_zeros() as usize);
        let ready =
            conjuncts.inner.extract_if(.., |conjunct| conjunct.inputs & !joined == 0).collect();
        let (mut residual, after) = match compiler.inputs.list[input].is_optional {
            true => (std::mem::take(&mut conjuncts.outer[input]), ready),
            false => (ready, Vec::new()),
        };
        let conditions =
            residual.iter().chain(&after).map(|conjunct| conjunct.expr.clone()).collect();
        residual.retain(|conjunct| Some(&conjunct.expr) != settled.as_ref());
        let (residual, after) =
            (filter(&residual, None, compiler)?, filter(&after, None, compiler)?);
        let Input { table, is_optional, .. } = compiler.inputs.list[input].clone();
        Ok(JoinStep {
            input,
            table,
            is_optional,
            probe,
            build,
            band,
            probe_input,
            index,
            residual,
            after,
            fan_out,
            is_unique,
            conditions,
        })
    }
}

/// The two scalars, if their words are equal just when their values are.
pub(super) fn comparable(a: Option<Scalar>, b: Option<Scalar>) -> Option<(Scalar, Scalar)> {
    a.zip(b).filter(|(a, b)| {
        a.has_comparable_words() && b.has_comparable_words() && a.data_type == b.data_type
    })
}

/// The rows that share the key of a typical row, from the pairs that do so in a sample.
fn sampled_fan_out(key: &JoinKey, input: usize, table: &Table) -> f64 {
    let sample = Filter::sample(input, table);
    // A key that fails here may be guarded by the input's filter.
    let Ok(words) = key.words(&sample) else { return 1.0 };
    let (mut keys, _) = words.present();
    keys.sort_unstable();
    let pairs = |rows: usize| (rows * rows.saturating_sub(1)) as f64;
    let equal_pairs: f64 = keys.chunk_by(i64::eq).map(|run| pairs(run.len())).sum();
    1.0 + f64::from(table.rows().saturating_sub(1)) * equal_pairs / pairs(sample.len()).max(1.0)
}
