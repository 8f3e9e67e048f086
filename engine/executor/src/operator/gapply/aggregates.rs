//! Any aggregate functions on numbered groups of tuples, by DataFusion's accumulators.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, new_empty_array};
use arrow::buffer::BooleanBuffer;
use datafusion::logical_expr::{EmitTo, Expr, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use dbo_common::error::Result;
use dbo_kernels::{VECTOR_LEN, mask};
use dbo_sql::dialect::physical_aggregate;
use dbo_sql::evaluate::accumulator;

use super::by_value::ByValue;
use super::large::Large;
use super::words::WordAggregate;
use crate::expr::{Compiler, Frame, Predicate, Tuples, Values};
use crate::plan::{Planned, unsupported};

const CHUNK_TUPLES: usize = 4 * VECTOR_LEN;

/// The compiled aggregate calls of a stage or of a correlated subquery.
pub struct Aggregates(Vec<Call>);

struct Call {
    function: Arc<AggregateFunctionExpr>,
    name: String,
    /// The call's arguments, and then any keys of its order.
    arguments: Vec<Values>,
    filter: Option<Predicate>,
    /// A quicker accumulator with no groups yet, if the argument is a word.
    on_words: Option<WordAggregate>,
    /// How to evaluate the call on a large group, if its accumulator would hold every value.
    by_value: Option<ByValue>,
}

enum State {
    Words(WordAggregate),
    Any(Box<dyn GroupsAccumulator>),
}

/// The aggregates of some groups so far.
pub struct Accumulators<'a> {
    calls: Vec<&'a Call>,
    states: Vec<State>,
}

impl Aggregates {
    pub fn new(calls: &[Expr], compiler: &mut Compiler) -> Planned<Self> {
        let compile = |call: &Expr| {
            let Expr::AggregateFunction(aggregate) = call else {
                return unsupported(format!("{call} is no aggregate"));
            };
            let params = &aggregate.params;
            let (function, arguments) =
                physical_aggregate(call, &compiler.inputs.schema, compiler.properties)?;
            if !function.order_bys().is_empty() && function.order_sensitivity().hard_requires() {
                return unsupported(format!("{} needs its rows in order", aggregate.func.name()));
            }
            Ok(Call {
                arguments: arguments
                    .iter()
                    .map(|argument| Values::new(argument, compiler))
                    .collect::<Result<_>>()?,
                filter: params
                    .filter
                    .as_ref()
                    .map(|condition| compiler.predicate(condition))
                    .transpose()?,
                on_words: WordAggregate::new(aggregate, function.field().data_type(), compiler)?,
                by_value: ByValue::new(aggregate, compiler)?,
                name: format!("{}()", aggregate.func.name()),
                function,
            })
        };
        calls.iter().map(compile).collect::<Planned<_>>().map(Self)
    }

    /// Makes an empty accumulator for each call.
    pub fn start(&self) -> Result<Accumulators<'_>> {
        Self::start_some(self.0.iter().collect())
    }

    fn start_some(calls: Vec<&Call>) -> Result<Accumulators<'_>> {
        let states = calls.iter().map(|call| {
            call.on_words.clone().map_or_else(
                || accumulator(&call.function).map(State::Any),
                |empty| Ok(State::Words(empty)),
            )
        });
        Ok(Accumulators { states: states.collect::<Result<_, _>>()?, calls })
    }

    /// The value of each call for each group. `ids` gives each tuple's group, and groups are
    /// numbered in the order of their first tuples.
    pub fn of_groups(&self, tuples: &Tuples, ids: &[u32], groups: usize) -> Result<Vec<ArrayRef>> {
        let mut accumulators = self.start()?;
        let mut met = 0;
        for (tuples, ids) in tuples
            .chunks(CHUNK_TUPLES)
            .zip(ids.chunks(CHUNK_TUPLES))
            .take_while(|_| !self.0.is_empty())
        {
            met = ids.iter().fold(met, |met, id| met.max(id + 1));
            accumulators.add(&tuples, ids, met as usize, true)?;
        }
        accumulators.finish(groups)
    }

    /// The value of each call on one group that does not fit in memory.
    pub(super) fn of_large_group(&self, group: Large) -> Result<Vec<ArrayRef>> {
        let plain = self.0.iter().filter(|call| call.by_value.is_none());
        let mut accumulators = Self::start_some(plain.collect())?;
        group.tuples.read(CHUNK_TUPLES.min(group.limits.piece_tuples), |tuples| {
            group.interrupt.check()?;
            accumulators.add(&tuples, &vec![0; tuples.len()], 1, true)?;
            let mut calls = accumulators.calls.iter().zip(&accumulators.states);
            calls.try_for_each(|(call, state)| group.limits.check_held(state.bytes(), &call.name))
        })?;
        let mut plain = accumulators.finish(1)?.into_iter();
        let value = |call: &Call| match &call.by_value {
            Some(by_value) => by_value.evaluate(group, &call.name),
            None => Ok(plain.next().expect("each plain call has its value")),
        };
        self.0.iter().map(value).collect()
    }
}

impl State {
    /// The memory that can grow with the tuples of a group.
    fn bytes(&self) -> usize {
        match self {
            Self::Words(_) => 0,
            Self::Any(accumulator) => accumulator.size(),
        }
    }
}

impl Accumulators<'_> {
    pub(super) fn bytes(&self) -> usize {
        self.states.iter().map(State::bytes).sum()
    }

    /// Adds each tuple to the group that `ids` gives it. `are_all_met` promises that each of the
    /// `groups` has had a tuple by the end of this call.
    pub fn add(
        &mut self,
        tuples: &Tuples,
        ids: &[u32],
        groups: usize,
        are_all_met: bool,
    ) -> Result<()> {
        for (call, state) in self.calls.iter().zip(&mut self.states) {
            let mut passed = None;
            if let Some(filter) = &call.filter {
                let mut positions = Vec::new();
                mask::select(&filter.mask(&mut Frame::new(tuples))?, 0, &mut positions);
                passed = Some((tuples.take(&positions), mask::gather(ids, &positions)));
            }
            let (tuples, ids) =
                passed.as_ref().map_or((tuples, ids), |(tuples, ids)| (tuples, ids));
            let state = match state {
                State::Words(state) => {
                    state.add(tuples, ids, groups)?;
                    continue;
                }
                State::Any(state) => state,
            };
            let values = call
                .arguments
                .iter()
                .map(|argument| argument.evaluate(tuples))
                .collect::<Result<Vec<_>>>()?;
            // Without a filter, DataFusion's accumulators assume that no group is empty.
            let filter = (passed.is_some() || !are_all_met)
                .then(|| BooleanArray::from(BooleanBuffer::new_set(ids.len())));
            state.update_batch(
                &values,
                &ids.iter().map(|&id| id as usize).collect::<Vec<_>>(),
                filter.as_ref(),
                groups,
            )?;
        }
        Ok(())
    }

    pub fn finish(self, groups: usize) -> Result<Vec<ArrayRef>> {
        let finish = |(call, state): (&Call, State)| {
            let mut state = match state {
                State::Words(state) => return state.finish(groups),
                State::Any(state) => state,
            };
            // An empty batch makes the accumulator allocate the groups that had no tuple.
            let none = call
                .arguments
                .iter()
                .map(|argument| Ok(new_empty_array(&argument.data_type()?)))
                .collect::<Result<Vec<_>>>()?;
            state.update_batch(&none, &[], Some(&BooleanBuffer::new_set(0).into()), groups)?;
            Ok(state.evaluate(EmitTo::All)?)
        };
        self.calls.into_iter().zip(self.states).map(finish).collect()
    }
}
