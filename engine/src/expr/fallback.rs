//! Evaluating an expression with DataFusion, on Arrow arrays read for the tuples.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Metadata, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::DFSchema;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::inputs::ColumnReader;
use super::{Compiler, Inputs, Tuples};
use crate::error::Result;

pub fn physical(
    expr: &Expr,
    schema: &DFSchema,
    properties: &ExecutionProps,
) -> Result<Arc<dyn PhysicalExpr>> {
    Ok(create_physical_expr(expr, schema, properties, &PhysicalPlanningContext::default())?)
}

pub fn evaluate(expr: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<ArrayRef> {
    Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)
}

pub struct Fallback {
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    pub(super) columns: Vec<ColumnReader>,
}

impl Fallback {
    pub(super) fn new(expr: &Expr, inputs: &Inputs, properties: &ExecutionProps) -> Result<Self> {
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for name in expr.column_refs() {
            fields.push((
                name.relation.clone(),
                inputs.schema.qualified_field_from_column(name)?.1.clone(),
            ));
            columns.push(inputs.reader(name)?);
        }
        let schema = DFSchema::new_with_metadata(fields, Metadata::default())?;
        Ok(Self {
            expr: physical(expr, &schema, properties)?,
            schema: schema.inner().clone(),
            columns,
        })
    }

    pub fn data_type(&self) -> Result<DataType> {
        Ok(self.expr.data_type(&self.schema)?)
    }

    pub fn evaluate(&self, tuples: &Tuples) -> Result<ArrayRef> {
        let arrays = self.columns.iter().map(|column| column.array(tuples));
        self.evaluate_arrays(arrays.collect::<Result<_>>()?, tuples.len())
    }

    pub(super) fn evaluate_arrays(&self, arrays: Vec<ArrayRef>, len: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        evaluate(
            &self.expr,
            &RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?,
        )
    }
}

/// Encodes several expressions of any types as bytes that compare as the values do.
pub struct KeyBytes {
    parts: Vec<Fallback>,
    converter: RowConverter,
}

impl KeyBytes {
    pub fn new<'a>(exprs: impl IntoIterator<Item = &'a Expr>, compiler: &Compiler) -> Result<Self> {
        let parts =
            exprs.into_iter().map(|expr| compiler.fallback(expr)).collect::<Result<Vec<_>>>()?;
        let fields = parts.iter().map(|part| part.data_type().map(SortField::new));
        Ok(Self { converter: RowConverter::new(fields.collect::<Result<_>>()?)?, parts })
    }

    /// The bytes of each tuple, and the values behind them.
    pub fn encode(&self, tuples: &Tuples) -> Result<(Rows, Vec<ArrayRef>)> {
        let arrays = self.values(tuples)?;
        Ok((self.encode_values(&arrays)?, arrays))
    }

    pub fn values(&self, tuples: &Tuples) -> Result<Vec<ArrayRef>> {
        self.parts.iter().map(|part| Ok(normalize_floats(&part.evaluate(tuples)?))).collect()
    }

    pub fn data_types(&self) -> Result<Vec<DataType>> {
        self.parts.iter().map(Fallback::data_type).collect()
    }

    pub fn encode_values(&self, values: &[ArrayRef]) -> Result<Rows> {
        Ok(self.converter.convert_columns(values)?)
    }

    pub fn decode<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        let rows: Vec<_> = keys.map(|bytes| parser.parse(bytes)).collect();
        Ok(self.converter.convert_rows(rows)?)
    }
}
