//! Running a stage on a slice that does not fit in memory.
//!
//! The slice is cut into [ranges](super::pieces) of the stage's keys. Most ranges are small slices
//! of whole groups, and run as any other. A tied range is one large group, which is read piece by
//! piece, and cut into ranges of its order if a function needs that.

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use dbo_common::error::Result;
use dbo_common::handle::Interrupt;
use dbo_sql::ordered::{self, Backlog, Value};

use super::arrangement::Arrangement;
use super::buffer::Spilled;
use super::carry::{Piece, WindowCarry};
use super::operation::{Kind, Operation, interleave};
use super::pieces::{Limits, Range, map_in_order};
use super::programs::VectorCall;
use super::window::Windows;
use crate::expr::{Tuples, Values};

type Emit<'a> = &'a mut dyn FnMut(Tuples) -> Result<()>;

/// Tuples that do not fit in memory, and what may be used to work through them.
#[derive(Clone, Copy)]
pub(super) struct Large<'a> {
    pub tuples: &'a Spilled,
    pub limits: &'a Limits,
    pub interrupt: Interrupt<'a>,
}

/// The result of some work on a small range, or a tied range that is still to be worked through.
enum Step<Done> {
    Done(Done),
    Tied(Spilled),
}

impl Large<'_> {
    /// Does `work` on pieces of the tuples as they lie, and hands the results to `consume` in
    /// order.
    pub(super) fn map_pieces<Done: Send>(
        &self,
        work: impl Fn(Tuples) -> Result<Done> + Sync,
        consume: impl FnMut(Done) -> Result<()>,
    ) -> Result<()> {
        map_in_order(
            |add| self.tuples.read(self.limits.piece_tuples, add),
            |tuples| self.interrupt.check().and_then(|()| work(tuples)),
            consume,
        )
    }

    /// What `keep` leaves of each piece.
    pub(super) fn filtered(
        &self,
        keep: impl Fn(Tuples) -> Result<Tuples> + Sync,
    ) -> Result<Spilled> {
        let mut kept = Spilled::partition(1, self.limits, |write| {
            self.map_pieces(keep, |tuples| write(&tuples, &vec![0; tuples.len()]))
        })?;
        Ok(kept.remove(0))
    }

    /// Does `work` on each small range of `keys`, and hands `consume` the results and the tied
    /// ranges in order.
    fn map_ranges<Done: Send>(
        &self,
        keys: &[(Values, SortOptions)],
        work: impl Fn(Tuples) -> Result<Done> + Sync,
        consume: impl FnMut(Step<Done>) -> Result<()>,
    ) -> Result<()> {
        map_in_order(
            |add| self.limits.for_each_range(self.tuples, keys, self.interrupt, add),
            |range| match range {
                Range::Small(tuples) => work(tuples).map(Step::Done),
                Range::Tied(tuples) => Ok(Step::Tied(tuples)),
            },
            consume,
        )
    }

    /// Sorts one group, does `work` on each sorted piece, and hands the results to `consume` in
    /// order.
    pub(super) fn map_sorted<Done: Send>(
        &self,
        arrangement: &Arrangement,
        work: impl Fn(Tuples) -> Result<Done> + Sync,
        mut consume: impl FnMut(Done) -> Result<()>,
    ) -> Result<()> {
        let keys = if arrangement.is_given { &[] } else { &arrangement.keys[..] };
        self.map_ranges(
            keys,
            |tuples| work(arrangement.sorted(tuples)?),
            |step| match step {
                Step::Done(done) => consume(done),
                Step::Tied(tuples) => {
                    Large { tuples: &tuples, ..*self }.map_pieces(&work, &mut consume)
                }
            },
        )
    }

    /// Shrinks one group by applying `keep` to each piece, and repeatedly to what has been kept.
    /// For a skyline or the ends of an order, that equals applying it to the whole group.
    fn condense(
        &self,
        name: &str,
        keep: impl Fn(Tuples) -> Result<Tuples> + Sync,
    ) -> Result<Tuples> {
        let merge = |kept: Vec<Tuples>| keep(Tuples::concat(kept).expect("a group has tuples"));
        let mut kept = Vec::new();
        let mut len = 0;
        let mut next_merge = self.limits.piece_tuples;
        self.map_pieces(
            |tuples| Ok(keep(tuples)?.detached()),
            |tuples| {
                len += kept.push_mut(tuples).len();
                if len >= next_merge {
                    self.limits.check_held(len * self.limits.tuple_bytes, name)?;
                    kept = vec![merge(std::mem::take(&mut kept))?.detached()];
                    len = kept[0].len();
                    next_merge = next_merge.max(len + len / 2);
                }
                Ok(())
            },
        )?;
        merge(kept)
    }

    /// The first and last tuples of one group in its order. Returns `None` if other tuples are
    /// needed too, or if the ends do not fit in one piece.
    fn ends(&self, arrangement: &Arrangement) -> Result<Option<Tuples>> {
        let are_few = |[first, last]: [usize; 2]| {
            (1..=self.limits.piece_tuples).contains(&first.saturating_add(last))
        };
        let keep = |tuples: Tuples| {
            Ok(tuples.take(&arrangement.arrange(&tuples, &vec![0; tuples.len()], 1)?.positions))
        };
        arrangement.ends.is_some_and(are_few).then(|| self.condense("a top-N", keep)).transpose()
    }
}

impl Operation {
    /// As [`Self::apply`], but hands the result to `emit` in pieces.
    pub(super) fn apply_in_pieces(&self, slice: Large, emit: Emit) -> Result<()> {
        let apply = |tuples| self.apply(tuples, None, slice.interrupt);
        slice.map_ranges(&self.keys, apply, |step| match step {
            Step::Done(tuples) => emit(tuples),
            Step::Tied(tuples) => self.apply_to_group(Large { tuples: &tuples, ..slice }, emit),
        })
    }

    /// Runs the operation on one group that does not fit in memory.
    fn apply_to_group(&self, group: Large, emit: Emit) -> Result<()> {
        let apply = |tuples| self.apply(tuples, None, group.interrupt);
        match &self.kind {
            Kind::Unnest(_) => group.map_pieces(apply, emit),
            Kind::Annotate(aggregates) => {
                let columns = self.typed(aggregates.of_large_group(group)?)?;
                group.map_pieces(Ok, |tuples| {
                    let rows = vec![0; tuples.len()];
                    emit(
                        tuples.joined(self.output, rows).with_columns(self.output, columns.clone()),
                    )
                })
            }
            Kind::Reduce(aggregates, programs, arrangement) => {
                let mut first = None;
                group.tuples.read(group.limits.piece_tuples, |tuples| {
                    first.get_or_insert_with(|| tuples.take(&[0]));
                    Ok(())
                })?;
                let first = first.expect("a group has tuples");
                let calls: Vec<_> = programs.iter().flatten().collect();
                let of_programs = match group.ends(arrangement)? {
                    Some(ends) => {
                        VectorCall::run_all(&calls, &ends, &[0, ends.len() as u32].into())?
                    }
                    None => reduce(&calls, arrangement, group, &first)?,
                };
                let columns = interleave(programs, of_programs, aggregates.of_large_group(group)?);
                emit(self.extend(first, columns)?)
            }
            Kind::Windows(windows) if windows.is_skyline() => {
                let keep = |tuples: Tuples| {
                    Ok(windows.apply(&tuples, &vec![0; tuples.len()], 1, group.interrupt)?.0)
                };
                emit(apply(group.condense("SKYLINE OF", keep)?)?)
            }
            Kind::Windows(windows) => match group.ends(&windows.arrangement)? {
                Some(ends) => emit(apply(ends)?),
                None => slide(windows, group, &mut |tuples, columns| {
                    emit(self.extend(tuples, columns)?)
                }),
            },
        }
    }
}

/// Evaluates window functions on one large partition.
fn slide(windows: &Windows, group: Large, emit: super::carry::Emit) -> Result<()> {
    let Large { limits, interrupt, .. } = group;
    let arrangement = &windows.arrangement;
    let read = |tuples| windows.read_piece(tuples);
    let mut carry = WindowCarry::new(windows, group.tuples.len(), |aggregate| {
        Ok(aggregate.of_large_group(group)?.remove(0))
    })?;
    for pass in 1..=windows.passes() {
        group.map_sorted(arrangement, read, |piece| {
            carry.reduce(windows, pass, Some(&piece), limits)
        })?;
        carry.reduce(windows, pass, None, limits)?;
    }
    let mut push = |carry: &mut WindowCarry, piece: Option<Piece>| {
        carry.push(windows, piece, limits, interrupt, emit)
    };
    if windows.needs_last_peers() {
        // Ranges keep peers together, so they are cut even where the order is given.
        let work = |tuples| read(arrangement.sorted(tuples)?);
        group.map_ranges(&arrangement.keys, work, |step| match step {
            Step::Done(piece) => push(&mut carry, Some(piece)),
            Step::Tied(peers) => {
                let peers = Large { tuples: &peers, ..group };
                peers.map_pieces(read, |piece| carry.preview(windows, &piece))?;
                peers.map_pieces(read, |piece| push(&mut carry, Some(piece)))
            }
        })?;
    } else {
        group.map_sorted(arrangement, read, |piece| push(&mut carry, Some(piece)))?;
    }
    push(&mut carry, None)
}

/// The scalar or the list that each vector program gives for one large group.
fn reduce(
    calls: &[&VectorCall],
    arrangement: &Arrangement,
    group: Large,
    first: &Tuples,
) -> Result<Vec<ArrayRef>> {
    // A vector is collected in one more pass, once its reductions are known.
    let passes =
        |call: &&VectorCall| call.compiled.passes() + usize::from(!call.compiled.is_scalar);
    let read = |tuples: Tuples| {
        let leaves = calls.iter().map(|call| call.read(&tuples)).collect::<Result<Vec<_>>>()?;
        Ok((leaves, tuples.len()))
    };
    let states = calls
        .iter()
        .map(|call| Ok((call.compiled.start()?, Backlog::new(call.compiled.data_type.clone()))));
    let mut states = states.collect::<Result<Vec<_>>>()?;
    let (of_first, _) = read(first.clone())?;
    for pass in 1..=calls.iter().map(passes).max().unwrap_or(0) {
        let mut feed = |leaves: &[Vec<ArrayRef>], len: usize| {
            for ((call, (carry, vector)), leaves) in calls.iter().zip(&mut states).zip(leaves) {
                let piece = ordered::Piece { leaves, len, is_last: len == 0 };
                if pass <= call.compiled.passes() {
                    call.compiled.reduce(carry, pass, piece)?;
                } else if pass == passes(call) {
                    vector.push(call.compiled.resume(carry, piece)?);
                }
                group.limits.check_held(carry.bytes() + vector.bytes(), call.text())?;
            }
            Ok(())
        };
        group.map_sorted(arrangement, read, |(leaves, len)| feed(&leaves, len))?;
        let emptied = |leaves: &Vec<ArrayRef>| leaves.iter().map(|leaf| leaf.slice(0, 0)).collect();
        feed(&of_first.iter().map(emptied).collect::<Vec<_>>(), 0)?;
    }
    let results = calls.iter().zip(states).zip(&of_first);
    let results = results.map(|((call, (mut carry, mut vector)), leaves)| {
        if call.compiled.is_scalar {
            let piece = ordered::Piece { leaves, len: 1, is_last: false };
            return call.compiled.resume(&mut carry, piece);
        }
        let starts = [0, vector.len() as u32].into();
        Value::Vectors(vector.pop(usize::MAX)?, starts).into_column()
    });
    results.collect()
}
