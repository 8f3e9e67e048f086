//! Running a stage on all tuples as one partition, whose ranges the source hands over in order.

use dbo_common::error::Result;
use dbo_common::handle::Interrupt;

use super::buffer::Buffered;
use super::carry::{Piece, WindowCarry};
use super::large::Large;
use super::operation::{Kind, Operation};
use super::pieces::Limits;
use crate::expr::Tuples;

/// A stage that [can stream](Operation::can_stream), part of the way through its one partition.
pub(super) struct StageStream {
    /// Only a window has anything to carry.
    carry: Option<WindowCarry>,
}

/// A range of the order, after all the work on it that does not depend on earlier ranges.
pub(super) enum Prepared {
    Piece(Piece),
    Tuples(Buffered),
}

impl StageStream {
    pub fn new(operation: &Operation) -> Result<Self> {
        let Kind::Windows(windows) = &operation.kind else { return Ok(Self { carry: None }) };
        let no_total = |_: &_| unreachable!("an aggregate of the whole partition cannot stream");
        Ok(Self { carry: Some(WindowCarry::new(windows, 0, no_total)?) })
    }

    /// Sorts a range and reads its arguments, if it fits in memory.
    pub fn prepare(operation: &Operation, range: Buffered) -> Result<Prepared> {
        Ok(match (&operation.kind, range) {
            (Kind::Windows(windows), Buffered::InMemory(tuples)) => {
                Prepared::Piece(windows.read_piece(windows.arrangement.sorted(tuples)?)?)
            }
            (_, range) => Prepared::Tuples(range),
        })
    }

    /// Takes the next range, or `None` at the end, and emits the tuples that are finished.
    pub fn push(
        &mut self,
        operation: &Operation,
        range: Option<Prepared>,
        limits: &Limits,
        interrupt: Interrupt,
        emit: &mut dyn FnMut(Tuples) -> Result<()>,
    ) -> Result<()> {
        let (Kind::Windows(windows), Some(carry)) = (&operation.kind, &mut self.carry) else {
            let Some(Prepared::Tuples(range)) = range else { return Ok(()) };
            return range.read(limits.piece_tuples, |tuples| {
                emit(operation.apply(tuples, None, interrupt)?)
            });
        };
        let mut push = |piece| {
            carry.push(windows, piece, limits, interrupt, &mut |tuples, columns| {
                emit(operation.extend(tuples, columns)?)
            })
        };
        match range {
            None => push(None),
            Some(Prepared::Piece(piece)) => push(Some(piece)),
            Some(Prepared::Tuples(Buffered::Spilled(tuples))) => {
                let read = |tuples| windows.read_piece(tuples);
                let range = Large { tuples: &tuples, limits, interrupt };
                range.map_sorted(&windows.arrangement, read, |piece| push(Some(piece)))
            }
            Some(Prepared::Tuples(Buffered::InMemory(_))) => {
                unreachable!("it has been made a piece")
            }
        }
    }
}
