//! From DataFusion's conditions to predicates.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast};
use dbo_common::error::Result;
use dbo_kernels::arithmetic::Operation;
use dbo_kernels::key_set::KeySet;
use dbo_kernels::mask::WordRange;
use dbo_storage::{array_to_words, float_word};

use super::scalar::Kind;
use super::{Compiler, Predicate, Scalar};

/// Up to this many ranges are tested faster one by one than a bitmap is probed.
const MAX_RANGES: usize = 4;
/// Constants that lie further apart than this are searched, as a bitmap of them would be large.
const MAX_BITMAP_WORDS: u128 = 1 << 24;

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
        if let Expr::InList(InList { expr: tested, list, negated: false }) = expr
            && let Some(predicate) = self.in_list(tested, list)?
        {
            return Ok(predicate);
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

    /// Compiles `tested IN (list)`, if `tested` has words and the list has only constants.
    fn in_list(&mut self, tested: &Expr, list: &[Expr]) -> Result<Option<Predicate>> {
        let Some(tested) = self.infallible(tested)?.filter(Scalar::has_comparable_words) else {
            return Ok(None);
        };
        let constant = |item: &Expr| {
            item.as_literal().filter(|value| value.data_type() == tested.data_type).cloned()
        };
        let constants = list.iter().map(constant).collect::<Option<Vec<_>>>();
        let array = constants.and_then(|constants| ScalarValue::iter_to_array(constants).ok());
        let Some(words) = array.and_then(|array| array_to_words(&array).ok()) else {
            return Ok(None);
        };
        let is_possible = |word: &i64| tested.range.covers(WordRange::only(*word));
        let mut words: Vec<i64> = words.iter().flatten().filter(is_possible).collect();
        words.sort_unstable();
        words.dedup();
        Ok(Some(any_word(&tested, words)))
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
    // A range of quotients is a range of their dividends, which can be tested on lanes.
    let test = |range: WordRange| match &scalar.node.kind {
        Kind::Arithmetic(Operation::FloorDivide, dividend, divisor) => {
            let multiple = |quotient: i128| quotient * i128::from(divisor.range.low);
            let (low, high) =
                (multiple(range.low.into()), multiple(i128::from(range.high) + 1) - 1);
            let within = WordRange::checked(low.max(i64::MIN.into()), high.min(i64::MAX.into()));
            within.map_or(Predicate::Or(Vec::new()), |range| {
                Predicate::Range(dividend.clone(), range)
            })
        }
        _ => Predicate::Range(scalar.clone(), range),
    };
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
    Some(any_word(source, words))
}

/// Tests for any of these ascending `words`, which are within the range of the `scalar`.
fn any_word(scalar: &Scalar, words: Vec<i64>) -> Predicate {
    let runs = words
        .chunk_by(|a, b| a + 1 == *b)
        .map(|run| WordRange { low: run[0], high: run[run.len() - 1] });
    let ranges: Vec<_> = runs.collect();
    if ranges.len() <= MAX_RANGES {
        return any_range(scalar, ranges);
    }
    let hull = WordRange { low: words[0], high: words[words.len() - 1] };
    if hull.size() > MAX_BITMAP_WORDS {
        return Predicate::List(scalar.clone(), words.into());
    }
    let mut set = KeySet::new(hull);
    set.insert(&words);
    Predicate::Member(scalar.clone(), Arc::new(set))
}
