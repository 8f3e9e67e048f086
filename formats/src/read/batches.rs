//! Record batches from another program, with the names and types that they would get from a file.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{Field, Schema, SchemaRef};
use dbo_storage::split_batch;

use super::declared::conform;
use super::{FileOptions, columns};
use crate::error::{Error, Result};
use crate::leaves::{fields_with_uuids_as_text, uuids_as_text};

/// A conversion may multiply the size of its input, so batches are cut into pieces of this size
/// first.
const PIECE_BYTES: usize = 8 << 20;

pub struct Batches {
    reader: Box<dyn RecordBatchReader + Send>,
    schema: SchemaRef,
    options: FileOptions,
}

impl Batches {
    /// Wraps `reader`. Only the types among the `options` are used.
    pub fn new(reader: Box<dyn RecordBatchReader + Send>, options: &FileOptions) -> Result<Self> {
        let given = fields_with_uuids_as_text(&reader.schema())?;
        let names = columns::usable_names(given.iter().map(|field| field.name().as_str()));
        let fields = names.iter().zip(&given).map(|(name, field)| {
            (Field::new(name, field.data_type().clone(), true), "the input".into())
        });
        let fields = columns::unite(fields, options)?;
        if fields.is_empty() {
            return Err(Error::Invalid("the input has no columns".into()));
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), reader, options: options.clone() })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn read<E: From<Error>>(
        self,
        mut consume: impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        for batch in self.reader {
            let batch = batch.map_err(Error::from)?;
            for piece in split_batch(&batch, PIECE_BYTES) {
                let piece = piece.map_err(Error::from)?;
                let columns = uuids_as_text(&piece)
                    .map_err(Error::from)?
                    .into_iter()
                    .zip(self.schema.fields())
                    .map(|(values, field)| conform(&values, field, &self.options));
                consume(
                    RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)
                        .map_err(Error::from)?,
                )?;
            }
        }
        Ok(())
    }
}
