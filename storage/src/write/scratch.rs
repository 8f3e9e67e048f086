//! A table that belongs to no database, for the result of a subquery. Its files have no names, so it
//! disappears however the process ends.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};

use super::segment::SegmentBuilder;
use super::{LoadOptions, MAX_TABLE_ROWS, index};
use crate::error::{Error, Result};
use crate::file::FileWriter;
use crate::read::Table;

pub struct ScratchTable {
    directory: PathBuf,
    schema: SchemaRef,
    builder: SegmentBuilder,
    memory_bytes: usize,
}

impl ScratchTable {
    /// Starts a table whose temporary files are in `directory`. The columns of `schema` must have
    /// [stored types](crate::stored_type). The buffers of a load take about 10 MB even if `options`
    /// allows less.
    pub fn new(directory: &Path, schema: SchemaRef, options: LoadOptions) -> Self {
        let builder = SegmentBuilder::new(directory, &schema, options);
        Self {
            directory: directory.to_owned(),
            schema,
            builder,
            memory_bytes: options.memory_bytes,
        }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let first = i64::from(self.builder.rows());
        let end = first + batch.num_rows() as i64;
        if end > MAX_TABLE_ROWS.into() {
            return Err(Error::Invalid(format!(
                "a subquery passes the limit of {MAX_TABLE_ROWS} rows"
            )));
        }
        let rowids: ArrayRef = Arc::new(Int64Array::from_iter_values(first..end));
        self.builder.push(&[batch.columns(), &[rowids]].concat())
    }

    /// Finishes the table, with an index on the column at `key`, which must have words.
    pub fn finish(self, name: &str, key: Option<usize>) -> Result<Table> {
        let Some(mut segment) = self.builder.finish(FileWriter::temporary, |_| {})? else {
            return Ok(Table::empty(name, self.schema));
        };
        let fields = self.schema.fields().iter().zip(&segment.entry.chunks);
        let fields = fields
            .map(|(field, chunk)| field.as_ref().clone().with_nullable(chunk.nulls.is_some()));
        let empty = Table::empty(name, Schema::new(fields.collect::<Vec<_>>()).into());
        if let Some(key) = key {
            let writer = FileWriter::temporary(&self.directory)?;
            let table = empty.with_segments(vec![segment.clone()]);
            let (index, file) = index::build(writer, &table, key, &[], None, self.memory_bytes)?;
            segment.add_index(index, file);
        }
        Ok(empty.with_segments(vec![segment]))
    }
}
