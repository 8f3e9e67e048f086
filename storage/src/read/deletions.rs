//! The deleted rows of a table. They keep their numbers, and stay in their files, until their
//! segment is compacted.

use super::Rows;
use crate::zone::{Zone, is_set, set};

const WORD_BITS: u32 = u64::BITS;

/// A bit for each row of a table, which is set if the row is deleted.
pub struct Deletions {
    bits: Vec<u64>,
    /// Whether each of the table's zones has a deleted row.
    is_touched: Vec<bool>,
}

impl Deletions {
    /// The deletions of a table with these `zones`, before any is added.
    pub(crate) fn none(zones: &[Zone]) -> Self {
        let rows = zones.last().map_or(0, |zone| zone.rows.end);
        Self {
            bits: vec![0; rows.div_ceil(WORD_BITS) as usize],
            is_touched: vec![false; zones.len()],
        }
    }

    /// Adds some ascending `rows`.
    pub(crate) fn extend(&mut self, rows: impl Iterator<Item = u32>, zones: &[Zone]) {
        let mut zone = 0;
        for row in rows {
            set(&mut self.bits, row.into());
            while zones[zone].rows.end <= row {
                zone += 1;
            }
            self.is_touched[zone] = true;
        }
    }

    #[inline]
    pub fn contains(&self, row: u32) -> bool {
        is_set(&self.bits, row.into())
    }

    /// Whether the zone with this number has a deleted row.
    pub fn touch(&self, zone: usize) -> bool {
        self.is_touched[zone]
    }

    /// Clears `mask` for those of `rows` that are deleted.
    pub fn keep_live(&self, rows: &Rows, mask: &mut [u8]) {
        match rows {
            Rows::List(list) => {
                for (passes, &row) in mask.iter_mut().zip(*list) {
                    *passes &= u8::from(!self.contains(row));
                }
            }
            Rows::Range(range) => {
                for word in range.start / WORD_BITS..range.end.div_ceil(WORD_BITS) {
                    let mut bits = self.bits[word as usize];
                    while bits != 0 {
                        let row = word * WORD_BITS + bits.trailing_zeros();
                        if range.contains(&row) {
                            mask[(row - range.start) as usize] = 0;
                        }
                        bits &= bits - 1;
                    }
                }
            }
        }
    }
}
