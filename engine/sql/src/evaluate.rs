//! Running DataFusion's physical expressions and aggregates on batches.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::logical_expr::GroupsAccumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use dbo_common::error::Result;

/// The value of `expr` for each row of `batch`.
pub fn evaluate(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ArrayRef> {
    Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)
}

/// An accumulator for many groups, even of a function that has one only for a single group.
pub fn accumulator(function: &Arc<AggregateFunctionExpr>) -> Result<Box<dyn GroupsAccumulator>> {
    let function = function.clone();
    match function.groups_accumulator_supported() {
        true => Ok(function.create_groups_accumulator()?),
        false => Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator()))),
    }
}
