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

use super::words::WordAggregate;
use crate::expr::{Compiler, Frame, Predicate, Tuples, Values};
use crate::plan::{Planned, unsupported};

const CHUNK_TUPLES: usize = 4 * VECTOR_LEN;

pub struct Aggregates(Vec<Call>);

struct Call {
    function: Arc<AggregateFunctionExpr>,
    /// Its arguments, and then any keys of its order.
    arguments: Vec<Values>,
    filter: Option<Predicate>,
    /// A quicker way, if there is one.
    on_words: Option<WordAggregate>,
}

enum State {
    Words(WordAggregate),
    Any(Box<dyn GroupsAccumulator>),
}

/// The aggregates of some groups so far.
pub struct Accumulators<'a> {
    calls: &'a [Call],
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
                function,
            })
        };
        calls.iter().map(compile).collect::<Planned<_>>().map(Self)
    }

    pub fn start(&self) -> Result<Accumulators<'_>> {
        let states = self.0.iter().map(|call| {
            call.on_words.clone().map_or_else(
                || accumulator(&call.function).map(State::Any),
                |empty| Ok(State::Words(empty)),
            )
        });
        Ok(Accumulators { calls: &self.0, states: states.collect::<Result<_, _>>()? })
    }

    /// For so many groups, which `ids` number in the order of their first tuples.
    pub fn of_groups(&self, tuples: &Tuples, ids: &[u32], groups: usize) -> Result<Vec<ArrayRef>> {
        let (mut accumulators, mut met) = (self.start()?, 0);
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
}

impl Accumulators<'_> {
    /// `are_all_met` says that each of so many `groups` has had a tuple by now.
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
                let mut places = Vec::new();
                mask::select(&filter.mask(&mut Frame::new(tuples))?, 0, &mut places);
                passed = Some((tuples.take(&places), mask::gather(ids, &places)));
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
            // Without a filter, an accumulator takes it that no group is empty.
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
            // This makes room for the groups that had no tuple.
            let none = call
                .arguments
                .iter()
                .map(|argument| Ok(new_empty_array(&argument.data_type()?)))
                .collect::<Result<Vec<_>>>()?;
            state.update_batch(&none, &[], Some(&BooleanBuffer::new_set(0).into()), groups)?;
            Ok(state.evaluate(EmitTo::All)?)
        };
        self.calls.iter().zip(self.states).map(finish).collect()
    }
}
