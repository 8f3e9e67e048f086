//! Dictionaries for columns with few distinct byte strings.

use std::hash::BuildHasher;

use arrow::array::{Array, BinaryViewArray};
use hashbrown::{DefaultHashBuilder, HashTable};

use super::values::Strings;
use crate::manifest::MAX_DICTIONARY_ENTRIES;

/// A dictionary within these sizes is always kept. A larger one is kept only if its values repeat.
const SMALL_ENTRIES: usize = 1 << 16;
const SMALL_BYTES: usize = 4 << 20;
const MAX_BYTES: usize = 8 << 20;
const MIN_ROWS_PER_ENTRY: usize = 8;
/// A string of up to this many bytes lies wholly in its Arrow view, padded with zeros.
const INLINE_BYTES: u32 = 12;

/// Gives codes to strings in the order in which they come.
#[derive(Default)]
pub(super) struct Dictionary {
    pub entries: Strings,
    /// Short strings are found by their views, which compare in one step. Long strings are found by
    /// their codes.
    short: HashTable<(u128, u32)>,
    long: HashTable<u32>,
    hasher: DefaultHashBuilder,
    rows: usize,
}

impl Dictionary {
    pub fn is_full(&self) -> bool {
        let is_nearly_unique = self.entries.len() > self.rows / 10 * 9;
        self.entries.len() > MAX_DICTIONARY_ENTRIES
            || self.entries.bytes.len() > MAX_BYTES
            || !self.is_small() && is_nearly_unique
    }

    pub fn memory_bytes(&self) -> usize {
        self.entries.memory_bytes() + self.short.allocation_size() + self.long.allocation_size()
    }

    /// Whether the dictionary saves enough to be stored. It must have seen all rows.
    pub fn is_worth_keeping(&self) -> bool {
        self.is_small() || self.entries.len() * MIN_ROWS_PER_ENTRY <= self.rows
    }

    fn is_small(&self) -> bool {
        self.entries.len() <= SMALL_ENTRIES && self.entries.bytes.len() <= SMALL_BYTES
    }

    /// Adds the code of each string to `codes`, and 0 for a NULL.
    pub fn encode(&mut self, strings: &BinaryViewArray, codes: &mut Vec<i64>) {
        let Self { entries, short, long, hasher, rows } = self;
        *rows += strings.len();
        let code_of = |(row, &view): (usize, &u128)| {
            let next = entries.len() as u32;
            let code = if strings.is_null(row) {
                return 0;
            } else if view as u32 <= INLINE_BYTES {
                let hash = hasher.hash_one(view);
                short
                    .find(hash, |entry| entry.0 == view)
                    .copied()
                    .unwrap_or_else(|| {
                        *short
                            .insert_unique(hash, (view, next), |entry| hasher.hash_one(entry.0))
                            .get()
                    })
                    .1
            } else {
                let string = strings.value(row);
                let entry = |code: &u32| entries.get(*code as usize);
                let hash = hasher.hash_one(string);
                long.find(hash, |code| entry(code) == string).copied().unwrap_or_else(|| {
                    *long.insert_unique(hash, next, |code| hasher.hash_one(entry(code))).get()
                })
            };
            if code == next {
                entries.push(strings.value(row));
            }
            i64::from(code)
        };
        codes.extend(strings.views().iter().enumerate().map(code_of));
    }

    /// The entries, of which there is at least one so that a NULL has a code.
    pub fn into_entries(mut self) -> Strings {
        if self.entries.len() == 0 {
            self.entries.push(b"");
        }
        self.entries
    }
}
