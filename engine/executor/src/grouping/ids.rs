//! Numbering the groups of one slice.

use dbo_common::error::Result;
use dbo_kernels::group_table::GroupTable;
use dbo_kernels::{VECTOR_LEN, sort};

use super::{Grouping, Keys, hash_of};
use crate::expr::{Frame, Tuples};

impl Grouping {
    /// Numbers the groups in the order in which they appear. It gives the group of each tuple, and
    /// the position of the first tuple of each group.
    pub fn ids(&self, tuples: &Tuples) -> Result<(Vec<u32>, Vec<u32>)> {
        let numbering =
            match &self.keys {
                Keys::Numbered(numbering) => numbering,
                // The values of a slice often lie closer together than their types say.
                Keys::Bytes(_)
                    if let Some(scalars) = &self.scalars
                        && let Some(numbers) = sort::numbers(
                            &scalars
                                .iter()
                                .map(|scalar| Ok(scalar.evaluate(tuples)?.into_array()))
                                .collect::<Result<Vec<_>>>()?,
                            tuples.len(),
                        ) =>
                {
                    return Ok(ids_of_numbers(numbers));
                }
                Keys::Bytes(encoding) => {
                    let mut table = GroupTable::of_bytes();
                    let mut slots = Vec::with_capacity(tuples.len());
                    for tuples in tuples.chunks(encoding.max_tuples()) {
                        let (rows, _) = encoding.encode(&tuples)?;
                        slots.extend(rows.iter().map(|row| {
                            i64::from(table.assign_bytes(hash_of(row.data()), row.data()))
                        }));
                    }
                    return Ok(with_first_tuples(&slots, table.keys().len()));
                }
            };
        let mut numbers = Vec::with_capacity(tuples.len());
        for tuples in tuples.chunks(4 * VECTOR_LEN) {
            numbers.extend_from_slice(&self.numbers(numbering, 0, &mut Frame::new(&tuples))?);
        }
        Ok(ids_of_numbers(numbers))
    }
}

/// As [`Grouping::ids`], for tuples whose groups have these `numbers`, of which none is negative.
pub fn ids_of_numbers(mut numbers: Vec<i64>) -> (Vec<u32>, Vec<u32>) {
    let (least, most) = numbers
        .iter()
        .fold((i64::MAX, 0), |(least, most), &number| (least.min(number), most.max(number)));
    numbers.iter_mut().for_each(|number| *number -= least);
    let mut table = GroupTable::of_numbers(most.abs_diff(least.min(most)) + 1, 0);
    table.assign_numbers(&mut numbers);
    with_first_tuples(&numbers, table.keys().len())
}

fn with_first_tuples(slots: &[i64], groups: usize) -> (Vec<u32>, Vec<u32>) {
    let mut firsts = vec![0; groups];
    slots.iter().enumerate().rev().for_each(|(tuple, &slot)| firsts[slot as usize] = tuple as u32);
    (slots.iter().map(|&slot| slot as u32).collect(), firsts)
}
