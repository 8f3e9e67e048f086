//! Collecting the tuples that a stage is about to take, in memory as long as they fit.

use std::sync::Arc;

use dbo_common::error::Result;

use super::pieces::Limits;
use crate::expr::Tuples;
use crate::memory::Budget;
use crate::spill::Spill;

/// Collects tuples in their order, and spills them once it holds too many.
pub(super) struct Buffer<'a> {
    held: Vec<Tuples>,
    held_len: usize,
    max_held: usize,
    /// The tuples before those that are held, once there have been too many.
    spill: Option<Spill>,
    /// How much of the spill may stay in memory.
    spill_bytes: usize,
    budget: &'a Budget,
}

/// The tuples of a [`Buffer`], of which there is at least one.
pub(super) enum Buffered {
    InMemory(Tuples),
    Spilled(Spilled),
}

/// One partition of a spill, which can be read any number of times.
#[derive(Clone)]
pub(super) struct Spilled {
    spill: Arc<Spill>,
    partition: usize,
}

impl<'a> Buffer<'a> {
    /// A buffer for the input of a stage, which stays in memory if it fits in one slice.
    pub fn for_slice(limits: &'a Limits) -> Self {
        Self { spill_bytes: limits.spill_bytes, ..Self::new(limits.slice_tuples, &limits.budget) }
    }

    /// A buffer that goes to disk past `max_held` tuples.
    pub fn new(max_held: usize, budget: &'a Budget) -> Self {
        Self { held: Vec::new(), held_len: 0, max_held, spill: None, spill_bytes: 0, budget }
    }

    pub fn push(&mut self, tuples: Tuples) -> Result<()> {
        if tuples.is_empty() {
            return Ok(());
        }
        self.held_len += tuples.len();
        // A few tuples from each of many pieces would keep the values of all those pieces alive.
        let is_alike = self.held.first().is_none_or(|first| first.has_computed_columns_of(&tuples));
        self.held.push(if is_alike { tuples } else { tuples.detached() });
        if self.held_len > self.max_held { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let spill = self.spill.get_or_insert_with(|| Spill::new(1, self.budget, self.spill_bytes));
        let mut writer = spill.writer(0);
        for tuples in self.held.drain(..) {
            writer.push(&tuples, &vec![0; tuples.len()])?;
        }
        self.held_len = 0;
        writer.flush()
    }

    /// Gives all the tuples that were pushed, or `None` if there were none.
    pub fn finish(mut self) -> Result<Option<Buffered>> {
        if self.spill.is_none() {
            return Ok(Tuples::concat(self.held).map(Buffered::InMemory));
        }
        self.flush()?;
        Ok(self.spill.map(|spill| Buffered::Spilled(Spilled { spill: spill.into(), partition: 0 })))
    }
}

impl Buffered {
    /// Hands `visit` the tuples: all at once if they are in memory, and otherwise `len` at a time.
    pub fn read(&self, len: usize, mut visit: impl FnMut(Tuples) -> Result<()>) -> Result<()> {
        match self {
            Self::InMemory(tuples) => visit(tuples.clone()),
            Self::Spilled(tuples) => tuples.read(len, visit),
        }
    }
}

impl Spilled {
    /// Writes a new spill, and returns its partitions. `produce` is given a function that takes
    /// tuples and the partition of each.
    pub fn partition(
        partitions: usize,
        limits: &Limits,
        produce: impl FnOnce(&mut dyn FnMut(&Tuples, &[usize]) -> Result<()>) -> Result<()>,
    ) -> Result<Vec<Self>> {
        let spill = Arc::new(Spill::new(partitions, &limits.budget, limits.spill_bytes));
        let mut writer = spill.writer(0);
        produce(&mut |tuples, partitions| writer.push(tuples, partitions))?;
        writer.flush()?;
        Ok((0..partitions).map(|partition| Self { spill: spill.clone(), partition }).collect())
    }

    pub fn len(&self) -> usize {
        self.spill.size(self.partition) as usize
    }

    /// Hands `visit` the tuples in the order in which they were written, `len` at a time.
    pub fn read(&self, len: usize, visit: impl FnMut(Tuples) -> Result<()>) -> Result<()> {
        self.spill.read(self.partition, len, visit)
    }
}
