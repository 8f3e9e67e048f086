//! Access paths: finding the few rows that a condition could pass, without a scan.

use std::sync::Arc;

use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use dbo_common::error::Result;
use dbo_kernels::mask::WordRange;
use dbo_storage::{Table, text_key};

use super::{Inputs, Predicate};

/// Listing and sorting more rows than this would hold up the first estimate.
const MAX_LISTED_ROWS: usize = 1 << 16;
/// A row that is fetched costs about as much as this many that are scanned.
const SCANNED_ROWS_PER_FETCH: usize = 64;
/// The two searches for the ends of a range cost about as much as fetching this many rows.
const FETCHES_PER_RANGE: usize = 256;

/// The rows that one condition could pass. A scan reads no others.
#[derive(Clone)]
pub struct AccessPath {
    /// The position in its table of the column by which the rows were found.
    pub column: usize,
    /// Whether an index found them. Otherwise the column is sorted in load order.
    pub is_by_index: bool,
    /// The rows, ascending.
    pub rows: Arc<[u32]>,
}

impl AccessPath {
    /// The most rows that are worth fetching in place of a scan of `scanned_rows`.
    pub(super) fn max_rows(scanned_rows: u64) -> usize {
        MAX_LISTED_ROWS.min(scanned_rows as usize / SCANNED_ROWS_PER_FETCH)
    }

    fn new(column: usize, is_by_index: bool, mut rows: Vec<u32>) -> Self {
        rows.sort_unstable();
        rows.dedup();
        Self { column, is_by_index, rows: rows.into() }
    }

    /// The path for a `predicate` that confines the words of one column of `table` to ranges with at
    /// most `max_rows` rows.
    pub(super) fn by_words(
        predicate: &Predicate,
        table: &Table,
        uses_indexes: bool,
        max_rows: usize,
    ) -> Result<Option<Self>> {
        let Some((column, ranges)) = column_ranges(predicate, max_rows) else { return Ok(None) };
        let index = table.index(column)?.filter(|_| uses_indexes);
        if let Some(index) = index.filter(|_| ranges.iter().all(|range| range.size() == 1)) {
            let keys: Vec<i64> = ranges.iter().map(|range| range.low).collect();
            return Ok(
                rows_of_keys(index, &keys, max_rows)?.map(|rows| Self::new(column, true, rows))
            );
        }
        let loaded = table.load_order(column)?;
        let is_by_index = loaded.is_none();
        let order = if is_by_index && uses_indexes { table.index_order(column)? } else { loaded };
        let Some(order) = order.filter(|_| (ranges.len() - 1) * FETCHES_PER_RANGE <= max_rows)
        else {
            return Ok(None);
        };
        let ends = || ranges.iter().map(|range| (Some(range.low), range.high.checked_add(1)));
        let counts = ends().map(|(low, high)| order.count_between(low, high));
        if counts.sum::<Result<usize, _>>()? > max_rows {
            return Ok(None);
        }
        let rows = ends().map(|(low, high)| order.rows_between(low, high));
        Ok(Some(Self::new(column, is_by_index, rows.collect::<Result<Vec<_>, _>>()?.concat())))
    }

    /// The path for a `condition` that compares an indexed column of text with constants.
    pub(super) fn by_text(
        condition: &Expr,
        inputs: &Inputs,
        table: &Table,
        max_rows: usize,
    ) -> Result<Option<Self>> {
        let Some((column, texts)) = column_texts(condition, inputs) else { return Ok(None) };
        let Some(index) = table.text_index(column)? else { return Ok(None) };
        let keys: Vec<i64> = texts.into_iter().map(text_key).collect();
        Ok(rows_of_keys(index, &keys, max_rows)?.map(|rows| Self::new(column, true, rows)))
    }
}

fn rows_of_keys(
    index: &dbo_storage::Index,
    keys: &[i64],
    max_rows: usize,
) -> Result<Option<Vec<u32>>> {
    if index.counts(keys)?.into_iter().map(|count| count as usize).sum::<usize>() > max_rows {
        return Ok(None);
    }
    let mut rows = Vec::new();
    index.probe(keys, |matches| {
        rows.extend(matches.rows);
        Result::<()>::Ok(())
    })?;
    Ok(Some(rows))
}

/// The position of a column, and from one to `max_ranges` ranges of its words that hold all those
/// which pass `predicate`.
fn column_ranges(predicate: &Predicate, max_ranges: usize) -> Option<(usize, Vec<WordRange>)> {
    let (column, ranges): (_, Vec<_>) = match predicate {
        Predicate::Range(scalar, range) => (scalar.column_position()?, vec![*range]),
        Predicate::List(scalar, words) => {
            (scalar.column_position()?, words.iter().copied().map(WordRange::only).collect())
        }
        Predicate::Member(scalar, set) => {
            let column = scalar.column_position()?;
            (
                column,
                set.members_in(WordRange::ALL).take(max_ranges + 1).map(WordRange::only).collect(),
            )
        }
        Predicate::Or(parts) => {
            let parts: Vec<_> =
                parts.iter().map(|part| column_ranges(part, max_ranges)).collect::<Option<_>>()?;
            let column = parts.first()?.0;
            parts.iter().all(|(own, _)| *own == column).then_some(())?;
            (column, parts.into_iter().flat_map(|(_, ranges)| ranges).collect())
        }
        Predicate::And(_) | Predicate::Live(..) => return None,
    };
    (1..=max_ranges).contains(&ranges.len()).then_some((column, ranges))
}

/// The position of a column, and the constants of which `condition` says that it equals one.
fn column_texts<'a>(condition: &'a Expr, inputs: &Inputs) -> Option<(usize, Vec<&'a str>)> {
    let mut column = None;
    let mut texts = Vec::new();
    for branch in split_binary(condition, Operator::Or) {
        let (tested, constants) = match branch {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                (left, std::slice::from_ref(&**right))
            }
            Expr::InList(InList { expr, list, negated: false }) => (expr, &list[..]),
            _ => return None,
        };
        let position = inputs.position_of(tested)?;
        if *column.get_or_insert(position) != position {
            return None;
        }
        for constant in constants {
            texts.extend(constant.as_literal()?.try_as_str()?);
        }
    }
    Some((column?, texts))
}
