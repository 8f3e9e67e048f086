//! Running a program on one vector that is too long to hold, a piece at a time.
//!
//! Each function carries what it needs from one piece to the next. One that looks ahead, such as
//! `next`, gives its values late, and those of its siblings wait for them. A *reduction*, such as an
//! aggregate or `last(x)`, has no value before the vector ends. So the vector is read once for each
//! level of nested reductions, and then once more for the values that use them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use dbo_common::error::{Error, Result};
use dbo_kernels::compact::compact;

use super::backlog::{Backlog, Shift};
use super::compiled::{Kernel, Operation, accumulate};
use super::running::converted;
use super::vectors::unequal_lengths;
use super::{Compiled, Function, Starts, Value, positions};
use crate::evaluate::accumulator;

/// Some consecutive rows of a vector. Only the last piece may be empty.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    /// For each leaf of the program, a value for each row.
    pub leaves: &'a [ArrayRef],
    pub len: usize,
    pub is_last: bool,
}

/// What a node of a program and its descendants carry from one piece to the next.
pub struct Carry {
    children: Vec<Carry>,
    state: State,
    /// The values that the node has taken in so far.
    seen: usize,
    /// Its results that its parent has not used yet.
    results: Backlog,
    /// Its value, if it is a scalar and known.
    scalar: Option<ArrayRef>,
}

enum State {
    Stateless,
    Kernel(Box<dyn Kernel>),
    Shift(Shift),
    /// The last values so far, of which it is not yet known whether they end the vector.
    Tail(Backlog),
    Accumulator(Box<dyn GroupsAccumulator>),
    Lookup(Lookup),
}

impl Carry {
    /// The memory that grows with the vector, or with the width of a window.
    pub fn bytes(&self) -> usize {
        let own = match &self.state {
            State::Stateless => 0,
            State::Kernel(kernel) => kernel.bytes(),
            State::Shift(shift) => shift.bytes(),
            State::Tail(tail) => tail.bytes(),
            State::Accumulator(accumulator) => accumulator.size(),
            State::Lookup(lookup) => lookup.bytes(),
        };
        own + self.results.bytes() + self.children.iter().map(Self::bytes).sum::<usize>()
    }
}

fn one_vector(len: usize) -> Starts {
    [0, len as u32].into()
}

impl Compiled {
    /// The state before the first piece.
    pub fn start(&self) -> Result<Carry> {
        let data_type = || self.data_type.clone();
        let state = match &self.operation {
            Operation::Causal(make) => State::Kernel(make()),
            Operation::Aggregate(function, _) => State::Accumulator(accumulator(function)?),
            Operation::ByPosition(Function::At, _) => State::Lookup(Lookup::new(data_type())),
            Operation::ByPosition(Function::Next, count) => {
                State::Shift(Shift::new(-count.unwrap_or(1), data_type()))
            }
            Operation::ByPosition(Function::Last, _)
            | Operation::ByPosition(Function::Drop, Some(..0)) => {
                State::Tail(Backlog::new(data_type()))
            }
            _ => State::Stateless,
        };
        Ok(Carry {
            children: self.children.iter().map(Self::start).collect::<Result<_>>()?,
            state,
            seen: 0,
            results: Backlog::new(data_type()),
            scalar: None,
        })
    }

    fn is_reduction(&self) -> bool {
        match &self.operation {
            Operation::Aggregate(..) | Operation::ByPosition(Function::At, _) => true,
            Operation::ByPosition(..) => self.is_scalar,
            _ => false,
        }
    }

    /// How often the vector must be handed to [`Self::reduce`] before [`Self::resume`] can take it.
    pub fn passes(&self) -> usize {
        let before = self.children.iter().map(Self::passes).max().unwrap_or(0);
        match &self.operation {
            // A vector of positions is collected in a pass of its own.
            Operation::ByPosition(Function::At, _) if !self.is_scalar => before + 2,
            _ => before + usize::from(self.is_reduction()),
        }
    }

    /// Feeds a piece to the reductions of one pass. Passes are numbered from 1.
    pub fn reduce(&self, carry: &mut Carry, pass: usize, piece: Piece) -> Result<()> {
        match &mut carry.state {
            State::Lookup(lookup) if !self.is_scalar && pass + 1 == self.passes() => {
                lookup.want(&self.children[1].resume(&mut carry.children[1], piece)?)
            }
            _ if self.is_reduction() && pass == self.passes() => self.advance(carry, piece),
            _ => {
                let mut children = self.children.iter().zip(&mut carry.children);
                children.try_for_each(|(child, carry)| child.reduce(carry, pass, piece))
            }
        }
    }

    /// Gives the values that this piece settles, which continue those given before. For a scalar it
    /// gives the one value, whatever the piece.
    pub fn resume(&self, carry: &mut Carry, piece: Piece) -> Result<ArrayRef> {
        self.catch_up(carry, piece)?;
        carry.scalar.clone().map_or_else(|| carry.results.pop(usize::MAX), Ok)
    }

    fn catch_up(&self, carry: &mut Carry, piece: Piece) -> Result<()> {
        if self.is_reduction() || carry.scalar.is_some() {
            return Ok(());
        }
        self.advance(carry, piece)
    }

    /// Adds what this piece settles to the node's results, or sets its scalar.
    fn advance(&self, carry: &mut Carry, piece: Piece) -> Result<()> {
        let (arguments, len) = self.arguments(carry, piece)?;
        let rows = one_vector(len);
        let before = carry.seen;
        carry.seen += len;
        let results = match (&self.operation, &mut carry.state) {
            (Operation::Leaf(leaf), _) if self.is_scalar => piece.leaves[*leaf].slice(0, 1),
            (Operation::Leaf(leaf), _) => piece.leaves[*leaf].clone(),
            (_, State::Kernel(kernel)) => {
                kernel.run(&Value::all_along(&arguments, &rows)?, &rows)?
            }
            (Operation::Aggregate(function, schema), State::Accumulator(state)) => {
                accumulate(function, schema, state.as_mut(), &arguments, &rows)?;
                if !piece.is_last {
                    return Ok(());
                }
                state.evaluate(EmitTo::All)?
            }
            (_, State::Lookup(lookup)) => {
                if self.is_scalar && lookup.len == 0 {
                    lookup.want(&self.children[1].resume(&mut carry.children[1], piece)?)?;
                }
                lookup.find(&arguments[0].along(&rows)?, before)?;
                if !piece.is_last {
                    return Ok(());
                }
                lookup.finish()?
            }
            (Operation::ByPosition(function, count), state) => {
                let values = arguments[0].along(&rows)?;
                by_position(function, count.unwrap_or(1), state, values, before, piece.is_last)?
            }
            _ => match self.apply(&arguments, &rows)? {
                Value::Scalars(values) | Value::Vectors(values, _) => values,
            },
        };
        if !self.is_scalar {
            carry.results.push(results);
        } else if !results.is_empty() {
            carry.scalar = Some(compact(&results));
        } else if piece.is_last && carry.scalar.is_none() {
            carry.scalar = Some(new_null_array(&self.data_type, 1));
        }
        Ok(())
    }

    /// As many values as all the children that are vectors have ready, and that number. Where all
    /// are scalars, they repeat for each row of the piece.
    fn arguments(&self, carry: &mut Carry, piece: Piece) -> Result<(Vec<Value>, usize)> {
        // The positions of `x[i]` are not aligned with `x`.
        let count = if matches!(carry.state, State::Lookup(_)) { 1 } else { self.children.len() };
        let children = &mut carry.children[..count];
        for (child, carry) in self.children.iter().zip(&mut *children) {
            child.catch_up(carry, piece)?;
        }
        let vectors = children.iter().filter(|child| child.scalar.is_none());
        let ready = vectors.map(|child| child.results.len());
        let len = ready.clone().min().unwrap_or(piece.len);
        if let Some(most) = ready.max().filter(|&most| piece.is_last && most > len) {
            let [shorter, longer] = [len, most].map(|len| one_vector(carry.seen + len));
            return Err(unequal_lengths(&shorter, &longer));
        }
        let rows = one_vector(len);
        let arguments = children.iter_mut().map(|child| match &child.scalar {
            Some(scalar) => Ok(Value::Scalars(scalar.clone())),
            None => Ok(Value::Vectors(child.results.pop(len)?, rows.clone())),
        });
        Ok((arguments.collect::<Result<_, Error>>()?, len))
    }
}

/// What `next`, `first`, `last`, `drop` or `index` gives for `values` that follow `before` others.
fn by_position(
    function: &Function,
    count: i64,
    state: &mut State,
    values: ArrayRef,
    before: usize,
    is_last: bool,
) -> Result<ArrayRef> {
    let count = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
    // So many of the values are among the first `count` of the vector.
    let early = count.saturating_sub(before).min(values.len());
    match (function, state) {
        (_, State::Shift(shift)) => {
            let nulls = new_null_array(values.data_type(), values.len());
            shift.push(values, nulls, is_last)
        }
        (Function::Last, State::Tail(tail)) => {
            tail.push(values);
            tail.keep_last(count);
            tail.pop(if is_last { count } else { 0 })
        }
        (_, State::Tail(tail)) => {
            tail.push(values);
            tail.pop(tail.len().saturating_sub(count))
        }
        (Function::First, _) => Ok(values.slice(0, early)),
        (Function::Drop, _) => Ok(values.slice(early, values.len() - early)),
        _ => {
            let (rows, _) = positions::where_true(&values, &[0, values.len() as u32])?;
            Ok(Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row + before as i64))))
        }
    }
}

/// `x[i]`, which holds the positions and their values, but not the rest of `x`.
struct Lookup {
    /// Each position from 1 with its place in the result. They are sorted once `x` begins.
    wanted: Vec<(usize, u32)>,
    /// The values at the first of those positions.
    found: Backlog,
    /// The length of the result, with the positions that are NULL or below 1.
    len: usize,
}

impl Lookup {
    fn new(data_type: DataType) -> Self {
        Self { wanted: Vec::new(), found: Backlog::new(data_type), len: 0 }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.wanted[..]) + self.found.bytes()
    }

    fn want(&mut self, positions: &ArrayRef) -> Result<()> {
        for position in converted(positions, &DataType::Int64)?.as_primitive::<Int64Type>() {
            if let Some(position @ 1..) = position {
                self.wanted.push((position as usize, self.len as u32));
            }
            self.len += 1;
        }
        Ok(())
    }

    /// Takes what is wanted from `values`, which follow `before` others.
    fn find(&mut self, values: &ArrayRef, before: usize) -> Result<()> {
        if before == 0 {
            self.wanted.sort_unstable();
        }
        let rows =
            self.wanted[self.found.len()..].iter().map(|(position, _)| position - before - 1);
        let rows = rows.take_while(|&row| row < values.len()).map(|row| row as u32);
        self.found.push(compact(&take(values, &UInt32Array::from_iter_values(rows), None)?));
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let mut sources = vec![None; self.len];
        for (source, (_, target)) in (0..self.found.len() as u32).zip(self.wanted.drain(..)) {
            sources[target as usize] = Some(source);
        }
        Ok(take(&self.found.pop(usize::MAX)?, &UInt32Array::from(sources), None)?)
    }
}
