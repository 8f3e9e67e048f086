//! Group keys: one number where the ranges of the keys allow it, and otherwise bytes.

use arrow::array::{ArrayRef, Int64Array};
use datafusion::logical_expr::Expr;
use dbo_storage::Rows;

use super::directory::hash_of;
use crate::error::Result;
use crate::expr::{Compiler, Fallback, Frame, KeyBytes, Scalar, Tuples};
use crate::kernels::arithmetic;
use crate::kernels::vector::Vector;

/// Up to this many groups, a snapshot takes a few milliseconds, and is made whenever one is wanted.
pub(super) const MAX_QUICK_GROUPS: usize = 10_000;

pub(crate) enum Grouping {
    Numbered(Numbering),
    Bytes(KeyBytes),
}

/// Gives each group a number of mixed radix.
pub(crate) struct Numbering {
    digits: Vec<Digit>,
    /// For each key, its digit, and how it is computed if that is a row.
    keys: Vec<(usize, Option<Fallback>)>,
    /// Every number is below this. With no keys it is 1.
    pub(super) domain: i64,
}

struct Digit {
    source: Source,
    place: i64,
    radix: i64,
}

enum Source {
    /// Its words and then, if it can be NULL, one more for that.
    Scalar(Scalar),
    /// The row of an input whose unique column is a key, which settles all its other keys too.
    Row(usize),
}

impl Grouping {
    pub fn new(keys: &[Expr], compiler: &mut Compiler) -> Result<Self> {
        Ok(match Numbering::new(keys, compiler)? {
            Some(numbering) => Self::Numbered(numbering),
            None => Self::Bytes(KeyBytes::new(keys, compiler)?),
        })
    }

    pub(super) fn could_be_many(&self) -> bool {
        !matches!(self, Self::Numbered(numbering) if numbering.domain <= MAX_QUICK_GROUPS as i64)
    }

    /// For each tuple, a word that all the tuples of its group share.
    pub(super) fn words(&self, tuples: &Tuples) -> Result<Vec<i64>> {
        Ok(match self {
            Self::Numbered(numbering) => numbering.numbers(&mut Frame::new(tuples))?.to_vec(),
            Self::Bytes(encoding) => {
                encoding.encode(tuples)?.0.iter().map(|row| hash_of(row.data())).collect()
            }
        })
    }

    pub fn has_keys(&self) -> bool {
        !matches!(self, Self::Numbered(numbering) if numbering.keys.is_empty())
    }
}

impl Numbering {
    fn new(keys: &[Expr], compiler: &mut Compiler) -> Result<Option<Self>> {
        let inputs = compiler.inputs;
        let mut numbering = Self { digits: Vec::new(), keys: Vec::new(), domain: 1 };
        let identified = identified_inputs(keys, compiler)?;
        for &input in &identified {
            let rows = inputs.list[input].table.rows();
            if numbering.push(Source::Row(input), rows.into()).is_none() {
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
            let digit = scalar.and_then(|scalar| {
                let radix = scalar.range.len() + u128::from(scalar.is_nullable);
                numbering.push(Source::Scalar(scalar), radix)
            });
            let Some(digit) = digit else { return Ok(None) };
            numbering.keys.push((digit, None));
        }
        Ok(Some(numbering))
    }

    /// The position of the new digit, unless the numbers would overflow.
    fn push(&mut self, source: Source, radix: u128) -> Option<usize> {
        let (place, radix) = (self.domain, i64::try_from(radix).ok()?);
        self.domain = place.checked_mul(radix)?;
        self.digits.push(Digit { source, place, radix });
        Some(self.digits.len() - 1)
    }

    pub(super) fn is_infallible(&self) -> bool {
        self.digits.iter().all(|digit| match &digit.source {
            Source::Scalar(scalar) => scalar.is_infallible(),
            Source::Row(_) => true,
        })
    }

    /// The number of each tuple's group.
    pub(super) fn numbers(&self, frame: &mut Frame) -> Result<Vector> {
        let mut numbers = Vector::filled(0, frame.tuples.len());
        for Digit { source, place, .. } in &self.digits {
            match source {
                Source::Scalar(scalar) => {
                    let words = frame.words_or(scalar, scalar.range.high.wrapping_add(1))?;
                    arithmetic::add_digit(&mut numbers, &words.values, scalar.range.low, *place);
                }
                Source::Row(input) => {
                    let rows = match frame.tuples.rows(*input) {
                        Rows::Range(range) => Vector::from_words(range.map(i64::from)),
                        Rows::List(list) => Vector::from_words(list.iter().copied().map(i64::from)),
                    };
                    arithmetic::add_digit(&mut numbers, &rows, 0, *place);
                }
            }
        }
        Ok(numbers)
    }

    /// The values of the keys, one array for each.
    pub(super) fn decode(&self, numbers: &[i64]) -> Result<Vec<ArrayRef>> {
        let decode = |(digit, of_row): &(usize, Option<Fallback>)| {
            let Digit { source, place, radix } = &self.digits[*digit];
            let offsets = numbers.iter().map(|number| number / place % radix);
            match (source, of_row) {
                (Source::Row(input), Some(key)) => {
                    key.evaluate(&Tuples::list(*input, offsets.map(|row| row as u32).collect()))
                }
                (Source::Scalar(scalar), _) => {
                    let null = scalar.is_nullable.then_some(radix - 1);
                    let words = offsets
                        .map(|offset| (Some(offset) != null).then(|| scalar.range.low + offset));
                    scalar.decode(&Int64Array::from_iter(words))
                }
                (Source::Row(_), None) => unreachable!("a key of a row has its expression"),
            }
        };
        self.keys.iter().map(decode).collect()
    }
}

/// The inputs that have a unique column among the keys, and some other key besides.
fn identified_inputs(keys: &[Expr], compiler: &mut Compiler) -> Result<Vec<usize>> {
    let (inputs, mut identified) = (compiler.inputs, Vec::new());
    for key in keys.iter().filter(|key| matches!(key, Expr::Column(_))) {
        let input = inputs.used_by(key).trailing_zeros() as usize;
        let scalar = compiler
            .infallible(key)?
            .filter(|scalar| !scalar.is_nullable && scalar.has_comparable_words());
        let Some(position) = scalar.and_then(|scalar| scalar.column_position()) else { continue };
        let is_unique =
            inputs.list[input].table.index(position)?.is_some_and(|index| index.max_fan_out() == 1);
        let own_keys = keys.iter().filter(|key| inputs.used_by(key) == 1 << input).count();
        if is_unique && own_keys > 1 && !identified.contains(&input) {
            identified.push(input);
        }
    }
    Ok(identified)
}
