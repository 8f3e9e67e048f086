//! A conjunction of predicates, in the order that rejects tuples most cheaply.

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_kernels::{VECTOR_LEN, mask};
use dbo_storage::{Rows, Segment, Table};
use rayon::prelude::*;

use super::{Frame, Predicate, Selection, Tuples, split};

/// A predicate's selectivity is measured on this many rows of a shuffled table.
const SAMPLE_ROWS: u32 = 1024;
/// A scan tests this many consecutive rows at once. They can be more than a vector, as a mask takes
/// an eighth of the room of words.
const SCAN_ROWS: u32 = 4 * VECTOR_LEN as u32;
const TASK_ROWS: u32 = 1 << 16;
/// What it costs, in nanoseconds, to select a row and gather a value for it.
const GATHER_COST: f64 = 2.0;
/// With this share of rows passing, it is cheaper to work on all than to select them.
const DENSE_SHARE: f64 = 0.6;

/// The conjuncts of a condition, ordered by their cost and selectivity.
#[derive(Clone, Default)]
pub struct Filter {
    /// The conjuncts that can fail come last, in the user's order, so that the others can guard
    /// them.
    conjuncts: Vec<Conjunct>,
}

#[derive(Clone)]
struct Conjunct {
    predicate: Predicate,
    cost: f64,
    selectivity: f64,
}

/// The tuples that passed a filter. If there is a mask, those for which it is 0 are still in the
/// vector, but do not count.
pub struct Survivors {
    pub tuples: Tuples,
    pub mask: Option<Vec<u8>>,
}

impl From<Tuples> for Survivors {
    fn from(tuples: Tuples) -> Self {
        Self { tuples, mask: None }
    }
}

impl Survivors {
    /// Drops the tuples that the mask rejects.
    pub fn selected(self) -> Tuples {
        match self.mask {
            Some(mask) => self.tuples.keep(&mask),
            None => self.tuples,
        }
    }
}

impl Filter {
    /// Random rows of an input, on which to measure a predicate of that input alone.
    pub fn sample(input: usize, table: &Table) -> Tuples {
        Self::sample_of(input, table, SAMPLE_ROWS)
    }

    /// The first `len` shuffled rows of the table's first segment, or else its first `len` rows.
    pub fn sample_of(input: usize, table: &Table, len: u32) -> Tuples {
        let shuffled =
            table.segments().first().map(Segment::shuffled).filter(|rows| !rows.is_empty());
        let rows = shuffled.unwrap_or(0..table.rows());
        Tuples::range(input, rows.start..rows.end.min(rows.start.saturating_add(len)))
    }

    /// Adds a predicate. Without a sample it is taken to pass half the tuples.
    pub fn push(&mut self, predicate: Predicate, sample: Option<&Tuples>) {
        let predicate = match predicate {
            Predicate::And(parts) => {
                return parts.into_iter().for_each(|part| self.push(part, sample));
            }
            Predicate::Range(scalar, mut range) => {
                self.conjuncts.retain(|other| match &other.predicate {
                    Predicate::Range(same, more) if same.is_same(&scalar) => {
                        range = range.intersection(*more);
                        false
                    }
                    _ => true,
                });
                Predicate::Range(scalar, range)
            }
            other => other,
        };
        // An error here may come from a row that the query never reaches.
        let mask = sample
            .filter(|rows| !rows.is_empty())
            .and_then(|rows| predicate.mask(&mut Frame::new(rows)).ok());
        let selectivity =
            mask.map_or(0.5, |mask| (mask::count(&mask) as f64).max(0.5) / mask.len() as f64);
        self.conjuncts.push(Conjunct { cost: predicate.cost(), predicate, selectivity });
        let rank = |conjunct: &Conjunct| match conjunct.predicate.is_infallible() {
            true => (conjunct.selectivity - 1.0) / conjunct.cost,
            false => f64::INFINITY,
        };
        self.conjuncts.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
    }

    /// The share of tuples that pass, were the conjuncts independent.
    pub fn selectivity(&self) -> f64 {
        self.conjuncts.iter().map(|conjunct| conjunct.selectivity).product()
    }

    /// About how many nanoseconds a scan takes for each row.
    pub fn cost(&self) -> f64 {
        self.conjuncts
            .iter()
            .rev()
            .fold(0.0, |later, conjunct| conjunct.cost + conjunct.selectivity * later)
    }

    pub fn apply(&self, mut tuples: Tuples) -> Result<Tuples> {
        for conjunct in &self.conjuncts {
            if !tuples.is_empty() {
                let mask = conjunct.predicate.mask(&mut Frame::new(&tuples))?;
                tuples = tuples.keep(&mask);
            }
        }
        Ok(tuples)
    }

    /// Hands `emit` those of an input's `rows` that pass, in order and in vectors of a good size.
    pub fn scan(
        &self,
        input: usize,
        rows: &Selection,
        mut emit: impl FnMut(Survivors) -> Result<()>,
    ) -> Result<()> {
        let (dense, sparse) = self.conjuncts.split_at(self.dense_len());
        let keeps_masks = sparse.is_empty() && self.selectivity() >= DENSE_SHARE;
        let step = if keeps_masks { VECTOR_LEN as u32 } else { SCAN_ROWS };
        let mut stretches =
            rows.stretches.iter().flat_map(|rows| split(rows.clone(), step)).peekable();
        // Rows wait before each sparse conjunct, and after the last, until they fill a vector.
        let mut waiting = vec![Vec::new(); sparse.len() + 1];
        while let Some(stretch) = stretches.next() {
            let tuples = Tuples::range(input, stretch.clone());
            let mut frame = Frame::new(&tuples);
            let mut mask = vec![1; tuples.len()];
            dense.iter().try_for_each(|conjunct| conjunct.predicate.keep(&mut frame, &mut mask))?;
            if keeps_masks {
                emit(Survivors { tuples, mask: (!dense.is_empty()).then_some(mask) })?;
                continue;
            }
            mask::select(&mask, stretch.start, &mut waiting[0]);
            for stage in 0..waiting.len() {
                if waiting[stage].len() < if stretches.peek().is_some() { VECTOR_LEN } else { 1 } {
                    continue;
                }
                let tuples = Tuples::list(
                    input,
                    std::mem::replace(
                        &mut waiting[stage],
                        Vec::with_capacity(VECTOR_LEN + SCAN_ROWS as usize),
                    ),
                );
                match (sparse.get(stage), tuples.rows(input)) {
                    (Some(conjunct), Rows::List(rows)) => {
                        let mask = conjunct.predicate.mask(&mut Frame::new(&tuples))?;
                        mask::select_from(&mask, rows, &mut waiting[stage + 1]);
                    }
                    _ => emit(tuples.into())?,
                }
            }
        }
        rows.rows
            .chunks(VECTOR_LEN)
            .try_for_each(|rows| emit(self.apply(Tuples::list(input, rows.to_vec()))?.into()))
    }

    /// Scans in parallel tasks. Each task starts from an `empty` state, and has `add` put the rows
    /// that pass into it. The states come back in the order of the rows.
    pub fn scan_in_parallel<T: Send>(
        &self,
        input: usize,
        rows: &Selection,
        interrupt: Interrupt,
        empty: impl Fn() -> T + Sync,
        add: impl Fn(&mut T, Tuples) -> Result<()> + Sync,
    ) -> Result<Vec<T>> {
        let scan = |rows: Selection| {
            let mut state = empty();
            interrupt.check()?;
            self.scan(input, &rows, |survivors| add(&mut state, survivors.selected()))?;
            Ok(state)
        };
        rows.split(TASK_ROWS).into_par_iter().map(scan).collect()
    }

    /// The number of leading conjuncts that are *dense*: cheaper to test on every row than to
    /// select and gather the rows that are left. The rest are *sparse*.
    fn dense_len(&self) -> usize {
        let mut left = 1.0;
        let dense = self.conjuncts.iter().enumerate().take_while(|(position, conjunct)| {
            let is_cheaper = conjunct.cost <= left * (conjunct.cost + GATHER_COST);
            left *= conjunct.selectivity;
            *position == 0 || is_cheaper && conjunct.predicate.is_infallible()
        });
        dense.count()
    }
}
