//! Cutting tuples that do not fit in memory into pieces that do, in the order of some keys.
//!
//! This is an external sample sort. One pass deals the tuples into ranges between the values of a
//! sample, and a range that is still too large is cut again. A value that would fill a range gets a
//! *tied* range to itself, which needs no sort however large it is.

use arrow::compute::SortOptions;
use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;
use rayon::prelude::*;

use super::buffer::Spilled;
use crate::expr::{Tuples, Values};
use crate::memory::Budget;
use crate::source::{SLICE_TUPLES, Splitters};

/// About what a tuple of a slice takes with its keys, its order and its results, if all are words.
const BYTES_PER_TUPLE: usize = 96;
/// How many copies of a long value are held: as it is read, as a sort key, and in order.
const COPIES_OF_A_VALUE: usize = 3;
/// A slice, and a piece, may take this much under any memory limit.
const MIN_SLICE_BYTES: usize = 3 << 20;
const MIN_PIECE_BYTES: usize = 256 << 10;
/// A range is cut again if it exceeds its intended size by more than this factor.
const RANGE_SLACK: usize = 2;
/// The number of pieces that are prepared at once for each thread.
const PIECES_PER_THREAD: usize = 2;
/// A thread has a spill for a stage's input, its groups, the order of one of those, and its output.
const SPILLS_PER_THREAD: usize = 4;
/// The number of sampled tuples for each range.
const OVERSAMPLING: usize = 16;
const MAX_RANGES: usize = 2048;

/// How much of a stage's input may be in memory.
#[derive(Clone)]
pub(super) struct Limits {
    /// The most tuples that are taken at once, as one slice.
    pub slice_tuples: usize,
    /// The usual number of tuples in a piece of a larger slice.
    pub piece_tuples: usize,
    /// About what one tuple takes while a stage works on it.
    pub tuple_bytes: usize,
    /// How much of each spill may stay in memory.
    pub spill_bytes: usize,
    pub budget: Budget,
}

/// The tuples whose keys lie between two splitters.
pub(super) enum Range {
    /// Tuples that fit in memory, and are not yet in order.
    Small(Tuples),
    /// More tuples than fit, whose keys are all equal.
    Tied(Spilled),
}

impl Limits {
    /// Divides the budget among the threads. `row_bytes` is the size of the long values that are
    /// read for one tuple.
    pub fn new(budget: &Budget, row_bytes: usize) -> Self {
        let threads = rayon::current_num_threads();
        let tuple_bytes = BYTES_PER_TUPLE + COPIES_OF_A_VALUE * row_bytes;
        let slice_bytes = (budget.table_bytes() / threads).max(MIN_SLICE_BYTES);
        let piece_bytes = slice_bytes / (RANGE_SLACK * PIECES_PER_THREAD * threads);
        let piece_tuples = piece_bytes.max(MIN_PIECE_BYTES) / tuple_bytes;
        Self {
            slice_tuples: (slice_bytes / tuple_bytes).max(1),
            piece_tuples: piece_tuples.clamp(1, SLICE_TUPLES as usize),
            tuple_bytes,
            spill_bytes: budget.partition_bytes() / (SPILLS_PER_THREAD * threads),
            budget: budget.clone(),
        }
    }

    /// Fails if a function keeps more `bytes` of one group than the memory limit allows.
    pub(super) fn check_held(&self, bytes: usize, function: &str) -> Result<()> {
        if bytes <= self.budget.table_bytes().max(MIN_SLICE_BYTES) {
            return Ok(());
        }
        Err(Error::OutOfMemory(format!("{function} must hold too much of one large group")))
    }

    /// Hands `visit` the ranges of `keys`, in order. Within a range, tuples stay in the order in
    /// which they came. All tuples with equal keys are in one range.
    pub(super) fn for_each_range(
        &self,
        tuples: &Spilled,
        keys: &[(Values, SortOptions)],
        interrupt: Interrupt,
        visit: &mut dyn FnMut(Range) -> Result<()>,
    ) -> Result<()> {
        if self.fits(tuples) {
            return tuples.read(usize::MAX, |tuples| visit(Range::Small(tuples)));
        } else if keys.is_empty() {
            return visit(Range::Tied(tuples.clone()));
        }
        let most = (self.slice_tuples / OVERSAMPLING).clamp(2, MAX_RANGES);
        let ranges = tuples.len().div_ceil(self.piece_tuples).min(most);
        let sample = self.sample(tuples, ranges * OVERSAMPLING)?;
        let splitters = Splitters::new(keys, &sample, ranges)?;
        let ranges = Spilled::partition(splitters.len(), self, |write| {
            map_in_order(
                |add| tuples.read(self.piece_tuples, add),
                |tuples| Ok((interrupt.check().and_then(|()| splitters.ranges(&tuples))?, tuples)),
                |(ranges, tuples)| write(&tuples, &ranges),
            )
        })?;
        let are_tied: Vec<_> = (0..ranges.len()).map(|range| splitters.is_tied(range)).collect();
        drop((sample, splitters));
        for (range, is_tied) in ranges.iter().zip(are_tied) {
            interrupt.check()?;
            self.for_each_range(range, if is_tied { &[] } else { keys }, interrupt, visit)?;
        }
        Ok(())
    }

    fn fits(&self, tuples: &Spilled) -> bool {
        tuples.len() <= RANGE_SLACK * self.piece_tuples
    }

    /// Takes about `len` of the tuples, evenly spaced.
    fn sample(&self, tuples: &Spilled, len: usize) -> Result<Tuples> {
        let step = (tuples.len() / len).max(1);
        let mut sample = Vec::new();
        let mut next = 0;
        tuples.read(self.piece_tuples, |tuples| {
            let positions: Vec<_> =
                (next..tuples.len()).step_by(step).map(|at| at as u32).collect();
            next = next + positions.len() * step - tuples.len();
            if !positions.is_empty() {
                sample.push(tuples.take(&positions).detached());
            }
            Ok(())
        })?;
        Ok(Tuples::concat(sample).expect("the first tuple is in the sample"))
    }
}

/// Does `work` on a few items at a time in parallel, and hands the results to `consume` in order.
pub(super) fn map_in_order<Item: Send, Done: Send>(
    produce: impl FnOnce(&mut dyn FnMut(Item) -> Result<()>) -> Result<()>,
    work: impl Fn(Item) -> Result<Done> + Sync,
    mut consume: impl FnMut(Done) -> Result<()>,
) -> Result<()> {
    let mut flush = |wave: &mut Vec<Item>| {
        let done = wave.par_drain(..).with_max_len(1).map(&work).collect::<Result<Vec<_>>>()?;
        done.into_iter().try_for_each(&mut consume)
    };
    let mut wave = Vec::new();
    produce(&mut |item| {
        wave.push(item);
        let is_full = wave.len() >= PIECES_PER_THREAD * rayon::current_num_threads();
        if is_full { flush(&mut wave) } else { Ok(()) }
    })?;
    flush(&mut wave)
}
