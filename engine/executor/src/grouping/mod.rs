//! Group keys: one number where the ranges of the keys allow it, and otherwise bytes.

mod ids;

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt64Array, new_null_array};
use arrow::compute::nullif;
use datafusion::logical_expr::{Expr, lit};
use dbo_common::error::Result;
use dbo_kernels::arithmetic;
use dbo_kernels::vector::Vector;
use dbo_storage::Rows;
use foldhash::fast::FixedState;

pub use self::ids::ids_of_numbers;
use crate::expr::{Compiler, Fallback, Frame, Input, KeyBytes, Scalar, Tuples};

/// Up to this many groups, a snapshot takes a few milliseconds, and is made whenever one is wanted.
pub const MAX_QUICK_GROUPS: usize = 10_000;

/// A text column of up to this many rows is checked for being unique, which takes a few
/// milliseconds.
const MAX_CHECKED_ROWS: u32 = 1 << 17;

/// The compiled keys of a GROUP BY, with any grouping sets.
pub struct Grouping {
    pub keys: Keys,
    /// The number that GROUPING gives each grouping set. Empty for a plain GROUP BY.
    sets: Vec<u64>,
    /// The keys as scalars, if all have words that are equal just when their values are.
    pub scalars: Option<Vec<Scalar>>,
}

/// How the keys of a group are encoded.
pub enum Keys {
    Numbered(Numbering),
    /// The keys in Arrow's row format. With grouping sets, the last part is the set's number.
    Bytes(KeyBytes),
}

/// Gives each group a number of mixed radix.
pub struct Numbering {
    digits: Vec<Digit>,
    /// For each key, the position of its digit. If that digit is a row, the fallback computes the
    /// key from the row.
    keys: Vec<(usize, Option<Fallback>)>,
    /// Every group's number is below the domain, which is 1 if there are no keys.
    pub domain: i64,
    /// The place value of the highest digit, which tells the grouping set.
    set_place_value: i64,
}

struct Digit {
    source: DigitSource,
    place_value: i64,
    radix: i64,
}

enum DigitSource {
    /// The words of a scalar and then, if it can be NULL, one more value for NULL.
    Scalar(Scalar),
    /// The row of an input whose unique column is a key, which settles all its other keys too.
    Row(usize),
}

impl Grouping {
    pub fn new(keys: &[Expr], sets: Vec<u64>, compiler: &mut Compiler) -> Result<Self> {
        let scalars = keys
            .iter()
            .map(|key| Ok(compiler.scalar(key)?.filter(|scalar| !scalar.data_type.is_floating())))
            .collect::<Result<_>>()?;
        let keys = match Numbering::new(keys, sets.len(), compiler)? {
            Some(numbering) => Keys::Numbered(numbering),
            None => Keys::Bytes(KeyBytes::new(
                keys.iter().chain((!sets.is_empty()).then_some(&lit(0u64))),
                compiler,
            )?),
        };
        Ok(Self { keys, sets, scalars })
    }

    /// Whether there could be more than [`MAX_QUICK_GROUPS`] groups.
    pub fn could_be_many(&self) -> bool {
        !matches!(&self.keys, Keys::Numbered(numbering) if numbering.domain <= MAX_QUICK_GROUPS as i64)
    }

    pub fn has_keys(&self) -> bool {
        !matches!(&self.keys, Keys::Numbered(numbering) if numbering.keys.is_empty())
    }

    /// The number of grouping sets, which is the number of groups that each tuple is in.
    pub fn set_count(&self) -> usize {
        self.sets.len().max(1)
    }

    /// Whether a grouping set leaves out the key that is followed by `later_keys` others.
    fn leaves_out(&self, set: usize, later_keys: usize) -> bool {
        self.sets.get(set).is_some_and(|number| number >> later_keys & 1 == 1)
    }

    /// The number of each tuple's group in one set.
    pub fn numbers(&self, numbering: &Numbering, set: usize, frame: &mut Frame) -> Result<Vector> {
        let mut numbers =
            Vector::filled(set as i64 * numbering.set_place_value, frame.tuples.len());
        let digits = numbering
            .digits
            .iter()
            .rev()
            .enumerate()
            .filter(|&(later, _)| !self.leaves_out(set, later));
        for (_, Digit { source, place_value, .. }) in digits {
            match source {
                DigitSource::Scalar(scalar) => {
                    let words = frame.words_or(scalar, scalar.range.high.wrapping_add(1))?;
                    arithmetic::add_digit(
                        &mut numbers,
                        &words.values,
                        scalar.range.low,
                        *place_value,
                    );
                }
                DigitSource::Row(input) => {
                    let rows = match frame.tuples.rows(*input) {
                        Rows::Range(range) => Vector::from_words(range.map(i64::from)),
                        Rows::List(list) => Vector::from_words(list.iter().copied().map(i64::from)),
                    };
                    arithmetic::add_digit(&mut numbers, &rows, 0, *place_value);
                }
            }
        }
        Ok(numbers)
    }

    /// The bytes of the groups in one set that have these `values` as keys.
    pub fn bytes(
        &self,
        encoding: &KeyBytes,
        set: usize,
        mut values: Vec<ArrayRef>,
    ) -> Result<arrow::row::Rows> {
        if let (Some(&number), [keys @ .., last]) = (self.sets.get(set), &mut values[..]) {
            *last = Arc::new(UInt64Array::from_value(number, last.len()));
            for (_, key) in
                keys.iter_mut().rev().enumerate().filter(|&(later, _)| self.leaves_out(set, later))
            {
                *key = new_null_array(key.data_type(), key.len());
            }
        }
        encoding.encode_values(&values)
    }

    /// For each tuple, a word that all the tuples of its group in one set share.
    pub fn words(&self, tuples: &Tuples, set: usize) -> Result<Vec<i64>> {
        Ok(match &self.keys {
            Keys::Numbered(numbering) => {
                self.numbers(numbering, set, &mut Frame::new(tuples))?.to_vec()
            }
            Keys::Bytes(encoding) => {
                let mut hashes = Vec::with_capacity(tuples.len());
                for tuples in tuples.chunks(encoding.max_tuples()) {
                    let rows = self.bytes(encoding, set, encoding.values(&tuples)?)?;
                    hashes.extend(rows.iter().map(|row| hash_of(row.data())));
                }
                hashes
            }
        })
    }

    /// The word and any key bytes of the group of all tuples, if the query has such a group. It is
    /// in the result even if there are no tuples.
    pub fn grand_total(&self) -> Result<Option<(i64, Vec<u8>)>> {
        let set_without =
            |keys: usize| self.sets.iter().position(|&number| number.count_ones() as usize == keys);
        Ok(match &self.keys {
            _ if !self.has_keys() => Some((0, Vec::new())),
            Keys::Numbered(numbering) => set_without(numbering.keys.len())
                .map(|set| (set as i64 * numbering.set_place_value, Vec::new())),
            Keys::Bytes(encoding) => {
                let nulls: Vec<_> = encoding
                    .data_types()?
                    .iter()
                    .map(|data_type| new_null_array(data_type, 1))
                    .collect();
                let Some(set) = set_without(nulls.len() - 1) else { return Ok(None) };
                let bytes = self.bytes(encoding, set, nulls)?.row(0).data().to_vec();
                Some((hash_of(&bytes), bytes))
            }
        })
    }

    /// Turns the `numbers` of groups into an array of values for each key. With grouping sets, a
    /// last array has the number that GROUPING gives.
    pub fn decode(&self, numbering: &Numbering, numbers: &[i64]) -> Result<Vec<ArrayRef>> {
        let mut columns = numbering.decode(numbers)?;
        if !self.sets.is_empty() {
            let sets =
                || numbers.iter().map(|number| (number / numbering.set_place_value) as usize);
            for (later, key) in columns.iter_mut().rev().enumerate() {
                *key = nullif(key, &sets().map(|set| self.leaves_out(set, later)).collect())?;
            }
            columns.push(Arc::new(sets().map(|set| self.sets[set]).collect::<UInt64Array>()));
        }
        Ok(columns)
    }

    /// Whether one of the keys of the group with this word is a value that only head rows of the
    /// `streamed` input have.
    pub fn is_all_head(&self, word: i64, streamed: usize) -> bool {
        let Keys::Numbered(numbering) = &self.keys else { return false };
        numbering.digits.iter().rev().enumerate().any(
            |(later, Digit { source, place_value, radix })| {
                let DigitSource::Scalar(scalar) = source else { return false };
                scalar.column_of(streamed).is_some_and(|column| {
                    let offset = word / place_value % radix;
                    !self.leaves_out((word / numbering.set_place_value) as usize, later)
                        && column.is_only_in_head(
                            (!scalar.is_nullable || offset < radix - 1)
                                .then(|| scalar.range.low + offset),
                        )
                })
            },
        )
    }
}

impl Numbering {
    fn new(keys: &[Expr], sets: usize, compiler: &mut Compiler) -> Result<Option<Self>> {
        let inputs = compiler.inputs;
        let mut numbering =
            Self { digits: Vec::new(), keys: Vec::new(), domain: 1, set_place_value: 1 };
        // With sets, each key must have a digit of its own.
        let identified = if sets == 0 { identified_inputs(keys, compiler)? } else { Vec::new() };
        for &input in &identified {
            let rows = inputs.list[input].table.rows();
            if numbering.push(DigitSource::Row(input), rows.into()).is_none() {
                return Ok(None);
            }
        }
        for key in keys {
            if let Some(digit) =
                identified.iter().position(|input| inputs.used_by(key) == 1 << input)
            {
                numbering.keys.push((digit, Some(compiler.fallback(key)?)));
                continue;
            }
            // Floats have two words for zero, and many for NaN.
            let scalar = compiler.scalar(key)?.filter(|scalar| !scalar.data_type.is_floating());
            let scalar = scalar.map(|scalar| compiler.with_close_words(scalar)).transpose()?;
            let digit = scalar.and_then(|scalar| {
                let radix = scalar.range.size() + u128::from(scalar.is_nullable);
                numbering.push(DigitSource::Scalar(scalar), radix)
            });
            let Some(digit) = digit else { return Ok(None) };
            numbering.keys.push((digit, None));
        }
        let set_place_value = numbering.domain;
        Ok(set_place_value.checked_mul(sets.max(1) as i64).map(|domain| Self {
            domain,
            set_place_value,
            ..numbering
        }))
    }

    /// Adds a highest digit and gives its position, unless the numbers would overflow.
    fn push(&mut self, source: DigitSource, radix: u128) -> Option<usize> {
        let (place_value, radix) = (self.domain, i64::try_from(radix).ok()?);
        self.domain = place_value.checked_mul(radix)?;
        self.digits.push(Digit { source, place_value, radix });
        Some(self.digits.len() - 1)
    }

    pub fn is_infallible(&self) -> bool {
        self.digits.iter().all(|digit| match &digit.source {
            DigitSource::Scalar(scalar) => scalar.is_infallible(),
            DigitSource::Row(_) => true,
        })
    }

    /// The values of the keys, one array for each.
    fn decode(&self, numbers: &[i64]) -> Result<Vec<ArrayRef>> {
        let decode = |(digit, of_row): &(usize, Option<Fallback>)| {
            let Digit { source, place_value, radix } = &self.digits[*digit];
            let offsets = numbers.iter().map(|number| number / place_value % radix);
            match (source, of_row) {
                (DigitSource::Row(input), Some(key)) => {
                    key.evaluate(&Tuples::list(*input, offsets.map(|row| row as u32).collect()))
                }
                (DigitSource::Scalar(scalar), _) => {
                    let null = scalar.is_nullable.then_some(radix - 1);
                    let words = offsets
                        .map(|offset| (Some(offset) != null).then(|| scalar.range.low + offset));
                    scalar.decode(&Int64Array::from_iter(words))
                }
                (DigitSource::Row(_), None) => unreachable!("a key of a row has its expression"),
            }
        };
        self.keys.iter().map(decode).collect()
    }
}

/// The inputs that have a unique column among the keys, and some other key besides.
fn identified_inputs(keys: &[Expr], compiler: &mut Compiler) -> Result<Vec<usize>> {
    let inputs = compiler.inputs;
    let used: Vec<_> = keys.iter().map(|key| inputs.used_by(key)).collect();
    let mut identified = Vec::new();
    for key in keys.iter().filter(|key| matches!(key, Expr::Column(_))) {
        let input = inputs.used_by(key).trailing_zeros() as usize;
        let Input { table, is_optional, is_computed, .. } = &inputs.list[input];
        let own_keys = used.iter().filter(|&&used| used == 1 << input).count();
        if own_keys == 1 || *is_optional || *is_computed || identified.contains(&input) {
            continue;
        }
        let Some(position) = inputs.position_of(key) else { continue };
        let has_words = |scalar: Scalar| !scalar.is_nullable && scalar.has_comparable_words();
        let is_indexed_once = compiler.infallible(key)?.is_some_and(has_words)
            && table.index(position)?.is_some_and(|index| index.max_fan_out() == 1);
        if is_indexed_once
            || table.rows() <= MAX_CHECKED_ROWS && table.column(position)?.is_distinct_text()?
        {
            identified.push(input);
        }
    }
    Ok(identified)
}

/// The hash of a key's bytes, which stands for the key wherever a word is needed.
pub fn hash_of(bytes: &[u8]) -> i64 {
    FixedState::with_seed(1).hash_one(bytes) as i64
}
