//! Stored tables as DataFusion sees them, with filters and projections run in our own scan.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan, Partitioning};
use dbo_common::error::Error;
use dbo_sql::tables::ScanRequest;
use dbo_storage::{Rows, Table, words_to_array};

use crate::expr::{Compiler, Filter, Input, Inputs, Tuples, split};

/// A batch has this many times DataFusion's usual rows before the filter.
const BATCH_FACTOR: u32 = 2;

/// The operator that reads a stored table for DataFusion.
pub fn scan(
    ScanRequest { table, schema, session: state, projection, filters }: ScanRequest,
) -> Result<Arc<dyn ExecutionPlan>> {
    let table = table.clone();
    let inputs = Inputs::new(vec![Input::stored(table.name().to_owned(), table.clone())])?;
    let mut compiler = Compiler::new(&inputs, state.execution_props());
    let conditions: Vec<_> = filters.iter().cloned().map(unnormalize_col).collect();
    let filter = Filter::of_input(0, &conditions, true, &mut compiler)?;
    let batch_rows = BATCH_FACTOR * state.config().batch_size() as u32;
    let positions =
        projection.map_or_else(|| (0..schema.fields().len()).collect(), <[usize]>::to_vec);
    Ok(DataSourceExec::from_data_source(Scan(Arc::new(Reader {
        schema: Arc::new(schema.project(&positions)?),
        partitions: state
            .config()
            .target_partitions()
            .min(table.rows().div_ceil(batch_rows).max(1) as usize),
        conditions: filters.iter().map(ToString::to_string).collect(),
        table,
        positions,
        batch_rows,
        filter,
    }))))
}

/// What the partitions of one scan share.
struct Reader {
    table: Arc<Table>,
    schema: SchemaRef,
    /// The positions in the table of the projected columns.
    positions: Vec<usize>,
    filter: Filter,
    /// The text of each condition in `filter`, for EXPLAIN.
    conditions: Vec<String>,
    partitions: usize,
    batch_rows: u32,
}

impl Reader {
    /// The statistics by which DataFusion chooses the build side of a join, and answers MIN and MAX
    /// without a scan.
    fn column_statistics(&self, position: usize) -> Result<ColumnStatistics, Error> {
        let column = self.table.column(position)?;
        let mut known = ColumnStatistics::new_unknown();
        if let Some(index) = self.table.index(position)? {
            known.distinct_count = Precision::Inexact(index.distinct_keys() as usize);
        }
        let is_plain = column.dictionary().is_none()
            && !column.data_type().is_floating()
            && self.table.rows() > 0;
        if let Some(range) = column.word_range().filter(|_| is_plain) {
            let ends =
                words_to_array(&vec![*range.start(), *range.end()].into(), column.data_type())?;
            known.min_value = Precision::Exact(ScalarValue::try_from_array(&ends, 0)?);
            known.max_value = Precision::Exact(ScalarValue::try_from_array(&ends, 1)?);
        }
        // The range includes the placeholder words of NULLs, so it may be too wide.
        Ok(if column.has_nulls() { known.to_inexact() } else { known })
    }

    fn read(&self, rows: Range<u32>) -> Result<RecordBatch, Error> {
        let mut passed = Vec::new();
        let tuples = if self.filter.is_empty() {
            Tuples::range(0, rows)
        } else {
            self.filter.scan(0, &rows.into(), |survivors| {
                passed.extend(survivors.selected().row_list(0));
                Ok(())
            })?;
            Tuples::list(0, passed)
        };
        let rows: Rows = tuples.rows(0);
        let columns =
            self.positions.iter().map(|&position| self.table.column(position)?.read(&rows));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns.collect::<Result<_, _>>()?,
            &options,
        )?)
    }
}

struct Scan(Arc<Reader>);

impl fmt::Debug for Scan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let columns: Vec<&str> =
            self.0.schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(
            out,
            "{}, columns=[{}], filter=[{}]",
            self.0.table.name(),
            columns.join(", "),
            self.0.conditions.join(", ")
        )
    }
}

impl DataSource for Scan {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let reader = self.0.clone();
        let rows = self.0.table.rows();
        let stretches =
            split(0..rows, reader.batch_rows).skip(partition).step_by(reader.partitions);
        let batches = stretches.map(move |stretch| Ok(reader.read(stretch)?));
        let stream =
            RecordBatchStreamAdapter::new(self.0.schema.clone(), futures::stream::iter(batches));
        Ok(Box::pin(stream))
    }

    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{self:?}")
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.0.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.0.schema.clone())
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let reader = &self.0;
        let share =
            reader.filter.selectivity() / partition.map_or(1.0, |_| reader.partitions as f64);
        let rows = (f64::from(reader.table.rows()) * share).ceil() as usize;
        let is_exact = partition.is_none() && reader.filter.is_empty();
        let num_rows = if is_exact { Precision::Exact(rows) } else { Precision::Inexact(rows) };
        let columns = reader.positions.iter().map(|&position| reader.column_statistics(position));
        let columns = columns
            .map(|known| known.map(|known| if is_exact { known } else { known.to_inexact() }));
        let column_statistics = columns.collect::<Result<_, _>>()?;
        Ok(Arc::new(Statistics { num_rows, total_byte_size: Precision::Absent, column_statistics }))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(
        &self,
        _: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
