//! What the records of a zone tell of an expression, with none of its rows read.
//!
//! The ranges of the columns in the zone are carried through the expression, as in interval
//! arithmetic. That is tight for a monotone expression, and still true for any other.

use dbo_common::error::Result;
use dbo_kernels::mask::WordRange;
use dbo_storage::ZoneRecord;

use super::scalar::Kind;
use super::{Predicate, Scalar};

/// A lookup table is searched for the results of at most this many words of a zone.
const MAX_SEARCHED_WORDS: u128 = 1024;

/// Which rows of a zone pass a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    None,
    /// The rows must be read to tell.
    Some,
    All,
}

/// The values that a scalar can have in a zone.
#[derive(Clone, Copy)]
pub struct Span {
    /// A range that holds every word. It is `None` if the scalar is always NULL.
    pub words: Option<WordRange>,
    pub may_be_null: bool,
}

impl Span {
    /// Whether all rows have one value, which may be NULL.
    pub fn is_constant(self) -> bool {
        self.words.is_none_or(|words| words.size() == 1 && !self.may_be_null)
    }

    fn union(self, other: Self) -> Self {
        Self {
            words: self.words.into_iter().chain(other.words).reduce(WordRange::hull),
            may_be_null: self.may_be_null || other.may_be_null,
        }
    }
}

impl Scalar {
    /// The record of a zone of `input`, if the scalar is a column of that input.
    pub fn record(&self, input: usize, zone: usize) -> Result<Option<&ZoneRecord>> {
        let Some(column) = self.column_of(input) else { return Ok(None) };
        Ok(column.records()?.get(zone))
    }

    /// The values that the scalar can have for the rows of a zone of `input`.
    pub fn span(&self, input: usize, zone: usize) -> Result<Span> {
        let unknown = Span { words: Some(self.range), may_be_null: self.is_nullable };
        Ok(match &self.node.kind {
            Kind::Column(_) => self.record(input, zone)?.map_or(unknown, |record| Span {
                words: record.range.map(|(low, high)| WordRange { low, high }),
                may_be_null: record.may_have_nulls,
            }),
            Kind::Constant(word) => Span { words: word.map(WordRange::only), ..unknown },
            Kind::Arithmetic(operation, a, b) => {
                let (a, b) = (a.span(input, zone)?, b.span(input, zone)?);
                let result = |(a, b)| operation.prove(a, b).map_or(self.range, |(_, range)| range);
                Span {
                    words: a.words.zip(b.words).map(result),
                    may_be_null: a.may_be_null || b.may_be_null,
                }
            }
            Kind::Lookup { source, results } => {
                let span = source.span(input, zone)?;
                if span.words.is_some_and(|words| words.size() > MAX_SEARCHED_WORDS) {
                    return Ok(unknown);
                }
                let words = span.words.into_iter().flat_map(|words| words.low..=words.high);
                let positions = words.map(|word| word.wrapping_sub(source.range.low) as usize);
                let of_null =
                    (span.may_be_null && source.is_nullable).then(|| source.range.size() as usize);
                let result = |position: usize| {
                    let is_null = results.valid.as_ref().is_some_and(|valid| valid[position] == 0);
                    Span {
                        words: (!is_null).then(|| WordRange::only(results.values[position])),
                        may_be_null: is_null,
                    }
                };
                positions.chain(of_null).map(result).reduce(Span::union).unwrap_or(unknown)
            }
            Kind::Case { condition, chosen, otherwise } => match condition.verdict(input, zone)? {
                Verdict::All => chosen.span(input, zone)?,
                Verdict::None => otherwise.span(input, zone)?,
                Verdict::Some => chosen.span(input, zone)?.union(otherwise.span(input, zone)?),
            },
            Kind::Fallback(_) => unknown,
        })
    }
}

impl Predicate {
    /// Which rows of a zone of `input` pass.
    pub fn verdict(&self, input: usize, zone: usize) -> Result<Verdict> {
        let of_parts = |parts: &[Self]| -> Result<Vec<_>> {
            parts.iter().map(|part| part.verdict(input, zone)).collect()
        };
        let scalar = match self {
            Self::And(parts) => {
                return Ok(of_parts(parts)?.into_iter().min().unwrap_or(Verdict::All));
            }
            Self::Or(parts) => {
                return Ok(of_parts(parts)?.into_iter().max().unwrap_or(Verdict::None));
            }
            Self::Live(_, deletions) if deletions.touch(zone) => return Ok(Verdict::Some),
            Self::Live(..) => return Ok(Verdict::All),
            _ if !self.is_infallible() => return Ok(Verdict::Some),
            Self::Range(scalar, _) | Self::Member(scalar, _) | Self::List(scalar, _) => scalar,
        };
        let span = scalar.span(input, zone)?;
        let Some(words) = span.words else { return Ok(Verdict::None) };
        let record = scalar.record(input, zone)?;
        let occurs = |wanted: WordRange| {
            !wanted.intersection(words).is_empty()
                && record.is_none_or(|record| record.could_have(wanted.low, wanted.high))
        };
        let (some_pass, all_words_pass) = match self {
            Self::Range(_, range) => (occurs(*range), range.covers(words)),
            Self::Member(_, set) => {
                (set.members_in(words).map(WordRange::only).any(occurs), words.size() == 1)
            }
            Self::List(_, list) => {
                let from_low = &list[list.partition_point(|&word| word < words.low)..];
                let within = from_low.iter().copied().take_while(|&word| word <= words.high);
                (within.map(WordRange::only).any(occurs), words.size() == 1)
            }
            Self::And(_) | Self::Or(_) | Self::Live(..) => unreachable!("these have no scalar"),
        };
        Ok(match some_pass {
            false => Verdict::None,
            true if all_words_pass && !span.may_be_null => Verdict::All,
            true => Verdict::Some,
        })
    }
}
