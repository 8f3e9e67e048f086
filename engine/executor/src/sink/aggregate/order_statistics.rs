//! The accumulators of the aggregates that choose a value instead of adding up: MIN, MAX and
//! quantiles.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int64Array, UInt32Array, new_null_array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use dbo_common::error::{Error, Result};
use dbo_estimator::{Estimator, Interval, Ranks, TupleRange};
use dbo_kernels::doubles;
use dbo_sql::dialect::{discrete_rank, interpolate};

use super::partial::Entry;
use crate::expr::{Frame, Scalar};
use crate::plan::OrderStatistic;

/// The state of one order statistic for each slot of a morsel, or of a partition of the groups.
#[derive(Clone)]
pub(crate) enum OrderAccumulator {
    /// The least word in each slot. For MAX, all words are inverted.
    Words(Vec<Least>),
    /// The least or greatest encoded value in each slot.
    Bytes(Vec<Option<Box<[u8]>>>),
    /// A morsel's values for a quantile, each with its slot.
    Listed(Vec<(u32, i64)>),
    /// A finished morsel's values for a quantile, by the partition of their groups. Each has the
    /// position of its group among the entries of that partition.
    Dealt(Vec<Vec<(u32, i64)>>),
    /// The values that each group keeps for a quantile.
    Ranked(Vec<Ranks>),
}

/// How a morsel's values were drawn, which tells a quantile what it may infer from them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Draw {
    /// The values are from the head, which is always read.
    Certain,
    /// The values, together with the earlier ones, are a simple random sample.
    Simple,
    /// The values may not be a simple random sample, so merging them prunes nothing.
    Other,
    /// The values are of lucky tuples. A quantile ignores them, as the last phase brings them
    /// again.
    Lucky,
}

fn inverted(word: i64, is_max: bool) -> i64 {
    word ^ -i64::from(is_max)
}

/// The least word so far, if any. Unlike an `Option` it is updated without a branch, which would
/// often be mispredicted in a small morsel.
#[derive(Clone, Copy)]
pub(crate) struct Least {
    word: i64,
    is_met: bool,
}

impl Least {
    const NONE: Self = Self { word: i64::MAX, is_met: false };

    fn get(self) -> Option<i64> {
        self.is_met.then_some(self.word)
    }
}

fn keep_least(own: &mut Least, word: i64) {
    *own = Least { word: own.word.min(word), is_met: true };
}

fn keep_bytes(own: &mut Option<Box<[u8]>>, bytes: &[u8], is_max: bool) {
    if own.as_deref().is_none_or(|own| if is_max { bytes > own } else { bytes < own }) {
        *own = Some(bytes.into());
    }
}

impl OrderAccumulator {
    pub fn new(statistic: &OrderStatistic, is_of_morsel: bool) -> Self {
        match statistic {
            OrderStatistic::Extreme { .. } => Self::Words(Vec::new()),
            OrderStatistic::ExtremeBytes { .. } => Self::Bytes(Vec::new()),
            OrderStatistic::Quantile { .. } if is_of_morsel => Self::Listed(Vec::new()),
            OrderStatistic::Quantile { .. } => Self::Ranked(Vec::new()),
        }
    }

    pub fn resize(&mut self, slots: usize) {
        match self {
            Self::Words(words) => words.resize(slots, Least::NONE),
            Self::Bytes(strings) => strings.resize(slots, None),
            Self::Listed(_) | Self::Dealt(_) => {}
            Self::Ranked(ranks) => ranks.resize_with(slots, Ranks::default),
        }
    }

    /// Estimates the memory in use from just a few slots, as it is called often.
    pub fn bytes(&self) -> usize {
        fn scaled<T>(slots: &[T], bytes: impl Fn(&T) -> usize) -> usize {
            let step = slots.len() / 64 + 1;
            slots.iter().step_by(step).map(bytes).sum::<usize>() * step
        }
        match self {
            Self::Words(words) => size_of_val(&words[..]),
            Self::Bytes(strings) => scaled(strings, |string| {
                size_of_val(string) + string.as_ref().map_or(0, |bytes| bytes.len())
            }),
            Self::Listed(values) => size_of_val(&values[..]),
            Self::Dealt(parts) => parts.iter().map(|values| size_of_val(&values[..])).sum(),
            Self::Ranked(ranks) => scaled(ranks, Ranks::bytes),
        }
    }

    /// Adds the least or the greatest `word` of some tuples to a MIN or a MAX.
    pub fn add_extreme(&mut self, statistic: &OrderStatistic, slot: usize, word: Option<i64>) {
        if let (Self::Words(own), OrderStatistic::Extreme { is_max, .. }, Some(word)) =
            (self, statistic, word)
        {
            keep_least(&mut own[slot], inverted(word, *is_max));
        }
    }

    /// Adds each tuple to its slot, or all to the first slot if `slots` is `None`.
    pub fn add(
        &mut self,
        statistic: &OrderStatistic,
        frame: &mut Frame,
        slots: Option<&[i64]>,
    ) -> Result<()> {
        let slot = |tuple: usize| slots.map_or(0, |slots| slots[tuple] as usize);
        let (OrderStatistic::Extreme { scalar, .. } | OrderStatistic::Quantile { scalar, .. }) =
            statistic
        else {
            let (OrderStatistic::ExtremeBytes { encoding, is_max, .. }, Self::Bytes(own)) =
                (statistic, self)
            else {
                unreachable!("it was made for the statistic")
            };
            let (rows, values) = encoding.encode(frame.tuples)?;
            let nulls = values[0].logical_nulls();
            let present = rows
                .iter()
                .enumerate()
                .filter(|(tuple, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*tuple)));
            present.for_each(|(tuple, row)| keep_bytes(&mut own[slot(tuple)], row.data(), *is_max));
            return Ok(());
        };
        let words = frame.words(scalar)?;
        let present = words
            .values
            .iter()
            .enumerate()
            .filter(|(tuple, _)| words.valid.as_ref().is_none_or(|valid| valid[*tuple] == 1));
        match (self, statistic) {
            (Self::Words(own), &OrderStatistic::Extreme { is_max, .. })
                if slots.is_none() && words.valid.is_none() =>
            {
                words
                    .values
                    .iter()
                    .map(|&word| inverted(word, is_max))
                    .min()
                    .into_iter()
                    .for_each(|word| keep_least(&mut own[0], word));
            }
            (Self::Words(own), &OrderStatistic::Extreme { is_max, .. })
                if let (Some(slots), None) = (slots, &words.valid) =>
            {
                let own = &mut own[..];
                slots.iter().zip(words.values.iter()).for_each(|(&slot, &word)| {
                    keep_least(&mut own[slot as usize], inverted(word, is_max))
                })
            }
            (Self::Words(own), &OrderStatistic::Extreme { is_max, .. }) => {
                present.for_each(|(tuple, &word)| {
                    keep_least(&mut own[slot(tuple)], inverted(word, is_max))
                })
            }
            (Self::Listed(own), _) => {
                own.extend(present.map(|(tuple, &word)| (slot(tuple) as u32, word)))
            }
            _ => unreachable!("it was made for the statistic"),
        }
        Ok(())
    }

    /// Splits the quantile values of a finished morsel by partition. `slots` is its number of
    /// slots, and `entries` lists them for each partition.
    pub fn deal(&mut self, slots: usize, entries: &[Vec<Entry>]) {
        let Self::Listed(values) = self else { return };
        let mut positions = vec![None; slots];
        let mut parts = vec![Vec::new(); entries.len()];
        for (partition, entries) in entries.iter().enumerate() {
            entries.iter().zip(0..).for_each(|(entry, position)| {
                positions[entry.slot as usize] = Some((partition as u32, position))
            });
        }
        for &(slot, word) in &*values {
            if let Some((partition, position)) = positions[slot as usize] {
                parts[partition as usize].push((position, word));
            }
        }
        *self = Self::Dealt(parts);
    }

    /// Merges a morsel's state for one partition, from each of its slots in `sources` into the
    /// matching one of `slots`.
    pub fn absorb(
        &mut self,
        statistic: &OrderStatistic,
        slots: &[u32],
        (other, partition): (&Self, usize),
        sources: &[u32],
        draw: Draw,
    ) {
        let pairs =
            slots.iter().zip(sources).map(|(&slot, &source)| (slot as usize, source as usize));
        match (self, other, statistic) {
            (Self::Words(own), Self::Words(other), _) => pairs.for_each(|(slot, source)| {
                other[source].get().into_iter().for_each(|word| keep_least(&mut own[slot], word))
            }),
            (
                Self::Bytes(own),
                Self::Bytes(other),
                &OrderStatistic::ExtremeBytes { is_max, .. },
            ) => {
                pairs.for_each(|(slot, source)| {
                    other[source].iter().for_each(|bytes| keep_bytes(&mut own[slot], bytes, is_max))
                });
            }
            (Self::Ranked(_), ..) if draw == Draw::Lucky => {}
            (Self::Ranked(own), Self::Dealt(parts), &OrderStatistic::Quantile { share, .. }) => {
                for &(position, word) in &parts[partition] {
                    let ranks = &mut own[slots[position as usize] as usize];
                    if draw == Draw::Certain {
                        ranks.add_certain(word)
                    } else {
                        ranks.add_sampled(word)
                    }
                }
                slots
                    .iter()
                    .filter(|_| draw == Draw::Simple)
                    .for_each(|&slot| own[slot as usize].prune(share));
            }
            _ => unreachable!("both were made for the statistic"),
        }
    }

    pub fn prune(&mut self, statistic: &OrderStatistic) {
        if let (Self::Ranked(all), &OrderStatistic::Quantile { share, .. }) = (self, statistic) {
            all.iter_mut().for_each(|ranks| ranks.prune(share));
        }
    }

    /// The value in each slot, which is exact if there is no `estimator`, and the bounds of each,
    /// which may be an empty list. `is_final` tells the slots to which no more rows can come.
    pub fn values(
        &self,
        statistic: &OrderStatistic,
        data_type: &DataType,
        estimator: Option<&Estimator>,
        is_final: impl Fn(usize) -> bool,
    ) -> Result<(ArrayRef, Vec<Option<Interval>>)> {
        let (values, bounds) = match (self, statistic) {
            (Self::Words(words), OrderStatistic::Extreme { scalar, is_max, limits, .. }) => {
                let values = scalar.decode(
                    &words
                        .iter()
                        .map(|word| word.get().map(|word| inverted(word, *is_max)))
                        .collect(),
                )?;
                let bounds = extreme_bounds(&values, *is_max, limits, estimator, is_final);
                (values, bounds)
            }
            (
                Self::Bytes(strings),
                OrderStatistic::ExtremeBytes { encoding, is_max, limits, .. },
            ) => {
                let present =
                    encoding.decode(strings.iter().flatten().map(AsRef::as_ref))?.remove(0);
                let mut positions = 0..;
                let positions: UInt32Array = strings
                    .iter()
                    .map(|string| string.as_ref().and_then(|_| positions.next()))
                    .collect();
                let values = if present.is_empty() {
                    new_null_array(data_type, strings.len())
                } else {
                    take(&present, &positions, None)?
                };
                let bounds = extreme_bounds(&values, *is_max, limits, estimator, is_final);
                (values, bounds)
            }
            (Self::Ranked(ranks), &OrderStatistic::Quantile { ref scalar, share, is_discrete }) => {
                quantiles(ranks, scalar, share, is_discrete, data_type, estimator, is_final)?
            }
            _ => unreachable!("it was made for the statistic"),
        };
        Ok((cast(&values, data_type)?, bounds))
    }
}

/// The bounds of a MIN or MAX of numbers, which lies between the value seen and the end of their
/// range.
fn extreme_bounds(
    values: &ArrayRef,
    is_max: bool,
    limits: &TupleRange,
    estimator: Option<&Estimator>,
    is_final: impl Fn(usize) -> bool,
) -> Vec<Option<Interval>> {
    let Some((estimator, seen)) = estimator.zip(doubles(values)) else { return Vec::new() };
    let limits = if estimator.has_whole_head() { limits.body } else { limits.any };
    let bound = |(slot, seen): (usize, Option<f64>)| {
        let seen = seen.filter(|seen| seen.is_finite())?;
        Some(match is_max {
            _ if is_final(slot) => Interval { low: seen, high: seen },
            true => Interval { low: seen, high: limits.high.max(seen) },
            false => Interval { low: limits.low.min(seen), high: seen },
        })
    };
    seen.iter().enumerate().map(bound).collect()
}

/// The quantile in each slot, and its bounds.
fn quantiles(
    all: &[Ranks],
    scalar: &Scalar,
    share: f64,
    is_discrete: bool,
    data_type: &DataType,
    estimator: Option<&Estimator>,
    is_final: impl Fn(usize) -> bool,
) -> Result<(ArrayRef, Vec<Option<Interval>>)> {
    // For each slot: the words between which its value lies, how far along, and the words of its
    // bounds.
    let mut neighbours = [Vec::new(), Vec::new()];
    let mut fractions = Vec::new();
    let mut ends = [Vec::new(), Vec::new()];
    let sample = estimator.map(Estimator::rank_sample);
    for (slot, ranks) in all.iter().enumerate() {
        let (words, fraction, bounds) = match sample.filter(|_| !is_final(slot)) {
            _ if ranks.count() == 0 => ([None; 2], 0.0, None),
            Some(sample) => {
                let (word, bounds) = ranks.estimate(share, sample);
                ([word; 2], 0.0, bounds)
            }
            None => {
                let position = if is_discrete {
                    (discrete_rank(ranks.count() as usize, share) - 1) as f64
                } else {
                    share * (ranks.count() - 1) as f64
                };
                let words @ [Some(low), Some(high)] =
                    ranks.exact([position.floor() as u64, position.ceil() as u64])
                else {
                    return Err(Error::Execution("a quantile lay outside what its sample allowed; run the query with another seed".into()));
                };
                (words, position.fract(), Some((low, high)))
            }
        };
        fractions.push(fraction);
        for (side, end) in
            [bounds.map(|bounds| bounds.0), bounds.map(|bounds| bounds.1)].into_iter().enumerate()
        {
            neighbours[side].push(words[side]);
            ends[side].push(end);
        }
    }
    let numbers = |words: Vec<Option<i64>>| Ok::<_, Error>(doubles(&scalar.decode(&words.into())?));
    let [lows, highs] = neighbours;
    let values: ArrayRef = if !is_discrete && data_type.is_floating() {
        let (lows, highs) =
            numbers(lows)?.zip(numbers(highs)?).expect("a continuous quantile is of numbers");
        let between = |((low, high), &fraction): ((Option<f64>, Option<f64>), &f64)| {
            Some(interpolate(low?, high?, fraction))
        };
        Arc::new(lows.iter().zip(&highs).zip(&fractions).map(between).collect::<Float64Array>())
    } else {
        let between = |((low, high), fraction): ((Option<i64>, Option<i64>), f64)| {
            Some(low?.wrapping_add((high?.abs_diff(low?) as f64 * fraction + 1e-6) as i64))
        };
        scalar.decode(
            &lows.into_iter().zip(highs).zip(fractions).map(between).collect::<Int64Array>(),
        )?
    };
    let [lows, highs] = ends.map(numbers);
    let bounds = lows?.zip(highs?).map(|(lows, highs)| {
        lows.iter()
            .zip(&highs)
            .map(|(low, high)| Some(Interval { low: low?, high: high? }))
            .collect()
    });
    Ok((values, bounds.unwrap_or_default()))
}
