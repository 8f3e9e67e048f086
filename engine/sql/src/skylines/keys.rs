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

/// Those of one row follow one another. Less is better.
pub(super) fn of_rows(columns: &[ArrayRef], goals: impl Iterator<Item = Goal>) -> Result<Vec<i64>> {
    let mut keys = vec![WORST; columns.len() * columns[0].len()];
    for ((values, goal), dimension) in columns.iter().zip(goals).zip(0..) {
        let own = keys.chunks_exact_mut(columns.len()).map(|point| &mut point[dimension]);
        own.zip(of_column(values, goal)?).for_each(|(key, word)| *key = word);
    }
    Ok(keys)
}

fn of_column(values: &ArrayRef, goal: Goal) -> Result<Vec<i64>> {
    let mut values = canonical(values);
    if values.data_type().is_floating() && goal != Goal::Diff {
        let doubles = cast(&values, &DataType::Float64)?;
        values = nullif(
            &values,
            &BooleanArray::from_unary(doubles.as_primitive::<Float64Type>(), f64::is_nan),
        )?;
    }
    if is_word_type(values.data_type()) {
        let (words, inversion) = (array_to_words(&values)?, -i64::from(goal == Goal::Max));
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
    let (mut places, mut ranks) = ((0..len as u32).collect(), vec![0; len]);
    order.sort_ends(&mut places, &mut [0, len as u32], None);
    for (equals, rank) in places.chunk_by(|&a, &b| order.are_equal(a, b)).zip(0..) {
        equals.iter().for_each(|&place| ranks[place as usize] = rank);
    }
    Ok(ranks)
}
