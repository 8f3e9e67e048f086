//! Sorted dictionaries for columns with few distinct byte strings.

use arrow::array::{Array, Int64Array, LargeBinaryArray};
use hashbrown::{HashMap, HashSet};

const MAX_ENTRIES: usize = 1 << 16;
const MAX_BYTES: usize = 4 << 20;

/// The distinct `values` in order, unless they are too many. There is always at least one entry,
/// so that a NULL has a code.
pub(crate) fn sorted_dictionary<'a>(
    values: impl Iterator<Item = &'a [u8]>,
) -> Option<LargeBinaryArray> {
    let mut distinct = HashSet::new();
    let mut bytes = 0;
    for value in values {
        if distinct.insert(value) {
            bytes += value.len();
            if distinct.len() > MAX_ENTRIES || bytes > MAX_BYTES {
                return None;
            }
        }
    }
    let mut entries: Vec<&[u8]> = distinct.into_iter().collect();
    entries.sort_unstable();
    entries.resize(entries.len().max(1), b"");
    Some(LargeBinaryArray::from_vec(entries))
}

/// The position of each of `values` in their dictionary.
pub(super) fn encode(values: &LargeBinaryArray, dictionary: &LargeBinaryArray) -> Int64Array {
    let codes: HashMap<&[u8], i64> = dictionary.iter().flatten().zip(0..).collect();
    let encoded = values.iter().map(|value| value.map_or(0, |value| codes[value]));
    Int64Array::new(encoded.collect(), values.nulls().cloned())
}
