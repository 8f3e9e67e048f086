//! Choosing the order and method of the joins.
//!
//! The other inputs follow the streamed one greedily, by the rank of Ibaraki and Kameda
//! (TODS 1984): the tuples that a join removes for each nanosecond that it costs. Selectivities are
//! measured on the first rows of each table, which are a random sample.

mod bands;
pub(crate) mod conjuncts;
mod runtime_filters;
mod streamed;

use std::sync::Arc;

use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_executor::expr::{Compiler, Filter, Input, InputSet, KeyBytes, Scalar, members};
use dbo_executor::plan::{Band, JoinKey, JoinStep, Joins, MIN_SAMPLED_ROWS, Planned, lookup_cost};
use dbo_storage::{Index, Table};

use crate::joins::conjuncts::{Conjunct, Conjuncts};
use crate::joins::streamed::choose_streamed;

/// If one part of a composite key matches more rows than this, a hash table on the whole key is
/// better.
const MAX_PARTIAL_KEY_FAN_OUT: f64 = 16.0;
/// A nested query allows a higher fan-out, as few tuples may probe, and nothing is shown while a
/// hash table is being built.
const MAX_NESTED_PARTIAL_KEY_FAN_OUT: f64 = 128.0;

/// The inputs that one block joins.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    /// The streamed input, or `None` if the planner may choose it.
    pub streamed: Option<usize>,
    /// The inputs of the block itself.
    pub own: InputSet,
    /// The inputs of earlier blocks, of which the streamed tuples already have rows.
    pub earlier: InputSet,
}

/// Chooses the order and method of the joins of one block, and where each conjunct is tested.
pub(crate) fn order_joins(
    mut conjuncts: Conjuncts,
    Scope { streamed, own, earlier }: Scope,
    uses_indexes: bool,
    compiler: &mut Compiler,
) -> Planned<Joins> {
    let inputs = &compiler.inputs.list;
    let streamed =
        streamed.map_or_else(|| choose_streamed(&conjuncts, compiler.inputs, uses_indexes), Ok)?;
    let mut joined: InputSet = earlier | 1 << streamed;
    let (mut filters, mut filter_exprs) = (Vec::new(), Vec::new());
    for (number, input) in inputs.iter().enumerate() {
        let unassigned =
            if input.is_optional { &mut conjuncts.outer[number] } else { &mut conjuncts.inner };
        let is_own = |conjunct: &mut Conjunct| {
            if number == streamed {
                conjunct.inputs & !joined == 0
            } else {
                // A constant condition of an outer join filters its input too.
                let is_constant = input.is_optional && conjunct.inputs == 0;
                (is_constant || conjunct.inputs == 1 << number) && own & 1 << number != 0
            }
        };
        let own: Vec<_> = unassigned.extract_if(.., is_own).map(|conjunct| conjunct.expr).collect();
        filters.push(Filter::of_input(number, &own, uses_indexes, compiler)?);
        filter_exprs.push(own);
    }
    let runtime_filters = runtime_filters::candidates(&conjuncts.inner, streamed, own, compiler)?;
    let mut joins = Joins {
        streamed,
        tables: inputs.iter().map(|input| input.table.clone()).collect(),
        filters,
        steps: Vec::new(),
        runtime_filters,
        prefiltered: 0,
        filter_exprs,
    };
    joins.build_tiny_runtime_filters()?;

    while own & !joined != 0 {
        let mut candidates = Vec::new();
        for input in members(own & !joined) {
            let on_keys = Candidate::new(input, joined, &conjuncts, uses_indexes, compiler)?;
            candidates.extend(
                on_keys.map(|on_keys| on_keys.or_band(joined, &conjuncts, compiler)).transpose()?,
            );
        }
        let rank = |candidate: &Candidate| {
            let input = &inputs[candidate.input];
            let growth = joins.growth(candidate.input, candidate.fan_out, input.is_optional);
            // A cross product comes last, as joining other inputs first may give it a key.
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
    conjuncts.costly.iter().try_for_each(|conjunct| {
        assign_costly_condition(&mut joins, conjunct, earlier, compiler)
    })?;
    Ok(joins)
}

/// Adds a costly condition after the step that is expected to leave the fewest tuples, among the
/// steps that have all its inputs.
fn assign_costly_condition(
    joins: &mut Joins,
    conjunct: &Conjunct,
    earlier: InputSet,
    compiler: &mut Compiler,
) -> Result<()> {
    let is_ready = |&(done, _): &(usize, f64)| {
        conjunct.inputs
            & !joins.inputs_before(done).iter().fold(earlier, |set, input| set | 1 << input)
            == 0
    };
    let fewest = joins
        .tuples_per_row()
        .into_iter()
        .enumerate()
        .filter(is_ready)
        .min_by(|a, b| a.1.total_cmp(&b.1));
    let (filter, exprs) =
        match fewest.and_then(|(done, _)| done.checked_sub(1)).map(|last| &mut joins.steps[last]) {
            Some(step) => (&mut step.after, &mut step.conditions),
            None => (&mut joins.filters[joins.streamed], &mut joins.filter_exprs[joins.streamed]),
        };
    filter.push_unmeasured(compiler.predicate(&conjunct.expr)?);
    exprs.push(conjunct.expr.clone());
    Ok(())
}

fn filter(conjuncts: &[Conjunct], compiler: &mut Compiler) -> Result<Filter> {
    let mut filter = Filter::default();
    for conjunct in conjuncts {
        filter.push(compiler.predicate(&conjunct.expr)?)?;
    }
    Ok(filter)
}

/// The best way to join one input next.
struct Candidate {
    input: usize,
    probe: JoinKey,
    build: JoinKey,
    band: Option<Arc<Band>>,
    probe_inputs: InputSet,
    index: Option<Arc<Index>>,
    fan_out: f64,
    is_unique: bool,
    /// The equality that matching keys guarantee, and that need not be tested again.
    settled: Option<Expr>,
}

impl Candidate {
    /// Chooses the key and any index by which to join `input`. It returns `None` if `input` is
    /// optional and its outer join needs inputs that are not joined yet.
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
            // A small table is hashed at once, and its hash table is faster to probe.
            if uses_indexes
                && table.rows() >= MIN_SAMPLED_ROWS
                && let Some(position) = inputs.position_of(build)
                && let Some(index) = table.text_index(position)?
            {
                on_words.push(Self {
                    input,
                    probe: JoinKey::Text(compiler.fallback(probe)?.into(), None),
                    build: JoinKey::Text(compiler.fallback(build)?.into(), Some(position)),
                    probe_inputs,
                    index: Some(index.clone()),
                    fan_out: f64::from(table.rows()) / index.distinct_keys().max(1) as f64,
                    is_unique: false,
                    band: None,
                    settled: None,
                });
                continue;
            }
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
                JoinKey::Hash(KeyBytes::new(probes, compiler)?.into()),
                JoinKey::Hash(KeyBytes::new(builds, compiler)?.into()),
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

    /// Joins on a band instead of the keys, if that finds far fewer rows.
    fn or_band(
        self,
        joined: InputSet,
        conjuncts: &Conjuncts,
        compiler: &mut Compiler,
    ) -> Result<Self> {
        let ready = conjuncts
            .ready_for(self.input, joined, compiler.inputs)
            .filter(|_| self.fan_out > MAX_PARTIAL_KEY_FAN_OUT);
        let band = bands::narrowest(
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
                band: Some(band.into()),
                ..self
            },
            None => self,
        })
    }

    /// Makes the join step, and moves into it all the `conjuncts` that can be tested on the inputs
    /// of `joined`.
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
        let (residual, after) = (filter(&residual, compiler)?, filter(&after, compiler)?);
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

/// Returns the two scalars, if their words are equal exactly when their values are.
pub(crate) fn comparable(a: Option<Scalar>, b: Option<Scalar>) -> Option<(Scalar, Scalar)> {
    a.zip(b).filter(|(a, b)| {
        a.has_comparable_words() && b.has_comparable_words() && a.data_type == b.data_type
    })
}

/// Estimates how many rows share the key of a typical row, from the pairs that do so in a sample.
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
