//! From DataFusion's conditions to predicates.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast};
use dbo_common::error::Result;
use dbo_kernels::arithmetic::Operation;
use dbo_kernels::key_set::KeySet;
use dbo_kernels::mask::WordRange;
use dbo_storage::float_word;

use super::scalar::Kind;
use super::{Compiler, Predicate, Scalar};

/// Up to this many ranges are tested faster one by one than a bitmap is probed.
const MAX_RANGES: usize = 4;

impl Compiler<'_> {
    pub fn predicate(&mut self, expr: &Expr) -> Result<Predicate> {
        if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr
            && let Some(comparison) = self.comparison(left, *op, right)?
        {
            return Ok(comparison);
        }
        if let Expr::IsNotNull(operand) = expr
            && let Some(scalar) = self.infallible(operand)?
        {
            return Ok(Predicate::Range(scalar, WordRange::ALL));
        }
        // A lookup table serves a whole condition on one small column at once.
        let scalar = match self.infallible(expr)? {
            Some(scalar) if scalar.dictionary.is_none() => scalar,
            _ => match self.connective(expr)? {
                Some(predicate) => return Ok(predicate),
                None => self
                    .scalar(&cast(expr.clone(), DataType::Boolean))?
                    .expect("booleans are words"),
            },
        };
        Ok(on_source(&scalar).unwrap_or(Predicate::Range(scalar, WordRange::only(1))))
    }

    /// Compiles an AND or an OR part by part. It gives `None` if a part can fail, as every part is
    /// tested on every tuple.
    fn connective(&mut self, expr: &Expr) -> Result<Option<Predicate>> {
        let Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) = expr
        else {
            return Ok(None);
        };
        let mut parts = Vec::new();
        for part in split_binary(expr, *op) {
            parts.push(self.predicate(part)?);
            if parts.last().is_some_and(|part| !part.is_infallible()) {
                return Ok(None);
            }
        }
        Ok(Some(if *op == Operator::And { Predicate::And(parts) } else { Predicate::Or(parts) }))
    }

    /// Compiles a comparison to ranges of the left side's words if the right side is a constant,
    /// and otherwise to ranges of their difference.
    fn comparison(
        &mut self,
        left: &Expr,
        operator: Operator,
        right: &Expr,
    ) -> Result<Option<Predicate>> {
        if ranges_around(operator, WordRange::only(0)).is_none() {
            return Ok(None);
        }
        let is_plain = |scalar: &Scalar| scalar.dictionary.is_none();
        let Some(a) = self.infallible(left)?.filter(is_plain) else { return Ok(None) };
        let Some(b) = self.infallible(right)?.filter(is_plain) else { return Ok(None) };
        let tested = match b.constant() {
            _ if a.data_type != b.data_type => None,
            Some(word) => Some((equal_words(word, &a.data_type), a)),
            None if !a.has_comparable_words() => None,
            None => self
                .operate(Operation::Subtract, a, b)
                .map(|difference| (WordRange::only(0), difference)),
        };
        Ok(tested
            .and_then(|(equal, scalar)| Some(any_range(&scalar, ranges_around(operator, equal)?))))
    }
}

/// All the words of the value that has this `word`. Among floats, zero has two and NaN has many.
fn equal_words(word: i64, data_type: &DataType) -> WordRange {
    match float_word(f64::INFINITY, data_type) {
        Some(_) if matches!(word, -1 | 0) => WordRange { low: -1, high: 0 },
        Some(infinity) if word > infinity => WordRange { low: infinity + 1, ..WordRange::ALL },
        _ => WordRange::only(word),
    }
}

/// The words that stand in the relation `operator` to the value whose words are `equal`.
fn ranges_around(operator: Operator, equal: WordRange) -> Option<Vec<WordRange>> {
    let up_to = |high| WordRange { high, ..WordRange::ALL };
    let from = |low| WordRange { low, ..WordRange::ALL };
    let (below, above) = (equal.low.checked_sub(1).map(up_to), equal.high.checked_add(1).map(from));
    Some(match operator {
        Operator::Eq => vec![equal],
        Operator::NotEq => below.into_iter().chain(above).collect(),
        Operator::Lt => below.into_iter().collect(),
        Operator::LtEq => vec![up_to(equal.high)],
        Operator::Gt => above.into_iter().collect(),
        Operator::GtEq => vec![from(equal.low)],
        _ => return None,
    })
}

fn any_range(scalar: &Scalar, ranges: Vec<WordRange>) -> Predicate {
    let test = |range| Predicate::Range(scalar.clone(), range);
    match ranges[..] {
        [only] => test(only),
        _ => Predicate::Or(ranges.into_iter().map(test).collect()),
    }
}

/// Turns a lookup table of booleans into a test of its source's words, unless NULL passes.
fn on_source(scalar: &Scalar) -> Option<Predicate> {
    let Kind::Lookup { source, results } = &scalar.node.kind else { return None };
    let passes = |offset: usize| {
        results.values[offset] == 1 && results.valid.as_ref().is_none_or(|valid| valid[offset] == 1)
    };
    let len = source.range.size() as usize;
    if source.is_nullable && passes(len) {
        return None;
    }
    let words: Vec<i64> = (0..len)
        .filter(|&offset| passes(offset))
        .map(|offset| source.range.low + offset as i64)
        .collect();
    let runs = words
        .chunk_by(|a, b| a + 1 == *b)
        .map(|run| WordRange { low: run[0], high: run[run.len() - 1] });
    let ranges: Vec<_> = runs.collect();
    if ranges.len() <= MAX_RANGES {
        return Some(any_range(source, ranges));
    }
    let mut set = KeySet::new(source.range);
    set.insert(&words);
    Some(Predicate::Member(source.clone(), Arc::new(set)))
}
