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

/// Ranges of any keys, between values of a sample.
pub(crate) enum Splitters<'a> {
    Words(&'a (Values, SortOptions), Vec<i64>),
    Bytes(&'a [(Values, SortOptions)], RowConverter, Vec<Box<[u8]>>),
}

/// Words that never order against the keys. A NULL may share one with a value.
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

/// The values that cut a `sample` into at most so many `ranges`.
fn evenly<T: Ord + Clone>(mut sample: Vec<T>, ranges: usize) -> Vec<T> {
    sample.sort_unstable();
    sample.iter().step_by(sample.len().div_ceil(ranges).max(1)).skip(1).cloned().collect()
}

impl<'a> Splitters<'a> {
    pub fn new(keys: &'a [(Values, SortOptions)], sample: &Tuples, ranges: usize) -> Result<Self> {
        if is_word_type(&keys[0].0.data_type()?) {
            let splitters = evenly(words(&keys[0], sample)?, ranges);
            if keys.len() == 1
                || splitters.chunk_by(i64::eq).all(|run| run.len() <= MAX_RANGES_PER_VALUE)
            {
                return Ok(Self::Words(&keys[0], splitters));
            }
        }
        let fields = keys
            .iter()
            .map(|(key, options)| Ok(SortField::new_with_options(key.data_type()?, *options)));
        let converter = RowConverter::new(fields.collect::<Result<_>>()?)?;
        let splitters = evenly(
            bytes(keys, &converter, sample)?.iter().map(|row| row.data().into()).collect(),
            ranges,
        );
        Ok(Self::Bytes(keys, converter, splitters))
    }

    /// The range of each tuple.
    pub fn ranges(&self, tuples: &Tuples) -> Result<Vec<usize>> {
        Ok(match self {
            Self::Words(key, splitters) => {
                // One step of the binary search for all tuples, before the next for any.
                let (words, mut ranges) = (words(key, tuples)?, vec![0; tuples.len()]);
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
            Self::Bytes(keys, converter, splitters) => bytes(keys, converter, tuples)?
                .iter()
                .map(|row| splitters.partition_point(|splitter| **splitter <= *row.data()))
                .collect(),
        })
    }
}
