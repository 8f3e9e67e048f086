//! The filters and joins of a pipeline, and the sizes that are expected of them.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_kernels::mask;
use dbo_kernels::vector::Vector;
use dbo_storage::{Index, Table, text_key};
use foldhash::fast::FixedState;

use crate::expr::{Fallback, Filter, InputSet, KeyBytes, Tuples, Words};
use crate::plan::{Band, Scalar};

/// A table with fewer rows is never sampled, as its hash table takes about as long as a first
/// snapshot.
pub const MIN_SAMPLED_ROWS: u32 = 1 << 15;

/// The most inputs that are sampled at once. The variance has a term for each subset of them.
pub const MAX_SAMPLED_INPUTS: usize = 6;

/// A left-deep chain of joins that starts from one streamed input.
///
/// A run works on its own copy, to whose filters it adds the runtime filters that it builds.
#[derive(Clone)]
pub struct Joins {
    pub streamed: usize,
    /// The table of each input.
    pub tables: Vec<Arc<Table>>,
    /// For each input, the conditions on it alone.
    pub filters: Vec<Filter>,
    pub steps: Vec<JoinStep>,
    /// The runtime filters that are not built yet, smallest table first.
    pub runtime_filters: Vec<RuntimeFilter>,
    /// The inputs whose runtime filters are built.
    pub prefiltered: InputSet,
    /// For each input, the logical expressions of its filter, for EXPLAIN and for deriving ranges.
    pub filter_exprs: Vec<Vec<Expr>>,
}

/// Joins one more input to the tuples.
#[derive(Clone)]
pub struct JoinStep {
    pub input: usize,
    pub table: Arc<Table>,
    /// Whether this is an outer join, which keeps a tuple that matches no row.
    pub is_optional: bool,
    /// The key of the tuples so far.
    pub probe: JoinKey,
    /// The key of the new input.
    pub build: JoinKey,
    /// For a join with no equality, a band that narrows the candidates to the rows that are near
    /// enough.
    pub band: Option<Arc<Band>>,
    /// The input that the probe key reads, if it reads just one.
    pub probe_input: Option<usize>,
    /// The index to probe. Without one, the input is read into a hash table.
    pub index: Option<Arc<Index>>,
    /// The conditions that a pair of rows with equal keys must also pass.
    pub residual: Filter,
    /// The conditions on the output of the join, whether or not an outer join found a row.
    pub after: Filter,
    /// The expected rows for each key, before any filter.
    pub fan_out: f64,
    /// Whether the key and the residual filter are known to leave one row at most.
    pub is_unique: bool,
    pub conditions: Vec<Expr>,
}

/// How one side of a join turns its key into a word.
#[derive(Clone)]
pub enum JoinKey {
    /// The key is one word, so equal words are a match.
    Words(Scalar),
    /// The key is hashed. Equal hashes only make candidates, which the residual filter confirms.
    Hash(Arc<KeyBytes>),
    /// The key is a text, under the hash by which an index lists it. The residual filter confirms
    /// the candidates. The key of the indexed side comes with the position of its column.
    Text(Arc<Fallback>, Option<usize>),
    /// With no equality, every row is a candidate.
    Constant,
}

impl JoinKey {
    /// The position in its table of the column that is the key.
    pub fn column_position(&self) -> Option<usize> {
        match self {
            Self::Words(scalar) => scalar.column_position(),
            Self::Text(_, position) => *position,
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
                let mut hashes = Vec::with_capacity(tuples.len());
                let mut valid: Option<Vec<u8>> = None;
                for chunk in tuples.chunks(key.max_tuples()) {
                    let (rows, parts) = key.encode(&chunk)?;
                    for nulls in parts.iter().filter_map(|part| part.logical_nulls()) {
                        let valid =
                            &mut valid.get_or_insert_with(|| vec![1; tuples.len()])[hashes.len()..];
                        valid
                            .iter_mut()
                            .zip(&nulls)
                            .for_each(|(valid, is_valid)| *valid &= u8::from(is_valid));
                    }
                    hashes.extend(
                        rows.iter().map(|row| FixedState::default().hash_one(row.data()) as i64),
                    );
                }
                let words = Words { values: Vector::from_words(hashes.into_iter()), valid: None };
                Ok(words.null_unless(valid.as_deref()))
            }
            Self::Text(text, _) => {
                let mut keys = Vec::with_capacity(tuples.len());
                for chunk in tuples.chunks(text.max_tuples) {
                    let texts = cast(&text.evaluate(&chunk)?, &DataType::Utf8View)?;
                    keys.extend(texts.as_string_view().iter().map(|text| text.map(text_key)));
                }
                Ok(Words::from_array(&keys.into(), 0))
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

    /// The keys that `tuples` look up, and the position of each key's tuple. The positions are
    /// `None` if every tuple has exactly one key.
    pub fn sought(&self, tuples: &Tuples) -> Result<(Vector, Option<Vec<u32>>)> {
        match &self.band {
            Some(band) => band.sought(tuples).map(|(keys, positions)| (keys, Some(positions))),
            None => Ok(self.probe.words(tuples)?.present()),
        }
    }
}

impl Joins {
    pub fn streamed_table(&self) -> &Arc<Table> {
        &self.tables[self.streamed]
    }

    /// Whether lucky tuples can be sought while the inputs of these joins are not whole. An outer
    /// join must know every row to know that none matches.
    pub fn can_search(&self, joins: &[usize]) -> bool {
        joins.len() < MAX_SAMPLED_INPUTS && joins.iter().all(|&join| !self.steps[join].is_optional)
    }

    /// The tuples that one tuple is expected to become in a join to `input`, before any residual
    /// filter.
    pub fn growth(&self, input: usize, fan_out: f64, is_optional: bool) -> f64 {
        (fan_out * self.join_selectivity(input)).max(is_optional.into())
    }

    /// The tuples that a streamed row is expected to have become before each join, and after the
    /// last.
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

    /// The share of the rows found in `input` that pass its filter. It is 1 once the input's
    /// runtime filter is built, as that removes the other keys before the join.
    pub fn join_selectivity(&self, input: usize) -> f64 {
        if self.prefiltered & 1 << input == 0 { self.filters[input].selectivity() } else { 1.0 }
    }
}

/// About how many nanoseconds it takes to find a row in a table of this size and test it.
pub fn lookup_cost(table_rows: u32) -> f64 {
    match table_rows {
        0..200_000 => 4.0,
        200_000..4_000_000 => 10.0,
        _ => 25.0,
    }
}

/// A bitmap of the keys that pass the filter of one input, to be tested on the larger inputs that
/// join it.
#[derive(Clone)]
pub struct RuntimeFilter {
    /// The input whose keys are in the bitmap.
    pub source: usize,
    pub source_rows: u32,
    pub key: Scalar,
    /// The inputs to be filtered, each with its side of the equality.
    pub targets: Vec<(usize, Scalar)>,
}
