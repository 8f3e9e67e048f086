//! Choosing the input that is streamed: the largest, unless unique indexes lead to it from another.

use datafusion::logical_expr::Expr;
use dbo_executor::expr::{InputSet, Inputs};
use dbo_executor::plan::{MIN_SAMPLED_ROWS, Planned, unsupported};
use dbo_storage::MAX_HEAD_ROWS;

use crate::joins::conjuncts::Conjuncts;

/// Putting a row in a hash table costs as much as streaming this many rows.
const HASHING_COST: u64 = 4;

/// Chooses the input to stream. An outer join can be followed only one way, so it takes a required
/// input from which keys lead to the most others. Among those, it takes the one that leaves the
/// least to read and hash.
pub(crate) fn choose_streamed(
    conjuncts: &Conjuncts,
    all: &Inputs,
    uses_indexes: bool,
) -> Planned<usize> {
    let inputs = &all.list;
    let reachable = |start: usize, can_follow: &dyn Fn(usize, &Expr) -> bool| {
        let mut joined: InputSet = 1 << start;
        let has_key = |input: usize, joined: InputSet| {
            let mut ready = conjuncts.ready_for(input, joined, all).into_iter().flatten();
            ready.any(|conjunct| {
                conjunct.key_for(input, all).is_some_and(|(_, key)| can_follow(input, key))
            })
        };
        while let Some(next) =
            (0..inputs.len()).find(|&input| joined & 1 << input == 0 && has_key(input, joined))
        {
            joined |= 1 << next;
        }
        joined
    };
    let rows = |input: usize| u64::from(inputs[input].table.rows());
    let has_outer_join = inputs.iter().any(|input| input.is_optional);
    let required = || (0..inputs.len()).rev().filter(|&input| !inputs[input].is_optional);
    let reach = |start: usize| has_outer_join.then(|| reachable(start, &|_, _| true).count_ones());
    let largest =
        required().max_by_key(|&input| (reach(input), rows(input))).expect("a join keeps one side");
    let is_small = |input: usize| rows(input) <= MAX_HEAD_ROWS.into();
    // DataFusion would hash the small side instead. The size of a subquery is known too late to
    // choose that.
    let has_subquery = inputs.iter().any(|input| input.is_materialised);
    if is_small(largest) && !(0..inputs.len()).all(is_small) && !has_subquery {
        return unsupported("its large tables lie behind an outer join");
    }

    let is_quick = |input: usize, key: &Expr| {
        let index = all
            .position_of(key)
            .and_then(|position| inputs[input].table.any_index(position).ok()?);
        is_small(input) || index.is_some_and(|index| index.max_fan_out() <= 1)
    };
    let cost = |start: usize| {
        let found = reachable(start, &is_quick);
        rows(start)
            + HASHING_COST
                * (0..inputs.len()).filter(|input| found & 1 << input == 0).map(rows).sum::<u64>()
    };
    let rivals = required().filter(|&input| {
        uses_indexes && reach(input) == reach(largest) && rows(input) >= MIN_SAMPLED_ROWS.into()
    });
    Ok([largest].into_iter().chain(rivals).min_by_key(|&input| cost(input)).unwrap_or(largest))
}
