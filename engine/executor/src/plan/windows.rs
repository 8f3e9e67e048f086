//! Window functions above the aggregate, which DataFusion computes on the groups of each snapshot.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{SortOptions, take, take_record_batch};
use arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::common::{Column, DFSchema};
use datafusion::execution::context::ExecutionProps;
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, WindowFunctionDefinition};
use datafusion::physical_expr::window::WindowExpr;
use dbo_common::error::Result;
use dbo_kernels::sort::SortKeys;
use dbo_sql::dialect::physical_window;
use dbo_sql::evaluate::evaluate;

use crate::operator::gapply::evaluate_partitions;

/// The last column of the rows that windows see: each row's position in the window's order.
pub const POSITION: &str = "place in window";

/// The name of the column that holds the values of the window with this number.
pub fn column_name(window: usize) -> String {
    format!("window {window}")
}

/// One window function call over the groups.
pub struct Window {
    function: Arc<dyn WindowExpr>,
    /// If the window has bounds, two functions that give the first and last position that each
    /// value comes from.
    ends: Option<[Arc<dyn WindowExpr>; 2]>,
}

/// For each row and window, the rows that its value comes from.
pub type Frames = Vec<Vec<Vec<u32>>>;

impl Window {
    pub fn new(
        call: &WindowFunction,
        has_bounds: bool,
        schema: &DFSchema,
        properties: &ExecutionProps,
    ) -> Result<Self> {
        let physical = |call: WindowFunction| physical_window(&call.into(), schema, properties);
        let end = |of_frame| {
            let mut end = call.clone();
            end.params.args[0] = Expr::Column(Column::new_unqualified(POSITION));
            if let WindowFunctionDefinition::AggregateUDF(_) = end.fun {
                end.fun = WindowFunctionDefinition::WindowUDF(of_frame);
            }
            physical(end)
        };
        let ends = if has_bounds {
            Some([end(first_value_udwf())?, end(last_value_udwf())?])
        } else {
            None
        };
        Ok(Self { function: physical(call.clone())?, ends })
    }

    /// The positions of the `rows` by partition and in order, and where each partition starts among
    /// them.
    fn arrange(&self, rows: &RecordBatch) -> Result<(UInt32Array, Vec<u32>)> {
        let partition_keys =
            self.function.partition_by().iter().map(|key| (key, SortOptions::default()));
        let keys = partition_keys
            .chain(self.function.order_by().iter().map(|key| (&key.expr, key.options)));
        let keys = keys.map(|(key, options)| Ok((evaluate(key, rows)?, options)));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let len = rows.num_rows();
        let order = SortKeys::first_positions(&keys, len, len)?;
        let partitions = SortKeys::new(&keys[..self.function.partition_by().len()], len)?;
        let mut starts = vec![0];
        for partition in order.chunk_by(|&a, &b| partitions.are_equal(a, b)) {
            starts.push(starts[starts.len() - 1] + partition.len() as u32);
        }
        Ok((order.into(), starts))
    }
}

/// Appends the values of the `windows` to the `groups`, to make rows of `schema`. The frames are
/// empty unless `wants_frames`.
pub fn apply(
    windows: &[Window],
    schema: &SchemaRef,
    groups: &RecordBatch,
    wants_frames: bool,
) -> Result<(RecordBatch, Frames)> {
    let len = groups.num_rows();
    let first = groups.num_columns();
    let mut columns = groups.columns().to_vec();
    columns.extend(
        schema.fields()[first..].iter().map(|field| new_null_array(field.data_type(), len)),
    );
    let mut frames = vec![vec![Vec::new(); windows.len()]; if wants_frames { len } else { 0 }];
    for (number, window) in windows.iter().enumerate().filter(|_| len > 0) {
        let rows = RecordBatch::try_new(schema.clone(), columns.clone())?;
        let (order, starts) = window.arrange(&rows)?;
        let mut sorted = take_record_batch(&rows, &order)?.columns().to_vec();
        sorted[first + windows.len()] = Arc::new(UInt32Array::from_iter_values(0..len as u32));
        let sorted = RecordBatch::try_new(schema.clone(), sorted)?;
        let mut positions = vec![0; len];
        order
            .values()
            .iter()
            .zip(0..)
            .for_each(|(&row, position)| positions[row as usize] = position);
        let positions = UInt32Array::from(positions);
        let values_of = |function: &Arc<dyn WindowExpr>| -> Result<ArrayRef> {
            Ok(take(&evaluate_partitions(function.as_ref(), &sorted, &starts)?, &positions, None)?)
        };
        columns[first + number] = arrow::compute::cast(
            &values_of(&window.function)?,
            schema.field(first + number).data_type(),
        )?;
        if let Some([firsts, lasts]) = window.ends.as_ref().filter(|_| wants_frames) {
            let [firsts, lasts] = [values_of(firsts)?, values_of(lasts)?]
                .map(|ends| ends.as_primitive::<UInt32Type>().clone());
            for row in (0..len).filter(|&row| firsts.is_valid(row)) {
                frames[row][number] =
                    order.values()[firsts.value(row) as usize..=lasts.value(row) as usize].to_vec();
            }
        }
    }
    Ok((RecordBatch::try_new(schema.clone(), columns)?, frames))
}
