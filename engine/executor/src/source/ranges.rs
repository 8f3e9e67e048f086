//! Cutting a table's rows into ranges of an order, so that each can be put in order by itself.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};
use dbo_common::error::Result;
use dbo_kernels::canonical::canonical;
use dbo_storage::{Column, Index, array_to_words, is_word_type};

use super::groups::SLICE_TUPLES;
use crate::expr::{Selection, Tuples, Values};

/// The first key will do alone if no value of it fills more than so many ranges.
const MAX_RANGES_PER_VALUE: usize = 4;

/// Ranges of an indexed column.
pub(crate) struct IndexRanges {
    index: Arc<Index>,
    column: Arc<Column>,
    splitters: Vec<i64>,
    is_descending: bool,
}

impl IndexRanges {
    pub fn new(index: Arc<Index>, column: Arc<Column>, is_descending: bool) -> Result<Self> {
        Ok(Self {
            splitters: index.splitters(SLICE_TUPLES as usize, &column)?,
            index,
            column,
            is_descending,
        })
    }

    pub fn len(&self) -> u32 {
        self.splitters.len() as u32 + 1
    }

    pub fn rows(&self, ranges: Range<u32>) -> Result<Selection> {
        let (first, end) = if self.is_descending {
            (self.len() - ranges.end, self.len() - ranges.start)
        } else {
            (ranges.start, ranges.end)
        };
        let [low, high] =
            [first, end].map(|range| self.splitters.get((range as usize).checked_sub(1)?).copied());
        Ok(Selection {
            stretches: Vec::new(),
            rows: self.index.rows_between(low, high, &self.column)?,
        })
    }
}

/// Ranges of any keys, between the values of a sample.
pub(crate) struct Splitters<'a> {
    bounds: Bounds<'a>,
    /// The ranges that hold a single value of the keys, in order.
    tied: Vec<usize>,
}

/// The least value of each range but the first.
enum Bounds<'a> {
    Words(&'a (Values, SortOptions), Vec<i64>),
    Bytes(&'a [(Values, SortOptions)], RowConverter, Vec<Vec<u8>>),
}

/// A word for each tuple, in the order of the key. A NULL may share its word with a value.
fn words((key, options): &(Values, SortOptions), tuples: &Tuples) -> Result<Vec<i64>> {
    let (words, inversion) =
        (array_to_words(&canonical(&key.evaluate(tuples)?))?, -i64::from(options.descending));
    let null = if options.nulls_first { i64::MIN } else { i64::MAX };
    Ok(words.iter().map(|word| word.map_or(null, |word| word ^ inversion)).collect())
}

fn bytes(
    keys: &[(Values, SortOptions)],
    converter: &RowConverter,
    tuples: &Tuples,
) -> Result<Rows> {
    let values = keys
        .iter()
        .map(|(key, _)| Ok(canonical(&key.evaluate(tuples)?)))
        .collect::<Result<Vec<ArrayRef>>>()?;
    Ok(converter.convert_columns(&values)?)
}

/// The distinct values that cut a `sample` into about so many `ranges`, each with the number of
/// ranges that it would fill alone.
fn quantiles<T: Ord + Clone>(mut sample: Vec<T>, ranges: usize) -> Vec<(T, usize)> {
    sample.sort_unstable();
    let steps: Vec<_> = sample.iter().step_by(sample.len().div_ceil(ranges).max(1)).collect();
    let runs = steps.chunk_by(|a, b| a == b).map(|run| (run[0].clone(), run.len() - 1));
    // The least value begins the first range anyway.
    runs.enumerate()
        .filter(|(position, (_, fills))| position + fills > 0)
        .map(|(_, run)| run)
        .collect()
}

/// The bounds of the ranges, and which ranges are tied. A value that fills a range gets one to itself,
/// which ends at its `successor`.
fn with_tied_ranges<T>(
    quantiles: Vec<(T, usize)>,
    successor: impl Fn(&T) -> T,
) -> (Vec<T>, Vec<usize>) {
    let mut bounds = Vec::new();
    let mut tied = Vec::new();
    for (value, fills) in quantiles {
        let end = (fills > 0).then(|| successor(&value));
        bounds.push(value);
        if let Some(end) = end {
            tied.push(bounds.len());
            bounds.push(end);
        }
    }
    (bounds, tied)
}

impl<'a> Splitters<'a> {
    /// Aims at so many `ranges`, and makes at most that many and one more. If that is at least two,
    /// no range has the whole sample unless it is tied.
    pub fn new(keys: &'a [(Values, SortOptions)], sample: &Tuples, ranges: usize) -> Result<Self> {
        if is_word_type(&keys[0].0.data_type()?) {
            let quantiles = quantiles(words(&keys[0], sample)?, ranges);
            // The words at either end may stand for NULL and for a value.
            let is_one_value = |word| keys.len() == 1 && word != i64::MIN && word != i64::MAX;
            if quantiles.iter().all(|&(word, fills)| fills == 0 || is_one_value(word)) {
                let (bounds, tied) = with_tied_ranges(quantiles, |word| word + 1);
                return Ok(Self { bounds: Bounds::Words(&keys[0], bounds), tied });
            }
            if quantiles.len() > 1 && quantiles.iter().all(|own| own.1 < MAX_RANGES_PER_VALUE) {
                let bounds = quantiles.into_iter().map(|(word, _)| word).collect();
                return Ok(Self { bounds: Bounds::Words(&keys[0], bounds), tied: Vec::new() });
            }
        }
        let fields = keys
            .iter()
            .map(|(key, options)| Ok(SortField::new_with_options(key.data_type()?, *options)));
        let converter = RowConverter::new(fields.collect::<Result<_>>()?)?;
        let sample = bytes(keys, &converter, sample)?;
        let quantiles = quantiles(sample.iter().map(|row| row.data()).collect(), ranges);
        let quantiles = quantiles.into_iter().map(|(row, fills)| (row.to_vec(), fills));
        let successor = |row: &Vec<u8>| [row, &[0][..]].concat();
        let (bounds, tied) = with_tied_ranges(quantiles.collect(), successor);
        Ok(Self { bounds: Bounds::Bytes(keys, converter, bounds), tied })
    }

    /// The number of ranges.
    pub fn len(&self) -> usize {
        1 + match &self.bounds {
            Bounds::Words(_, bounds) => bounds.len(),
            Bounds::Bytes(.., bounds) => bounds.len(),
        }
    }

    /// Whether all the tuples of a range have the same keys.
    pub fn is_tied(&self, range: usize) -> bool {
        self.tied.binary_search(&range).is_ok()
    }

    /// The range of each tuple.
    pub fn ranges(&self, tuples: &Tuples) -> Result<Vec<usize>> {
        Ok(match &self.bounds {
            Bounds::Words(key, splitters) => {
                // All tuples take each step of the binary search together, so that their loads overlap.
                let words = words(key, tuples)?;
                let mut ranges = vec![0; tuples.len()];
                for step in
                    (0..usize::BITS - splitters.len().leading_zeros()).rev().map(|bit| 1 << bit)
                {
                    for (range, word) in ranges.iter_mut().zip(&words) {
                        let further = (*range + step).min(splitters.len());
                        *range = std::hint::select_unpredictable(
                            splitters[further - 1] <= *word,
                            further,
                            *range,
                        );
                    }
                }
                ranges
            }
            Bounds::Bytes(keys, converter, splitters) => bytes(keys, converter, tuples)?
                .iter()
                .map(|row| splitters.partition_point(|splitter| **splitter <= *row.data()))
                .collect(),
        })
    }
}
