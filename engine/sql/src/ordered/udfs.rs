//! A program as a function of DataFusion's. Its first arguments are the program's leaves.
//!
//! Our executor recognises these, and runs their programs on all the groups of a slice at once. The
//! exact engine calls them for one group at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::{SortOptions, concat, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::function::{
    AccumulatorArgs, PartitionEvaluatorArgs, StateFieldsArgs, WindowUDFFieldArgs,
};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, PartitionEvaluator,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, SortExpr, Volatility, WindowFrame,
    WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
};
use dbo_common::error::Result;
use dbo_kernels::compact::compact;
use dbo_kernels::sort::SortKeys;

use super::{Compiled, Program, Shape, Starts, Value, element_type};

/// An aggregate that needs only the ends of its vector drops the middle after so many more rows.
const PRUNED_ROWS: usize = 1 << 15;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VectorFunction {
    pub program: Arc<Program>,
    /// An aggregate sorts its rows by the arguments after the leaves, in these directions.
    pub order: Vec<SortOptions>,
    signature: Signature,
}

impl VectorFunction {
    fn new(program: Program, order: Vec<SortOptions>) -> Self {
        let signature = match program.leaves.len() + order.len() {
            0 => Signature::nullary(Volatility::Immutable),
            arguments => Signature::any(arguments, Volatility::Immutable),
        };
        Self { program: program.into(), order, signature }
    }

    /// A window function, which gives each row of a partition its value.
    pub fn window(
        (program, args): (Program, Vec<Expr>),
        partition_by: Vec<Expr>,
        order_by: Vec<SortExpr>,
    ) -> Expr {
        let fun = WindowFunctionDefinition::WindowUDF(
            WindowUDF::from(Self::new(program, Vec::new())).into(),
        );
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame: WindowFrame::new(None),
            filter: None,
            null_treatment: None,
            distinct: false,
        };
        WindowFunction { fun, params }.into()
    }

    /// An aggregate, which gives each group a scalar or a list.
    pub fn aggregate((program, mut arguments): (Program, Vec<Expr>), order: &[SortExpr]) -> Expr {
        arguments.extend(order.iter().map(|key| key.expr.clone()));
        AggregateUDF::from(Self::new(
            program,
            order.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)).collect(),
        ))
        .call(arguments)
    }

    /// A scalar function, which takes each row's lists as its vectors.
    pub fn each((program, arguments): (Program, Vec<Expr>)) -> Expr {
        ScalarUDF::from(Self::new(program, Vec::new())).call(arguments)
    }

    /// The function and its arguments, if `call` is such a window or aggregate.
    pub fn of(call: &Expr) -> Option<(&Self, &[Expr])> {
        match call {
            Expr::Alias(alias) => Self::of(&alias.expr),
            Expr::AggregateFunction(call) => {
                Some((call.func.inner().downcast_ref()?, &call.params.args))
            }
            Expr::WindowFunction(call)
                if let WindowFunctionDefinition::WindowUDF(function) = &call.fun =>
            {
                Some((function.inner().downcast_ref()?, &call.params.args))
            }
            _ => None,
        }
    }

    pub fn compile(&self, arguments: &[DataType]) -> Result<Arc<Compiled>> {
        let types = arguments.iter().zip(&self.program.leaves).map(|(data_type, shape)| {
            element_type(data_type).filter(|_| *shape == Shape::Other).unwrap_or(data_type).clone()
        });
        self.program.compile(&types.collect::<Vec<_>>())
    }

    /// The values of the leaves, from `arguments` that have a value for each row, by group and in order.
    pub fn leaves(&self, arguments: &[ArrayRef], starts: &Starts) -> Result<Vec<Value>> {
        let firsts = || {
            starts
                .windows(2)
                .map(|ends| (ends[0] < ends[1]).then_some(ends[0]))
                .collect::<UInt32Array>()
        };
        let leaf = |(values, shape): (&ArrayRef, &Shape)| {
            Ok(if *shape == Shape::Scalar {
                Value::Scalars(take(values, &firsts(), None)?)
            } else {
                Value::Vectors(values.clone(), starts.clone())
            })
        };
        arguments.iter().zip(&self.program.leaves).map(leaf).collect()
    }

    fn run(&self, arguments: &[ArrayRef], len: usize) -> Result<(Value, Starts)> {
        let starts: Starts = [0, len as u32].into();
        Ok((
            self.compile(&types_of(arguments))?.run(&self.leaves(arguments, &starts)?, &starts)?,
            starts,
        ))
    }

    fn column_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        let element = self.compile(arguments)?.data_type.clone();
        Ok(if self.program.shape == Shape::Scalar {
            element
        } else {
            DataType::new_list(element, true)
        })
    }
}

fn types_of(arguments: &[ArrayRef]) -> Vec<DataType> {
    arguments.iter().map(|values| values.data_type().clone()).collect()
}

fn field_types(fields: &[FieldRef]) -> Vec<DataType> {
    fields.iter().map(|field| field.data_type().clone()).collect()
}

impl ScalarUDFImpl for VectorFunction {
    fn name(&self) -> &str {
        &self.program.text
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        self.column_type(arguments)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let arguments = call
            .args
            .into_iter()
            .map(|values| values.into_array(call.number_rows))
            .collect::<DataFusionResult<Vec<_>>>()?;
        let leaf = |(values, shape): (&ArrayRef, &Shape)| {
            if *shape == Shape::Other {
                Value::of_column(values)
            } else {
                Ok(Value::Scalars(values.clone()))
            }
        };
        let leaves =
            arguments.iter().zip(&self.program.leaves).map(leaf).collect::<Result<Vec<_>>>()?;
        let rows = leaves
            .iter()
            .find_map(Value::starts)
            .cloned()
            .unwrap_or_else(|| (0..=call.number_rows as u32).collect());
        Ok(self.compile(&types_of(&arguments))?.run(&leaves, &rows)?.into_column()?.into())
    }
}

impl WindowUDFImpl for VectorFunction {
    fn name(&self) -> &str {
        &self.program.text
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> DataFusionResult<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, call: WindowUDFFieldArgs) -> DataFusionResult<FieldRef> {
        Ok(Field::new(
            call.name(),
            self.compile(&field_types(call.input_fields()))?.data_type.clone(),
            true,
        )
        .into())
    }
}

impl PartitionEvaluator for VectorFunction {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], rows: usize) -> DataFusionResult<ArrayRef> {
        let (value, starts) = self.run(arguments, rows)?;
        Ok(value.along(&starts)?)
    }
}

impl AggregateUDFImpl for VectorFunction {
    fn name(&self) -> &str {
        &self.program.text
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> DataFusionResult<DataType> {
        self.column_type(arguments)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> DataFusionResult<Vec<FieldRef>> {
        let field = |(field, position): (&FieldRef, usize)| {
            Field::new(
                format!("{}[{position}]", call.name),
                DataType::new_list(field.data_type().clone(), true),
                true,
            )
            .into()
        };
        Ok(call.input_fields.iter().zip(0..).map(field).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        let types = field_types(call.expr_fields);
        let pieces = types.iter().map(|data_type| vec![new_empty_array(data_type)]).collect();
        Ok(Box::new(Collector {
            ends: self.compile(&types)?.ends(),
            function: self.clone(),
            pieces,
            len: 0,
            bytes: 0,
        }))
    }

    fn default_value(&self, data_type: &DataType) -> DataFusionResult<ScalarValue> {
        element_type(data_type).filter(|_| self.program.shape != Shape::Scalar).map_or_else(
            || ScalarValue::try_from(data_type),
            |element| Ok(ScalarValue::List(ScalarValue::new_list_nullable(&[], element))),
        )
    }
}

/// The accumulator of the exact engine, which collects the rows of one group.
#[derive(Debug)]
struct Collector {
    function: VectorFunction,
    /// How many first and last rows the program needs, or `None` if that may be all.
    ends: Option<[usize; 2]>,
    /// The values of each argument, as they arrived.
    pieces: Vec<Vec<ArrayRef>>,
    len: usize,
    bytes: usize,
}

impl Collector {
    fn columns(&self) -> Result<Vec<ArrayRef>> {
        self.pieces
            .iter()
            .map(|pieces| Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))
            .collect()
    }

    /// The rows that the program needs, in order.
    fn sorted(&self) -> Result<Vec<ArrayRef>> {
        let columns = self.columns()?;
        let keys: Vec<_> = columns[self.function.program.leaves.len()..]
            .iter()
            .cloned()
            .zip(self.function.order.iter().copied())
            .collect();
        let mut order = (0..self.len as u32).collect();
        let mut starts = [0, self.len as u32];
        SortKeys::new(&keys, self.len)?.sort_ends(&mut order, &mut starts, self.ends);
        let order = UInt32Array::from(order);
        columns.iter().map(|values| Ok(take(values, &order, None)?)).collect()
    }

    fn add(&mut self, columns: &[ArrayRef]) {
        for (pieces, values) in self.pieces.iter_mut().zip(columns) {
            // The values are a slice of a batch that many groups share.
            self.bytes += pieces.push_mut(compact(values)).get_buffer_memory_size();
        }
        self.len += columns[0].len();
    }
}

impl Accumulator for Collector {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> DataFusionResult<()> {
        self.add(arguments);
        if self.ends.is_some_and(|[first, last]| {
            self.len / 2 > first.saturating_add(last).saturating_add(PRUNED_ROWS)
        }) {
            let kept = self.sorted()?;
            self.pieces.iter_mut().for_each(Vec::clear);
            (self.len, self.bytes) = (0, 0);
            self.add(&kept);
        }
        Ok(())
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        let list = |values| {
            ScalarValue::try_from_array(
                &Value::Vectors(values, [0, self.len as u32].into()).into_column()?,
                0,
            )
        };
        self.columns()?.into_iter().map(list).collect()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        let part = |row: usize| {
            states.iter().map(|lists| lists.as_list::<i32>().value(row)).collect::<Vec<_>>()
        };
        (0..states[0].len())
            .filter(|&row| states[0].is_valid(row))
            .try_for_each(|row| self.update_batch(&part(row)))
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        let columns = self.sorted()?;
        ScalarValue::try_from_array(
            &self.function.run(&columns, columns[0].len())?.0.into_column()?,
            0,
        )
    }

    fn size(&self) -> usize {
        // Sorting and running take as much again, twice.
        size_of::<Self>() + 3 * self.bytes
    }
}
