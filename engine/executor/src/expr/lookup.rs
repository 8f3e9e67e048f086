//! An expression of one column with few values, evaluated once for each of them.

use arrow::array::{Array, ArrayRef, Int64Array, UInt32Array};
use arrow::compute::take;
use arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::Expr;
use dbo_common::error::Result;
use dbo_kernels::mask::WordRange;
use dbo_storage::array_to_words;
use hashbrown::HashMap;

use super::compile::may_have_words;
use super::periods::{period_seconds, words_per_second};
use super::scalar::Kind;
use super::{Compiler, Scalar, Words, calls_subquery};

/// The widest range of numbers or dates that is worth a lookup table. A dictionary of any size is
/// worth one.
const MAX_NUMERIC_DOMAIN: u128 = 1 << 14;
/// A large table is worth a longer lookup table for the periods of a timestamp.
const MAX_PERIODS: u128 = 1 << 17;
const ROWS_PER_PERIOD: u128 = 256;
/// A subquery costs too much to be run for values that few rows ask for.
const MIN_ROWS_PER_SUBQUERY_VALUE: u128 = 1024;

impl Compiler<'_> {
    /// Compiles `expr` to a lookup table, if it reads one column with few possible values, or few
    /// [periods](super::periods), and fails on none of them.
    pub fn lookup(&mut self, expr: &Expr) -> Result<Option<Scalar>> {
        let names = expr.column_refs();
        let Some(&name) = names.iter().next().filter(|_| names.len() == 1) else { return Ok(None) };
        if matches!(expr, Expr::Column(_)) || expr.is_volatile() {
            return Ok(None);
        }
        let Some(column) = self.infallible(&Expr::Column(name.clone()))? else { return Ok(None) };
        let rows =
            self.inputs.list[self.inputs.used_by(expr).trailing_zeros() as usize].table.rows();
        let period = words_per_second(&column.data_type).zip(period_seconds(expr, name));
        let (source, words_per_value) = match period.map(|(second, seconds)| second * seconds) {
            Some(words) => (self.floor_divide(column.clone(), words), words),
            None => (Some(column.clone()), 1),
        };
        let is_small = |source: &Scalar| {
            let most = (u128::from(rows) / ROWS_PER_PERIOD).min(MAX_PERIODS);
            source.dictionary.is_some()
                || source.range.size() <= MAX_NUMERIC_DOMAIN
                || period.is_some() && source.range.size() <= most
        };
        let has_first_word =
            |source: &Scalar| source.range.low.checked_mul(words_per_value).is_some();
        let Some(source) = source.filter(is_small).filter(has_first_word) else { return Ok(None) };
        if calls_subquery(expr)
            && u128::from(rows) < MIN_ROWS_PER_SUBQUERY_VALUE * source.range.size()
        {
            return Ok(None);
        }

        let words = (source.range.low..=source.range.high).map(|word| Some(word * words_per_value));
        let domain = column.decode(&words.chain(source.is_nullable.then_some(None)).collect())?;
        // An error is not reported, as the value that fails may be in no row that the query
        // reaches.
        let len = domain.len();
        let Ok(values) = self.fallback(expr)?.evaluate_arrays(vec![domain], len) else {
            return Ok(None);
        };

        let data_type = values.data_type().clone();
        let words = may_have_words(&data_type).then(|| array_to_words(&values).ok()).flatten();
        let (words, dictionary) = match words {
            Some(words) => (words, None),
            None => encode(&values).map(|(codes, dictionary)| (codes, Some(dictionary)))?,
        };
        let present = words.iter().flatten().map(WordRange::only);
        let range = present.reduce(WordRange::hull).unwrap_or(WordRange::only(0));
        let kind = Kind::Lookup { source, results: Words::from_array(&words, range.low) };
        Ok(Some(Scalar {
            dictionary,
            ..self.node(kind, data_type, range, words.nulls().is_some())
        }))
    }

    /// Gives the same values as codes if `scalar` is a lookup table whose words lie far apart, such
    /// as the starts of months. Groups are then numbered with no gaps.
    pub fn with_close_words(&mut self, scalar: Scalar) -> Result<Scalar> {
        let Kind::Lookup { source, results } = &scalar.node.kind else { return Ok(scalar) };
        if scalar.range.size() <= results.values.len() as u128 {
            return Ok(scalar);
        }
        let (codes, dictionary) = encode(&scalar.decode(&results.clone().into_array())?)?;
        let range = WordRange { low: 0, high: dictionary.len() as i64 - 1 };
        let kind = Kind::Lookup { source: source.clone(), results: Words::from_array(&codes, 0) };
        let coded = self.node(kind, scalar.data_type.clone(), range, scalar.is_nullable);
        Ok(Scalar { dictionary: Some(dictionary), ..coded })
    }
}

/// A code for each of `values`, and the distinct values to which the codes refer.
fn encode(values: &ArrayRef) -> Result<(Int64Array, ArrayRef)> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(values))?;
    let (mut known, mut firsts) = (HashMap::new(), Vec::new());
    let codes = rows.iter().zip(0..).map(|(row, position)| {
        *known.entry(row).or_insert_with(|| {
            firsts.push(position);
            firsts.len() as i64 - 1
        })
    });
    let codes = Int64Array::new(codes.collect(), values.logical_nulls());
    Ok((codes, take(values, &UInt32Array::from(firsts), None)?))
}
