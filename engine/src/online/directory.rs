//! Finding a group's slot from its key, within one partition of the groups.

use arrow::array::ArrayRef;
use dbo_common::error::Result;
use foldhash::fast::FixedState;
use hashbrown::{HashMap, HashTable};

use super::partial::{Entry, KeyList};
use crate::grouping::{Grouping, Keys};

pub(super) const PARTITIONS: usize = 16;
/// Keys are dealt to the partitions in blocks, so that each has an even share of a dense range.
const BLOCK_KEYS: usize = 256;
/// An array takes over from a hash table once this share of the possible keys has been met.
const DENSE_DIVISOR: usize = 16;
const VACANT: u32 = u32::MAX;

#[inline]
pub(super) fn partition_of(key: i64) -> usize {
    key as usize / BLOCK_KEYS % PARTITIONS
}

/// Where a key lies among the possible keys of its partition.
#[inline]
fn place_of(key: i64) -> usize {
    key as usize / (BLOCK_KEYS * PARTITIONS) * BLOCK_KEYS + key as usize % BLOCK_KEYS
}

pub(super) struct Directory {
    /// The number of each slot's group, or the hash of its bytes.
    keys: Vec<i64>,
    slots: Slots,
}

enum Slots {
    Sparse { slots: HashMap<i64, u32, FixedState>, places: usize },
    Dense(Vec<u32>),
    Bytes(HashTable<u32>, KeyList),
}

impl Directory {
    pub fn new(grouping: &Grouping) -> Self {
        let slots = match &grouping.keys {
            Keys::Numbered(numbering) => {
                let places =
                    (numbering.domain as usize).div_ceil(BLOCK_KEYS * PARTITIONS) * BLOCK_KEYS;
                Slots::Sparse { slots: HashMap::default(), places }
            }
            Keys::Bytes(_) => Slots::Bytes(HashTable::new(), KeyList::default()),
        };
        Self { keys: Vec::new(), slots }
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn key(&self, slot: usize) -> i64 {
        self.keys[slot]
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.keys[..])
            + match &self.slots {
                Slots::Sparse { slots, .. } => slots.allocation_size(),
                Slots::Dense(slots) => size_of_val(&slots[..]),
                Slots::Bytes(slots, known) => slots.allocation_size() + known.bytes(),
            }
    }

    /// The slot of each entry's group. New groups take the next ones.
    pub fn slots(&mut self, entries: &[Entry], entry_bytes: &KeyList) -> Vec<u32> {
        self.densify();
        let keys = &mut self.keys;
        let add = |keys: &mut Vec<i64>, key| {
            keys.push(key);
            keys.len() as u32 - 1
        };
        match &mut self.slots {
            Slots::Sparse { slots, .. } => entries
                .iter()
                .map(|entry| *slots.entry(entry.key).or_insert_with(|| add(keys, entry.key)))
                .collect(),
            Slots::Dense(slots) => {
                // Reading all first, with no branch between, lets the cache misses overlap.
                let mut found: Vec<u32> =
                    entries.iter().map(|entry| slots[place_of(entry.key)]).collect();
                for (found, entry) in
                    found.iter_mut().zip(entries).filter(|(found, _)| **found == VACANT)
                {
                    let slot = &mut slots[place_of(entry.key)];
                    if *slot == VACANT {
                        *slot = add(keys, entry.key);
                    }
                    *found = *slot;
                }
                found
            }
            Slots::Bytes(slots, known) => {
                // The bits that chose the partition are the same in all its hashes.
                let spread = |hash: i64| (hash as u64).rotate_right(16);
                let find = |entry: &Entry| {
                    let bytes = entry_bytes.get(entry.slot);
                    slots
                        .find(spread(entry.key), |&slot| known.get(slot) == bytes)
                        .copied()
                        .unwrap_or_else(|| {
                            known.push(bytes);
                            let slot = add(keys, entry.key);
                            *slots
                                .insert_unique(spread(entry.key), slot, |&slot| {
                                    spread(keys[slot as usize])
                                })
                                .get()
                        })
                };
                entries.iter().map(find).collect()
            }
        }
    }

    fn densify(&mut self) {
        if let Slots::Sparse { places, .. } = self.slots
            && self.keys.len() >= places / DENSE_DIVISOR
        {
            let mut slots = vec![VACANT; places];
            self.keys.iter().zip(0..).for_each(|(&key, slot)| slots[place_of(key)] = slot);
            self.slots = Slots::Dense(slots);
        }
    }

    /// The keys of all slots, one array for each GROUP BY expression.
    pub fn decode(&self, grouping: &Grouping) -> Result<Vec<ArrayRef>> {
        match (&grouping.keys, &self.slots) {
            (Keys::Numbered(numbering), _) => grouping.decode(numbering, &self.keys),
            (Keys::Bytes(encoding), Slots::Bytes(_, known)) => {
                encoding.decode((0..self.len() as u32).map(|slot| known.get(slot)))
            }
            (Keys::Bytes(_), _) => unreachable!("the directory was made for the grouping"),
        }
    }
}
