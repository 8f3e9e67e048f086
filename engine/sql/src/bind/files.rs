//! Users' files as DataFusion sees them, read in place and in their own order.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use dbo_common::error::Error;
use dbo_formats::Files;
use futures::SinkExt;
use futures::executor::block_on;
use rayon::ThreadPoolBuilder;

use crate::tables::folded;

/// Makes a table of files whose types have been settled.
pub fn file_table(files: Files) -> Arc<dyn TableProvider> {
    let columns = (0..files.schema().fields().len()).collect();
    Arc::new(FileScan { schema: folded(files.schema()), files: Arc::new(files), columns })
}

#[derive(Clone)]
struct FileScan {
    files: Arc<Files>,
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl fmt::Debug for FileScan {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} file(s)", self.files.file_count())
    }
}

#[async_trait]
impl TableProvider for FileScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&[usize]>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.unwrap_or(&self.columns).to_vec();
        let scan = Self {
            schema: Arc::new(self.schema.project(&columns)?),
            files: self.files.clone(),
            columns,
        };
        Ok(Arc::new(StreamingTableExec::try_new(
            scan.schema.clone(),
            vec![Arc::new(scan)],
            None,
            [],
            false,
            limit,
        )?))
    }
}

impl PartitionStream for FileScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let scan = self.clone();
        let (mut sender, batches) = futures::channel::mpsc::channel(1);
        // The scan has threads of its own, as it waits for its consumer, which may need the query's
        // threads.
        let threads = context.session_config().target_partitions();
        let read = move |sender: &mut futures::channel::mpsc::Sender<Result<RecordBatch>>| {
            let pool = ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .map_err(|error| Error::Execution(error.to_string()))?;
            let send = |batch: RecordBatch, _| {
                let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                let batch = RecordBatch::try_new_with_options(
                    scan.schema.clone(),
                    batch.columns().to_vec(),
                    &rows,
                )?;
                block_on(sender.send(Ok(batch))).map_err(|_| Error::Cancelled)
            };
            pool.install(|| scan.files.read(&scan.columns, send).map(drop))
        };
        std::thread::spawn(move || {
            // A panic must become an error, as a stream that just ended would pass for the whole
            // file.
            let outcome =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&mut sender)));
            if let Err(error) =
                outcome.unwrap_or_else(|_| Err(Error::Execution("reading a file failed".into())))
            {
                let _ = block_on(sender.send(Err(error.into())));
            }
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
