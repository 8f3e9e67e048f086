//! Conditions on words. A tuple passes if the condition is true, not if it is false or NULL.

use std::rc::Rc;
use std::sync::Arc;

use dbo_common::error::Result;
use dbo_kernels::arithmetic::Operation;
use dbo_kernels::key_set::KeySet;
use dbo_kernels::mask::{self, WordRange};
use dbo_storage::Deletions;

use super::inputs::ColumnReader;
use super::scalar::Kind;
use super::{Frame, Scalar, Words};

/// Rough costs of testing one row, in nanoseconds. Only their order of magnitude matters.
const PACKED_COST: f64 = 0.1;
const WORD_COST: f64 = 1.0;
const UNCACHED_MEMBER_COST: f64 = 3.0;
const FALLBACK_COST: f64 = 20.0;
const CACHED_SET_BYTES: usize = 512 << 10;

/// A compiled condition, which tests whether words lie in a range or in a set.
#[derive(Clone)]
pub enum Predicate {
    Range(Scalar, WordRange),
    Member(Scalar, Arc<KeySet>),
    /// The word is one of these, which are sorted.
    List(Scalar, Arc<[i64]>),
    /// The row of this input is not deleted.
    Live(usize, Arc<Deletions>),
    And(Vec<Predicate>),
    Or(Vec<Predicate>),
}

impl Predicate {
    pub fn is_infallible(&self) -> bool {
        match self {
            Self::Range(scalar, _) | Self::Member(scalar, _) | Self::List(scalar, _) => {
                scalar.is_infallible()
            }
            Self::Live(..) => true,
            Self::And(parts) | Self::Or(parts) => parts.iter().all(Self::is_infallible),
        }
    }

    /// About how many nanoseconds the test takes for each of many consecutive rows.
    pub fn cost(&self) -> f64 {
        match self {
            Self::And(parts) | Self::Or(parts) => parts.iter().map(Self::cost).sum(),
            _ if !self.is_infallible() => FALLBACK_COST,
            Self::Range(scalar, _)
                if scalar.column().is_some() || subtraction(scalar).is_some() =>
            {
                PACKED_COST
            }
            Self::Member(_, set) if set.bytes() > CACHED_SET_BYTES => UNCACHED_MEMBER_COST,
            Self::List(_, words) => WORD_COST * (words.len().max(2) as f64).log2(),
            Self::Live(..) => PACKED_COST,
            Self::Range(..) | Self::Member(..) => WORD_COST,
        }
    }

    pub fn mask(&self, frame: &mut Frame) -> Result<Vec<u8>> {
        let mut mask = vec![1; frame.tuples.len()];
        self.keep(frame, &mut mask)?;
        Ok(mask)
    }

    /// Clears `mask` for the tuples that do not pass.
    pub fn keep(&self, frame: &mut Frame, mask: &mut [u8]) -> Result<()> {
        match self {
            Self::Range(scalar, range) => {
                if !keep_packed(scalar, *range, frame, mask)? {
                    mask::keep_words_in(&non_null(scalar, frame, mask)?.values, *range, mask);
                }
            }
            Self::Member(scalar, set) => {
                set.keep_members(&non_null(scalar, frame, mask)?.values, mask)
            }
            Self::List(scalar, words) => {
                mask::keep_words_among(&non_null(scalar, frame, mask)?.values, words, mask)
            }
            Self::Live(input, deletions) => deletions.keep_live(&frame.tuples.rows(*input), mask),
            Self::And(parts) => parts.iter().try_for_each(|part| part.keep(frame, mask))?,
            Self::Or(parts) => {
                let mut any = vec![0; mask.len()];
                for part in parts {
                    mask::or(&mut any, &part.mask(frame)?);
                }
                mask::and(mask, &any);
            }
        }
        Ok(())
    }
}

/// The words of `scalar`, having cleared `mask` for its NULLs.
fn non_null(scalar: &Scalar, frame: &mut Frame, mask: &mut [u8]) -> Result<Rc<Words>> {
    let words = frame.words(scalar)?;
    words.valid.iter().for_each(|valid| mask::and(mask, valid));
    Ok(words)
}

/// Tests the range on the packed lanes of a column, or of the difference of two, without widening
/// them. It returns false, and leaves `mask` alone, if that cannot be done.
fn keep_packed(scalar: &Scalar, range: WordRange, frame: &Frame, mask: &mut [u8]) -> Result<bool> {
    if let Some(column) = scalar.column() {
        return Ok(column
            .packed(frame.tuples)?
            .map(|packed| mask::keep_packed_in(packed, range, mask))
            .is_some());
    }
    let Some((a, b)) = subtraction(scalar) else { return Ok(false) };
    let sides = a.packed(frame.tuples)?.zip(b.packed(frame.tuples)?);
    Ok(sides.is_some_and(|(a, b)| mask::keep_differences_in(a, b, range, mask)))
}

/// The two columns, if `scalar` is one column minus another.
fn subtraction(scalar: &Scalar) -> Option<(&ColumnReader, &ColumnReader)> {
    match &scalar.node.kind {
        Kind::Arithmetic(Operation::Subtract, a, b) => a.column().zip(b.column()),
        _ => None,
    }
}
