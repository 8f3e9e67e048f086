//! Window functions on one partition that comes piece by piece, in order.
//!
//! Each function carries its state from one piece to the next. One that looks ahead gives its
//! values late, and a piece waits until all functions have given the values for its tuples.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Float64Array, UInt32Array, UInt64Array, new_empty_array, new_null_array,
};
use arrow::compute::{cast, take};
use dbo_common::error::{Error, Result};
use dbo_common::handle::Interrupt;
use dbo_kernels::compact::compact;
use dbo_sql::ordered::{self, Backlog, Shift};
use dbo_sql::skylines::Replay;

use super::frames::{Frames, Method};
use super::pieces::Limits;
use super::window::{Function, Ranks, Windows};
use crate::expr::Tuples;

/// Takes some tuples in order, and the value of each function for them.
pub(super) type Emit<'a> = &'a mut dyn FnMut(Tuples, Vec<ArrayRef>) -> Result<()>;

/// Consecutive tuples of a partition, with all that can be read for them in parallel.
pub(super) struct Piece {
    pub(super) tuples: Tuples,
    /// The arguments of each function.
    pub(super) arguments: Vec<Vec<ArrayRef>>,
    /// Whether each tuple but the first is a *peer* of the one before: whether they tie in the
    /// order. It is empty if no function needs that.
    pub(super) ties: Vec<bool>,
}

/// The state that the functions of one window carry from piece to piece of a partition.
pub(super) struct WindowCarry {
    states: Vec<State>,
    /// The pieces whose tuples still lack the value of some function.
    waiting: VecDeque<Tuples>,
    /// For each function, the values that it has given for the waiting tuples.
    results: Vec<Backlog>,
    /// The last tuple so far, and the arguments of a piece of no tuples.
    last: Option<(Tuples, Vec<Vec<ArrayRef>>)>,
    ranks: Ranks,
    /// The number of tuples in the partition. It is known if any function needs it.
    len: u64,
    /// Where the peers that were previewed last end, counted from the start of the partition.
    previewed: u64,
}

enum State {
    Stateless,
    /// A value that is known for all the tuples of the partition.
    Constant(ArrayRef),
    Shift(Shift),
    Vector(ordered::Carry),
    /// The state of a DataFusion function, and its value at the last tuple that was previewed or
    /// reduced.
    Frames(Box<Frames>, Option<ArrayRef>),
    /// The replay of a skyline, and the earlier tuples that could still enter it or leave it.
    Changes(Box<Replay>, Option<Tuples>),
}

impl State {
    fn bytes(&self) -> usize {
        match self {
            Self::Stateless | Self::Constant(_) => 0,
            Self::Shift(shift) => shift.bytes(),
            Self::Vector(carry) => carry.bytes(),
            Self::Frames(frames, _) => frames.bytes(),
            Self::Changes(replay, _) => replay.bytes(),
        }
    }
}

fn repeated(value: &ArrayRef, len: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from_value(0, len), None)?)
}

fn last_of(values: &ArrayRef) -> Option<ArrayRef> {
    Some(compact(&values.slice(values.len().checked_sub(1)?, 1)))
}

impl WindowCarry {
    /// Starts on a partition of `len` tuples. `total` gives the value of an aggregate on all of
    /// them.
    pub(super) fn new(
        windows: &Windows,
        len: usize,
        mut total: impl FnMut(&super::Aggregates) -> Result<ArrayRef>,
    ) -> Result<Self> {
        let states = windows.functions.iter().zip(&windows.types).map(|(function, data_type)| {
            Ok(match function {
                Function::RowNumber | Function::Rank { .. } => State::Stateless,
                Function::Shift { distance, values, .. } => {
                    State::Shift(Shift::new(*distance, values.data_type()?))
                }
                Function::Aggregate(aggregate) => {
                    State::Constant(cast(&total(aggregate)?, data_type)?)
                }
                Function::Vector(call) => State::Vector(call.compiled.start()?),
                Function::Changes(skyline, arguments) => {
                    let types = arguments.iter().map(|argument| argument.data_type());
                    let replay = skyline.replay(&types.collect::<Result<Vec<_>>>()?)?;
                    State::Changes(replay.into(), None)
                }
                Function::Other(call) => match call.start()? {
                    Some(frames) => State::Frames(frames.into(), None),
                    None => State::Stateless,
                },
                Function::Skyline(..) => unreachable!("a skyline is condensed, and not carried"),
            })
        });
        Ok(Self {
            states: states.collect::<Result<_>>()?,
            waiting: VecDeque::new(),
            results: windows.types.iter().cloned().map(Backlog::new).collect(),
            last: None,
            ranks: Ranks::default(),
            len: len as u64,
            previewed: 0,
        })
    }

    /// Takes a piece in one of the [passes](Windows::passes) that come before any value is given.
    /// `None` ends the pass.
    pub(super) fn reduce(
        &mut self,
        windows: &Windows,
        pass: usize,
        piece: Option<&Piece>,
        limits: &Limits,
    ) -> Result<()> {
        let Some(arguments) = self.arguments(piece) else { return Ok(()) };
        let len = piece.map_or(0, |piece| piece.tuples.len());
        let is_last = piece.is_none();
        let functions = windows.functions.iter().zip(&mut self.states).zip(arguments);
        for ((function, state), leaves) in functions {
            match (function, &mut *state) {
                (Function::Vector(call), State::Vector(carry)) => {
                    let piece = ordered::Piece { leaves: &leaves, len, is_last };
                    call.compiled.reduce(carry, pass, piece)?;
                }
                (Function::Other(call), State::Frames(frames, latest))
                    if call.method == Method::AtLastRow =>
                {
                    *latest = last_of(&frames.push(call, leaves, len, is_last)?).or(latest.take());
                    if let Some(value) = latest.take_if(|_| is_last) {
                        *state = State::Constant(value);
                    }
                }
                _ => {}
            }
        }
        self.check_memory(windows, limits)
    }

    /// Takes a piece of a tied range. All the range is previewed before any of it is pushed, as
    /// the frames of its tuples end at its end.
    pub(super) fn preview(&mut self, windows: &Windows, piece: &Piece) -> Result<()> {
        let len = piece.tuples.len();
        self.previewed = self.previewed.max(self.ranks.rows) + len as u64;
        let functions = windows.functions.iter().zip(&mut self.states).zip(&piece.arguments);
        for ((function, state), arguments) in functions {
            if let (Function::Other(call), State::Frames(frames, latest)) = (function, state)
                && call.method == Method::AtLastPeer
            {
                *latest = last_of(&frames.push(call, arguments.clone(), len, false)?);
            }
        }
        Ok(())
    }

    /// Takes the next piece, or `None` at the end, and emits the tuples whose values are all known.
    pub(super) fn push(
        &mut self,
        windows: &Windows,
        piece: Option<Piece>,
        limits: &Limits,
        interrupt: Interrupt,
        emit: Emit,
    ) -> Result<()> {
        if let [State::Changes(replay, held)] = &mut self.states[..] {
            if let Some(piece) = piece {
                emit_changes(replay, held, piece, interrupt, emit)?;
            }
            return self.check_memory(windows, limits);
        }
        let positions = self.positions(windows, piece.as_ref())?;
        let Some(arguments) = self.arguments(piece.as_ref()) else { return Ok(()) };
        for (number, (function, arguments)) in windows.functions.iter().zip(arguments).enumerate() {
            let values = positions.values(function, &mut self.states[number], arguments)?;
            self.results[number].push(cast(&values, &windows.types[number])?);
        }
        self.waiting.extend(piece.map(|piece| piece.tuples));
        let is_ready = |results: &[Backlog], len| results.iter().all(|values| values.len() >= len);
        while let Some(tuples) = self.waiting.pop_front_if(|own| is_ready(&self.results, own.len()))
        {
            let columns = self.results.iter_mut().map(|values| values.pop(tuples.len()));
            let columns = columns.collect::<Result<_>>()?;
            emit(tuples, columns)?;
        }
        let is_uneven = !self.waiting.is_empty() || self.results.iter().any(|own| !own.is_empty());
        if positions.is_last && is_uneven {
            return Err(Error::Execution(format!(
                "a vector that does not have {} values cannot be put beside the rows",
                self.ranks.rows
            )));
        }
        self.check_memory(windows, limits)
    }

    /// The arguments of each function for a piece, or for the empty one at the end. `None` if the
    /// partition has had no tuple.
    fn arguments(&mut self, piece: Option<&Piece>) -> Option<Vec<Vec<ArrayRef>>> {
        let Some(Piece { tuples, arguments, .. }) = piece else {
            return self.last.as_ref().map(|(_, empty)| empty.clone());
        };
        let emptied = |arrays: &Vec<ArrayRef>| {
            arrays.iter().map(|values| new_empty_array(values.data_type())).collect()
        };
        self.last = Some((tuples.last(), arguments.iter().map(emptied).collect()));
        Some(arguments.clone())
    }

    /// Ranks the tuples of the next piece.
    fn positions(&mut self, windows: &Windows, piece: Option<&Piece>) -> Result<Positions> {
        let mut ties = piece.map_or(Vec::new(), |piece| piece.ties.clone());
        if let (Some(piece), Some((last, _))) = (piece, &self.last)
            && self.ranks.rows > 0
            && !ties.is_empty()
        {
            ties[0] = windows.arrangement.continues(last, &piece.tuples)?;
        }
        let positions = Positions {
            before: self.ranks,
            len: piece.map_or(0, |piece| piece.tuples.len()),
            is_last: piece.is_none(),
            partition_len: self.len,
            previewed: Some(self.previewed).filter(|&end| end > self.ranks.rows),
            ties,
        };
        self.ranks = positions.ranks().last().unwrap_or(self.ranks);
        self.ranks.rows = positions.before.rows + positions.len as u64;
        Ok(positions)
    }

    fn check_memory(&self, windows: &Windows, limits: &Limits) -> Result<()> {
        let states = self.states.iter().map(State::bytes);
        let waiting: usize = self.waiting.iter().map(Tuples::bytes).sum();
        let results: usize = self.results.iter().map(Backlog::bytes).sum();
        let largest = states.clone().zip(&windows.names).max_by_key(|&(bytes, _)| bytes);
        let name = largest.map_or("a sort", |(_, name)| name);
        limits.check_held(states.sum::<usize>() + waiting + results, name)
    }
}

/// Where the tuples of a piece stand in their partition.
struct Positions {
    /// The ranks of the last tuple before the piece.
    before: Ranks,
    len: usize,
    /// Whether each tuple is a peer of the one before, if any function needs that.
    ties: Vec<bool>,
    is_last: bool,
    partition_len: u64,
    /// Where the peers of the tuples end, if the piece is part of a tied range that was previewed.
    previewed: Option<u64>,
}

impl Positions {
    fn ranks(&self) -> impl Iterator<Item = Ranks> {
        self.ties.iter().scan(self.before, |ranks, &is_tied| Some(ranks.advance(is_tied)))
    }

    /// For each tuple, the number of rows before it in the partition.
    fn offsets(&self) -> std::ops::Range<u64> {
        self.before.rows..self.before.rows + self.len as u64
    }

    /// The position in the piece of each tuple's last peer.
    fn last_peers(&self) -> UInt32Array {
        let mut lasts = Vec::with_capacity(self.len);
        for peers in self.ties.chunk_by(|_, &is_tied| is_tied) {
            let end = lasts.len() + peers.len();
            lasts.resize(end, end as u32 - 1);
        }
        lasts.into()
    }

    /// The values of a function that this piece settles.
    fn values(
        &self,
        function: &Function,
        state: &mut State,
        mut arguments: Vec<ArrayRef>,
    ) -> Result<ArrayRef> {
        let Self { len, is_last, .. } = *self;
        let numbers = |numbers: UInt64Array| Ok(Arc::new(numbers) as ArrayRef);
        match (function, state) {
            (_, State::Constant(value)) => repeated(value, len),
            (Function::RowNumber, _) => numbers(self.offsets().map(|offset| offset + 1).collect()),
            (Function::Rank { is_dense }, _) => {
                numbers(self.ranks().map(|ranks| ranks.get(*is_dense)).collect())
            }
            (_, State::Shift(shift)) => {
                let values = arguments.remove(0);
                let nulls = || new_null_array(values.data_type(), len);
                let defaults = arguments.pop().unwrap_or_else(nulls);
                shift.push(values, defaults, is_last)
            }
            (Function::Vector(call), State::Vector(carry)) => {
                let piece = ordered::Piece { leaves: &arguments, len, is_last };
                let values = call.compiled.resume(carry, piece)?;
                if call.compiled.is_scalar { repeated(&values, len) } else { Ok(values) }
            }
            (Function::Other(call), State::Frames(frames, latest)) => match (call.method, latest) {
                (Method::AtLastPeer, Some(value)) if self.previewed.is_some() => {
                    repeated(value, len)
                }
                (Method::AtLastPeer, _) => {
                    let running = frames.push(call, arguments, len, is_last)?;
                    Ok(take(&running, &self.last_peers(), None)?)
                }
                _ => frames.push(call, arguments, len, is_last),
            },
            (Function::Other(call), _) => self.distribution(call.method),
            _ => unreachable!("each function has its own kind of state"),
        }
    }

    /// The values of `ntile`, `percent_rank` or `cume_dist`.
    fn distribution(&self, method: Method) -> Result<ArrayRef> {
        let all = self.partition_len;
        Ok(match method {
            Method::Ntile(buckets) => {
                // The first buckets have one row more than the others.
                let (size, larger) = (all / buckets, all % buckets);
                let bucket = |offset: u64| match offset.checked_sub(larger * (size + 1)) {
                    Some(rest) => larger + rest / size + 1,
                    None => offset / (size + 1) + 1,
                };
                Arc::new(self.offsets().map(bucket).collect::<UInt64Array>())
            }
            Method::PercentRank => {
                let share = |ranks: Ranks| (ranks.get(false) - 1) as f64 / (all - 1).max(1) as f64;
                Arc::new(self.ranks().map(share).collect::<Float64Array>())
            }
            _ => {
                let end =
                    |last: u32| self.previewed.unwrap_or(self.before.rows + u64::from(last) + 1);
                let shares: Float64Array =
                    self.last_peers().unary(|last| end(last) as f64 / all as f64);
                Arc::new(shares)
            }
        })
    }
}

/// Replays a piece, and emits the tuples that it added to the skyline or removed from it.
fn emit_changes(
    replay: &mut Replay,
    held: &mut Option<Tuples>,
    piece: Piece,
    interrupt: Interrupt,
    emit: Emit,
) -> Result<()> {
    let lists = replay.push(&piece.arguments[0], interrupt)?;
    let tuples = Tuples::concat(held.take().into_iter().chain([piece.tuples]).collect());
    let tuples = tuples.expect("there is the piece");
    *held = Some(tuples.take(&replay.prune()));
    let changed = (0..).zip(lists.offsets().lengths()).filter(|&(_, changes)| changes > 0);
    let changed: UInt32Array = changed.map(|(position, _)| position).collect::<Vec<u32>>().into();
    if changed.is_empty() {
        return Ok(());
    }
    emit(tuples.take(changed.values()), vec![take(&lists, &changed, None)?])
}
