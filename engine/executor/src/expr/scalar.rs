//! Expressions whose values are words, and their evaluation.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use dbo_common::error::Result;
use dbo_kernels::arithmetic::{self, Operand, Operation};
use dbo_kernels::mask::{self, WordRange};
use dbo_kernels::vector::Vector;

use super::inputs::ColumnReader;
use super::{Fallback, Predicate, Tuples};

/// A vector of values. Even under a NULL, a word lies in the range of its scalar.
#[derive(Clone)]
pub struct Words {
    pub values: Vector,
    /// A mask of the values that are not NULL. It may be `None` if no value is NULL.
    pub valid: Option<Vec<u8>>,
}

impl Words {
    pub fn constant(word: Option<i64>, range: WordRange, len: usize) -> Self {
        Self {
            values: Vector::filled(word.unwrap_or(range.low), len),
            valid: word.is_none().then(|| vec![0; len]),
        }
    }

    pub fn from_array(words: &Int64Array, filler: i64) -> Self {
        let valid = words.nulls().map(|nulls| nulls.iter().map(u8::from).collect());
        let mut words = Self { values: Vector::from_words(words.values().iter().copied()), valid };
        words.fill_nulls(filler);
        words
    }

    /// Also makes NULL each value for which the mask `other` is 0.
    pub fn null_unless(mut self, other: Option<&[u8]>) -> Self {
        match (&mut self.valid, other) {
            (Some(valid), Some(other)) => mask::and(valid, other),
            (valid @ None, other) => *valid = other.map(<[u8]>::to_vec),
            (Some(_), None) => {}
        }
        self
    }

    pub fn fill_nulls(&mut self, filler: i64) {
        if let Some(valid) = &self.valid {
            arithmetic::replace_unless(valid, &mut self.values, filler);
        }
    }

    /// The words that are not NULL and, unless that is all of them, their positions.
    pub fn present(self) -> (Vector, Option<Vec<u32>>) {
        let Some(valid) = self.valid else { return (self.values, None) };
        let mut positions = Vec::new();
        mask::select(&valid, 0, &mut positions);
        (
            Vector::from_words(positions.iter().map(|&position| self.values[position as usize])),
            Some(positions),
        )
    }

    pub fn into_array(self) -> Int64Array {
        let nulls = self.valid.map(|valid| {
            BooleanBuffer::collect_bool(valid.len(), |position| valid[position] == 1).into()
        });
        Int64Array::new(self.values.to_vec().into(), nulls)
    }

    pub fn validity(&self) -> Vec<u8> {
        self.valid.clone().unwrap_or_else(|| vec![1; self.values.len()])
    }
}

/// A compiled expression that gives a word, or NULL, for each tuple.
#[derive(Clone)]
pub struct Scalar {
    pub data_type: DataType,
    /// The range holds every word that the scalar can give.
    pub range: WordRange,
    pub is_nullable: bool,
    /// The values to which the words refer, if they are codes.
    pub dictionary: Option<ArrayRef>,
    pub node: Arc<Node>,
}

pub struct Node {
    /// The position at which a [`Frame`] keeps the node's result.
    pub number: usize,
    pub kind: Kind,
}

pub enum Kind {
    Column(ColumnReader),
    Constant(Option<i64>),
    Arithmetic(Operation, Scalar, Scalar),
    /// A lookup table. It has a result for each word in the range of `source`, and a last one for
    /// NULL if `source` is nullable.
    Lookup {
        source: Scalar,
        results: Words,
    },
    Case {
        condition: Predicate,
        chosen: Scalar,
        otherwise: Scalar,
    },
    Fallback(Fallback),
}

impl Scalar {
    /// The same words, taken as plain integers.
    pub fn into_words(self) -> Self {
        Self { data_type: DataType::Int64, dictionary: None, ..self }
    }

    /// Whether no value makes the scalar fail, so that it may be evaluated on rows that the query
    /// rejects.
    pub fn is_infallible(&self) -> bool {
        !matches!(self.node.kind, Kind::Fallback(_))
    }

    /// Whether equal words, here and in another such scalar of the same type, mean equal values.
    pub fn has_comparable_words(&self) -> bool {
        self.dictionary.is_none() && !self.data_type.is_floating()
    }

    /// The position in its table of the column whose words these are.
    pub fn column_position(&self) -> Option<usize> {
        self.column().map(|column| column.position)
    }

    /// The column whose words these are, if it is one of this input.
    pub fn column_of(&self, input: usize) -> Option<&Arc<dbo_storage::Column>> {
        self.column().filter(|reader| reader.input == input).map(|reader| &reader.column)
    }

    pub fn column(&self) -> Option<&ColumnReader> {
        match &self.node.kind {
            Kind::Column(column) => Some(column),
            _ => None,
        }
    }

    pub fn constant(&self) -> Option<i64> {
        match self.node.kind {
            Kind::Constant(word) => word,
            _ => None,
        }
    }

    /// Computes the words for `tuples`. Use a [`Frame`] instead to share work among several
    /// scalars.
    pub fn evaluate(&self, tuples: &Tuples) -> Result<Words> {
        Frame::new(tuples).compute(self)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node, &other.node)
    }

    /// The values for which `words` stand.
    pub fn decode(&self, words: &Int64Array) -> Result<ArrayRef> {
        Ok(match &self.dictionary {
            Some(dictionary) => take(dictionary, words, None)?,
            None => dbo_storage::words_to_array(words, &self.data_type)?,
        })
    }
}

/// Evaluates scalars on one vector of tuples, each part that they share only once.
pub struct Frame<'a> {
    pub tuples: &'a Tuples,
    results: Vec<Option<Rc<Words>>>,
}

impl<'a> Frame<'a> {
    pub fn new(tuples: &'a Tuples) -> Self {
        Self { tuples, results: Vec::new() }
    }

    pub fn words(&mut self, scalar: &Scalar) -> Result<Rc<Words>> {
        let number = scalar.node.number;
        if let Some(Some(words)) = self.results.get(number) {
            return Ok(words.clone());
        }
        let words = Rc::new(self.compute(scalar)?);
        self.results.resize(self.results.len().max(number + 1), None);
        Ok(self.results[number].insert(words).clone())
    }

    /// The words of `scalar`, with each NULL replaced by `filler`.
    pub fn words_or(&mut self, scalar: &Scalar, filler: i64) -> Result<Rc<Words>> {
        let mut words = self.words(scalar)?;
        if words.valid.is_some() {
            Rc::make_mut(&mut words).fill_nulls(filler);
        }
        Ok(words)
    }

    fn compute(&mut self, scalar: &Scalar) -> Result<Words> {
        let len = self.tuples.len();
        Ok(match &scalar.node.kind {
            Kind::Column(column) => column.words(self.tuples, scalar.range)?,
            Kind::Constant(word) => Words::constant(*word, scalar.range, len),
            Kind::Arithmetic(operation, a, b) => {
                let mut vector =
                    |side: &Scalar| side.constant().is_none().then(|| self.words(side)).transpose();
                let vectors = [vector(a)?, vector(b)?];
                let operand = |side: usize, scalar: &Scalar| match &vectors[side] {
                    Some(words) => Operand::Vector(&words.values),
                    None => Operand::Constant(scalar.range.low),
                };
                let result = Words {
                    values: operation.apply(operand(0, a), operand(1, b), len),
                    valid: None,
                };
                vectors
                    .iter()
                    .flatten()
                    .fold(result, |result, side| result.null_unless(side.valid.as_deref()))
            }
            Kind::Lookup { source, results } => {
                let words = self.words_or(source, source.range.high.wrapping_add(1))?;
                let positions =
                    || words.values.iter().map(|word| word.wrapping_sub(source.range.low) as usize);
                Words {
                    values: Vector::from_words(
                        positions().map(|position| results.values[position]),
                    ),
                    valid: results
                        .valid
                        .as_ref()
                        .map(|valid| positions().map(|position| valid[position]).collect()),
                }
            }
            Kind::Case { condition, chosen, otherwise } => {
                let mask = condition.mask(self)?;
                let chosen = self.words(chosen)?;
                let mut result = Words::clone(&*self.words(otherwise)?);
                arithmetic::choose(&mask, &chosen.values, &mut result.values);
                if scalar.is_nullable {
                    let valid = result.valid.get_or_insert_with(|| vec![1; len]);
                    arithmetic::choose(&mask, &chosen.validity(), valid);
                }
                result
            }
            Kind::Fallback(fallback) => Words::from_array(
                &dbo_storage::array_to_words(&fallback.evaluate(self.tuples)?)?,
                0,
            ),
        })
    }
}
