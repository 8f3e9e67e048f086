//! Window functions above the aggregate, which DataFusion computes on the groups of each snapshot.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{SortOptions, concat, partition, take, take_record_batch};
use arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::common::{Column, DFSchema};
use datafusion::execution::context::ExecutionProps;
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, WindowFunctionDefinition};
use datafusion::physical_expr::window::WindowExpr;
use dbo_common::error::Result;
use dbo_kernels::canonical::canonical;
use dbo_kernels::sort::SortKeys;
use dbo_sql::dialect::physical_window;
use dbo_sql::evaluate::evaluate;

/// The last column of the rows that windows see: each row's place in the window's order.
pub const PLACE: &str = "place in window";

pub fn column_name(window: usize) -> String {
    format!("window {window}")
}

pub struct Window {
    function: Arc<dyn WindowExpr>,
    /// If it has bounds, functions for the first and the last place that each value comes from.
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
            end.params.args[0] = Expr::Column(Column::new_unqualified(PLACE));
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

    /// The order of `rows`, and the stretches of it that are partitions.
    fn arrange(&self, rows: &RecordBatch) -> Result<(UInt32Array, Vec<Range<usize>>)> {
        let partition_keys =
            self.function.partition_by().iter().map(|key| (key, SortOptions::default()));
        let keys = partition_keys
            .chain(self.function.order_by().iter().map(|key| (&key.expr, key.options)));
        let keys = keys.map(|(key, options)| Ok((canonical(&evaluate(key, rows)?), options)));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let order = UInt32Array::from(SortKeys::first_places(&keys, rows.num_rows(), usize::MAX)?);
        let sorted = keys[..self.function.partition_by().len()]
            .iter()
            .map(|(values, _)| take(values, &order, None));
        let sorted = sorted.collect::<Result<Vec<_>, _>>()?;
        Ok((
            order,
            if sorted.is_empty() {
                std::iter::once(0..rows.num_rows()).collect()
            } else {
                partition(&sorted)?.ranges()
            },
        ))
    }
}

/// The `groups` with the further columns of `schema`, and with `wants_frames` their frames.
pub fn apply(
    windows: &[Window],
    schema: &SchemaRef,
    groups: &RecordBatch,
    wants_frames: bool,
) -> Result<(RecordBatch, Frames)> {
    let (len, first) = (groups.num_rows(), groups.num_columns());
    let mut columns = groups.columns().to_vec();
    columns.extend(
        schema.fields()[first..].iter().map(|field| new_null_array(field.data_type(), len)),
    );
    let mut frames = vec![vec![Vec::new(); windows.len()]; if wants_frames { len } else { 0 }];
    for (number, window) in windows.iter().enumerate().filter(|_| len > 0) {
        let rows = RecordBatch::try_new(schema.clone(), columns.clone())?;
        let (order, partitions) = window.arrange(&rows)?;
        let mut sorted = take_record_batch(&rows, &order)?.columns().to_vec();
        sorted[first + windows.len()] = Arc::new(UInt32Array::from_iter_values(0..len as u32));
        let (sorted, mut places) = (RecordBatch::try_new(schema.clone(), sorted)?, vec![0; len]);
        order.values().iter().zip(0..).for_each(|(&row, place)| places[row as usize] = place);
        let places = UInt32Array::from(places);
        let values_of = |function: &Arc<dyn WindowExpr>| -> Result<ArrayRef> {
            let parts = partitions
                .iter()
                .map(|rows| function.evaluate(&sorted.slice(rows.start, rows.len())));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            Ok(take(&concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, &places, None)?)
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
