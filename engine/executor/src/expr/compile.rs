//! From DataFusion's expressions to scalars.
//!
//! An expression is tried as arithmetic on words, then as a lookup table over one small column,
//! and last as a fallback. Only a fallback can fail at run time, so the other two are never built
//! on one.

use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::expr::Case;
use datafusion::logical_expr::{Expr, Operator};
use dbo_common::error::Result;
use dbo_kernels::arithmetic::Operation;
use dbo_kernels::mask::WordRange;
use dbo_sql::dialect::arithmetic_parts;
use dbo_sql::exprs::type_of;
use dbo_storage::{array_to_words, float_word, is_word_type};
use hashbrown::HashMap;

use super::periods::{DAY, words_per_second};
use super::scalar::{Kind, Node};
use super::{Fallback, Inputs, Scalar};

/// Every branch of a CASE on words is computed for every tuple, so a long one is left to
/// DataFusion.
const MAX_CASE_BRANCHES: usize = 16;

/// Compiles the expressions of one set of [`Inputs`], and shares the parts that they have in
/// common.
pub struct Compiler<'a> {
    pub inputs: &'a Inputs,
    pub properties: &'a ExecutionProps,
    /// Equal expressions get one node, which is then computed once.
    infallible: HashMap<Expr, Option<Scalar>>,
    nodes: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(inputs: &'a Inputs, properties: &'a ExecutionProps) -> Self {
        Self { inputs, properties, infallible: HashMap::new(), nodes: 0 }
    }

    pub fn fallback(&self, expr: &Expr) -> Result<Fallback> {
        Fallback::new(expr, self.inputs, self.properties)
    }

    pub fn data_type(&self, expr: &Expr) -> Result<DataType> {
        match expr {
            Expr::Column(name) => Ok(self.inputs.field(name)?.data_type().clone()),
            _ => type_of(expr, &self.inputs.schema),
        }
    }

    /// Compiles `expr` to words, with a fallback if need be. It gives `None` for a type that has no
    /// words, such as free text.
    pub fn scalar(&mut self, expr: &Expr) -> Result<Option<Scalar>> {
        if let Some(scalar) = self.infallible(expr)? {
            return Ok(Some(scalar));
        }
        let data_type = self.data_type(expr)?;
        if !is_word_type(&data_type) {
            return Ok(None);
        }
        let kind = Kind::Fallback(self.fallback(expr)?);
        let range = type_range(&data_type);
        Ok(Some(self.node(kind, data_type, range, true)))
    }

    /// Compiles `expr` to a scalar that cannot fail, or gives `None` if it would need a fallback.
    pub fn infallible(&mut self, expr: &Expr) -> Result<Option<Scalar>> {
        if let Some(known) = self.infallible.get(expr) {
            return Ok(known.clone());
        }
        let scalar = match self.on_words(expr)? {
            Some(scalar) => Some(scalar),
            None => self.lookup(expr)?,
        };
        self.infallible.insert(expr.clone(), scalar.clone());
        Ok(scalar)
    }

    /// Makes a scalar with a new node number, under which a [`Frame`](super::Frame) keeps its
    /// result.
    pub fn node(
        &mut self,
        kind: Kind,
        data_type: DataType,
        range: WordRange,
        is_nullable: bool,
    ) -> Scalar {
        self.nodes += 1;
        let node = Arc::new(Node { number: self.nodes - 1, kind });
        Scalar { data_type, range, is_nullable, dictionary: None, node }
    }

    /// Compiles a column, a literal, exact arithmetic, a cast or a CASE directly on words.
    fn on_words(&mut self, expr: &Expr) -> Result<Option<Scalar>> {
        if let Some((left, operator, right)) = arithmetic_parts(expr) {
            let result = self.data_type(expr)?;
            let Some(scale) = decimal_scale(&result) else { return Ok(None) };
            let Some(a) = self.infallible(left)? else { return Ok(None) };
            let Some(b) = self.infallible(right)? else { return Ok(None) };
            return Ok(self
                .arithmetic(a, operator, b, scale)
                .and_then(|words| typed(words, &result)));
        }
        Ok(match expr {
            Expr::Column(name) => {
                let reader = self.inputs.reader(name)?;
                let column = reader.column.clone();
                let is_nullable = reader.is_nullable();
                // Data of format 1 may have NaNs whose words lie below all numbers.
                let is_in_order = |range: &WordRange| range.low >= least_word(column.data_type());
                reader.word_range().filter(is_in_order).map(|range| Scalar {
                    dictionary: column.dictionary().cloned(),
                    ..self.node(
                        Kind::Column(reader),
                        column.data_type().clone(),
                        range,
                        is_nullable,
                    )
                })
            }
            Expr::Literal(value, _) => self.literal(value)?,
            Expr::Cast(cast) => self
                .infallible(&cast.expr)?
                .and_then(|inner| self.convert(inner, cast.field.data_type())),
            Expr::Case(case) => self.case(case, &self.data_type(expr)?)?,
            _ => None,
        })
    }

    fn literal(&mut self, value: &ScalarValue) -> Result<Option<Scalar>> {
        let data_type = value.data_type();
        if !may_have_words(&data_type) {
            return Ok(None);
        }
        let words = array_to_words(&value.to_array()?).ok();
        Ok(words.map(|words| self.constant(words.is_valid(0).then(|| words.value(0)), data_type)))
    }

    fn constant(&mut self, word: Option<i64>, data_type: DataType) -> Scalar {
        self.node(
            Kind::Constant(word),
            data_type,
            WordRange::only(word.unwrap_or(0)),
            word.is_none(),
        )
    }

    /// Applies an operation to the words, whatever they stand for, unless it could overflow.
    pub fn operate(&mut self, operation: Operation, a: Scalar, b: Scalar) -> Option<Scalar> {
        let (operation, range) = operation.prove(a.range, b.range)?;
        if a.constant().is_some() && b.constant().is_some() {
            return Some(self.constant(Some(range.low), DataType::Int64));
        }
        let is_nullable = a.is_nullable || b.is_nullable;
        Some(self.node(Kind::Arithmetic(operation, a, b), DataType::Int64, range, is_nullable))
    }

    /// Divides the words by a positive `divisor`, and rounds down.
    pub(super) fn floor_divide(&mut self, words: Scalar, divisor: i64) -> Option<Scalar> {
        let divisor = self.constant(Some(divisor), DataType::Int64);
        self.operate(Operation::FloorDivide, words, divisor)
    }

    fn arithmetic(
        &mut self,
        a: Scalar,
        operator: Operator,
        b: Scalar,
        scale: i8,
    ) -> Option<Scalar> {
        match operator {
            Operator::Multiply if exact_scale(&a)? + exact_scale(&b)? == scale => {
                self.operate(Operation::Multiply, a, b)
            }
            Operator::Plus | Operator::Minus => {
                let (a, b) = (self.rescale(a, scale)?, self.rescale(b, scale)?);
                self.operate(
                    if operator == Operator::Plus { Operation::Add } else { Operation::Subtract },
                    a,
                    b,
                )
            }
            _ => None,
        }
    }

    fn convert(&mut self, scalar: Scalar, target: &DataType) -> Option<Scalar> {
        if let (Some(second), DataType::Date32) = (words_per_second(&scalar.data_type), target) {
            return typed(self.floor_divide(scalar, second * DAY)?, target);
        }
        typed(self.rescale(scalar, decimal_scale(target)?)?, target)
    }

    /// Gives the words `scale` digits after the point, unless that would drop digits or could
    /// overflow.
    fn rescale(&mut self, scalar: Scalar, scale: i8) -> Option<Scalar> {
        match u32::try_from(scale - exact_scale(&scalar)?).ok()? {
            0 => Some(scalar),
            digits => {
                let factor = self.constant(Some(10i64.checked_pow(digits)?), DataType::Int64);
                self.operate(Operation::Multiply, scalar, factor)
            }
        }
    }

    fn case(&mut self, case: &Case, data_type: &DataType) -> Result<Option<Scalar>> {
        if case.expr.is_some()
            || case.when_then_expr.len() > MAX_CASE_BRANCHES
            || !may_have_words(data_type)
        {
            return Ok(None);
        }
        let is_plain =
            |scalar: &Scalar| scalar.dictionary.is_none() && scalar.data_type == *data_type;
        let last = match &case.else_expr {
            Some(otherwise) => self.infallible(otherwise)?.filter(is_plain),
            None => Some(self.constant(None, data_type.clone())),
        };
        let Some(mut otherwise) = last else { return Ok(None) };
        for (when, then) in case.when_then_expr.iter().rev() {
            let condition = self.predicate(when)?;
            let chosen = self
                .infallible(then)?
                .filter(|chosen| is_plain(chosen) && condition.is_infallible());
            let Some(chosen) = chosen else { return Ok(None) };
            let range = chosen.range.hull(otherwise.range);
            let is_nullable = chosen.is_nullable || otherwise.is_nullable;
            otherwise = self.node(
                Kind::Case { condition, chosen, otherwise },
                data_type.clone(),
                range,
                is_nullable,
            );
        }
        Ok(Some(otherwise))
    }
}

/// Whether values of this type have words, at least while they are small.
pub fn may_have_words(data_type: &DataType) -> bool {
    is_word_type(data_type) || matches!(data_type, DataType::Decimal128(..))
}

/// The least word that a value of this type should have. For floats it is the word of minus
/// infinity.
fn least_word(data_type: &DataType) -> i64 {
    float_word(f64::NEG_INFINITY, data_type).unwrap_or(i64::MIN)
}

/// The digits after the point, for the types whose words are their digits.
pub fn decimal_scale(data_type: &DataType) -> Option<i8> {
    match data_type {
        DataType::Decimal128(_, scale) => Some(*scale),
        DataType::UInt64 => None,
        other => other.is_integer().then_some(0),
    }
}

fn exact_scale(scalar: &Scalar) -> Option<i8> {
    decimal_scale(&scalar.data_type).filter(|_| scalar.dictionary.is_none())
}

/// The same words as values of `data_type`, if they all fit it.
fn typed(scalar: Scalar, data_type: &DataType) -> Option<Scalar> {
    type_range(data_type)
        .covers(scalar.range)
        .then(|| Scalar { data_type: data_type.clone(), ..scalar })
}

/// A range that holds the word of every value of this type.
pub fn type_range(data_type: &DataType) -> WordRange {
    let (low, high) = match data_type {
        DataType::Boolean => (0, 1),
        DataType::Int8 => (i8::MIN.into(), i8::MAX.into()),
        DataType::Int16 => (i16::MIN.into(), i16::MAX.into()),
        DataType::Int32 | DataType::Date32 => (i32::MIN.into(), i32::MAX.into()),
        DataType::UInt8 => (0, u8::MAX.into()),
        DataType::UInt16 => (0, u16::MAX.into()),
        DataType::UInt32 => (0, u32::MAX.into()),
        DataType::Decimal128(digits, _) if is_word_type(data_type) => {
            let limit = 10i64.pow((*digits).into()) - 1;
            (-limit, limit)
        }
        _ => return WordRange::ALL,
    };
    WordRange { low, high }
}
