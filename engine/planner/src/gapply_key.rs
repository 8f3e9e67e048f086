//! Finding the nested queries that can run group by group, and the key that makes their groups.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan};
use dbo_common::error::Result;
use dbo_executor::expr::{Compiler, InputSet, Inputs, Scalar, calls_subquery, members};
use dbo_executor::operator::gapply::{StageKind, within};
use dbo_executor::plan::{GApplyKey, Indexed, MIN_SAMPLED_ROWS, Planned, RowOrder};
use dbo_kernels::mask::WordRange;
use dbo_sql::dialect::AggregateKind;
use dbo_sql::ordered::is_flatten;
use dbo_sql::ordered::udfs::VectorFunction;
use dbo_sql::skylines::Skyline;
use dbo_sql::tables::stored_table;

use crate::cardinality::Cardinality;
use crate::flatten::{Body, FlatStage, inputs_in_block};
use crate::joins::conjuncts::{equals_of, join_columns};

/// Fewer groups than this make a poor sample, and an aggregate into so few is quick to materialise.
pub(crate) const MIN_SLICED_GROUPS: f64 = 1000.0;
/// An index is not cut into ranges if one key has more rows than this, as a range must hold all the
/// rows of its keys.
const MAX_TIED_ROWS: usize = 1 << 17;
/// A column follows load order if no zone's range meets more than this many, its own included, and
/// each has enough words to be cut into ranges.
const MAX_OVERLAPPING_ZONES: usize = 5;
const MIN_WORDS_PER_ZONE: u128 = 16;

/// The index on `key`, if that is a column whose index lists all its rows. An index on floats will
/// not do, as zero has two words there.
pub(crate) fn index_on(key: &Expr, inputs: &Inputs) -> Result<Option<Indexed>> {
    let Some(position) = inputs.position_of(key) else { return Ok(None) };
    let table = &inputs.list[inputs.used_by(key).trailing_zeros() as usize].table;
    let column = table.column(position)?;
    Ok(table
        .index(position)?
        .filter(|_| !column.has_nulls() && !column.data_type().is_floating())
        .map(|index| (index.clone(), column.clone())))
}

/// A way to read the rows in ranges of `key` with no pass over its table, if that is a column with
/// no NULLs. Floats will not do, as zero has two words.
pub(crate) fn row_order(
    key: &Expr,
    uses_indexes: bool,
    compiler: &mut Compiler,
) -> Result<Option<RowOrder>> {
    let inputs = compiler.inputs;
    let Some(position) = inputs.position_of(key) else { return Ok(None) };
    let input = inputs.used_by(key).trailing_zeros() as usize;
    let table = &inputs.list[input].table;
    let is_plain = |column: &Scalar| !column.is_nullable && column.has_comparable_words();
    let Some(column) = compiler.infallible(key)?.filter(is_plain) else { return Ok(None) };
    let (order, kind): (_, fn(_) -> _) = match table.load_order(position)? {
        None if uses_indexes => (table.index_order(position)?, RowOrder::Index),
        loaded => (loaded, RowOrder::Loaded),
    };
    if let Some(order) = order {
        return Ok((!order.could_tie(MAX_TIED_ROWS)?).then(|| kind(order)));
    }
    let mut ranges = Vec::new();
    for (number, _) in table.zones().iter().enumerate().filter(|(_, zone)| !zone.is_head) {
        ranges.extend(column.span(input, number)?.words);
    }
    let is_apart = |range: &WordRange| {
        let overlapping = ranges.iter().filter(|other| !other.intersection(*range).is_empty());
        overlapping.count() <= MAX_OVERLAPPING_ZONES
    };
    // The last zone of a segment may be short.
    let narrow = ranges.iter().filter(|range| range.size() < MIN_WORDS_PER_ZONE).count();
    let follows_load_order = ranges.len() > MAX_OVERLAPPING_ZONES
        && narrow <= table.segments().len()
        && ranges.iter().all(is_apart);
    Ok(follows_load_order.then(|| RowOrder::Zones { input, column, table: table.clone() }))
}

/// The number of rows in the largest stored table under `plan`.
pub(crate) fn largest_table(plan: &LogicalPlan) -> Result<u32> {
    let mut rows = 0;
    plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            rows = stored_table(scan).map_or(rows, |table| table.rows().max(rows));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(rows)
}

/// Estimates the groups that the `keys` make of the rows of `input`.
pub(crate) fn cardinality(
    keys: &[Expr],
    input: &LogicalPlan,
    state: &SessionState,
) -> Planned<Cardinality> {
    let body = Body::new(input, &[])?;
    let inputs = Inputs::new(body.inputs.clone())?;
    Ok(Cardinality::of_all(
        &body.resolve_all(keys)?,
        &mut Compiler::new(&inputs, state.execution_props()),
    )?)
}

/// The name of the first function of `aggregate` that has no estimator.
pub(crate) fn inestimable(aggregate: &Aggregate) -> Option<String> {
    aggregate.aggr_expr.iter().find_map(|call| match call.clone().unalias_nested().data {
        Expr::AggregateFunction(call) if AggregateKind::of(call.func.name()).is_some() => None,
        Expr::AggregateFunction(call) => Some(format!("{}()", call.func.name())),
        other => Some(other.to_string()),
    })
}

/// Whether `aggregate` has a vector program that looks at more than the ends of its vector, and for
/// which DataFusion would hold all rows.
fn needs_whole_vector(aggregate: &Aggregate) -> bool {
    let mut calls = aggregate.aggr_expr.iter().filter_map(VectorFunction::of);
    calls.any(|(function, arguments)| {
        let types = arguments.iter().map(|argument| argument.get_type(aggregate.input.schema()));
        let compiled = types.collect::<Result<Vec<_>, _>>().map(|types| function.compile(&types));
        matches!(compiled, Ok(Ok(compiled)) if compiled.ends().is_none())
    })
}

/// Lists the aggregates, windows and UNNESTs between `block` and its largest table, the outermost
/// first. The list ends before the first one that should not run on slices.
pub(crate) fn nested_queries<'a>(
    block: &'a LogicalPlan,
    state: &SessionState,
) -> Planned<Vec<&'a LogicalPlan>> {
    let (mut pending, mut leaves) = (vec![(block, false)], Vec::new());
    while let Some((node, is_optional)) = pending.pop() {
        match inputs_in_block(node).filter(|inputs| !is_optional && !inputs.is_empty()) {
            Some(inputs) => pending.extend(inputs),
            None => {
                let is_nested = !is_optional
                    && matches!(
                        node,
                        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_)
                    );
                leaves.push(((largest_table(node)?, is_nested), node));
            }
        }
    }
    let Some(((_, true), node)) = leaves.into_iter().max_by_key(|(rank, _)| *rank) else {
        return Ok(Vec::new());
    };
    let inner = nested_queries(node.inputs()[0], state)?;
    let is_sliced = match node {
        LogicalPlan::Aggregate(aggregate) => match &aggregate.group_expr[..] {
            [] => needs_whole_vector(aggregate),
            [Expr::GroupingSet(_)] => false,
            keys => {
                !inner.is_empty()
                    || inestimable(aggregate).is_some()
                    || cardinality(keys, &aggregate.input, state)?.groups >= MIN_SLICED_GROUPS
            }
        },
        LogicalPlan::Unnest(unnest) => !inner.is_empty() && is_flatten(unnest),
        _ => true,
    };
    Ok(if is_sliced { [vec![node], inner].concat() } else { Vec::new() })
}

/// The best key that all the stages of `body` share, if they share one.
pub(crate) fn gapply_key(
    body: &Body,
    uses_indexes: bool,
    state: &SessionState,
) -> Result<Option<GApplyKey>> {
    let ([first, later @ ..], inputs) = (&body.stages[..], Inputs::new(body.inputs.clone())?)
    else {
        return Ok(None);
    };
    let is_sliceable = |input: usize| -> Result<bool> {
        let is_stored = body.materialised.iter().all(|(other, _)| *other != input)
            && first.block.inputs & 1 << input != 0;
        Ok(is_stored
            && !inputs.list[input].is_optional
            && reaches_large_tables(input, body, uses_indexes, &inputs)?)
    };
    let mut compiler = Compiler::new(&inputs, state.execution_props());
    if first.keys.is_empty() {
        let largest =
            members(first.block.inputs).max_by_key(|&input| inputs.list[input].table.rows());
        let all_rows = GApplyKey::of_all_rows(largest.unwrap_or(0));
        let is_skyline = first.calls.iter().any(|call| Skyline::of(call).is_some());
        if !is_skyline {
            // A stage with keys is better run on a sample of its groups, once what lies below it is
            // materialised. With no order at all, DataFusion streams the rows as they were loaded.
            let has_keys = body.stages.iter().any(|stage| !stage.keys.is_empty());
            if has_keys || within(&first.order, &[]).is_empty() {
                return Ok(None);
            }
            if let Some(key) = order_key(&body.stages, uses_indexes, &mut compiler)?
                && is_sliceable(key.input)?
            {
                return Ok(Some(key));
            }
        }
        return Ok((!first.calls.is_empty() && is_sliceable(all_rows.input)?).then_some(all_rows));
    }
    let later = later.iter().filter(|stage| stage.kind != StageKind::Unnest);
    let classes = first.keys.iter().map(|key| equals_of(key, &first.block.conditions, &inputs));
    let shared: Vec<_> = classes
        .filter(|equals| {
            later.clone().all(|stage| stage.keys.iter().any(|key| equals.contains(key)))
        })
        .collect();

    let mut candidates = Vec::new();
    for input in members(first.block.inputs) {
        if !is_sliceable(input)? {
            continue;
        }
        let is_own = |expr: &&Expr| inputs.used_by(expr) == 1 << input && !calls_subquery(expr);
        let own: Vec<_> = shared
            .iter()
            .filter_map(|equals| Some((equals.iter().find(is_own)?, equals)))
            .collect();
        for keys in own.chunks(1).chain((own.len() > 1).then_some(&own[..])) {
            let exprs: Vec<_> = keys.iter().map(|&(key, _)| key.clone()).collect();
            let index = index_on(&exprs[0], &inputs)?.filter(|_| uses_indexes && exprs.len() == 1);
            let groups = Cardinality::of(&exprs, input, &mut compiler)?.groups;
            candidates.push(GApplyKey {
                input,
                exprs,
                equals: keys.iter().flat_map(|&(_, equals)| equals.clone()).collect(),
                index,
                order: None,
                groups,
                is_ordered: false,
            });
        }
    }
    Ok(candidates.into_iter().max_by_key(|key| {
        let has_many_groups = key.groups >= MIN_SLICED_GROUPS;
        (
            has_many_groups,
            has_many_groups && key.is_unique(),
            has_many_groups && key.index.is_some(),
            key.groups as u64,
        )
    }))
}

/// Returns a key whose slices are ranges of the order that all the `stages` share. That order must
/// begin with keys of one input.
fn order_key(
    stages: &[FlatStage],
    uses_indexes: bool,
    compiler: &mut Compiler,
) -> Result<Option<GApplyKey>> {
    let inputs = compiler.inputs;
    let order = within(&stages[0].order, &[]);
    let windows = match stages {
        [windows @ .., last] if last.kind == StageKind::Unnest => windows,
        all => all,
    };
    let is_alike =
        |stage: &FlatStage| stage.kind == StageKind::Window && within(&stage.order, &[]) == order;
    let used = order.first().map_or(0, |(key, _)| inputs.used_by(key));
    let keys = order.iter().map(|(key, _)| key);
    let exprs: Vec<_> = keys
        .take_while(|key| inputs.used_by(key) == used && !calls_subquery(key))
        .cloned()
        .collect();
    if !used.is_power_of_two() || exprs.is_empty() || !windows.iter().all(is_alike) {
        return Ok(None);
    }
    let order = row_order(&exprs[0], uses_indexes, compiler)?;
    let all_rows = GApplyKey::of_all_rows(used.trailing_zeros() as usize);
    Ok(Some(GApplyKey { exprs, order, is_ordered: true, ..all_rows }))
}

/// Whether, with slices of the input `sliced`, every large table could be joined by an index.
fn reaches_large_tables(
    sliced: usize,
    body: &Body,
    uses_indexes: bool,
    inputs: &Inputs,
) -> Result<bool> {
    let rows = |input: usize| inputs.list[input].table.rows();
    let blocks = body.stages.iter().map(|stage| &stage.block).chain([&body.block]);
    for (block, number) in blocks.zip(0..) {
        // The limit is lower after a stage, as a large table could instead be streamed and joined
        // to the stage's materialised result.
        let most = MIN_SAMPLED_ROWS.max(if number == 0 { rows(sliced) } else { rows(sliced) / 2 });
        let others: InputSet = block.inputs & !(1 << sliced);
        for input in members(others).filter(|&input| rows(input) > most) {
            let columns = join_columns(
                input,
                block.conditions.iter().chain(&body.outer_conditions[input]),
                inputs,
            );
            let indexes =
                columns.into_iter().map(|position| inputs.list[input].table.index(position));
            if !uses_indexes || indexes.collect::<Result<Vec<_>, _>>()?.iter().all(Option::is_none)
            {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
