//! The window functions that DataFusion evaluates for us: aggregates over frames, and the rarer
//! ones.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::{concat, concat_batches};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::window_state::PartitionBatchState;
use datafusion::logical_expr::{
    Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionWindowAggStates, WindowEvalContext, WindowExpr,
};
use dbo_common::error::Result;
use dbo_kernels::compact::compact;
use dbo_sql::dialect::{AggregateKind, physical_window};
use dbo_sql::inspect::constant;
use dbo_sql::ordered::{Backlog, spans};

use crate::expr::{Columns, Compiler};

/// A window function call that DataFusion evaluates.
pub(super) struct FrameCall {
    /// The columns that the call reads.
    pub columns: Columns,
    function: Arc<dyn WindowExpr>,
    pub method: Method,
    /// The function that is evaluated piece by piece. Where `method` needs a running value, its
    /// frame is all the rows so far; otherwise it is `function`.
    incremental: Arc<dyn WindowExpr>,
}

/// How a function is evaluated on a partition that comes piece by piece.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// Only the rows of the current frame are held.
    Sliding,
    /// The frame ends at the last peer, so the value is the running one at that row.
    AtLastPeer,
    /// The frame is the partition, so the value is the running one at its last row.
    AtLastRow,
    Ntile(u64),
    PercentRank,
    CumeDist,
    /// All rows are held until the partition ends.
    Held,
}

impl Method {
    /// Whether a tuple's position and the partition's length alone give its value.
    pub fn is_positional(self) -> bool {
        matches!(self, Self::Ntile(_) | Self::PercentRank | Self::CumeDist)
    }

    fn of(call: &WindowFunction, function: &dyn WindowExpr) -> Self {
        let WindowFrame { units, start_bound, end_bound, .. } = &call.params.window_frame;
        let is_aggregate = matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_));
        match call.fun.name() {
            "percent_rank" => Self::PercentRank,
            "cume_dist" => Self::CumeDist,
            "ntile" => match constant(&call.params.args[0]) {
                Some(buckets @ 1.0..) => Self::Ntile(buckets as u64),
                _ => Self::Held,
            },
            "first_value" | "last_value" | "nth_value"
                if start_bound.is_unbounded() && end_bound.is_unbounded() =>
            {
                Self::AtLastRow
            }
            name if (is_aggregate
                || matches!(name, "first_value" | "last_value" | "nth_value"))
                && start_bound.is_unbounded()
                && *end_bound == WindowFrameBound::CurrentRow
                && *units != WindowFrameUnits::Rows =>
            {
                Self::AtLastPeer
            }
            _ if function.uses_bounded_memory() => Self::Sliding,
            _ => Self::Held,
        }
    }
}

/// Reverses the order and the frame of each aggregate whose frame runs to the end of its partition.
/// The frame then only grows, and no row need be held.
pub fn with_growing_frames(calls: &[Expr]) -> Vec<Expr> {
    let is_reversible = |call: &WindowFunction| {
        let frame = &call.params.window_frame;
        AggregateKind::of(call.fun.name()).is_some()
            && !call.params.order_by.is_empty()
            && !frame.start_bound.is_unbounded()
            && frame.end_bound.is_unbounded()
    };
    let all_reverse =
        calls.iter().all(|call| matches!(call, Expr::WindowFunction(call) if is_reversible(call)));
    let mut calls = calls.to_vec();
    for call in &mut calls {
        // A frame of ROWS depends on how ties fall, and must agree in that with the other calls.
        if let Expr::WindowFunction(call) = call
            && is_reversible(call)
            && (all_reverse || call.params.window_frame.units != WindowFrameUnits::Rows)
        {
            call.params.window_frame = call.params.window_frame.reverse();
            call.params.order_by.iter_mut().for_each(|key| *key = key.reverse());
        }
    }
    calls
}

impl FrameCall {
    pub fn new(call: &WindowFunction, compiler: &Compiler) -> Result<Self> {
        let columns = Columns::of(&call.clone().into(), compiler.inputs)?;
        let physical = |call: WindowFunction| {
            physical_window(&call.into(), &columns.schema, compiler.properties)
        };
        let function = physical(call.clone())?;
        let method = Method::of(call, function.as_ref());
        let mut incremental = function.clone();
        if matches!(method, Method::AtLastPeer | Method::AtLastRow) {
            let mut running = call.clone();
            running.params.window_frame = WindowFrame::new_bounds(
                WindowFrameUnits::Rows,
                WindowFrameBound::Preceding(ScalarValue::UInt64(None)),
                WindowFrameBound::CurrentRow,
            );
            incremental = physical(running)?;
        }
        Ok(Self { columns, function, method, incremental })
    }

    /// Evaluates whole partitions, which lie between the `starts` and have their rows in order.
    pub fn evaluate(&self, rows: &RecordBatch, starts: &[u32]) -> Result<ArrayRef> {
        evaluate_partitions(self.function.as_ref(), rows, starts)
    }

    /// The state before the first piece, or `None` if positions alone give the values.
    pub fn start(&self) -> Result<Option<Frames>> {
        let schema = self.columns.schema.inner();
        Ok(match self.method {
            method if method.is_positional() => None,
            Method::Held => {
                let types = schema.fields().iter().map(|field| field.data_type().clone());
                Some(Frames::Held(types.map(Backlog::new).collect(), 0))
            }
            _ => {
                let mut rows = PartitionBatches::default();
                rows.insert(Vec::new(), PartitionBatchState::new(schema.clone()));
                Some(Frames::Incremental(rows, PartitionWindowAggStates::default()))
            }
        })
    }
}

/// Evaluates a function on each partition. Those lie between the `starts`, with their rows in
/// order.
pub(crate) fn evaluate_partitions(
    function: &dyn WindowExpr,
    rows: &RecordBatch,
    starts: &[u32],
) -> Result<ArrayRef> {
    let parts = spans(starts).map(|span| function.evaluate(&rows.slice(span.start, span.len())));
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    if parts.is_empty() {
        return Ok(new_empty_array(function.field()?.data_type()));
    }
    Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// What a [`FrameCall`] carries from one piece of a partition to the next.
pub(super) enum Frames {
    /// DataFusion's rows and state, each in a map that has just this partition.
    Incremental(PartitionBatches, PartitionWindowAggStates),
    /// Each column so far, and the number of rows.
    Held(Vec<Backlog>, usize),
}

impl Frames {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Incremental(rows, _) => rows[0].record_batch.get_array_memory_size(),
            Self::Held(columns, _) => columns.iter().map(Backlog::bytes).sum(),
        }
    }

    /// Takes the `columns` of the next `len` rows, and gives the values that those settle.
    pub fn push(
        &mut self,
        call: &FrameCall,
        columns: Vec<ArrayRef>,
        len: usize,
        is_last: bool,
    ) -> Result<ArrayRef> {
        let nothing = new_empty_array(call.function.field()?.data_type());
        let (partitions, states) = match self {
            Self::Incremental(partitions, states) => (partitions, states),
            Self::Held(held, rows) => {
                held.iter_mut().zip(columns).for_each(|(held, values)| held.push(values));
                *rows += len;
                if !is_last {
                    return Ok(nothing);
                }
                let columns = held.iter_mut().map(|held| held.pop(*rows));
                let all = call.columns.batch(columns.collect::<Result<_>>()?, *rows)?;
                return call.evaluate(&all, &[0, *rows as u32]);
            }
        };
        let partition = &mut partitions[0];
        let new = call.columns.batch(columns, len)?;
        partition.record_batch = concat_batches(new.schema_ref(), [&partition.record_batch, &new])?;
        partition.n_rows_received += len;
        partition.is_end = is_last;
        call.incremental.evaluate_stateful(partitions, states, &WindowEvalContext::default())?;

        // No later frame reaches back before the last one.
        let state = &mut states[0].state;
        let passed = state.window_frame_range.start.min(state.last_calculated_index);
        state.prune_state(passed);
        let rows = &mut partitions[0].record_batch;
        let kept = rows.slice(passed, rows.num_rows() - passed);
        *rows =
            call.columns.batch(kept.columns().iter().map(compact).collect(), kept.num_rows())?;
        Ok(std::mem::replace(&mut state.out_col, nothing))
    }
}
