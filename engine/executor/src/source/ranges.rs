//! Cutting a table's rows into ranges of an order, so that each can be put in order by itself.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};
use dbo_common::error::Result;
use dbo_kernels::canonical::canonical;
use dbo_kernels::mask::WordRange;
use dbo_storage::{Table, array_to_words, is_word_type};

use super::groups::SLICE_TUPLES;
use crate::expr::{Filter, Predicate, Scalar, Selection, Tuples, Values};
use crate::plan::RowOrder;

/// The first key will do alone if no value of it fills more than so many ranges.
const MAX_RANGES_PER_VALUE: usize = 4;

/// A zone is scanned once for each range that it holds, so it is cut into at most this many.
const MAX_RANGES_PER_ZONE: usize = 16;

/// Ranges of a column whose rows can be found with no pass over the table.
pub(crate) struct KeyRanges {
    order: RowOrder,
    /// The least word of each range but the first.
    splitters: Vec<i64>,
    is_descending: bool,
}

impl KeyRanges {
    pub fn new(order: RowOrder, is_descending: bool) -> Result<Self> {
        let splitters = match &order {
            RowOrder::Index(order) | RowOrder::Loaded(order) => {
                order.splitters(SLICE_TUPLES as usize)?
            }
            RowOrder::Zones { input, column, table } => zone_splitters(*input, column, table)?,
        };
        Ok(Self { order, splitters, is_descending })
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
        let rows = match &self.order {
            RowOrder::Index(order) | RowOrder::Loaded(order) => order.rows_between(low, high)?,
            RowOrder::Zones { input, column, table } => {
                let range = WordRange {
                    low: low.unwrap_or(i64::MIN),
                    high: high.map_or(i64::MAX, |end| end - 1),
                };
                let mut filter = Filter::of_table(*input, table)?;
                filter.push(Predicate::Range(column.clone(), range))?;
                let mut rows = Vec::new();
                filter.scan(*input, &Selection::all(table.rows()), |survivors| {
                    rows.extend(survivors.selected().row_list(*input));
                    Ok(())
                })?;
                rows
            }
        };
        Ok(Selection { stretches: Vec::new(), rows })
    }
}

/// Ascending words that cut the range of `column` in each zone into equal parts.
fn zone_splitters(input: usize, column: &Scalar, table: &Table) -> Result<Vec<i64>> {
    let mut splitters = Vec::new();
    for (number, zone) in table.zones().iter().enumerate().filter(|(_, zone)| !zone.is_head) {
        let Some(words) = column.span(input, number)?.words else { continue };
        let parts =
            zone.rows.len().div_ceil(SLICE_TUPLES as usize).min(MAX_RANGES_PER_ZONE) as u128;
        let start = |part: u128| words.low.wrapping_add((words.size() * part / parts) as i64);
        splitters.extend((0..parts).map(start).filter(|&word| word > i64::MIN));
    }
    splitters.sort_unstable();
    splitters.dedup();
    Ok(splitters)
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
