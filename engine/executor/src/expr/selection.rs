//! Some rows of one table.

use std::ops::Range;

/// Cuts `rows` into stretches of `len`, of which the last may be shorter.
pub fn split(rows: Range<u32>, len: u32) -> impl Iterator<Item = Range<u32>> {
    rows.clone()
        .step_by(len as usize)
        .map(move |start| start..rows.end.min(start.saturating_add(len)))
}

/// Some rows of one table: stretches of consecutive rows, and then single rows.
#[derive(Clone, Default)]
pub struct Selection {
    pub stretches: Vec<Range<u32>>,
    /// The single rows, which are in none of the stretches.
    pub rows: Vec<u32>,
}

impl From<Vec<Range<u32>>> for Selection {
    fn from(stretches: Vec<Range<u32>>) -> Self {
        Self { stretches, rows: Vec::new() }
    }
}

impl From<Range<u32>> for Selection {
    fn from(stretch: Range<u32>) -> Self {
        vec![stretch].into()
    }
}

impl Selection {
    pub fn all(table_rows: u32) -> Self {
        (0..table_rows).into()
    }

    pub(crate) fn len(&self) -> u64 {
        (self.stretches.iter().map(ExactSizeIterator::len).sum::<usize>() + self.rows.len()) as u64
    }

    pub fn and(mut self, other: Self) -> Self {
        self.stretches.extend(other.stretches);
        self.rows.extend(other.rows);
        self
    }

    /// The same rows in the same order, in parts of at most `len`.
    pub fn split(&self, len: u32) -> Vec<Self> {
        let mut parts = Vec::<Self>::new();
        let mut room = 0;
        for mut stretch in self.stretches.iter().cloned() {
            while !stretch.is_empty() {
                if room == 0 {
                    parts.push(Self::default());
                    room = len;
                }
                let taken = room.min(stretch.len() as u32);
                let last = parts.len() - 1;
                parts[last].stretches.push(stretch.start..stretch.start + taken);
                stretch.start += taken;
                room -= taken;
            }
        }
        parts.extend(
            self.rows
                .chunks(len as usize)
                .map(|rows| Self { stretches: Vec::new(), rows: rows.to_vec() }),
        );
        parts
    }
}
