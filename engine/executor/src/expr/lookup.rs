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
use super::scalar::Kind;
use super::{Compiler, Scalar, Words, calls_subquery};

/// The widest range of numbers or dates that is worth a lookup table. A dictionary of any size is
/// worth one.
const MAX_NUMERIC_DOMAIN: u128 = 1 << 14;
/// A subquery costs too much to be run for values that few rows ask for.
const MIN_ROWS_PER_SUBQUERY_VALUE: u128 = 1024;

impl Compiler<'_> {
    /// Compiles `expr` to a lookup table, if it reads one column with few possible values and fails
    /// on none of them.
    pub fn lookup(&mut self, expr: &Expr) -> Result<Option<Scalar>> {
        let names = expr.column_refs();
        let Some(&name) = names.iter().next().filter(|_| names.len() == 1) else { return Ok(None) };
        if matches!(expr, Expr::Column(_)) || expr.is_volatile() {
            return Ok(None);
        }
        let source = self.infallible(&Expr::Column(name.clone()))?;
        let is_small = |source: &Scalar| {
            source.dictionary.is_some() || source.range.size() <= MAX_NUMERIC_DOMAIN
        };
        let Some(source) = source.filter(is_small) else { return Ok(None) };
        let rows =
            self.inputs.list[self.inputs.used_by(expr).trailing_zeros() as usize].table.rows();
        if calls_subquery(expr)
            && u128::from(rows) < MIN_ROWS_PER_SUBQUERY_VALUE * source.range.size()
        {
            return Ok(None);
        }

        let words = (source.range.low..=source.range.high).map(Some);
        let domain = source.decode(&words.chain(source.is_nullable.then_some(None)).collect())?;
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
