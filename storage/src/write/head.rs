//! Choosing a segment's *head*: the few rows on which an estimate could hang. They are stored first,
//! and every query reads them all.
//!
//! A column of numbers or times claims the rows far out in either tail, and so does each
//! [measure](crate::Measure). A column of few values claims those with a rare one. The claims share a
//! budget, the more urgent rows of each coming first.

use rand::prelude::*;

use crate::error::Result;
use crate::read::{Chunk, Rows};
use crate::zone::MAX_FEW_VALUES;

/// The head has at most one row in `HEAD_DIVISOR`, and at most `MAX_ROWS`.
const HEAD_DIVISOR: usize = 100;
const MAX_ROWS: usize = 1 << 15;
pub(super) const MAX_TAIL_ROWS: usize = 4096;
/// A tail starts this many standard deviations from the median. A uniform or a bell-shaped column
/// has none.
const FENCE_DEVIATIONS: f64 = 8.0;
/// The deviation is winsorised: one value in this many, at each end of the sample, is pulled in to
/// the rest. Otherwise a tail would inflate the deviation and hide itself.
const CLIPPED_DIVISOR: usize = 200;
const SAMPLE_ROWS: usize = 1 << 13;
/// A value is rare if it has at most the mean rows of a value divided by this, and at most
/// `MAX_RARE_ROWS`.
const RARE_DIVISOR: usize = 10;
const MAX_RARE_ROWS: usize = 1024;
const STEP_ROWS: u32 = 1 << 12;
/// Tails can make a bound false or wide, and so get more of the budget than rare values.
const TAIL_WEIGHT: usize = 2;
const RARE_VALUE_WEIGHT: usize = 1;

/// Rows that a column wants in the head. Rows are given by their positions in load order.
pub(super) struct Claim {
    /// Sets of rows, the most urgent first. Each set is granted whole or not at all.
    sets: Vec<Vec<u32>>,
    /// The claim's share of the budget, relative to other claims.
    weight: usize,
}

/// Tells the values of a tail from the usual ones.
pub(super) struct Fence {
    pub median: f64,
    pub deviation: f64,
}

impl Fence {
    /// Sets the fence for a `sample` of words. `value` gives the number that a word stands for.
    pub fn of(mut sample: Vec<i64>, value: impl Fn(i64) -> f64) -> Self {
        sample.sort_unstable();
        let Some(median) = sample.get(sample.len() / 2).copied().map(&value) else {
            return Self { median: 0.0, deviation: 0.0 };
        };
        let clipped = sample.len() / CLIPPED_DIVISOR;
        let (low, high) = (sample[clipped], sample[sample.len() - 1 - clipped]);
        let squares = sample.iter().map(|&word| (value(word.clamp(low, high)) - median).powi(2));
        Self { median, deviation: (squares.sum::<f64>() / sample.len() as f64).sqrt() }
    }

    /// Whether `value` is inside the fence. NaN lies beyond any fence, but if NaNs are so many that
    /// they spoil the deviation, there is no tail.
    pub fn holds(&self, value: f64) -> bool {
        !self.deviation.is_finite()
            || (value - self.median).abs() <= FENCE_DEVIATIONS * self.deviation
    }
}

/// The rows with the least words so far, or with the greatest.
pub(super) struct Extremes {
    /// Words are XORed with this, which is all ones at the high end, so that the least key is
    /// always the farthest word.
    inversion: i64,
    len: usize,
    keys: Vec<(i64, u32)>,
    /// No row that was dropped has a smaller key.
    threshold: i64,
}

impl Extremes {
    /// Makes one collector for the low end and one for the high end. Each keeps at least `len`
    /// rows.
    pub fn both(len: usize) -> [Self; 2] {
        [0, !0].map(|inversion| Self { inversion, len, keys: Vec::new(), threshold: i64::MAX })
    }

    #[inline]
    pub fn add(&mut self, word: i64, row: u32) {
        if word ^ self.inversion < self.threshold {
            self.keys.push((word ^ self.inversion, row));
            if self.keys.len() == 2 * self.len {
                self.threshold = self.keys.select_nth_unstable(self.len).1.0;
                self.keys.truncate(self.len);
            }
        }
    }

    /// A word that no row outside `head` goes beyond. `None` if there is no such row.
    pub fn end(&self, head: &[u32]) -> Option<i64> {
        let outside = self.keys.iter().filter(|(_, row)| head.binary_search(row).is_err());
        let key = outside.map(|&(key, _)| key).fold(self.threshold, i64::min);
        (key < i64::MAX).then_some(key ^ self.inversion)
    }

    /// Claims the farthest rows, as long as their words are in the tail.
    pub fn claim(&self, is_in_tail: impl Fn(i64) -> bool) -> Claim {
        let mut keys = self.keys.clone();
        keys.sort_unstable();
        let tail =
            keys.into_iter().take(self.len).take_while(|(key, _)| is_in_tail(key ^ self.inversion));
        Claim { sets: tail.map(|(_, row)| vec![row]).collect(), weight: TAIL_WEIGHT }
    }
}

/// The words of a column in its runs.
pub(super) struct Words<'a> {
    pub runs: &'a [Chunk],
    pub min: i64,
    pub max: i64,
}

/// Visits each row of the `runs`, with its word unless it is NULL.
fn for_each<'a>(
    runs: impl IntoIterator<Item = &'a Chunk>,
    mut visit: impl FnMut(u32, Option<i64>),
) -> Result<()> {
    for run in runs {
        for start in run.rows.clone().step_by(STEP_ROWS as usize) {
            let rows = Rows::Range(start..run.rows.end.min(start.saturating_add(STEP_ROWS)));
            visit_rows(run, &rows, |offset, word| visit(start + offset, word))?;
        }
    }
    Ok(())
}

/// Visits some `rows` of a run, each with its position among them.
#[inline]
fn visit_rows(run: &Chunk, rows: &Rows, mut visit: impl FnMut(u32, Option<i64>)) -> Result<()> {
    let mut words = vec![0; rows.len()];
    run.read_words(rows, &mut words)?;
    let words = (0..).zip(words);
    match &run.nulls {
        None => words.for_each(|(offset, word)| visit(offset, Some(word))),
        Some(nulls) => words
            .zip(nulls.read_vec(rows, run.rows.start)?)
            .for_each(|((offset, word), is_null)| visit(offset, (is_null == 0).then_some(word))),
    }
    Ok(())
}

impl Words<'_> {
    /// The words of about [`SAMPLE_ROWS`] random rows.
    fn sample(&self) -> Result<Vec<i64>> {
        let mut random = SmallRng::seed_from_u64(0);
        let share = (SAMPLE_ROWS as f64 / self.rows() as f64).min(1.0);
        let mut sample = Vec::new();
        for run in self.runs {
            let len = (run.rows.len() as f64 * share).ceil() as usize;
            let offsets = rand::seq::index::sample(&mut random, run.rows.len(), len);
            let rows: Vec<u32> =
                offsets.iter().map(|offset| run.rows.start + offset as u32).collect();
            visit_rows(run, &Rows::List(&rows), |_, word| sample.extend(word))?;
        }
        Ok(sample)
    }

    fn rows(&self) -> usize {
        self.runs.iter().map(|run| run.rows.len()).sum()
    }

    /// Claims the rows in the low and the high tail, if there are any. `value` gives the number
    /// that a word stands for.
    pub fn tails(&self, value: impl Fn(i64) -> f64) -> Result<Vec<Claim>> {
        let fence = Fence::of(self.sample()?, &value);
        if fence.holds(value(self.min)) && fence.holds(value(self.max)) {
            return Ok(Vec::new());
        }
        let mut ends = Extremes::both(MAX_TAIL_ROWS);
        // A run's range tells whether it has any row of a tail.
        let has_tail = |run: &&Chunk| {
            run.word_range()
                .is_some_and(|(min, max)| !fence.holds(value(min)) || !fence.holds(value(max)))
        };
        for_each(self.runs.iter().filter(has_tail), |row, word| {
            if let Some(word) = word.filter(|&word| !fence.holds(value(word))) {
                ends[usize::from(value(word).total_cmp(&fence.median).is_gt())].add(word, row);
            }
        })?;
        Ok(ends.map(|end| end.claim(|_| true)).into())
    }

    /// Claims the rows of each rare value, if the column has few values. NULL counts as a value.
    pub fn rare_values(&self) -> Result<Option<Claim>> {
        if self.max.abs_diff(self.min) >= MAX_FEW_VALUES {
            return Ok(None);
        }
        let null = self.max.abs_diff(self.min) as usize + 1;
        let slot = |word: Option<i64>| word.map_or(null, |word| word.abs_diff(self.min) as usize);
        let mut counts = vec![0; null + 1];
        for_each(self.runs, |_, word| counts[slot(word)] += 1)?;
        let usual = self.rows() / counts.iter().filter(|&&count| count > 0).count();
        let is_rare = |count: usize| (1..=MAX_RARE_ROWS.min(usual / RARE_DIVISOR)).contains(&count);
        let mut sets = vec![Vec::new(); counts.len()];
        if counts.iter().copied().any(is_rare) {
            for_each(self.runs, |row, word| {
                sets[slot(word)].extend(is_rare(counts[slot(word)]).then_some(row))
            })?;
        }
        sets.retain(|set| !set.is_empty());
        sets.sort_by_key(Vec::len);
        Ok(Some(Claim { sets, weight: RARE_VALUE_WEIGHT }))
    }
}

/// Chooses the head of a segment with this many `rows`, and returns it sorted.
pub(super) fn grant(claims: &[Claim], rows: usize) -> Vec<u32> {
    // The claims take turns. A set's turn is the number of rows that its claim has asked for up to
    // that set, divided by the claim's weight.
    let mut turns: Vec<(usize, usize, &[u32])> = Vec::new();
    for (number, claim) in claims.iter().enumerate() {
        let mut claimed = 0;
        turns.extend(claim.sets.iter().map(|set| {
            claimed += set.len();
            (claimed / claim.weight, number, &set[..])
        }));
    }
    turns.sort_by_key(|&(turn, number, _)| (turn, number));
    let mut head = std::collections::BTreeSet::new();
    let budget = (rows / HEAD_DIVISOR).min(MAX_ROWS);
    for (.., set) in turns {
        if head.len() + set.len() <= budget {
            head.extend(set);
        }
    }
    head.into_iter().collect()
}
