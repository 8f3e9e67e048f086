//! Finding a group's slot from its key, within one partition of the groups.

use arrow::array::ArrayRef;
use dbo_common::error::Result;
use dbo_kernels::group_table::{GroupTable, KeyList};

use super::partial::Entry;
use crate::grouping::{Grouping, Keys};

pub(crate) const PARTITIONS: usize = 16;
/// Keys are dealt to the partitions in blocks, so that each has an even share of a dense range.
const BLOCK_KEYS: usize = 256;

#[inline]
pub(crate) fn partition_of(key: i64) -> usize {
    key as usize / BLOCK_KEYS % PARTITIONS
}

/// The groups of one partition. Numbered keys are renumbered from zero, leaving out the other
/// partitions.
pub(crate) struct Directory {
    table: GroupTable,
    /// The number of the partition, if keys are numbers.
    numbered: Option<usize>,
}

impl Directory {
    pub fn new(grouping: &Grouping, partition: usize) -> Self {
        match &grouping.keys {
            Keys::Numbered(numbering) => {
                let domain =
                    (numbering.domain as usize).div_ceil(BLOCK_KEYS * PARTITIONS) * BLOCK_KEYS;
                Self { table: GroupTable::of_numbers(domain as u64, 0), numbered: Some(partition) }
            }
            Keys::Bytes(_) => Self { table: GroupTable::of_bytes(), numbered: None },
        }
    }

    pub fn len(&self) -> usize {
        self.table.keys().len()
    }

    /// The key in a slot: the group's number, or the hash of its bytes.
    pub fn key(&self, slot: usize) -> i64 {
        let own = self.table.keys()[slot];
        let Some(partition) = self.numbered else { return own };
        let block = own as usize / BLOCK_KEYS * PARTITIONS + partition;
        (block * BLOCK_KEYS + own as usize % BLOCK_KEYS) as i64
    }

    pub fn bytes(&self) -> usize {
        self.table.memory_bytes()
    }

    /// The slot of each entry's group. A new group takes the next free slot.
    pub fn slots(&mut self, entries: &[Entry], entry_bytes: &KeyList) -> Vec<u32> {
        if self.numbered.is_none() {
            let slot =
                |entry: &Entry| self.table.assign_bytes(entry.key, entry_bytes.get(entry.slot));
            return entries.iter().map(slot).collect();
        }
        let renumbered =
            |key: usize| key / (BLOCK_KEYS * PARTITIONS) * BLOCK_KEYS + key % BLOCK_KEYS;
        let mut numbers: Vec<i64> =
            entries.iter().map(|entry| renumbered(entry.key as usize) as i64).collect();
        self.table.assign_numbers(&mut numbers);
        numbers.iter().map(|&slot| slot as u32).collect()
    }

    /// The keys of all slots, one array for each GROUP BY expression.
    pub fn decode(&self, grouping: &Grouping) -> Result<Vec<ArrayRef>> {
        match &grouping.keys {
            Keys::Numbered(numbering) => grouping
                .decode(numbering, &(0..self.len()).map(|slot| self.key(slot)).collect::<Vec<_>>()),
            Keys::Bytes(encoding) => encoding.decode(self.table.key_bytes().iter()),
        }
    }
}
