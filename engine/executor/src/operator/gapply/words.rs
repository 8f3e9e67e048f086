//! COUNT, SUM, AVG, MIN and MAX of words, which need no Arrow array on the way.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::AggregateFunction;
use dbo_common::error::Result;
use dbo_kernels::mask::gather;
use dbo_storage::float_from_word;

use crate::expr::{Compiler, Scalar, Tuples, decimal_scale, without_widening};

/// The accumulator of one aggregate call, for all groups.
#[derive(Clone)]
pub struct WordAggregate {
    scalar: Scalar,
    data_type: DataType,
    /// For each group, the number of values that are not NULL.
    counts: Vec<i64>,
    state: State,
}

#[derive(Clone)]
enum State {
    Count,
    /// Sums of the digits of decimals. For AVG, the divisor turns digits into the value.
    Digits(Vec<i128>, Option<f64>),
    /// Sums of doubles, and whether the result is their mean.
    Doubles(Vec<f64>, bool),
    /// The least word of each group, after an XOR with the mask, which inverts the words for MAX.
    Least(Vec<i64>, i64),
}

impl WordAggregate {
    /// Makes an accumulator with no groups, or returns `None` if `call` cannot be computed on
    /// words. `data_type` is the type of its result.
    pub fn new(
        AggregateFunction { func, params }: &AggregateFunction,
        data_type: &DataType,
        compiler: &mut Compiler,
    ) -> Result<Option<Self>> {
        let (name, [argument], false) = (func.name(), &params.args[..], params.distinct) else {
            return Ok(None);
        };
        let argument = if matches!(name, "sum" | "avg") {
            without_widening(argument, name == "avg", compiler)?
        } else {
            argument
        };
        let Some(scalar) = compiler
            .infallible(argument)?
            .filter(|scalar| name == "count" || scalar.dictionary.is_none())
        else {
            return Ok(None);
        };
        let state = match (name, decimal_scale(&scalar.data_type), data_type) {
            ("count", ..) => State::Count,
            ("min" | "max", ..) => State::Least(Vec::new(), -i64::from(name == "max")),
            ("sum", Some(_), DataType::Decimal128(..)) => State::Digits(Vec::new(), None),
            ("avg", Some(scale), DataType::Float64) => {
                State::Digits(Vec::new(), Some(10f64.powi(scale.into())))
            }
            ("sum" | "avg", ..) if scalar.data_type == DataType::Float64 => {
                State::Doubles(Vec::new(), name == "avg")
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { scalar, data_type: data_type.clone(), counts: Vec::new(), state }))
    }

    fn resize(&mut self, groups: usize) {
        self.counts.resize(groups, 0);
        match &mut self.state {
            State::Count => {}
            State::Digits(sums, _) => sums.resize(groups, 0),
            State::Doubles(sums, _) => sums.resize(groups, 0.0),
            State::Least(least, _) => least.resize(groups, i64::MAX),
        }
    }

    pub fn add(&mut self, tuples: &Tuples, ids: &[u32], groups: usize) -> Result<()> {
        fn each<T>(
            states: &mut [T],
            counts: &mut [i64],
            ids: &[u32],
            words: &[i64],
            add: impl Fn(&mut T, i64),
        ) {
            for (&id, &word) in ids.iter().zip(words) {
                counts[id as usize] += 1;
                add(&mut states[id as usize], word);
            }
        }
        self.resize(groups);
        if matches!(self.state, State::Count) && !self.scalar.is_nullable {
            ids.iter().for_each(|&id| self.counts[id as usize] += 1);
            return Ok(());
        }
        let (words, positions) = self.scalar.evaluate(tuples)?.present();
        let present = positions.map(|positions| gather(ids, &positions));
        let (ids, counts) = (present.as_deref().unwrap_or(ids), &mut self.counts[..]);
        match &mut self.state {
            State::Count => ids.iter().for_each(|&id| counts[id as usize] += 1),
            State::Digits(sums, _) => {
                each(sums, counts, ids, &words, |sum, word| *sum += i128::from(word))
            }
            State::Doubles(sums, _) => {
                each(sums, counts, ids, &words, |sum, word| *sum += float_from_word(word))
            }
            &mut State::Least(ref mut least, mask) => {
                each(least, counts, ids, &words, |least, word| *least = (word ^ mask).min(*least))
            }
        }
        Ok(())
    }

    pub fn finish(mut self, groups: usize) -> Result<ArrayRef> {
        self.resize(groups);
        let nulls = Some(NullBuffer::from(BooleanBuffer::collect_bool(groups, |group| {
            self.counts[group] > 0
        })))
        .filter(|nulls| nulls.null_count() > 0);
        let counts = self.counts.iter().map(|&count| count as f64);
        Ok(match self.state {
            State::Count => Arc::new(Int64Array::from(self.counts)),
            State::Digits(sums, None) => {
                Arc::new(Decimal128Array::new(sums.into(), nulls).with_data_type(self.data_type))
            }
            State::Digits(sums, Some(divisor)) => {
                let double =
                    |sum: i128| i64::try_from(sum).map_or_else(|_| sum as f64, |sum| sum as f64);
                Arc::new(Float64Array::new(
                    sums.into_iter()
                        .zip(counts)
                        .map(|(sum, count)| double(sum) / (count * divisor))
                        .collect(),
                    nulls,
                ))
            }
            State::Doubles(sums, is_mean) => Arc::new(Float64Array::new(
                sums.into_iter()
                    .zip(counts)
                    .map(|(sum, count)| if is_mean { sum / count } else { sum })
                    .collect(),
                nulls,
            )),
            State::Least(least, mask) => {
                let words = least
                    .into_iter()
                    .zip(&self.counts)
                    .map(|(word, &count)| if count > 0 { word ^ mask } else { 0 });
                self.scalar.decode(&Int64Array::new(words.collect(), nulls))?
            }
        })
    }
}
