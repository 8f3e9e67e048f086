//! The state of the aggregates that pick a value instead of adding up: MIN, MAX and quantiles.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int64Array, UInt32Array, new_null_array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use dbo_common::error::{Error, Result};
use dbo_estimator::{Estimator, Interval, Ranks, TupleRange};
use dbo_kernels::doubles;
use dbo_sql::dialect::discrete_rank;

use super::partial::Entry;
use crate::expr::{Frame, Scalar};
use crate::plan::OrderStatistic;

/// What a morsel or a partition of the groups has, for each slot.
#[derive(Clone)]
pub(crate) enum OrderAccumulator {
    /// The least word. For MAX, all are inverted.
    Words(Vec<Least>),
    Bytes(Vec<Option<Box<[u8]>>>),
    /// A morsel's values for a quantile, each with its slot.
    Listed(Vec<(u32, i64)>),
    /// The same once it is done: by the partitions of their groups, each with its place among the entries of that.
    Dealt(Vec<Vec<(u32, i64)>>),
    Ranked(Vec<Ranks>),
}

/// What a morsel's values are to a quantile.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Draw {
    Certain,
    /// Together with those before, a simple random sample.
    Simple,
    Other,
    /// The last phase will bring them again.
    Lucky,
}

fn inverted(word: i64, is_max: bool) -> i64 {
    word ^ -i64::from(is_max)
}

/// Like an `Option`, but one that takes a word without a branch, which a small morsel could not foretell.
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

    /// About. It looks at just a few slots, as it is asked often.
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

    /// Takes each tuple to its slot, or all to the first if there are no slots.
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

    /// For a morsel of so many `slots`, which has these `entries` for each partition.
    pub fn deal(&mut self, slots: usize, entries: &[Vec<Entry>]) {
        let Self::Listed(values) = self else { return };
        let (mut places, mut parts) = (vec![None; slots], vec![Vec::new(); entries.len()]);
        for (partition, entries) in entries.iter().enumerate() {
            entries.iter().zip(0..).for_each(|(entry, place)| {
                places[entry.slot as usize] = Some((partition as u32, place))
            });
        }
        for &(slot, word) in &*values {
            if let Some((partition, place)) = places[slot as usize] {
                parts[partition as usize].push((place, word));
            }
        }
        *self = Self::Dealt(parts);
    }

    /// Takes what a morsel has for a partition at `sources` into `slots`.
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
                for &(place, word) in &parts[partition] {
                    let ranks = &mut own[slots[place as usize] as usize];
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

    /// The value in each slot, and without an estimator the exact one. Then the bounds of each, if any
    /// has. `is_final` tells the slots to which no more rows can come.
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
                let mut places = 0..;
                let places: UInt32Array = strings
                    .iter()
                    .map(|string| string.as_ref().and_then(|_| places.next()))
                    .collect();
                let values = if present.is_empty() {
                    new_null_array(data_type, strings.len())
                } else {
                    take(&present, &places, None)?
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

/// A MIN or MAX of numbers lies between the one seen and the end of their range.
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

fn quantiles(
    all: &[Ranks],
    scalar: &Scalar,
    share: f64,
    is_discrete: bool,
    data_type: &DataType,
    estimator: Option<&Estimator>,
    is_final: impl Fn(usize) -> bool,
) -> Result<(ArrayRef, Vec<Option<Interval>>)> {
    // For each slot: the words between which its value lies, how far along, and the words of its bounds.
    let (mut neighbours, mut fractions, mut ends) =
        ([Vec::new(), Vec::new()], Vec::new(), [Vec::new(), Vec::new()]);
    let sample = estimator.map(Estimator::rank_sample);
    for (slot, ranks) in all.iter().enumerate() {
        let (words, fraction, bounds) = match sample.filter(|_| !is_final(slot)) {
            _ if ranks.count() == 0 => ([None; 2], 0.0, None),
            Some(sample) => {
                let (word, bounds) = ranks.estimate(share, sample);
                ([word; 2], 0.0, bounds)
            }
            None => {
                let place = if is_discrete {
                    (discrete_rank(ranks.count() as usize, share) - 1) as f64
                } else {
                    share * (ranks.count() - 1) as f64
                };
                let words @ [Some(low), Some(high)] =
                    ranks.exact([place.floor() as u64, place.ceil() as u64])
                else {
                    return Err(Error::Execution("a quantile lay outside what its sample allowed; run the query with another seed".into()));
                };
                (words, place.fract(), Some((low, high)))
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
            Some(if low == high { low? } else { low? * (1.0 - fraction) + high? * fraction })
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
