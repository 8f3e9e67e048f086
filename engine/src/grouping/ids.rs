//! Numbering the groups of one slice.

use dbo_common::error::Result;
use dbo_kernels::{VECTOR_LEN, sort};
use foldhash::fast::FixedState;
use hashbrown::HashMap;

use super::{Grouping, Keys};
use crate::expr::{Frame, Tuples};

/// An array with up to so many places for each tuple is quicker than a hash table.
const PLACES_PER_TUPLE: usize = 4;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
const VACANT: u32 = u32::MAX;

impl Grouping {
    /// The group of each tuple, numbered in the order in which they appear, and the first tuple of each.
    pub fn ids(&self, tuples: &Tuples) -> Result<(Vec<u32>, Vec<u32>)> {
        let numbering = match &self.keys {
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
                let (rows, mut known) =
                    (encoding.encode(tuples)?.0, HashMap::with_hasher(FixedState::default()));
                return Ok(number(rows.iter().map(|row| row.data()), |key, next| {
                    *known.entry(key).or_insert(next)
                }));
            }
        };
        let mut numbers = Vec::with_capacity(tuples.len());
        for tuples in tuples.chunks(4 * VECTOR_LEN) {
            numbers.extend_from_slice(&self.numbers(numbering, 0, &mut Frame::new(&tuples))?);
        }
        Ok(ids_of_numbers(numbers))
    }
}

fn ids_of_numbers(numbers: Vec<i64>) -> (Vec<u32>, Vec<u32>) {
    let (least, most) = numbers
        .iter()
        .fold((i64::MAX, 0), |(least, most), &number| (least.min(number), most.max(number)));
    if numbers.is_empty() || (most - least) as usize >= PLACES_PER_TUPLE * numbers.len() {
        // Linear probing, in a table that is at most half full.
        let bits = (2 * numbers.len()).max(2).next_power_of_two().ilog2();
        let (mut places, mut known) = (vec![VACANT; 1 << bits], Vec::new());
        return number(numbers.into_iter(), |key, next| {
            let mut place =
                ((key as u64).wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - bits)) as usize;
            loop {
                match known.get(places[place] as usize) {
                    Some(&other) if other == key => return places[place],
                    Some(_) => place = (place + 1) & ((1 << bits) - 1),
                    None => {
                        known.push(key);
                        places[place] = next;
                        return next;
                    }
                }
            }
        });
    }
    dense_ids(numbers.into_iter().map(|key| (key - least) as usize), (most - least) as usize + 1)
}

/// As [`Grouping::ids`], for keys that are below `count`.
pub(crate) fn dense_ids(
    keys: impl ExactSizeIterator<Item = usize>,
    count: usize,
) -> (Vec<u32>, Vec<u32>) {
    let mut known = vec![VACANT; count];
    number(keys, |key, next| {
        known[key] = next.min(known[key]);
        known[key]
    })
}

/// `find` gives the id of a key, which for a new one is the next that it is offered.
fn number<Key>(
    keys: impl ExactSizeIterator<Item = Key>,
    mut find: impl FnMut(Key, u32) -> u32,
) -> (Vec<u32>, Vec<u32>) {
    let (mut firsts, mut count) = (vec![0; keys.len()], 0);
    let ids = keys.zip(0..).map(|(key, place)| {
        let id = find(key, count);
        firsts[count as usize] = place;
        count += u32::from(id == count);
        id
    });
    let ids = ids.collect();
    firsts.truncate(count as usize);
    (ids, firsts)
}
