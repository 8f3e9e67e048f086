//! The Arrow C stream interface, in both directions.

use std::ffi::CStr;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use dbo_engine::Database;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rayon::prelude::*;

use crate::raised;

const CAPSULE_NAME: &CStr = c"arrow_array_stream";
/// A large result is cast in pieces of so many rows, on all threads.
const CAST_ROWS: usize = 1 << 20;

pub(crate) fn import(source: &Bound<PyAny>) -> PyResult<RecordBatchStreamReader> {
    let capsule = source.call_method0("__arrow_c_stream__")?;
    let stream = capsule.cast::<PyCapsule>()?.pointer_checked(Some(CAPSULE_NAME))?;
    // SAFETY: by Arrow's protocol a capsule of this name holds a valid stream, and the capsule is alive. The
    // stream is moved out and marked as released, so the capsule's destructor leaves it alone.
    unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) }.map_err(raised)
}

pub(crate) fn export(
    py: Python,
    batches: impl RecordBatchReader + Send + 'static,
) -> PyResult<Bound<PyCapsule>> {
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), CAPSULE_NAME)
}

/// Rows in memory, for any library that reads Arrow. There is at least one record batch.
#[pyclass(frozen, module = "dbo._native")]
pub(crate) struct Rows(Vec<RecordBatch>);

impl Rows {
    /// Puts the `state` of the query in the schema's metadata. Unless it `keeps_views`, it casts
    /// text and bytes to their plain layouts, as most of pyarrow's functions take no views.
    pub fn new(
        database: &Database,
        mut rows: RecordBatch,
        state: &str,
        keeps_views: bool,
    ) -> Result<Self, ArrowError> {
        rows.schema_metadata_mut().insert("dbo_state".to_owned(), state.to_owned());
        let schema = Arc::new(without_views(rows.schema_ref()));
        if keeps_views || schema == rows.schema() {
            return Ok(Self(vec![rows]));
        }
        let len = rows.num_rows();
        let piece = |start: usize| {
            let columns = rows.columns().iter().zip(schema.fields());
            let columns = columns.map(|(values, field)| {
                cast(&values.slice(start, CAST_ROWS.min(len - start)), field.data_type())
            });
            RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)
        };
        let starts = (0..len.max(1)).into_par_iter().step_by(CAST_ROWS);
        database.with_threads(|| starts.map(piece).collect::<Result<_, _>>()).map(Self)
    }

    pub fn schema(&self) -> SchemaRef {
        self.0[0].schema()
    }

    pub fn into_batch(self) -> Result<RecordBatch, ArrowError> {
        concat_batches(&self.schema(), &self.0)
    }
}

fn without_views(schema: &Schema) -> Schema {
    let plain = |field: &Arc<Field>| match field.data_type() {
        DataType::Utf8View => Field::new(field.name(), DataType::LargeUtf8, true),
        DataType::BinaryView => Field::new(field.name(), DataType::LargeBinary, true),
        _ => Field::clone(field),
    };
    let fields = Vec::from_iter(schema.fields().iter().map(plain));
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

#[pymethods]
impl Rows {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol leaves it to the reader to cast what it did not ask for.
        drop(requested_schema);
        export(py, RecordBatchIterator::new(self.0.clone().into_iter().map(Ok), self.schema()))
    }
}
