//! The one group table. It gives each distinct key a *slot*, numbered in the order in which keys
//! appear.

use hashbrown::HashTable;

const VACANT: u32 = u32::MAX;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
/// An array with an entry for each possible key replaces hashing once the table holds one in so
/// many of those keys.
const DENSE_DIVISOR: u64 = 16;
/// The array replaces hashing at once if a batch has one number for so many possible keys, as
/// filling it then costs less than hashing.
const BATCH_DENSE_DIVISOR: u64 = 4;

/// Maps keys to slots. The keys of one table are either all numbers or all byte strings.
pub struct GroupTable {
    /// For each slot, its key's number, or the hash of its key's bytes.
    keys: Vec<i64>,
    /// For each slot, the bytes of its key, if keys are bytes.
    bytes: KeyList,
    index: Index,
}

enum Index {
    /// The slots of numbers below `domain`, by linear probing in buckets that are at most half
    /// full.
    Hashed {
        buckets: Vec<u32>,
        domain: u64,
    },
    /// The slot of each possible number.
    Dense(Vec<u32>),
    Bytes(HashTable<u32>),
    /// Every key gets a new slot.
    None,
}

/// Byte strings, end to end.
#[derive(Default)]
pub struct KeyList {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl GroupTable {
    /// A table for numbers from 0 up to `domain`, of which about so many are `expected`.
    pub fn of_numbers(domain: u64, expected: usize) -> Self {
        let buckets = if expected == 0 {
            Vec::new()
        } else {
            vec![VACANT; (2 * expected).next_power_of_two()]
        };
        Self::with(Index::Hashed { buckets, domain })
    }

    pub fn of_bytes() -> Self {
        Self::with(Index::Bytes(HashTable::new()))
    }

    /// A table that only lists its keys, for a caller whose keys would seldom repeat.
    pub fn without_lookup() -> Self {
        Self::with(Index::None)
    }

    fn with(index: Index) -> Self {
        Self { keys: Vec::new(), bytes: KeyList::default(), index }
    }

    /// For each slot, its key's number, or the hash of its key's bytes.
    pub fn keys(&self) -> &[i64] {
        &self.keys
    }

    pub fn key_bytes(&self) -> &KeyList {
        &self.bytes
    }

    pub fn into_key_bytes(self) -> KeyList {
        self.bytes
    }

    pub fn memory_bytes(&self) -> usize {
        let index = match &self.index {
            Index::Hashed { buckets: slots, .. } | Index::Dense(slots) => size_of_val(&slots[..]),
            Index::Bytes(slots) => slots.allocation_size(),
            Index::None => 0,
        };
        index + size_of_val(&self.keys[..]) + self.bytes.memory_bytes()
    }

    /// Replaces each number by its slot.
    pub fn assign_numbers(&mut self, numbers: &mut [i64]) {
        self.make_room(numbers.len());
        let keys = &mut self.keys;
        match &mut self.index {
            Index::Hashed { buckets, .. } => {
                let buckets = &mut buckets[..];
                for number in numbers {
                    let bucket = find_bucket(buckets, keys, *number);
                    if buckets[bucket] == VACANT {
                        buckets[bucket] = keys.len() as u32;
                        keys.push(*number);
                    }
                    *number = buckets[bucket].into();
                }
            }
            Index::Dense(slots) => {
                // Whether a key is new cannot be predicted, so nothing branches on that.
                let mut next = keys.len() as u32;
                keys.resize(keys.len() + numbers.len(), 0);
                let (slots, new_keys) = (&mut slots[..], &mut keys[..]);
                for number in numbers {
                    let slot = next.min(slots[*number as usize]);
                    slots[*number as usize] = slot;
                    new_keys[next as usize] = *number;
                    next += u32::from(slot == next);
                    *number = slot.into();
                }
                keys.truncate(next as usize);
            }
            Index::None => {
                let first = keys.len() as i64;
                keys.extend_from_slice(numbers);
                numbers.iter_mut().zip(first..).for_each(|(number, slot)| *number = slot);
            }
            Index::Bytes(_) => unreachable!("the table was made for numbers"),
        }
    }

    /// The slot of the `key` with this `hash`. A new key gets the next slot.
    #[inline]
    pub fn assign_bytes(&mut self, hash: i64, key: &[u8]) -> u32 {
        // A caller may have partitioned its keys by the low bits, which are then the same in all.
        let spread = |hash: i64| (hash as u64).rotate_right(16);
        let next = self.keys.len() as u32;
        if let Index::Bytes(slots) = &mut self.index {
            if let Some(&slot) = slots.find(spread(hash), |&slot| self.bytes.get(slot) == key) {
                return slot;
            }
            slots.insert_unique(spread(hash), next, |&slot| spread(self.keys[slot as usize]));
        }
        self.keys.push(hash);
        self.bytes.push(key);
        next
    }

    /// Readies the index for a batch of so many numbers, all of which may be new.
    fn make_room(&mut self, batch: usize) {
        let Index::Hashed { buckets, domain } = &mut self.index else { return };
        let slots = self.keys.iter().zip(0..);
        if self.keys.len() as u64 >= *domain / DENSE_DIVISOR
            || batch as u64 >= *domain / BATCH_DENSE_DIVISOR
        {
            let mut dense = vec![VACANT; *domain as usize];
            slots.for_each(|(&key, slot)| dense[key as usize] = slot);
            self.index = Index::Dense(dense);
        } else if buckets.len() < 2 * (self.keys.len() + batch) {
            *buckets = vec![VACANT; (2 * (self.keys.len() + batch)).next_power_of_two()];
            for (&key, slot) in slots {
                let bucket = find_bucket(buckets, &[], key);
                buckets[bucket] = slot;
            }
        }
    }
}

/// The bucket that holds the slot of `key`, or else the vacant one that would.
#[inline]
fn find_bucket(buckets: &[u32], keys: &[i64], key: i64) -> usize {
    let mut bucket =
        ((key as u64).wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - buckets.len().ilog2())) as usize;
    while buckets[bucket] != VACANT && keys.get(buckets[bucket] as usize) != Some(&key) {
        bucket = (bucket + 1) & (buckets.len() - 1);
    }
    bucket
}

impl KeyList {
    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn get(&self, position: u32) -> &[u8] {
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.bytes[start..self.ends[position as usize]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len() as u32).map(|position| self.get(position))
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.ends[..])
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use rand::prelude::*;

    use super::GroupTable;

    #[test]
    fn slots_follow_first_appearance_while_the_index_grows_and_turns_dense() {
        let mut random = StdRng::seed_from_u64(1);
        for (domain, stride) in [(1, 1), (50, 1), (100_000, 1), (100_000, 1 << 40)] {
            let mut table = GroupTable::of_numbers((domain * stride) as u64, 0);
            let mut model = HashMap::new();
            for len in 0..300 {
                let keys: Vec<i64> =
                    (0..len).map(|_| random.random_range(0..domain) * stride).collect();
                let mut slots = keys.clone();
                table.assign_numbers(&mut slots);
                for (key, slot) in keys.into_iter().zip(slots) {
                    let next = model.len() as i64;
                    assert_eq!(slot, *model.entry(key).or_insert(next));
                    assert_eq!(table.keys()[slot as usize], key);
                }
            }
            assert_eq!(table.keys().len(), model.len());
        }
    }
}
