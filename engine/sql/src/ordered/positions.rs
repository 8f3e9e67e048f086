//! The functions that pick values by their positions, and so take any type.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, Int64Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use dbo_common::error::Result;

use super::running::converted;
use super::vectors::{groups_of, spans};
use super::{Function, Starts, Value};

/// For each row, the row that lies `distance` before it, or NULL if that is outside its span.
pub fn shifted(spans: impl Iterator<Item = Range<usize>>, distance: i64) -> UInt32Array {
    let mut sources = Vec::new();
    let mut is_valid = BooleanBufferBuilder::new(0);
    for span in spans {
        let missing =
            usize::try_from(distance.unsigned_abs()).unwrap_or(usize::MAX).min(span.len());
        let (before, after) = if distance > 0 { (missing, 0) } else { (0, missing) };
        sources.extend(
            std::iter::repeat_n(0, before)
                .chain((span.start + after..span.end - before).map(|source| source as u32))
                .chain(std::iter::repeat_n(0, after)),
        );
        is_valid.append_n(before, false);
        is_valid.append_n(span.len() - missing, true);
        is_valid.append_n(after, false);
    }
    UInt32Array::new(sources.into(), Some(is_valid.finish().into()))
}

/// Applies a function to whole vectors. `count` is its constant, and `positions` the `i` of `x[i]`.
pub(super) fn apply(
    function: &Function,
    count: Option<i64>,
    values: &ArrayRef,
    starts: &Starts,
    positions: Option<&Value>,
) -> Result<Value> {
    let at = |span: &Range<usize>, position: Option<i64>| {
        let offset = usize::try_from(position?.checked_sub(1)?)
            .ok()
            .filter(|&offset| offset < span.len())?;
        Some((span.start + offset) as u32)
    };
    let one_each = |sources: UInt32Array| Ok(Value::Scalars(take(values, &sources, None)?));
    match (function, count, positions) {
        (Function::Next, ..) => Ok(Value::Vectors(
            take(values, &shifted(spans(starts), -count.unwrap_or(1)), None)?,
            starts.clone(),
        )),
        (Function::First, None, _) => {
            one_each(spans(starts).map(|span| at(&span, Some(1))).collect())
        }
        (Function::Last, None, _) => {
            one_each(spans(starts).map(|span| at(&span, Some(span.len() as i64))).collect())
        }
        (.., Some(Value::Scalars(positions))) => one_each(
            spans(starts)
                .zip(converted(positions, &DataType::Int64)?.as_primitive::<Int64Type>())
                .map(|(span, position)| at(&span, position))
                .collect(),
        ),
        (.., Some(Value::Vectors(positions, own))) => {
            let positions = converted(positions, &DataType::Int64)?;
            let spans: Vec<_> = spans(starts).collect();
            let sources = groups_of(own)
                .into_iter()
                .zip(positions.as_primitive::<Int64Type>())
                .map(|(group, position)| at(&spans[group as usize], position));
            Ok(Value::Vectors(take(values, &sources.collect::<UInt32Array>(), None)?, own.clone()))
        }
        (Function::Index, ..) => {
            let (positions, starts) = where_true(values, starts)?;
            Ok(Value::Vectors(Arc::new(Int64Array::from(positions)), starts))
        }
        _ => {
            let count = count.unwrap_or(0);
            let (sources, starts) = gathered(starts, |span| {
                let len =
                    usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX).min(span.len());
                let kept = match function {
                    Function::First => span.start..span.start + len,
                    Function::Last => span.end - len..span.end,
                    _ if count < 0 => span.start..span.end - len,
                    _ => span.start + len..span.end,
                };
                kept.map(|row| row as u32)
            });
            Ok(Value::Vectors(take(values, &UInt32Array::from(sources), None)?, starts))
        }
    }
}

/// For each vector of `conditions`, the positions from 1 at which it is true.
pub(super) fn where_true(conditions: &ArrayRef, starts: &[u32]) -> Result<(Vec<i64>, Starts)> {
    let conditions = converted(conditions, &DataType::Boolean)?;
    let is_true = |&row: &usize| conditions.is_valid(row) && conditions.as_boolean().value(row);
    Ok(gathered(starts, |span| {
        span.clone().filter(is_true).map(move |row| (row - span.start + 1) as i64)
    }))
}

/// Makes a new vector of what `pick` gives for the span of each old one.
fn gathered<T, Picked: Iterator<Item = T>>(
    starts: &[u32],
    pick: impl Fn(Range<usize>) -> Picked,
) -> (Vec<T>, Starts) {
    let mut all = Vec::new();
    let mut own = vec![0];
    for span in spans(starts) {
        all.extend(pick(span));
        own.push(all.len() as u32);
    }
    (all, own.into())
}
