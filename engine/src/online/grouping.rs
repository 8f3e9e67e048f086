//! Group keys: one number where the ranges of the keys allow it, and otherwise bytes.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, Int64Array};
use datafusion::logical_expr::Expr;
use foldhash::fast::FixedState;

use crate::error::Result;
use crate::expr::{Compiler, Frame, KeyBytes, Scalar};
use crate::kernels::arithmetic;
use crate::kernels::vector::Vector;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum GroupKey {
    Number(i64),
    Bytes(Box<[u8]>),
}

impl GroupKey {
    pub fn hash_code(&self) -> u64 {
        // Another seed than that of the morsels' tables, in whose order keys arrive.
        FixedState::with_seed(1).hash_one(self)
    }
}

pub(crate) enum Grouping {
    /// Each key is a digit of a number of mixed radix below `domain`. With no keys, that is 1.
    Numbered {
        digits: Vec<Digit>,
        domain: i64,
    },
    Bytes(KeyBytes),
}

pub(crate) struct Digit {
    scalar: Scalar,
    place: i64,
    /// The scalar's words and then, if it can be NULL, one more for that.
    radix: i64,
}

impl Grouping {
    pub fn new(keys: &[Expr], compiler: &mut Compiler) -> Result<Self> {
        let (mut digits, mut domain) = (Vec::new(), 1i64);
        for key in keys {
            // Floats have two words for zero, and many for NaN.
            let scalar = compiler.scalar(key)?.filter(|scalar| !scalar.data_type.is_floating());
            let digit = scalar.and_then(|scalar| {
                let radix =
                    i64::try_from(scalar.range.len() + u128::from(scalar.is_nullable)).ok()?;
                let place = domain;
                domain = domain.checked_mul(radix)?;
                Some(Digit { scalar, place, radix })
            });
            match digit {
                Some(digit) => digits.push(digit),
                None => return Ok(Self::Bytes(KeyBytes::new(keys, compiler)?)),
            }
        }
        Ok(Self::Numbered { digits, domain })
    }

    pub fn has_keys(&self) -> bool {
        !matches!(self, Self::Numbered { digits, .. } if digits.is_empty())
    }

    /// The values of the keys, one array for each.
    pub(super) fn decode<'a>(
        &self,
        keys: impl Iterator<Item = &'a GroupKey> + Clone,
    ) -> Result<Vec<ArrayRef>> {
        match self {
            Self::Numbered { digits, .. } => {
                let decode = |Digit { scalar, place, radix }: &Digit| {
                    let words = keys.clone().map(|key| match key {
                        GroupKey::Number(number) => {
                            let offset = number / place % radix;
                            ((offset as u128) < scalar.range.len())
                                .then(|| scalar.range.low + offset)
                        }
                        GroupKey::Bytes(_) => None,
                    });
                    scalar.decode(&Int64Array::from_iter(words))
                };
                digits.iter().map(decode).collect()
            }
            Self::Bytes(encoding) => encoding.decode(keys.filter_map(|key| match key {
                GroupKey::Bytes(bytes) => Some(&**bytes),
                GroupKey::Number(_) => None,
            })),
        }
    }
}

impl Digit {
    pub(super) fn is_infallible(&self) -> bool {
        self.scalar.is_infallible()
    }
}

/// The number of each tuple's group.
pub(super) fn numbers(digits: &[Digit], frame: &mut Frame) -> Result<Vector> {
    let mut numbers = Vector::filled(0, frame.tuples.len());
    for Digit { scalar, place, .. } in digits {
        let words = frame.words_or(scalar, scalar.range.high.wrapping_add(1))?;
        arithmetic::add_digit(&mut numbers, &words.values, scalar.range.low, *place);
    }
    Ok(numbers)
}
