//! Evaluating an expression with DataFusion, on Arrow arrays read for the tuples.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Metadata};
use arrow::row::Rows;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use dbo_common::error::Result;
use dbo_kernels::batch::{RowCodec, batch_of};
use dbo_kernels::canonical::canonical;
use dbo_sql::dialect::physical;
use dbo_sql::evaluate::evaluate;
use dbo_storage::is_word_type;

use super::inputs::ColumnReader;
use super::{Compiler, Inputs, Scalar, Tuples};
use crate::memory::morsel_rows;

/// The start of the names of the functions that stand for correlated subqueries.
pub const SUBQUERY: &str = "subquery_";

pub fn calls_subquery(expr: &Expr) -> bool {
    let is_call = |part: &Expr| {
        Ok(matches!(part, Expr::ScalarFunction(call) if call.name().starts_with(SUBQUERY)))
    };
    expr.exists(is_call).unwrap_or(false)
}

/// The columns that an expression uses.
pub struct Columns {
    pub schema: DFSchema,
    readers: Vec<ColumnReader>,
}

impl Columns {
    pub fn of(expr: &Expr, inputs: &Inputs) -> Result<Self> {
        let (mut fields, mut readers) = (Vec::new(), Vec::new());
        for name in expr.column_refs() {
            fields.push((name.relation.clone(), inputs.field(name)?.clone()));
            readers.push(inputs.reader(name)?);
        }
        Ok(Self { schema: DFSchema::new_with_metadata(fields, Metadata::default())?, readers })
    }

    pub fn read(&self, tuples: &Tuples) -> Result<RecordBatch> {
        let arrays = self.readers.iter().map(|column| column.array(tuples));
        self.batch(arrays.collect::<Result<_>>()?, tuples.len())
    }

    /// The most tuples whose values should be read at a time.
    fn max_tuples(&self) -> usize {
        morsel_rows(self.readers.iter().map(|reader| reader.column.mean_value_bytes()).sum())
    }

    pub fn batch(&self, arrays: Vec<ArrayRef>, len: usize) -> Result<RecordBatch> {
        Ok(batch_of(self.schema.inner(), arrays, len)?)
    }
}

/// An expression that DataFusion evaluates. Unlike the other compiled forms, it can fail at run
/// time.
pub struct Fallback {
    expr: Arc<dyn PhysicalExpr>,
    columns: Columns,
    /// The most tuples whose values should be read at a time.
    pub max_tuples: usize,
}

impl Fallback {
    pub fn new(expr: &Expr, inputs: &Inputs, properties: &ExecutionProps) -> Result<Self> {
        let columns = Columns::of(expr, inputs)?;
        Ok(Self {
            expr: physical(expr, &columns.schema, properties)?,
            max_tuples: columns.max_tuples(),
            columns,
        })
    }

    pub fn data_type(&self) -> Result<DataType> {
        Ok(self.expr.data_type(self.columns.schema.inner())?)
    }

    pub fn evaluate(&self, tuples: &Tuples) -> Result<ArrayRef> {
        let of_tuples = |tuples: &Tuples| evaluate(&self.expr, &self.columns.read(tuples)?);
        if tuples.len() <= self.max_tuples || !self.data_type().is_ok_and(|own| is_word_type(&own))
        {
            return of_tuples(tuples);
        }
        // Long text may give a small result, as in a filter, and need not all be in memory for
        // that.
        let parts = tuples
            .chunks(self.max_tuples)
            .map(|tuples| of_tuples(&tuples))
            .collect::<Result<Vec<_>>>()?;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    /// Evaluates the expression on `len` given values of each of its columns.
    pub fn evaluate_arrays(&self, arrays: Vec<ArrayRef>, len: usize) -> Result<ArrayRef> {
        evaluate(&self.expr, &self.columns.batch(arrays, len)?)
    }
}

/// An expression whose values are wanted as an Arrow array.
pub enum Values {
    Words(Scalar),
    Fallback(Fallback),
}

impl Values {
    pub fn new(expr: &Expr, compiler: &mut Compiler) -> Result<Self> {
        Ok(match compiler.infallible(expr)?.filter(|_| !matches!(expr, Expr::Column(_))) {
            Some(scalar) => Self::Words(scalar),
            None => Self::Fallback(compiler.fallback(expr)?),
        })
    }

    /// Compiles `expr` to any values that sort as its own do, such as the codes of a column's
    /// dictionary.
    pub fn for_sorting(expr: &Expr, compiler: &mut Compiler) -> Result<Self> {
        match compiler.infallible(expr)?.filter(|scalar| {
            !scalar.data_type.is_floating()
                && (scalar.dictionary.is_none() || scalar.column_position().is_some())
        }) {
            Some(scalar) => Ok(Self::Words(scalar.into_words())),
            None => Self::new(expr, compiler),
        }
    }

    pub fn data_type(&self) -> Result<DataType> {
        match self {
            Self::Words(scalar) => Ok(scalar.data_type.clone()),
            Self::Fallback(fallback) => fallback.data_type(),
        }
    }

    pub fn evaluate(&self, tuples: &Tuples) -> Result<ArrayRef> {
        match self {
            Self::Words(scalar) => scalar.decode(&scalar.evaluate(tuples)?.into_array()),
            Self::Fallback(fallback) => fallback.evaluate(tuples),
        }
    }
}

/// Encodes several expressions of any types as bytes that compare as the values do.
pub struct KeyBytes {
    parts: Vec<Fallback>,
    codec: RowCodec,
}

impl KeyBytes {
    pub fn new<'a>(exprs: impl IntoIterator<Item = &'a Expr>, compiler: &Compiler) -> Result<Self> {
        let parts =
            exprs.into_iter().map(|expr| compiler.fallback(expr)).collect::<Result<Vec<_>>>()?;
        let data_types = parts.iter().map(Fallback::data_type).collect::<Result<_>>()?;
        Ok(Self { codec: RowCodec::new(data_types)?, parts })
    }

    /// The most tuples whose keys should be encoded at a time.
    pub fn max_tuples(&self) -> usize {
        self.parts.iter().map(|part| part.max_tuples).min().unwrap_or(1)
    }

    /// The bytes of each tuple, and the values behind them.
    pub fn encode(&self, tuples: &Tuples) -> Result<(Rows, Vec<ArrayRef>)> {
        let arrays = self.values(tuples)?;
        Ok((self.encode_values(&arrays)?, arrays))
    }

    /// The values of each expression, in their canonical form.
    pub fn values(&self, tuples: &Tuples) -> Result<Vec<ArrayRef>> {
        self.parts.iter().map(|part| Ok(canonical(&part.evaluate(tuples)?))).collect()
    }

    pub fn data_types(&self) -> Result<Vec<DataType>> {
        self.parts.iter().map(Fallback::data_type).collect()
    }

    pub fn encode_values(&self, values: &[ArrayRef]) -> Result<Rows> {
        Ok(self.codec.encode(values)?)
    }

    pub fn decode<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        Ok(self.codec.decode(keys)?)
    }
}
