//! The values of dimensions as words that compare exactly as they do, whatever their types.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::{SortOptions, cast, nullif};
use arrow::datatypes::{DataType, Float64Type};
use dbo_common::error::Result;
use dbo_kernels::canonical::canonical;
use dbo_kernels::sort::SortKeys;
use dbo_skyline::Goal;
use dbo_storage::{array_to_words, is_word_type};

const WORST: i64 = i64::MAX;

/// A word for each dimension of each row, row after row. Less is better. A word may be a rank among
/// these rows, so the words of two calls cannot be compared.
pub(super) fn of_rows(columns: &[ArrayRef], goals: impl Iterator<Item = Goal>) -> Result<Vec<i64>> {
    let mut keys = vec![WORST; columns.len() * columns[0].len()];
    for ((values, goal), dimension) in columns.iter().zip(goals).zip(0..) {
        let own = keys.chunks_exact_mut(columns.len()).map(|point| &mut point[dimension]);
        own.zip(of_column(values, goal)?).for_each(|(key, word)| *key = word);
    }
    Ok(keys)
}

/// The values in their canonical form. NaN becomes NULL where it counts as the worst value.
pub(super) fn comparable(values: &ArrayRef, goal: Goal) -> Result<ArrayRef> {
    let mut values = canonical(values);
    if values.data_type().is_floating() && goal != Goal::Diff {
        let doubles = cast(&values, &DataType::Float64)?;
        values = nullif(
            &values,
            &BooleanArray::from_unary(doubles.as_primitive::<Float64Type>(), f64::is_nan),
        )?;
    }
    Ok(values)
}

fn of_column(values: &ArrayRef, goal: Goal) -> Result<Vec<i64>> {
    let values = comparable(values, goal)?;
    if is_word_type(values.data_type()) {
        let words = array_to_words(&values)?;
        let inversion = -i64::from(goal == Goal::Max);
        if words.null_count() == 0 {
            return Ok(words.values().iter().map(|word| word ^ inversion).collect());
        } else if words.iter().flatten().all(|word| word ^ inversion != WORST) {
            return Ok(words
                .iter()
                .map(|word| word.map_or(WORST, |word| word ^ inversion))
                .collect());
        }
    }
    let len = values.len();
    let order = SortKeys::new(&[(values, SortOptions::new(goal == Goal::Max, false))], len)?;
    let mut sorted = (0..len as u32).collect();
    let mut ranks = vec![0; len];
    order.sort_ends(&mut sorted, &mut [0, len as u32], None);
    for (equals, rank) in sorted.chunk_by(|&a, &b| order.are_equal(a, b)).zip(0..) {
        equals.iter().for_each(|&row| ranks[row as usize] = rank);
    }
    Ok(ranks)
}
