//! The Arrow C stream interface, in both directions.

use std::ffi::CStr;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rayon::prelude::*;

use crate::raised;

const CAPSULE_NAME: &CStr = c"arrow_array_stream";
const CAST_ROWS: usize = 1 << 20;

pub(crate) fn import(source: &Bound<PyAny>) -> PyResult<RecordBatchStreamReader> {
    let capsule = source.call_method0("__arrow_c_stream__")?;
    let stream = capsule.cast::<PyCapsule>()?.pointer_checked(Some(CAPSULE_NAME))?;
    // SAFETY: by Arrow's protocol a capsule of this name holds a valid stream, and the capsule is alive. The
    // stream is moved out and marked as released, so the capsule's destructor leaves it alone.
    unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) }.map_err(raised)
}

/// At least one record batch, for any library that reads Arrow.
#[pyclass(frozen, module = "dbo._native")]
pub(crate) struct Rows(pub Vec<RecordBatch>);

impl Rows {
    /// With texts and bytes in their plain layouts, as most of pyarrow's functions take no views.
    pub fn without_views(rows: &RecordBatch) -> Result<Self, ArrowError> {
        let plain = |field: &Arc<Field>| match field.data_type() {
            DataType::Utf8View => Field::new(field.name(), DataType::LargeUtf8, true),
            DataType::BinaryView => Field::new(field.name(), DataType::LargeBinary, true),
            _ => Field::clone(field),
        };
        let (own, len) = (rows.schema_ref(), rows.num_rows());
        let schema = Arc::new(Schema::new_with_metadata(
            Vec::from_iter(own.fields().iter().map(plain)),
            own.metadata().clone(),
        ));
        if schema == *own {
            return Ok(Self(vec![rows.clone()]));
        }
        let piece = |start: usize| {
            let columns = rows.columns().iter().zip(schema.fields());
            let columns = columns.map(|(values, field)| {
                cast(&values.slice(start, CAST_ROWS.min(len - start)), field.data_type())
            });
            RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)
        };
        (0..len.max(1))
            .into_par_iter()
            .step_by(CAST_ROWS)
            .map(piece)
            .collect::<Result<_, _>>()
            .map(Self)
    }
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
        let batches =
            RecordBatchIterator::new(self.0.clone().into_iter().map(Ok), self.0[0].schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), CAPSULE_NAME)
    }
}
